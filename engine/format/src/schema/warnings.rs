//! What is legal in a schema but probably not what its author wants.

use std::collections::BTreeMap;

use jsonschema::Draft;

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
        if name == "duration" {
            let warning = "format \"duration\" has no fractions of a second; for those, use a pattern or a number";
            self.notes.entry(warning.into()).or_insert_with(|| pointer.into());
        }
    }

    pub fn into_lines(self, unenforced: &[Unenforced]) -> Vec<String> {
        let unenforced = unenforced.iter().map(|Unenforced { pointer, keyword }| {
            format!("{keyword} at {} is not enforced by the mask, only checked afterwards", place(pointer))
        });
        let impossible = self.impossible.iter().map(|at| format!("no value fits {}, so none is written", place(at)));
        let notes = self.notes.iter().map(|(warning, pointer)| format!("at {}: {warning}", place(pointer)));
        [unenforced.collect(), shortened(impossible), shortened(notes)].concat()
    }
}

pub(super) fn shortened(mut lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut kept: Vec<String> = lines.by_ref().take(MAX_LISTED).collect();
    kept.extend(Some(lines.count()).filter(|&more| more > 0).map(|more| format!("and {more} more like the last")));
    kept
}
