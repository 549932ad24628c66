//! `--explain` and the probabilities of fields.

use qwen_run::{Answer, Format, OnLimit};
use qwen_run_models::synthetic::Script;
use serde_json::json;

use crate::common::{TestModel, flag_and_count, schema};
use crate::{responder, responder_script};

/// A field's probability, its probability within the mask, and what the mask removed, in percent.
fn percents(answer: &Answer, pointer: &str) -> [f32; 3] {
    let field = answer.fields.as_ref().unwrap()[pointer];
    [field.probability, field.masked_probability, field.removed].map(|share| (share * 100.0).round())
}

#[test]
fn the_fence_is_struck_out_and_the_brace_rises() {
    let model = TestModel::scripted(&Script::thinker());
    let schema = flag_and_count().to_string();
    let args = ["--temperature", "0", "--schema", &schema, "?"];
    let ran = model.run(&[&args[..], &["--explain"]].concat());
    let shows = |parts: &[&str]| ran.stderr.lines().any(|line| parts.iter().all(|part| line.contains(part)));
    assert!(shows(&["✗ ```", "76% → struck out"]) && shows(&["✓ {\"", "23% → 95%"]), "{}", ran.stderr);
    assert!(shows(&["/ok", "forced"]), "{}", ran.stderr);
    assert_eq!(ran.stdout, model.run(&args).stdout);

    let report = model.run(&[&args[..], &["--explain", "--report"]].concat()).json();
    let first = report["logprobs"].as_array().unwrap().iter().find(|token| token["part"] == "answer").unwrap();
    assert_eq!([&first["top"][0]["allowed"], &first["top"][1]["allowed"]], [false, true]);
    assert!(report["fields"]["/ok"]["removed"].as_f64() > Some(0.99), "{report}");
}

#[test]
fn each_field_has_the_probability_of_its_own_tokens() {
    let script = responder_script(&[("", "{\"ok\":")])
        .after("{\"ok\":", [("\"yes\"", 0.5), ("true", 0.4), ("false", 0.1)])
        .chain(["true", ",\"count\":", "7"])
        .after("7", [(".5", 0.9), ("}", 0.1)]);
    let request = TestModel::scripted(&script).engine().ask("?").temperature(0.0).logprobs(0);
    let answer = request.clone().format(schema(flag_and_count())).run().unwrap();
    assert_eq!(answer.content, r#"{"ok":true,"count":7}"#);
    assert_eq!([percents(&answer, "/ok"), percents(&answer, "/count")], [[40.0, 80.0, 50.0], [10.0, 100.0, 90.0]]);

    let closed = request.format(schema(flag_and_count())).max_tokens(2).on_limit(OnLimit::Close).run().unwrap();
    assert_eq!([percents(&closed, "/ok"), percents(&closed, "/count")], [[40.0, 80.0, 50.0], [0.0, 0.0, 100.0]]);
}

#[test]
fn a_choice_is_one_field_and_a_repaired_answer_keeps_its_fields() {
    let script = responder_script(&[("", "x")]).after("#", [("x", 0.6), ("a", 0.3), ("b", 0.1)]);
    let request = TestModel::scripted(&script).engine().ask("?").temperature(0.0).logprobs(0);
    assert_eq!(percents(&request.format(Format::choice(["a", "b"]).unwrap()).run().unwrap(), ""), [30.0, 75.0, 60.0]);

    let script = responder_script(&[("", "Here it is: ")]).chain(["Here it is: ", "{\"a\":"]).chain(["true", "}"]);
    let engine = TestModel::scripted(&script.after("{\"a\":", [("true", 0.7), ("false", 0.3)])).engine();
    let answer = engine.ask("?").temperature(0.0).logprobs(0).format(Format::json()).mask(false).run().unwrap();
    assert_eq!(percents(&answer, "/a"), [70.0, 70.0, 0.0]);
}

#[test]
fn a_token_never_reaches_the_terminal_as_an_escape() {
    let ran = responder(&[("", "\x1b[2J")]).run(&["--explain", "--schema", &json!({"type": "null"}).to_string(), "?"]);
    assert!(ran.stderr.contains("\\u001b[2J") && !ran.stderr.contains('\x1b'), "{ran:?}");
}
