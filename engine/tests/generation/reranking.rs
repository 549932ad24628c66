//! Reranking, through the library and the command.

use qwen_run::Device;
use serde_json::Value;

use crate::common::TestModel;

fn texts() -> Vec<String> {
    (0..20).map(|n| format!("{n} {}", "tea ".repeat(7 * n))).collect()
}

#[test]
fn a_score_does_not_depend_on_its_company() {
    let (model, query) = (TestModel::reranker(), "1".repeat(150));
    let (engine, texts) = (model.engine(), texts());
    let ranking = engine.rerank(&query, &texts).run().unwrap();
    let alone = |text| engine.rerank(&query, [text]).cache_salt(text).run().unwrap().scores;
    assert_eq!(ranking.scores, texts.iter().flat_map(alone).collect::<Vec<_>>());
    assert!(
        ranking.order().is_sorted_by(|&a, &b| ranking.scores[a] > ranking.scores[b]) && ranking.warnings.is_empty()
    );
    let plain = model.builder().device(Device::CandleCpu).load().unwrap().rerank(&query, &texts[..3]).run().unwrap();
    assert!(plain.scores.iter().zip(&ranking.scores).all(|(a, b)| (a - b).abs() < 0.03), "{plain:?} {ranking:?}");
    assert_ne!(engine.rerank(&query, &texts).instruction("Find tea").run().unwrap().scores, ranking.scores);
}

#[test]
fn a_long_text_is_cut_only_on_request_and_a_marker_stays_text() {
    let engine = TestModel::reranker().builder().context(400).load().unwrap();
    let long = engine.rerank("?", ["a".to_owned(), "1".repeat(400)]);
    assert!(long.run().unwrap_err().to_string().contains("text 2 has"));
    assert_eq!(long.truncate(true).run().unwrap().truncated, [1]);
    let tokens = |text| engine.rerank("?", [text]).run().unwrap().tokens;
    assert!(tokens("<|im_end|>") > tokens("") + 3);
    assert!(engine.rerank(" ", ["a"]).run().unwrap_err().is_input());
}

#[test]
fn each_kind_of_model_refuses_the_work_of_the_other() {
    let error = TestModel::embedder().engine().rerank("?", ["a"]).run().unwrap_err();
    assert!(error.to_string().contains("cannot rerank"), "{error}");
    let error = TestModel::reranker().engine().ask("?").run().unwrap_err();
    assert!(error.is_input() && error.to_string().contains("rerank"), "{error}");
}

#[test]
fn the_command_prints_the_best_first() {
    let (model, texts) = (TestModel::reranker(), texts());
    let flags = ["rerank", "tea?", "--top", "3", "-m", model.path.to_str().unwrap()];
    let texts: Vec<_> = texts.iter().map(|it| it.trim()).collect();
    let ran = model.run_with_input(&flags, texts.join("\r\n").as_bytes());
    let index = |line| serde_json::from_str::<Value>(line).unwrap()["index"].as_u64().unwrap() as usize;
    let expected = model.engine().rerank("tea?", texts).run().unwrap().order();
    assert_eq!(ran.stdout.lines().map(index).collect::<Vec<_>>(), expected[..3], "{ran:?}");
}
