//! Reads the text of a file: plain text and, with the feature `readers`, HTML, mail, Word and PDF.
//!
//! This crate is a part of `qwen-run`, which is the one with a stable interface.

#![forbid(unsafe_code)]

mod encoding;
mod error;
#[cfg(feature = "readers")]
mod html;
mod isolation;
#[cfg(feature = "readers")]
mod mail;
#[cfg(feature = "readers")]
pub mod panics;
#[cfg(feature = "readers")]
mod pdf;
#[cfg(feature = "readers")]
pub mod unpacking;
#[cfg(feature = "readers")]
mod word;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use self::encoding::Encoding;
pub use self::encoding::{decoded, is_sound, not_text};
pub use self::error::DocumentError;
use self::error::Result;
pub use self::isolation::{isolate_readers, read_with, serve};

/// The most text in a document, prompt, schema or grammar: some fifty times the longest context.
pub const MAX_TEXT_BYTES: usize = 32 << 20;
/// The largest file. A PDF or a mail may be mostly images.
const MAX_FILE_BYTES: usize = 256 << 20;

/// The text of a file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Document {
    /// A text file keeps its own line ends, so that an offset in this is an offset in the file.
    pub text: String,
    /// What of the file is not in the text, such as a scanned page. Give each to
    /// `Request::unread`, as batches and the command do.
    pub warnings: Vec<String>,
}

/// How a file is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// Plain text.
    Text,
    /// A web page.
    Html,
    /// A mail, with its attachments.
    Mail,
    /// A `.docx` file.
    Word,
    /// A PDF's text layer.
    Pdf,
    /// A document that has no reader, and what to do about that.
    Unreadable(&'static str),
}

impl FileKind {
    /// By the extension of a file's name. Other files are no documents.
    pub fn of(path: &Path) -> Option<Self> {
        Some(match extension(path).as_str() {
            "" | "txt" | "text" | "md" | "markdown" | "rst" | "log" => Self::Text,
            "html" | "htm" | "xhtml" => Self::Html,
            "eml" => Self::Mail,
            "docx" => Self::Word,
            "pdf" => Self::Pdf,
            "jpg" | "jpeg" | "png" | "tif" | "tiff" | "heic" | "webp" | "gif" | "bmp" => {
                Self::Unreadable("is an image, and has no text; run OCR on it first")
            }
            "doc" | "rtf" | "odt" | "pages" => {
                Self::Unreadable("is of a format that is not read; save it as .docx or PDF")
            }
            "msg" => Self::Unreadable("is in Outlook's own format; save it as .eml"),
            _ => return None,
        })
    }
}

/// The extension of a file's name, in lower case.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl Document {
    /// Reads a file as its extension says, or else as plain text. `encoding` is that of plain text and HTML, which are
    /// otherwise UTF-8, or UTF-16 with a byte-order mark.
    pub fn read(path: impl AsRef<Path>, encoding: Option<Encoding>) -> Result<Self> {
        let path = path.as_ref();
        let faulty = |fault| DocumentError::File { name: path.display().to_string(), fault };
        let file = File::open(path).map_err(|error| faulty(format!("cannot be opened: {error}")))?;
        Self::of_kind(FileKind::of(path).unwrap_or(FileKind::Text), file, encoding, &|| false)?.map_err(faulty)
    }

    /// Reads plain text from a stream, which errors call `name`.
    pub fn read_text(bytes: impl Read, name: &str, encoding: Option<Encoding>) -> Result<Self> {
        Self::plain(bytes, encoding).map_err(|fault| DocumentError::File { name: name.into(), fault })
    }

    /// The inner error goes on from the file's name. The outer one is not the file's fault.
    #[doc(hidden)]
    pub fn of_kind(
        kind: FileKind,
        bytes: impl Read,
        encoding: Option<Encoding>,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Result<Self, String>> {
        let bytes = match kind {
            FileKind::Text => return Ok(Self::plain(bytes, encoding)),
            FileKind::Unreadable(fault) => Err(fault.into()),
            FileKind::Html => text(bytes, encoding).map(String::into_bytes),
            FileKind::Mail | FileKind::Word | FileKind::Pdf => limited(bytes, MAX_FILE_BYTES),
        };
        bytes.map_or_else(|fault| Ok(Err(fault)), |bytes| isolation::convert(kind, &bytes, is_cancelled))
    }

    fn plain(bytes: impl Read, encoding: Option<Encoding>) -> Result<Self, String> {
        Ok(Self { text: text(bytes, encoding)?, warnings: Vec::new() })
    }
}

fn text(bytes: impl Read, encoding: Option<Encoding>) -> Result<String, String> {
    let text = String::from_utf8(limited(decoded(bytes, encoding), MAX_TEXT_BYTES)?);
    text.ok().filter(|text| is_sound(text, encoding)).ok_or_else(|| not_text(encoding))
}

fn limited(bytes: impl Read, limit: usize) -> Result<Vec<u8>, String> {
    let mut all = Vec::new();
    bytes.take(limit as u64 + 1).read_to_end(&mut all).map_err(|error| format!("cannot be read: {error}"))?;
    if all.len() > limit { Err(too_large(limit)) } else { Ok(all) }
}

fn too_large(limit: usize) -> String {
    format!("is larger than {} MiB; split it", limit >> 20)
}

fn convert_whole(kind: FileKind, bytes: &[u8]) -> Result<Document, String> {
    let document = convert(kind, bytes, 0)?;
    if document.text.len() > MAX_TEXT_BYTES { Err(too_large(MAX_TEXT_BYTES)) } else { Ok(document) }
}

/// `depth` counts the mails around it.
#[cfg(feature = "readers")]
fn convert(kind: FileKind, bytes: &[u8], depth: usize) -> Result<Document, String> {
    let document = unpacking::guarded(|| match kind {
        FileKind::Html => html::read(bytes),
        FileKind::Mail => mail::read(bytes, depth),
        FileKind::Word => word::read(bytes),
        FileKind::Pdf => pdf::read(bytes),
        FileKind::Text => Document::plain(bytes, None),
        FileKind::Unreadable(fault) => Err(fault.into()),
    })?;
    Ok(Document { text: document.text.replace('\0', "").replace("\r\n", "\n").trim().into(), ..document })
}

#[cfg(not(feature = "readers"))]
fn convert(_: FileKind, _: &[u8], _: usize) -> Result<Document, String> {
    Err("needs a build with the feature `documents`; save it as plain text".into())
}
