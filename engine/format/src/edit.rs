//! Takes values out of a JSON text or replaces them, and leaves the rest as it was written.

use std::collections::HashMap;

use crate::pointer::{self, child, parent};

/// What becomes of one value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Takes an item or a member out, with its comma.
    Remove,
    /// Puts this JSON in its place.
    Replace(String),
}

/// A JSON text after its edits.
pub struct Edited {
    /// All else keeps its spelling.
    pub text: String,
    /// For each edited value, and each item that has moved up: its new key, unless it has gone.
    keys: HashMap<String, Option<String>>,
}

impl Edited {
    /// `edits` are by pointer. A text that is not JSON stays as it is.
    pub fn new(text: &str, edits: &HashMap<String, Edit>) -> Self {
        let mut edited = Self { text: String::new(), keys: HashMap::new() };
        if edits.is_empty() {
            edited.text = text.into();
        } else {
            edited.write(text.trim(), "", edits);
        }
        edited
    }

    /// Where the value that had `pointer` is now, unless it was taken out or replaced.
    pub fn moved(&self, pointer: &str) -> Option<String> {
        let Some(holder) = parent(pointer) else { return Some(String::new()) };
        let key = self.keys.get(pointer).map_or(Some(&pointer[holder.len() + 1..]), Option::as_deref)?;
        Some(format!("{}/{key}", self.moved(holder)?))
    }

    fn write(&mut self, json: &str, at: &str, edits: &HashMap<String, Edit>) {
        let mut members = pointer::members(json).unwrap_or_default();
        members.sort_by_key(|(_, member)| member.get().as_ptr());
        let Some(first) = json.get(1..).filter(|_| !members.is_empty()) else { return self.text += json };
        self.text += &json[..1];
        let (mut end, mut kept) = (1, 0);
        for (index, (key, member)) in members.into_iter().enumerate() {
            let (at, start) = (child(at, &key), member.get().as_ptr().addr() - json.as_ptr().addr());
            // The comma, the blanks and the key before the value.
            let lead = &json[std::mem::replace(&mut end, start + member.get().len())..start];
            let edit = edits.get(&at);
            if edit.is_some() || (json.starts_with('[') && kept != index) {
                self.keys.insert(at.clone(), edit.is_none().then(|| kept.to_string()));
            }
            if edit == Some(&Edit::Remove) {
                continue;
            }
            if kept == 0 {
                self.text += &first[..first.len() - first.trim_start().len()];
            }
            self.text += if kept == 0 { lead.trim_start().trim_start_matches(',').trim_start() } else { lead };
            kept += 1;
            match edit {
                Some(Edit::Replace(other)) => self.text += other,
                _ => self.write(member.get(), &at, edits),
            }
        }
        self.text += if kept == 0 { json[end..].trim_start() } else { &json[end..] };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spacing_stays_and_later_items_move_up() {
        let text = "{\n  \"a\": null,\n  \"b\": [null, {\"c\": 1.50, \"d\": null}, 2],\n  \"e\": {\n \"f\": null\n },\n  \"g\": null\n}";
        let removed = ["/a", "/b/0", "/b/1/d", "/e/f"].map(|pointer| (pointer.to_owned(), Edit::Remove));
        let edited =
            Edited::new(text, &removed.into_iter().chain([("/g".into(), Edit::Replace("1".into()))]).collect());
        assert_eq!(edited.text, "{\n  \"b\": [{\"c\": 1.50}, 2],\n  \"e\": {},\n  \"g\": 1\n}");
        let moved = ["/a", "/b/1/c", "/b/1/d", "/b/2", "/e", "/g", ""].map(|pointer| edited.moved(pointer));
        assert_eq!(
            moved.each_ref().map(Option::as_deref),
            [None, Some("/b/0/c"), None, Some("/b/1"), Some("/e"), None, Some("")]
        );
    }
}
