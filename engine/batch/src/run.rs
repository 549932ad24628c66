//! One run of a batch: checks the lines that the journal has, and writes those that it lacks or that are to be redone.

use std::collections::HashSet;
use std::path::PathBuf;

use qwen_run_core::Engine;
use qwen_run_format::Format;
use serde_json::Value;

use super::answer::{Answerer, stored_schema};
use super::expected::Expected;
use super::input::Depth;
use super::journal::Journal;
use super::learning::Lessons;
use super::line::{Line, Provenance};
use super::pages;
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
    let mut summary = Summary::new(batch.total(), &batch.plan);
    let Batch { mut plan, mut records, examples, labels, census, journal, .. } = batch;
    records.read_with(engine.beside(plan.reader.clone()));
    plan.options.reader = Some(engine.beside(plan.reader()));
    let (settings, run) = (&StoredSettings::new(&plan, &examples, engine), &format!("{:016x}", fastrand::u64(..)));
    let (census, cancel) = (census.as_ref(), &plan.cancel());
    let (first_plan, lessons) = (&plan.clone(), &Lessons::default());
    let answerer = Answerer { engine, plan: first_plan, examples: &examples, settings, census, cancel, lessons, run };
    answerer.check()?;
    // Learning takes minutes, and is not begun for a journal that will be refused.
    if !labels.is_empty() && census.is_some() {
        check_all(&answerer, &records, &journal)?;
    }
    let lessons = &match Lessons::learn(&mut plan, labels, &journal, settings, answerer.for_labels()) {
        Err(error) if error.is_cancelled() => {
            summary.cancelled = true;
            return Ok(summary);
        }
        lessons => lessons?,
    };
    summary.lesson = plan.options.learned.as_ref().map(|it| it.lesson().clone());
    let answerer = Answerer { plan: &plan, lessons, ..answerer };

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

/// Refuses a journal that is not of this batch.
fn check_all(&Answerer { plan, settings, .. }: &Answerer, records: &Records, journal: &Journal) -> Result<()> {
    let mut stored = Checker { lines: journal.lines()?.revised()?, settings, is_redo: plan.settings.redo_failed };
    let mut records = records.again()?;
    while stored.next(&mut records, |_| false)?.is_some() {}
    Ok(())
}

fn write_all(
    answerer: &Answerer,
    records: &mut Records,
    writer: &mut Writer,
    mut on_progress: impl FnMut(&Summary),
) -> Result<()> {
    let (&Answerer { settings, lessons, .. }, is_redo) = (answerer, answerer.plan.settings.redo_failed);
    let revises = is_redo || lessons.are_new_to_any(&writer.journal)?;
    // A journal that is refused is left as it is, so what would change it meanwhile waits for the last line's check.
    if answerer.census.is_some() && (revises || writer.journal.has_revisions()) {
        check_all(answerer, records, &writer.journal)?;
    }

    // What an interrupted redo with these settings has tried is not tried again.
    let last_revision = writer.journal.apply_revisions()?.filter(|line| line.origin().settings == *settings);
    let redone = last_revision.map_or(0, |line| line.origin().record);
    writer.journal.drop_revisions()?;
    let first_settings = writer.journal.lines()?.next()?.map(|line| line.origin().batch_settings().clone());
    let first_settings = first_settings.filter(|first| first != settings);
    let mut stored = Checker { lines: writer.journal.lines()?, settings, is_redo };
    if !revises {
        while let Some((record, Stored { line, .. })) = stored.next(records, |_| false)? {
            writer.write(Done::stored(line, record))?;
        }
    }
    on_progress(&writer.summary);

    // A redo takes the stored lines along with the records, so that it needs no list of the failed ones.
    let (end_sender, end) = std::sync::mpsc::channel();
    let mut stored = Some(stored);
    let needs_text = move |line: &Line| {
        let Provenance { texts, pages, .. } = line.origin();
        let has_all =
            !texts.is_empty() && texts.values().filter_map(Value::as_str).any(|text| pages::are_all(text, pages));
        is_redo && !line.report.usable || lessons.change_prompt_of(line) || lessons.are_new_to(line) && !has_all
    };
    let mut take = move || match stored.as_mut().map(|it| it.next(records, needs_text)).transpose()?.flatten() {
        Some((record, line)) => Ok(Some((record, Some(line)))),
        None => {
            stored.take().into_iter().for_each(|stored| drop(end_sender.send(stored.lines)));
            Ok(records.next(None, Depth::Text)?.map(|record| (record, None)))
        }
    };
    let next = || take().or_else(|error: BatchError| if error.is_cancelled() { Ok(None) } else { Err(error) });
    let answer = |(record, stored): (Record, Option<Stored>)| {
        let stands = |Stored { line, is_current }: &Stored| {
            let is_to_redo = is_redo && !line.report.usable && !(*is_current && record.number <= redone);
            !(is_to_redo || lessons.change_prompt_of(line) && record.question.is_ok())
        };
        let done = match stored {
            Some(stored) if stands(&stored) && lessons.are_new_to(&stored.line) => answerer
                .reconsider(&stored.line, &record)?
                .map(|line| Done { change: Change::Revise, ..Done::stored(line, record) }),
            Some(stored) if stands(&stored) => Some(Done::stored(stored.line, record)),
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
    mut record: Record,
    stored: Option<Stored>,
    first: Option<&StoredSettings>,
) -> Result<Option<Done>> {
    let Some((mut line, format)) = answerer.answer(&mut record)? else { return Ok(None) };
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
