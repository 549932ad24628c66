//! Each rule, with answers that the mask alone must allow and refuse.

use serde_json::{Value, json};

use crate::format::Format;
use crate::schema::{Schema, SchemaOptions};

/// Texts are separated by ` ; `.
#[track_caller]
fn check(schema: Value, options: SchemaOptions, allowed: &str, refused: &str) {
    let format = Format::from(Schema::with_options(schema, options.strict(true)).unwrap());
    for text in allowed.split(" ; ") {
        assert!(format.can_produce(text), "{text} is refused");
        assert_eq!(format.validate(text), Ok(()));
    }
    refused.split(" ; ").for_each(|text| assert!(!format.can_produce(text), "{text} is allowed"));
}

#[track_caller]
fn enforces(schema: Value, allowed: &str, refused: &str) {
    check(schema, SchemaOptions::new(), allowed, refused);
}

#[test]
fn layouts_are_free_but_bounded() {
    let (blanks, digits) = (" ".repeat(65), "1".repeat(25));
    enforces(
        json!({ "properties": { "a": { "items": { "type": "number" } }, "b": {} } }),
        "{\"a\":[1,2],\"b\":3} ; {\"a\": [1.5e-7, -0.5]} ; {\n  \"a\": [\n    1\n  ]\n} ; {\n\t\"b\" : { }\n}",
        &format!(
            "{{  }} ; {{\n\n}} ; {{\n{blanks}}} ; {{\"a\":[{digits}]}} ; 0.{digits} ; 1e999 ; {{\"b\":1,\"a\":[]}} ;  {{}}"
        ),
    );
}

