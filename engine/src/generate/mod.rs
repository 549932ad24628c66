//! Generation: from a prepared prompt to thinking and an answer, for many requests at once.
//!
//! [`scheduler`] is the loop, [`job`] is one request's part in a step, and [`guide`] says what may come next.

mod draft;
mod guide;
mod job;
mod logprobs;
mod prefixes;
mod scheduler;
mod text;
mod transcript;
mod vocabulary;

pub use guide::{Calls, Guide, Limits, Phase};
pub use job::{Job, Order};
pub use scheduler::Scheduler;
pub use transcript::{Generated, Transcript, Update};
pub use vocabulary::Vocabulary;
