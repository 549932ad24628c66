//! Which fields an answer leaves out, and which ones the engine wrote in closing it.

use std::collections::HashSet;

use serde_json::Value;

use super::child;
use super::read::Node;
use super::walk::{self, Branches, Walk};
use crate::constraint::scanner::{Place, Scanner};

/// The pointers of the values that a completion wrote or cut short, when the model wrote the first `written_bytes`.
/// A list that the completion ended counts as cut short; an object counts through its fields.
pub fn filled_fields(answer: &str, written_bytes: usize) -> Vec<String> {
    let mut scanner = Scanner::new(Place::BeforeValue);
    let mut filled = Vec::new();
    for (at, byte) in answer.bytes().enumerate() {
        let (before, is_filled) = (scanner.place(), at >= written_bytes);
        // Only the byte after a number shows that it has ended.
        let ends_scalar = before == Place::InScalar && (byte.is_ascii_whitespace() || b",]}".contains(&byte));
        let was_whole = at == written_bytes && scanner.text().last().is_some_and(u8::is_ascii_alphabetic);
        if is_filled && ends_scalar && !was_whole {
            filled.push(scanner.pointer());
        }
        let is_empty_object = before == Place::BeforeKey;
        scanner.push(byte);
        let ends_value = matches!(before, Place::InString(_)) || byte == b']' || (byte == b'}' && is_empty_object);
        if is_filled && ends_value && scanner.place() == Place::AfterValue {
            filled.push(scanner.pointer());
        }
    }
    filled.extend((scanner.place() == Place::InScalar && answer.len() > written_bytes).then(String::new));
    filled
}

/// Adds the pointers of the fields that `schemas` declare and `value` leaves out, at any depth.
pub(super) fn find_omitted<'a>(
    walk: &Walk<'a>,
    schemas: Vec<Node<'a>>,
    value: &Value,
    pointer: &str,
    omitted: &mut Vec<String>,
) {
    if schemas.is_empty() || !(value.is_object() || value.is_array()) {
        return;
    }
    let schemas = walk.applied(schemas, value, Branches::First);
    if let Some(members) = value.as_object() {
        let declared = schemas.iter().filter_map(|schema| schema.value["properties"].as_object()).flatten();
        let mut seen = HashSet::new();
        let absent = declared.filter(|(name, of)| **of != false && !members.contains_key(*name) && seen.insert(*name));
        omitted.extend(absent.map(|(name, _)| child(pointer, name)));
    }
    for (key, member, schemas) in walk::members(&schemas, value) {
        find_omitted(walk, schemas, member, &child(pointer, &key), omitted);
    }
}
