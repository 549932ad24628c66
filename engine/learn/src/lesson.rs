//! What learning has come to, for a person to read.

use serde::Serialize;

/// What was learned, and how much that is worth by cross-validation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Lesson {
    /// The labels that were learned from.
    pub labels: usize,
    /// Each field that can be learned, in the order of the labels' answers.
    pub fields: Vec<FieldLesson>,
    /// Whether each prompt begins with the nearest labelled records.
    pub shows_examples: bool,
    /// Names the labels that their texts lack, that contradict each other, or that break the schema.
    pub warnings: Vec<String>,
    /// Identifies the labels.
    pub digest: String,
}

/// How often one field is right, on labels that the ranker in question had not seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FieldLesson {
    /// Its JSON pointer, with `*` for any item of a list.
    pub pointer: String,
    /// The labels on which the model was tried.
    pub records: usize,
    /// Those of them in which the model alone has the field right, in every item.
    pub right_without: usize,
    /// The same with what was learned.
    pub right_with: usize,
    /// Whether that is used. If not, the model's values stand, and only their confidence is fitted.
    pub is_used: bool,
}
