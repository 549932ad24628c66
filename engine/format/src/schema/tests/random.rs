//! Random schemas. They draw on few names and constants, so that keywords often collide.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::schema::formats::DEFINED;

const NAMES: [&str; 5] = ["a", "b", "ab", "日本", "q\"\n"];
const TYPES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];
const PATTERNS: [&str; 14] = [
    "^a",
    "b$",
    "^[ab]+$",
    r"\d{2}",
    r"^\S*$",
    "^.{2}$",
    r"^(?!a)(?!.*\.\.)[\w.]+$",
    "^(?=.*[0-9])(?:a|b|1)*$",
    "[\"\\\\\n]",
    "^(a$|b)",
    "^[^a]*$",
    "^((?!ab).)*$",
    r"\bab",
    r"^\p{L}\s?\W$",
];

pub fn numbers() -> Vec<Value> {
    let text =
        "[0,1,-1,2,3,6,10,12,99,100,-40,0.5,-0.25,1.5,2.75,0.1,0.001,1e-7,9007199254740993,-9223372036854775808,1e20]";
    serde_json::from_str(text).unwrap()
}

/// Each has one key at most, so the order of keys cannot keep the mask from producing it.
pub fn constants() -> Vec<Value> {
    let others = json!([null, true, false, "", "a", "b", "ab", "ba1", "12", "a\"", "日本", [], [1], [1, 1], ["a", 2], [[]],
        {}, {"a": 1}, {"b": "a"}, {"ab": {"a": null}}, {"x": []}]);
    [numbers(), others.as_array().unwrap().clone()].concat()
}

pub fn document(random: &mut Rng) -> Value {
    let mut root = keywords(random, 3);
    root.insert("$defs".into(), json!({ "shared": keywords(random, 1) }));
    root.into()
}

/// An object with several declared keys, and conditions on them.
pub fn object_document(random: &mut Rng) -> Value {
    let part = |random: &mut Rng| -> Map<String, Value> {
        some(random, |it| object(it, 1)).iter().flat_map(|keyword| keyword.as_object().unwrap().clone()).collect()
    };
    let mut root = part(random);
    let properties = NAMES[random.usize(..3)..].iter().map(|&name| (name, inner(random, 1)));
    root.extend([("type".into(), "object".into()), ("properties".into(), Value::from_iter(properties))]);
    match random.u8(..5) {
        0 => root.insert("not".into(), part(random).into()),
        1 | 2 => root.insert(pick(random, &["anyOf", "oneOf"]).into(), some(random, part).into()),
        _ => None,
    };
    root.insert("$defs".into(), json!({ "shared": keywords(random, 1) }));
    root.into()
}

fn schema(random: &mut Rng, depth: u8) -> Value {
    match random.u8(..16) {
        0 => random.bool().into(),
        1 if depth > 0 => json!({ "$ref": "#/$defs/shared" }),
        _ => keywords(random, depth).into(),
    }
}

/// For an item or a member, where recursion is well founded.
fn inner(random: &mut Rng, depth: u8) -> Value {
    if random.u8(..12) == 0 { json!({ "$ref": "#" }) } else { schema(random, depth) }
}

fn some<T>(random: &mut Rng, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..random.usize(1..=3)).map(|_| make(random)).collect()
}

fn pick<T: Clone>(random: &mut Rng, from: &[T]) -> T {
    from[random.usize(..from.len())].clone()
}

fn keywords(random: &mut Rng, depth: u8) -> Map<String, Value> {
    let kind = pick(random, &["number", "integer", "string", "string", "array", "object", "object"]);
    let mut schema = Map::new();
    match random.u8(..8) {
        0 => {}
        1 => drop(schema.insert("type".into(), pick(random, &TYPES).into())),
        2 => drop(schema.insert("type".into(), json!([kind, "null"]))),
        _ => drop(schema.insert("type".into(), kind.into())),
    }
    for _ in 0..random.usize(0..=3) {
        let below = depth.saturating_sub(1);
        let added = match kind {
            _ if random.u8(..10) == 0 => json!({ "enum": some(random, |random| pick(random, &constants())) }),
            _ if depth > 0 && random.u8(..3) == 0 => logic(random, below),
            "number" | "integer" => number(random),
            "array" if depth > 0 => array(random, below),
            "object" if depth > 0 => object(random, below),
            _ => string(random),
        };
        schema.extend(added.as_object().unwrap().clone());
    }
    schema
}

fn logic(random: &mut Rng, depth: u8) -> Value {
    match random.u8(..6) {
        0 => json!({ "not": schema(random, depth) }),
        1 => json!({ "if": schema(random, depth), "then": schema(random, depth), "else": schema(random, depth) }),
        _ => json!({ pick(random, &["allOf", "anyOf", "oneOf", "oneOf"]): some(random, |it| schema(it, depth)) }),
    }
}

fn number(random: &mut Rng) -> Value {
    let bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"];
    match random.u8(..4) {
        0 => json!({ "multipleOf": pick(random, &[1.0, 2.0, 3.0, 10.0, 0.5, 0.25, 0.01, 1.5]) }),
        _ => json!({ pick(random, &bounds): pick(random, &numbers()) }),
    }
}

fn string(random: &mut Rng) -> Value {
    match random.u8(..5) {
        0 => json!({ "format": pick(random, &DEFINED) }),
        1 | 2 => json!({ "pattern": pick(random, &PATTERNS) }),
        _ => json!({ pick(random, &["minLength", "maxLength"]): pick(random, &[0, 1, 2, 3, 12, 40]) }),
    }
}

fn array(random: &mut Rng, depth: u8) -> Value {
    match random.u8(..8) {
        0 => json!({ "prefixItems": some(random, |random| inner(random, depth)) }),
        1 => json!({ "uniqueItems": true, "items": { "enum": some(random, |random| pick(random, &constants())) } }),
        2 => json!({ "contains": inner(random, depth), pick(random, &["minContains", "maxContains"]): random.u8(..3) }),
        3 | 4 => json!({ pick(random, &["minItems", "maxItems"]): random.u8(..7) }),
        _ => json!({ pick(random, &["items", "items", "unevaluatedItems"]): inner(random, depth) }),
    }
}

fn object(random: &mut Rng, depth: u8) -> Value {
    let mut members = |names: &[&str]| Map::from_iter(some(random, |it| (pick(it, names).into(), inner(it, depth))));
    let (properties, patterns) = (members(&NAMES), members(&PATTERNS));
    let names = some(random, |random| pick(random, &NAMES));
    let rest = if random.bool() { false.into() } else { inner(random, depth) };
    match random.u8(..12) {
        0 => json!({ "patternProperties": patterns }),
        1 => json!({ "propertyNames": if random.bool() { string(random) } else { json!({ "enum": names }) } }),
        2 => json!({ pick(random, &["minProperties", "maxProperties"]): random.u8(..3) }),
        3 => json!({ "dependentRequired": { pick(random, &NAMES): [names[0]] } }),
        4 => json!({ "dependentSchemas": { names[0]: schema(random, depth) } }),
        5 | 6 => json!({ "required": names }),
        7 | 8 => json!({ pick(random, &["additionalProperties", "unevaluatedProperties"]): rest }),
        _ => json!({ "properties": properties }),
    }
}
