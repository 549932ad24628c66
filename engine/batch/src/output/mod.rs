//! Opens every file that a batch, a merge, a table or a review page writes.
//!
//! None takes the place of one of its [`Inputs`], of a journal that it has not read, or of a file that is locked. None
//! may be read by more people than its inputs may.

mod access;
mod partial;

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use same_file::Handle;

pub use self::access::Readers;
use self::partial::Partial;
use super::reader::Lines;
use crate::error::{BatchError, Result};

/// How long a lock is waited for. One outlives its file while any thread is starting a program, whose process has a copy of
/// every open file until it runs.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// The files and folders that an output is made from.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    paths: Vec<PathBuf>,
    pub readers: Readers,
}

impl<P: AsRef<Path>> Extend<P> for Inputs {
    fn extend<I: IntoIterator<Item = P>>(&mut self, paths: I) {
        for path in paths {
            let path = resolved(path.as_ref());
            self.readers = self.readers.and(Readers::of(&path));
            self.paths.push(path);
        }
    }
}

impl Inputs {
    pub fn of(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let mut inputs = Self::default();
        inputs.extend(paths);
        inputs
    }

    pub fn check_apart(&self, output: &Path) -> Result<()> {
        let is_pipe = output.metadata().is_ok_and(|it| !it.is_file());
        match !is_pipe && self.paths.contains(&resolved(output)) {
            true => Err(refusal(output, "is an input of this command or of its batch")),
            false => Ok(()),
        }
    }
}

/// Where a path leads, through any links. The file need not exist.
pub fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let in_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).unwrap_or(path)
}

/// A new file that takes the place of any old one at once, so that a reader, or a run after a kill, finds a whole one.
pub struct Output {
    path: PathBuf,
    new: Partial,
    buffer: BufWriter<File>,
    /// Locked until it has been replaced.
    old: Option<File>,
}

impl Output {
    /// For a table or a page.
    pub fn new(path: &Path, inputs: &Inputs) -> Result<Self> {
        let (output, mut lines) = Self::over_journal(path, inputs)?;
        match lines.next() {
            Ok(Some(_)) => Err(refusal(path, "is the journal of a batch")),
            _ => Ok(output),
        }
    }

    /// With the lines of the old file, which the caller must show to be dispensable.
    pub fn over_journal(path: &Path, inputs: &Inputs) -> Result<(Self, Lines)> {
        inputs.check_apart(path)?;
        let old = match path.metadata() {
            Ok(old) if !old.is_file() => return Err(refusal(path, "is no file")),
            // NFS locks only a file that is open for writing.
            Ok(old) => Some(open_locked(path, File::options().read(true).write(!old.permissions().readonly()))?.0),
            Err(_) => None,
        };
        let lines = old.as_ref().map(File::try_clone).transpose().map_err(|error| cannot_write(path, error))?;
        Ok((Self::over_locked(path, old, inputs.readers)?, Lines::of_file(lines, path)?))
    }

    /// `old` is the file at `path`, which the caller has locked.
    pub fn over_locked(path: &Path, old: Option<File>, readers: Readers) -> Result<Self> {
        let open = || {
            let permissions = old.as_ref().map(File::metadata).transpose()?.map(|old| old.permissions());
            let new = Partial::beside(&resolved(path), readers, permissions)?;
            Ok((BufWriter::new(new.file.try_clone()?), new))
        };
        let (buffer, new) = open().map_err(|error: io::Error| cannot_write(path, error))?;
        Ok(Self { path: path.into(), new, buffer, old })
    }

    /// Whether finishing would lose the contents of a file.
    pub fn has_old(&self) -> bool {
        self.old.as_ref().is_some_and(|old| old.metadata().is_ok_and(|old| old.len() > 0))
    }

    pub fn put(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.buffer.write_all(bytes.as_ref()).map_err(|error| cannot_write(&self.path, error))
    }

    /// For a writer that has its own buffer.
    pub fn file(&self) -> io::Result<File> {
        self.new.file.try_clone()
    }

    /// Gives the new file, which is locked.
    pub fn finish(self) -> Result<File> {
        let Self { path, new, mut buffer, old } = self;
        if old.is_none() && path.exists() {
            return Err(refusal(&path, "has meanwhile been made by another program"));
        }
        buffer.flush().and_then(|()| new.finish(&resolved(&path))).map_err(|error| cannot_write(&path, error))
    }
}

/// Opens or creates a file that is written in place, and keeps others off it. An error beside it says why it has no lock.
pub fn open_journal(path: &Path, readers: Readers) -> Result<(File, Option<io::Error>)> {
    if path.metadata().is_ok_and(|it| !it.is_file()) {
        return Ok((File::options().write(true).open(path).map_err(|error| cannot_write(path, error))?, None));
    }
    partial::clear_beside(&resolved(path));
    open_locked(path, readers.options().create(true).truncate(false))
}

/// Begins the revisions of a journal that is locked.
pub fn create_revisions(path: &Path, journal: &File, readers: Readers) -> io::Result<File> {
    let file = readers.options().create_new(true).open(path)?;
    readers.restrict(&file, Some(journal.metadata()?.permissions()));
    Ok(file)
}

/// It is no error if there is no such file.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(cannot_write(path, error)),
        _ => Ok(()),
    }
}

fn open_locked(path: &Path, options: &fs::OpenOptions) -> Result<(File, Option<io::Error>)> {
    let name = path.display();
    let file = options.open(path).map_err(|error| BatchError::Io(format!("cannot open {name}: {error}")))?;
    // Whoever had the lock may have put another file in its place just before.
    let is_replaced = || match (file.try_clone().and_then(Handle::from_file), Handle::from_path(path)) {
        (Ok(opened), Ok(named)) => opened != named,
        _ => false,
    };
    match lock_soon(&file) {
        Ok(()) if !is_replaced() => Ok((file, None)),
        Err(TryLockError::Error(error)) => Ok((file, Some(error))),
        _ => Err(BatchError::Io(format!(
            "another batch or program is writing {name}; wait for it, or name another output"
        ))),
    }
}

fn lock_soon(file: &File) -> Result<(), TryLockError> {
    let start = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_PATIENCE => std::thread::sleep(LOCK_PATIENCE / 200),
            tried => return tried,
        }
    }
}

pub fn refusal(path: &Path, fault: &str) -> BatchError {
    BatchError::Options(format!("{} {fault}, and is not replaced; name another file", path.display()))
}

pub fn cannot_write(path: &Path, cause: impl std::fmt::Display) -> BatchError {
    BatchError::Io(format!("cannot write {}: {cause}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_that_lingers_in_a_copy_of_a_closed_file_is_waited_for() {
        let folder = tempfile::tempdir().unwrap();
        let open = || open_journal(&folder.path().join("out"), Readers::default());
        let copy = open().unwrap().0.try_clone().unwrap();
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(50));
            drop(copy);
        });
        assert!(matches!(open(), Ok((_, None))));
    }
}
