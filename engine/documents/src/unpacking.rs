//! Guards around the crates that unpack other people's files.

use std::fmt::Display;
use std::io::{self, Read, Seek};
use std::thread;

use super::panics;

/// Parsers recurse once for each level of a file. Only the pages that are used take memory.
const STACK_BYTES: usize = 128 << 20;

/// Runs a parser, whose panic on a damaged file is then that file's fault alone.
pub(crate) fn guarded<T: Send>(parse: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || panics::caught(parse));
        let parser = parser.map_err(|error| format!("cannot be read: cannot start a thread: {error}"))?;
        parser.join().ok().and_then(Result::ok).unwrap_or_else(|| Err(damaged("its reader gave up")))
    })
}

/// What to say after the name of a file that its reader refuses.
pub fn damaged(cause: impl Display) -> String {
    format!("is damaged ({cause}); open it and save it again")
}

/// How many more bytes a file may unpack to.
pub(crate) struct Budget {
    limit: u64,
    left: u64,
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        Self { limit, left: limit }
    }

    /// Reads `bytes` through, and says how that ended. The outer error is for a spent budget.
    pub fn spend(&mut self, bytes: impl Read) -> Result<io::Result<()>, String> {
        let mut bytes = bytes.take(self.left + 1);
        let read = io::copy(&mut bytes, &mut io::sink());
        self.left = bytes.limit().checked_sub(1).ok_or_else(|| self.exceeded())?;
        Ok(read.map(drop))
    }

    pub fn take(&mut self, bytes: usize) -> Result<(), String> {
        self.check(bytes as u128).map(|()| self.left -= bytes as u64)
    }

    /// Refuses at once what says that it is too large.
    pub fn check(&self, bytes: u128) -> Result<(), String> {
        if bytes > self.left.into() { Err(self.exceeded()) } else { Ok(()) }
    }

    fn exceeded(&self) -> String {
        format!("unpacks to more than {} MiB; split it", self.limit >> 20)
    }
}

/// Refuses an Office file that unpacks to more than `limit` bytes, whatever it declares.
pub fn check_archive(mut file: impl Read + Seek, limit: u64) -> Result<(), String> {
    // Encrypted Office files are in the container of the old binary formats.
    let mut magic = [0; 4];
    if file.read_exact(&mut magic).is_ok() && magic == *b"\xd0\xcf\x11\xe0" {
        return Err("has a password, or is in an old format; save it again without one, in today's".into());
    }
    let (mut archive, mut budget) = (zip::ZipArchive::new(file).map_err(damaged)?, Budget::new(limit));
    budget.check(archive.decompressed_size().unwrap_or(0))?;
    (0..archive.len()).try_for_each(|index| budget.spend(archive.by_index(index).map_err(damaged)?)?.map_err(damaged))
}
