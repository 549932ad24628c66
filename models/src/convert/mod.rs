//! A Hugging Face folder as a GGUF file, made once and cached.

mod config;
mod names;
mod quantize;
mod tokenizer;
mod transposed;
mod weights;

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use serde::Deserialize;
use sha2::{Digest, Sha256};

use self::weights::Safetensors;
use crate::{Error, Fetch, Mix, Model, Result, SamplingDefaults, error::quoted, export::Export, files};

/// Names the cache's subfolder. It changes whenever the same source would convert to another file.
const VERSION: &str = "v1";

/// The extension of the file beside a conversion that holds its [digest](Model::digest).
const DIGEST: &str = "digest";

pub(crate) const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const TEMPLATE: &str = "chat_template.jinja";
const SHARD_INDEX: &str = "model.safetensors.index.json";
/// Only an embedding model has this, from sentence-transformers.
const POOLING: &str = "1_Pooling/config.json";
const WEIGHTS: &str = "model.safetensors";

/// The files beside the weights that a conversion reads, if they are there.
pub(crate) const SETTINGS: [&str; 6] = [CONFIG, TOKENIZER_CONFIG, TEMPLATE, TOKENIZER, SHARD_INDEX, POOLING];

const GENERATION: &str = "generation_config.json";
pub(crate) const PREPROCESSOR: &str = "preprocessor_config.json";

/// The recommended sampling, and how images are prepared. A conversion leaves them out, so that its digest is the same
/// with and without these files.
pub(crate) const EXTRAS: [&str; 2] = [GENERATION, PREPROCESSOR];

