//! Reads a batch's input as rows of named fields, one at a time.

mod array;
#[cfg(feature = "documents")]
mod cells;
mod delimited;
pub mod fields;
pub mod folder;
mod misreads;
pub mod openai;
#[cfg(feature = "documents")]
mod parquet;
#[cfg(feature = "documents")]
mod workbook;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use qwen_run_core::{Cancel, Image};
use qwen_run_documents::{self as documents, Document, Encoding, FileKind, Reader};

use self::array::Array;
use self::delimited::Delimited;
use self::fields::Fields;
use self::folder::Folder;
use super::output::Readers;
use crate::error::{BatchError, Result};

/// The most bytes in one record.
const MAX_ROW_BYTES: u64 = 32 << 20;
/// A table's header is looked for in this much of the file, and in this many rows.
const HEAD_BYTES: u64 = 256 << 10;
const HEAD_ROWS: usize = 20;

/// How a batch's input is split into records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum InputFormat {
    /// One JSON object a line, or objects one after another as `jq` prints them. Each may be a request in OpenAI's batch format.
    Jsonl,
    /// A table with a header, separated by commas, semicolons, tabs or bars.
    Csv,
    /// One record a line, whose field is `text`.
    Lines,
    /// A JSON array of objects, or of strings whose field is `text`.
    Json,
    /// A sheet of an Excel or OpenDocument workbook, with a header. It needs the feature `documents`.
    Xlsx,
    /// A Parquet file. It needs the feature `documents`.
    Parquet,
    /// Each [document](qwen_run_documents) in a folder, or one document. Its `id` is its path, and its field is `text`.
    Documents,
}

/// One row of the input.
#[derive(Default)]
pub struct Row {
    /// As many as could be read.
    pub fields: Fields,
    /// What is wrong with it.
    pub fault: Option<String>,
    /// Why it is no record, although its fields could be read. It keeps its prompt, so that an answer which an earlier
    /// release gave it still resumes.
    pub misread: Option<String>,
    /// What it leaves out of its file, or may have misread.
    pub warnings: Vec<String>,
    /// The document that it is.
    pub file: Option<PathBuf>,
    /// Unless that is plain text, the digest of its bytes.
    pub file_digest: Option<String>,
    /// The same document, if it has been read and has pages.
    pub document: Option<Arc<Document>>,
    /// The image that it is, if the template shows it.
    pub image: Option<Image>,
    /// The fields as a sheet shows them, which a prompt takes in their place.
    pub shown: Option<Fields>,
    /// The fields as the first journals hashed them, where that is neither.
    pub as_stored: Option<Fields>,
}

/// Whether a document is to be read.
#[derive(Clone, Copy)]
pub enum Depth<'a> {
    Text,
    /// Its id alone.
    Name,
    /// Its id alone if this is the digest of its file, and otherwise its text.
    Unless(&'a str),
}

impl Row {
    fn new(fields: Fields) -> Self {
        Self { fields, ..Self::default() }
    }

    fn faulty(fault: String) -> Self {
        Self { fault: Some(fault), ..Self::default() }
    }
}

/// The rows of a file that are not empty.
pub trait Rows: Send {
    /// An error is a fault of the whole file.
    fn next(&mut self) -> Result<Option<Row>>;

    /// The same, for a folder whose documents need not all be read.
    fn next_to(&mut self, _: Depth) -> Result<Option<Row>> {
        self.next()
    }

    /// Replaces the reader of documents.
    fn read_with(&mut self, _: Reader) {}
}

/// What is wanted of an input.
#[derive(Default)]
pub struct Wanted<'a> {
    pub format: Option<InputFormat>,
    pub encoding: Option<Encoding>,
    pub sheet: Option<&'a str>,
    /// What a table's header must have.
    pub columns: Vec<&'a str>,
    /// The name of the field of a record that is only a text.
    pub text_field: &'static str,
    /// Whether the template shows images.
    pub shows: bool,
    /// The batch's own files, which are no documents even if they lie in its folder.
    pub outputs: &'a [PathBuf],
    /// The ids of the documents that come before the others.
    pub first: &'a [String],
    /// Stops the reading of a document.
    pub cancel: Cancel,
    pub reader: Reader,
}

/// An open input.
pub struct Input {
    pub rows: Box<dyn Rows>,
    pub format: InputFormat,
    /// How many rows of a title stood above a table's header.
    pub title_rows: usize,
    /// Who may read all the documents of a folder.
    pub readers: Readers,
    pub warnings: Vec<String>,
}

