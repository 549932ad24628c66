//! The file that a review page saves: one JSON object a line, with a record's `id` and its right `answer`.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use super::input::fields::as_typed;
use super::settings::digest;
use crate::{Error, Result, document};

/// A person's word on one record.
#[derive(Deserialize)]
pub struct Correction {
    id: Box<RawValue>,
    pub answer: Box<RawValue>,
    #[serde(default)]
    review: Review,
    /// The digests of the record's texts, by field, if a review page wrote the line.
    #[serde(skip)]
    texts: Vec<(String, String)>,
    /// Of the file, from 1.
    #[serde(skip)]
    pub line: usize,
}

/// What a review page adds. A file that is written by hand needs none of it.
#[derive(Default, Deserialize)]
struct Review {
    /// Tells apart records that have the same id, where their texts do not.
    record: Option<u64>,
}

impl Correction {
    /// Records of other batches have the same ids and numbers, so texts decide where both have them.
    fn is_for(&self, record: u64, texts: &Map<String, Value>) -> bool {
        let mut shared =
            self.texts.iter().filter_map(|(field, own)| Some(digest(texts.get(field)?) == *own)).peekable();
        match shared.peek() {
            Some(_) => shared.all(|is_same| is_same),
            None => self.review.record.is_none_or(|number| number == record),
        }
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(self.answer.get()).unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Corrections {
    pub name: String,
    by_id: HashMap<String, Vec<Correction>>,
}

impl Corrections {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let unreadable = |error| Error::Input(format!("cannot read {name}: {error}"));
        let mut by_id = HashMap::<_, Vec<_>>::new();
        for (text, line) in
            BufReader::new(document::decoded(File::open(path).map_err(unreadable)?, None)).lines().zip(1..)
        {
            let text = text.map_err(unreadable)?;
            let text = text.trim_start_matches('\u{feff}').trim();
            if text.is_empty() {
                continue;
            }
            let correction: Correction =
                serde_json::from_str(&crate::json::mend_surrogates(text)).map_err(|error| {
                    Error::Input(format!(
                        "line {line} of {name} is no correction ({error}); it needs an id and an answer"
                    ))
                })?;
            let members: Map<_, _> =
                correction.review.record.and_then(|_| crate::json::parse(text, "").ok()).unwrap_or_default();
            let texts =
                members.iter().filter(|(field, text)| text.is_string() && !["id", "answer"].contains(&field.as_str()));
            let texts = texts.map(|(field, text)| (field.clone(), digest(text))).collect();
            by_id.entry(key(&correction.id)).or_default().push(Correction { line, texts, ..correction });
        }
        Ok(Self { name, by_id })
    }

    /// Those for a record that has these texts.
    pub fn all_of(&self, record: u64, id: &RawValue, texts: &Map<String, Value>) -> Vec<&Correction> {
        self.by_id.get(&key(id)).into_iter().flatten().filter(|correction| correction.is_for(record, texts)).collect()
    }

    /// Files of several sittings may be joined, so the last counts. Of equal records, each has its own first.
    pub fn of(&self, record: u64, id: &RawValue, texts: &Map<String, Value>) -> Option<&Correction> {
        self.all_of(record, id, texts)
            .into_iter()
            .max_by_key(|it| it.review.record.is_none_or(|number| number == record))
    }

    pub fn lines(&self) -> impl Iterator<Item = usize> {
        self.by_id.values().flatten().map(|correction| correction.line)
    }
}

/// An id as a table shows it, so that `7` is `"7"`.
pub fn key(id: &RawValue) -> String {
    match as_typed(id) {
        Value::String(text) => text,
        other => other.to_string(),
    }
}
