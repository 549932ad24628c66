//! Checks that a journal's lines are for the records that the input has now.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::identity::Digests;
use super::input::Depth;
use super::line::{Line, input_digest};
use super::reader::Lines;
use super::record::{Record, Records};
use super::stored_settings::StoredSettings;
use crate::error::Result;

const OTHER_OUTPUT: &str = "name another output, or remove this one";

pub struct Checker<'a> {
    pub lines: Lines,
    /// Of this run.
    pub settings: &'a StoredSettings,
    /// Whether the settings may differ, and a record that has no usable answer may have been mended.
    pub is_redo: bool,
}

pub struct Stored {
    pub line: Line,
    /// Whether it was made from the record as that is now.
    pub is_current: bool,
}

impl Checker<'_> {
    /// The next line and its record. A document that has not changed, or that could not be read, is read again only if its
    /// line `needs_text`.
    pub fn next(
        &mut self,
        records: &mut Records,
        needs_text: impl Fn(&Line) -> bool,
    ) -> Result<Option<(Record, Stored)>> {
        let Some(line) = self.lines.next()? else { return Ok(None) };
        let refuse = |fault: String| self.lines.refuse(&format!("{fault}{OTHER_OUTPUT}"));
        let (settings, stored) = (self.settings, line.origin().batch_settings());
        if stored != settings && !(self.is_redo && stored.text("shard") == settings.text("shard")) {
            let differences = settings.differences(stored).join(", ");
            let redo =
                if self.is_redo { "" } else { "add --redo-failed to answer only the failed records with these, " };
            return Err(refuse(format!("was made with other settings: {differences}; {redo}")));
        }
        let number = line.origin().record;
        let depth = match &line.origin().file {
            _ if needs_text(&line) => Depth::Text,
            _ if line.had_no_prompt() => Depth::Name,
            digest => digest.as_deref().map_or(Depth::Text, Depth::Unless),
        };
        let record = match records.next(Some(line.origin()), depth)? {
            Some(record) if record.number == number => record,
            Some(record) => return Err(refuse(format!("is for record {number}, not {}; ", record.number))),
            None => return Err(refuse(format!("is for record {number}, which the input no longer has; "))),
        };
        let is_current = self.is_current(&line, &record);
        if !is_current && !self.may_differ(&line, &record) {
            let cause = record.question.err().map_or_else(String::new, |fault| format!(" ({fault})"));
            return Err(refuse(format!("was made from another input: record {number} differs{cause}; ")));
        }
        Ok(Some((record, Stored { line, is_current })))
    }

    fn is_current(&self, line: &Line, record: &Record) -> bool {
        let stored = line.origin();
        if line.id.get() == record.id.get() && (stored.is_of_file(record) || is_of_earlier_reader(line, record)) {
            return true;
        }
        if stored.settings.text("template") == self.settings.text("template") {
            return stored.input == input_digest(record) || record.first_digest.as_ref() == Some(&stored.input);
        }
        line.id.get() == record.id.get() && stored.text_digests().agree(&Digests::of(&record.texts())) != Some(false)
    }

    fn may_differ(&self, line: &Line, record: &Record) -> bool {
        let has_place = line.id.get() == record.id.get() || line.id.get() == record.number.to_string();
        // A record that could not be read has no prompt to compare, and a later release may read more.
        let was_unreadable = has_place && line.had_no_prompt();
        // An answer that is held is not given up for another record, nor for one that has been removed.
        let is_mended = line.report.whole_answer().is_none() || has_place && record.question.is_ok();
        was_unreadable || self.is_redo && !line.report.usable && is_mended
    }
}

/// Whether a line that has no digest of its file is of this document all the same. The readers that made such lines gave
/// other texts. So the file must be older than the answer, or else still have every letter and digit of the stored text.
fn is_of_earlier_reader(line: &Line, record: &Record) -> bool {
    let Some((path, _)) = record.file.as_ref().filter(|_| line.origin().file.is_none() && !line.had_no_prompt()) else {
        return false;
    };
    let answered = line.report.created_at.as_deref().and_then(|it| humantime::parse_rfc3339(it).ok());
    let counts = |texts: &Map<String, Value>| {
        let mut counts = HashMap::<char, usize>::new();
        let letters = texts.values().filter_map(Value::as_str).flat_map(str::chars).filter(|it| it.is_alphanumeric());
        letters.for_each(|letter| *counts.entry(letter).or_default() += 1);
        counts
    };
    let has_all = || {
        let (old, new) = (counts(&line.origin().texts), counts(&record.texts()));
        !old.is_empty() && old.iter().all(|(letter, count)| new.get(letter) >= Some(count))
    };
    path.metadata()
        .and_then(|it| it.modified())
        .ok()
        .zip(answered)
        .is_some_and(|(changed, answered)| changed < answered)
        || has_all()
}
