//! Removes a model's files, but only those that qwen-run downloaded or converted.
//!
//! Other programs share the Hugging Face cache. So each download leaves an empty file, its receipt, in our own cache.
//! That is named after the size and the modification time of the download, which a file from elsewhere does not have.

use std::path::{Path, PathBuf};
use std::{fs, time::UNIX_EPOCH};

use super::hf_cache::{Cached, Repo, file_names};
use super::name::{Quant, Wanted};
use super::{Stores, ollama, parts};
use crate::{
    Error, Mix, Result,
    convert::{EXTRAS, Folder},
    error::quoted,
    files,
};

/// What [`Stores::remove`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Removed {
    /// The size of what is gone.
    pub bytes: u64,
    /// What of the model is still there, and why.
    pub kept: Option<String>,
}

impl Stores {
    /// Where the receipt of a file in the Hugging Face cache is, if it has one.
    pub(super) fn receipt(&self, file: &Path) -> Option<PathBuf> {
        let metadata = file.metadata().ok()?;
        let modified = metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
        let repo = file.strip_prefix(&self.hub_cache).ok()?.iter().next()?;
        Some(self.cache().join("downloads").join(repo).join(format!("{}-{}", metadata.len(), modified.as_nanos())))
    }

    /// Removes the model that [`Self::locate`] would find. It is an error if none of its files are ours.
    pub fn remove(&self, name: &str) -> Result<Removed> {
        let (folder, tag) = name.rsplit_once(':').filter(|_| !Path::new(name).exists()).unwrap_or((name, "latest"));
        let local = Folder::open(Path::new(folder)).ok().zip(Quant::parse(tag).and_then(|quant| quant.mix()));
        let refuse = |why: &str| Error::NotFound(format!("{} {why}", quoted(name)));
        let removed = match local {
            Some((folder, mix)) => {
                let kept = Some("the folder itself is yours, and stays".into());
                Removed { bytes: folder.remove_conversion(mix, &self.converted)?, kept }
            }
            None if Path::new(name).is_file() => {
                return Err(refuse("is a file, and rm takes names; delete it yourself"));
            }
            None if self.ollama.iter().any(|store| ollama::find(store, name).is_some()) => {
                return Err(refuse("is in Ollama's store; remove it with `ollama rm`"));
            }
            None => {
                let wanted = Wanted::parse(name);
                let found =
                    wanted.iter().find_map(|it| self.repos(it).find_map(|repo| Some((repo.find(&it.quant)?, repo))));
                let (cached, repo) =
                    found.ok_or_else(|| refuse("is not on this machine; `qwen-run list` has the names"))?;
                self.remove_cached(cached, &repo)?
            }
        };
        match removed {
            Removed { bytes: 0, kept } => Err(refuse(&format!("has nothing to remove: {}", kept.unwrap_or_default()))),
            removed => Ok(removed),
        }
    }

    fn remove_cached(&self, cached: Cached, repo: &Repo) -> Result<Removed> {
        // Another program may have fetched such a file beside our download, and the model can do without it.
        let is_ours = |file: &PathBuf| self.receipt(file).is_some_and(|it| it.exists());
        let (links, mut bytes) = match cached {
            Cached::Gguf(first) => {
                let names = parts::all(&first.file_name().unwrap_or_default().to_string_lossy());
                let files = repo.snapshots().into_iter().flat_map(|it| file_names(&it));
                let is_last = files.filter(|it| Quant::of_file(it).is_some()).count() <= names.len();
                let tower = repo.tower().filter(|it| is_last && is_ours(it));
                (names.iter().map(|name| first.with_file_name(name)).chain(tower).collect(), 0)
            }
            Cached::Safetensors(folder, mix) => {
                let bytes = folder.remove_conversion(mix, &self.converted)?;
                let is_made = |mix: &Mix| folder.converted_path(*mix, &self.converted).is_ok_and(|path| path.exists());
                if let Some(other) = Mix::ALL.into_iter().find(is_made) {
                    return Ok(Removed {
                        bytes,
                        kept: Some(format!("the download stays for {}:{}", repo.id, other.name())),
                    });
                }
                let extras = EXTRAS.into_iter().map(|name| folder.path.join(name)).filter(is_ours);
                (folder.files().into_iter().chain(extras).collect::<Vec<_>>(), bytes)
            }
        };
        // Another program that has one file of the model needs the others too.
        let receipts: Option<Vec<_>> = links.iter().map(|link| self.receipt(link).filter(|it| it.exists())).collect();
        let Some(receipts) = receipts else {
            let kept =
                format!("{:?} stays, as qwen-run has no record of downloading it; delete it yourself", repo.path);
            return Ok(Removed { bytes, kept: Some(kept) });
        };
        for (link, receipt) in links.iter().zip(receipts) {
            let blob = link.canonicalize().map_err(Error::io("read", link))?;
            let size = blob.metadata().map_err(Error::io("read", &blob))?.len();
            fs::remove_file(link).map_err(Error::io("remove", link))?;
            if !is_linked(&repo.path.join("snapshots"), &blob, 0) {
                if blob.exists() {
                    fs::remove_file(&blob).map_err(Error::io("remove", &blob))?;
                }
                let _ = fs::remove_file(receipt);
            }
            bytes += size;
            // Only an empty folder can be removed this way.
            let _ = link.ancestors().skip(1).take_while(|folder| *folder != repo.path).try_for_each(fs::remove_dir);
        }
        if !repo.path.join("snapshots").exists() {
            let _ = fs::remove_file(repo.path.join("refs/main"));
            let _ = [repo.path.join("refs"), repo.path.join("blobs"), repo.path.clone()].map(fs::remove_dir);
        }
        Ok(Removed { bytes, kept: None })
    }
}

/// Whether anything in or below `path` leads to `blob`.
fn is_linked(path: &Path, blob: &Path, depth: usize) -> bool {
    const MAX_DEPTH: usize = 8;
    path.canonicalize().is_ok_and(|target| target == blob)
        || depth < MAX_DEPTH && files::entries(path).iter().any(|(_, path)| is_linked(path, blob, depth + 1))
}
