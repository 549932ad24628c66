//! Mends the schema of a tool's arguments, or leaves its faulty parts open. An answer's schema never comes here.

use std::collections::HashSet;

use qwen_run_format::pointer::{child, parent, places};
use qwen_run_format::{FormatError, Schema};
use serde_json::{Map, Value, json};

/// After this many faulty parts, all the arguments are left open.
const MAX_OPENED: usize = 16;
/// The keywords whose value is a schema or a list of them, and those that have schemas by name.
const SCHEMAS: [&str; 9] =
    ["items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not", "then", "else"];
const NAMED_SCHEMAS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

/// Ollama's clients write a few things that are not JSON Schema, and are not worth a warning: Go's sends `null` for a
/// keyword that is unset, and Python's gives a function's argument of several types the type `"integer, string"`.
pub fn ollama_habits(parameters: &mut Value) {
    parameters.as_object_mut().into_iter().for_each(|keywords| keywords.retain(|_, value| !value.is_null()));
    let properties = parameters.get_mut("properties").and_then(Value::as_object_mut);
    for kind in properties.into_iter().flat_map(Map::values_mut).filter_map(|of| of.get_mut("type")) {
        if let Some(names) = kind.as_str().filter(|names| names.contains(',')) {
            *kind = names.split(',').map(str::trim).collect();
        }
    }
}

/// Makes `parameters` a schema that compiles, and says what that took.
pub fn mend(parameters: &mut Value) -> Result<String, FormatError> {
    let (mut mended, mut opened) = (Vec::new(), Vec::new());
    if let Some(Ok(inner)) = parameters.as_str().map(serde_json::from_str) {
        *parameters = inner;
        mended.push(String::new());
    }
    slips(parameters, "", &mut mended);
    while let Err(error) = compile(parameters) {
        match error.pointer().filter(|_| opened.len() < MAX_OPENED).and_then(|pointer| remove(parameters, pointer)) {
            Some(pointer) => opened.push(pointer),
            None if matches!(error, FormatError::Thread { .. }) => return Err(error),
            None => {
                *parameters = json!({ "type": "object" });
                return Ok(format!("its arguments are left open, as {error}"));
            }
        }
    }
    let parts = [("mended", mended), ("left open", opened)].into_iter().filter(|(_, pointers)| !pointers.is_empty());
    Ok(parts
        .map(|(what, pointers)| format!("it was {what} at {}", places(&pointers)))
        .collect::<Vec<_>>()
        .join(", and "))
}

fn compile(parameters: &Value) -> Result<Schema, FormatError> {
    match parameters.get("type") {
        _ if !parameters.is_object() => Err(FormatError::schema("", "it is not an object")),
        Some(kind) if kind != "object" => Err(FormatError::schema("/type", "arguments are an object")),
        _ => Schema::new(parameters.clone()),
    }
}

/// Takes away the keyword at `pointer` or around it, or empties the schema that it names, and says which.
fn remove(root: &mut Value, mut pointer: &str) -> Option<String> {
    loop {
        let outer = parent(pointer)?;
        let is_named = NAMED_SCHEMAS.iter().any(|keyword| outer.ends_with(&format!("/{keyword}")));
        if let Some(Value::Object(members)) = root.pointer_mut(outer)
            && let Some(key) = members.keys().find(|key| child(outer, key) == pointer).cloned()
        {
            if is_named && members[&key] != json!({}) {
                members[&key] = json!({});
            } else {
                members.shift_remove(&key);
            }
            return Some(pointer.into());
        }
        pointer = outer;
    }
}

