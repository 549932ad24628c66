//! Writes a journal as one HTML page, on which a person accepts or corrects the answers.
//!
//! The page is `page.html` with the style and the scripts of this folder, and the records as JSON. The scripts put users'
//! text only into text nodes and inputs, and the page's policy forbids any other script and all requests.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::contents::{Contents, Entry, Sources, Written};
use super::replace::{Replacement, cannot_write, check_apart};
use super::summary::Tally;
use super::{corrections, settings};
use crate::{Conflict, Error, Result, Schema, Span, document};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = concat!(
    include_str!("json.js"),
    include_str!("schema.js"),
    include_str!("decisions.js"),
    include_str!("source.js"),
    include_str!("editor.js"),
    include_str!("page.js"),
);

/// A record is doubtful if the confidence in one of its values is lower.
const DOUBT_BELOW: f32 = 0.7;
/// Half of the longest string that Chrome takes.
const MAX_BYTES: usize = 256 << 20;
/// Firefox scrolls through no more rows.
const MAX_RECORDS: u64 = 300_000;

/// A page for looking over a batch's answers in a browser. It needs no model, and the page needs no network.
///
/// It saves a file of corrections, which a [`Table`](super::Table) applies.
#[derive(Clone, Debug)]
#[must_use = "nothing is written until `write` is called"]
pub struct ReviewPage {
    sources: Sources,
    only_doubtful: bool,
}

/// A record as the page's scripts take it. Answers and ids are JSON texts, which keeps the digits of their numbers.
#[derive(Serialize)]
struct Shown<'a> {
    record: u64,
    id: &'a str,
    name: String,
    /// Of its id and its texts.
    digest: String,
    status: String,
    usable: bool,
    doubtful: bool,
    notes: Vec<&'a str>,
    answer: Option<String>,
    /// The answer that a file of corrections has.
    saved: Option<&'a str>,
    schema: Option<usize>,
    texts: &'a Map<String, Value>,
    sources: &'a Option<BTreeMap<String, Span>>,
    confidence: &'a Option<BTreeMap<String, f32>>,
    conflicts: &'a BTreeMap<String, Vec<Conflict>>,
}

impl<'a> Shown<'a> {
    fn new(entry: &'a Entry, contents: &Contents) -> Self {
        let (line, report) = (&entry.line, &entry.line.report);
        let is_unsure = report.confidence.iter().flatten().any(|(_, &confidence)| confidence < DOUBT_BELOW);
        let is_ambiguous = report.sources.iter().flatten().any(|(_, span)| span.ambiguous);
        Self {
            record: line.origin().record,
            id: line.id.get(),
            name: corrections::key(&line.id),
            digest: settings::digest(&(&line.id, &line.origin().texts)),
            status: Tally::of(report).to_string(),
            usable: report.usable,
            doubtful: !report.usable || is_unsure || is_ambiguous || !report.conflicts.is_empty(),
            notes: report.fault().into_iter().chain(report.warnings.iter().map(String::as_str)).collect(),
            answer: Entry::first_answer(line),
            saved: entry.decision.and(entry.answer.as_deref()),
            schema: contents.schema_of(line),
            texts: &line.origin().texts,
            sources: &report.sources,
            confidence: &report.confidence,
            conflicts: &report.conflicts,
        }
    }
}

impl ReviewPage {
    /// The page of the lines that `journal` has when it is written.
    pub fn new(journal: impl Into<PathBuf>) -> Self {
        Self { sources: Sources::new(journal.into()), only_doubtful: false }
    }

    /// Where the command writes a journal's page unless it is told: `answers.review.html` for `answers.jsonl`.
    pub fn default_path(journal: &Path) -> PathBuf {
        journal.with_extension("review.html")
    }

    /// Begins with the corrections that an earlier page saved.
    pub fn corrections(mut self, file: impl Into<PathBuf>) -> Self {
        self.sources.corrections = Some(file.into());
        self
    }

    /// The schema of the answers, for a journal that does not hold it.
    pub fn schema(mut self, schema: Schema) -> Self {
        self.sources.schema = Some(schema);
        self
    }

    /// Leaves out the records that are neither doubtful nor corrected.
    pub fn only_doubtful(self, only_doubtful: bool) -> Self {
        Self { only_doubtful, ..self }
    }

    /// Writes the page. A file that is there is replaced only by a whole one.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<Written> {
        let path = path.as_ref();
        if !matches!(document::extension(path).as_str(), "html" | "htm") {
            return Err(Error::Options(format!("a browser would not show {}; end its name in .html", path.display())));
        }
        check_apart(path, self.sources.paths())?;
        let contents = Contents::open(&self.sources)?;
        let nonce = format!("{:032x}", fastrand::u128(..));
        let page = PAGE.replace("{nonce}", &nonce).replace("{style}", STYLE).replace("{script}", SCRIPT);
        let (before, after) = page.split_once("{data}").unwrap_or_default();

        let mut new = Replacement::of(path)?;
        let mut out = BufWriter::new(new.file());
        let mut put = |text: &str| out.write_all(text.as_bytes()).map_err(|error| cannot_write(path, error));
        put(before)?;
        let written = self.write_data(&contents, |json| put(&json.replace('<', "\\u003c")))?;
        put(after)?;
        out.into_inner().map_err(|error| cannot_write(path, io::Error::from(error)))?;
        new.finish().map(|_| written)
    }

    /// Gives `put` the pieces of one JSON object.
    fn write_data(&self, contents: &Contents, mut put: impl FnMut(&str) -> Result<()>) -> Result<Written> {
        let name = self.sources.journal.file_stem().unwrap_or_default().to_string_lossy();
        let (mut written, mut bytes, mut key, mut has_texts) = (contents.written.clone(), 0, None, false);
        put("{\"records\":[")?;
        contents.each(|entry| {
            // The browser keeps decisions under this key, which a redo or further records leave as it is.
            key.get_or_insert_with(|| settings::digest(&(&name, entry.line.origin().batch_settings())));
            has_texts |= !entry.line.origin().texts.is_empty();
            let shown = Shown::new(&entry, contents);
            if self.only_doubtful && !shown.doubtful && shown.saved.is_none() {
                return Ok(());
            }
            let json = serde_json::to_string(&shown).map_err(|error| Error::Io(error.to_string()))?;
            (bytes, written.rows) = (bytes + json.len(), written.rows + 1);
            written.reviewed += u64::from(entry.decision.is_some());
            if bytes > MAX_BYTES || written.rows > MAX_RECORDS {
                let remedy =
                    if self.only_doubtful { "review it in shards" } else { "add --doubtful, or review it in shards" };
                return Err(Error::Input(format!(
                    "a page holds {MAX_RECORDS} records and {} MiB; {remedy}",
                    MAX_BYTES >> 20
                )));
            }
            put(if written.rows == 1 { "\n" } else { ",\n" }).and_then(|()| put(&json))
        })?;
        if !has_texts && written.records > 0 {
            written.warnings.push("the journal holds no texts, so the page shows the answers alone".into());
        }
        let schemas: Vec<_> = contents.schemas.iter().map(|(_, schema)| schema.definition()).collect();
        let about = json!({ "name": name, "key": key, "schemas": schemas, "doubtBelow": DOUBT_BELOW });
        put(&format!("],\n\"about\":{about}}}")).map(|()| written)
    }
}
