//! What the engine knows to be suspect in an answer. Every stage that can lose or force something adds one.

use serde::{Deserialize, Serialize};

/// A reason not to trust an answer. An answer that has one is held for review, unless the option `accept` has its kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Doubt {
    /// The sort of doubt.
    pub kind: DoubtKind,
    /// The JSON pointer of the value that it is about, which is empty for the whole answer.
    pub pointer: String,
    /// The cause and the remedy, in words.
    pub reason: String,
}

/// The sort of a [`Doubt`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DoubtKind {
    /// The model wanted to write something that the schema does not allow, and that has no form which it does.
    Forced,
    /// The model found no value, and the schema requires one.
    Missing,
    /// The model wanted a value that the source does not have, or has only in another row.
    Ungrounded,
    /// The text can be read as another value too, as `04/05/18` can.
    Ambiguous,
    /// The format demands a time zone, and neither the text nor the request gives one.
    TimeZone,
    /// The text does not give this date or time, and the model was not sure of it.
    Guessed,
    /// The answer repeats itself more than the text does.
    Loop,
    /// The parts of a long text disagree.
    Conflict,
    /// Some of the document could not be read.
    Unread,
    /// The value comes from a scan, and OCR is unsure of one of its characters.
    Illegible,
}

impl Doubt {
    /// A doubt about the value at `pointer`.
    #[doc(hidden)]
    pub fn new(kind: DoubtKind, pointer: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { kind, pointer: pointer.into(), reason: reason.into() }
    }
}

/// The reason, after the pointer if there is one.
impl std::fmt::Display for Doubt {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.pointer.is_empty() {
            true => formatter.write_str(&self.reason),
            false => write!(formatter, "at {}, {}", crate::pointer::place(&self.pointer), self.reason),
        }
    }
}

/// The start of a text in quotes, for a reason.
pub fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 60;
    let start: String = text.chars().take(MAX_CHARS).collect();
    format!("{start:?}{}", if start.len() < text.len() { "…" } else { "" })
}