/// A text file as UTF-8, whose start has been read.
struct TextFile {
    name: String,
    head: Vec<u8>,
    rest: Box<dyn Read + Send>,
}

impl Input {
    /// Opens `path`, or stdin for `-`.
    pub fn open(path: &Path, wanted: &Wanted) -> Result<Self> {
        let name = path.display().to_string();
        let format = wanted.format.map_or_else(|| format_by_name(path), |format| Ok(Some(format)))?;
        if wanted.sheet.is_some() && format != Some(InputFormat::Xlsx) {
            return Err(BatchError::Options(format!("{name} is no workbook, so it has no sheets; leave out --sheet")));
        }
        match format {
            Some(InputFormat::Documents) => Folder::open(path, wanted),
            #[cfg(feature = "documents")]
            Some(InputFormat::Xlsx) => workbook::open(path, wanted),
            #[cfg(feature = "documents")]
            Some(InputFormat::Parquet) => parquet::open(path, wanted),
            #[cfg(not(feature = "documents"))]
            Some(InputFormat::Xlsx | InputFormat::Parquet) => {
                Err(BatchError::Input(format!("{name} needs a build with the feature `documents`; save it as CSV")))
            }
            _ => Self::open_text(path, name, format, wanted),
        }
    }

    fn open_text(path: &Path, name: String, format: Option<InputFormat>, wanted: &Wanted) -> Result<Self> {
        let unreadable = |error: io::Error| BatchError::Input(format!("cannot read {name}: {error}"));
        let file: Box<dyn Read + Send> =
            if name == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).map_err(unreadable)?) };
        let (mut rest, mut head) = (Box::new(documents::decoded(file, wanted.encoding)), Vec::new());
        rest.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(unreadable)?;
        let format = format.unwrap_or_else(|| format_by_start(path, &head));
        let is_one_json_text = format == InputFormat::Json || format == InputFormat::Jsonl && ignores_lines(&head);
        let file = TextFile { name, head, rest };
        if is_one_json_text {
            return Ok(Self::new(Array::open(file, wanted)?, format));
        }
        let rows = Delimited::open(file, format, wanted)?;
        Ok(Self { title_rows: rows.title_rows, ..Self::new(rows, format) })
    }

    fn new(rows: impl Rows + 'static, format: InputFormat) -> Self {
        Self { rows: Box::new(rows), format, title_rows: 0, readers: Readers::All, warnings: Vec::new() }
    }
}

fn format_by_name(path: &Path) -> Result<Option<InputFormat>> {
    Ok(Some(match documents::extension(path).as_str() {
        _ if path.is_dir() => InputFormat::Documents,
        "xlsx" | "xlsm" | "xls" | "xlsb" | "ods" => InputFormat::Xlsx,
        "parquet" => InputFormat::Parquet,
        "csv" | "tsv" => InputFormat::Csv,
        "numbers" => {
            return Err(BatchError::Input(format!(
                "{} is a workbook that is not read; save it as .xlsx",
                path.display()
            )));
        }
        _ if FileKind::of(path).is_some_and(|kind| kind != FileKind::Text) => InputFormat::Documents,
        _ => return Ok(None),
    }))
}

/// Whether a file begins with an object that has several lines, or that shares its line with the next.
fn ignores_lines(head: &[u8]) -> bool {
    let line_end = |text: &[u8]| text.iter().position(|byte| b"\r\n".contains(byte)).unwrap_or(text.len());
    let head = head.trim_ascii_start();
    let mut values = serde_json::Deserializer::from_slice(head).into_iter::<serde::de::IgnoredAny>();
    match (values.next(), head.split_at(values.byte_offset())) {
        _ if !head.starts_with(b"{") => false,
        (Some(Ok(_)), (first, rest)) => {
            line_end(first) < first.len() || rest[..line_end(rest)].trim_ascii().starts_with(b"{")
        }
        _ => head[..line_end(head)].trim_ascii() == b"{",
    }
}

fn format_by_start(path: &Path, head: &[u8]) -> InputFormat {
    let is_json = matches!(documents::extension(path).as_str(), "jsonl" | "ndjson" | "json");
    match head.trim_ascii_start() {
        // A plain line may begin with a bracket too, as in `[INFO]`.
        [b'[', rest @ ..] if is_json || rest.trim_ascii_start().starts_with(b"{") => InputFormat::Json,
        [b'{', ..] => InputFormat::Jsonl,
        _ if is_json => InputFormat::Jsonl,
        _ => InputFormat::Lines,
    }
}
