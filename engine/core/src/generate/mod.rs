//! Generation: from a prepared prompt to thinking and an answer, for many requests at once.
//!
//! [`scheduler`] is the loop. [`admission`] decides which jobs run within the [`memory`], and [`rows`] shares a step
//! among them. [`job`] is one request's part in a step, and [`guide`] says what may come next.
//! A [`reply`] takes the sampled tokens, with a [`search`] over whole values and a check for [`loops`].

mod admission;
mod draft;
mod embedder;
mod guide;
mod job;
mod logprobs;
mod loops;
mod memory;
mod penalties;
mod reply;
mod rows;
mod salt;
mod sampling;
mod scheduler;
mod search;
mod snapshots;
mod text;
mod transcript;
mod untagged;
mod vocabulary;

pub use draft::{DraftModel, Network, Predictor, Smaller};
pub use embedder::{EmbedJob, Embedder};
pub use guide::{Calls, Guide, Limits, Phase, Scoring};
pub use job::{Job, JobOptions};
pub use reply::{Basis, Decoding, Reply};
pub use salt::Salt;
pub use scheduler::Scheduler;
pub use transcript::{Generated, Transcript, Update};
pub use untagged::Untagged;
pub use vocabulary::{Tags, Vocabulary, grammars};
