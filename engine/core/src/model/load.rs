//! Finds a model, puts it on a device, and starts an engine on it.

use std::sync::Arc;
use std::time::Instant;

use qwen_run_kernels::{Graph, KvType, MAX_OUTPUTS, Runner, memory, threads};
use qwen_run_models::decoder::PredictionLayer;
use qwen_run_models::{ChatTemplate, Fetch, Located, Model, Progress};

use super::Habits;
use crate::error::{Error, Result};
use crate::generate::{CacheMemory, DraftModel, Network, Predictor, Scheduler, Smaller, Vocabulary};
use crate::model::device::{self, Placed};
use crate::model::{Device, Engine, Loaded, ModelInfo};

const DEFAULT_PARALLEL: usize = 8;

/// The finished sequences that the cache keeps for later prompts.
const KEPT_PREFIXES: usize = 16;

/// Roughly the most memory that the tokenizer and the masks' trie take while they are built.
const TEXT_BYTES_PER_TOKEN: u64 = 600;

/// As the name of a draft model, this means the model's own prediction layer.
const OWN_LAYER: &str = "mtp";

type OnProgress = Arc<dyn Fn(Progress) + Send + Sync>;

/// Settings for loading a model, made by [`Engine::builder`].
#[derive(Clone)]
#[must_use = "nothing is loaded until `load` is called"]
pub struct EngineBuilder {
    model: String,
    draft: Option<String>,
    device: Device,
    threads: Option<usize>,
    #[doc(hidden)]
    pub context: Option<usize>,
    parallel: usize,
    kv: KvType,
    max_cache_bytes: Option<u64>,
    #[doc(hidden)]
    pub offline: bool,
    progress: Option<OnProgress>,
}

impl EngineBuilder {
    pub(crate) fn new(model: String) -> Self {
        Self {
            model,
            draft: None,
            device: Device::Auto,
            threads: None,
            context: None,
            parallel: DEFAULT_PARALLEL,
            kv: KvType::F16,
            max_cache_bytes: None,
            offline: false,
            progress: None,
        }
    }

    /// A smaller model with the same vocabulary, which guesses tokens for this one to check. It is named as the model
    /// is, and runs on the same device. It changes how fast a reply comes, and never what it says.
    ///
    /// `"mtp"` names the model's own multi-token prediction layer, which some files of the Qwen3.5 line have.
    pub fn draft(self, model: impl Into<String>) -> Self {
        Self { draft: Some(model.into()), ..self }
    }

    /// Where the model runs. The default is [`Device::Auto`].
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// The CPU threads. The default is one for each physical core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The most tokens of prompt and reply together. The default is the model's limit. Memory is taken as it is used.
    pub fn context(self, tokens: usize) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// The most requests that share a step, from 1 to 32. More wait their turn. The default is 8.
    pub fn parallel(self, parallel: usize) -> Self {
        Self { parallel, ..self }
    }

    /// The most memory for the KV cache of all requests together. The default is what the machine, its container or
    /// the device has free. Requests wait for their share, and one that cannot fit alone is [`Error::TooLarge`].
    pub fn max_cache_bytes(self, bytes: u64) -> Self {
        Self { max_cache_bytes: Some(bytes), ..self }
    }

    /// How the KV cache stores keys and values. [`KvType::Q8`] saves memory, but rounds more, so it can change an
    /// answer.
    pub fn kv(self, kv: KvType) -> Self {
        Self { kv, ..self }
    }

    /// Forbids the network, as `HF_HUB_OFFLINE=1` does.
    pub fn offline(self, offline: bool) -> Self {
        Self { offline, ..self }
    }

