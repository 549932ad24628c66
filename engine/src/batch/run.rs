//! One run of a batch: checks the lines that the journal has, and writes those that it lacks or that are to be redone.

use std::collections::HashSet;

use super::answer::{Answerer, stored_schema};
use super::expected::Expected;
use super::journal::Journal;
use super::line::Line;
use super::reader::Lines;
use super::record::{Record, Records};
use super::settings::{DIGITS, Settings};
use super::{Batch, Summary, workers};
use crate::{Engine, Format, Result};

const OTHER_OUTPUT: &str = "name another output, or remove this one";

/// A record, and its line if it has one.
type Work = (Record, Option<Line>);

/// A record's line, and what is to become of it.
struct Done {
    line: Line,
    change: Change,
    expected: Option<Expected>,
    /// Of a new answer.
    format: Option<Format>,
}

#[derive(Clone, Copy)]
enum Change {
    Nothing,
    Revise,
    Append,
}

impl Done {
    /// A stored line, with the fields that are now to be kept.
    fn stored(mut line: Line, record: Record) -> Self {
        let mut change = Change::Nothing;
        if !record.kept.is_empty() && !line.origin().kept.iter().eq(&record.kept) {
            line.edit_origin(|origin| origin.kept = record.kept);
            change = Change::Revise;
        }
        Self { line, change, expected: record.expected, format: None }
    }
}

/// The journal, and the counts of its lines.
struct Writer {
    journal: Journal,
    summary: Summary,
    /// The formats whose schema this run has stored.
    formats: HashSet<String>,
}

impl Writer {
    fn write(&mut self, Done { mut line, change, expected, format }: Done) -> Result<()> {
        if let Some(format) = format.filter(|format| self.formats.insert(format.digest()[..DIGITS].into())) {
            line.edit_origin(|origin| origin.schemas.extend(stored_schema(&format)));
        }
        match change {
            Change::Nothing => {}
            Change::Revise => self.journal.revise(&line)?,
            Change::Append => self.journal.append(&line)?,
        }
        self.summary.add(&line.report, expected.as_ref());
        Ok(())
    }
}

pub fn run(batch: Batch, engine: &Engine, mut on_progress: impl FnMut(&Summary)) -> Result<Summary> {
    let summary = Summary::new(batch.total(), &batch.plan);
    let Batch { plan, mut records, examples, all_records, mut journal, .. } = batch;
    let (cancel, settings) = (plan.cancel.clone().unwrap_or_default(), Settings::new(&plan, &examples, engine));
    let answerer =
        Answerer { engine, plan: &plan, examples: &examples, settings: &settings, all_records, cancel: &cancel };
    answerer.check()?;

    // What an interrupted redo with these settings has tried is not tried again.
    let last_revision = journal.apply_revisions()?.filter(|line| line.origin().settings == settings);
    let redone = last_revision.map_or(0, |line| line.origin().record);
    journal.drop_revisions()?;
    let first_settings = journal.lines()?.next()?.map(|line| line.origin().batch_settings().clone());
    let first_settings = first_settings.filter(|first| *first != settings);
    let (mut lines, mut writer) = (journal.lines()?, Writer { journal, summary, formats: HashSet::new() });
    if !plan.redo_failed {
        while let Some(line) = lines.next()? {
            let record = check(&line, &lines, &mut records, &settings, false)?;
            writer.write(Done::stored(line, record))?;
        }
    }
    on_progress(&writer.summary);

    // A redo takes the stored lines along with the records, so that it needs no list of the failed ones.
    let (end_sender, end) = std::sync::mpsc::channel();
    let mut lines = Some(lines);
    let next = || match lines.as_mut().map(Lines::next).transpose()?.flatten().zip(lines.as_ref()) {
        Some((line, lines)) => Ok(Some((check(&line, lines, &mut records, &settings, true)?, Some(line)))),
        None => {
            lines.take().into_iter().for_each(|lines| drop(end_sender.send(lines)));
            Ok(records.next()?.map(|record| (record, None)))
        }
    };
    let answer = |(record, stored): Work| {
        let done = match stored {
            Some(line) if line.report.usable || record.number <= redone => Some(Done::stored(line, record)),
            stored => answer_anew(&answerer, record, stored, first_settings.as_ref())?,
        };
        Ok(done.map(|done| (done.line.bytes().len(), done)).map(|(bytes, done)| (done, 2 * bytes)))
    };
    let write = |done: Done| {
        // The stored lines end before the first new one is taken.
        end.try_iter().try_for_each(|lines| writer.journal.go_on_after(&lines))?;
        writer.write(done)?;
        on_progress(&writer.summary);
        Ok(())
    };
    // The spare workers have a record ready for a slot while others are busy with their rules.
    workers::run(next, engine.info().parallel * 3 / 2, &cancel, answer, write)?;

    let Writer { mut journal, mut summary, .. } = writer;
    end.try_iter().try_for_each(|lines| journal.go_on_after(&lines))?;
    journal.sync()?;
    journal.apply_revisions()?;
    summary.cancelled = cancel.is_cancelled();
    if !summary.cancelled {
        journal.drop_revisions()?;
    }
    Ok(summary)
}

/// The record of the line that `lines` gave last. A file that is refused is left as it is.
fn check(line: &Line, lines: &Lines, records: &mut Records, settings: &Settings, is_redo: bool) -> Result<Record> {
    let stored = line.origin().batch_settings();
    if stored != settings && !(is_redo && stored.text("shard") == settings.text("shard")) {
        let differences = settings.differences(stored).join(", ");
        let redo = if is_redo { "" } else { "add --redo-failed to answer only the failed records with these, " };
        return Err(lines.refuse(&format!("was made with other settings: {differences}; {redo}{OTHER_OUTPUT}")));
    }
    line.check_record(records.next()?, settings, is_redo)
        .map_err(|fault| lines.refuse(&format!("{fault}; {OTHER_OUTPUT}")))
}

/// `None` if it was cancelled.
fn answer_anew(
    answerer: &Answerer,
    record: Record,
    stored: Option<Line>,
    first: Option<&Settings>,
) -> Result<Option<Done>> {
    let Some((mut line, format)) = answerer.answer(&record)? else { return Ok(None) };
    if first.is_some() {
        line.edit_origin(|origin| origin.first_settings = first.cloned());
    }
    let Some(stored) = stored else {
        return Ok(Some(Done { line, change: Change::Append, expected: record.expected, format }));
    };
    // An answer that only waits for review is worth more than none, as long as it is to the same record.
    let is_current = stored.origin().input == line.origin().input || stored.origin().texts == line.origin().texts;
    if is_current && stored.report.whole_answer().is_some() && line.report.whole_answer().is_none() {
        return Ok(Some(Done::stored(stored, record)));
    }
    line.edit_origin(|origin| origin.schemas = stored.origin().schemas.clone());
    Ok(Some(Done { line, change: Change::Revise, expected: record.expected, format }))
}
