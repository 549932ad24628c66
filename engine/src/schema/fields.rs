//! Which fields an answer leaves out, and which ones the engine wrote in closing it.

use std::collections::HashSet;

use serde_json::Value;

use super::child;
use super::document::Document;
use super::read::Node;
use super::references::{self, Targets};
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

/// Walks an answer beside the schemas that apply to each part of it.
pub(super) struct Omissions<'a> {
    pub document: &'a Document,
    pub targets: &'a Targets,
    /// Whether a value fits the schema at a pointer.
    pub fits: &'a dyn Fn(&str, &Value) -> bool,
}

impl<'a> Omissions<'a> {
    pub fn find(&self, schemas: Vec<Node<'a>>, value: &Value, pointer: &str, omitted: &mut Vec<String>) {
        if schemas.is_empty() || !(value.is_object() || value.is_array()) {
            return;
        }
        let schemas = self.applied(schemas, value);
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            let of_item = schemas.iter().filter_map(|schema| item_schema(schema, index)).collect();
            self.find(of_item, item, &child(pointer, &index.to_string()), omitted);
        }
        let Some(members) = value.as_object() else { return };
        let declared = schemas.iter().filter_map(|schema| schema.value["properties"].as_object()).flatten();
        let mut seen = HashSet::new();
        let absent = declared.filter(|(name, of)| **of != false && !members.contains_key(*name) && seen.insert(*name));
        omitted.extend(absent.map(|(name, _)| child(pointer, name)));
        for (name, member) in members {
            let declared = |schema: &Node<'a>| schema.get("properties")?.get(name);
            let of_member = schemas.iter().filter_map(|it| declared(it).or_else(|| it.get("additionalProperties")));
            self.find(of_member.collect(), member, &child(pointer, name), omitted);
        }
    }

    /// These schemas, and those that they apply to the same value. Of a union, the first branch that fits.
    fn applied(&self, mut schemas: Vec<Node<'a>>, value: &Value) -> Vec<Node<'a>> {
        let mut seen = HashSet::new();
        let mut next = 0;
        while let Some(schema) = schemas.get(next).cloned() {
            next += 1;
            if !seen.insert(schema.pointer.clone()) {
                continue;
            }
            let fits = |node: &Node| (self.fits)(&node.pointer, value);
            let branches = |keyword| schema.get(keyword).and_then(|list| list.items().ok()).unwrap_or_default();
            let targets = references::KEYWORDS.iter().filter_map(|it| self.targets.get(&child(&schema.pointer, it)));
            schemas.extend(targets.filter_map(|target| Node::at(self.document, target)));
            schemas.extend(branches("allOf"));
            schemas.extend(["anyOf", "oneOf"].into_iter().filter_map(|union| branches(union).into_iter().find(fits)));
            schemas.extend(schema.get("if").and_then(|test| schema.get(if fits(&test) { "then" } else { "else" })));
        }
        schemas
    }
}

fn item_schema<'a>(schema: &Node<'a>, index: usize) -> Option<Node<'a>> {
    let in_tuple =
        ["prefixItems", "items"].into_iter().find_map(|it| schema.get(it)?.items().ok()?.into_iter().nth(index));
    in_tuple
        .or_else(|| schema.get("items").filter(|items| !items.value.is_array()))
        .or_else(|| schema.get("additionalItems"))
}
