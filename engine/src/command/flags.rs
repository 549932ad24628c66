//! The options that several commands share.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use qwen_run_core::model::EngineSettings;
use qwen_run_core::{Device, Engine, EngineBuilder, Image, Options};
use qwen_run_documents::Reader;
use qwen_run_format::{Format, SchemaOptions};
use qwen_run_kernels::Graph;
use qwen_run_models::synthetic::Shape;
use qwen_run_models::{Fetch, Model, locate};

use crate::command::declared::{DeclaredFlags, Selection};
use crate::command::exit::BadInput;
use crate::command::outcome::OutcomeFlags;
use crate::command::read::ReadFlags;
use crate::command::{input, progress, terminal};

pub const DEFAULT_MODEL: &str = "qwen3:1.7b";

/// Which model to load, and where.
#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags<S: Selection<Of = EngineSettings> = EngineSettings> {
    /// A GGUF file, a Hugging Face folder, owner/repo[:QUANT], a short name or a model in Ollama's store
    #[arg(short, long, env = "QWEN_RUN_MODEL", default_value = DEFAULT_MODEL)]
    pub model: String,
    #[command(flatten)]
    pub engine: DeclaredFlags<S>,
}

impl<S: Selection<Of = EngineSettings>> ModelFlags<S> {
    pub fn builder(&self) -> EngineBuilder {
        configured(Engine::builder(&self.model), &self.engine.given)
    }
}

/// `builder` with these settings, and with bars for its downloads.
pub fn configured(mut builder: EngineBuilder, settings: &EngineSettings) -> EngineBuilder {
    if settings.threads.is_some() && settings.device == Device::CandleCpu {
        terminal::warning("--threads does not reach candle; set CANDLE_NUM_THREADS and RAYON_NUM_THREADS");
    }
    builder.settings = settings.clone();
    builder.on_progress(progress::bars())
}

/// Random weights in place of a model's, for commands that only measure.
#[derive(clap::Args)]
pub struct SyntheticFlag {
    /// Use random weights in a Qwen shape, which need no files: tiny, 0.6b, 1.7b, 4b, 8b, 14b, 32b, 30b-a3b or 3.5-2b
    #[arg(long, value_name = "SIZE", value_parser = known_size)]
    synthetic: Option<String>,
}

fn known_size(size: &str) -> Result<String, String> {
    let sizes = Shape::ALL.map(|(name, _)| name).join(", ");
    Shape::named(size).map(|_| size.to_lowercase()).ok_or(format!("the sizes are {sizes}"))
}

impl SyntheticFlag {
    pub fn shape(&self) -> Option<Shape> {
        self.synthetic.as_deref().and_then(Shape::named)
    }

    /// The name and the graph of that shape, or else of `model`.
    pub fn graph(&self, model: &str, offline: bool) -> Result<(String, Graph)> {
        if let Some((size, shape)) = self.synthetic.as_ref().zip(self.shape()) {
            return Ok((format!("synthetic {size}"), shape.graph()?));
        }
        let located = locate(model, &Fetch { offline, progress: Some(&progress::bars()) })?;
        Ok((located.name, Model::open(&located.path)?.graph()))
    }
}

/// Says which file was loaded on which device, and why on no other.
pub fn announce(engine: &Engine) {
    qwen_run_core::model::card::placement(engine.info()).iter().for_each(terminal::note);
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    Json,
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
    /// Answer with text in this Lark or GBNF grammar
    #[arg(long, group = "constraint", value_name = "FILE")]
    grammar: Option<PathBuf>,
    /// Make every property that the schema declares required
    #[arg(long)]
    require_all: bool,
    /// Refuse a schema with a keyword that the mask cannot enforce
    #[arg(long)]
    strict: bool,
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
    #[command(flatten)]
    pub declared: DeclaredFlags<Options>,
    /// Skip the chat template, and read control tokens in the prompt
    #[arg(long, conflicts_with = "system", help_heading = "Generation")]
    pub raw: bool,
    /// Show the model an image; may be repeated
    #[arg(long = "image", value_name = "FILE", conflicts_with = "raw", help_heading = "Input")]
    pub images: Vec<PathBuf>,
    #[command(flatten)]
    pub reading: ReadFlags,
    #[command(flatten)]
    pub outcome: OutcomeFlags,
}

impl ReplyFlags {
    pub fn reader(&self, model: &ModelFlags) -> Reader {
        self.reading.reader().offline(model.engine.given.offline).threads(model.engine.given.threads)
    }

    /// The library's options, checked as far as they can be without a model. Prints the schema's warnings.
    pub fn options(&self, reader: &Reader) -> Result<Options> {
        let mut options = self.declared.options(reader)?;
        options.format = self.format.format()?;
        options.images =
            self.images.iter().map(Image::read).collect::<Result<_, _>>().map_err(qwen_run_core::Error::from)?;
        options.reader = Some(reader.clone());
        self.outcome.apply(&mut options);
        options.check()?;
        options.warnings().iter().for_each(terminal::warning);
        Ok(options)
    }
}
