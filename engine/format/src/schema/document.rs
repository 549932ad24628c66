//! The schema as the validator and the mask both read it: within limits, in one draft, with OpenAPI's forms rewritten.

use std::collections::HashSet;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, ValidationError, ValidationOptions, Validator};
use serde_json::{Map, Value, json};

use super::{child, formats, pattern};
use crate::constraint::FormatError;

/// As deep as serde_json parses.
const MAX_DEPTH: usize = 127;
const MAX_VALUES: usize = 500_000;

/// Keywords whose values are data, whatever they look like.
const DATA: [&str; 5] = ["const", "default", "enum", "example", "examples"];
/// Keywords whose values map names to schemas.
const NAMED: [&str; 6] =
    ["$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"];
/// Keywords that could reject null whatever the `type` says.
const TYPELESS: [&str; 9] = ["$ref", "allOf", "anyOf", "const", "else", "if", "not", "oneOf", "then"];

pub(super) struct SchemaDocument {
    pub root: Value,
    pub draft: Draft,
}

/// `value` and all the values in it, each with its depth. Not recursive, so it can come before anything that is.
pub(super) fn nested(value: &Value) -> impl Iterator<Item = (&Value, usize)> {
    let mut pending = vec![(value, 0)];
    std::iter::from_fn(move || {
        let (value, depth) = pending.pop()?;
        match value {
            Value::Array(items) => pending.extend(items.iter().map(|item| (item, depth + 1))),
            Value::Object(members) => pending.extend(members.values().map(|member| (member, depth + 1))),
            _ => {}
        }
        Some((value, depth))
    })
}

pub(super) fn check_limits(schema: &Value) -> Result<(), FormatError> {
    if nested(schema).enumerate().any(|(before, (_, depth))| depth > MAX_DEPTH || before >= MAX_VALUES) {
        let reason = format!("it is over {MAX_DEPTH} levels deep or has over {MAX_VALUES} values; simplify it");
        return Err(FormatError::schema("", reason));
    }
    Ok(())
}

impl SchemaDocument {
    /// A schema that names no known draft is read in the latest one in which it is well formed.
    pub fn new(schema: &Value) -> Result<(Self, Validator), FormatError> {
        if !schema.is_object() && !schema.is_boolean() {
            return Err(FormatError::schema("", "a schema must be a JSON object, such as {\"type\": \"object\"}"));
        }
        let declared = schema["$schema"].as_str().map(Draft::from_schema_uri).filter(|&draft| draft != Draft::Unknown);
        let attempt = |draft| {
            let mut document = Self { root: schema.clone(), draft };
            normalize(&mut document.root, draft);
            let validator = document.options().build(&document.root).map_err(|error| document.explain(&error))?;
            Ok((document, validator))
        };
        match declared {
            Some(draft) => attempt(draft),
            None => attempt(Draft::Draft202012).or_else(|error| {
                let older = [Draft::Draft201909, Draft::Draft7, Draft::Draft4];
                older.into_iter().find_map(|draft| attempt(draft).ok()).ok_or(error)
            }),
        }
    }

    /// Formats are asserted, and mean the same in every draft: zod writes `uuid` under draft 7, which lacks it.
    pub fn options(&self) -> ValidationOptions<'static> {
        let options = jsonschema::options().offline().with_draft(self.draft).should_validate_formats(true);
        let newer = formats::DEFINED.into_iter().filter(|_| self.draft < Draft::Draft201909);
        newer.fold(options, |options, name| options.with_format(name, move |text: &str| formats::accepts(name, text)))
    }

    fn explain(&self, error: &ValidationError) -> FormatError {
        if !matches!(error.kind(), ValidationErrorKind::Referencing(_)) {
            let error = deepest(error);
            return FormatError::schema(error.instance_path().as_str(), error);
        }
        super::references::find_broken(self).unwrap_or_else(|| FormatError::schema("", error))
    }

    /// Calls `visit` with the pointer of everything that may be a schema, parents first.
    pub fn for_each_schema<'a>(&'a self, visit: &mut impl FnMut(&str, &'a Value)) {
        fn walk<'a>(value: &'a Value, pointer: &str, visit: &mut impl FnMut(&str, &'a Value)) {
            visit(pointer, value);
            let items = value.as_array().into_iter().flatten().enumerate();
            items.for_each(|(index, item)| walk(item, &child(pointer, &index.to_string()), visit));
            for (keyword, value) in value.as_object().into_iter().flatten() {
                let pointer = child(pointer, keyword);
                match value.as_object().filter(|_| NAMED.contains(&keyword.as_str())) {
                    Some(named) => named.iter().for_each(|(name, schema)| walk(schema, &child(&pointer, name), visit)),
                    None if DATA.contains(&keyword.as_str()) => {}
                    None => walk(value, &pointer, visit),
                }
            }
        }
        walk(&self.root, "", visit);
    }
}

