//! A file that several threads read at once, each at its own offset.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    time::SystemTime,
};

use qwen_run_kernels::ReadAt;

use crate::{Error, Result};

/// An open regular file. It is read and never mapped, so one that shrinks in use gives an error and not a signal.
#[derive(Debug)]
pub(crate) struct OpenFile {
    file: File,
    pub path: PathBuf,
    pub size: u64,
    modified: Option<SystemTime>,
}

impl OpenFile {
    pub fn open(path: &Path) -> Result<Self> {
        let unreadable = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => Error::NotFound(format!("there is no file {path:?}")),
            _ => Error::file(path, format!("cannot open it: {error}")),
        };
        // Opening a pipe would block, so look first.
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err(Error::file(path, "it is not a regular file"));
        }
        let file = File::open(path).map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        Ok(Self { file, path: path.to_owned(), size: metadata.len(), modified: metadata.modified().ok() })
    }

    /// A stream of the bytes from `offset` on.
    pub fn reader(&self, offset: u64) -> impl Read {
        Reader { file: &self.file, offset }
    }

    /// The `len` bytes at `offset`.
    pub fn bytes(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read_at(offset, &mut bytes).map_err(Error::io("read", &self.path))?;
        Ok(bytes)
    }
}

impl ReadAt for OpenFile {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let read = self.reader(offset).read_exact(buffer);
        // Experts are read long after loading, and must not come from another model.
        if self.file.metadata()?.modified().ok() != self.modified {
            return Err(io::Error::other(format!("{:?} has changed since it was opened; load it again", self.path)));
        }
        read
    }
}

struct Reader<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let count = std::os::unix::fs::FileExt::read_at(self.file, buffer, self.offset)?;
        #[cfg(windows)]
        let count = std::os::windows::fs::FileExt::seek_read(self.file, buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_overwritten_is_not_read_again() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "first").unwrap();
        file.as_file().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let open = OpenFile::open(file.path()).unwrap();
        assert_eq!(open.bytes(0, 5).unwrap(), b"first");
        std::fs::write(&file, "other").unwrap();
        assert!(open.bytes(0, 5).unwrap_err().to_string().contains("has changed"));
    }
}
