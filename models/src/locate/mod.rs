//! From what a user calls a model to a GGUF file on this machine.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde_json::{Map, Value};

use crate::{Error, Result};

/// How a model that is not at hand may be got.
#[derive(Clone, Copy, Default)]
pub struct Fetch<'a> {
    /// Forbids the network, as `HF_HUB_OFFLINE` does.
    pub offline: bool,
    /// Is told how a download or a conversion is going.
    pub progress: Option<&'a (dyn Fn(Progress) + Sync)>,
}

/// How far a long job has come. The last report of a job that succeeds has `done == total`.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// The GGUF file.
    pub path: PathBuf,
    /// What to call the model: a file's stem, a folder's name, or a name that [`locate_named`] takes.
    pub name: String,
    /// What the model's store says to use where a request is silent.
    pub defaults: Defaults,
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
pub enum Origin {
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
    pub origin: Origin,
}

/// Finds a model by its path.
pub fn locate(name: &str, _fetch: &Fetch) -> Result<Located> {
    let path = Path::new(name);
    if !path.exists() {
        return Err(Error::NotFound(format!("there is no model file {path:?}")));
    }
    let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Located { path: path.to_owned(), name, defaults: Defaults::default() })
}
