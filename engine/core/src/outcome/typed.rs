//! Answers as Rust values.

use serde::de::DeserializeOwned;

use super::{repair, verdict};
use crate::options::rule::{TYPE_CHECK, read};
use crate::report::{Answer, Failure, Finish, Status};

/// What became of a request for a `T`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome<T> {
    /// It passed every check, and may be handed on.
    Accepted(T),
    /// It is well formed, but a doubt, a rule or a low confidence calls for a person to look at it.
    #[non_exhaustive]
    Review {
        /// What the model answered.
        value: T,
        /// Why.
        reason: String,
    },
    /// Its last attempt failed a check.
    #[non_exhaustive]
    Rejected {
        /// Whether it does not parse, breaks the schema or a rule, or has a value that the source lacks.
        failure: Failure,
        /// The fault in words.
        reason: String,
    },
    /// The model declined, for this reason.
    Refused(String),
    /// It was cut short or cancelled, as this says.
    Incomplete(String),
}

/// An outcome, and the record of how it came about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decision<T> {
    /// What to act on.
    pub outcome: Outcome<T>,
    /// What to store. It serializes as the command's report.
    pub answer: Answer,
}

impl Answer {
    /// Reads the content as JSON into a `T`, and updates the record with the result.
    ///
    /// A code fence or prose around one JSON value is taken off first, which makes the answer [`Status::Repaired`].
    /// A cut answer or a refusal is never read.
    pub fn parse<T: DeserializeOwned>(mut self) -> Decision<T> {
        if self.finish == Finish::Cancelled && self.status.is_none() {
            verdict::note_cancelled(&mut self);
        } else if self.finish == Finish::Length && self.usable {
            verdict::note_cut(&mut self);
        } else if self.usable {
            self.set_status(self.status.unwrap_or(Status::Valid));
            repair::unwrap_json(&mut self);
        }
        // A held answer may lack a value that its type needs, and stays held.
        let lacks_value =
            self.fault().is_some_and(|it| it.failure == Failure::Source) && read::<T>(&self.content).is_err();
        let is_held = self.status == Some(Status::NeedsHumanReview) && !lacks_value;
        let value = (self.usable || is_held).then(|| self.read()).flatten();
        let outcome = match (value, self.fault().map(|fault| (fault.failure, fault.reason.clone()))) {
            (Some(value), None) => Outcome::Accepted(value),
            (Some(value), Some((_, reason))) => Outcome::Review { value, reason },
            (None, Some((Failure::Refusal, reason))) => Outcome::Refused(reason),
            (None, Some((Failure::Incomplete, reason))) => Outcome::Incomplete(reason),
            (None, Some((failure, reason))) => Outcome::Rejected { failure, reason },
            (None, None) => Outcome::Incomplete("the answer is marked as not usable".into()),
        };
        Decision { outcome, answer: self }
    }

    fn read<T: DeserializeOwned>(&mut self) -> Option<T> {
        let value = read(&self.content);
        if value.is_err() || !self.checks.iter().any(|check| check.name == TYPE_CHECK) {
            self.note_check(TYPE_CHECK, value.is_ok());
        }
        value.map_err(|violation| self.note_violation(violation)).ok()
    }
}
