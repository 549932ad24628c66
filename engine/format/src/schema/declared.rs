//! The fields that a schema declares, whatever an answer has.

use serde_json::Value;

use super::Schema;
use super::read::Node;
use super::walk::{Branches, Walk};

/// Recursive and deeply nested objects are followed this far.
const MAX_DEPTH: usize = 8;
const MAX_FIELDS: usize = 2000;

/// A value that is no object with properties.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declared {
    /// The keys that lead to it. `None` stands for the items of a list.
    pub path: Vec<Option<String>>,
    /// Each `type` that it may have but `null`. A string's `format` stands in for `string`.
    pub types: Vec<String>,
}

impl Schema {
    /// In the schema's order. A list comes before the fields of its items.
    #[doc(hidden)]
    pub fn declared(&self) -> Vec<Declared> {
        let mut found = Vec::new();
        let _ = self.walk(&Value::Null, |walk, root| find(walk, root, &mut Vec::new(), &mut Vec::new(), &mut found));
        found
    }
}

/// `open` has the pointers of the schemas around this place.
fn find<'a>(
    walk: &Walk<'a>,
    own: Vec<Node<'a>>,
    path: &mut Vec<Option<String>>,
    open: &mut Vec<String>,
    found: &mut Vec<Declared>,
) {
    let applied = walk.applied(own, &Value::Null, Branches::Any);
    let mut members = Vec::<(Option<String>, Vec<Node>)>::new();
    for (name, schema) in applied.iter().filter_map(|it| it.get("properties")?.members().ok()).flatten() {
        match members.iter_mut().find(|(known, _)| known.as_deref() == Some(name)) {
            Some((_, schemas)) => schemas.push(schema),
            None if *schema.value == false => {}
            None => members.push((Some(name.into()), vec![schema])),
        }
    }
    let is_recursive = path.len() == MAX_DEPTH || applied.iter().any(|schema| open.contains(&schema.pointer));
    if found.len() == MAX_FIELDS || (is_recursive && !members.is_empty()) {
        return;
    }
    if members.is_empty() {
        found.push(Declared { path: path.clone(), types: types(&applied) });
    }
    let items: Vec<_> = applied.iter().filter_map(|it| it.get("items")).filter(|it| it.value.is_object()).collect();
    members.extend((!items.is_empty() && !is_recursive).then_some((None, items)));

    let around = open.len();
    open.extend(applied.into_iter().map(|schema| schema.pointer));
    for (step, schemas) in members {
        path.push(step);
        find(walk, schemas, path, open, found);
        path.pop();
    }
    open.truncate(around);
}

fn types(applied: &[Node]) -> Vec<String> {
    let format = applied.iter().find_map(|schema| schema.value["format"].as_str());
    let listed = applied
        .iter()
        .flat_map(|it| it.value["type"].as_array().map_or(std::slice::from_ref(&it.value["type"]), Vec::as_slice));
    let names = listed.filter_map(Value::as_str).filter(|&name| name != "null");
    names.map(|name| format.filter(|_| name == "string").unwrap_or(name).into()).collect()
}