/// A folder that has every file that a conversion needs.
pub(crate) struct Folder {
    pub path: PathBuf,
    shards: Vec<PathBuf>,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let require = |name: &str| match path.join(name) {
            file if file.is_file() => Ok(file),
            _ => Err(Error::file(path, format!("it has no {name}; name a whole safetensors folder or a .gguf file"))),
        };
        for name in [CONFIG, TOKENIZER, TOKENIZER_CONFIG] {
            require(name)?;
        }
        let shards = Self::shard_names(path)?.iter().map(|name| require(name)).collect::<Result<_>>()?;
        Ok(Self { path: path.to_owned(), shards })
    }

    /// The weight files that the folder should have.
    pub fn shard_names(path: &Path) -> Result<BTreeSet<String>> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: HashMap<String, String>,
        }
        let index = path.join(SHARD_INDEX);
        if !index.exists() {
            return Ok([WEIGHTS.into()].into());
        }
        let names: BTreeSet<_> = files::read_json::<Index>(&index)?.weight_map.into_values().collect();
        match names.iter().find(|name| !files::is_plain_name(name)) {
            Some(name) => Err(Error::file(&index, format!("{} is not a file of its folder", quoted(name)))),
            None => Ok(names),
        }
    }

    /// Fails if the folder's configuration is that of a model that cannot run. It needs no weights.
    pub fn check_supported(path: &Path) -> Result<()> {
        config::read(&path.join(CONFIG)).map(drop)
    }

    pub fn weight_bytes(&self) -> u64 {
        self.shards.iter().filter_map(|shard| shard.metadata().ok()).map(|metadata| metadata.len()).sum()
    }

    /// All that a conversion reads.
    pub fn files(&self) -> Vec<PathBuf> {
        let settings = SETTINGS.iter().map(|name| self.path.join(name)).filter(|file| file.exists());
        settings.chain(self.shards.clone()).collect()
    }

    /// The sampling that the folder recommends.
    pub fn sampling(&self) -> Result<SamplingDefaults> {
        let file = self.path.join(GENERATION);
        Ok(SamplingDefaults::stated_in(&if file.exists() { files::read_json(&file)? } else { Default::default() }))
    }

    /// Removes a conversion and any older states of it, and returns their size.
    pub fn remove_conversion(&self, mix: Mix, cache: &Path) -> Result<u64> {
        let mut folder = self.converted_path(mix, cache)?;
        if !(folder.pop() && folder.exists()) {
            return Ok(0);
        }
        drop(files::lock(&folder.join("lock"), || {})?);
        let bytes = files::entries(&folder).iter().filter_map(|(_, path)| Some(path.metadata().ok()?.len())).sum();
        fs::remove_dir_all(&folder).map_err(Error::io("remove", &folder)).map(|()| bytes)
    }

    /// Where the conversion is or will be: `VERSION/PLACE-MIX/STATE.gguf`. The place is a hash of the folder's path,
    /// and the state one of its files' names, sizes and modification times.
    pub fn converted_path(&self, mix: Mix, cache: &Path) -> Result<PathBuf> {
        let place = self.path.canonicalize().map_err(Error::io("read", &self.path))?;
        let place = hex::encode(&Sha256::digest(place.as_os_str().as_encoded_bytes())[..8]);
        let mut state = Sha256::new();
        for file in self.files() {
            let metadata = file.metadata().map_err(Error::io("read", &file))?;
            let modified = metadata.modified().map_err(Error::io("read", &file))?;
            state.update(file.file_name().unwrap_or_default().as_encoded_bytes());
            state.update(metadata.len().to_le_bytes());
            state.update(modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().to_le_bytes());
        }
        let state = hex::encode(&state.finalize()[..8]);
        Ok(cache.join(VERSION).join(format!("{place}-{}", mix.name())).join(format!("{state}.gguf")))
    }

    /// The folder's GGUF file, which is made unless the cache has a sound one.
    pub fn convert(&self, name: &str, mix: Mix, cache: &Path, fetch: &Fetch) -> Result<PathBuf> {
        let path = self.converted_path(mix, cache)?;
        if is_sound(&path) {
            return Ok(path);
        }
        Self::check_supported(&self.path)?;
        let job = format!("converting {} to {}", crate::error::one_line(name), mix.name());
        let _lock = files::lock(&path.with_file_name("lock"), || fetch.report(&job, 0, self.weight_bytes()))?;
        if is_sound(&path) {
            fetch.report(&job, self.weight_bytes(), self.weight_bytes());
            return Ok(path);
        }
        let partial = path.with_file_name("partial");
        let written = self.write(name, mix, &partial, |done, total| fetch.report(&job, done, total));
        written.inspect_err(|_| drop(fs::remove_file(&partial)))?;
        record_digest(&path, &Model::open(&partial)?.digest()?);
        fs::rename(&partial, &path).map_err(Error::io("write", &path))?;
        for (name, stale) in files::entries(path.parent().unwrap_or(cache)) {
            if (name.ends_with(".gguf") || name.ends_with(DIGEST)) && stale.file_stem() != path.file_stem() {
                // One that is in use may refuse; the next conversion tries again.
                let _ = fs::remove_file(stale);
            }
        }
        Ok(path)
    }

    fn write(&self, name: &str, mix: Mix, path: &Path, progress: impl Fn(u64, u64)) -> Result<()> {
        qwen_run_kernels::threads::start_rayon()?;
        let hyperparameters = config::read(&self.path.join(CONFIG))?;
        let config = hyperparameters.config();
        let mut weights = Safetensors::open(self, &config, mix)?;
        weights.check()?;
        let vocabulary = tokenizer::read(&self.path, hyperparameters.dims.vocab)?;
        let file = File::create(path).map_err(Error::io("create", path))?;
        Export { name, hyperparameters, mix, vocabulary: &vocabulary }.write(&mut weights, &file, path, progress)?;
        file.sync_all().map_err(Error::io("write", path))?;
        Model::open(path).and_then(|model| model.tokenizer()).map(drop).map_err(|error| match error {
            Error::File { fault, .. } => Error::file(&self.path, fault),
            other => other,
        })
    }
}

/// Whether a conversion is as it was written, so far as its digest shows, which covers its tokenizer and template.
fn is_sound(path: &Path) -> bool {
    let Ok(model) = Model::open(path) else { return false };
    let Ok(digest) = model.digest() else { return false };
    match fs::read_to_string(path.with_extension(DIGEST)) {
        Ok(recorded) if recorded.len() == digest.len() => recorded == digest,
        // Version 0.1.0 recorded none.
        _ if model.tokenizer().is_ok() && model.template().is_ok() => {
            record_digest(path, &digest);
            true
        }
        _ => false,
    }
}

fn record_digest(path: &Path, digest: &str) {
    // Without the record, as in a read-only cache, the next check takes longer.
    let _ = fs::write(path.with_extension(DIGEST), digest);
}
