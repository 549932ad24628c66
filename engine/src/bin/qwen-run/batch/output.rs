//! The output file, which is also the batch's only state.
//!
//! Lines are appended in input order. So wherever a run is stopped, the file holds the first records' lines and at
//! most the start of one more, and the next run has only to check the former and cut off the latter.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::de::IgnoredAny;

use super::line::{self, Line, Settings, Tally};
use super::record::Records;
use crate::exit::BadInput;
use crate::terminal;

/// How often lines are forced to the disk, which bounds what a power cut makes the next run repeat.
const SYNC_EVERY: Duration = Duration::from_secs(5);
/// More than any line that a batch writes.
const MAX_LINE_BYTES: u64 = 1 << 30;

pub struct Output {
    name: String,
    file: File,
    /// False for a pipe or a device, which cannot be resumed.
    is_file: bool,
    synced: Instant,
    /// How the records in the file came out, those of earlier runs included.
    pub counts: BTreeMap<Tally, u64>,
}

impl Output {
    /// Opens or creates the file, and keeps other batches off it for as long as this process lives.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        if name == "-" {
            return Err(BadInput(
                "a batch resumes from its output, so name a file; /dev/stdout will do for a pipe".into(),
            )
            .into());
        }
        let is_file = path.metadata().map_or(true, |metadata| metadata.is_file());
        let file = File::options().read(is_file).write(true).create(true).truncate(false).open(path);
        let file = file.with_context(|| format!("cannot open {name}"))?;
        match is_file.then(|| file.try_lock()) {
            Some(Err(TryLockError::WouldBlock)) => {
                bail!("another batch is writing {name}; wait for it, or name another output")
            }
            Some(Err(TryLockError::Error(error))) => {
                terminal::warning(format_args!("cannot lock {name} ({error}); see that no other batch writes to it"));
            }
            Some(Ok(())) | None => {}
        }
        Ok(Self { name, file, is_file, synced: Instant::now(), counts: BTreeMap::new() })
    }

    /// How many records have their line.
    pub fn len(&self) -> u64 {
        self.counts.values().sum()
    }

    /// Takes from `records` those that already have their line. A file that is refused is left as it is.
    pub fn resume(&mut self, records: &mut Records, settings: &Settings) -> Result<()> {
        if !self.is_file {
            return Ok(());
        }
        let (mut reader, mut text) = (BufReader::new(&self.file), Vec::new());
        let (mut kept_bytes, mut is_terminated) = (0, true);
        for number in 1_u64.. {
            text.clear();
            let read = reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut text);
            if read.with_context(|| format!("cannot read {}", self.name))? == 0 || is_torn(&text, number) {
                break;
            }
            let tally = line::recognize(&text, records.next()?.as_ref(), settings).map_err(|fault| {
                BadInput(format!("line {number} of {} {fault}; name another output, or remove this one", self.name))
            })?;
            *self.counts.entry(tally).or_default() += 1;
            kept_bytes += text.len() as u64;
            is_terminated = text.ends_with(b"\n");
        }
        let cut = self.file.set_len(kept_bytes).and_then(|()| self.file.seek(SeekFrom::End(0)));
        cut.and_then(|_| self.file.write_all(if is_terminated { b"" } else { b"\n" }))
            .with_context(|| self.cannot_write())
    }

    /// After an error, nothing more may be appended.
    pub fn append(&mut self, line: &Line) -> Result<()> {
        self.file.write_all(&line.bytes).with_context(|| self.cannot_write())?;
        *self.counts.entry(line.tally).or_default() += 1;
        if self.synced.elapsed() >= SYNC_EVERY { self.sync() } else { Ok(()) }
    }

    pub fn sync(&mut self) -> Result<()> {
        self.synced = Instant::now();
        if self.is_file { self.file.sync_data().with_context(|| self.cannot_write()) } else { Ok(()) }
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {} (the same command resumes once that is mended)", self.name)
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
