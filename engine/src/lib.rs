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

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod command;

#[cfg(feature = "batch")]
#[doc(inline)]
pub use qwen_run_batch as batch;
pub use qwen_run_core::{
    Action, Alternative, Answer, Attempt, Cancel, Check, Conflict, Decision, Device, Effort, EmbedRequest, Embeddings,
    Engine, EngineBuilder, Error, Event, Failure, Field, FieldLesson, Finish, FirstAnswer, FormatId, Image, ImageError,
    KvType, Label, Learned, Lesson, LogitBias, Loop, Message, ModelInfo, OnLimit, Options, Outcome, Part, Progress,
    Ranking, Rendered, Request, RerankRequest, Result, Role, Rule, Ruling, Sample, Sampling, SchemaReport, Status,
    Stream, Think, Timings, TokenLogprob, Tool, ToolCall, ToolChoice, Usage,
};
pub use qwen_run_format::{
    Doubt, DoubtKind, Format, FormatError, KeyOrder, Schema, SchemaOptions, Span, Unenforced, Violation,
};
pub use qwen_run_literals::{DateOrder, TimeZone, UnknownZone};
#[cfg(feature = "serve")]
#[doc(inline)]
pub use qwen_run_serve as serve;

/// Reads a file as a person sees it: plain text and, with the feature `documents`, web pages, mail, office files, PDFs,
/// scans and photos.
///
/// ```no_run
/// use qwen_run::document::Document;
///
/// let invoice = Document::read("invoice.pdf", None)?;
/// let old_notes = Document::read("notes.txt", Some("cp932".parse()?))?;
/// # Ok::<(), qwen_run::Error>(())
/// ```
#[cfg(feature = "batch")]
pub mod document {
    pub use qwen_run_documents::{Document, DocumentError, Encoding, Item, Ocr, Page, Place, Reader, isolate_readers};
}

/// Compiles the manual's examples.
#[cfg(all(doctest, feature = "documents", feature = "serve"))]
#[doc = include_str!("../../docs/guide/library.md")]
#[doc = include_str!("../../docs/reference/rust.md")]
mod manual {}
