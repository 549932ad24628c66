//! Writes a journal's answers as a table.
//!
//! [`layout`] finds the columns in one pass over the journal, and a second pass hands rows of [`cell`]s to a writer.

mod cell;
mod csv;
mod layout;
#[cfg(feature = "documents")]
mod parquet;
#[cfg(feature = "documents")]
mod xlsx;

use std::fs::File;
use std::path::{Path, PathBuf};

use qwen_run_documents as documents;
use qwen_run_format::Schema;

use self::cell::Cell;
use self::layout::Layout;
use super::contents::{Contents, Sources, Written};
use super::input::{Input, Wanted};
use super::output::{Output, cannot_write};
use super::summary::Tally;
use crate::error::{BatchError, Result};

/// The answers of a batch as a table. It needs no model.
///
/// The columns are `id`, the kept fields, one for each field of the answers, and `status`. A `note` follows if any record
/// lacks a usable answer.
#[derive(Clone, Debug)]
#[must_use = "nothing is written until `write` is called"]
pub struct Table {
    sources: Sources,
    rows: Option<String>,
}

/// Why a writer failed.
type Fault = Box<dyn std::error::Error>;

trait Writer {
    fn row(&mut self, cells: Vec<Cell>) -> Result<(), Fault>;
    fn finish(self: Box<Self>) -> Result<(), Fault>;
}

type Open = fn(File, &Layout) -> Result<Box<dyn Writer>, Fault>;

impl Table {
    /// The table of the lines that `journal` has when it is written.
    pub fn new(journal: impl Into<PathBuf>) -> Self {
        Self { sources: Sources::new(journal.into()), rows: None }
    }

    /// Applies the corrections that a [`ReviewPage`](super::ReviewPage) saved. Of several files, the later counts.
    pub fn corrections(mut self, file: impl Into<PathBuf>) -> Self {
        self.sources.corrections.push(file.into());
        self
    }

    /// The schema of the answers, for a journal that does not hold it.
    pub fn schema(mut self, schema: Schema) -> Self {
        self.sources.schema = Some(schema);
        self
    }

    /// Gives each item of this list a row, as in `items` or `order.items`. An answer that is a list, or that has nothing
    /// but one list, is spread so by default.
    pub fn rows(self, field: impl Into<String>) -> Self {
        Self { rows: Some(field.into()), ..self }
    }

    /// Finds what is wrong with `path` or with the settings, so that it is known before a batch runs. `schema` is that
    /// of its answers.
    pub fn check(&self, path: impl AsRef<Path>, schema: Option<&Schema>) -> Result<()> {
        let path = path.as_ref();
        writer(path)?;
        super::corrections::Corrections::read(&self.sources.corrections)?;
        layout::Spread::new(self.rows.as_deref(), &Vec::from_iter(schema.map(Schema::declared)).concat())?;
        Output::new(path, &self.sources.inputs()).map(drop)
    }

    /// Writes CSV, Excel or Parquet, by the extension of `path`. A file that is there is replaced only by a whole one,
    /// and never if it is an input of the batch, a journal, or locked.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<Written> {
        let path = path.as_ref();
        let open = writer(path)?;
        let contents = Contents::open(&self.sources)?;
        let layout = Layout::of(&contents, self.rows.as_deref())?;
        let failed = |fault: Fault| {
            fault.downcast::<BatchError>().map_or_else(|fault| cannot_write(path, fault), |error| *error)
        };

        let new = contents.output(path, || is_table(path))?;
        let mut writer = new.file().map_err(Fault::from).and_then(|file| open(file, &layout)).map_err(failed)?;
        let mut written = Written { rows: layout.rows, ..contents.written.clone() };
        contents.each(|entry| {
            written.reviewed += u64::from(entry.decision.is_some());
            written.open += u64::from(entry.is_open());
            layout.cells(&entry, |cells| writer.row(cells).map_err(failed))
        })?;
        writer.finish().map_err(failed)?;
        new.finish().map(|_| written)
    }
}

/// Whether a file has the columns that all our tables have, and one of our statuses in its first row.
pub(crate) fn is_table(path: &Path) -> bool {
    let wanted = Wanted { columns: vec!["id", "status"], ..Wanted::default() };
    let is_ours = |status: String| {
        let unjudged = [Tally::Answered, Tally::Cut, Tally::Error].map(|tally| tally.to_string());
        ["accepted", "corrected"].contains(&status.as_str())
            || unjudged.contains(&status)
            || serde_json::from_value::<qwen_run_core::Status>(status.into()).is_ok()
    };
    let first = Input::open(path, &wanted).and_then(|mut input| input.rows.next());
    first.is_ok_and(|row| row.is_none_or(|row| row.fields.text("status").is_ok_and(is_ours)))
}

fn writer(path: &Path) -> Result<Open> {
    let remedy = match documents::extension(path).as_str() {
        "csv" => return Ok(csv::open),
        #[cfg(feature = "documents")]
        "xlsx" => return Ok(xlsx::open),
        #[cfg(feature = "documents")]
        "parquet" => return Ok(parquet::open),
        _ if cfg!(feature = "documents") => "end its name in .csv, .xlsx or .parquet",
        _ => "end its name in .csv, or build with the feature `documents` for .xlsx and .parquet",
    };
    Err(BatchError::Options(format!("{} is no kind of table that is written; {remedy}", path.display())))
}
