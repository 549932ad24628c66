//! `qwen-run embed`

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use qwen_run_core::Engine;

use crate::command::declared::{DeclaredFlags, Machine};
use crate::command::exit::ExitCode;
use crate::command::flags::configured;
use crate::command::{input, terminal};

/// The texts in one request, which bounds the vectors in memory.
const BATCH: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    /// The texts [default: each line of standard input]
    texts: Vec<String>,
    /// An embedding model
    #[arg(short, long, default_value = "qwen3-embedding:0.6b")]
    model: String,
    /// Treat the texts as search queries for this task
    #[arg(long, value_name = "TASK")]
    instruction: Option<String>,
    /// Keep only the first N values of each vector
    #[arg(long, value_name = "N")]
    dimensions: Option<usize>,
    /// Cut a text that is longer than the context, with a warning
    #[arg(long)]
    truncate: bool,
    #[command(flatten)]
    engine: DeclaredFlags<Machine>,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    args.texts = input::or_lines(args.texts)?;
    let engine = configured(Engine::builder(&args.model), &args.engine.given).load()?;
    let mut out = BufWriter::new(io::stdout().lock());
    for (done, texts) in (0..).step_by(BATCH).zip(args.texts.chunks(BATCH)) {
        let mut request = engine.embed(texts).truncate(args.truncate);
        if let Some(task) = &args.instruction {
            request = request.instruction(task);
        }
        if let Some(dimensions) = args.dimensions {
            request = request.dimensions(dimensions);
        }
        let embeddings = match request.run() {
            failed @ Err(_) if done > 0 => failed.with_context(|| format!("after the first {done} texts"))?,
            result => result?,
        };
        for index in embeddings.truncated {
            terminal::warning(format_args!("text {} was truncated to fit the context", done + index + 1));
        }
        embeddings
            .vectors
            .iter()
            .try_for_each(|vector| anyhow::Ok(writeln!(out, "{}", serde_json::to_string(vector)?)?))?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
