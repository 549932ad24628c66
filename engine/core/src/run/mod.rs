//! What happens on the caller's thread.
//!
//! A [`request`] is rendered as a [`prompt`], and [`prepare`] makes a job of it. Its [`stream`] has the reply judged, and
//! may [`retry`] it. A long text is [`split`] into several requests, and [`many`] keeps the engine busy with a row of them.

mod answer;
mod calls;
mod embed;
mod extract;
mod history;
mod many;
mod prepare;
mod prompt;
mod request;
mod retry;
mod split;
mod stream;

pub use embed::{EmbedRequest, Embeddings};
pub use request::{Rendered, Request};
pub use stream::{Event, Stream};
