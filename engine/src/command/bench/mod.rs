//! `qwen-run bench`: prompt and decode speed beside the device's measured bandwidth.

#[cfg(any(feature = "vulkan", feature = "cuda"))]
mod plan;
mod replies;

use std::io::{self, Write};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use qwen_run_core::model::device::{Placed, place};
use qwen_run_format::SchemaOptions;
use qwen_run_kernels::memory::Bytes;
use qwen_run_kernels::speed::Stopwatch;
use qwen_run_kernels::{MAX_OUTPUTS, StateLayout};
use serde::Serialize;

use crate::command::declared::Machine;
use crate::command::exit::{BadInput, ExitCode};
use crate::command::flags::{ModelFlags, SyntheticFlag};
use crate::command::{input, terminal};

/// The longest context of the Qwen3 family.
const MAX_TOKENS: u64 = 262_144;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    synthetic: SyntheticFlag,
    /// Tokens in the timed prompt; 0 leaves it out
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = count(0, MAX_TOKENS))]
    prompt: usize,
    /// Timed decoding steps; 0 leaves them out
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = count(0, MAX_TOKENS))]
    decode: usize,
    /// Tokens already in the context
    #[arg(long, value_name = "N,...", default_value = "0", value_delimiter = ',', value_parser = count(0, MAX_TOKENS))]
    depth: Vec<usize>,
    /// Sequences decoded at once
    #[arg(long, value_name = "N,...", default_value = "1", value_delimiter = ',', value_parser = count(1, MAX_OUTPUTS as u64))]
    parallel: Vec<usize>,
    /// Runs of each measurement, of which the median is shown
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = count(1, 1000))]
    runs: usize,
    /// Also time whole replies: free, with this schema, and grounded. It is a file, or inline JSON
    #[arg(long, value_name = "FILE")]
    schema: Option<String>,
    /// Measure nothing, and count what a step asks of a GPU; it needs none
    #[cfg(any(feature = "vulkan", feature = "cuda"))]
    #[arg(long, conflicts_with_all = ["schema", "prompt", "decode", "depth", "parallel", "runs"])]
    plan: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelFlags<Machine>,
}

