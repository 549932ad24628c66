//! Drafts from earlier replies and from a smaller model save steps and change nothing.

use qwen_run::{Answer, Engine, Error, Format, Think};
use qwen_run_models::Dims;
use qwen_run_models::synthetic::{Script, Shape};

use crate::common::TestModel;

/// Says 60 different words, each of which it may skip.
fn rambler() -> Script {
    let word = |i: usize| {
        if i < 60 {
            format!(" w{}{}", (b'a' + i as u8 / 26) as char, (b'a' + i as u8 % 26) as char)
        } else {
            "<|im_end|>".into()
        }
    };
    let rule = |script: Script, i| script.after(word(i), [(word(i + 1), 0.6), (word((i + 2).min(61)), 0.4)]);
    (0..59).fold(Script::new().chain([":".into(), word(0)]), rule).chain([word(59), word(60)])
}

/// Says 26 words in order.
fn reciter() -> Script {
    let words = ('a'..='z').map(|letter| format!(" w{letter}"));
    Script::new().chain([":".into()].into_iter().chain(words).chain(["<|im_end|>".into()]))
}

fn ramble(engine: &Engine, seed: u64, shortcuts: bool) -> Answer {
    engine.raw(":").temperature(1.0).top_p(1.0).seed(seed).shortcuts(shortcuts).run().unwrap()
}

fn with_draft(model: &TestModel, draft: &TestModel) -> qwen_run::Result<Engine> {
    model.builder().draft(draft.path.to_str().unwrap()).load()
}

/// The portable kernels take so long for a row that no guess pays.
fn rows_are_cheap(engine: &Engine) -> bool {
    !engine.info().device_name.contains("portable")
}

#[test]
fn earlier_replies_foretell_one_with_another_seed() {
    let engine = TestModel::scripted(&rambler()).engine();
    let first = ramble(&engine, 0, true);
    (1..12).for_each(|seed| drop(ramble(&engine, seed, true)));
    let (fast, plain) = (ramble(&engine, 99, true), ramble(&engine, 99, false));
    assert_ne!(first.content, plain.content);
    assert_eq!(fast.content, plain.content);
    assert!(first.usage.steps + 2 >= first.usage.answer_tokens, "{:?}", first.usage);
    assert!(!rows_are_cheap(&engine) || fast.usage.steps * 2 < plain.usage.steps, "{:?}", fast.usage);
}

#[test]
fn a_draft_model_foretells_even_the_first_reply() {
    let (model, draft) = (TestModel::scripted(&rambler().ballast(16)), TestModel::scripted(&rambler()));
    let engine = with_draft(&model, &draft).unwrap();
    let (fast, plain) = (ramble(&engine, 3, true), ramble(&engine, 3, false));
    assert_eq!(fast.content, plain.content);
    assert!(!rows_are_cheap(&engine) || fast.usage.steps * 3 < plain.usage.steps * 2, "{:?}", fast.usage);
}

#[test]
fn a_draft_model_that_guesses_badly_changes_nothing() {
    let long = "the cat is here, the dog is here. ".repeat(30);
    for small in [Shape::TINY, Shape::TINY_HYBRID] {
        let model = TestModel::shaped(&Shape { dims: Dims { layers: 24, ..Shape::TINY.dims }, tied: false });
        let engine = with_draft(&model, &TestModel::shaped(&small)).unwrap();
        for (seed, prompt) in ["?", &long, "the cat"].into_iter().enumerate() {
            let mut request = engine.ask(prompt).seed(seed as u64).think(Think::On).think_budget(12).max_tokens(24);
            if seed == 0 {
                request = request.format(Format::json());
            }
            let [fast, plain] = [true, false].map(|shortcuts| request.clone().shortcuts(shortcuts).run().unwrap());
            assert_eq!((fast.thinking, fast.content), (plain.thinking, plain.content), "seed {seed}");
        }
    }
}

#[test]
fn a_model_that_cannot_draft_is_refused_with_the_reason() {
    let (small, large) = (TestModel::scripted(&rambler()), TestModel::scripted(&rambler().ballast(4)));
    let other = TestModel::scripted(&Script::thinker());
    for (model, draft, reason) in [
        (&large, &other, "vocabularies differ"),
        (&small, &large, "no fewer"),
        (&large, &TestModel::embedder(), "embedding"),
    ] {
        assert!(
            matches!(with_draft(model, draft), Err(Error::Options(message)) if message.contains(reason)),
            "{reason}"
        );
    }
    let ran = large.run(&["?", "--draft", other.path.to_str().unwrap()]);
    assert!(ran.code == 2 && ran.stderr.contains("vocabularies differ"), "{ran:?}");
}

