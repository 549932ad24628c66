//! `--split`: a text that is longer than the context.

use qwen_run::{Error, Options, Status};
use serde_json::{Value, json};

use crate::common::schema;
use crate::responder;

fn filler(sentences: usize) -> String {
    "森 is calm.\r\n".repeat(sentences)
}

fn options(format: Value) -> Options {
    let mut options = Options::default();
    (options.format, options.context, options.split, options.ground) =
        (Some(schema(format).into()), Some(400), true, true);
    options
}

#[test]
fn each_item_comes_once_with_its_place_in_the_whole_text() {
    let engine = responder(&[
        ("Ann paid 120", r#"[{"who":"Ann","yen":120}]"#),
        ("Bob paid 75", r#"[{"who":"Bob","yen":75}]"#),
        ("", "[]"),
    ])
    .engine();
    let item = json!({"type": "object", "properties": {"who": {"type": "string"}, "yen": {"type": "integer"}}, "required": ["who", "yen"]});
    let options = options(json!({"type": "array", "items": item}));
    // Some of these put a payment in an overlap.
    for lead in 5..25 {
        let text = [
            filler(lead),
            "Ann paid 120.\n".into(),
            filler(40),
            "Bob paid 75.\n".into(),
            filler(40),
            "Ann paid 120.".into(),
        ]
        .concat();
        let answer = engine.ask("List the payments.").options(options.clone()).source(&text).run().unwrap();
        let (ann, bob) = (json!({"who": "Ann", "yen": 120}), json!({"who": "Bob", "yen": 75}));
        assert_eq!(serde_json::from_str::<Value>(&answer.content).unwrap(), json!([ann, bob, ann]), "{lead}");
        assert!(answer.status == Some(Status::Valid) && answer.parts > Some(4), "{answer:?}");

        let (sources, offset) =
            (answer.sources.unwrap(), |bytes: Option<usize>| text[..bytes.unwrap()].chars().count());
        let starts = ["/0/who", "/1/yen", "/2/who"].map(|pointer| sources[pointer].start);
        assert_eq!(starts, [text.find("Ann"), text.find("75"), text.rfind("Ann")].map(offset));
    }
}

#[test]
fn single_values_are_joined_and_a_conflict_is_reported() {
    let replies = [
        ("Ann", r#"{"who":"Ann","yen":null}"#),
        ("120", r#"{"who":null,"yen":120}"#),
        ("75", r#"{"who":null,"yen":75}"#),
    ];
    let model = responder(&[&replies[..], &[("", r#"{"who":null,"yen":null}"#)]].concat());
    let format = json!({"type": "object", "properties": {"who": {"type": "string"}, "yen": {"type": "integer"}}, "required": ["who", "yen"]});
    model.write("in/whole.txt", ["Ann.\n".into(), filler(40), "120.\n".into(), filler(40), "75.".into()].concat());
    model.write("in/yenless.txt", ["Ann.\n".into(), filler(80)].concat());
    let args =
        ["--template", "Extract: {text}", "--schema", &format.to_string(), "--ground", "--ctx", "400", "--split"];
    assert_eq!(model.batch("in", "out", &args).code, 3);
    let lines = model.column("out", "");
    let mut amounts = [&lines[0]["value"]["yen"], &lines[0]["conflicts"]["/yen"][0]["value"]].map(Value::as_u64);
    amounts.sort();
    assert_eq!((&lines[0]["value"]["who"], amounts), (&json!("Ann"), [Some(75), Some(120)]), "{}", lines[0]);
    assert!(lines[1]["usable"] == false && lines[1]["attempts"].to_string().contains("yen"), "{}", lines[1]);
}

#[test]
fn a_short_text_is_not_split_and_a_long_one_is_refused_without_the_option() {
    let engine = responder(&[("", "[]")]).engine();
    let mut options = options(json!({"type": "array", "items": {"type": "string"}}));
    assert_eq!(engine.ask(filler(2)).options(options.clone()).run().unwrap().parts, None);
    options.split = false;
    let error = engine.ask(filler(80)).options(options).run().unwrap_err();
    assert!(matches!(error, Error::PromptTooLong { .. }) && error.to_string().contains("split"), "{error}");
}

#[test]
fn a_part_whose_answer_never_ends_holds_the_others_and_does_not_lose_them() {
    let engine = responder(&[("Ann", r#"["Ann"]"#), ("Bob", r#"["Bob","#), ("", "[]")]).engine();
    let text = ["Ann paid.\n".into(), filler(60), "Bob paid.\n".into(), filler(60)].concat();
    let options = options(json!({"type": "array", "items": {"type": "string"}}));
    let answer = engine.ask("Who paid?").options(options).max_tokens(3).source(text).run().unwrap();
    assert!(answer.content == r#"["Ann"]"# && answer.status == Some(Status::NeedsHumanReview), "{answer:?}");
    assert!(answer.doubts[0].to_string().contains("gave no values, as the model reached"), "{answer:?}");
}

#[test]
fn an_item_from_far_apart_is_read_again_and_mended() {
    let item = |who: &str, day: u32, yen: u32| json!({"who": who, "day": day, "yen": yen});
    let reply = |who, day, yen| json!([item(who, day, yen)]).to_string();
    let replies = [
        ("Zed", reply("Zed", 4, 40)),
        ("Ann", reply("Ann", 1, 10)),
        ("Bob", reply("Bob", 2, 20)),
        ("Cy", reply("Cy", 3, 30)),
        ("Di", reply("Di", 4, 40)),
        ("", "[]".into()),
    ];
    let engine = responder(&replies.each_ref().map(|(cue, reply)| (*cue, reply.as_str()))).engine();
    let mut text = String::new();
    for (who, day) in ["Ann", "Bob", "Cy"].into_iter().zip(1..) {
        text += &format!("{who} paid {day}0 yen on day {day}.\n{}", filler(40));
    }
    text += "Zed came. It rained. It snowed. It thawed. It froze. Di paid 40 yen on day 4.";
    let properties = json!({"who": {"type": "string"}, "day": {"type": "integer"}, "yen": {"type": "integer"}});
    let options = options(json!({"type": "array", "items": {"type": "object", "properties": properties}}));
    let answer = engine.ask("List the payments.").options(options).source(text).run().unwrap();
    let expected = json!([item("Ann", 1, 10), item("Bob", 2, 20), item("Cy", 3, 30), item("Di", 4, 40)]);
    assert_eq!(serde_json::from_str::<Value>(&answer.content).unwrap(), expected);
    assert_eq!(answer.conflicts["/3/who"][0].value, "Zed");
}
