//! Reads a file as a person sees it: plain text and, with the feature `readers`, web pages, mail, office files, PDFs,
//! scans and photos.
//!
//! This crate is a part of `qwen-run`, which is the one with a stable interface.

#![forbid(unsafe_code)]

// A `reader` hands a `job` to a process of its own (`isolation`), where `convert` chooses among the formats. Those that
// have paragraphs and tables write them to a `flow`. `pdf` and `ocr` find words with places, which `layout` puts in order.
mod document;
mod encoding;
mod error;
mod isolation;
mod job;
mod kind;
mod ocr_files;
pub mod pixels;
mod reader;
mod source;

#[cfg(feature = "readers")]
mod archive;
#[cfg(feature = "readers")]
mod convert;
#[cfg(feature = "readers")]
mod flow;
#[cfg(feature = "readers")]
mod html;
#[cfg(feature = "readers")]
mod layout;
#[cfg(feature = "readers")]
mod mail;
#[cfg(feature = "readers")]
mod numerals;
#[cfg(feature = "readers")]
mod ocr;
#[cfg(feature = "readers")]
mod office;
#[cfg(feature = "readers")]
mod package;
#[cfg(feature = "readers")]
pub mod panics;
#[cfg(feature = "readers")]
mod pdf;
#[cfg(feature = "readers")]
mod picture;
#[cfg(feature = "readers")]
mod symbols;
#[cfg(feature = "readers")]
pub mod unpacking;
#[cfg(feature = "readers")]
mod word;
#[cfg(feature = "readers")]
mod xml;

pub use self::document::{Document, Item, Page, Place};
pub use self::encoding::{Encoding, decoded, is_sound, not_text};
pub use self::error::DocumentError;
pub use self::isolation::{isolate_readers, read_with, serve};
pub use self::job::{Drawing, Ocr};
pub use self::kind::{FileKind, extension, is_hidden};
pub use self::reader::Reader;
pub use self::source::Source;

/// The most text in a document, prompt, schema or grammar: some fifty times the longest context.
pub const MAX_TEXT_BYTES: usize = 32 << 20;
/// The largest file. A PDF or a mail may be mostly images.
const MAX_FILE_BYTES: usize = 256 << 20;
