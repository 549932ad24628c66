//! What happens on the caller's thread.
//!
//! A [`request`] is rendered as a [`prompt`], and [`prepare`] makes a job of it. Its [`stream`] has the reply judged, and
//! may [`retry`] it. A long text is [`split`] into several requests, and [`many`] keeps the engine busy with a row of them.
//! [`learn`] tries the model on labelled records. [`embed`] and [`rerank`] run [`readouts`] in place of replies.

mod answer;
mod calls;
mod embed;
mod extract;
mod history;
mod images;
mod learn;
mod many;
mod prepare;
mod prompt;
mod readouts;
mod request;
mod rerank;
mod retry;
mod split;
mod stream;

pub use embed::{EmbedRequest, Embeddings};
pub use learn::Trials;
pub use request::{Rendered, Request};
pub use rerank::{Ranking, RerankRequest};
pub use stream::{Event, Stream};
