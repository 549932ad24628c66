//! Generation: from a prepared prompt to thinking and an answer, for many requests at once.
//!
//! [`scheduler`] is the loop. [`admission`] decides which jobs run within the [`memory`], and [`rows`] shares a step
//! among them. A [`job`] reads its tokens for a [`readout`], or for a [`writer`], whose [`guide`] says what may come
//! next. A [`reply`] takes the sampled tokens, with a [`search`] over whole values and a check for [`loops`].
//! Between steps, [`look`] turns images into rows.

mod admission;
mod draft;
mod guide;
mod job;
mod logprobs;
mod look;
mod loops;
mod memory;
mod penalties;
mod readout;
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
mod writer;

pub use draft::{DraftModel, Network, Predictor, Smaller};
pub use guide::{Calls, Guide, Phase, Scoring, TokenLimits};
pub use job::{Goal, Job};
pub use look::{Eye, View};
pub use memory::CacheMemory;
pub use readout::{Readout, Wanted};
pub use reply::{Basis, Decoding, Reply};
pub use salt::Salt;
pub use scheduler::Scheduler;
pub use transcript::{Generated, Transcript, Update};
pub use untagged::Untagged;
pub use vocabulary::{Tags, Vocabulary, grammars};
pub use writer::{Writer, WriterOptions};
