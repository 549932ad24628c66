//! The options that several commands share.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use qwen_run::{Device, Engine, EngineBuilder, Format, Options, SchemaOptions};

use crate::exit::BadInput;
use crate::outcome::OutcomeFlags;
use crate::{input, progress, terminal};

pub const DEFAULT_MODEL: &str = "qwen3:1.7b";

/// Which model to load, and where.
#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    /// A GGUF file, a Hugging Face folder, owner/repo[:QUANT], a short name or a model in Ollama's store
    #[arg(short, long, env = "QWEN_RUN_MODEL", default_value = DEFAULT_MODEL)]
    pub model: String,
    #[command(flatten)]
    pub machine: MachineFlags,
}

/// How any model is loaded.
#[derive(clap::Args, Clone)]
pub struct MachineFlags {
    /// auto, cpu, vulkan[:N], cuda[:N] or candle[:cpu|cuda|metal]
    #[arg(long, env = "QWEN_RUN_DEVICE", default_value = "auto")]
    pub device: Device,
    /// CPU threads [default: the physical cores]
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
    /// The most tokens of prompt and reply together [default: the model's limit]
    #[arg(long, value_name = "N")]
    pub ctx: Option<usize>,
    /// Never use the network, as HF_HUB_OFFLINE=1 does
    #[arg(long)]
    pub offline: bool,
}

impl MachineFlags {
    pub fn builder(&self, model: &str) -> EngineBuilder {
        let mut builder =
            Engine::builder(model).device(self.device).offline(self.offline).on_progress(progress::bars());
        if let Some(threads) = self.threads {
            if self.device == Device::CandleCpu {
                terminal::warning("--threads does not reach candle; set CANDLE_NUM_THREADS and RAYON_NUM_THREADS");
            }
            builder = builder.threads(threads);
        }
        if let Some(context) = self.ctx {
            builder = builder.context(context);
        }
        builder
    }
}

impl ModelFlags {
    pub fn builder(&self) -> EngineBuilder {
        self.machine.builder(&self.model)
    }
}

