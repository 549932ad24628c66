//! What is legal in a schema but probably not what its author wants.

use std::collections::{BTreeMap, HashSet};

use jsonschema::Draft;
use serde_json::Value;

use super::read::Node;
use super::{Unenforced, place};

/// Of each sort; the rest are counted.
const MAX_LISTED: usize = 10;

/// Keywords that describe or organize, and never restrict a value. `nullable` has been rewritten by now.
const HARMLESS: [&str; 29] = [
    "$anchor",
    "$comment",
    "$defs",
    "$dynamicAnchor",
    "$id",
    "$recursiveAnchor",
    "$vocabulary",
    "components",
    "contentEncoding",
    "contentMediaType",
    "contentSchema",
    "default",
    "definitions",
    "deprecated",
    "description",
    "discriminator",
    "example",
    "examples",
    "externalDocs",
    "id",
    "markdownDescription",
    "nullable",
    "propertyOrdering",
    "readOnly",
    "title",
    "writeOnly",
    "xml",
    "enumNames",
    "enumDescriptions",
];

#[derive(Default)]
pub(super) struct Warnings {
    /// For each thing that has no effect, or a surprising one: the warning, and where it was first seen.
    notes: BTreeMap<String, String>,
    droppable: Vec<String>,
    pub impossible: Vec<String>,
}

impl Warnings {
    pub fn idle_keyword(&mut self, keyword: &str, value: &Node, draft: Draft) {
        let why = match keyword {
            _ if HARMLESS.contains(&keyword) || keyword.starts_with("x-") => return,
            _ if draft.is_known_keyword(keyword) => "beside $ref in this draft; put both in an allOf",
            _ if Draft::Draft202012.is_known_keyword(keyword) => "in this draft; name a later one in $schema",
            _ => "since it is not a JSON Schema keyword",
        };
        self.notes.entry(format!("{keyword:?} has no effect {why}")).or_insert_with(|| value.pointer.clone());
    }

    pub fn unknown_format(&mut self, name: &str, pointer: &str) {
        let warning = format!("format {name:?} is not one of JSON Schema's, so it is only an annotation");
        self.notes.entry(warning).or_insert_with(|| pointer.into());
    }

    /// Some formats are stricter than the libraries that write them into schemas.
    pub fn check_format(&mut self, name: &str, pointer: &str) {
        let (limit, remedy) = match name {
            "date-time" | "time" => (
                "needs a time zone, which the model must invent if the text gives none",
                "for a local time, use a pattern in its place",
            ),
            "duration" => ("has no fractions of a second", "for those, use a pattern in its place, or a number"),
            _ => return,
        };
        self.notes.entry(format!("format {name:?} {limit}; {remedy}")).or_insert_with(|| pointer.into());
    }

    /// After an object's last required key, `}` is legal, and models often take it.
    pub fn check_trailing_fields(&mut self, schema: &Node) {
        const CONDITIONS: [&str; 4] = ["if", "then", "else", "not"];
        let Some(properties) = schema.value.get("properties").and_then(Value::as_object) else { return };
        let mut steps = schema.pointer.rsplit('/');
        if steps.next().is_some_and(|last| CONDITIONS.contains(&last)) && steps.next() != Some("properties") {
            return;
        }
        let required = schema.value["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let required: HashSet<&str> = required.collect();
        let trailing = properties.iter().rev().take_while(|(name, _)| !required.contains(name.as_str()));
        let mut names: Vec<String> =
            trailing.filter(|(_, of)| **of != false).map(|(name, _)| format!("{name:?}")).collect();
        names.reverse();
        if !names.is_empty() {
            self.droppable.push(format!(
                "the object at {} ends in optional fields, which models often leave out: {}; \
                 list them in \"required\", or use --require-all",
                place(&schema.pointer),
                names.join(", "),
            ));
        }
    }

    pub fn into_lines(self, unenforced: &[Unenforced], require_all: bool) -> Vec<String> {
        let unenforced = unenforced.iter().map(|Unenforced { pointer, keyword }| {
            format!("{keyword} at {} is not enforced by the mask, only checked afterwards", place(pointer))
        });
        let impossible = self.impossible.iter().map(|at| format!("no value fits {}, so none is written", place(at)));
        let notes = self.notes.iter().map(|(warning, pointer)| format!("at {}: {warning}", place(pointer)));
        let droppable = self.droppable.into_iter().filter(|_| !require_all);
        [unenforced.collect(), shortened(impossible), shortened(droppable), shortened(notes)].concat()
    }
}

pub(super) fn shortened(mut lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut kept: Vec<String> = lines.by_ref().take(MAX_LISTED).collect();
    kept.extend(Some(lines.count()).filter(|&more| more > 0).map(|more| format!("and {more} more like the last")));
    kept
}
