//! The grounded mask beside the check of a finished answer, which must agree.

use qwen_run_literals::DateOrder;
use serde_json::{Value, json};

use super::Conventions;
use crate::constraint::tests::{GRAMMARS, allowed, decode};
use crate::doubt::DoubtKind;
use crate::format::Format;
use crate::order::KeyOrder;
use crate::schema::{Schema, Variant};

fn grounded(schema: Value, source: &str, by_default: bool, order: Option<DateOrder>) -> Format {
    let conventions = Conventions { order, zone: None };
    Format::from(Schema::new(schema).unwrap()).grounded(vec![(None, source.into())], by_default, conventions).unwrap()
}

/// The mask and the check both accept each of `valid`, and both refuse each of `invalid`.
#[track_caller]
fn assert_sorts(format: &Format, valid: Value, invalid: Value) {
    for (values, expected) in [(valid, true), (invalid, false)] {
        for text in values.as_array().unwrap().iter().map(Value::to_string) {
            assert_eq!((format.can_produce(&text), format.validate(&text).is_ok()), (expected, expected), "{text}");
        }
    }
}

#[track_caller]
fn check(schema: Value, source: &str, valid: Value, invalid: Value) {
    assert_sorts(&grounded(schema, source, true, None), valid, invalid);
}

#[test]
fn a_string_is_a_span() {
    let text = || json!({ "type": "string" });
    check(
        text(),
        " Ada \"Q\\\" Byron ",
        json!(["Ada", "Ada \"Q\\\" Byron"]),
        json!(["", " Ada", "Ada ", "AdaQ", "ada", "Ada Byron"]),
    );
    check(
        text(),
        "Oak Tree\r\n  Lodge",
        json!(["Tree Lodge", "Tree\nLodge", "Tree\r\n  Lodge"]),
        json!(["TreeLodge", "Oak\nTree"]),
    );
    check(text(), "青木商\n事 株式会社", json!(["青木商事", "商事 株式", "商事株式"]), json!(["青木 商"]));
    check(text(), "氏 名　山 田 花 子\t東京", json!(["山田花子"]), json!(["花子東京"]));
    check(text(), "Anne-\nMarie Mül\u{ad}ler", json!(["Anne-Marie Müller", "AnneMarie"]), json!(["Anne Marie"]));
    check(
        text(),
        "Alice Moore, JP-6120, RM3,960.50",
        json!(["JP-6120", "6120", "3,960.50"]),
        json!(["lice Mo", "12", "960"]),
    );
    check(text(), "Rene\u{301}e 👩‍🔬", json!(["Renée", "Rene\u{301}e", "👩‍🔬"]), json!(["Rene", "👩"]));
    check(text(), "March 5, 2025", json!(["March 5"]), json!(["2025-03-05"]));
}

#[test]
fn the_rest_of_the_schema_still_applies() {
    let source = "森田さん, ab@c.jp, ０３－１２３４, 7 of 1,200";
    check(
        json!({"type": "string", "minLength": 2, "maxLength": 3}),
        source,
        json!(["森田", "田さん"]),
        json!(["森", "森田さん"]),
    );
    check(
        json!({"type": "string", "not": {"pattern": "さん?$"}}),
        source,
        json!(["森田"]),
        json!(["森田さん", "森川"]),
    );
    check(json!({"type": "string", "format": "email"}), source, json!(["ab@c.jp"]), json!(["ab@d.jp", "ab"]));
    check(json!({"type": "string", "pattern": "^[0-9-]+$"}), source, json!(["03-1234", "1200"]), json!(["03-1235"]));
    check(
        json!({"type": "integer", "minimum": 8, "not": {"const": 1234}}),
        source,
        json!([1200]),
        json!([7, 1234, 120]),
    );
}

