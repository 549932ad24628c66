//! Finds a model, puts it on a device, and starts an engine on it.

use std::sync::Arc;
use std::time::Instant;

use qwen_run_kernels::{Graph, KvType, MAX_OUTPUTS, Runner, memory, threads};
use qwen_run_models::decoder::PredictionLayer;
use qwen_run_models::{ChatTemplate, Fetch, Located, Model, Progress, Purpose, Stores, TowerPlace};

use super::Habits;
use super::settings::{EngineSettings, engine_setters};
use super::sight::Sight;
use crate::error::{Error, Result};
use crate::generate::{CacheMemory, DraftModel, Network, Predictor, Scheduler, Smaller, Vocabulary};
use crate::model::device::{self, Placed};
use crate::model::{Device, Engine, Loaded, ModelInfo};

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
    #[doc(hidden)]
    pub settings: EngineSettings,
    pub(super) progress: Option<OnProgress>,
}

impl EngineBuilder {
    pub(crate) fn new(model: String) -> Self {
        Self { model, settings: EngineSettings::default(), progress: None }
    }

    engine_setters!(settings);

    /// Hears how a download or a conversion is going.
    pub fn on_progress(self, progress: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(progress)), ..self }
    }

    /// Finds the model, downloading it if need be, and loads it.
    pub fn load(&self) -> Result<Engine> {
        self.settings.check()?;
        self.load_located(self.locate_model(&self.model)?)
    }

    #[doc(hidden)]
    pub fn locate_model(&self, model: &str) -> Result<Located> {
        let progress = self.progress.as_deref().map(|progress| progress as _);
        qwen_run_models::locate(model, &Fetch { offline: self.settings.offline, progress }).map_err(Error::from_model)
    }

    /// Finds the draft model, if there is one, downloading it if need be.
    #[doc(hidden)]
    pub fn open_draft(&self) -> Result<Option<Model>> {
        let open = |name| Model::open(&self.locate_model(name)?.path).map_err(Error::from_model);
        self.settings.draft.as_deref().filter(|_| !self.drafts_itself()).map(open).transpose()
    }

    fn drafts_itself(&self) -> bool {
        self.settings.draft.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(OWN_LAYER))
    }

    #[doc(hidden)]
    pub fn load_located(&self, located: Located) -> Result<Engine> {
        let located =
            Located { tower: self.settings.mmproj.clone().map_or(located.tower, TowerPlace::File), ..located };
        let draft = self.open_draft()?;
        let start = Instant::now();
        let model = Model::open(&located.path).map_err(Error::from_model)?;
        let (limit, purpose) = (model.config().context, model.config().purpose);
        let generates = purpose == Purpose::Generation;
        let context = self.settings.context.unwrap_or(limit);
        if context > limit {
            return Err(Error::Options(format!(
                "a context of {context} tokens is beyond the model's {limit}; lower it"
            )));
        }
        let graph = Graph { kv: self.settings.kv, ..model.graph() };
        let draft = match draft {
            _ if !generates => None,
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
            let place =
                || device::place(&graph, &draft.iter().flat_map(Draft::graphs).collect::<Vec<_>>(), &self.settings);
            // Under a limit on the process, the weights must not take the room that the vocabulary has counted on.
            let placed = memory::below_process_limits().is_none().then(place);
            let text = text.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            Ok::<_, Error>((text, placed.unwrap_or_else(place)))
        })?;
        let ((vocabulary, template, habits), placed) = (text?, placed?);
        let ((device, device_name), Placed { runner, mut devices, gpu_share, passed_over, notes }) =
            (placed.names(), placed);
        let load = |graph: &Graph| device::load_on(graph, &*devices[0].0, self.settings.threads);
        let draft = draft.map(|draft| draft.load(&graph, load)).transpose()?;

        let info = ModelInfo {
            name: located.name.clone(),
            file: located.path.clone(),
            digest: model.digest().map_err(Error::from_model)?,
            context,
            parallel: self.settings.parallel,
            kv: self.settings.kv,
            can_think: habits.can_think && generates,
            can_call_tools: habits.can_call_tools && generates,
            can_see: generates && Stores::from_env().may_see(&located, &model),
            embedding_width: (purpose == Purpose::Embedding).then_some(graph.hidden),
            device,
            device_name,
            gpu_share,
            passed_over,
            notes,
            load_time: start.elapsed(),
        };
        // A text to embed or to rank has no reply whose turn it could delay, and it is not continued as a conversation is.
        let (parallel, prefixes) = if !generates { (MAX_OUTPUTS, 2) } else { (self.settings.parallel, KEPT_PREFIXES) };
        let scheduler =
            Scheduler::new(runner, draft, parallel, CacheMemory::new(self.settings.max_cache_bytes, prefixes));
        let (defaults, sampling) = (located.defaults.clone(), model.sampling().or(located.sampling));
        // On the CPU, a scan takes a small part of the time that its answer does.
        let threads =
            self.settings.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        let (spare_threads, offline) =
            (if info.gpu_share < 1.0 { threads.div_ceil(4) } else { threads }, self.settings.offline);
        let loaded = Loaded {
            info,
            vocabulary,
            template,
            habits,
            defaults,
            sampling,
            max_context: limit,
            spare_threads,
            offline,
            purpose,
            is_reranker: model.is_reranker(),
            logits: graph.vocab,
            sight: Sight::new(self.clone(), located, model, devices.swap_remove(0).0),
        };
        Engine::start(loaded, scheduler)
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
        let fault = if draft.config().purpose != Purpose::Generation {
            "it is an embedding model or a reranker"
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

    fn graphs(&self) -> Vec<&Graph> {
        match self {
            Self::Smaller(graph, _) => vec![graph],
            Self::Own(parts) => vec![&parts.join, &parts.layer],
        }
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
