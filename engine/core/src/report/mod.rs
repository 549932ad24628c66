//! What a request gives back. This is plain data, which every other module may fill in or read.

mod answer;
mod record;
mod reply;
mod sampling;

pub(crate) use answer::describe_loop;
pub use answer::{Answer, Conflict, Field};
pub use record::{Action, Attempt, Check, Failure, FormatId, Status};
pub(crate) use reply::CONFIDENCE_ALTERNATIVES;
pub use reply::{Alternative, Finish, Loop, Part, Timings, TokenLogprob, Usage};
pub use sampling::Sampling;
