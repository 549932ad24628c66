//! Writes a file so that a reader, or a run after a kill, finds the old one or the whole new one.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result};

pub struct Replacement {
    path: PathBuf,
    new: NamedTempFile,
}

impl Replacement {
    pub fn of(path: &Path) -> Result<Self> {
        // A link stays a link.
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        let old = path.metadata().ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(Error::Options(format!("{} is no file; name one to write", path.display())));
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let create = |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
        let new = tempfile::Builder::new()
            .prefix(".qwen-run-")
            .make_in(folder, create)
            .and_then(|new| old.map_or(Ok(()), |old| new.as_file().set_permissions(old.permissions())).map(|()| new));
        Ok(Self { new: new.map_err(|error| cannot_write(&path, error))?, path })
    }

    pub fn file(&mut self) -> &mut File {
        self.new.as_file_mut()
    }

    pub fn finish(self) -> Result<File> {
        let synced = self.new.as_file().sync_all();
        synced
            .and_then(|()| self.new.persist(&self.path).map_err(io::Error::from))
            .map_err(|it| cannot_write(&self.path, it))
    }
}

pub fn cannot_write(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Io(format!("cannot write {}: {cause}", path.display()))
}

/// Refuses to write over one of `inputs`.
pub fn check_apart<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let whole = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    match inputs.into_iter().any(|input| whole(input) == whole(output)) {
        true => Err(Error::Options(format!("{} is also read or written here; name another file", output.display()))),
        false => Ok(()),
    }
}
