//! A journal as a table and a review page read it: with its schemas, and with a person's corrections applied.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use qwen_run_core::Error;
use qwen_run_documents::FileKind;
use qwen_run_format::Schema;
use qwen_run_format::schema::is_same_value;
use serde_json::Value;

use super::corrections::{self, Corrections, Subject};
use super::line::Line;
use super::output::{self, Inputs, Output};
use super::reader::Lines;
use super::summary::Tally;
use crate::error::Result;

/// What a [`Table`](super::Table) or a [`ReviewPage`](super::ReviewPage) wrote.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Written {
    /// The records in it.
    pub records: u64,
    /// The rows of a table below its header, or the records of a page.
    pub rows: u64,
    /// The records that a person has accepted or corrected.
    pub reviewed: u64,
    /// The records that have neither a usable answer nor a person's decision.
    pub open: u64,
    /// What a user should know, such as that the batch is not finished.
    pub warnings: Vec<String>,
}

/// Where the contents come from.
#[derive(Clone, Debug)]
pub struct Sources {
    pub journal: PathBuf,
    pub corrections: Vec<PathBuf>,
    /// In place of those that the journal has.
    pub schema: Option<Schema>,
}

impl Sources {
    pub fn new(journal: PathBuf) -> Self {
        Self { journal, corrections: Vec::new(), schema: None }
    }

    pub fn inputs(&self) -> Inputs {
        Inputs::of([&self.journal].into_iter().chain(&self.corrections))
    }
}

/// A record's line, and its answer after any correction.
pub struct Entry {
    pub line: Line,
    /// As JSON. An answer that is a text is a string.
    pub answer: Option<String>,
    /// `accepted` or `corrected`, if a person has looked at it.
    pub decision: Option<&'static str>,
}

impl Entry {
    /// The model's own answer, as JSON.
    pub fn first_answer(line: &Line) -> Option<String> {
        let json = |text: &str| if line.report.is_json() { text.into() } else { Value::from(text).to_string() };
        line.report.whole_answer().map(json)
    }

    pub fn is_open(&self) -> bool {
        !self.line.report.usable && self.decision.is_none()
    }

    pub fn status(&self) -> String {
        self.decision.map_or_else(|| Tally::of(&self.line.report).to_string(), String::from)
    }
}

pub struct Contents {
    sources: Sources,
    corrections: Corrections,
    /// The index of each record's correction.
    corrected: HashMap<u64, usize>,
    /// What the batch's runs say that they read.
    pub files: BTreeSet<PathBuf>,
    /// By the key of their format, in the order in which they were stored.
    pub schemas: Vec<(String, Schema)>,
    places: HashMap<String, usize>,
    /// A batch may still be writing, so every pass stops after this many.
    pub written: Written,
}

impl Contents {
    /// Reads the journal through. A correction that does not belong to it or breaks its schema is an error.
    pub fn open(sources: &Sources) -> Result<Self> {
        let corrections = Corrections::read(&sources.corrections)?;
        let (corrected, files, schemas, places, written) = Default::default();
        let mut contents = Self { sources: sources.clone(), corrections, corrected, files, schemas, places, written };
        contents.schemas.extend(sources.schema.clone().map(|schema| (String::new(), schema)));

        let (mut lines, mut expected) = (Lines::open(&sources.journal)?, None);
        let mut subjects = HashMap::<_, Vec<_>>::new();
        while let Some(line) = lines.next()? {
            let origin = line.origin();
            for (key, schema) in origin.schemas.iter().filter(|_| sources.schema.is_none()) {
                if !contents.places.contains_key(key) {
                    contents.places.insert(key.clone(), contents.schemas.len());
                    contents.schemas.push((key.clone(), Schema::new(schema.clone()).map_err(Error::from)?));
                }
            }
            let id = corrections::key(&line.id);
            if contents.corrections.has(&id) {
                subjects.entry(id).or_default().push(Subject::of(&line));
            }
            contents.files.extend(origin.files(&sources.journal));
            contents.written.records += 1;
            expected = origin.records.filter(|_| origin.settings.text("shard").is_none());
        }

        let (journal, records) = (sources.journal.display(), contents.written.records);
        contents.corrected = contents.corrections.assign(&subjects, &sources.journal)?;
        let Corrections { name, .. } = &contents.corrections;
        if contents.corrected.values().any(|&index| contents.corrections.get(index).is_unmarked()) {
            let warning =
                format!("{name} has lines that do not say which batch they are for; see that it is {journal}");
            contents.written.warnings.push(warning);
        }
        let unfinished =
            expected.filter(|&all| all > records).map(|all| format!("{journal} has only {records} of {all} records"));
        contents.written.warnings.extend(unfinished);
        Ok(contents)
    }

    /// Begins a table or a page. `is_ours` says whether the file that is there is one too.
    pub fn output(&self, path: &Path, is_ours: impl FnOnce() -> bool) -> Result<Output> {
        let mut inputs = self.sources.inputs();
        inputs.extend(&self.files);
        // Any document may be in a folder, through a link if not itself. A file that has been moved may be anywhere.
        let may_be = |file: &PathBuf| !file.exists() || file.is_dir() && FileKind::of(path).is_some();
        let may_be_input = self.files.is_empty() || self.files.iter().any(may_be);
        // It is read before it is locked, as Windows would not allow that afterwards.
        let is_suspect = may_be_input && path.is_file() && !is_ours();
        let output = Output::new(path, &inputs)?;
        match is_suspect && output.has_old() {
            true => Err(output::refusal(path, "was not written by qwen-run, so it may be an input of the batch")),
            false => Ok(output),
        }
    }

    /// The index of a line's schema.
    pub fn schema_of(&self, line: &Line) -> Option<usize> {
        self.sources.schema.as_ref().map(|_| 0).or_else(|| self.places.get(line.format()?).copied())
    }

    /// Gives `visit` each entry in order.
    pub fn each(&self, mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let mut lines = Lines::open(&self.sources.journal)?;
        for _ in 0..self.written.records {
            let Some(line) = lines.next()? else { break };
            visit(self.entry(line)?)?;
        }
        Ok(())
    }

    fn entry(&self, line: Line) -> Result<Entry> {
        let answer = Entry::first_answer(&line);
        let Some(correction) = self.corrected.get(&line.origin().record).map(|&index| self.corrections.get(index))
        else {
            return Ok(Entry { line, answer, decision: None });
        };
        let (value, refuse) = (&correction.value, |fault: &str| self.corrections.refuse(correction.line, fault));
        if let Some(Err(fault)) = self.schema_of(&line).map(|index| self.schemas[index].1.validate(value)) {
            return Err(refuse(&format!("breaks the schema {fault}; correct it again")));
        }
        let own = answer.and_then(|json| serde_json::from_str::<Value>(&json).ok());
        let is_same = own.is_some_and(|own| is_same_value(&own, value));
        let is_first_answer = line.origin().first_settings.is_none();
        if correction.is_unmarked() && correction.says_accepted() && is_first_answer && !is_same {
            return Err(refuse("accepts an answer that its record lacks; use the corrections of this batch"));
        }
        let decision = if is_same { "accepted" } else { "corrected" };
        Ok(Entry { line, answer: Some(correction.answer.get().into()), decision: Some(decision) })
    }
}