/// Says which file was loaded on which device, and why on no other.
pub fn announce(engine: &Engine) {
    let info = engine.info();
    info.passed_over.iter().for_each(|reason| terminal::note(format_args!("passed over {reason}")));
    terminal::note(format_args!("{} on {} ({})", info.file.display(), info.device, info.device_name));
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Think {
    Auto,
    On,
    Off,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum OnLimit {
    Fail,
    Close,
}

impl From<OnLimit> for qwen_run::OnLimit {
    fn from(flag: OnLimit) -> Self {
        match flag {
            OnLimit::Fail => Self::Fail,
            OnLimit::Close => Self::Close,
        }
    }
}

/// What the answer is held to.
#[derive(clap::Args)]
#[command(next_help_heading = "Format")]
struct FormatFlags {
    /// Answer with a JSON object
    #[arg(long, group = "constraint", ignore_case = true)]
    format: Option<FormatName>,
    /// Answer with JSON that satisfies this schema: a file, or inline JSON
    #[arg(long, group = "constraint", value_name = "FILE")]
    schema: Option<String>,
    /// Answer with text that matches this regular expression as a whole
    #[arg(long, group = "constraint", value_name = "R", allow_hyphen_values = true)]
    regex: Option<String>,
    /// Answer with one of these
    #[arg(long, group = "constraint", value_name = "A,B", value_delimiter = ',', allow_hyphen_values = true)]
    choice: Vec<String>,
    /// Answer with text in this Lark grammar
    #[arg(long, group = "constraint", value_name = "FILE")]
    grammar: Option<PathBuf>,
    /// Make every property that the schema declares required
    #[arg(long)]
    require_all: bool,
    /// Refuse a schema with a keyword that the mask cannot enforce
    #[arg(long)]
    strict: bool,
    /// Do not show the schema to the model
    #[arg(long)]
    no_schema_prompt: bool,
    /// At the token limit: fail, or close the answer with a short valid ending
    #[arg(long, value_name = "WHAT", default_value = "fail", ignore_case = true)]
    on_limit: OnLimit,
    /// Give the model a way to decline inside the grammar
    #[arg(long, requires = "constraint")]
    allow_refusal: bool,
}

impl FormatFlags {
    fn format(&self) -> Result<Option<Format>> {
        if self.schema.is_none() && (self.require_all || self.strict) {
            return Err(BadInput("--require-all and --strict apply to a schema; add --schema".into()).into());
        }
        if let [only] = self.choice.as_slice() {
            terminal::warning(format_args!("{only:?} is the only choice; separate choices with ASCII commas"));
        }
        Ok(Some(match self {
            Self { format: Some(FormatName::Json), .. } => Format::json(),
            Self { schema: Some(schema), .. } => {
                let options = SchemaOptions::default().require_all(self.require_all).strict(self.strict);
                input::read_schema(schema, options)?.into()
            }
            Self { regex: Some(regex), .. } => Format::regex(regex)?,
            Self { grammar: Some(file), .. } => Format::grammar(&input::read_text(file)?)?,
            Self { choice, .. } if !choice.is_empty() => Format::choice(choice.iter().map(|choice| choice.trim()))?,
            _ => return Ok(None),
        }))
    }
}

/// How a reply is generated.
#[derive(clap::Args)]
pub struct ReplyFlags {
    #[command(flatten)]
    format: FormatFlags,

    /// The system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Generation")]
    system: Option<String>,
    /// Skip the chat template, and read control tokens in the prompt
    #[arg(long, conflicts_with = "system", help_heading = "Generation")]
    pub raw: bool,
    /// Whether the model thinks first; auto follows its template
    #[arg(long, value_name = "WHEN", default_value = "auto", ignore_case = true, help_heading = "Generation")]
    think: Think,
    /// Close the thought after this many tokens
    #[arg(long, value_name = "N", help_heading = "Generation")]
    think_budget: Option<usize>,
    /// The most tokens of thinking and answer together; the answer keeps half, up to 1,024
    #[arg(long, value_name = "N", help_heading = "Generation")]
    max_tokens: Option<usize>,
    /// End a free answer at this string; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Generation")]
    stop: Vec<String>,
    /// Report each token's log probability with the N likeliest (up to 20), before the mask and the temperature
    #[arg(long, value_name = "N", help_heading = "Generation")]
    pub logprobs: Option<usize>,
    /// Take one token a step, with the whole output head; the answer is the same
    #[arg(long, help_heading = "Generation")]
    no_shortcuts: bool,

    #[command(flatten)]
    sampling: SamplingFlags,
    #[command(flatten)]
    pub outcome: OutcomeFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling")]
struct SamplingFlags {
    /// 0 always takes the likeliest token [default: 0.6 when thinking, else 0.7]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Keep the K likeliest tokens; 0 keeps all [default: 20]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Keep the fewest tokens that hold this much probability [default: 0.95 when thinking, else 0.8]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Drop tokens less likely than this share of the likeliest [default: 0]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    min_p: Option<f32>,
    /// Subtract this from the logits of tokens that the reply already has [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    presence_penalty: Option<f32>,
    /// Divide the logits of tokens that the reply already has by this [default: 1]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    repeat_penalty: Option<f32>,
    /// Makes the answer repeatable [default: drawn, and reported]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl ReplyFlags {
    /// The library's options, checked as far as they can be without a model. Prints the schema's warnings.
    pub fn options(&self) -> Result<Options> {
        let mut options = Options::default();
        options.format = self.format.format()?;
        options.schema_prompt = !self.format.no_schema_prompt;
        options.on_limit = self.format.on_limit.into();
        options.allow_refusal = self.format.allow_refusal;
        options.system = self.system.clone();
        options.think = match self.think {
            Think::Auto => qwen_run::Think::Auto,
            Think::On => qwen_run::Think::On,
            Think::Off => qwen_run::Think::Off,
        };
        options.think_budget = self.think_budget;
        options.max_tokens = self.max_tokens;
        options.stop = self.stop.clone();
        options.logprobs = self.logprobs;
        options.shortcuts = !self.no_shortcuts;
        options.temperature = self.sampling.temperature;
        options.top_k = self.sampling.top_k;
        options.top_p = self.sampling.top_p;
        options.min_p = self.sampling.min_p;
        options.presence_penalty = self.sampling.presence_penalty;
        options.repeat_penalty = self.sampling.repeat_penalty;
        options.seed = self.sampling.seed;
        self.outcome.apply(&mut options);
        options.check()?;
        options.warnings().iter().for_each(terminal::warning);
        Ok(options)
    }
}
