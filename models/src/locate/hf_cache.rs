//! The Hugging Face cache, which other programs share.
//!
//! A repository is `models--OWNER--NAME`. In it, `blobs/HASH` are files, `snapshots/COMMIT/FILE` link to them, and
//! `refs/main` holds a commit. A link is made only when its blob is whole.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{name::Quant, parts, tower};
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

    /// The model, if all its files are here.
    pub fn find(&self, quant: &Quant) -> Option<Cached> {
        self.snapshots().iter().find_map(|snapshot| match gguf_paths(snapshot, quant) {
            Some(paths) => paths.iter().all(|path| path.is_file()).then(|| Cached::Gguf(paths[0].clone())),
            None => Some(Cached::Safetensors(Folder::open(snapshot).ok()?, quant.mix()?)),
        })
    }

    /// Its mmproj, if one is here.
    pub fn tower(&self) -> Option<PathBuf> {
        let within =
            |snapshot: &PathBuf| Some(snapshot.join(tower::choose(file_names(snapshot).iter().map(String::as_str))?));
        self.snapshots().iter().find_map(within)
    }

    /// The first part that is not here, of a split model that has others here.
    pub fn missing_part(&self, quant: &Quant) -> Option<PathBuf> {
        self.snapshots().iter().filter_map(|snapshot| gguf_paths(snapshot, quant)).flatten().find(|it| !it.is_file())
    }
}

/// Where the files of a GGUF model belong, if the snapshot has any of them.
fn gguf_paths(snapshot: &Path, quant: &Quant) -> Option<Vec<PathBuf>> {
    let names = file_names(snapshot);
    Some(parts::all(quant.choose(names.iter().map(String::as_str))?).iter().map(|file| snapshot.join(file)).collect())
}

/// The files of a snapshot whose blobs are there: those at its top, and as `FOLDER/FILE` the parts of split models.
pub(super) fn file_names(snapshot: &Path) -> Vec<String> {
    let with_parts = |(name, path): (String, PathBuf)| {
        let parts = files::entries(&path).into_iter().filter(|(file, _)| parts::is_part(file));
        parts.map(|(file, path)| (format!("{name}/{file}"), path)).chain([(name.clone(), path)]).collect::<Vec<_>>()
    };
    let all = files::entries(snapshot).into_iter().flat_map(with_parts);
    all.filter(|(_, path)| path.is_file()).map(|(name, _)| name).collect()
}
