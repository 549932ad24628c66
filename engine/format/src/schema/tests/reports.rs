//! What a schema's author is told: refusals, warnings, omissions, and the prompt.

use serde_json::{Map, Value, json};

use crate::format::Format;
use crate::schema::{Schema, SchemaOptions, Variant};

#[test]
fn refusals_give_the_place() {
    let requiring = |field: Value| json!({ "type": "object", "properties": { "x": field }, "required": ["x"] });
    for (schema, pointer, reason) in [
        (json!([]), "", "must be a JSON object"),
        (json!(false), "", "no value"),
        (requiring(json!({ "type": "text" })), "/properties/x/type", "\"text\""),
        (requiring(json!({ "pattern": "(" })), "/properties/x/pattern", "regex"),
        (requiring(json!({ "type": "string", "minLength": 5, "maxLength": 2 })), "/properties/x", "no value"),
        (requiring(json!({ "type": "integer", "minimum": 1.2, "maximum": 1.8 })), "/properties/x", "no value"),
        (requiring(json!({ "enum": [] })), "/properties/x", "no value"),
        (requiring(json!({ "$ref": "#" })), "/properties/x", "recursion"),
        (requiring(json!({ "$ref": "#/$defs/Missing" })), "/properties/x/$ref", "leads to no schema"),
        (requiring(json!({ "$ref": "other.json" })), "/properties/x/$ref", "outside"),
        (json!({ "allOf": [{ "$ref": "#" }] }), "", "circle"),
    ] {
        let error = Schema::new(schema).unwrap_err();
        assert!(error.pointer() == Some(pointer) && error.reason().contains(reason), "{error}");
    }
}

#[test]
fn an_unenforced_keyword_is_reported_and_checked_afterwards() {
    let document = json!({ "properties": { "a/b": { "type": "array", "uniqueItems": true }, "n": { "type": "null", "pattern": r"\b" } } });
    let schema = Schema::new(document.clone()).unwrap();
    assert_eq!(
        json!(schema.unenforced()),
        json!([{ "pointer": "/properties/a~1b/uniqueItems", "keyword": "uniqueItems" }])
    );
    assert!(schema.warnings()[0].contains("/properties/a~1b/uniqueItems"));
    assert!(schema.validate(&json!({ "a/b": [1, 1] })).unwrap_err().starts_with("at /a~1b:"));
    let error = Schema::with_options(document, SchemaOptions::new().strict(true)).unwrap_err();
    assert_eq!(error.pointer(), Some("/properties/a~1b/uniqueItems"));
}

#[test]
fn negated_patterns_too_costly_for_a_mask_are_checked_afterwards() {
    let exactly_one = |words: &[&str]| {
        let branches: Vec<_> = words.iter().map(|word| json!({ "pattern": word })).collect();
        Schema::new(json!({ "type": "string", "oneOf": branches })).unwrap()
    };
    assert!(exactly_one(&["buyer", "seller"]).unenforced().is_empty());
    let many = exactly_one(&["importer", "reseller", "wholesaler", "retailer", "manufacturer", "distributor"]);
    assert_eq!(json!(many.unenforced()), json!([{ "pointer": "/oneOf", "keyword": "oneOf" }]));
    assert!(many.validate(&json!("importer")).is_ok() && many.validate(&json!("importer, retailer")).is_err());
}