    /// Hears how a download or a conversion is going.
    pub fn on_progress(self, progress: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(progress)), ..self }
    }

    /// Finds the model, downloading it if need be, and loads it.
    pub fn load(&self) -> Result<Engine> {
        self.check()?;
        self.load_located(self.locate_model(&self.model)?)
    }

    #[doc(hidden)]
    pub fn locate_model(&self, model: &str) -> Result<Located> {
        let progress = self.progress.as_deref().map(|progress| progress as _);
        qwen_run_models::locate(model, &Fetch { offline: self.offline, progress }).map_err(Error::from_model)
    }

    /// Finds the draft model, if there is one, downloading it if need be.
    #[doc(hidden)]
    pub fn open_draft(&self) -> Result<Option<Model>> {
        let open = |name| Model::open(&self.locate_model(name)?.path).map_err(Error::from_model);
        self.draft.as_deref().filter(|_| !self.drafts_itself()).map(open).transpose()
    }

    fn drafts_itself(&self) -> bool {
        self.draft.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(OWN_LAYER))
    }

    #[doc(hidden)]
    pub fn load_located(&self, located: Located) -> Result<Engine> {
        let draft = self.open_draft()?;
        let start = Instant::now();
        let model = Model::open(&located.path).map_err(Error::from_model)?;
        let limit = model.config().context;
        let context = self.context.unwrap_or(limit);
        if context > limit {
            return Err(Error::Options(format!(
                "a context of {context} tokens is beyond the model's {limit}; lower it"
            )));
        }
        let graph = Graph { kv: self.kv, ..model.graph() };
        let draft = match draft {
            _ if model.config().embeds => None,
            Some(draft) => Some(Draft::smaller(&draft, &model, &graph, &located.name)?),
            None => self.drafts_itself().then(|| Draft::own(&model, &located.name)).transpose()?,
        };

        // Building a tokenizer aborts the process if memory runs out.
        let text_bytes = model.config().dims.vocab as u64 * TEXT_BYTES_PER_TOKEN;
        memory::require("cpu", text_bytes).map_err(Error::from_device)?;

        // The vocabulary takes one core for about as long as the weights take the rest.
        let (text, placed) = std::thread::scope(|scope| {
            let text = std::thread::Builder::new().spawn_scoped(scope, || read_text_parts(&model));
            let text = text.map_err(|cause| Error::from_device(threads::cannot_start(cause)))?;
            let place = || device::place(&graph, self.device, self.threads);
            // Under a limit on the process, the weights must not take the room that the vocabulary has counted on.
            let placed = memory::below_process_limits().is_none().then(place);
            let text = text.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            Ok::<_, Error>((text, placed.unwrap_or_else(place)))
        })?;
        let ((vocabulary, template, habits), Placed { runner, device, passed_over, notes }) = (text?, placed?);
        let load = |graph: &Graph| device::load_on(graph, &*device, self.threads);
        let draft = draft.map(|draft| draft.load(&graph, load)).transpose()?;

        let info = ModelInfo {
            name: located.name,
            file: located.path,
            digest: model.digest().map_err(Error::from_model)?,
            context,
            parallel: self.parallel,
            kv: self.kv,
            can_think: habits.can_think && !model.config().embeds,
            can_call_tools: habits.can_call_tools && !model.config().embeds,
            embedding_width: model.config().embeds.then_some(graph.hidden),
            device: device.info().id,
            device_name: device.info().name,
            passed_over,
            notes,
            load_time: start.elapsed(),
        };
        // A text to embed has no reply whose turn it could delay, and it is not continued as a conversation is.
        let (parallel, prefixes) =
            if model.config().embeds { (MAX_OUTPUTS, 2) } else { (self.parallel, KEPT_PREFIXES) };
        let scheduler = Scheduler::new(runner, draft, parallel, CacheMemory::new(self.max_cache_bytes, prefixes));
        let (defaults, sampling) = (located.defaults, model.sampling().or(located.sampling));
        Engine::start(Loaded { info, vocabulary, template, habits, defaults, sampling, max_context: limit }, scheduler)
    }

    /// Refuses what is wrong for any model, ahead of a download.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        let fault = if !(1..=MAX_OUTPUTS).contains(&self.parallel) {
            format!("from 1 to {MAX_OUTPUTS} requests can run at once, not {}", self.parallel)
        } else if self.context.is_some_and(|context| context < 2) {
            "the context must hold at least 2 tokens".to_owned()
        } else if self.threads.is_some_and(|threads| !(1..=device::MAX_THREADS).contains(&threads)) {
            format!("the number of threads must be from 1 to {}", device::MAX_THREADS)
        } else if self.device == Device::Auto {
            return Ok(());
        } else {
            return device::find(self.device, self.threads).map(drop);
        };
        Err(Error::Options(fault))
    }
}

/// What will draft for a model.
enum Draft {
    /// With its context.
    Smaller(Box<Graph>, usize),
    Own(Box<PredictionLayer>),
}

impl Draft {
    fn smaller(draft: &Model, model: &Model, models_graph: &Graph, name: &str) -> Result<Self> {
        let graph = Graph { kv: models_graph.kv, ..draft.graph() };
        let fault = if draft.config().embeds {
            "it is an embedding model"
        } else if !draft.has_tokens_of(model).map_err(Error::from_model)? {
            "their vocabularies differ"
        } else if graph.step_bytes() >= models_graph.step_bytes() {
            "it reads no fewer weights for a token"
        } else {
            return Ok(Self::Smaller(graph.into(), draft.config().context));
        };
        let draft = draft.path().display();
        Err(Error::Options(format!(
            "{draft} cannot draft for {name}, as {fault}; use a smaller model of the same line"
        )))
    }

    fn own(model: &Model, name: &str) -> Result<Self> {
        let remedy = match model.config().dims.delta_net {
            Some(_) => {
                "name a GGUF file with nextn tensors, which unsloth keeps in separate repositories such as \
                unsloth/Qwen3.5-9B-MTP-GGUF, or draft with a smaller model"
            }
            None => "only the Qwen3.5 line has one, so draft with a smaller model",
        };
        let absent = || Error::Options(format!("{name} has no prediction layer; {remedy}"));
        Ok(Self::Own(model.prediction_layer().map_err(Error::from_model)?.ok_or_else(absent)?.into()))
    }

    fn load(self, model: &Graph, load: impl Fn(&Graph) -> Result<Runner>) -> Result<DraftModel> {
        let (bytes, network) = match self {
            Self::Smaller(graph, context) => {
                (graph.step_bytes(), Network::Smaller(Smaller::new(load(&graph)?, context).into()))
            }
            Self::Own(parts) => {
                let bytes = parts.join.step_bytes() + parts.layer.step_bytes();
                (bytes, Network::Predictor(Predictor::new(*parts, load)?.into()))
            }
        };
        Ok(DraftModel::new(network, bytes as f32 / model.step_bytes() as f32))
    }
}

fn read_text_parts(model: &Model) -> Result<(Arc<Vocabulary>, Option<ChatTemplate>, Habits)> {
    let tokenizer = model.tokenizer().map_err(Error::from_model)?;
    let vocabulary = Arc::new(Vocabulary::new(tokenizer, model.config().dims.vocab, &model.config().family.chat)?);
    let template = model.template().map_err(Error::from_model)?.map(|template| template.showing_calls(vocabulary.chat));
    let habits = Habits::of(template.as_ref(), &vocabulary.tokenizer, vocabulary.chat);
    Ok((vocabulary, template, habits))
}
