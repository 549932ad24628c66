//! The schema of a Rust type, tightened to what a model should write.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use serde_json::Value;

use super::{Schema, SchemaOptions};
use crate::constraint::FormatError;

impl Schema {
    /// The schema of a Rust type. Every field must be written, an `Option` as `null` if it has no value, and doc
    /// comments become the descriptions that the model reads.
    ///
    /// No other key may be written, unless the type has an object that is described in several parts: a flattened
    /// enum, or an internally tagged variant that wraps a struct.
    pub fn of<T: JsonSchema>() -> Result<Self, FormatError> {
        let mut schema = SchemaSettings::draft2020_12().into_generator().into_root_schema_for::<T>();
        RecursiveTransform(bound_numbers).transform(&mut schema);
        RecursiveTransform(put_tag_first).transform(&mut schema);
        // One part of such an object, if closed, would forbid the keys of the others.
        let mut has_parts = false;
        RecursiveTransform(|schema: &mut schemars::Schema| has_parts |= is_in_parts(schema)).transform(&mut schema);
        if !has_parts {
            RecursiveTransform(close_object).transform(&mut schema);
        }
        Self::with_options(schema.to_value(), SchemaOptions::default().require_all(true))
    }
}

fn is_in_parts(schema: &schemars::Schema) -> bool {
    let has = |keyword: &str| schema.get(keyword).is_some();
    has("allOf") || ["properties", "$ref", "oneOf", "anyOf"].into_iter().filter(|keyword| has(keyword)).count() > 1
}

/// Keys are written in the schema's order, and a variant's tag should come before the struct that it wraps.
fn put_tag_first(schema: &mut schemars::Schema) {
    if let Some(keywords) = schema.as_object_mut()
        && let Some(wrapped) = keywords.shift_remove("$ref")
    {
        keywords.insert("$ref".into(), wrapped);
    }
}

/// serde would drop an unknown key, and a small model can go on inventing them up to the token limit.
fn close_object(schema: &mut schemars::Schema) {
    let has = |keyword: &str| schema.get(keyword).is_some();
    if has("properties") && !has("additionalProperties") && !has("unevaluatedProperties") {
        schema.insert("additionalProperties".into(), false.into());
    }
}

/// schemars names a number's Rust type in `format`, which JSON Schema does not define. A range is what the mask can
/// hold. Types of 8 and 16 bits come with theirs, and those over 32 bits are left to the type check.
fn bound_numbers(schema: &mut schemars::Schema) {
    let range = match schema.get("format").and_then(Value::as_str).unwrap_or_default() {
        "int32" => Some((i64::from(i32::MIN), i64::from(i32::MAX))),
        "uint32" => Some((0, i64::from(u32::MAX))),
        "float" | "double" => None,
        name if matches!(name.trim_end_matches(|last: char| last.is_ascii_digit()), "int" | "uint") => None,
        _ => return,
    };
    let keywords = schema.ensure_object();
    keywords.shift_remove("format");
    if let Some((least, most)) = range {
        keywords.entry("minimum").or_insert(least.into());
        keywords.entry("maximum").or_insert(most.into());
    }
}
