//! Requests as JSON: the bodies of other engines' APIs, for the server and for batches, and our own form for the bindings.

pub mod chat;
pub mod content;
mod error;
mod field;
pub mod json;
pub mod messages;
mod native;
mod params;

pub use error::WireError;
pub use field::BodyField;
pub use native::apply_settings;
pub use params::{Demands, Groups, Params, ReplyDefaults, Thinking};
