//! One comparison: runs the suites on each model, and writes what they measured.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;
use qwen_run_core::model::device::find;

use crate::extraction::{self, Mode, Thinking};
use crate::results::{Results, model_name};
use crate::throughput::plan::Plan;
use crate::{chart, table, throughput};

#[derive(Clone, Copy, ValueEnum)]
enum Suite {
    Throughput,
    Extraction,
}

#[derive(clap::Args)]
pub struct Args {
    /// GGUF files
    #[arg(required = true)]
    models: Vec<PathBuf>,
    #[arg(long, value_delimiter = ',', default_value = "throughput,extraction")]
    suites: Vec<Suite>,
    /// The folder for results.json, results.md and chart.svg
    #[arg(long, default_value = "target/benchmarks")]
    out: PathBuf,
    /// Add to the results already in that folder
    #[arg(long)]
    append: bool,
    /// qwen-run's device. Peers use what they were built for
    #[arg(long, default_value = "cpu")]
    pub device: String,
    /// CPU threads, for every engine
    #[arg(long, default_value_t = 2)]
    pub threads: usize,
    /// Rounds, in each of which every engine takes a turn
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub runs: u32,
    /// A running Ollama's HOST:PORT [default: start `ollama` from PATH]
    #[arg(long, value_name = "ADDRESS")]
    pub ollama: Option<String>,
    /// A llama-bench binary with its own arguments; may be repeated
    #[arg(long, value_name = "NAME=PROGRAM [ARGUMENTS]", default_value = "llama.cpp=llama-bench -fa 1")]
    pub llama_bench: Vec<String>,
    /// llama.cpp's server with its own arguments, for the extraction suite
    #[arg(long, value_name = "PROGRAM [ARGUMENTS]", default_value = "llama-server -fa on --spec-default")]
    pub llama_server: String,
    /// Peers to leave out, by name
    #[arg(long, value_delimiter = ',')]
    skip: Vec<String>,
    /// The modes of the extraction suite
    #[arg(long, value_delimiter = ',', default_value = "prompt-only,json,schema,schema-bare,schema-shown,grounded")]
    pub modes: Vec<Mode>,
    /// Whether the model thinks in the extraction suite. One that cannot is only run with `off`
    #[arg(long, value_delimiter = ',', default_value = "off,on")]
    pub thinking: Vec<Thinking>,
    /// How many of the extraction suite's sentences to take, from the first
    #[arg(long, default_value_t = extraction::CASES, value_parser = RangedU64ValueParser::<usize>::new().range(1..=extraction::CASES as u64))]
    pub cases: usize,
    /// Leave out the extraction suite's extra run with qwen-run's shortcuts off
    #[arg(long)]
    pub no_shortcut_check: bool,
    #[command(flatten)]
    pub plan: Plan,
}

impl Args {
    pub fn skips(&self, engine: &str) -> bool {
        self.skip.iter().any(|name| name.eq_ignore_ascii_case(engine))
    }
}

pub fn run(args: &Args) -> Result<()> {
    let saved = args.out.join("results.json");
    let mut results = Results::default();
    if args.append {
        results =
            serde_json::from_slice(&fs::read(&saved).with_context(|| format!("cannot read {}", saved.display()))?)?;
    }
    let device = find(args.device.parse()?, Some(args.threads))?.into_iter().next().context("name a device")?;
    (results.device, results.threads) = (device.info().name, args.threads);
    fs::create_dir_all(&args.out)?;

    let mut text = String::new();
    for model in &args.models {
        results.step_bytes.insert(model_name(model), qwen_run_models::Model::open(model)?.graph().step_bytes());
        results.bandwidth.push(device.bandwidth()? / 1e9);
        for suite in &args.suites {
            match suite {
                Suite::Throughput => throughput::run(args, model, &mut results)?,
                Suite::Extraction => extraction::run(args, model, &mut results)?,
            }
            // A comparison takes long, so what it has so far is always on disk.
            text.clear();
            table::write(&results, &mut text)?;
            fs::write(&saved, serde_json::to_vec_pretty(&results)?)?;
            fs::write(args.out.join("results.md"), &text)?;
            chart::draw(&results, &args.out.join("chart.svg"))?;
        }
    }
    print!("{text}");
    Ok(())
}
