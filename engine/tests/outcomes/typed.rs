//! Answers as Rust values, and the record of each.

use qwen_run::{Error, Failure, Format, Outcome, Ruling, Schema, Status};
use qwen_run_models::synthetic::Script;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::common::TestModel;
use crate::{attempts, responder};

/// A count of something.
#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Count {
    /// How many there are.
    n: u32,
    note: Option<bool>,
}

const SEVEN: Count = Count { n: 7, note: None };

#[test]
fn every_field_is_written_and_doc_comments_reach_the_model() {
    let engine = TestModel::scripted(&Script::thinker()).engine();
    let answer = engine.ask("?").temperature(0.0).decide::<Count>().unwrap().answer;
    assert!(answer.usable && answer.content.contains("\"note\""), "{answer:?}");

    let schema = Schema::of::<Count>().unwrap();
    assert_eq!(Schema::of::<(u8, u32, i64, usize, f32, f64)>().unwrap().warnings(), [""; 0]);
    let prompt = engine.ask("?").format(schema.clone()).render().unwrap().text;
    assert!(prompt.contains("How many there are.") && prompt.contains("A count of something."), "{prompt}");
    let can_produce = |text: &str| Format::from(schema.clone()).can_produce(text);
    assert!(can_produce(r#"{"n":4294967295,"note":null}"#));
    for misfit in [r#"{"n":4294967296,"note":null}"#, r#"{"n":1}"#, r#"{"n":1.0,"note":null}"#] {
        assert!(!can_produce(misfit), "{misfit}");
    }
}

#[test]
fn no_key_can_be_invented_and_no_declared_one_is_lost() {
    #![allow(dead_code, reason = "only the schemas are used")]
    #[derive(JsonSchema)]
    #[serde(tag = "kind")]
    enum Wrapping {
        Counted(Count),
    }
    #[derive(JsonSchema)]
    #[serde(tag = "kind")]
    enum Shape {
        Dot { count: Count },
        Blank,
    }
    #[derive(JsonSchema)]
    struct Flattened {
        id: u8,
        #[serde(flatten)]
        shape: Shape,
    }
    #[derive(JsonSchema)]
    struct Open {
        any: serde_json::Value,
        #[serde(flatten)]
        rest: std::collections::BTreeMap<String, u8>,
    }
    fn allows<T: JsonSchema>(text: &str) -> bool {
        let format = Format::from(Schema::of::<T>().unwrap());
        format.can_produce(text) && format.validate(text).is_ok()
    }
    assert!(allows::<Shape>(r#"{"kind":"Dot","count":{"n":1,"note":null}}"#));
    assert!(!allows::<Shape>(r#"{"kind":"Dot","count":{"n":1,"note":null,"more":1}}"#));
    assert!(!allows::<Shape>(r#"{"kind":"Blank","more":1}"#));
    assert!(allows::<Wrapping>(r#"{"kind":"Counted","n":1,"note":null}"#));
    assert!(allows::<Flattened>(r#"{"id":1,"kind":"Blank"}"#));
    assert!(allows::<Open>(r#"{"any":{"a":1},"more":1}"#));
}

#[test]
fn the_record_says_what_was_checked_and_with_what() {
    let engine = responder(&[("", r#"{"n":7,"note":null}"#)]).engine();
    let request = engine.ask("?").seed(5).label("source", "a.txt").rule("any", |_: &Count| Ruling::Accept);
    let decision = request.decide::<Count>().unwrap();
    assert_eq!(decision.outcome, Outcome::Accepted(SEVEN));
    let report = json!(decision.answer);
    for (member, expected) in [
        ("status", json!("valid")),
        ("usable", json!(true)),
        ("attempts", json!([])),
        ("checks", json!(["parse", "schema", "type", "any"].map(|name| json!({"name": name, "passed": true})))),
        ("model_digest", json!(engine.info().digest)),
        ("schema", json!({"title": "Count", "digest": Schema::of::<Count>().unwrap().digest()})),
        ("labels", json!({"source": "a.txt"})),
        ("logprobs", json!(null)),
        ("fields", json!(null)),
    ] {
        assert_eq!(report[member], expected, "{member}");
    }
    assert_eq!(report["sampling"]["seed"], 5);
    assert!(humantime::parse_rfc3339(&decision.answer.created_at).unwrap().elapsed().is_ok());
}

#[test]
fn each_sort_of_failure_is_told_apart() {
    let cases = [
        ("fence", "```json\n{\"n\":7,\"note\":null}\n```"),
        ("prose", "Here: {\"n\":7,\"note\":null}."),
        ("broken", "{\"n\":7,"),
        ("misfit", "{\"n\":\"7\"}"),
        ("zero", "{\"n\":0}"),
        ("decline", "REFUSED: not {\"n\":7}"),
    ];
    let engine = responder(&cases).engine();
    let positive = |count: &Count| if count.n > 0 { Ruling::Accept } else { Ruling::Reject("none".into()) };
    let ask = |cue: &str| engine.ask(cue).mask(false).allow_refusal(true).rule("positive", positive);

    for (cue, written) in &cases[..2] {
        for decision in [ask(cue).decide().unwrap(), engine.ask(*cue).run().unwrap().parse()] {
            let answer = decision.answer;
            assert_eq!((decision.outcome, answer.status), (Outcome::Accepted(SEVEN), Some(Status::Repaired)));
            assert_eq!(
                (answer.content.as_str(), attempts(&answer)),
                (r#"{"n":7,"note":null}"#, vec!["parse repair".into()])
            );
            assert_eq!(answer.attempts.unwrap()[0].content.as_deref(), Some(*written));
        }
    }
    let failure = |outcome| if let Outcome::<Count>::Rejected { failure, .. } = outcome { Some(failure) } else { None };
    for (cue, expected) in [("broken", Failure::Parse), ("misfit", Failure::Schema), ("zero", Failure::Rule)] {
        assert_eq!(failure(ask(cue).decide().unwrap().outcome), Some(expected));
        assert!(matches!(ask(cue).extract::<Count>(), Err(Error::Unusable(answer)) if !answer.usable));
    }
    assert_eq!(failure(engine.ask("misfit").run().unwrap().parse().outcome), Some(Failure::Schema));

    let declined = ask("decline").retries(3).decide::<Count>().unwrap();
    assert_eq!(declined.outcome, Outcome::Refused("not {\"n\":7}".into()));
    assert_eq!(attempts(&declined.answer), ["refusal stop"]);
}

#[test]
fn a_cut_answer_is_never_read() {
    let engine = TestModel::scripted(&Script::new().otherwise(["7"])).engine();
    let cut = engine.ask("?").temperature(0.0).max_tokens(3).run().unwrap();
    assert_eq!((cut.content.as_str(), cut.usable), ("777", true));
    let decision = cut.parse::<u32>();
    assert!(matches!(decision.outcome, Outcome::Incomplete(_)) && !decision.answer.usable);
}

#[test]
fn a_type_that_demands_more_than_its_schema_gets_a_retry() {
    let engine = responder(&[("does not fit the type", "\"10.0.0.1:80\""), ("", "\"localhost\"")]).engine();
    let decision = engine.ask("?").retries(1).decide::<std::net::SocketAddr>().unwrap();
    assert_eq!(decision.outcome, Outcome::Accepted(([10, 0, 0, 1], 80).into()));
    assert_eq!(attempts(&decision.answer), ["schema retry"]);
}
