//! Writes a journal as one HTML page, on which a person accepts or corrects the answers.
//!
//! The page is `page.html` with the style and the scripts of this folder, and the records as JSON. The scripts put users'
//! text only into text nodes and inputs, and the page's policy forbids any other script and all requests.

mod pictures;

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use qwen_run_core::Conflict;
use qwen_run_documents as documents;
use qwen_run_format::{Schema, Span};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::contents::{Contents, Entry, Sources, Written};
use super::identity::Digests;
use super::line::Line;
use super::pages::StoredPage;
use super::summary::Tally;
use super::{corrections, stored_settings};
use crate::error::{BatchError, Result};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = concat!(
    include_str!("json.js"),
    include_str!("schema.js"),
    include_str!("store.js"),
    include_str!("decisions.js"),
    include_str!("trace.js"),
    include_str!("source.js"),
    include_str!("pages.js"),
    include_str!("printed.js"),
    include_str!("editor.js"),
    include_str!("list.js"),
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
    /// The numbers of the only records to show, for an audit.
    pub(super) sample: Option<HashSet<u64>>,
}

/// Where a browser keeps the decision on a record, and what ties that to its line. The keys are a stored format.
#[derive(Serialize)]
struct Keys<'a>(u64, &'a str, String, Option<String>);

impl<'a> Keys<'a> {
    /// The record's number, its mark, its key, and the digest in the key that the first pages used.
    ///
    /// That one tells batches apart by their texts alone, so it is not used for a line that those pages never showed.
    fn of(line: &'a Line, first_key: &str) -> Self {
        let origin = line.origin();
        let batch = origin.run.as_deref().unwrap_or(first_key);
        let is_blind = origin.run.is_none() && origin.texts.is_empty();
        let content = if is_blind { json!(origin.input) } else { json!(origin.text_digests()) };
        let key = stored_settings::digest(&(batch, origin.record, &line.id, content));
        let may_have_first = origin.run.is_none() || !origin.texts.is_empty();
        Self(
            origin.record,
            origin.mark(),
            key,
            may_have_first.then(|| stored_settings::digest(&(&line.id, &origin.texts))),
        )
    }
}

/// A record as the page's scripts take it. Answers and ids are JSON texts, which keeps the digits of their numbers.
#[derive(Serialize)]
struct Shown<'a> {
    keys: Keys<'a>,
    id: &'a str,
    name: String,
    status: String,
    usable: bool,
    doubtful: bool,
    notes: Vec<String>,
    answer: Option<String>,
    /// What the model wrote, if that is no answer.
    draft: Option<&'a str>,
    /// The answer that a file of corrections has.
    saved: Option<&'a str>,
    schema: Option<usize>,
    texts: &'a Map<String, Value>,
    #[serde(skip_serializing_if = "Digests::is_empty")]
    digests: &'a Digests,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pages: &'a [StoredPage],
    sources: &'a Option<BTreeMap<String, Span>>,
    confidence: &'a Option<BTreeMap<String, f32>>,
    conflicts: &'a BTreeMap<String, Vec<Conflict>>,
    /// The reasons, by pointer.
    doubts: BTreeMap<&'a str, Vec<&'a str>>,
}

impl<'a> Shown<'a> {
    fn new(entry: &'a Entry, contents: &Contents, first_key: &str) -> Self {
        let (line, report) = (&entry.line, &entry.line.report);
        let is_unsure = report.confidence.iter().flatten().any(|(_, &confidence)| confidence < DOUBT_BELOW);
        let is_ambiguous = report.sources.iter().flatten().any(|(_, span)| span.ambiguous);
        let mut doubts = BTreeMap::<_, Vec<_>>::new();
        for doubt in &report.doubts {
            doubts.entry(doubt.pointer.as_str()).or_default().push(doubt.reason.as_str());
        }
        Self {
            keys: Keys::of(line, first_key),
            id: line.id.get(),
            name: corrections::key(&line.id),
            status: Tally::of(report).to_string(),
            usable: report.usable,
            doubtful: !report.usable || is_unsure || is_ambiguous || !report.conflicts.is_empty() || !doubts.is_empty(),
            notes: report.note().into_iter().chain(report.warnings.iter().cloned()).collect(),
            answer: Entry::first_answer(line),
            draft: report.content.as_deref().filter(|text| !text.is_empty() && report.whole_answer().is_none()),
            saved: entry.decision.and(entry.answer.as_deref()),
            schema: contents.schema_of(line),
            texts: &line.origin().texts,
            digests: &line.origin().digests,
            pages: &line.origin().pages,
            sources: &report.sources,
            confidence: &report.confidence,
            conflicts: &report.conflicts,
            doubts,
        }
    }
}

