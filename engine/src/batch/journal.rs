//! The journal: a batch's output file, which is also its only state.
//!
//! Lines are appended in input order. So wherever a run is stopped, the file holds the first records' lines and at
//! most the start of one more, and the next run has only to check the former and cut off the latter.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;

use super::line::{self, Report};
use super::record::{Record, Records};
use super::settings::Settings;
use crate::{Error, Result};

/// How often lines are forced to the disk, which bounds what a power cut makes the next run repeat.
const SYNC_EVERY: Duration = Duration::from_secs(5);
/// More than any line that a batch writes.
const MAX_LINE_BYTES: u64 = 1 << 30;

pub struct Journal {
    name: String,
    file: File,
    /// False for a pipe or a device, which cannot be resumed.
    is_file: bool,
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
        Ok(Self { name, file, is_file, synced: Instant::now() })
    }

    /// Takes from `records` those that already have their line, and shows each to `count`. A file that is refused is
    /// left as it is.
    pub fn resume(
        &mut self,
        records: &mut Records,
        settings: &Settings,
        mut count: impl FnMut(&Report, &Record),
    ) -> Result<()> {
        if !self.is_file {
            return Ok(());
        }
        let name = &self.name;
        let (mut reader, mut text) = (BufReader::new(&self.file), Vec::new());
        let (mut kept_bytes, mut is_terminated) = (0, true);
        for number in 1_u64.. {
            text.clear();
            let read = reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut text);
            if read.map_err(|error| Error::Io(format!("cannot read {name}: {error}")))? == 0 || is_torn(&text, number) {
                break;
            }
            let (report, record) = line::recognize(&text, records.next()?, settings).map_err(|fault| {
                Error::Input(format!("line {number} of {name} {fault}; name another output, or remove this one"))
            })?;
            count(&report, &record);
            kept_bytes += text.len() as u64;
            is_terminated = text.ends_with(b"\n");
        }
        let cut = self.file.set_len(kept_bytes).and_then(|()| self.file.seek(SeekFrom::End(0)));
        cut.and_then(|_| self.file.write_all(if is_terminated { b"" } else { b"\n" }))
            .map_err(|error| self.cannot_write(error))
    }

    /// After an error, nothing more may be appended.
    pub fn append(&mut self, line: &[u8]) -> Result<()> {
        self.file.write_all(line).map_err(|error| self.cannot_write(error))?;
        if self.synced.elapsed() >= SYNC_EVERY { self.sync() } else { Ok(()) }
    }

    pub fn sync(&mut self) -> Result<()> {
        self.synced = Instant::now();
        if self.is_file { self.file.sync_data().map_err(|error| self.cannot_write(error)) } else { Ok(()) }
    }

    fn cannot_write(&self, error: io::Error) -> Error {
        Error::Io(format!("cannot write {} (the same command resumes once that is mended): {error}", self.name))
    }
}

/// Whether this is the start of a line that was never finished. As a first line, it must look like one of ours: the
/// file may be someone's notes.
fn is_torn(text: &[u8], number: u64) -> bool {
    const START: &[u8] = b"{\"id\":";
    let looks_ours = text.starts_with(START) || START.starts_with(text) || text.iter().all(|&byte| byte == 0);
    let is_last = !text.ends_with(b"\n") && (text.len() as u64) < MAX_LINE_BYTES;
    is_last && (number > 1 || looks_ours) && serde_json::from_slice::<IgnoredAny>(text).is_err()
}
