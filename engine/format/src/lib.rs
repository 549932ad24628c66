//! What an answer must look like, and the masks that hold a model to it. It knows a model only by its tokens' bytes.
//!
//! [`constraint`] follows a grammar token by token. [`schema`] compiles JSON Schema to such a grammar, [`ground`]
//! narrows that to a source text, and [`call`] wraps it as a tool call. [`Format`] gives them all one type.
//!
//! This crate is a part of `qwen-run`, which is the one with a stable interface.

#![forbid(unsafe_code)]

pub mod call;
pub mod constraint;
pub mod doubt;
pub mod edit;
pub mod ground;
pub mod jq;
pub mod pointer;
pub mod schema;

mod format;
mod order;

pub use constraint::FormatError;
pub use doubt::{Doubt, DoubtKind};
pub use format::{Format, Violation};
pub use ground::Span;
pub use order::KeyOrder;
pub use schema::{Schema, SchemaOptions, Unenforced};