/// Mends what plainly means something else, in `schema` and below it.
fn slips(schema: &mut Value, pointer: &str, mended: &mut Vec<String>) {
    match schema {
        Value::Object(_) => {}
        Value::Array(items) if !items.is_empty() => {
            return items
                .iter_mut()
                .zip(0..)
                .for_each(|(item, index)| slips(item, &format!("{pointer}/{index}"), mended));
        }
        // A type's name stands for its schema, and PHP writes an empty object as a list.
        Value::String(_) | Value::Array(_) | Value::Null => {
            *schema = if schema.is_string() { json!({ "type": schema }) } else { json!({}) };
            mended.push(pointer.into());
        }
        _ => return,
    }
    let Value::Object(keywords) = schema else { return };
    let mut required = Vec::new();
    for (name, property) in keywords.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        required.extend((property.get("required") == Some(&Value::Bool(true))).then(|| name.clone()));
    }
    keywords.retain(|keyword, value| {
        let is_unset = match (keyword.as_str(), &*value) {
            ("const" | "default", _) => false,
            ("required", value) if value.is_boolean() => true,
            (_, Value::Array(items)) => items.is_empty() && keyword != "required",
            (_, value) => value.is_null(),
        };
        let before = matches!(keyword.as_str(), "type" | "required").then(|| value.clone());
        match (keyword.as_str(), &mut *value) {
            ("type", Value::Array(names)) => names.iter_mut().for_each(type_name),
            ("type", name) => type_name(name),
            ("required", Value::String(_)) => *value = json!([value]),
            _ => {}
        }
        mended.extend((is_unset || before.is_some_and(|before| before != *value)).then(|| child(pointer, keyword)));
        !is_unset
    });
    if let Some(listed) =
        (!required.is_empty()).then(|| keywords.entry("required").or_insert(json!([]))).and_then(Value::as_array_mut)
    {
        let known: HashSet<_> = listed.iter().filter_map(Value::as_str).collect();
        required.retain(|name| !known.contains(name.as_str()));
        listed.extend(required.into_iter().map(Value::from));
    }
    for (keyword, value) in keywords {
        let pointer = child(pointer, keyword);
        match value {
            Value::Object(members) if NAMED_SCHEMAS.contains(&keyword.as_str()) => {
                members.iter_mut().for_each(|(name, member)| slips(member, &child(&pointer, name), mended));
            }
            _ if SCHEMAS.contains(&keyword.as_str()) => slips(value, &pointer, mended),
            _ => {}
        }
    }
}

/// Gemini's names are in capitals, and some are Python's.
fn type_name(name: &mut Value) {
    let Some(lower) = name.as_str().map(str::to_ascii_lowercase) else { return };
    *name = match lower.as_str() {
        "str" | "text" => "string",
        "int" | "long" => "integer",
        "float" | "double" => "number",
        "bool" => "boolean",
        "dict" | "map" => "object",
        "list" | "tuple" => "array",
        "none" => "null",
        other => other,
    }
    .into();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_faulty_part_changes() {
        let sound = json!({"type": "integer", "minimum": 1});
        for (property, expected, words) in [
            (json!({"type": ["STRING", "None"]}), json!({"type": ["string", "null"]}), "mended at /properties/a/type"),
            (json!("int"), json!({"type": "integer"}), "mended"),
            (json!({"type": "string", "required": false, "enum": []}), json!({"type": "string"}), "/properties/a/enum"),
            (json!({"type": "dict", "properties": []}), json!({"type": "object"}), "mended"),
            (
                json!({"properties": {"b": {"required": true}}}),
                json!({"properties": {"b": {}}, "required": ["b"]}),
                "mended",
            ),
            (json!({"$ref": "#/$defs/Lost", "title": "A"}), json!({"title": "A"}), "left open at /properties/a/$ref"),
            (json!({"type": "datetime"}), json!({}), "left open"),
            (json!({"type": "string", "pattern": "("}), json!({"type": "string"}), "left open"),
        ] {
            let mut parameters = json!({"properties": {"a": property, "n": sound}, "required": ["n"]});
            let said = mend(&mut parameters).unwrap();
            assert_eq!(parameters, json!({"properties": {"a": expected, "n": sound}, "required": ["n"]}), "{said}");
            assert!(said.contains(words), "{said}");
        }
        let mut parameters = json!(7);
        assert!(mend(&mut parameters).unwrap().contains("left open") && parameters == json!({"type": "object"}));
    }
}
