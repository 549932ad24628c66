//! A file that is not whole yet.
//!
//! On Linux it has no name, so a kill leaves nothing behind. Elsewhere, and on a file system that cannot do that, it is
//! hidden and locked, and the next output in its folder clears away one whose lock is free.

use std::fs::{self, File, Permissions};
use std::io;
use std::path::Path;
use std::time::Duration;

use tempfile::{NamedTempFile, TempPath};

use super::Readers;

const PREFIX: &str = ".qwen-run-";
const RANDOM_LETTERS: usize = 6;
/// An empty file that is younger may not have its lock yet.
const TIME_TO_LOCK: Duration = Duration::from_secs(60);

pub struct Partial {
    pub file: File,
    name: Option<TempPath>,
}

impl Partial {
    /// `path` is absolute. `permissions` are those of the file that it will replace.
    pub fn beside(path: &Path, readers: Readers, permissions: Option<Permissions>) -> io::Result<Self> {
        clear_beside(path);
        let (file, name) = match nameless::create(folder(path), readers) {
            Ok(file) => (file, None),
            Err(_) => hidden(path, |name| readers.options().create_new(true).open(name))
                .map(|(file, name)| (file, Some(name)))?,
        };
        // Nobody else knows of it yet, so this fails only where there are no locks.
        let _ = file.try_lock();
        readers.restrict(&file, permissions);
        Ok(Self { file, name })
    }

    pub fn finish(self, path: &Path) -> io::Result<File> {
        self.file.sync_all()?;
        let link = || hidden(path, |name| nameless::link(&self.file, name)).map(|((), name)| name);
        let mut name = self.name.map_or_else(link, Ok)?;
        fs::rename(&name, path)?;
        name.disable_cleanup(true);
        Ok(self.file)
    }
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn hidden<T>(path: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    let made = tempfile::Builder::new().prefix(PREFIX).rand_bytes(RANDOM_LETTERS).make_in(folder(path), make);
    made.map(NamedTempFile::into_parts)
}

/// Removes what killed runs left in the folder of `path`, as far as it may.
pub fn clear_beside(path: &Path) {
    let clear = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let letters = name.to_str()?.strip_prefix(PREFIX)?;
        let is_ours = letters.len() == RANDOM_LETTERS && letters.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let metadata = entry.metadata().ok().filter(|it| is_ours && it.is_file())?;
        let has_begun = metadata.len() > 0 || metadata.modified().ok()?.elapsed().ok()? > TIME_TO_LOCK;
        has_begun.then(|| File::options().write(true).open(entry.path()))?.ok()?.try_lock().ok()?;
        fs::remove_file(entry.path()).ok()
    };
    fs::read_dir(folder(path)).into_iter().flatten().flatten().for_each(|entry| _ = clear(entry));
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;
    use std::path::PathBuf;

    use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};

    use super::{File, Path, Readers, io};

    pub fn create(folder: &Path, readers: Readers) -> io::Result<File> {
        let file = readers.options().custom_flags(OFlag::O_TMPFILE.bits()).open(folder)?;
        in_proc(&file).metadata().map(|_| file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(nix::unistd::linkat(AT_FDCWD, &in_proc(file), AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?)
    }

    fn in_proc(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::{File, Path, Readers, io};

    pub fn create(_: &Path, _: Readers) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
