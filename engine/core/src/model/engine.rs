//! A loaded model, shared among its callers.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use qwen_run_kernels::KvType;
use qwen_run_models::{ChatTemplate, Defaults, Purpose, SamplingDefaults, Tokenizer};

use super::sight::Sight;
use super::{EngineBuilder, Habits};
use crate::error::{Error, Result};
use crate::generate::{Job, Scheduler, Vocabulary};

/// A loaded model. Clones are cheap and share it; requests from any of them, on any thread, share its steps.
///
/// Dropping the last clone, request and stream frees the weights, the cache and the threads.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

/// What an engine has loaded, and where.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelInfo {
    /// The model's name.
    pub name: String,
    /// The GGUF file that the name resolved to.
    pub file: PathBuf,
    /// Identifies the file's contents.
    pub digest: String,
    /// The most tokens of prompt and reply together.
    pub context: usize,
    /// The most requests that share a step.
    pub parallel: usize,
    /// How its KV cache stores keys and values.
    pub kv: KvType,
    /// Whether it can think.
    pub can_think: bool,
    /// Whether it can call tools.
    pub can_call_tools: bool,
    /// Whether it takes images, as far as that is known before its vision tower is fetched.
    pub can_see: bool,
    /// The values in an embedding, if it is an embedding model. Such a model does not generate.
    pub embedding_width: Option<usize>,
    /// The id of each device in use, such as `cpu`, `cuda:0` or `vulkan:0+cpu`.
    pub device: String,
    /// Their product names.
    pub device_name: String,
    /// The share of the weights that is on GPUs, from 0 to 1.
    pub gpu_share: f64,
    /// Each GPU that [`Device::Auto`](crate::model::Device::Auto) did not take, and why.
    pub passed_over: Vec<String>,
    /// What else a user should know of how it was loaded, such as a stored tuning that was ignored.
    pub notes: Vec<String>,
    /// How long loading took, apart from any download.
    pub load_time: Duration,
}

/// The parts of a model that callers use on their own threads.
pub(crate) struct Loaded {
    pub info: ModelInfo,
    pub vocabulary: Arc<Vocabulary>,
    pub template: Option<ChatTemplate>,
    pub habits: Habits,
    pub defaults: Defaults,
    /// What its own files recommend.
    pub sampling: SamplingDefaults,
    /// The most that [`ModelInfo::context`] could be.
    pub max_context: usize,
    /// The threads that reading documents may take meanwhile.
    pub spare_threads: usize,
    pub offline: bool,
    pub purpose: Purpose,
    /// See [`Model::is_reranker`](qwen_run_models::Model::is_reranker).
    pub is_reranker: bool,
    /// The values of an output.
    pub logits: usize,
    pub sight: Sight,
}

struct Shared {
    loaded: Loaded,
    /// Dropped before the worker is joined: that is what ends it.
    inbox: mpsc::Sender<Job>,
    _worker: Joined,
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        // A worker that panicked has already failed its requests.
        let _ = self.0.take().map(JoinHandle::join);
    }
}

impl Engine {
    /// Loads a model with the default settings, downloading it if need be. See [`Self::builder`].
    pub fn load(model: impl Into<String>) -> Result<Self> {
        Self::builder(model).load()
    }

    /// Settings for loading `model`: a GGUF file, a Hugging Face folder, `owner/repo[:QUANT]`, a short name such as
    /// `qwen3:1.7b`, or a name in Ollama's store.
    pub fn builder(model: impl Into<String>) -> EngineBuilder {
        EngineBuilder::new(model.into())
    }

    /// What was loaded.
    pub fn info(&self) -> &ModelInfo {
        &self.0.loaded.info
    }

    /// The system prompt and the parameters that came with a model in Ollama's store.
    #[doc(hidden)]
    pub fn defaults(&self) -> &Defaults {
        &self.0.loaded.defaults
    }

    /// `reader`, with as many threads as suit it while this engine works, and offline if that is.
    #[doc(hidden)]
    pub fn beside(&self, reader: qwen_run_documents::Reader) -> qwen_run_documents::Reader {
        reader.threads(Some(self.loaded().spare_threads)).offline(self.loaded().offline)
    }

    #[doc(hidden)]
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.0.loaded.vocabulary.tokenizer
    }

    /// Fails unless it can see. Its vision tower is downloaded if need be.
    #[doc(hidden)]
    pub fn check_sight(&self) -> Result<()> {
        self.0.loaded.sight.vision().map(drop)
    }

    /// Whether a token has this id.
    #[doc(hidden)]
    pub fn has_token(&self, id: u32) -> bool {
        self.0.loaded.vocabulary.has(id)
    }

    pub(crate) fn start(loaded: Loaded, scheduler: Scheduler) -> Result<Self> {
        let (inbox, jobs) = mpsc::channel();
        let worker = thread::Builder::new().name("qwen-run".into()).spawn(move || scheduler.run(&jobs));
        let worker = worker.map_err(|error| Error::Io(format!("cannot start the engine's thread: {error}")))?;
        Ok(Self(Arc::new(Shared { loaded, inbox, _worker: Joined(Some(worker)) })))
    }

    pub(crate) fn loaded(&self) -> &Loaded {
        &self.0.loaded
    }

    pub(crate) fn submit(&self, job: Job) -> Result<()> {
        self.0.inbox.send(job).map_err(|_| stopped())
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Engine").field(self.info()).finish()
    }
}

/// The error of a request whose worker has died.
pub(crate) fn stopped() -> Error {
    Error::Device("the engine stopped after an internal fault; load the model again".into())
}
