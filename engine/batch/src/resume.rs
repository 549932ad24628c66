//! Checks that a journal's lines are for the records that the input has now.

use super::identity::Digests;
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
    /// The next line and its record. A document that could not be read is tried again only if it is `to_be_answered`.
    pub fn next(&mut self, records: &mut Records, to_be_answered: bool) -> Result<Option<(Record, Stored)>> {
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
        let record = match records.next(line.origin().run.as_deref(), to_be_answered || !line.had_no_prompt())? {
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
        if stored.settings.text("template") == self.settings.text("template") {
            return stored.input == input_digest(record);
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
