//! Runs Qwen3 on CPU, Vulkan and CUDA. The model thinks freely, then its answer is held to a format.
//!
//! ```no_run
//! use qwen_run::{Engine, Schema};
//! use serde_json::json;
//!
//! let engine = Engine::load("qwen3:1.7b")?;
//! let schema = Schema::new(json!({
//!     "type": "object",
//!     "properties": { "name": { "type": "string" }, "yen": { "type": "integer" } },
//!     "required": ["name", "yen"],
//! }))?;
//! let answer = engine.ask("森さんは傘を3,960円で買った。").format(schema).think_budget(256).run()?;
//! if answer.usable {
//!     println!("{}", answer.content);
//! }
//! # Ok::<(), qwen_run::Error>(())
//! ```
//!
//! The library never prints, exits or panics on input, and needs no async runtime.

#![forbid(unsafe_code)]

#[cfg(feature = "batch")]
pub mod batch;
mod cancel;
mod card;
mod check;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod command;
mod device;
mod embed;
mod engine;
mod error;
mod generate;
mod json;
mod load;
mod outcome;
mod prepare;
mod prompt;
mod request;
mod sampling;
#[cfg(feature = "serve")]
pub mod serve;
mod split;
mod stream;

pub use cancel::Cancel;
pub use check::{Sample, SchemaReport};
pub use device::Device;
pub use embed::{EmbedRequest, Embeddings};
pub use engine::{Engine, ModelInfo};
pub use error::{Error, Result};
pub use generate::{Alternative, Finish, Loop, Part, Timings, TokenLogprob, Usage};
pub use load::EngineBuilder;
pub use outcome::{Action, Answer, Attempt, Check, Decision, Failure, Field, FormatId, Outcome, Rule, Ruling, Status};
pub use qwen_run_format::{
    Doubt, DoubtKind, Format, FormatError, KeyOrder, Schema, SchemaOptions, Span, Unenforced, Violation,
};
pub use qwen_run_kernels::KvType;
pub use qwen_run_literals::{DateOrder, TimeZone, UnknownZone};
pub use qwen_run_models::{Message, Progress, Role, ToolCall};
pub use request::{Effort, LogitBias, OnLimit, Options, Rendered, Request, Think, Tool, ToolChoice};
pub use sampling::Sampling;
pub use split::Conflict;
pub use stream::{Event, Stream};

/// Reads the text of a file.
#[cfg(feature = "batch")]
pub mod document {
    pub use qwen_run_documents::{Document, DocumentError, Encoding, isolate_readers, read_with, serve};
}

/// What the `qwen-run` command and the benchmarks need beyond the library. It may change in any release.
#[doc(hidden)]
pub mod internals {
    pub use crate::generate::grammars;

    /// Reading JSON as other languages write it.
    pub mod json {
        pub use crate::json::parse;
    }

    /// Describing models.
    pub mod card {
        pub use crate::card::{ModelCard, capabilities, parameters, placement};
    }

    /// The options, for code that handles all of them alike.
    pub mod options {
        pub use crate::request::{DECLARATIONS, Declaration, Kind};
    }

    /// Finding and choosing devices.
    pub mod device {
        pub use crate::device::{GPU_FAMILIES, Placed, Store, find, place};
    }
}
