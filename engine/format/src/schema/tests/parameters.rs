//! Tool calls in tags.

use fastrand::Rng;
use serde_json::{Value, json};

use super::random;
use super::walks::{Walk, seeds};
use crate::call::CallSyntax;
use crate::constraint::tags::Dialect;
use crate::constraint::tests::{after, closed, decode};
use crate::constraint::{FormatError, ValueKind};
use crate::format::{Format, Violation};
use crate::order::KeyOrder;
use crate::schema::Schema;
use crate::schema::formats::DEFINED;

const HEAD: &str = "\n<function=f>\n";

fn calling(schema: Value, order: KeyOrder, literals: Dialect) -> Result<Format, FormatError> {
    Format::tool_call(CallSyntax::Xml(literals), &[("f", Schema::new(schema)?.in_key_order(order)?)])
}

fn format(schema: Value) -> Format {
    calling(schema, KeyOrder::Any, Dialect::Python).unwrap()
}

/// For a function whose one parameter is `x`.
fn taking(value: &Value) -> Value {
    json!({ "properties": { "x": value }, "required": ["x"], "additionalProperties": false })
}

fn call(parameters: &[(&str, &str)]) -> String {
    let lines = parameters.iter().map(|(key, value)| format!("<parameter={key}>\n{value}\n</parameter>\n"));
    format!("{HEAD}{}</function>\n", lines.collect::<String>())
}

/// The arguments, if the mask allows the call.
#[track_caller]
fn written(format: &Format, text: &str) -> Option<Value> {
    let is_allowed = format.can_produce(text);
    is_allowed.then(|| {
        // Token by token, too.
        assert!(after(format, text).is_finished());
        format.read_call(text).unwrap().1
    })
}

#[test]
fn a_value_is_held_to_its_schema_and_read_by_it() {
    let unit =
        json!({ "type": "object", "properties": { "a": { "type": "boolean" }, "b": {} }, "required": ["a", "b"] });
    let cases = [
        (
            json!({ "type": "string" }),
            json!([
                ["a \"b\" \\n\n\n日本\n", "a \"b\" \\n\n\n日本\n"],
                ["", ""],
                ["12", "12"],
                ["None", "None"],
                ["\"a\"", "\"a\""],
                ["{\"a\":1,\"a\":2}", "{\"a\":1,\"a\":2}"],
                ["a</parameter>\n </parameter>\n</function>", "a</parameter>\n </parameter>\n</function>"]
            ]),
            vec!["a\n</parameter>b", "</parameter>\nb"],
        ),
        (
            json!({ "type": "string", "minLength": 2, "maxLength": 3 }),
            json!([["日本語", "日本語"], ["\"\n", "\"\n"]]),
            vec!["", "a", "a\nbc"],
        ),
        (json!({ "type": "string", "pattern": "^[^\"]\\d\\\\$" }), json!([["<1\\", "<1\\"]]), vec!["\"1\\", "a1\\\\"]),
        (json!({ "type": "string", "format": "date" }), json!([["2025-03-05", "2025-03-05"]]), vec!["2025-13-05"]),
        (
            json!({ "enum": ["a\"b", "1", 2, null] }),
            json!([["a\"b", "a\"b"], ["1", "1"], ["2", 2], ["None", null]]),
            vec!["a", "\"1\"", "3"],
        ),
        (json!({ "type": "integer", "maximum": 9 }), json!([["-3", -3]]), vec!["10", "1.5", " 1", ""]),
        (json!({ "type": "boolean" }), json!([["True", true], ["false", false]]), vec!["TRUE", "None"]),
        (
            json!({ "type": ["string", "integer"] }),
            json!([["7", 7], ["007", "007"], ["1.5", "1.5"], ["True", "True"]]),
            vec![],
        ),
        (json!({}), json!([["[1]", [1]], ["[INFO] a", "[INFO] a"], ["1 ", "1 "], ["null", null]]), vec![]),
        (
            json!({ "type": ["string", "array"], "maxLength": 2 }),
            json!([["ab", "ab"], ["[1, 2]", [1, 2]]]),
            vec!["abc"],
        ),
        (
            json!({ "anyOf": [{ "const": "[all]" }, { "type": "array" }] }),
            json!([["[all]", "[all]"], ["[1]", [1]]]),
            vec!["[a]"],
        ),
        (
            unit,
            json!([["{\"b\": \"\\n\", \"a\": true}", { "b": "\n", "a": true }]]),
            vec!["{\"a\": True, \"b\": 1}", "{\"a\": true, \"a\": true}", "{}"],
        ),
    ];
    for (schema, allowed, refused) in cases {
        let format = format(taking(&schema));
        for pair in allowed.as_array().unwrap() {
            let text = call(&[("x", pair[0].as_str().unwrap())]);
            assert_eq!(written(&format, &text), Some(json!({ "x": pair[1] })), "{schema}: {text}");
        }
        refused.iter().for_each(|text| assert!(!format.can_produce(&call(&[("x", text)])), "{schema}: {text}"));
    }
}

