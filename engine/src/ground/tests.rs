//! The grounded mask beside the check of a finished answer, which must agree.

use serde_json::{Value, json};

use super::{BLANK, leave_out};
use crate::constraint::tests::{GRAMMARS, allowed, decode};
use crate::{DateOrder, Format, Schema};

fn grounded(schema: Value, source: &str, by_default: bool, order: Option<DateOrder>) -> Format {
    Format::from(Schema::new(schema).unwrap()).grounded(vec![(None, source.into())], by_default, order).unwrap()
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
        json!(["Ada", "a \"Q\\\" B"]),
        json!(["", " Ada", "Ada ", "AdaQ", "ada", "Ada Byron"]),
    );
    check(
        text(),
        "Oak Tree\r\n  Lodge",
        json!(["Tree Lodge", "Tree\nLodge", "Tree\r\n  Lodge"]),
        json!(["TreeLodge", "Oak\nTree"]),
    );
    check(text(), "青木商\n事 株式会社", json!(["青木商事", "商事 株式"]), json!(["商事株式"]));
    check(text(), "Anne-\nMarie Mül\u{ad}ler", json!(["Anne-Marie Müller"]), json!(["AnneMarie"]));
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
    let format = Format::from(Schema::new(schema).unwrap()).grounded(texts, true, None).unwrap();
    assert!(!format.can_produce(r#"{"x":"Al 4"}"#), "no span crosses from one text to the next");
    let located = format.grounding().unwrap().locate(r#"{"on": "2018-05-04", "n": 5, "who": ["Al", "Al"]}"#).unwrap();
    let expected = json!({
        "/n": {"start": 13, "end": 14, "text": "5", "field": "b"},
        "/on": {"start": 0, "end": 8, "text": "4/5/2018", "field": "b", "ambiguous": true},
        "/who/0": {"start": 12, "end": 14, "text": "Al", "field": "a"},
        "/who/1": {"start": 16, "end": 18, "text": "Al", "field": "b"},
    });
    assert_eq!(json!(located.spans), expected);
    assert!(matches!(&located.warnings[..], [warning] if warning.contains("/on") && warning.contains("ambiguous")));
}

#[test]
fn what_is_missing_is_left_out_unless_it_is_required() {
    let text = json!({"type": "string"});
    let place = json!({"type": "object", "properties": {"city": text}, "required": ["city"]});
    let schema = json!({
        "properties": {"a": text, "b": text, "tags": {"items": text}, "home": {"anyOf": [place, {"type": "null"}]}, "work": place},
        "required": ["b", "home"],
    });
    let schema = Schema::new(schema).unwrap();
    let mended = |answer: &str| {
        let mut text = answer.to_owned();
        let missing = leave_out(&schema, &mut text);
        assert_eq!(text.len(), answer.len());
        (text.replace(BLANK, ""), missing.left_out.len(), missing.required)
    };
    let answer = r#"{"a":null,"b":"x","tags":[null,null,"y",null],"home":{"city":null},"work":{"city":null}}"#;
    assert_eq!(mended(answer), (r#"{"b":"x","tags":["y"],"home":null}"#.into(), 6, vec![]));
    let answer = r#"{"a":null,"b":null,"home":null,"work":{"city":null,"zip":1}}"#;
    assert_eq!(mended(answer), (answer.into(), 0, vec!["/b".into(), "/work/city".into()]));
}

#[test]
fn a_missing_item_moves_none_of_a_tuple_and_is_no_duplicate() {
    let number = json!({"type": "integer"});
    let pair = json!({"anyOf": [{"type": "array", "prefixItems": [number, number]}, {"type": "null"}]});
    let set = json!({"type": "array", "items": number, "uniqueItems": true, "minItems": 1});
    let schema = Schema::new(json!({"properties": {"pair": pair, "set": set}, "required": ["set"]})).unwrap();
    for (answer, expected, required) in [
        (r#"{"pair":[1,null],"set":[null,null,2]}"#, r#"{"pair":[1],"set":[2]}"#, vec![]),
        (r#"{"pair":[null,1],"set":[null,null]}"#, r#"{"pair":[null,1],"set":[null,null]}"#, vec!["/pair/0", "/set/0"]),
    ] {
        let mut text = answer.to_owned();
        assert_eq!(leave_out(&schema, &mut text).required, required);
        assert_eq!(text.replace(BLANK, ""), expected);
    }
}

#[test]
fn the_spans_are_those_that_a_search_finds() {
    let mut random = fastrand::Rng::with_seed(11);
    let mut word = |most| -> String {
        (0..random.usize(1..most)).map(|_| random.choice(['a', 'b', '"', '本']).unwrap()).collect()
    };
    for round in 0..40 {
        let (source, is_patterned) = (word(40), round % 2 == 1);
        let schema = if is_patterned { json!({"pattern": "a本", "maxLength": 4}) } else { json!({}) };
        let format = grounded(schema, &source, true, None);
        for text in (0..40).map(|_| word(7)) {
            let expected =
                source.contains(&text) && (!is_patterned || (text.contains("a本") && text.chars().count() <= 4));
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
