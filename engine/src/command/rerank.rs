//! `qwen-run rerank`

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use qwen_run_core::{Engine, RerankRequest};
use serde_json::json;

use crate::command::declared::{DeclaredFlags, Machine};
use crate::command::exit::ExitCode;
use crate::command::flags::configured;
use crate::command::{input, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// What to look for
    query: String,
    /// The texts [default: each line of standard input]
    texts: Vec<String>,
    /// A reranker
    #[arg(short, long, default_value = "qwen3-reranker:0.6b")]
    model: String,
    /// What makes a text relevant [default: that it answers a web search]
    #[arg(long, value_name = "TASK")]
    instruction: Option<String>,
    /// Print only the best N
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Cut a text that is longer than the context, with a warning
    #[arg(long)]
    truncate: bool,
    #[command(flatten)]
    engine: DeclaredFlags<Machine>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let texts = input::or_lines(args.texts)?;
    let engine = configured(Engine::builder(&args.model), &args.engine.given).load()?;
    let request = engine.rerank(args.query, &texts).truncate(args.truncate);
    let ranking = args.instruction.into_iter().fold(request, RerankRequest::instruction).run()?;
    ranking.warnings.iter().for_each(terminal::warning);
    for index in &ranking.truncated {
        terminal::warning(format_args!("text {} was truncated to fit the context", index + 1));
    }
    let mut out = BufWriter::new(io::stdout().lock());
    for index in ranking.order().into_iter().take(args.top.unwrap_or(usize::MAX)) {
        let line = json!({ "index": index, "score": ranking.scores[index], "text": texts[index] });
        writeln!(out, "{}", terminal::printable(&line.to_string()))?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
