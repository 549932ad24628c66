//! With no option given, the mask bends no value, loses no key and invents none.

use qwen_run::{Answer, DateOrder, DoubtKind, Event, Request, Status, Think};
use qwen_run_models::synthetic::Script;
use serde_json::{Value, json};

use crate::common::{TestModel, schema};

/// Thinks, and then wants to write `{"v":`, `pieces` and `}`.
fn speller(pieces: &[&str]) -> TestModel {
    let script = Script::thinker().chain([&["\n\n", "{\"", "v", "\":"], pieces, &["}", "<|im_end|>"]].concat());
    TestModel::scripted(&script.otherwise(["}", "\"", "<|im_end|>", "7"]))
}

fn asking(model: &TestModel, text: &str, value: Value) -> Request {
    model.engine().ask(text).format(schema(json!({"type": "object", "properties": {"v": value}, "required": ["v"]})))
}

fn formatted(name: &str) -> Value {
    json!({"type": "string", "format": name})
}

/// The value, and the kinds of its doubts. A stream and a run without shortcuts must give the same.
#[track_caller]
fn outcome(request: Request) -> (Value, Vec<DoubtKind>) {
    let events: Vec<Event> = request.stream().unwrap().map(Result::unwrap).collect();
    let Some(Event::Done(answer)) = events.last() else { panic!("{events:?}") };
    let pieces = events.iter().filter_map(|event| if let Event::Content(text) = event { Some(&**text) } else { None });
    assert_eq!(pieces.collect::<String>(), answer.content);
    let plain = request.shortcuts(false).run().unwrap();
    assert_eq!((&plain.content, &plain.doubts), (&answer.content, &answer.doubts));
    let status = if answer.doubts.is_empty() { Status::Valid } else { Status::NeedsHumanReview };
    assert_eq!(answer.status, Some(status), "{answer:?}");
    assert!(answer.doubts.iter().all(|doubt| doubt.pointer == "/v"), "{answer:?}");
    let value: Value = serde_json::from_str(&answer.content).unwrap();
    (value["v"].clone(), answer.doubts.iter().map(|doubt| doubt.kind).collect())
}

#[test]
fn a_date_and_a_number_are_read_as_the_model_spells_them() {
    let model = speller(&["\"", "17", " Nov", " 2025\""]);
    for ground in [false, true] {
        let request = asking(&model, "Paid on 17 Nov 2025, due 1 Dec 2025.", formatted("date")).ground(ground);
        assert_eq!(outcome(request), (json!("2025-11-17"), vec![]));
    }
    for (pieces, expected) in
        [(&["1.250", ",", "00"][..], 1250.0), (&["48", ",000"], 48_000.0), (&["12", "万", "8,000"], 128_000.0)]
    {
        let (value, doubts) = outcome(asking(&speller(pieces), &pieces.concat(), json!({"type": "number"})));
        assert_eq!((value.as_f64(), doubts), (Some(expected), vec![]));
    }
}

#[test]
fn a_number_that_the_source_lacks_is_held_if_it_may_be_a_misreading() {
    let model = speller(&["774", "000"]);
    for (text, doubts) in [
        ("2022/09/01、5脚で98万円を支払った。", vec![DoubtKind::Ungrounded]),
        ("774号室で1,200円を支払った。", vec![DoubtKind::Ungrounded]),
        ("2022/09/01、5脚を注文した。金額は未定。", vec![]),
    ] {
        let request = asking(&model, text, json!({"type": ["integer", "null"]})).ground(true);
        assert_eq!(outcome(request), (Value::Null, doubts), "{text}");
    }
}

#[test]
fn what_cannot_be_mended_is_held_unless_it_is_accepted() {
    let model = speller(&["2", ".5"]);
    let request = asking(&model, "2.5 kg", json!({"type": "integer"}));
    assert_eq!(outcome(request.clone()), (json!(2), vec![DoubtKind::Forced]));
    assert!(request.run().unwrap().fault().unwrap().reason.contains("\"2.5\""));
    let Answer { usable, doubts, .. } = request.accept(DoubtKind::Forced).run().unwrap();
    assert_eq!((usable, doubts.len()), (true, 1));
}

#[test]
fn a_copy_that_the_schema_cuts_short_is_not_blamed_on_the_source() {
    let name = json!({"type": "string", "pattern": "^[^ぁ-ん]+$"});
    let request = asking(&speller(&["\"", "森", "さん\""]), "森さんが支払った。", name).ground(true);
    assert_eq!(outcome(request), (json!("森"), vec![DoubtKind::Forced]));
}