fn count(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

#[derive(Serialize)]
struct Report {
    model: String,
    device: String,
    device_name: String,
    weight_bytes: u64,
    /// A plain read of a buffer far larger than the device's caches. Several devices count by their shares of a step.
    bandwidth_gb_per_s: f64,
    results: Vec<Measurement>,
}

#[derive(Serialize)]
struct Measurement {
    test: &'static str,
    tokens: usize,
    depth: usize,
    parallel: usize,
    /// The median of `runs`.
    tokens_per_s: f64,
    runs: Vec<f64>,
    /// Weights and cache read a second, when decoding.
    gb_per_s: Option<f64>,
}

impl Measurement {
    fn take(test: &'static str, tokens: usize, runs: usize, mut run: impl FnMut() -> Result<f64>) -> Result<Self> {
        let mut runs = (0..runs).map(|_| run()).collect::<Result<Vec<_>>>()?;
        runs.sort_by(f64::total_cmp);
        let tokens_per_s = runs[runs.len() / 2].midpoint(runs[(runs.len() - 1) / 2]);
        Ok(Self { test, tokens, depth: 0, parallel: 1, tokens_per_s, runs, gb_per_s: None })
    }

    /// Shows it as progress, so that a run that is cut short keeps what it measured.
    fn noted(self) -> Self {
        let Self { test, depth, parallel, tokens_per_s, .. } = &self;
        terminal::note(format_args!("{test} at depth {depth}, {parallel} at once: {tokens_per_s:.1} tokens/s"));
        self
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let machine = &args.model.engine.given;
    let longest = args.depth.iter().max().unwrap_or(&0) + args.prompt.max(args.decode);
    if let Some(context) = machine.context.filter(|&context| longest > context) {
        return Err(
            BadInput(format!("the measurements reach {longest} tokens, beyond --ctx {context}; raise it")).into()
        );
    }
    if args.schema.is_some() && args.decode < 2 {
        return Err(BadInput("--schema times decoding; raise --decode to 2 or more".into()).into());
    }
    let schema = args.schema.as_ref().map(|schema| input::read_schema(schema, SchemaOptions::default())).transpose()?;
    let (model, mut graph) = args.synthetic.graph(&args.model.model, machine.offline)?;
    graph.kv = machine.kv;
    #[cfg(any(feature = "vulkan", feature = "cuda"))]
    if args.plan {
        return plan::print(&model, &graph, args.json);
    }
    let placed = place(&graph, &[], machine)?;
    let ((device, device_name), Placed { mut runner, devices, passed_over, notes, .. }) = (placed.names(), placed);
    passed_over.iter().for_each(|reason| terminal::note(format_args!("passed over {reason}")));
    notes.iter().for_each(terminal::note);

    let prompt_chunk = runner.widths().prompt;
    let mut watch = Stopwatch::new(&mut runner);
    let mut results = Vec::new();
    for &depth in &args.depth {
        watch.set_depth(depth)?;
        if args.prompt > 0 {
            // Each first run is left out: a GPU records a step of a new width then.
            watch.prompt(args.prompt.min(prompt_chunk))?;
            let prompt = Measurement::take("prompt", args.prompt, args.runs, || Ok(watch.prompt(args.prompt)?))?;
            results.push(Measurement { depth, ..prompt }.noted());
        }
        for &parallel in args.parallel.iter().filter(|_| args.decode > 0) {
            watch.decode(2, parallel)?;
            let decode =
                Measurement::take("decode", args.decode, args.runs, || Ok(watch.decode(args.decode, parallel)?))?;
            // The sequences share their context, which need be read only once.
            let cache = StateLayout::new(&graph).position_bytes() * (depth + parallel * args.decode / 2);
            let gb_per_s = (graph.step_bytes() as f64 + cache as f64) * decode.tokens_per_s / parallel as f64 / 1e9;
            results.push(Measurement { depth, parallel, gb_per_s: Some(gb_per_s), ..decode }.noted());
        }
    }
    drop(watch);
    drop(runner);
    if let Some(schema) = schema {
        results.extend(replies::measure(&args, schema)?);
    }

    let seconds = devices.iter().map(|(device, bytes)| Ok(*bytes as f64 / device.bandwidth()?)).sum::<Result<f64>>()?;
    let bandwidth_gb_per_s = devices.iter().map(|(_, bytes)| *bytes as f64).sum::<f64>() / seconds / 1e9;
    let report = Report { model, device, device_name, weight_bytes: graph.weight_bytes(), bandwidth_gb_per_s, results };
    if args.json {
        writeln!(io::stdout(), "{}", serde_json::to_string(&report)?)?;
    } else {
        print_table(&report, &mut io::stdout())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_table(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let Report { model, device, device_name, weight_bytes, bandwidth_gb_per_s: bandwidth, results } = report;
    let title = format!("{model} ({}) on {device}: {device_name}", Bytes::at_most(*weight_bytes));
    writeln!(out, "{}\nmeasured bandwidth: {bandwidth:.1} GB/s\n", terminal::printable(&title))?;
    writeln!(out, "test     tokens   depth  parallel   tokens/s      GB/s  of bandwidth")?;
    for Measurement { test, tokens, depth, parallel, tokens_per_s, gb_per_s, .. } in results {
        let traffic = gb_per_s.map(|read| format!("{read:>10.1}{:>13.0}%", 100.0 * read / bandwidth));
        writeln!(
            out,
            "{test:<9}{tokens:>6}{depth:>8}{parallel:>10}{tokens_per_s:>11.1}{}",
            traffic.unwrap_or_default()
        )?;
    }
    Ok(())
}
