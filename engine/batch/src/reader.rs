//! Reads the whole lines of a [journal](super::journal).

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;

use super::line::Line;
use super::output::resolved;
use crate::error::{BatchError, Result};

/// More than any line that a batch writes.
pub const MAX_LINE_BYTES: u64 = 1 << 30;

pub fn revisions_path(journal: &Path) -> PathBuf {
    resolved(journal).with_added_extension("redo")
}

pub struct Lines {
    path: PathBuf,
    /// Until its end.
    reader: Option<BufReader<File>>,
    count: u64,
    /// Of the last line.
    record: u64,
    bytes: u64,
    is_terminated: bool,
    /// With the next of them.
    revisions: Option<(Box<Self>, Option<Line>)>,
    /// The latest that has replaced a line.
    pub last_revision: Option<Line>,
}

impl Lines {
    /// The journal at `path`, with its revisions.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).and_then(|file| match file.metadata()?.is_file() {
            true => Ok(file),
            false => Err(io::Error::other("it is no file; name the output of a batch")),
        });
        let file = file.map_err(|error| BatchError::Input(format!("cannot read {}: {error}", path.display())))?;
        Self::of_file(Some(file), path)?.revised()
    }

    /// From the start of `file`. Without one there are no lines.
    pub fn of_file(mut file: Option<File>, path: &Path) -> Result<Self> {
        file.iter_mut().try_for_each(Seek::rewind).map_err(|error| unreadable(path, error))?;
        let (path, reader) = (path.into(), file.map(BufReader::new));
        let (revisions, last_revision) = (None, None);
        Ok(Self { path, reader, count: 0, record: 0, bytes: 0, is_terminated: true, revisions, last_revision })
    }

    pub fn revised(self) -> Result<Self> {
        let path = revisions_path(&self.path);
        let file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(self),
            file => file.map_err(|error| unreadable(&path, error))?,
        };
        let mut revisions = Self::of_file(Some(file), &path)?;
        let first = revisions.next()?;
        Ok(Self { revisions: Some((revisions.into(), first)), ..self })
    }

    pub fn next(&mut self) -> Result<Option<Line>> {
        let Some(line) = self.next_own()? else { return Ok(None) };
        let Some((revisions, next)) = &mut self.revisions else { return Ok(Some(line)) };
        let Some(revision) = next.take_if(|revision| revision.origin().record == line.origin().record) else {
            return Ok(Some(line));
        };
        let (old, new) = (line.origin(), revision.origin());
        if old.run != new.run || old.batch_settings() != new.batch_settings() {
            return Err(revisions.refuse("is left from another journal of that name; remove this file"));
        }
        *next = revisions.next()?;
        self.last_revision = Line::parse(revision.bytes().into()).ok();
        Ok(Some(revision))
    }

    fn next_own(&mut self) -> Result<Option<Line>> {
        let Some(reader) = &mut self.reader else { return Ok(None) };
        let mut text = Vec::new();
        reader.take(MAX_LINE_BYTES).read_until(b'\n', &mut text).map_err(|error| unreadable(&self.path, error))?;
        if text.is_empty() || is_torn(&text, self.count == 0) {
            self.reader = None;
            return Ok(None);
        }
        (self.count, self.bytes, self.is_terminated) =
            (self.count + 1, self.bytes + text.len() as u64, text.ends_with(b"\n"));
        let line = Line::parse(text).map_err(|fault| self.refuse(&fault))?;
        if std::mem::replace(&mut self.record, line.origin().record) >= self.record {
            return Err(
                self.refuse("is out of order; name a journal as its batch wrote it, and join shards with merge")
            );
        }
        Ok(Some(line))
    }

    /// The error for a fault of the last line.
    pub fn refuse(&self, fault: &str) -> BatchError {
        BatchError::Input(format!("line {} of {} {fault}", self.count, self.path.display()))
    }

    /// The length of the lines so far, and whether the last has its line break.
    pub fn end(&self) -> (u64, bool) {
        (self.bytes, self.is_terminated)
    }
}

fn unreadable(path: &Path, error: io::Error) -> BatchError {
    BatchError::Io(format!("cannot read {}: {error}", path.display()))
}

/// Whether this is the start of a line that was never finished. As a first line, it must look like one of ours: the
/// file may be someone's notes.
fn is_torn(text: &[u8], is_first: bool) -> bool {
    const START: &[u8] = b"{\"id\":";
    let looks_ours = text.starts_with(START) || START.starts_with(text) || text.iter().all(|&byte| byte == 0);
    let is_last = !text.ends_with(b"\n") && (text.len() as u64) < MAX_LINE_BYTES;
    is_last && (!is_first || looks_ours) && serde_json::from_slice::<IgnoredAny>(text).is_err()
}
