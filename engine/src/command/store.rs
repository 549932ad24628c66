//! `qwen-run pull`, `list`, `show` and `rm`: the models on this machine.

use std::io::{self, Write};

use anyhow::Result;
use indicatif::DecimalBytes;
use qwen_run_core::model::card::{self, ModelCard};
use qwen_run_models::vision::Vision;
use qwen_run_models::{Fetch, Installed, Model, Removed, StoreKind, Stores};
use serde_json::{Value, json};

use crate::command::exit::ExitCode;
use crate::command::flags::DEFAULT_MODEL;
use crate::command::progress;
use crate::command::terminal::{self, printable, table};

#[derive(clap::Args)]
pub struct PullArgs {
    /// owner/repo[:QUANT] on Hugging Face, or a short name
    #[arg(env = "QWEN_RUN_MODEL", default_value = DEFAULT_MODEL)]
    model: String,
    /// Get its vision tower too, which is otherwise downloaded for the first image
    #[arg(long)]
    vision: bool,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Print a JSON array in place of the table
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ShowArgs {
    /// A GGUF file, a Hugging Face folder or the name of a model on this machine
    #[arg(env = "QWEN_RUN_MODEL", default_value = DEFAULT_MODEL)]
    model: String,
    /// Print a JSON object, with the file's metadata
    #[arg(long)]
    json: bool,
    /// Print the chat template alone
    #[arg(long, conflicts_with = "json")]
    template: bool,
}

#[derive(clap::Args)]
pub struct RemoveArgs {
    /// Names as `list` prints them, or folders whose conversions are to go
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<String>,
}

/// Prints the path of the model's file once it is known to be fit to run.
pub fn pull(args: PullArgs) -> Result<ExitCode> {
    let fetch = Fetch { offline: false, progress: Some(&progress::bars()) };
    let located = qwen_run_models::locate(&args.model, &fetch)?;
    let model = Model::open(&located.path)?;
    if args.vision {
        Vision::open(&Stores::from_env().locate_tower(&located, &model, &fetch)?, &model)?;
    }
    terminal::note(format_args!("{} is ready", located.name));
    print(&located.path.display().to_string())
}

pub fn list(args: ListArgs) -> Result<ExitCode> {
    let models: Vec<Value> = qwen_run_models::installed().iter().map(listed).collect::<Result<_>>()?;
    if args.json {
        return print(&Value::from(models).to_string());
    }
    if models.is_empty() {
        terminal::note(format_args!("there are no models here yet; get one with `qwen-run pull {DEFAULT_MODEL}`"));
        return Ok(ExitCode::SUCCESS);
    }
    let row = |model: &Value| {
        let size = DecimalBytes(model["size"].as_u64().unwrap_or(0)).to_string();
        vec![plain(&model["name"]), size, plain(&model["quantization"]), plain(&model["store"])]
    };
    let head = ["NAME", "SIZE", "WEIGHTS", "STORE"].map(String::from).to_vec();
    print(&table([head].into_iter().chain(models.iter().map(row)).collect()))
}

fn listed(model: &Installed) -> Result<Value> {
    let store = if model.origin == StoreKind::Ollama { "ollama" } else { "huggingface" };
    let weights = if model.path.is_dir() { "safetensors" } else { Model::open(&model.path)?.summary().quantization };
    let path = model.path.display().to_string();
    Ok(json!({ "name": model.name, "size": model.size, "quantization": weights, "store": store, "path": path }))
}

pub fn show(args: ShowArgs) -> Result<ExitCode> {
    let located = qwen_run_models::locate(&args.model, &Fetch { offline: true, progress: Some(&progress::bars()) })?;
    let model = Model::open(&located.path)?;
    if args.template {
        let absent = || crate::command::exit::BadInput(format!("{} has no chat template", located.name));
        return print(model.template()?.ok_or_else(absent)?.source());
    }
    let (card, capabilities) = (ModelCard::of(&model)?, card::capabilities(&located, &model)?);
    let file = located.path.display().to_string();
    if args.json {
        let facts = json!({
            "name": located.name,
            "path": file,
            "size": card.summary.file_bytes,
            "digest": card.digest,
            "architecture": card.summary.architecture,
            "parameters": card.summary.parameters,
            "quantization": card.summary.quantization,
            "context": card.context,
            "capabilities": capabilities,
            "system": located.defaults.system,
            "options": located.defaults.options,
            "metadata": card.summary.metadata,
        });
        return print(&facts.to_string());
    }
    let facts = [
        ("name", located.name),
        ("file", file),
        ("size", DecimalBytes(card.summary.file_bytes).to_string()),
        ("architecture", card.summary.architecture.into()),
        ("parameters", card.parameter_size()),
        ("quantization", card.summary.quantization.into()),
        ("context", card.context.to_string()),
        ("capabilities", capabilities.join(", ")),
    ];
    let options = card::parameters(&located.defaults).into_iter().map(|line| ("option", line));
    let facts = facts.into_iter().chain(options).chain(located.defaults.system.map(|system| ("system", system)));
    print(&table(facts.map(|(name, value)| vec![name.into(), value]).collect()))
}

pub fn remove(args: RemoveArgs) -> Result<ExitCode> {
    for name in &args.models {
        let Removed { bytes, kept, .. } = Stores::from_env().remove(name)?;
        print(&format!("deleted {name}, {}", DecimalBytes(bytes)))?;
        kept.iter().for_each(terminal::note);
    }
    Ok(ExitCode::SUCCESS)
}

fn plain(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn print(text: &str) -> Result<ExitCode> {
    writeln!(io::stdout(), "{}", printable(text))?;
    Ok(ExitCode::SUCCESS)
}
