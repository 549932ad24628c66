//! One run of a batch: checks the lines that the journal has, and writes those that it lacks or that are to be redone.

use std::collections::HashSet;
use std::path::PathBuf;

use qwen_run_core::Engine;
use qwen_run_format::Format;

use super::answer::{Answerer, stored_schema};
use super::expected::Expected;
use super::journal::Journal;
use super::line::Line;
use super::record::{Record, Records};
use super::resume::{Checker, Stored};
use super::stored_settings::{DIGITS, StoredSettings};
use super::{Batch, Summary};
use crate::error::{BatchError, Result};

/// A record's line, and what is to become of it.
struct Done {
    line: Line,
    change: Change,
    expected: Option<Expected>,
    /// Of a new answer.
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq)]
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
    /// The files that this run reads, until a line has named them.
    files: Option<Vec<PathBuf>>,
}

impl Writer {
    fn write(&mut self, Done { mut line, change, expected, format }: Done) -> Result<()> {
        if let Some(format) = format.filter(|format| self.formats.insert(format.digest()[..DIGITS].into())) {
            line.edit_origin(|origin| origin.schemas.extend(stored_schema(&format)));
        }
        if let Some(files) = self.files.take_if(|_| change != Change::Nothing && self.journal.is_file) {
            line.edit_origin(|origin| origin.set_files(files, &self.journal.path));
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

pub fn run(batch: Batch, engine: &Engine, on_progress: impl FnMut(&Summary)) -> Result<Summary> {
    let summary = Summary::new(batch.total(), &batch.plan);
    let Batch { plan, mut records, examples, census, journal, .. } = batch;
    let (settings, run) = (&StoredSettings::new(&plan, &examples, engine), &format!("{:016x}", fastrand::u64(..)));
    let (census, cancel) = (census.as_ref(), &plan.cancel());
    let answerer = Answerer { engine, plan: &plan, examples: &examples, settings, census, cancel, run };
    answerer.check()?;

    let mut writer = Writer { journal, summary, formats: HashSet::new(), files: Some(plan.files()) };
    let result = write_all(&answerer, &mut records, &mut writer, on_progress);
    let Writer { mut journal, mut summary, .. } = writer;
    summary.cancelled = cancel.is_cancelled();
    match result {
        Err(error) if error.is_cancelled() => return Ok(summary),
        Err(error) if error.is_input() => return journal.drop_unchecked_revisions().and(Err(error)),
        result => result?,
    }
    journal.sync()?;
    journal.apply_revisions()?;
    if !summary.cancelled {
        journal.drop_revisions()?;
        records.whole().iter().try_for_each(|whole| journal.name_input(whole))?;
    }
    Ok(summary)
}

fn write_all(
    answerer: &Answerer,
    records: &mut Records,
    writer: &mut Writer,
    mut on_progress: impl FnMut(&Summary),
) -> Result<()> {
    let &Answerer { plan, settings, .. } = answerer;
    let checker = |lines| Checker { lines, settings, is_redo: plan.settings.redo_failed };
    // A journal that is refused is left as it is, so what would change it meanwhile waits for the last line's check.
    if answerer.census.is_some() && (plan.settings.redo_failed || writer.journal.has_revisions()) {
        let (mut stored, mut records) = (checker(writer.journal.lines()?.revised()?), records.again()?);
        while stored.next(&mut records, false)?.is_some() {}
    }

    // What an interrupted redo with these settings has tried is not tried again.
    let last_revision = writer.journal.apply_revisions()?.filter(|line| line.origin().settings == *settings);
    let redone = last_revision.map_or(0, |line| line.origin().record);
    writer.journal.drop_revisions()?;
    let first_settings = writer.journal.lines()?.next()?.map(|line| line.origin().batch_settings().clone());
    let first_settings = first_settings.filter(|first| first != settings);
    let mut stored = checker(writer.journal.lines()?);
    if !plan.settings.redo_failed {
        while let Some((record, Stored { line, .. })) = stored.next(records, false)? {
            writer.write(Done::stored(line, record))?;
        }
    }
    on_progress(&writer.summary);

    // A redo takes the stored lines along with the records, so that it needs no list of the failed ones.
    let (end_sender, end) = std::sync::mpsc::channel();
    let mut stored = Some(stored);
    let mut take = move || match stored.as_mut().map(|it| it.next(records, true)).transpose()?.flatten() {
        Some((record, line)) => Ok(Some((record, Some(line)))),
        None => {
            stored.take().into_iter().for_each(|stored| drop(end_sender.send(stored.lines)));
            Ok(records.next(None, true)?.map(|record| (record, None)))
        }
    };
    let next = || take().or_else(|error: BatchError| if error.is_cancelled() { Ok(None) } else { Err(error) });
    let answer = |(record, stored): (Record, Option<Stored>)| {
        let done = match stored {
            Some(Stored { line, is_current }) if line.report.usable || is_current && record.number <= redone => {
                Some(Done::stored(line, record))
            }
            stored => answer_anew(answerer, record, stored, first_settings.as_ref())?,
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
    answerer.engine.in_order(next, answerer.cancel, answer, write)?;
    end.try_iter().try_for_each(|lines| writer.journal.go_on_after(&lines))
}

/// `None` if it was cancelled.
fn answer_anew(
    answerer: &Answerer,
    record: Record,
    stored: Option<Stored>,
    first: Option<&StoredSettings>,
) -> Result<Option<Done>> {
    let Some((mut line, format)) = answerer.answer(&record)? else { return Ok(None) };
    if first.is_some() {
        line.edit_origin(|origin| origin.first_settings = first.cloned());
    }
    let Some(Stored { line: stored, is_current }) = stored else {
        return Ok(Some(Done { line, change: Change::Append, expected: record.expected, format }));
    };
    // An answer that only waits for review is worth more than none, as long as it is to the same record.
    if is_current && stored.report.whole_answer().is_some() && line.report.whole_answer().is_none() {
        return Ok(Some(Done::stored(stored, record)));
    }
    line.edit_origin(|origin| origin.take_over(stored.origin()));
    Ok(Some(Done { line, change: Change::Revise, expected: record.expected, format }))
}
