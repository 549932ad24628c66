//! One line of a journal. This is a stored format: a later release must resume what this one began.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use qwen_run_core::{Answer, Attempt, Conflict, Finish, FormatId, Status};
use qwen_run_format::{Doubt, Span};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::identity::Digests;
use super::output::resolved;
use super::pages::StoredPage;
use super::record::Record;
use super::stored_settings::{StoredSettings, digest};
use crate::error::{BatchError, Result};

const VERSION: u32 = 1;
/// Far more than any input has, and far from overflowing a count.
const MAX_RECORDS: u64 = 1 << 53;

/// A line's `batch` member: what it was made from.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    version: u32,
    pub record: u64,
    /// The digest of the record's id and prompt, which is the same however the input file is saved.
    pub input: String,
    /// The random name of the run that first gave the record a line. The first journals have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// In a shard, the digest of the [whole input](super::identity::WholeInput).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole: Option<String>,
    pub settings: StoredSettings,
    /// The settings that the batch began with, if this line has others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_settings: Option<StoredSettings>,
    /// The records of the whole input, unless that was a pipe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub records: Option<u64>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub kept: Map<String, Value>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub texts: Map<String, Value>,
    /// In place of the texts.
    #[serde(default, skip_serializing_if = "Digests::is_empty")]
    pub digests: Digests,
    /// The digest of the record's file, if that is a document which takes time to read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// Those of its pages that a review page shows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pages: Vec<StoredPage>,
    /// What its answer has learned from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub learned: Option<LearnedFrom>,
    /// What a run read, as paths from the journal's folder. It stores them in its first line.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    files: Vec<String>,
    /// JSON Schemas by the digest of their format. A run stores each once, in the first line that needs it.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub schemas: Map<String, Value>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LearnedFrom {
    /// How many labels there were.
    pub labels: usize,
    /// Of their texts and answers.
    pub digest: String,
    /// Whether the prompt showed some of them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub examples: bool,
}

impl Provenance {
    pub fn new(record: &Record, settings: &StoredSettings, run: &str) -> Self {
        Self {
            version: VERSION,
            record: record.number,
            input: input_digest(record),
            run: Some(run.into()),
            settings: settings.clone(),
            kept: record.kept.clone(),
            file: record.file.as_ref().filter(|_| record.question.is_ok()).map(|(_, digest)| digest.clone()),
            ..Self::default()
        }
    }

    /// Whether it was made from the very bytes that the record's file has.
    pub fn is_of_file(&self, record: &Record) -> bool {
        self.file.as_ref().zip(record.file.as_ref()).is_some_and(|(own, (_, digest))| own == digest)
    }

    /// Keeps what a line that this one replaces says about more than itself.
    pub fn take_over(&mut self, earlier: &Self) {
        (self.run, self.schemas, self.files) = (earlier.run.clone(), earlier.schemas.clone(), earlier.files.clone());
        self.whole.take_if(|_| self.run.is_none());
    }

    /// With the record's number, this tells its line from those of all other batches, as well as that can be done.
    pub fn mark(&self) -> &str {
        self.run.as_ref().unwrap_or(&self.input)
    }

    pub fn text_digests(&self) -> Digests {
        Digests::of(&self.texts).or(&self.digests)
    }

    pub fn files(&self, journal: &Path) -> Vec<PathBuf> {
        self.files.iter().map(|file| resolved(journal).with_file_name(file)).collect()
    }

    pub fn set_files(&mut self, files: Vec<PathBuf>, journal: &Path) {
        let relative = |file: PathBuf| {
            let file = resolved(&file);
            pathdiff::diff_paths(&file, resolved(journal).with_file_name("")).unwrap_or(file).to_string_lossy().into()
        };
        self.files = files.into_iter().map(relative).collect();
    }

    /// The settings that resume its batch.
    pub fn batch_settings(&self) -> &StoredSettings {
        self.first_settings.as_ref().unwrap_or(&self.settings)
    }
}

pub fn input_digest(record: &Record) -> String {
    let (asked, images) = ((&record.id, record.question.as_ref().ok()), record.images.iter().map(|it| it.digest()));
    if record.images.is_empty() { digest(&asked) } else { digest(&(asked, Vec::from_iter(images))) }
}

/// The members of a line that are read again.
#[derive(Deserialize)]
pub struct Report {
    pub status: Option<Status>,
    pub usable: bool,
    pub finish: Option<Finish>,
    pub error: Option<String>,
    pub content: Option<String>,
    pub confidence: Option<BTreeMap<String, f32>>,
    pub sources: Option<BTreeMap<String, Span>>,
    #[serde(default)]
    pub conflicts: BTreeMap<String, Vec<Conflict>>,
    #[serde(default)]
    pub doubts: Vec<Doubt>,
    #[serde(default)]
    pub attempts: Vec<Attempt>,
    #[serde(default)]
    pub warnings: Vec<String>,
    #[serde(default)]
    pub checks: Vec<qwen_run_core::Check>,
    pub schema: Option<FormatId>,
    pub created_at: Option<String>,
}

impl Report {
    /// The answer, if it is usable or only held for review.
    pub fn whole_answer(&self) -> Option<&str> {
        self.content.as_deref().filter(|_| self.usable || self.status == Some(Status::NeedsHumanReview))
    }