#[test]
fn dates_and_numbers_take_the_form_that_is_asked_for() {
    let (source, format) = ("令和7年3月5日 14:30, 4万2千円, 9.50", |name| json!({"type": "string", "format": name}));
    check(format("date"), source, json!(["2025-03-05"]), json!(["2007-03-05", "2025-05-03"]));
    check(format("date-time"), source, json!(["2025-03-05T14:30:00Z"]), json!(["2025-03-05T00:00:00Z"]));
    check(
        json!({"type": "string", "pattern": "^\\d{4}/\\d\\d/\\d\\d$"}),
        source,
        json!(["2025/03/05"]),
        json!(["2025/03/06"]),
    );
    check(json!({"type": "number"}), source, json!([42000, 9.5, 42000.0]), json!([4200, 9.05, -9.5]));
    assert!(grounded(json!({"type": "number"}), source, true, None).can_produce("9.50"));
    let day_first = grounded(format("date"), "on 06/07/2019", true, Some(DateOrder::Dmy));
    assert_sorts(&day_first, json!(["2019-07-06"]), json!(["2019-06-07"]));
}

#[test]
fn listed_values_stay_free_and_marks_are_inherited() {
    let text_or_label = json!({"anyOf": [{"type": "string"}, {"const": "n/a"}, {"type": "boolean"}]});
    check(json!({"type": "array", "items": text_or_label}), "tea", json!([["tea", "n/a", true]]), json!([["milk"]]));
    check(json!({"type": "object"}), "tea 2", json!([{"any key": ["tea", {"n": 2}]}]), json!([{"a": [{"n": 3}]}]));

    let schema = json!({
        "$defs": {"text": {"type": "string"}},
        "properties": {
            "free": {"$ref": "#/$defs/text"},
            "held": {
                "x-grounded": true,
                "properties": {"a": {"$ref": "#/$defs/text"}, "note": {"x-grounded": false}},
                "patternProperties": {"^z": {"x-grounded": false}},
            },
            "either": {"anyOf": [{"type": "string", "x-grounded": true}, {"type": "string", "pattern": "^#", "x-grounded": false}]},
        },
    });
    let valid =
        json!([{"free": "x", "held": {"a": "tea", "note": ["x"], "z1": "x"}, "either": "#x"}, {"either": "tea"}]);
    let invalid = json!([{"held": {"a": "x"}}, {"held": {"other": 5}}, {"either": "x"}]);
    assert_sorts(&grounded(schema, "tea", false, None), valid, invalid);
    assert_eq!(Schema::new(json!({"x-grounded": "yes"})).unwrap_err().pointer(), Some("/x-grounded"));
}

