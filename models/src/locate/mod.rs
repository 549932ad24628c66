//! From what a user calls a model to a GGUF file on this machine.

#[cfg(feature = "hub")]
mod client;
#[cfg(feature = "hub")]
mod download;
mod hf_cache;
#[cfg(feature = "hub")]
mod hub;
mod name;
mod ollama;
mod parts;
#[cfg(feature = "hub")]
mod proxy;
mod remove;
mod stores;
mod tower;

use std::{path::PathBuf, time::SystemTime};

use serde_json::{Map, Value};

pub use self::{remove::Removed, stores::Stores, tower::TowerPlace};
use crate::{Result, SamplingDefaults};

/// How a model that is not at hand may be got.
#[derive(Clone, Copy, Default)]
pub struct Fetch<'a> {
    /// Forbids the network, as `HF_HUB_OFFLINE` does.
    pub offline: bool,
    /// Is told how a download or a conversion is going.
    pub progress: Option<&'a (dyn Fn(Progress) + Sync)>,
}

impl Fetch<'_> {
    pub(crate) fn report(&self, what: &str, done: u64, total: u64) {
        if let Some(progress) = self.progress {
            progress(Progress { what: what.to_owned(), done, total });
        }
    }

    #[cfg(feature = "hub")]
    fn note(&self, what: &str) {
        self.report(what, 0, 0);
    }
}

/// How far a long job has come. The last report of a job that succeeds has `done == total`.
///
/// A report whose `total` is 0 is only a note, such as that of a wait for the hub's rate limit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The job, such as `downloading Qwen3-1.7B-Q4_K_M.gguf`.
    pub what: String,
    /// Bytes so far.
    pub done: u64,
    /// Bytes in all.
    pub total: u64,
}

/// A model's file.
#[derive(Clone, Debug, PartialEq)]
pub struct Located {
    /// The GGUF file. Of a split model it is the first part, and the others lie beside it.
    pub path: PathBuf,
    /// What to call the model: a file's stem, a folder's name, or a name that [`locate_named`] takes.
    pub name: String,
    /// What the model's store says to use where a request is silent.
    pub defaults: Defaults,
    /// The sampling that its safetensors folder recommends. A GGUF file [states its own](crate::Model::sampling).
    pub sampling: SamplingDefaults,
    /// Where its vision tower is, if it has one.
    pub tower: TowerPlace,
}

/// The settings of an Ollama model. Other models have none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Defaults {
    /// The system prompt.
    pub system: Option<String>,
    /// Options under Ollama's names, such as `temperature` and `stop`.
    pub options: Map<String, Value>,
}

/// Where an installed model lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreKind {
    /// Ollama's store.
    Ollama,
    /// The Hugging Face cache.
    HuggingFace,
}

/// A model that needs no download.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installed {
    /// A name that [`locate_named`] resolves to it.
    pub name: String,
    /// Its GGUF file, or a folder of safetensors that has yet to be converted.
    pub path: PathBuf,
    /// The size of its weights on disk, in bytes.
    pub size: u64,
    /// When it was stored.
    pub modified: SystemTime,
    /// Where it lies.
    pub origin: StoreKind,
}

/// [`Stores::locate`] in the stores that the environment names.
pub fn locate(name: &str, fetch: &Fetch) -> Result<Located> {
    Stores::from_env().locate(name, fetch)
}

/// [`Stores::locate_named`] in the stores that the environment names.
pub fn locate_named(name: &str, fetch: &Fetch) -> Result<Located> {
    Stores::from_env().locate_named(name, fetch)
}

/// The repository on the hub that a short name stands for. Unlike the short name, it never means Ollama's copy.
pub fn repository_of(short_name: &str) -> Option<String> {
    name::Wanted::by_short_name(short_name)?.repos.into_iter().next()
}

/// [`Stores::installed`] in the stores that the environment names.
pub fn installed() -> Vec<Installed> {
    Stores::from_env().installed()
}
