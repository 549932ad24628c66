//! From a finished reply to a decision that an application can act on.
//!
//! [`verdict`] checks one attempt against its format and its [`rule`]s, [`retry`] decides whether there is another,
//! [`record`] holds the words in which both are reported, and [`typed`] reads the final answer into a Rust type.

mod record;
mod repair;
mod retry;
mod rule;
mod type_schema;
mod typed;
mod verdict;

pub use record::{Action, Attempt, Check, Failure, FormatId, Status};
pub use retry::Retries;
pub use rule::{Rule, Ruling};
pub use typed::{Decision, Outcome};
pub use verdict::{Formats, Judge};
