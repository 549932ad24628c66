//! The Hugging Face cache, which other programs share.
//!
//! A repository is `models--OWNER--NAME`. In it, `blobs/HASH` are files, `snapshots/COMMIT/FILE` link to them, and
//! `refs/main` holds a commit. A link is made only when its blob is whole.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::name::Quant;
use crate::{Mix, convert::Folder, files};

/// A model's files on this machine.
pub(super) enum Cached {
    Gguf(PathBuf),
    Safetensors(Folder, Mix),
}

/// A repository's folder in the cache.
pub(super) struct Repo {
    /// `owner/name`
    pub id: String,
    pub path: PathBuf,
}

impl Repo {
    pub fn all(cache: &Path) -> impl Iterator<Item = Self> {
        files::entries(cache).into_iter().filter(|(name, _)| files::is_plain_name(name)).filter_map(|(name, path)| {
            let (owner, name) = name.strip_prefix("models--")?.split_once("--")?;
            Some(Self { id: format!("{owner}/{name}"), path })
        })
    }

    /// That of `main` first. Older ones count too, as a snapshot holds only the files that were asked for.
    pub fn snapshots(&self) -> Vec<PathBuf> {
        let main = fs::read_to_string(self.path.join("refs/main")).unwrap_or_default();
        let mut snapshots = files::entries(&self.path.join("snapshots"));
        snapshots.sort_by_key(|(commit, _)| commit != main.trim());
        snapshots.into_iter().map(|(_, path)| path).collect()
    }

    pub fn find(&self, quant: &Quant) -> Option<Cached> {
        self.snapshots().iter().find_map(|snapshot| {
            match quant.choose(file_names(snapshot).iter().map(String::as_str)) {
                Some(file) => Some(Cached::Gguf(snapshot.join(file))),
                None => Some(Cached::Safetensors(Folder::open(snapshot).ok()?, quant.mix()?)),
            }
        })
    }
}

/// The files of a snapshot whose blobs are there.
pub(super) fn file_names(snapshot: &Path) -> Vec<String> {
    files::entries(snapshot).into_iter().filter(|(_, path)| path.is_file()).map(|(name, _)| name).collect()
}
