//! From a finished reply to a decision that an application can act on.
//!
//! [`verdict`] checks one attempt against its format, its source, its rules and its [`confidence`]. What was
//! [`learned`] may revise it first. [`unsure`] says
//! whether it is worth a thought, and [`typed`] reads the final answer into a Rust type.

mod confidence;
mod learned;
mod places;
mod repair;
mod repeats;
mod typed;
pub mod unsure;
mod verdict;

pub use typed::{Decision, Outcome};
pub use verdict::{Formats, Judge};
