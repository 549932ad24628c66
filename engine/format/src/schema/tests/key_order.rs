//! Objects whose keys may come in any order.

use serde_json::{Map, Value, json};

use crate::constraint::tests::{after, closed, decode};
use crate::format::Format;
use crate::order::KeyOrder;
use crate::schema::{Schema, SchemaOptions};

fn in_any_order(schema: Value, require_all: bool) -> Schema {
    let options = SchemaOptions::new().strict(true).require_all(require_all);
    Schema::with_options(schema, options).unwrap().in_key_order(KeyOrder::Any).unwrap()
}

/// Texts are separated by ` ; `.
#[track_caller]
fn check(schema: &Schema, allowed: &str, refused: &str) {
    assert_eq!(schema.order_warnings(), [""; 0]);
    let format = Format::from(schema.clone());
    for text in allowed.split(" ; ") {
        assert!(format.can_produce(text) && format.validate(text).is_ok(), "{text} is refused");
    }
    refused.split(" ; ").for_each(|text| assert!(!format.can_produce(text), "{text} is allowed"));
}

fn search() -> Value {
    let page = json!({ "properties": { "from": {}, "to": {} }, "required": ["to"], "additionalProperties": false });
    json!({
        "type": "object", "required": ["query"], "additionalProperties": { "type": "null" },
        "properties": { "query": { "type": "string" }, "limit": { "type": "integer" }, "pages": { "items": page } },
    })
}

