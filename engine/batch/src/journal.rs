//! The journal: a batch's output file, which is also its state.
//!
//! Lines are appended in input order. So wherever a run is stopped, the file holds the first records' lines and at
//! most the start of one more, and the next run has only to check the former and cut off the latter.
//!
//! A line that replaces an earlier one is appended in the same way to a second file, the journal's *revisions*. A reader
//! sees those in their places. At the end of a run, or at the start of the next, a rename puts them into the journal.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::line::Line;
use super::output::{self, Output, Readers};
use super::reader::{Lines, revisions_path};
use crate::error::{BatchError, Result};

/// How often lines are forced to the disk, which bounds what a power cut makes the next run repeat.
const SYNC_EVERY: Duration = Duration::from_secs(5);

pub struct Journal {
    pub path: PathBuf,
    file: File,
    /// False for a pipe or a device, which cannot be resumed.
    pub is_file: bool,
    readers: Readers,
    /// Whether all its lines have been found to be for this input.
    is_checked: bool,
    revisions: Option<File>,
    synced: Instant,
}

impl Journal {
    /// Opens or creates the file, and keeps other batches off it until this is dropped.
    pub fn open(path: &Path, readers: Readers, warnings: &mut Vec<String>) -> Result<Self> {
        let name = path.display().to_string();
        if name == "-" {
            let remedy = "name a file; /dev/stdout will do for a pipe";
            return Err(BatchError::Options(format!("a batch resumes from its output, so {remedy}")));
        }
        let (file, no_lock) = output::open_journal(path, readers)?;
        warnings
            .extend(no_lock.map(|error| format!("cannot lock {name} ({error}); see that no other batch writes to it")));
        let (path, is_file) = (path.to_owned(), path.is_file());
        Ok(Self { path, file, is_file, readers, is_checked: false, revisions: None, synced: Instant::now() })
    }

    /// Its lines, without revisions. Nothing may be appended until those have been read through.
    pub fn lines(&self) -> Result<Lines> {
        let file = self.is_file.then(|| self.file.try_clone()).transpose();
        Lines::of_file(file.map_err(|error| self.cannot_write(error))?, &self.path)
    }

    /// Cuts off what follows the whole lines that `lines` has read.
    pub fn go_on_after(&mut self, lines: &Lines) -> Result<()> {
        if !self.is_file {
            return Ok(());
        }
        self.is_checked = true;
        self.readers.restrict(&self.file, None);
        let (bytes, is_terminated) = lines.end();
        let cut = self.file.set_len(bytes).and_then(|()| self.file.seek(SeekFrom::End(0)));
        cut.and_then(|_| self.file.write_all(if is_terminated { b"" } else { b"\n" }))
            .map_err(|it| self.cannot_write(it))
    }

    /// After an error, nothing more may be appended.
    pub fn append(&mut self, line: &Line) -> Result<()> {
        self.file.write_all(line.bytes()).map_err(|error| self.cannot_write(error))?;
        self.sync_now_and_then()
    }

    /// Replaces the line of the same record. Records must come in order.
    pub fn revise(&mut self, line: &Line) -> Result<()> {
        let create = || output::create_revisions(&revisions_path(&self.path), &self.file, self.readers);
        let revisions = self.revisions.take().map_or_else(create, Ok);
        let written = revisions.and_then(|revisions| self.revisions.insert(revisions).write_all(line.bytes()));
        written.map_err(|error| self.cannot_write(error))?;
        self.sync_now_and_then()
    }

    pub fn has_revisions(&self) -> bool {
        self.is_file && revisions_path(&self.path).exists()
    }

    /// Puts any revisions into the journal, and gives the last of them. They are kept until [`Self::drop_revisions`].
    pub fn apply_revisions(&mut self) -> Result<Option<Line>> {
        self.revisions = None;
        if self.has_revisions() { self.rewrite(|_| {}) } else { Ok(None) }
    }

    pub fn drop_revisions(&self) -> Result<()> {
        if self.is_file { output::remove(&revisions_path(&self.path)) } else { Ok(()) }
    }

    /// Takes back what this run has revised before it found that the input is another one.
    pub fn drop_unchecked_revisions(&self) -> Result<()> {
        if self.revisions.is_some() && !self.is_checked { self.drop_revisions() } else { Ok(()) }
    }

    /// Records that all lines have been found to be for the input that has this digest.
    ///
    /// Lines that name no run stay as their release wrote them.
    pub fn name_input(&mut self, whole: &str) -> Result<()> {
        let is_stale = |line: &Line| line.origin().run.is_some() && line.origin().whole.as_deref() != Some(whole);
        let mut lines = self.lines()?;
        while let Some(line) = lines.next()? {
            if is_stale(&line) {
                let name = |line: &mut Line| {
                    if is_stale(line) {
                        line.edit_origin(|origin| origin.whole = Some(whole.into()));
                    }
                };
                return self.rewrite(name).map(drop);
            }
        }
        Ok(())
    }

    /// Writes it anew with its revisions, and gives the last of those.
    fn rewrite(&mut self, edit: impl Fn(&mut Line)) -> Result<Option<Line>> {
        let old = self.file.try_clone().map_err(|error| self.cannot_write(error))?;
        let (mut lines, mut new) =
            (self.lines()?.revised()?, Output::over_locked(&self.path, Some(old), self.readers)?);
        while let Some(mut line) = lines.next()? {
            edit(&mut line);
            new.put(line.bytes())?;
        }
        self.file = new.finish()?;
        Ok(lines.last_revision)
    }

    fn sync_now_and_then(&mut self) -> Result<()> {
        if self.synced.elapsed() >= SYNC_EVERY { self.sync() } else { Ok(()) }
    }

    pub fn sync(&mut self) -> Result<()> {
        self.synced = Instant::now();
        let mut files = self.is_file.then_some(&self.file).into_iter().chain(&self.revisions);
        files.try_for_each(File::sync_data).map_err(|error| self.cannot_write(error))
    }

    fn cannot_write(&self, error: io::Error) -> BatchError {
        BatchError::Io(format!(
            "cannot write {} (the same command resumes once that is mended): {error}",
            self.path.display()
        ))
    }
}
