//! Learns from labelled records where each value of an answer stands, and how far to trust the model.
//!
//! This crate is a part of `qwen-run`, which is the one with a stable interface. It runs no model.

#![forbid(unsafe_code)]

// A `label`'s texts become `tokens` with `features`. Each `field` of the answers has `candidates` among those, which a
// `ranker` scores. Each value that the model wrote is a `slot`, in which the `blend` weighs it against the best
// candidates. A `study` fits all that by cross-validation, and gives a `lesson`. What is `learned` makes a `guess` at each
// new record, and a `revision` of the model's answer. Categories are no copies, and are shown their `neighbours`.
// `lookalikes` needs no labels: it learns from the items that the model has found in a long text.
mod blend;
mod candidates;
pub mod compare;
mod features;
mod field;
mod guess;
mod label;
mod learned;
mod lesson;
mod lookalikes;
mod neighbours;
mod ranker;
mod revision;
mod slot;
mod study;
#[cfg(test)]
mod tests;
mod tokens;

pub use guess::{Guess, UNREAD_SHARE};
pub use label::{FirstAnswer, Label, Record, WordBox};
pub use learned::Learned;
pub use lesson::{FieldLesson, Lesson};
pub use lookalikes::Passages;
pub use revision::Revision;
pub use study::{MAX_LABELS, Study, Task};
