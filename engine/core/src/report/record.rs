//! The part of an [`Answer`] that says what was checked, what failed, and what was done about it.

use qwen_run_format::{Format, Violation};
use serde::{Deserialize, Serialize};

use crate::report::Answer;

/// The verdict on an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It passed every check, and the engine knows of nothing wrong with it.
    Valid,
    /// It passed every check after a repair by the engine.
    Repaired,
    /// It passed every check on a later attempt, as the model wrote it.
    RetriedValid,
    /// A [doubt](qwen_run_format::Doubt), a rule or a low confidence calls for a person to look at it.
    NeedsHumanReview,
    /// It failed a check.
    Rejected,
    /// The model declined.
    Refusal,
    /// It was cut short.
    Incomplete,
}

/// A fault in one attempt, and what was done about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attempt {
    /// The sort of fault.
    pub failure: Failure,
    /// What was done.
    pub action: Action,
    /// The fault in words.
    pub reason: String,
    /// The text that had the fault, where a retry or the removal of a wrapper has replaced it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
}

/// The sort of fault in an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Failure {
    /// It does not parse.
    Parse,
    /// It breaks the schema, or does not fit the Rust type.
    Schema,
    /// A [`Rule`](crate::options::Rule) did not accept it.
    Rule,
    /// The model declined.
    Refusal,
    /// It was cut short.
    Incomplete,
    /// The source lacks a grounded value.
    Source,
    /// A value's confidence is below [`Options::review_below`](crate::options::Options::review_below).
    Confidence,
    /// It has [`Answer::doubts`].
    Doubt,
}

/// What was done about a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// The engine mended the answer.
    Repair,
    /// The model was told the reason, and answered again.
    Retry,
    /// The answer is held for a person to look at.
    Review,
    /// Nothing more was tried.
    Stop,
    /// The model answered again, this time with thinking.
    Think,
}

/// A check that was made on the final attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Check {
    /// `parse`, `schema`, `source`, `confidence`, `type`, or the name of a rule.
    pub name: String,
    /// Whether it passed. A rule that asks for review has not.
    pub passed: bool,
}

/// Identifies what an answer was held to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FormatId {
    /// The schema's `title`, if it has one.
    pub title: Option<String>,
    /// See [`Format::digest`].
    pub digest: String,
}

impl FormatId {
    pub(crate) fn of(format: &Format) -> Self {
        Self {
            title: format.schema().and_then(|schema| schema.title()).map(str::to_owned),
            digest: format.digest().into(),
        }
    }
}

impl Answer {
    /// The fault that keeps it from being handed on.
    pub fn fault(&self) -> Option<&Attempt> {
        self.attempts.as_ref()?.last().filter(|_| !self.usable)
    }

    pub(crate) fn set_status(&mut self, status: Status) {
        self.status = Some(status);
        self.usable = matches!(status, Status::Valid | Status::Repaired | Status::RetriedValid);
        self.attempts.get_or_insert_default();
    }

    pub(crate) fn note_check(&mut self, name: &str, passed: bool) {
        self.checks.push(Check { name: name.into(), passed });
    }

    /// Records a fault, and the status that follows from it.
    pub(crate) fn note_fault(&mut self, failure: Failure, action: Action, reason: impl Into<String>) -> &mut Attempt {
        self.set_status(match (action, failure) {
            (Action::Repair, _) => Status::Repaired,
            (Action::Review, _) => Status::NeedsHumanReview,
            (_, Failure::Refusal) => Status::Refusal,
            (_, Failure::Incomplete) => Status::Incomplete,
            _ => Status::Rejected,
        });
        self.attempts.get_or_insert_default().push_mut(Attempt {
            failure,
            action,
            reason: reason.into(),
            content: None,
        })
    }

    pub(crate) fn note_violation(&mut self, violation: Violation) {
        let failure = match violation {
            Violation::Parse(_) => Failure::Parse,
            Violation::Source(_) => Failure::Source,
            _ => Failure::Schema,
        };
        self.note_fault(failure, Action::Stop, violation.to_string());
    }
}