#[test]
fn a_value_where_the_model_wanted_null_is_a_doubt() {
    let model = speller(&["null"]);
    assert_eq!(outcome(asking(&model, "No price.", json!({"type": "integer"}))).1, [DoubtKind::Missing]);
    assert_eq!(outcome(asking(&model, "No price.", json!({"type": ["integer", "null"]}))), (Value::Null, vec![]));
}

#[test]
fn a_number_that_the_text_lacks_must_be_likelier_than_null() {
    let script = Script::thinker()
        .chain(["\n\n", "{\"", "v", "\":"])
        .after("\":", [(" ", 0.6), (" null", 0.4)])
        .after(" ", [("2", 0.6), ("4", 0.4)]);
    let model = TestModel::scripted(&script.otherwise(["}", "<|im_end|>"]));
    let value = |text| outcome(asking(&model, text, json!({"type": ["integer", "null"]})));
    assert_eq!((value("A table, please."), value("A table for two.")), ((Value::Null, vec![]), (json!(2), vec![])));
}

#[test]
fn no_zone_is_invented_and_no_order_is_picked() {
    let model = speller(&["\"2025-04-10T14:00:00", "Z\""]);
    let request = asking(&model, "2025年4月10日 14時", formatted("date-time"));
    assert_eq!(outcome(request.clone()).1, [DoubtKind::TimeZone]);
    let zone: qwen_run::TimeZone = "Asia/Tokyo".parse().unwrap();
    assert_eq!(outcome(request.time_zone(zone)), (json!("2025-04-10T14:00:00+09:00"), vec![]));

    let model = speller(&["\"", "04", "/05/2018\""]);
    let request = asking(&model, "On 04/05/2018.", formatted("date"));
    assert_eq!(outcome(request.clone()).1, [DoubtKind::Ambiguous]);
    assert_eq!(outcome(request.date_order(DateOrder::Mdy)), (json!("2018-04-05"), vec![]));
    let settled = asking(&model, "On 04/05/2018, due 20/05/2018.", formatted("date"));
    assert_eq!(outcome(settled), (json!("2018-05-04"), vec![]));
}

#[test]
fn each_optional_key_is_asked_for_and_none_is_made_up() {
    let script = Script::thinker()
        .chain(["\n\n", "{\"a\":1", "}", "<|im_end|>"])
        .chain([",\"b\":", "2", "}"])
        .chain([",\"c\":", "null", "}"])
        .otherwise(["}", ",\"b\":", ",\"c\":"]);
    let number = json!({"type": "integer"});
    let optional = schema(json!({"type": "object", "properties": {"a": number, "b": number, "c": number}}));
    let answer = TestModel::scripted(&script).engine().ask("?").format(optional.clone()).run().unwrap();
    assert_eq!((answer.content.as_str(), answer.usable), (r#"{"a":1,"b":2}"#, true));
    assert_eq!(answer.omitted, Some(vec!["/c".into()]));

    let script = Script::thinker().chain(["\n\n", "{\"a\":1", ",\"x\":2", "}", "<|im_end|>"]).otherwise(["}"]);
    let engine = TestModel::scripted(&script).engine();
    let mut definition = json!({"type": "object", "properties": {"a": number}});
    let request = engine.ask("?").format(schema(definition.clone()));
    assert_eq!(request.run().unwrap().content, r#"{"a":1}"#);
    assert_eq!(request.extra_keys(true).run().unwrap().content, r#"{"a":1,"x":2}"#);
    definition["additionalProperties"] = number;
    assert_eq!(engine.ask("?").format(schema(definition)).run().unwrap().content, r#"{"a":1,"x":2}"#);
}

#[test]
fn the_thought_is_sampled_and_the_answer_is_greedy() {
    let script = Script::thinker()
        .after("<think>", [("Okay", 0.5), (" maybe", 0.5)])
        .after("\n\n", [("true", 0.55), ("false", 0.45)]);
    let request = TestModel::scripted(&script).engine().ask("?").format(schema(json!({"type": "boolean"})));
    let variety = |request: Request| {
        let answers = (0..20).map(|seed| request.clone().seed(seed).run().unwrap());
        let (thoughts, contents): (Vec<_>, Vec<_>) = answers.map(|it| (it.thinking, it.content)).unzip();
        [thoughts, contents].map(|texts| std::collections::BTreeSet::from_iter(texts).len())
    };
    assert_eq!(variety(request.clone()), [2, 1]);
    assert_eq!(variety(request.clone().think(Think::Off)), [1, 1]);
    assert_eq!(variety(request.temperature(1.0)), [2, 2]);
}
