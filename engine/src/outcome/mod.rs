//! From a finished reply to a decision that an application can act on.
//!
//! [`verdict`] checks one attempt against its format, its source, its [`rule`]s and its [`confidence`], and [`retry`]
//! decides whether there is another. The [`answer`] reports both in the words of [`record`], and
//! [`typed`] reads the final answer into a Rust type.

mod answer;
mod confidence;
mod record;
mod repair;
mod repeats;
mod retry;
mod rule;
mod typed;
mod unsure;
mod verdict;

pub use answer::Answer;
pub use confidence::Field;
pub use record::{Action, Attempt, Check, Failure, FormatId, Status};
pub use retry::Retries;
pub use rule::{Rule, Ruling};
pub use typed::{Decision, Outcome};
pub use verdict::Judge;
