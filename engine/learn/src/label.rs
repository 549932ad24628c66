//! What is learned from.

use std::collections::BTreeMap;
use std::ops::Range;

use qwen_run_documents::Document;
use qwen_run_format::Doubt;
use qwen_run_format::ground::Named;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::tokens::Key;

/// A text and its right answer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Label {
    /// What warnings call it. Without one it goes by its number.
    pub id: Option<String>,
    /// The right answer.
    pub answer: Value,
    #[doc(hidden)]
    pub record: Record,
    /// The whole message that asks about it, if that is more than the request's own and the text.
    #[doc(hidden)]
    pub prompt: Option<String>,
    /// What the model answers to it, if that is known.
    #[doc(hidden)]
    pub first: Option<FirstAnswer>,
}

impl Label {
    /// A text and its right answer.
    pub fn new(text: impl Into<String>, answer: Value) -> Self {
        Self::of_record(Record { texts: vec![(None, text.into())], boxes: Vec::new() }, answer)
    }

    /// The same for a document, of which the places of the words are learned too.
    pub fn of_document(document: &Document, answer: Value) -> Self {
        Self::of_record(Record { texts: vec![(None, document.text.clone())], boxes: WordBox::all(document, 0) }, answer)
    }

    #[doc(hidden)]
    pub fn of_record(record: Record, answer: Value) -> Self {
        Self { id: None, answer, record, prompt: None, first: None }
    }
}

/// The texts that an answer is about.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// As grounding has them.
    pub texts: Vec<Named>,
    /// In the order of the texts.
    pub boxes: Vec<WordBox>,
}

impl Record {
    /// The same for records that differ only in their blanks.
    pub(crate) fn key(&self) -> Key {
        self.texts.iter().fold(Key::EMPTY, |key, (_, text)| key.and(text))
    }

    /// Whether it has no text to learn from.
    pub fn is_blank(&self) -> bool {
        self.texts.iter().all(|(_, text)| text.trim().is_empty())
    }

    /// The length of its texts.
    pub fn bytes(&self) -> usize {
        self.texts.iter().map(|(_, text)| text.len()).sum()
    }
}

/// Where a word stands on its page.
#[derive(Clone, Debug)]
pub struct WordBox {
    /// The index of its text.
    pub text: usize,
    /// Its code points there.
    pub chars: Range<usize>,
    /// From 1.
    pub page: usize,
    /// Its left, top, right and bottom, as shares of the upright page.
    pub bounds: [f32; 4],
}

impl WordBox {
    /// Those of a document that is the text of this index.
    pub fn all(document: &Document, text: usize) -> Vec<Self> {
        document
            .items
            .iter()
            .map(|it| Self { text, chars: it.start..it.end, page: it.page, bounds: document.upright(it) })
            .collect()
    }
}

/// What the model itself answered, before anything that was learned had a say.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FirstAnswer {
    /// The answer.
    pub content: String,
    /// The model's confidence in each value, by JSON pointer.
    pub confidence: BTreeMap<String, f32>,
    /// What was suspect in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<Doubt>,
}

impl FirstAnswer {
    #[doc(hidden)]
    pub fn new(content: String, confidence: BTreeMap<String, f32>, doubts: Vec<Doubt>) -> Self {
        Self { content, confidence, doubts }
    }
}
