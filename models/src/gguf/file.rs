//! A file that several threads read at once, each at its own offset.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use qwen_run_kernels::ReadAt;

use crate::{Error, Result};

/// An open regular file. It is read and never mapped, so one that shrinks in use gives an error and not a signal.
#[derive(Debug)]
pub(crate) struct OpenFile {
    file: File,
    pub path: PathBuf,
    pub size: u64,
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
        let size = file.metadata().map_err(unreadable)?.len();
        Ok(Self { file, path: path.to_owned(), size })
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
        self.reader(offset).read_exact(buffer)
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