    /// Orders lines from the worst to the best.
    pub fn worth(&self) -> (bool, bool) {
        (self.usable, self.whole_answer().is_some())
    }

    /// Whether its answer was held to be JSON.
    pub fn is_json(&self) -> bool {
        self.checks.iter().any(|check| check.name == "schema")
    }

    /// Why it has no usable answer.
    pub fn fault(&self) -> Option<&str> {
        self.error.as_deref().or(self.attempts.last().filter(|_| !self.usable).map(|fault| fault.reason.as_str()))
    }

    /// That, or else the doubts that were accepted.
    pub fn note(&self) -> Option<String> {
        let accepted = || self.doubts.iter().map(Doubt::to_string).reduce(|all, next| format!("{all}. {next}"));
        self.fault().map(String::from).or_else(accepted)
    }
}

/// A line, new or stored.
pub struct Line {
    /// With the line break.
    bytes: Vec<u8>,
    /// Where in those the origin is.
    origin_at: Range<usize>,
    pub id: Box<RawValue>,
    /// Read back from the bytes, so that a line counts the same in this run and in later ones.
    pub report: Report,
    origin: Provenance,
}

impl Line {
    /// `is_json` says whether an answer is JSON.
    pub fn new(id: &RawValue, result: &Result<Answer, String>, is_json: bool, origin: Provenance) -> Result<Self> {
        #[derive(Serialize)]
        struct Written<'a> {
            id: &'a RawValue,
            #[serde(flatten)]
            body: Body<'a>,
            #[serde(skip_serializing_if = "Option::is_none")]
            value: Option<Box<RawValue>>,
            batch: &'a Provenance,
        }
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Body<'a> {
            Report(&'a Answer),
            Error { error: &'a str, usable: bool },
        }
        let body = result.as_ref().map_or_else(|error| Body::Error { error, usable: false }, Body::Report);
        let whole =
            result.as_ref().ok().filter(|it| is_json && (it.usable || it.status == Some(Status::NeedsHumanReview)));
        let raw = |json: &str| RawValue::from_string(on_one_line(json)).ok();
        let (value, id) = (whole.and_then(|answer| raw(&answer.content)), raw(id.get()).unwrap_or_default());
        let bytes =
            serde_json::to_vec(&Written { id: &id, body, value, batch: &origin }).map_err(|error| error.to_string());
        bytes
            .and_then(Self::parse)
            .map_err(|fault| BatchError::Io(format!("the line of record {} {fault}", origin.record)))
    }

    /// The error goes on from the line's name.
    pub fn parse(mut bytes: Vec<u8>) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Frame<'a> {
            id: Option<Box<RawValue>>,
            #[serde(borrow)]
            batch: &'a RawValue,
        }
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let foreign = |_| "is not a result of qwen-run batch; name another file, or remove this one".to_owned();
        let Frame { id, batch } = serde_json::from_slice(&bytes).map_err(foreign)?;
        let Versioned { version } = serde_json::from_str(batch.get()).map_err(foreign)?;
        if version != VERSION {
            return Err(format!("is of format version {version}, and this qwen-run reads only {VERSION}; update it"));
        }
        let origin: Provenance = serde_json::from_str(batch.get()).map_err(foreign)?;
        let report = serde_json::from_slice(&bytes).map_err(foreign)?;
        if !(1..=MAX_RECORDS).contains(&origin.record) {
            return Err(format!("is for a record {}, which no input has; name another file", origin.record));
        }
        let start = batch.get().as_ptr().addr() - bytes.as_ptr().addr();
        let origin_at = start..start + batch.get().len();
        if !bytes.ends_with(b"\n") {
            bytes.push(b'\n');
        }
        Ok(Self { origin, report, id: id.unwrap_or_default(), origin_at, bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn origin(&self) -> &Provenance {
        &self.origin
    }

    /// Its report, if that has an answer which is usable or held.
    pub fn answer(&self) -> Option<Answer> {
        self.report.whole_answer().and_then(|_| serde_json::from_slice(&self.bytes).ok())
    }

    /// Changes its origin, and leaves the bytes of all else.
    pub fn edit_origin(&mut self, edit: impl FnOnce(&mut Provenance)) {
        edit(&mut self.origin);
        let json = serde_json::to_vec(&self.origin).unwrap_or_default();
        let origin_at = self.origin_at.start..self.origin_at.start + json.len();
        self.bytes.splice(std::mem::replace(&mut self.origin_at, origin_at), json);
    }

    /// The key of its format in [`Provenance::schemas`].
    pub fn format(&self) -> Option<&str> {
        let of_answer =
            self.report.schema.as_ref().and_then(|format| format.digest.get(..super::stored_settings::DIGITS));
        of_answer.or(self.origin.settings.text("format"))
    }

    /// Whether its record could not be read, or was empty.
    pub fn had_no_prompt(&self) -> bool {
        self.origin.input == digest(&(&self.id, None::<()>))
    }
}

/// JSON has line breaks only between its tokens.
pub fn on_one_line(json: &str) -> String {
    json.split(['\n', '\r']).map(str::trim).collect()
}