#[test]
fn bounds_survive_rounding() {
    let open_unit = json!({ "type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1 });
    enforces(open_unit, "0.5 ; 0.000001 ; 0.9999999999999999", "0 ; 0.0 ; -0.0 ; 1 ; 1.0 ; 0.99999999999999999999");
    let large = json!({ "type": "integer", "minimum": -12, "exclusiveMaximum": u64::MAX });
    enforces(large, "-12 ; 0 ; 18446744073709551614", "-13 ; -0 ; 01 ; 1.0 ; 18446744073709551615");
    enforces(
        json!({ "minimum": 1, "exclusiveMinimum": true, "maximum": 2, "exclusiveMaximum": false }),
        "1.1 ; 2",
        "1",
    );
}

#[test]
fn multiples() {
    enforces(json!({ "multipleOf": 0.25 }), "3 ; 3.0 ; 1.5 ; 1.50 ; -0.75", "0.1 ; 1.26 ; 0.251");
    enforces(json!({ "type": "number", "not": { "multipleOf": 0.25 } }), "0.1 ; 1.26", "3 ; 3.0 ; 1.5 ; 1.500");
}

#[test]
fn one_of_a_discriminated_union_through_references() {
    let animal = |kind: &str, field: &str| {
        json!({ "type": "object", "properties": { "kind": { "const": kind }, field: { "type": "integer" } },
                "required": ["kind", field], "additionalProperties": false })
    };
    enforces(
        json!({ "oneOf": [{ "$ref": "#/$defs/Cat" }, { "$ref": "#/$defs/Dog" }], "discriminator": { "propertyName": "kind" },
                "$defs": { "Cat": animal("cat", "lives"), "Dog": animal("dog", "tricks") } }),
        r#"{"kind":"cat","lives":9} ; {"kind":"dog","tricks":2}"#,
        r#"{"kind":"cat","tricks":2} ; {"kind":"owl"}"#,
    );
}

#[test]
fn one_of_overlapping_branches() {
    enforces(json!({ "oneOf": [{ "type": "integer" }, { "minimum": 2 }] }), "1 ; 2.5", "3 ; 3.0 ; 1.5");
    enforces(json!({ "oneOf": [{ "format": "ipv4" }, { "format": "ipv6" }] }), r#""10.0.0.1" ; "::1""#, r#""a" ; 1"#);
    enforces(
        json!({ "oneOf": [{ "required": ["a"] }, { "required": ["b", "c"] }] }),
        r#"{"a":1,"b":1} ; {"c":1,"x":1,"b":1}"#,
        r#"{} ; {"b":1} ; {"a":1,"b":1,"c":1}"#,
    );
}

#[test]
fn negation() {
    enforces(json!({ "not": { "type": ["string", "integer"] } }), "null ; 1.5", r#""" ; 1 ; 1.0 ; 1e0"#);
    enforces(
        json!({ "not": { "enum": ["a", 2, [1]] } }),
        r#""ab" ; 2.5 ; [1,1] ; [2]"#,
        r#""a" ; "\u0061" ; 2.0 ; [1]"#,
    );
    enforces(json!({ "not": { "minimum": 1, "maximum": 5 } }), "0.9 ; 6", "1 ; 5 ; null");
    enforces(json!({ "not": { "required": ["a", "b"] } }), r#"{"a":1} ; {}"#, r#"{"b":1,"a":1} ; 1"#);
    enforces(json!({ "not": { "additionalProperties": { "type": "null" } } }), r#"{"a":null,"b":1}"#, r#"{"a":null}"#);
}

#[test]
fn conditions_and_dependencies() {
    enforces(
        json!({ "if": { "properties": { "land": { "const": "JP" } } }, "then": { "required": ["yen"] },
                "else": { "not": { "required": ["yen"] } }, "properties": { "yen": {}, "land": {} }, "required": ["land"] }),
        r#"{"yen":1,"land":"JP"} ; {"land":"FR"}"#,
        r#"{"land":"JP"} ; {"yen":1,"land":"FR"}"#,
    );
    let (allowed, refused) = (r#"{} ; {"b":1} ; {"a":1,"b":1} ; {"b":1,"a":1}"#, r#"{"a":1}"#);
    enforces(json!({ "dependentRequired": { "a": ["b"] } }), allowed, refused);
    enforces(json!({ "dependentSchemas": { "a": { "required": ["b"] } } }), allowed, refused);
    let draft_7 = "http://json-schema.org/draft-07/schema#";
    enforces(
        json!({ "$schema": draft_7, "dependencies": { "a": ["b"], "c": false } }),
        allowed,
        r#"{"a":1} ; {"c":1}"#,
    );
}

#[test]
fn extra_keys() {
    enforces(
        json!({ "properties": { "on": { "type": "boolean" } }, "patternProperties": { "^n": { "type": "null" } },
                "additionalProperties": { "type": "integer" }, "propertyNames": { "maxLength": 3 }, "maxProperties": 3 }),
        r#"{"on":true,"one":1,"no":null} ; {"o":1}"#,
        r#"{"on":1} ; {"\u006fn":1} ; {"a":1,"a":2} ; {"no":1} ; {"long":1} ; {"a":1,"b":1,"c":1,"d":1}"#,
    );
    let variants =
        json!([{ "properties": { "a": {} }, "required": ["a"] }, { "properties": { "b": {} }, "required": ["b"] }]);
    enforces(json!({ "oneOf": variants, "unevaluatedProperties": false }), r#"{"b":1}"#, r#"{"a":1,"c":1}"#);
}

#[test]
fn arrays() {
    let tags: Vec<String> = (0..64).map(|tag| format!("t{tag}")).collect();
    enforces(
        json!({ "items": { "enum": tags }, "uniqueItems": true, "minItems": 2, "maxItems": 3 }),
        r#"["t63","t0"] ; ["t1", "t10", "t2"]"#,
        r#"["t1"] ; ["t63","t0","t63"] ; ["t1","t2","t3","t4"]"#,
    );
    let dice = json!({ "type": "integer", "minimum": 1, "maximum": 6 });
    enforces(json!({ "items": dice, "uniqueItems": true }), "[] ; [6,1]", "[2,2] ; [7]");
    enforces(json!({ "contains": { "const": 1 }, "maxContains": 2 }), "[2,1] ; [1,2,1] ; true", "[] ; [2] ; [1,1,2,1]");
    enforces(json!({ "items": [{ "type": "null" }], "additionalItems": false }), "[null]", "[1] ; [null,1]");
    let zeros = |count| json!(vec![0; count]).to_string();
    let both = |a, b| format!("{} ; {}", zeros(a), zeros(b));
    enforces(json!({ "minItems": 37, "maxItems": 1001 }), &both(37, 1001), &both(36, 1002));
}

#[test]
fn nullable() {
    enforces(json!({ "type": "string", "enum": ["a"], "nullable": true }), r#"null ; "a""#, r#""b""#);
    let components = json!({ "Count": { "type": "integer" } });
    enforces(json!({ "$ref": "#/components/Count", "nullable": true, "components": components }), "null ; 1", "true");
}

#[test]
fn patterns() {
    let pattern = |pattern: &str| json!({ "$schema": "http://json-schema.org/draft-07/schema#", "pattern": pattern });
    let mail = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$";
    enforces(pattern(mail), r#""a.b@example.org""#, r#"".a@example.org" ; "a..b@example.org""#);
    enforces(pattern(r"^(?:a|b)(?=.*\d)"), r#""ax1""#, r#""a" ; "c1" ; "a１""#);
    enforces(pattern("^.{2}$"), r#""\"\\" ; "山川""#, r#""""" ; "a\" ; "\t" ; "a\n""#);
    enforces(pattern("^((?!bad).)*$"), r#""ba d""#, r#""a bad one""#);
    enforces(pattern(r"^\@\[a]{2}{x}\-$"), r#""@[a]]{x}-""#, r#""@[a]{x}-""#);
    enforces(pattern(r"^[\w-.]+$"), r#""a-b.c""#, r#""a,b" ; "a/b""#);
    enforces(pattern(r"^[+-\d][a-c\s-]\d-\d$"), r#""-b1-2" ; "7-1-2""#, r#"".b1-2" ; "+d1-2""#);
    enforces(pattern(r"^[^\\]+$"), r#""a\"b\n""#, r#""a\\b""#);
    enforces(pattern(r#"^[^"\n]+$"#), r#""a\\b\t""#, r#""a\"b" ; "a\nb""#);
    enforces(pattern(r"[\x00-\x1F]"), r#""a\tb""#, r#""a\"b" ; "a\\b""#);
    enforces(json!({ "not": { "pattern": r"^[^\\]*$" } }), r#""a\\b""#, r#""a\"b""#);
    enforces(json!({ "maxLength": 5000 }), &json!("語".repeat(5000)).to_string(), &json!("a".repeat(5001)).to_string());
}

#[test]
fn dates_exist_in_the_calendar() {
    let date = Format::from(Schema::new(json!({ "format": "date" })).unwrap());
    for year in [1900, 1996, 2000, 2023, 2024, 2100] {
        for (month, day) in (0..=13).flat_map(|month| [0, 1, 28, 29, 30, 31, 32].map(|day| (month, day))) {
            let text = format!("\"{year}-{month:02}-{day:02}\"");
            assert_eq!(date.can_produce(&text), date.validate(&text).is_ok(), "{text}");
        }
    }
}

#[test]
fn drafts_keep_their_own_meaning() {
    enforces(
        json!({ "$schema": "http://json-schema.org/draft-04/schema#", "$ref": "#small", "maximum": 1,
                "definitions": { "a": { "id": "#small", "maximum": 5, "exclusiveMaximum": true, "required": [] } } }),
        "4",
        "5",
    );
    enforces(
        json!({ "$ref": "#a", "maximum": 3, "$defs": { "a": { "$anchor": "a", "minimum": 2 } } }),
        "2 ; 3",
        "1 ; 4",
    );
    let uuid = Schema::new(json!({ "$schema": "http://json-schema.org/draft-07/schema#", "format": "uuid" })).unwrap();
    assert!(uuid.validate(&json!("not one")).is_err());
}

#[test]
fn require_all_reaches_every_depth_but_lets_recursion_end() {
    let all = SchemaOptions::new().require_all(true);
    let node = json!({ "type": "object", "properties": { "next": { "$ref": "#/$defs/Node" }, "v": {} } });
    check(
        json!({ "properties": { "head": { "anyOf": [{ "$ref": "#/$defs/Node" }] }, "tags": {} }, "$defs": { "Node": node } }),
        all,
        r#"{"head":{"v":1},"tags":[]} ; {"head":{"next":{"v":2},"v":1},"tags":[]}"#,
        r#"{"tags":[]} ; {"head":{"v":1}} ; {"head":{"next":{},"v":1},"tags":[]}"#,
    );
    let list =
        json!({ "type": "object", "properties": { "next": { "anyOf": [{ "$ref": "#" }, { "type": "null" }] } } });
    check(list, all, r#"{"next":{"next":null}}"#, r#"{"next":{}}"#);
    let either = json!([{ "required": ["a"] }, { "required": ["b"] }]);
    check(
        json!({ "properties": { "a": {}, "b": {}, "c": {} }, "oneOf": either }),
        all,
        r#"{"a":1,"c":1}"#,
        r#"{"a":1}"#,
    );
}

#[test]
fn a_long_union_of_labelled_constants_is_an_enum() {
    for union in ["oneOf", "anyOf"] {
        let of = |constant: fn(u32) -> Value| {
            let branches: Vec<_> =
                (0..3_000).map(|n| json!({ "const": constant(n), "title": format!("No. {n}") })).collect();
            json!({ union: branches, "maxLength": 5 })
        };
        let codes = of(|n| format!("c{n}").into());
        enforces(codes.clone(), r#""c0" ; "c2999""#, r#""c3000" ; "c" ; 0"#);
        enforces(of(|n| (3 * n).into()), "0 ; 8997", "1 ; 9000");
        assert_eq!(Schema::new(codes).unwrap().template(true).unwrap().warnings, [""; 0]);
    }
}
