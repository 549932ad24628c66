//! One line of a journal. This is a stored format: a later release must resume what this one began.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::expected::Expected;
use super::record::Record;
use super::settings::{Settings, digest};
use crate::{Answer, Error, Finish, Result, Status};

const VERSION: u32 = 1;

/// A line's `batch` member: what it was made from.
#[derive(Serialize, Deserialize)]
struct Origin {
    version: u32,
    record: u64,
    /// The digest of the record's id and prompt, which is the same however the input file is saved.
    input: String,
    settings: Settings,
}

impl Origin {
    fn new(record: &Record, settings: &Settings) -> Self {
        let input = digest(&(&record.id, record.question.as_ref().ok()));
        Self { version: VERSION, record: record.number, input, settings: settings.clone() }
    }
}

/// The members of a line by which it is counted and scored.
#[derive(Deserialize)]
pub struct Report {
    pub status: Option<Status>,
    pub usable: bool,
    pub finish: Option<Finish>,
    pub error: Option<String>,
    pub content: Option<String>,
    pub confidence: Option<BTreeMap<String, f32>>,
}

/// A line that is ready to be written.
pub struct Line {
    /// With the line break.
    pub bytes: Vec<u8>,
    /// Read back from the bytes, so that a line counts the same in this run and in later ones.
    pub report: Report,
    pub expected: Option<Expected>,
}

impl Line {
    pub fn new(record: Record, settings: &Settings, result: &Result<Answer, String>) -> Result<Self> {
        #[derive(Serialize)]
        struct Written<'a> {
            id: &'a RawValue,
            #[serde(flatten)]
            body: Body<'a>,
            batch: Origin,
        }
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Body<'a> {
            Report(&'a Answer),
            Error { error: &'a str, usable: bool },
        }
        let body = result.as_ref().map_or_else(|error| Body::Error { error, usable: false }, Body::Report);
        let failed = |error| Error::Io(format!("cannot write the line of record {}: {error}", record.number));
        let written = Written { id: &record.id, body, batch: Origin::new(&record, settings) };
        let mut bytes = serde_json::to_vec(&written).map_err(failed)?;
        bytes.push(b'\n');
        Ok(Self { report: serde_json::from_slice(&bytes).map_err(failed)?, bytes, expected: record.expected })
    }
}

/// The report in an earlier run's line and `record`, if it is this run's line for that record. Otherwise, why it is not.
pub fn recognize(line: &[u8], record: Option<Record>, settings: &Settings) -> Result<(Report, Record), String> {
    #[derive(Deserialize)]
    struct Stored<B> {
        batch: B,
    }
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let foreign = |_| "is not a result of qwen-run batch".to_owned();
    let Versioned { version } = serde_json::from_slice::<Stored<_>>(line).map_err(foreign)?.batch;
    if version != VERSION {
        return Err(format!("is of format version {version}, and this qwen-run reads only {VERSION}"));
    }
    let stored: Origin = serde_json::from_slice::<Stored<_>>(line).map_err(foreign)?.batch;
    if stored.settings != *settings {
        return Err(format!("was made with other settings: {}", settings.differences(&stored.settings).join(", ")));
    }
    let record = record.ok_or_else(|| format!("is for record {}, which the input no longer has", stored.record))?;
    let ours = Origin::new(&record, settings);
    if ours.record != stored.record {
        return Err(format!("is for record {}, not {}", stored.record, ours.record));
    }
    if ours.input != stored.input {
        return Err(format!("was made from another input: record {} differs", ours.record));
    }
    Ok((serde_json::from_slice(line).map_err(foreign)?, record))
}