#[test]
fn undeclared_keys_cannot_put_off_a_required_one_for_ever() {
    let extras = |count| (0..count).map(|key| format!(r#""{key}":null"#)).collect::<Vec<_>>().join(",");
    check(
        &in_any_order(search(), false),
        &format!(r#"{{{},"limit":1,"query":""}} ; {{"query":"",{}}}"#, extras(16), extras(40)),
        &format!(r#"{{{},"query":""}}"#, extras(19)),
    );
}

#[test]
fn keys_come_in_any_order_at_every_depth_and_once() {
    let schema = in_any_order(search(), false);
    check(
        &schema,
        r#"{"limit":5,"query":"tea"} ; {"x":null,"pages":[{"to":1,"from":0},{"to":2}],"y":null,"query":""}"#,
        r#"{"limit":5} ; {} ; {"query":"","query":""} ; {"limit":1,"limit":1,"query":""} ; {"limit":null,"query":""} ; {"query":"","pages":[{"from":0}]}"#,
    );
    let ordered = Schema::new(search()).unwrap();
    assert!(!Format::from(ordered.clone()).can_produce(r#"{"limit":5,"query":"tea"}"#));
    assert_eq!(ordered.in_key_order(KeyOrder::Schema).unwrap().digest(), crate::schema::digest(&search()));
    assert_ne!(schema.digest(), ordered.digest());
}

#[test]
fn unions_conditions_and_counts_hold() {
    let animal = |kind: &str, field: &str| json!({ "properties": { "kind": { "const": kind }, field: {} }, "required": ["kind", field], "additionalProperties": false });
    check(
        &in_any_order(json!({ "oneOf": [animal("cat", "lives"), animal("dog", "tricks")] }), false),
        r#"{"lives":9,"kind":"cat"} ; {"kind":"dog","tricks":2}"#,
        r#"{"lives":9,"kind":"dog"} ; {"lives":9,"tricks":2,"kind":"dog"}"#,
    );
    let only =
        |names: [&str; 2]| json!({ "properties": { names[0]: {}, names[1]: {} }, "additionalProperties": false });
    check(
        &in_any_order(json!({ "oneOf": [only(["a", "b"]), only(["b", "c"])] }), false),
        r#"{"b":1,"a":1} ; {"c":1,"b":1}"#,
        r#"{} ; {"b":1} ; {"c":1,"a":1}"#,
    );
    let counted = json!({ "properties": { "a": {}, "b": {}, "c": {}, "d": {} }, "required": ["d"],
        "dependentRequired": { "a": ["b"] }, "minProperties": 2, "maxProperties": 3 });
    check(
        &in_any_order(counted, false),
        r#"{"d":1,"b":1,"a":1} ; {"x":1,"d":1}"#,
        r#"{"d":1} ; {"d":1,"a":1} ; {"c":1,"b":1,"a":1} ; {"d":1,"c":1,"b":1,"a":1}"#,
    );
}

#[test]
fn require_all_wants_every_key_but_lets_recursion_end() {
    let node = json!({ "type": "object", "properties": { "next": { "$ref": "#" }, "v": {}, "w": {} } });
    check(
        &in_any_order(node, true),
        r#"{"w":1,"v":1} ; {"v":1,"next":{"w":2,"v":2},"w":1}"#,
        r#"{} ; {"w":1} ; {"v":1,"next":{},"w":1}"#,
    );
    let keys = json!({ "a": {}, "b": {}, "c": {} });
    let either = json!({ "properties": keys, "oneOf": [{ "required": ["a"] }, { "required": ["b"] }] });
    check(&in_any_order(either, true), r#"{"c":1,"a":1} ; {"c":1,"b":1}"#, r#"{"a":1} ; {"c":1,"b":1,"a":1}"#);
    let dependent = json!({ "properties": keys, "dependentRequired": { "a": ["b"] } });
    check(&in_any_order(dependent, true), r#"{"c":1,"b":1,"a":1}"#, r#"{"c":1,"b":1}"#);
}

#[test]
fn hundreds_of_keys_take_a_few_rules_each() {
    const KEYS: usize = 300;
    let names: Vec<String> = (0..KEYS).map(|index| format!("k{index}")).collect();
    let properties: Map<String, Value> = names.iter().map(|name| (name.clone(), json!({ "type": "null" }))).collect();
    let schema = json!({ "properties": properties, "required": names[..200], "additionalProperties": false });
    let schema = in_any_order(schema, false);
    assert!(schema.program().language.grammar().unwrap().rules.len() < 3 * KEYS);

    let backwards =
        |names: &[String]| Value::from_iter(names.iter().rev().map(|name| (name.clone(), Value::Null))).to_string();
    check(&schema, &backwards(&names), &backwards(&names[1..]));
    let format = Format::from(schema);
    let answer: Value = serde_json::from_str(&closed(&format, r#"{"k250":null,"k7":null,"k1"#)).unwrap();
    assert_eq!(answer.as_object().unwrap().len(), 201);
    assert_eq!(format.validate(&answer.to_string()), Ok(()));
}

#[test]
fn drafts_and_closing_supply_the_keys_that_were_passed_over() {
    let format = Format::from(in_any_order(search(), false));
    for (text, guess) in [
        (r#"{"query":"""#, r#","limit":"#),
        (r#"{"pages":[]"#, r#","query":""#),
        (r#"{"limit":1,"pages":[],"query":"""#, "}"),
    ] {
        assert_eq!(decode(&after(&format, text).likely(text.as_bytes())), guess.as_bytes(), "{text}");
    }
    assert_eq!(closed(&format, r#"{"pages":[{"from":1"#), r#"{"pages":[{"from":1,"to":null}],"query":""}"#);
}

#[test]
fn grounded_values_come_in_any_order() {
    let format = Format::from(in_any_order(search(), false));
    let format = format.grounded(vec![(None, "5 kinds of tea".into())], true, Default::default()).unwrap();
    assert!(format.can_produce(r#"{"limit":5,"query":"tea"}"#));
    assert!(!format.can_produce(r#"{"limit":6,"query":"tea"}"#) && !format.can_produce(r#"{"limit":5}"#));
}

#[test]
fn an_object_that_keeps_its_order_gets_a_warning() {
    let keys = || (0..8).flat_map(|index| [format!("a{index}"), format!("b{index}")]);
    let properties: Map<String, Value> = keys().map(|key| (key, json!({}))).collect();
    let needs: Map<String, Value> = (0..8).map(|index| (format!("a{index}"), json!([format!("b{index}")]))).collect();
    let undeclared =
        json!({ "properties": { "a": {}, "b": {} }, "not": { "additionalProperties": { "type": "null" } } });
    for (inner, reason) in [
        (json!({ "properties": properties, "dependentRequired": needs }), "too many cases"),
        (json!({ "properties": { "a".repeat(300): {}, "b": {} } }), "too long"),
        (undeclared, "an undeclared key"),
    ] {
        let schema = in_any_order(json!({ "properties": { "x": {}, "inner": inner } }), false);
        let is_said = |it: &String| it.contains("the keys \"a") && it.contains(reason);
        assert!(schema.warnings().iter().any(is_said), "{:?}", schema.warnings());
        assert!(Format::from(schema).can_produce(r#"{"inner":{"b":1},"x":1}"#));
    }
}