#[test]
fn each_value_has_its_span_in_code_points() {
    let texts = vec![(Some("a".into()), "😀 Alice and Al".into()), (Some("b".into()), "4/5/2018 qty 5, Al".into())];
    let schema = json!({"properties": {"on": {"format": "date"}}});
    let format = Format::from(Schema::new(schema).unwrap()).grounded(texts, true, Conventions::default()).unwrap();
    assert!(!format.can_produce(r#"{"x":"Al 4"}"#), "no span crosses from one text to the next");
    let located = format.grounding().unwrap().locate(r#"{"on": "2018-05-04", "n": 5, "who": ["Al", "Al"]}"#).unwrap();
    let expected = json!({
        "/n": {"start": 13, "end": 14, "text": "5", "field": "b"},
        "/on": {"start": 0, "end": 8, "text": "4/5/2018", "field": "b", "ambiguous": true},
        "/who/0": {"start": 12, "end": 14, "text": "Al", "field": "a"},
        "/who/1": {"start": 16, "end": 18, "text": "Al", "field": "b"},
    });
    assert_eq!(json!(located.spans), expected);
    assert!(matches!(&located.doubts[..], [doubt] if doubt.pointer == "/on" && doubt.kind == DoubtKind::Ambiguous));
}

#[test]
fn a_code_may_lose_its_marks_where_the_pattern_demands_that() {
    let pattern = |pattern| json!({"type": "string", "pattern": pattern});
    check(pattern("^DE[0-9]{10}$"), "IBAN: DE02 1203 0000", json!(["DE0212030000"]), json!(["DE0212030001"]));
    check(pattern("^[0-9]{10}$"), "03-1234-5678", json!(["0312345678"]), json!([]));
    check(
        pattern("^[0-9]{3}-[0-9]{4}$"),
        "〒100−0001、100ー0002",
        json!(["100-0001", "100-0002"]),
        json!(["100-0003"]),
    );
    check(pattern("^[0-9]+$"), "3 45", json!(["3", "45"]), json!(["345"]));
}

#[test]
fn each_value_is_grounded_whatever_keys_stand_before_it() {
    let number = json!({"type": "integer"});
    let schema =
        Schema::new(json!({"properties": {"a": number, "b": {"type": "number"}, "c": {"type": "string"}}})).unwrap();
    for key_order in [KeyOrder::Schema, KeyOrder::Any] {
        let asking = Format::from(schema.variant(Variant { key_order, extra_keys: false, asks: true }).unwrap());
        let format = asking.grounded(vec![(None, "tea 5".into())], true, Conventions::default()).unwrap();
        let answer = |a, b, c| json!({"a": a, "b": b, "c": c});
        let invalid = json!([answer(6, 5, "tea"), answer(5, 6, "tea"), answer(5, 5, "jam")]);
        assert_sorts(&format, json!([answer(5, 5, "tea")]), invalid);
    }
}

#[test]
fn a_default_and_a_number_in_the_unit_of_its_field_need_no_reading() {
    check(json!({"type": "integer", "default": 1}), "¥540", json!([1, 540]), json!([2]));
    check(json!({"type": "string", "default": "JPY"}), "¥540", json!(["JPY", "540"]), json!(["USD"]));
    check(
        json!({"type": "number", "description": "In millions"}),
        "1,200百万円",
        json!([1200, 1_200_000_000]),
        json!([120]),
    );
    check(json!({"type": "number"}), "1,200百万円", json!([1_200_000_000]), json!([1200]));
}

/// The line of each span of the rows of `answer`, or -1, and the kinds of doubt.
fn lines(source: &str, quantity: Value, answer: Value) -> (Vec<Vec<i32>>, Vec<DoubtKind>) {
    let format = grounded(json!({"items": {"properties": {"count": quantity}}}), source, true, None);
    let located = format.grounding().unwrap().locate(&answer.to_string()).unwrap();
    let line = |at: String| {
        located.spans.get(&at).map_or(-1, |span| source.chars().take(span.start).filter(|&c| c == '\n').count() as i32)
    };
    let row = |(row, index): (&Value, u32)| {
        row.as_object().unwrap().keys().map(|key| line(format!("/{index}/{key}"))).collect()
    };
    (answer.as_array().unwrap().iter().zip(0..).map(row).collect(), located.doubts.iter().map(|it| it.kind).collect())
}

#[test]
fn a_span_is_the_one_in_its_own_row() {
    let row = |count: u32, name: &str, yen: u32| json!({"count": count, "name": name, "yen": yen});
    let source = "南通3-24-1\n3点 パン プレーン ¥600\n3点 パン ¥450\n1点 茶 ¥600\n1点 茶 ¥600\n小計 ¥2,250";
    let rows = json!([row(3, "パン プレーン", 600), row(3, "パン", 450), row(1, "茶", 600), row(1, "茶", 600)]);
    assert_eq!(lines(source, json!({}), rows), (vec![vec![1; 3], vec![2; 3], vec![3; 3], vec![4; 3]], vec![]));

    let (source, rows) = ("1 tea 300\nbread 400", json!([row(1, "tea", 300), row(1, "bread", 400)]));
    let found = vec![vec![0; 3], vec![-1, 1, 1]];
    assert_eq!(lines(source, json!({}), rows.clone()), (found.clone(), vec![DoubtKind::Ungrounded]));
    assert_eq!(lines(source, json!({"default": 1}), rows), (found, vec![]));

    let (source, item) = ("Shop\n\n\ntea 3\nbun 4\njam 5\nTotal 12", |name, yen| json!({"name": name, "yen": yen}));
    let rows = json!([item("Shop", 12), item("tea", 3), item("bun", 4), item("jam", 5)]);
    let found = vec![vec![0, -1], vec![3; 2], vec![4; 2], vec![5; 2]];
    assert_eq!(lines(source, json!({}), rows), (found, vec![DoubtKind::Ungrounded]));

    let shared = json!([{"day": "Monday", "yen": 5}, {"day": "Monday", "yen": 7}]);
    assert_eq!(lines("Monday\n5\n7", json!({}), shared), (vec![vec![0, 1], vec![0, 2]], vec![]));
}

#[test]
fn a_time_has_the_zone_of_the_text_or_of_the_request() {
    let format = |source: &str, zone: Option<&str>| {
        let conventions = Conventions { order: None, zone: zone.map(|it| it.parse().unwrap()) };
        let schema = Schema::new(json!({"type": "string", "format": "date-time"})).unwrap();
        Format::from(schema).grounded(vec![(None, source.into())], true, conventions).unwrap()
    };
    let [utc, tokyo] = ["Z", "+09:00"].map(|zone| json!([format!("2025-04-10T14:00:00{zone}")]));
    assert_sorts(&format("2025年4月10日 14時", Some("Asia/Tokyo")), tokyo.clone(), utc.clone());
    assert_sorts(&format("2025-04-10 14:00 UTC", Some("Asia/Tokyo")), utc.clone(), tokyo);
    let located = format("2025年4月10日 14時", None).grounding().unwrap().locate(&utc[0].to_string()).unwrap();
    assert_eq!(located.doubts[0].kind, DoubtKind::TimeZone);
}

#[test]
fn the_spans_are_those_that_a_search_finds() {
    let mut random = fastrand::Rng::with_seed(11);
    let mut word = |most| -> String {
        (0..random.usize(1..most)).map(|_| random.choice(['あ', '日', '"', '本']).unwrap()).collect()
    };
    for round in 0..40 {
        let (source, is_patterned) = (word(40), round % 2 == 1);
        let schema = if is_patterned { json!({"pattern": "あ本", "maxLength": 4}) } else { json!({}) };
        let format = grounded(schema, &source, true, None);
        for text in (0..40).map(|_| word(7)) {
            let expected =
                source.contains(&text) && (!is_patterned || (text.contains("あ本") && text.chars().count() <= 4));
            let json = json!(text).to_string();
            assert_eq!(
                (format.can_produce(&json), format.validate(&json).is_ok()),
                (expected, expected),
                "{json} in {source}"
            );
        }
    }
}

#[test]
fn random_walks_through_the_mask_end_in_the_source() {
    let nullable = |mut schema: Value| {
        schema["nullable"] = true.into();
        schema
    };
    let items = [
        json!({"type": "string", "minLength": 3}),
        json!({"type": "number"}),
        json!({"type": "string", "format": "date"}),
    ];
    let schema = json!({"type": "array", "prefixItems": items.map(nullable), "items": false, "minItems": 3});
    let format = grounded(schema, "name: \"é😀\"\n日本 12.5, 3 May 2020 and 04/05/18", true, None);
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..60 {
        let (mut constraint, mut tokens) = (GRAMMARS.start(&format).unwrap(), Vec::new());
        for _ in 0..random.usize(..40) {
            let Some(token) = random.choice(allowed(&mut constraint).unwrap()) else { break };
            constraint.push(token).unwrap();
            tokens.push(token);
        }
        let text = String::from_utf8([decode(&tokens), constraint.close().unwrap()].concat()).unwrap();
        assert_eq!(format.validate(&text), Ok(()), "{text}");
    }
}
