//! Walks an answer beside the schemas that apply to each part of it.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::child;
use super::document::SchemaDocument;
use super::read::Node;
use super::references::{self, Targets};

pub(super) struct Walk<'a> {
    pub document: &'a SchemaDocument,
    pub targets: &'a Targets,
    /// Whether a value fits the schema at a pointer.
    pub fits: &'a dyn Fn(&str, &Value) -> bool,
}

/// Which of a union's branches apply to a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Branches {
    /// The first that it fits.
    First,
    /// Those that it fits, or all if there are none, as where a value is missing.
    Fitting,
    /// Even those that it does not fit.
    Any,
}

impl<'a> Walk<'a> {
    /// These schemas, followed by those that they apply to the same value.
    pub fn applied(&self, mut schemas: Vec<Node<'a>>, value: &Value, branches: Branches) -> Vec<Node<'a>> {
        let most = if branches == Branches::First { 1 } else { usize::MAX };
        let mut seen = HashSet::new();
        let mut next = 0;
        while let Some(schema) = schemas.get(next).cloned() {
            next += 1;
            if !seen.insert(schema.pointer.clone()) {
                continue;
            }
            let fits = |node: &Node| (self.fits)(&node.pointer, value);
            let list = |keyword| schema.get(keyword).and_then(|list| list.items().ok()).unwrap_or_default();
            let targets = references::KEYWORDS.iter().filter_map(|it| self.targets.get(&child(&schema.pointer, it)));
            schemas.extend(targets.filter_map(|target| Node::at(self.document, target)));
            schemas.extend(list("allOf"));
            for union in ["anyOf", "oneOf"].map(list) {
                let taken: Vec<_> =
                    union.iter().filter(|it| branches != Branches::Any && fits(it)).take(most).cloned().collect();
                schemas.extend(if taken.is_empty() && branches != Branches::First { union } else { taken });
            }
            schemas.extend(schema.get("if").and_then(|test| schema.get(if fits(&test) { "then" } else { "else" })));
            let dependent = schema.get("dependentSchemas").and_then(|it| it.members().ok()).unwrap_or_default();
            schemas.extend(dependent.into_iter().filter(|(name, _)| value.get(name).is_some()).map(|(_, it)| it));
        }
        schemas
    }

    /// The `default` of a value whose schemas are `own`, if it is a string or a number that fits them.
    pub fn default_of(&self, own: &[Node<'a>]) -> Option<&'a Value> {
        let defaults = self
            .applied(own.to_vec(), &Value::Null, Branches::Any)
            .into_iter()
            .filter_map(|it| it.value.get("default"));
        let mut scalars = defaults.filter(|default| default.is_string() || default.is_number());
        scalars.find(|default| own.iter().all(|schema| (self.fits)(&schema.pointer, default)))
    }
}

/// Whether one of the `applied` schemas has an `enum` or a `const`.
pub(super) fn lists_values(applied: &[Node]) -> bool {
    applied.iter().any(|schema| ["enum", "const"].iter().any(|keyword| schema.value.get(keyword).is_some()))
}

pub(super) fn requires(applied: &[Node], key: &str) -> bool {
    applied.iter().filter_map(|schema| schema.value["required"].as_array()).flatten().any(|name| name == key)
}

/// The items or members of `value`, each with its key and with what the `applied` schemas say of it.
pub(super) fn members<'a, 'v>(applied: &[Node<'a>], value: &'v Value) -> Vec<(String, &'v Value, Vec<Node<'a>>)> {
    let items = value.as_array().into_iter().flatten().enumerate();
    let items = items.map(|(index, value)| (index.to_string(), value, item(applied, index)));
    let members =
        value.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), value, member(applied, name)));
    items.chain(members).collect()
}

pub(super) fn item<'a>(applied: &[Node<'a>], index: usize) -> Vec<Node<'a>> {
    or_unevaluated(
        applied,
        applied.iter().filter_map(|schema| item_schema(schema, index)).collect(),
        "unevaluatedItems",
    )
}

pub(super) fn member<'a>(applied: &[Node<'a>], name: &str) -> Vec<Node<'a>> {
    let schemas = applied.iter().flat_map(|schema| member_schemas(schema, name)).collect();
    or_unevaluated(applied, schemas, "unevaluatedProperties")
}

fn or_unevaluated<'a>(applied: &[Node<'a>], schemas: Vec<Node<'a>>, keyword: &str) -> Vec<Node<'a>> {
    if schemas.is_empty() { applied.iter().filter_map(|schema| schema.get(keyword)).collect() } else { schemas }
}

fn item_schema<'a>(schema: &Node<'a>, index: usize) -> Option<Node<'a>> {
    let in_tuple =
        ["prefixItems", "items"].into_iter().find_map(|it| schema.get(it)?.items().ok()?.into_iter().nth(index));
    in_tuple
        .or_else(|| schema.get("items").filter(|items| !items.value.is_array()))
        .or_else(|| schema.get("additionalItems"))
}

fn member_schemas<'a>(schema: &Node<'a>, name: &str) -> Vec<Node<'a>> {
    let matches = |pattern: &str| {
        jsonschema::validator_for(&json!({ "pattern": pattern })).is_ok_and(|it| it.is_valid(&json!(name)))
    };
    let patterned = schema.get("patternProperties").and_then(|it| it.members().ok()).unwrap_or_default();
    let patterned = patterned.into_iter().filter(|(pattern, _)| matches(pattern)).map(|(_, node)| node);
    let named: Vec<Node> = schema.get("properties").and_then(|it| it.get(name)).into_iter().chain(patterned).collect();
    if named.is_empty() { Vec::from_iter(schema.get("additionalProperties")) } else { named }
}
