//! Small files, folders and locks.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;

use crate::{Error, Result, error::one_line, gguf::OpenFile};

/// Qwen3's `tokenizer.json` is 11 MB.
const MAX_TEXT_BYTES: u64 = 128 << 20;

/// The text of a file, without a byte-order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let file = OpenFile::open(path)?;
    if file.size > MAX_TEXT_BYTES {
        return Err(Error::file(path, format!("it is larger than {} MiB", MAX_TEXT_BYTES >> 20)));
    }
    let text = String::from_utf8(file.bytes(0, file.size as usize)?);
    Ok(text.map_err(|_| Error::file(path, "it is not UTF-8; save it as that"))?.trim_start_matches('\u{feff}').into())
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?).map_err(|error| Error::file(path, one_line(&error.to_string())))
}

/// The names and paths in a folder, sorted. A store that is absent or that belongs to someone else has none.
pub(crate) fn entries(folder: &Path) -> Vec<(String, PathBuf)> {
    let listed = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: Vec<_> =
        listed.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path()))).collect();
    entries.sort();
    entries
}

/// Whether a name from outside is one harmless path component, on every system, and in a URL.
pub(crate) fn is_plain_name(name: &str) -> bool {
    (1..=200).contains(&name.len())
        && !name.starts_with('.')
        && !name.ends_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-+".contains(&byte))
}

pub(crate) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

pub(crate) fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |folder| fs::create_dir_all(folder).map_err(Error::io("create", folder)))
}

/// Takes a lock that lasts until the file is dropped or the process ends. `on_wait` is called if another holds it.
pub(crate) fn lock(path: &Path, on_wait: impl FnOnce()) -> Result<File> {
    create_parent(path)?;
    let file = File::create(path).map_err(Error::io("create", path))?;
    match file.try_lock() {
        Ok(()) => Ok(()),
        Err(TryLockError::WouldBlock) => {
            on_wait();
            file.lock()
        }
        Err(TryLockError::Error(error)) => Err(error),
    }
    .map_err(Error::io("lock", path))?;
    Ok(file)
}
