//! The journal: a batch's output file, which is also its state.
//!
//! Lines are appended in input order. So wherever a run is stopped, the file holds the first records' lines and at
//! most the start of one more, and the next run has only to check the former and cut off the latter.
//!
//! A line that replaces an earlier one is appended in the same way to a second file, the journal's *revisions*. A reader
//! sees those in their places. At the end of a run, or at the start of the next, a rename puts them into the journal.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::line::Line;
use super::reader::{Lines, revisions_path};
use super::replace::Replacement;
use crate::{Error, Result};

/// How often lines are forced to the disk, which bounds what a power cut makes the next run repeat.
const SYNC_EVERY: Duration = Duration::from_secs(5);

pub struct Journal {
    path: PathBuf,
    file: File,
    /// False for a pipe or a device, which cannot be resumed.
    pub is_file: bool,
    revisions: Option<File>,
    synced: Instant,
}

impl Journal {
    /// Opens or creates the file, and keeps other batches off it until this is dropped.
    pub fn open(path: &Path, warnings: &mut Vec<String>) -> Result<Self> {
        let name = path.display().to_string();
        if name == "-" {
            let remedy = "name a file; /dev/stdout will do for a pipe";
            return Err(Error::Options(format!("a batch resumes from its output, so {remedy}")));
        }
        let is_file = path.metadata().map_or(true, |metadata| metadata.is_file());
        let file = File::options().read(is_file).write(true).create(true).truncate(false).open(path);
        let file = file.map_err(|error| Error::Io(format!("cannot open {name}: {error}")))?;
        match is_file.then(|| file.try_lock()) {
            Some(Err(TryLockError::WouldBlock)) => {
                return Err(Error::Io(format!("another batch is writing {name}; wait for it, or name another output")));
            }
            Some(Err(TryLockError::Error(error))) => {
                warnings.push(format!("cannot lock {name} ({error}); see that no other batch writes to it"));
            }
            Some(Ok(())) | None => {}
        }
        Ok(Self { path: path.into(), file, is_file, revisions: None, synced: Instant::now() })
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
        let revisions = self.revisions.take().map_or_else(|| File::create(revisions_path(&self.path)), Ok);
        let written = revisions.and_then(|revisions| self.revisions.insert(revisions).write_all(line.bytes()));
        written.map_err(|error| self.cannot_write(error))?;
        self.sync_now_and_then()
    }

    /// Puts any revisions into the journal, and gives the last of them. They are kept until [`Self::drop_revisions`].
    pub fn apply_revisions(&mut self) -> Result<Option<Line>> {
        self.revisions = None;
        if !self.is_file || !revisions_path(&self.path).exists() {
            return Ok(None);
        }
        let (mut lines, mut new) = (self.lines()?.revised()?, Replacement::of(&self.path)?);
        let mut out = BufWriter::new(new.file());
        while let Some(line) = lines.next()? {
            out.write_all(line.bytes()).map_err(|error| self.cannot_write(error))?;
        }
        out.flush().map_err(|error| self.cannot_write(error))?;
        drop(out);
        // Nobody else knows of the new file yet, so this fails only where there are no locks.
        let _ = new.file().try_lock();
        self.file = new.finish()?;
        Ok(lines.last_revision)
    }

    pub fn drop_revisions(&self) -> Result<()> {
        match fs::remove_file(revisions_path(&self.path)) {
            Err(error) if self.is_file && error.kind() != io::ErrorKind::NotFound => Err(self.cannot_write(error)),
            _ => Ok(()),
        }
    }

    fn sync_now_and_then(&mut self) -> Result<()> {
        if self.synced.elapsed() >= SYNC_EVERY { self.sync() } else { Ok(()) }
    }

    pub fn sync(&mut self) -> Result<()> {
        self.synced = Instant::now();
        let mut files = self.is_file.then_some(&self.file).into_iter().chain(&self.revisions);
        files.try_for_each(File::sync_data).map_err(|error| self.cannot_write(error))
    }

    fn cannot_write(&self, error: io::Error) -> Error {
        Error::Io(format!(
            "cannot write {} (the same command resumes once that is mended): {error}",
            self.path.display()
        ))
    }
}