impl ReviewPage {
    /// The page of the lines that `journal` has when it is written.
    pub fn new(journal: impl Into<PathBuf>) -> Self {
        Self { sources: Sources::new(journal.into()), only_doubtful: false, sample: None }
    }

    /// Where the command writes a journal's page unless it is told: `answers.review.html` for `answers.jsonl`.
    pub fn default_path(journal: &Path) -> PathBuf {
        journal.with_extension("review.html")
    }

    /// Begins with the corrections that an earlier page saved.
    pub fn corrections(mut self, file: impl Into<PathBuf>) -> Self {
        self.sources.corrections.push(file.into());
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

    /// Writes the page. A file that is there is replaced only by a whole one, and never if it is a source of the batch, a
    /// journal, or locked.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<Written> {
        let path = path.as_ref();
        if !matches!(documents::extension(path).as_str(), "html" | "htm") {
            return Err(BatchError::Options(format!(
                "a browser would not show {}; end its name in .html",
                path.display()
            )));
        }
        let contents = Contents::open(&self.sources)?;
        let nonce = format!("{:032x}", fastrand::u128(..));
        let page = PAGE.replace("{nonce}", &nonce).replace("{style}", STYLE).replace("{script}", SCRIPT);
        let (before, after) = page.split_once("{data}").unwrap_or_default();
        let (between, after) = after.split_once("{pictures}").unwrap_or_default();

        let mut new = contents.output(path, || is_page(path))?;
        new.put(before)?;
        let mut wanted = Vec::new();
        let mut written = self.write_data(&contents, &mut wanted, |json| new.put(json.replace('<', "\\u003c")))?;
        new.put(between)?;
        written.warnings.extend(pictures::write(&wanted, contents.files.iter().cloned(), |html| new.put(html))?);
        new.put(after)?;
        new.finish().map(|_| written)
    }

    /// Gives `put` the pieces of one JSON object, and notes the pages that are `wanted`.
    fn write_data(
        &self,
        contents: &Contents,
        wanted: &mut Vec<pictures::Wanted>,
        mut put: impl FnMut(&str) -> Result<()>,
    ) -> Result<Written> {
        let name = self.sources.journal.file_stem().unwrap_or_default().to_string_lossy();
        let (mut written, mut bytes, mut key, mut has_texts) = (contents.written.clone(), 0, None, false);
        let mut omitted = String::new();
        put("{\"records\":[")?;
        contents.each(|entry| {
            let key =
                key.get_or_insert_with(|| stored_settings::digest(&(&name, entry.line.origin().batch_settings())));
            has_texts |= !entry.line.origin().texts.is_empty();
            let shown = Shown::new(&entry, contents, key);
            let is_wanted = !self.only_doubtful || shown.doubtful || shown.saved.is_some();
            let is_shown = self.sample.as_ref().map_or(is_wanted, |it| it.contains(&entry.line.origin().record));
            written.open += u64::from(entry.is_open());
            let json = if is_shown { serde_json::to_string(&shown) } else { serde_json::to_string(&shown.keys) };
            let json = json.map_err(|error| BatchError::Io(error.to_string()))?;
            (bytes, written.rows) = (bytes + json.len(), written.rows + u64::from(is_shown));
            written.reviewed += u64::from(entry.decision.is_some());
            if bytes > MAX_BYTES || written.rows > MAX_RECORDS {
                let remedy =
                    if self.only_doubtful { "review it in shards" } else { "add --doubtful, or review it in shards" };
                return Err(BatchError::Input(format!(
                    "a page holds {MAX_RECORDS} records and {} MiB; {remedy}",
                    MAX_BYTES >> 20
                )));
            }
            if !is_shown {
                omitted.extend([if omitted.is_empty() { "" } else { "," }, &json]);
                return Ok(());
            }
            wanted.extend(pictures::Wanted::of(&entry.line));
            put(if written.rows == 1 { "\n" } else { ",\n" }).and_then(|()| put(&json))
        })?;
        if !has_texts && written.records > 0 {
            written.warnings.push("the journal holds no texts, so the page shows the answers alone".into());
        }
        let schemas: Vec<_> = contents.schemas.iter().map(|(_, schema)| schema.definition()).collect();
        let about = json!({ "name": name, "firstKey": key, "schemas": schemas, "doubtBelow": DOUBT_BELOW, "isAudit": self.sample.is_some() });
        put(&format!("],\n\"omitted\":[{omitted}],\n\"about\":{about}}}")).map(|()| written)
    }
}

/// Whether a file begins as the pages of all releases do, up to their first nonce.
fn is_page(path: &Path) -> bool {
    let start = PAGE.split_once("{nonce}").map_or(PAGE, |(start, _)| start);
    let mut own = vec![0; start.len()];
    File::open(path).and_then(|mut file| file.read_exact(&mut own)).is_ok() && own == start.as_bytes()
}
