//! Says how much of a JSON answer can be streamed, when nulls may yet be taken out of it.

use serde_json::Value;

use super::Schema;
use crate::constraint::scanner::{Place, Scanner};

/// The start of an answer that is final: all up to its latest value, unless a null that must go came before.
pub struct Steady {
    schema: Schema,
    scanner: Scanner,
    /// The bytes that have been given out.
    given: usize,
    has_stopped: bool,
}

impl Steady {
    /// For an answer that is held to `schema`.
    pub fn new(schema: Schema) -> Self {
        Self { schema, scanner: Scanner::new(Place::BeforeValue), given: 0, has_stopped: false }
    }

    /// Takes more of the answer, and gives what has become final.
    pub fn push(&mut self, text: &str) -> String {
        let mut end = self.given;
        for byte in text.bytes() {
            let before = self.scanner.place();
            self.scanner.push(byte);
            if before == Place::BeforeValue && byte == b'n' && !self.has_stopped {
                self.has_stopped = !self.schema.slot(&self.scanner.pointer(), &Value::Null).always_fits;
            }
            let is_in_value = |place| matches!(place, Place::InString(_) | Place::InScalar | Place::Prose);
            if !self.has_stopped && (is_in_value(self.scanner.place()) || matches!(before, Place::InString(_))) {
                end = self.scanner.text().len();
            }
        }
        String::from_utf8_lossy(&self.scanner.text()[std::mem::replace(&mut self.given, end)..end]).into_owned()
    }

    /// What is left of the final `content`.
    pub fn rest<'a>(&self, content: &'a str) -> &'a str {
        content.get(self.given..).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_pieces_add_up_to_the_answer_without_its_nulls() {
        let text = json!({"type": "string"});
        let schema = json!({"properties": {"a": {"type": ["string", "null"]}, "b": text, "c": {"properties": {"d": text}}, "e": text}});
        let schema = Schema::new(schema).unwrap();
        for (answer, early) in [
            (r#"{"a": null, "b": "森", "c": {"d": null}, "e": "x"}"#, r#"{"a": null, "b": "森""#),
            (r#"{"b": null, "e": "x"}"#, ""),
            (r#"{"b": "x", "c": {"d": "y"}}"#, r#"{"b": "x", "c": {"d": "y""#),
        ] {
            let (mut steady, content) = (Steady::new(schema.clone()), schema.settle(answer, false).edited.text);
            let pieces: String = answer.chars().map(|c| steady.push(&c.to_string())).collect();
            assert_eq!((pieces.as_str(), format!("{pieces}{}", steady.rest(&content))), (early, content));
        }
    }
}