#[test]
fn a_prediction_layer_foretells_from_the_token_and_from_the_stream_before_it() {
    for script in [rambler().predicting(1.0, 0.0), reciter().predicting(0.0, 1.0)] {
        let engine = TestModel::scripted(&script.ballast(2)).builder().draft("MTP").load().unwrap();
        let (fast, plain) = (ramble(&engine, 3, true), ramble(&engine, 3, false));
        assert_eq!(fast.content, plain.content);
        assert!(!rows_are_cheap(&engine) || fast.usage.steps * 3 < plain.usage.steps * 2, "{:?}", fast.usage);
    }
}

#[test]
fn a_prediction_layer_that_is_wrong_or_absent_does_no_harm() {
    let model = TestModel::scripted(&Script::thinker().predicting(-1.0, 0.0).ballast(2));
    let engine = model.builder().draft("mtp").load().unwrap();
    let request = engine.ask("?").seed(1).format(crate::common::schema(crate::common::flag_and_count()));
    let [fast, plain] = [true, false].map(|shortcuts| request.clone().shortcuts(shortcuts).run().unwrap());
    assert_eq!((fast.thinking, fast.content), (plain.thinking, plain.content));

    for (shape, remedy) in [(Shape::TINY, "only the Qwen3.5 line"), (Shape::TINY_HYBRID_EXPERTS, "-MTP-GGUF")] {
        let ran = TestModel::shaped(&shape).run(&["?", "--draft", "mtp"]);
        assert!(
            ran.code == 2 && ran.stderr.contains("has no prediction layer") && ran.stderr.contains(remedy),
            "{ran:?}"
        );
    }
}

#[test]
fn a_prediction_layer_drafts_on_vulkan_and_across_a_split() {
    let model = TestModel::scripted(&reciter().predicting(0.0, 1.0).ballast(2));
    let recite = |more: &[&str]| {
        model.run(&[&[":", "--raw", "--temperature", "0", "--report", "--device", "vulkan"], more].concat())
    };
    let plain = recite(&[]);
    if plain.code != 0 && std::env::var_os("CI").is_none() {
        return eprintln!("skipped, for want of a Vulkan device: {}", plain.stderr);
    }
    let (plain, fast) = (plain.json(), recite(&["--draft", "mtp"]).json());
    assert_eq!(fast["content"], plain["content"]);
    assert!(fast["usage"]["steps"].as_u64() < plain["usage"]["steps"].as_u64(), "{fast} {plain}");
    let split = recite(&["--draft", "mtp", "--gpu-layers", "1", "--gpu-memory", "2G", "--kv", "q8"]).json();
    assert_eq!((&split["content"], &split["usage"]["steps"]), (&fast["content"], &fast["usage"]["steps"]));
    assert_eq!([&fast["device"], &split["device"]], ["vulkan:0", "vulkan:0+cpu"]);
    assert_eq!(recite(&["--gpu-layers", "0"]).json()["device"], "cpu");
    let short = recite(&["--gpu-memory", "1 MB"]);
    assert!(short.code == 1 && short.stderr.contains("vulkan:0 has 1.00 MB free"), "{short:?}");
    assert_eq!(recite(&["--gpu-memory", "plenty"]).code, 2);
}

#[test]
fn replies_are_drafted_only_from_those_with_the_same_salt() {
    let words: Vec<String> = ('a'..='z').map(|letter| format!(" q{letter}")).collect();
    let pieces = ["\n\n"].into_iter().chain(words.iter().map(String::as_str)).chain(["<|im_end|>"]);
    let engine = TestModel::scripted(&Script::thinker().chain(pieces).ballast(2)).engine();
    for format in [None, Some(Format::regex("[ a-z]+").unwrap())] {
        let steps = |salt: &str| {
            let request = engine.ask("?").think(Think::Off).temperature(0.0).cache_salt(salt);
            format.iter().cloned().fold(request, |request, format| request.format(format)).run().unwrap().usage.steps
        };
        let [first, _, again, other] = ["a", "a", "a", "b"].map(steps);
        assert!(other == first && (again < first || !rows_are_cheap(&engine)), "{first} {again} {other}");
    }
}