#[test]
fn a_string_too_costly_for_a_mask_gives_up_its_own_patterns_only() {
    let words = ["alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel"];
    let all_of = |count: usize, max: u32| {
        let patterns: Vec<_> = words[..count].iter().map(|word| json!({ "pattern": word })).collect();
        json!({ "type": "string", "maxLength": max, "allOf": patterns })
    };
    let essay = json!({ "type": "string", "pattern": r"^(\w+\s?){1,500}$", "minLength": 400, "maxLength": 2000 });
    for (text, keywords) in [(all_of(8, 300), 8), (all_of(8, 100_000), 8), (essay, 1)] {
        let code = json!({ "type": "string", "pattern": "^[A-Z]{3}$", "not": { "const": "XXX" } });
        let schema = Schema::new(json!({ "properties": { "text": text, "code": code } })).unwrap();
        assert_eq!(schema.unenforced().len(), keywords, "{text}");
        assert!(
            schema.unenforced().iter().all(|it| it.pointer.starts_with("/properties/text/") && it.keyword == "pattern")
        );
        let format = Format::from(schema);
        let of_length = |chars| json!({ "text": "!".repeat(chars) }).to_string();
        let most = text["maxLength"].as_u64().unwrap() as usize;
        assert!(format.can_produce(&of_length(most.min(2000))) && format.validate(&of_length(most)).is_err());
        assert!(most > 2000 || !format.can_produce(&of_length(most + 1)));
        assert!(!format.can_produce(r#"{"code":"abc"}"#) && !format.can_produce(r#"{"code":"XXX"}"#));
    }
    let password = json!({ "pattern": r"^(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?=.*\W).+$", "minLength": 8, "maxLength": 64 });
    let everyday = ["email", "uri", "hostname"].map(|format| json!({ "format": format, "maxLength": 255 }));
    for schema in everyday.into_iter().chain([password, all_of(2, 300), json!({ "pattern": r"^(\w+\s?){1,20}$" })]) {
        assert_eq!(Schema::new(schema.clone()).unwrap().unenforced(), [], "{schema}");
    }
}

#[test]
fn pitfalls_get_warnings() {
    let document = json!({
        "properties": {
            "early": { "format": "colour", "maxlength": 3, "x-guidance": { "whitespace_flexible": true } },
            "id": {}, "never": { "enum": [] }, "tags": {},
        },
        "required": ["id"],
    });
    let warnings = Schema::new(document).unwrap().warnings().join("\n");
    for expected in ["no value fits /properties/never", "\"colour\"", "/properties/early/maxlength"] {
        assert!(warnings.contains(expected), "{warnings}");
    }
    assert_eq!(warnings.lines().count(), 3);
}

#[test]
fn a_duration_gets_a_warning_as_it_has_no_fractions() {
    let schema = Schema::new(json!({ "format": "duration" })).unwrap();
    assert!(
        matches!(schema.warnings(), [only] if only.contains("fractions of a second") && only.contains("use a pattern"))
    );
    assert!(!Format::from(schema).can_produce(r#""PT2.5S""#));
}

#[test]
fn omitted_fields_follow_the_branch_taken() {
    let variant = |kind: &str, field: &str| json!({ "properties": { "kind": { "const": kind }, field: {} } });
    let schema = Schema::new(json!({
        "properties": { "pets": { "items": { "$ref": "#/$defs/ペット [1]" } }, "note": {} },
        "$defs": { "ペット [1]": { "oneOf": [variant("cat", "lives"), variant("dog", "tricks")] } },
    }));
    let answer = json!({ "pets": [{ "kind": "cat", "lives": 9 }, { "kind": "dog" }] });
    assert_eq!(schema.unwrap().omitted(&answer), ["/note", "/pets/1/tricks"]);
}

#[test]
fn the_prompt_shows_shape_descriptions_and_null() {
    let schema = Schema::new(json!({
        "title": "Receipt", "type": "object", "required": ["yen"],
        "properties": {
            "yen": { "anyOf": [{ "type": "integer", "minimum": 0 }, { "type": "null" }], "description": "With\ntax" },
            "shop": { "$ref": "#/$defs/Shop" },
            "parts": { "type": "array", "items": { "$ref": "#" } },
        },
        "$defs": { "Shop": { "enum": ["森", "Ito"], "description": "Where" } },
    }));
    let expected = r#"Answer with JSON only, of this type:
{
  "yen": integer (minimum 0) | null, // With tax
  "shop"?: "森" | "Ito", // Where
  "parts"?: [Answer, ...],
}
Answer is the type of the whole answer.
Where null is allowed, write null if the value is unknown or not given. Do not invent one."#;
    let schema = schema.unwrap();
    assert_eq!(schema.prompt(), expected);
    let asking = expected.replace("?:", ":").replace("\"Ito\",", "\"Ito\" | null,").replace("...],", "...] | null,");
    assert_eq!(schema.variant(Variant { asks: true, ..Variant::WHOLE }).unwrap().prompt(), asking);
    let counted = Schema::new(json!({"properties": {"n": {"type": "integer", "default": 1}}})).unwrap();
    assert!(
        counted
            .variant(Variant { asks: true, ..Variant::WHOLE })
            .unwrap()
            .prompt()
            .ends_with("integer (default 1),\n}")
    );
    assert!(!Schema::new(json!({ "type": "string" })).unwrap().prompt().contains("null"));
}

#[test]
fn too_much_rewriting_falls_back_on_the_validator() {
    // Which of the first 24 keys were written has to be remembered until the last 24.
    let keys = |prefix: char| (0..24).map(move |index| format!("{prefix}{index}"));
    let properties: Map<String, Value> = keys('a').chain(keys('b')).map(|key| (key, json!({}))).collect();
    let needs: Map<String, Value> = keys('a').zip(keys('b')).map(|(a, b)| (a, json!([b]))).collect();
    let schema = Schema::new(json!({ "properties": properties, "dependentRequired": needs })).unwrap();
    assert_eq!(schema.unenforced()[0].keyword, "dependentRequired");
    assert!(schema.validate(&json!({ "a0": 1 })).is_err());
}

#[test]
fn large_schemas_compile_or_are_refused() {
    let fields: Map<String, Value> =
        (0..3_000).map(|index| (format!("f{index}"), json!({ "type": "string" }))).collect();
    let wide = Format::from(Schema::new(json!({ "properties": fields })).unwrap());
    assert!(wide.can_produce(r#"{"f7":"","f2999":""}"#) && !wide.can_produce(r#"{"f7":1}"#));

    let link = |index: usize| (format!("d{index}"), json!({ "$ref": format!("#/$defs/d{}", index + 1) }));
    let chain: Map<String, Value> = (0..5_000).map(link).chain([("d5000".into(), json!({}))]).collect();
    assert!(Schema::new(json!({ "$ref": "#/$defs/d0", "$defs": chain })).unwrap_err().reason().contains("deep"));
    let deep = (0..200).fold(json!({}), |inner, _| json!({ "items": inner }));
    assert!(Schema::new(deep).unwrap_err().reason().contains("levels deep"));
}
