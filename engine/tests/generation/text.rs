//! Streams, stop strings, limits and log probabilities.

use qwen_run::{Error, Event, Finish, Format, OnLimit, Part, Status, Think};
use qwen_run_models::synthetic::Script;
use serde_json::{Value, json};

use crate::common::{TestModel, flag_and_count, schema};

#[test]
fn a_stream_carries_whole_characters_and_true_bytes() {
    let engine = TestModel::scripted(&Script::thinker()).engine();
    let (mut pieces, mut bytes, mut answer) = (Vec::new(), Vec::new(), None);
    for event in engine.ask("?").temperature(0.0).logprobs(0).stream().unwrap() {
        match event.unwrap() {
            Event::Thinking(text) | Event::Content(text) => pieces.push(text),
            Event::Logprob(token) => bytes.extend(token.bytes),
            Event::Done(done) => answer = Some(done),
            other => panic!("{other:?}"),
        }
    }
    assert_eq!(pieces, ["Okay", " [", " maybe", "𩸽", "?", "```", "json"]);
    assert_eq!(String::from_utf8(bytes).unwrap(), "<think>Okay [ maybe𩸽?</think>\n\n```json");
    assert_eq!(answer.unwrap().logprobs.unwrap().len(), 13);
}

#[test]
fn log_probabilities_come_before_the_mask_and_the_temperature() {
    let engine = TestModel::scripted(&Script::thinker()).engine();
    let answer = engine.ask("?").format(Format::json()).temperature(0.01).logprobs(2).run().unwrap();
    let first = answer.logprobs.unwrap().into_iter().find(|token| token.part == Part::Answer).unwrap();
    let top: Vec<_> =
        first.top.iter().map(|t| (t.token.as_str(), (t.logprob.exp() * 20.0).round(), t.allowed)).collect();
    assert_eq!(top, [("```", 15.0, false), ("{\"", (first.logprob.exp() * 20.0).round(), true)]);
    assert!((first.logprob.exp() - 0.2255).abs() < 0.01 && (first.allowed_logprob.exp() - 0.2381).abs() < 0.01);
}

#[test]
fn stop_strings_end_only_free_answers() {
    let engine = TestModel::scripted(&Script::thinker()).engine();
    let request = engine.ask("?").temperature(0.0).stop("maybe").stop("`js").stop("count");
    let free = request.run().unwrap();
    assert_eq!((free.thinking.as_str(), free.content.as_str(), free.finish), ("Okay [ maybe𩸽?", "``", Finish::Stop));
    let held = request.format(schema(flag_and_count())).run().unwrap();
    assert_eq!(held.status, Some(Status::Valid));
    assert!(held.warnings.iter().any(|warning| warning.contains("stop strings")));
}

#[test]
fn a_cut_answer_is_incomplete_or_closed() {
    let engine = TestModel::scripted(&Script::spacer()).engine();
    let text = json!({"properties": {"a": {"type": "string"}, "b": {"type": "integer"}}, "required": ["a", "b"], "type": "object"});
    let request = engine.ask("?").format(schema(text)).temperature(0.0).max_tokens(30);
    let cut = request.run().unwrap();
    assert_eq!((cut.finish, cut.status, cut.usable), (Finish::Length, Some(Status::Incomplete), false));
    assert_eq!(cut.usage.thinking_tokens + cut.usage.answer_tokens, 30);

    let closed = request.on_limit(OnLimit::Close).run().unwrap();
    assert_eq!((closed.finish, closed.status), (Finish::Closed, Some(Status::Repaired)));
    assert!(closed.content.starts_with(&cut.content));
    assert!(serde_json::from_str::<Value>(&closed.content).unwrap()["b"].is_number());
    assert_eq!(closed.filled, ["/a", "/b"]);
}

#[test]
fn the_context_is_a_limit_and_never_drops_the_prompt() {
    let engine = TestModel::scripted(&Script::spacer()).builder().context(100).load().unwrap();
    let error = engine.ask("1".repeat(200)).run().unwrap_err();
    assert!(matches!(error, Error::PromptTooLong { tokens: 201.., context: 100, .. }), "{error}");
    let answer = engine.raw("1").think(Think::Off).temperature(0.0).run().unwrap();
    assert_eq!((answer.finish, answer.usage.answer_tokens), (Finish::Length, 99));
}

#[test]
fn a_constrained_answer_holds_no_added_token() {
    let script = Script::thinker().otherwise(["<|im_start|>", "<think>", "<tool_call>", "<|im_end|>", "x"]);
    let engine = TestModel::scripted(&script).engine();
    let request = engine.raw("1").think(Think::Off).format(Format::regex(".{12}").unwrap()).temperature(0.0);
    assert_eq!(request.run().unwrap().content, "x".repeat(12));
}

#[test]
fn a_penalty_breaks_a_loop() {
    let script = Script::new().after("a", [("a", 0.6), ("b", 0.4)]).chain(["b", "<|im_end|>"]);
    let engine = TestModel::scripted(&script).engine();
    let request = engine.raw("a").temperature(0.0).max_tokens(6);
    assert_eq!(request.run().unwrap().content, "aaaaaa");
    assert_eq!(request.clone().presence_penalty(1.0).run().unwrap().content, "ab");
    assert_eq!(request.repeat_penalty(1.1).run().unwrap().content, "ab");
}
