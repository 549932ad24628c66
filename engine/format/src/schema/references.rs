//! Resolves every `$ref` to a JSON pointer within the document, by the validator's own rules for `$id` and anchors.

use std::collections::HashMap;

use referencing::{Registry, Resolver};
use serde_json::Value;

use super::child;
use super::document::SchemaDocument;
use crate::constraint::FormatError;

pub(super) const KEYWORDS: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];

/// From the pointer of each reference to that of its target. A reference that leads nowhere in the document is absent.
pub(super) type Targets = HashMap<String, String>;

pub(super) fn resolve(document: &SchemaDocument) -> Targets {
    let mut schemas = Vec::new();
    document.for_each_schema(&mut |pointer, schema| {
        schemas.extend((schema.is_object() || schema.is_boolean()).then(|| (pointer.to_owned(), schema)));
    });
    let refers = |schema: &Value| KEYWORDS.iter().any(|keyword| schema[keyword].is_string());
    if schemas.iter().any(|(_, schema)| refers(schema)) {
        targets(document, &schemas).unwrap_or_default()
    } else {
        Targets::new()
    }
}

fn targets(document: &SchemaDocument, schemas: &[(String, &Value)]) -> Option<Targets> {
    const BASE: &str = "json-schema:///";
    let pointers: HashMap<*const Value, &str> = schemas.iter().map(|(at, it)| (*it as *const Value, &**at)).collect();
    let resource = |schema| document.draft.create_resource_ref(schema);
    let registry = Registry::new().draft(document.draft).add(BASE, resource(&document.root)).ok()?.prepare().ok()?;
    let outermost = registry.resolver(referencing::uri::from_str(BASE).ok()?);

    let mut targets = Targets::new();
    let mut scopes: Vec<(String, Resolver)> = Vec::new();
    for (pointer, schema) in schemas {
        let inside = format!("{pointer}/");
        scopes.retain(|(prefix, _)| inside.starts_with(prefix));
        let outer = scopes.last().map_or(&outermost, |(_, resolver)| resolver);
        let resolver = outer.in_subresource(resource(schema)).unwrap_or_else(|_| outer.clone());
        for keyword in KEYWORDS {
            let found = schema[keyword].as_str().and_then(|reference| resolver.lookup(reference).ok());
            let target = found.and_then(|found| pointers.get(&(found.contents() as *const Value)).copied());
            targets.extend(target.map(|target| (child(pointer, keyword), target.to_owned())));
        }
        scopes.push((inside, resolver));
    }
    Some(targets)
}

pub(super) fn broken(pointer: &str, reference: &Value) -> FormatError {
    let reason = match reference.as_str().is_some_and(|reference| reference.starts_with('#')) {
        true => format!("{reference} leads to no schema; correct it, or add the definition"),
        false => format!("{reference} refers outside the schema; copy its target into $defs"),
    };
    FormatError::schema(pointer, reason)
}

/// The validator says that a reference is broken, but not where. One to another document spoils them all, so goes first.
pub(super) fn find_broken(document: &SchemaDocument) -> Option<FormatError> {
    let targets = resolve(document);
    let mut suspects = Vec::new();
    document.for_each_schema(&mut |pointer, schema| {
        let references = KEYWORDS.iter().filter_map(|keyword| Some((child(pointer, keyword), schema.get(keyword)?)));
        suspects.extend(references.filter(|(at, reference)| reference.is_string() && !targets.contains_key(at)));
    });
    let is_sound = |reference: &Value| {
        let fragment = reference.as_str().and_then(|reference| reference.strip_prefix('#'));
        fragment.map(|pointer| document.root.pointer(pointer).is_some())
    };
    let (pointer, reference) = suspects.into_iter().min_by_key(|(_, reference)| is_sound(reference))?;
    Some(broken(&pointer, reference))
}