#[test]
fn the_empty_string_needs_no_line() {
    let text = format!("{HEAD}<parameter=x>\n</parameter>\n</function>\n");
    assert_eq!(written(&format(taking(&json!({ "type": "string" }))), &text), Some(json!({ "x": "" })));
    assert_eq!(written(&format(taking(&json!({ "type": "string", "minLength": 1 }))), &text), None);
}

#[test]
fn pythons_literals_are_only_for_templates_that_write_them() {
    let read = |kinds: Value, text| {
        let format = calling(taking(&json!({ "type": kinds })), KeyOrder::Any, Dialect::Json).unwrap();
        written(&format, &call(&[("x", text)])).map(|mut arguments| arguments["x"].take())
    };
    assert_eq!([read(json!("boolean"), "true"), read(json!("boolean"), "True")], [Some(json!(true)), None]);
    assert_eq!(
        ["null", "None"].map(|text| read(json!(["string", "null"]), text).unwrap()),
        [json!(null), json!("None")]
    );
}

#[test]
fn parameters_come_once_in_any_order_unless_the_schemas_is_asked_for() {
    let schema = json!({ "properties": { "a": {}, "ab": {}, "c": {} }, "required": ["ab", "c"], "additionalProperties": { "type": "integer" } });
    let with = |keys: &str| call(&keys.split_whitespace().map(|key| (key, "1")).collect::<Vec<_>>());
    let (any, ordered) = (format(schema.clone()), calling(schema, KeyOrder::Schema, Dialect::Python).unwrap());
    for (keys, in_any, in_order) in [
        ("a ab c", true, true),
        ("ab c 他", true, true),
        ("c ab z a", true, false),
        ("c z ab", false, false),
        ("z ab c", false, false),
        ("c c", false, false),
        ("ab c z z", false, false),
        ("a c", false, false),
        ("", false, false),
    ] {
        assert_eq!([&any, &ordered].map(|it| written(it, &with(keys)).is_some()), [in_any, in_order], "{keys}");
    }
    assert!(!any.can_produce(&call(&[("ab", "1"), ("c", "1"), ("z", "a")])));
    assert_eq!(written(&format(json!({ "additionalProperties": false })), &with("")), Some(json!({})));
}

#[test]
fn one_parameter_may_decide_the_type_of_another() {
    let branch = |kind: &str| json!({ "properties": { "id": { "type": kind }, "by": { "const": kind } }, "required": ["id", "by"] });
    let format = format(json!({ "oneOf": [branch("integer"), branch("string")] }));
    for (by, id) in [("integer", json!(7)), ("string", json!("7"))] {
        assert_eq!(written(&format, &call(&[("id", "7"), ("by", by)])), Some(json!({ "id": id, "by": by })));
    }
    assert!(!format.can_produce(&call(&[("id", "a"), ("by", "integer")])));
}

#[test]
fn the_mask_is_not_trusted() {
    let format = format(taking(&json!({ "type": "array", "uniqueItems": true })));
    let good = call(&[("x", "[]")]);
    for text in [
        call(&[("x", "[]"), ("x", "[]")]),
        good.replace("</function>", ""),
        good.replace("</parameter>", ""),
        "{}".into(),
    ] {
        assert!(matches!(format.validate(&text), Err(Violation::Parse(_))), "{text}");
    }
    for (text, words) in
        [(call(&[("x", "[{}, {}]")]), "unique"), (call(&[]), "required"), (good.replace("=f", "=g"), "no tool")]
    {
        assert!(matches!(format.validate(&text), Err(Violation::Schema(it)) if it.contains(words)), "{text}");
    }
}