/// Unknown keywords are entered too, since a `$ref` may lead into one, such as OpenAPI's `components`.
fn normalize(value: &mut Value, draft: Draft) {
    let schema = match value {
        Value::Array(items) => return items.iter_mut().for_each(|item| normalize(item, draft)),
        Value::Object(schema) => schema,
        _ => return,
    };
    for (keyword, value) in schema.iter_mut().filter(|(keyword, _)| !DATA.contains(&keyword.as_str())) {
        match value.as_object_mut().filter(|_| NAMED.contains(&keyword.as_str())) {
            Some(named) => named.values_mut().for_each(|schema| normalize(schema, draft)),
            None => normalize(value, draft),
        }
    }
    if schema.get("$schema").is_some_and(Value::is_string) {
        schema.shift_remove("$schema");
    }
    drop_repeats(schema);
    if let Some(Value::String(reference)) = schema.get_mut("$ref") {
        *reference = percent_encoded(reference);
    }
    if let Some(Value::String(source)) = schema.get_mut("pattern") {
        *source = pattern::made_strict(source);
    }
    if let Some(Value::Object(patterns)) = schema.get_mut("patternProperties") {
        let strict: Map<String, Value> =
            patterns.iter().map(|(it, of)| (pattern::made_strict(it), of.clone())).collect();
        if strict.len() == patterns.len() {
            *patterns = strict;
        }
    }
    if draft != Draft::Draft4 {
        make_bound_numeric(schema, "minimum", "exclusiveMinimum");
        make_bound_numeric(schema, "maximum", "exclusiveMaximum");
    }
    if schema.get("nullable") == Some(&Value::Bool(true)) {
        allow_null(schema);
    }
}

/// A reference is a URI, but generators put names such as `住所` or `Page[Item]` in it as they are.
fn percent_encoded(reference: &str) -> String {
    let Some((document, fragment)) = reference.split_once('#') else { return reference.into() };
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@/?%".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    format!("{document}#{}", fragment.bytes().map(encode).collect::<String>())
}

/// Meta-schemas forbid these harmless slips.
fn drop_repeats(schema: &mut Map<String, Value>) {
    for keyword in ["enum", "required"] {
        if let Some(Value::Array(list)) = schema.get_mut(keyword) {
            let mut seen = HashSet::new();
            list.retain(|value| seen.insert(value.to_string()));
        }
    }
    if schema.get("required") == Some(&json!([])) {
        schema.shift_remove("required");
    }
}

/// Where a keyword may take several forms, the fault is in the one that got furthest.
fn deepest<'a>(error: &'a ValidationError<'a>) -> &'a ValidationError<'a> {
    let ValidationErrorKind::AnyOf { context } = error.kind() else { return error };
    let causes = context.iter().flatten().map(deepest).rev();
    causes.max_by_key(|cause| cause.instance_path().as_str().len()).unwrap_or(error)
}

/// Draft 4 and OpenAPI 3.0 mark a bound as exclusive with a flag.
fn make_bound_numeric(schema: &mut Map<String, Value>, bound: &str, flag: &str) {
    match (schema.get(flag), schema.get(bound)) {
        (Some(Value::Bool(true)), Some(limit)) => schema.insert(flag.into(), limit.clone()),
        (Some(Value::Bool(false)), _) => schema.shift_remove(flag),
        _ => None,
    };
}

fn allow_null(schema: &mut Map<String, Value>) {
    if let Some(kind @ Value::String(_)) = schema.get_mut("type") {
        *kind = json!([kind.take()]);
    }
    for (keyword, null) in [("type", json!("null")), ("enum", Value::Null)] {
        if let Some(Value::Array(allowed)) = schema.get_mut(keyword)
            && !allowed.contains(&null)
        {
            allowed.push(null);
        }
    }
    let rest: Map<String, Value> = TYPELESS.iter().filter_map(|keyword| schema.shift_remove_entry(*keyword)).collect();
    if !rest.is_empty() {
        schema.insert("anyOf".into(), json!([rest, { "type": "null" }]));
    }
}
