//! JSON pointers, and where in a JSON text they lead.

use std::collections::HashMap;
use std::ops::Range;

use serde_json::{Value, value::RawValue};

/// The JSON pointer of `key` under `pointer`.
pub fn child(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// The pointer of the array or object that holds `pointer`.
pub fn parent(pointer: &str) -> Option<&str> {
    pointer.rsplit_once('/').map(|(parent, _)| parent)
}

/// A JSON pointer for a message. Keys are users' text, so they must not reach a terminal as escapes.
pub fn place(pointer: &str) -> String {
    if pointer.is_empty() { "the top level".into() } else { pointer.replace(char::is_control, "\u{fffd}") }
}

/// Several pointers for a message: the first few, and a count of the rest.
pub fn places(pointers: &[String]) -> String {
    const MAX_LISTED: usize = 10;
    let listed: Vec<String> = pointers.iter().take(MAX_LISTED).map(|pointer| place(pointer)).collect();
    let more = pointers.len() - listed.len();
    listed.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

/// A value in a JSON text.
#[derive(Debug)]
pub struct Spanned {
    /// From the top of the text.
    pub pointer: String,
    /// Where in the text it is.
    pub bytes: Range<usize>,
    /// Whether it is a scalar, or an empty array or object.
    pub is_leaf: bool,
}

/// Every value in `text` in the order in which they begin, if that is JSON.
pub fn values(text: &str) -> Option<Vec<Spanned>> {
    // This parse limits the depth, and with it how often the walk below reads a byte.
    serde_json::from_str::<Value>(text).ok()?;
    let mut values = Vec::new();
    let mut unvisited = vec![(String::new(), serde_json::from_str::<&RawValue>(text).ok()?.get())];
    while let Some((pointer, value)) = unvisited.pop() {
        let members = members(value)?;
        let (start, is_leaf) = (value.as_ptr().addr() - text.as_ptr().addr(), members.is_empty());
        unvisited.extend(members.into_iter().map(|(key, member)| (child(&pointer, &key), member.get())));
        values.push(Spanned { pointer, bytes: start..start + value.len(), is_leaf });
    }
    values.sort_by_key(|value| value.bytes.start);
    Some(values)
}

/// The members of a JSON value, each with its key or index.
pub fn members(value: &str) -> Option<Vec<(String, &RawValue)>> {
    Some(if value.starts_with('{') {
        serde_json::from_str::<HashMap<String, &RawValue>>(value).ok()?.into_iter().collect()
    } else if value.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(value).ok()?;
        items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
    } else {
        Vec::new()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_leaf_has_its_pointer_and_its_bytes() {
        let text = r#" {"a/b~": ["森,]", {"n": -1.5}], "": {}, "z": null}"#;
        let values = super::values(text).unwrap();
        let leaves: Vec<_> =
            values.iter().filter(|it| it.is_leaf).map(|it| (&*it.pointer, &text[it.bytes.clone()])).collect();
        assert_eq!(leaves, [("/a~1b~0/0", "\"森,]\""), ("/a~1b~0/1/n", "-1.5"), ("/", "{}"), ("/z", "null")]);
        assert_eq!(values[0].bytes, 1..text.len());
        assert!(super::values("{\"a\": 1").is_none());
    }
}