#[test]
fn a_name_that_no_tag_can_hold_is_refused() {
    let error = calling(json!({ "properties": { "a\nb": {} } }), KeyOrder::Any, Dialect::Json).unwrap_err();
    assert!(error.reason().contains("tool \"f\"") && error.reason().contains("line break"), "{error}");
    let tools = [("a\nb", Schema::new(json!({})).unwrap())];
    assert!(Format::tool_call(CallSyntax::Xml(Dialect::Json), &tools).unwrap_err().reason().contains("line break"));
}

#[test]
fn tags_are_drafted_and_listed_values_are_compared_whole() {
    let properties =
        json!({ "note": { "type": "string" }, "unit": { "enum": ["mile", "metre"] }, "at": { "type": "array" } });
    let format = format(json!({ "properties": properties, "required": ["note", "unit"] }));
    let at = |text: &str| after(&format, format!("{HEAD}{text}"));
    assert_eq!(decode(&at("").likely(b"")), b"<parameter=note>\n");
    assert_eq!(decode(&at("<parameter=note>\na\n</parameter>").likely(b"")), b"\n<parameter=unit>\nm");
    assert_eq!(at("<parameter=unit>\nm").open_value(None).map(|value| value.kind), Some(ValueKind::Listed));
    assert_eq!(at("<parameter=note>\n").open_value(None), None);
    assert_eq!(at("<parameter=note>\n[a, [").pointer_around(1).unwrap(), "/arguments/note");
    assert_eq!(at("<parameter=at>\n[1, \"aa").pointer_around(1).unwrap(), "/arguments/at/1");
    assert_eq!(
        format.read_call(&closed(&format, format!("{HEAD}<parameter=un"))).unwrap().1,
        json!({ "unit": "mile", "note": "" })
    );
}

#[test]
fn every_walk_through_random_parameters_ends_in_a_valid_call() {
    let walk = |seed: u64| {
        let mut random = Rng::with_seed(seed);
        let document = if seed.is_multiple_of(8) {
            // A parameter's name cannot have a line break.
            serde_json::from_str(&random::object_document(&mut random).to_string().replace(r#"q\"\n"#, "q<")).unwrap()
        } else {
            let mut value = random::document(&mut random);
            let definitions = value.as_object_mut().and_then(|it| it.remove("$defs"));
            let mut document = taking(&value);
            document["$defs"] = definitions.unwrap_or(json!({}));
            document
        };
        let order = [KeyOrder::Any, KeyOrder::Schema][random.usize(..2)];
        let schema = Schema::new(document.clone()).ok()?;
        let format = calling(document.clone(), order, Dialect::Python).ok()?;
        let walked =
            (0..2).try_for_each(|_| Walk::through(&format, !schema.unenforced().is_empty(), &mut random, 70).map(drop));
        Some(walked.map_err(|fault| format!("seed {seed}: {fault}\n    {document}")))
    };
    let results: Vec<_> = seeds().step_by(4).filter_map(walk).collect();
    assert!(results.len() * 8 > seeds().count(), "only {} schemas compiled", results.len());
    let faults: Vec<String> = results.into_iter().filter_map(Result::err).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_walk_through_an_unquoted_format_or_a_long_string_is_valid() {
    let mut random = Rng::with_seed(seeds().start);
    let formats = DEFINED.into_iter().map(|name| json!({ "type": "string", "format": name }));
    for schema in formats.chain([json!({ "type": "string", "minLength": 500, "maxLength": 100_000 })]) {
        let is_unenforced = !Schema::new(schema.clone()).unwrap().unenforced().is_empty();
        Walk::through(&format(taking(&schema)), is_unenforced, &mut random, 50)
            .unwrap_or_else(|fault| panic!("{schema}: {fault}"));
    }
}
