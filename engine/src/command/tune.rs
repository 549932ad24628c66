//! `qwen-run tune`: finds the fastest kernel variants for a model on a GPU, and stores them.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use qwen_run_core::Device;
use qwen_run_core::model::device::{Store, find};
use qwen_run_kernels::DeviceKind;
use qwen_run_kernels::check::Comparison;
use qwen_run_kernels::cpu::Cpu;
use qwen_run_kernels::tune::{self, Sizes, Trial, Tuned, Workload};
use qwen_run_models::Stores;
use serde_json::{Map, Value, json};

use crate::command::exit::ExitCode;
use crate::command::flags::{DEFAULT_MODEL, SyntheticFlag};
use crate::command::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The model whose shapes to tune for
    #[arg(short, long, env = "QWEN_RUN_MODEL", default_value = DEFAULT_MODEL)]
    model: String,
    #[command(flatten)]
    synthetic: SyntheticFlag,
    /// auto, vulkan[:N] or cuda[:N]
    #[arg(long, env = "QWEN_RUN_DEVICE", default_value = "auto")]
    device: Device,
    /// About how long to spend on timing, after the checks
    #[arg(long, value_name = "N", default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    seconds: u64,
    /// Tokens in the prompt to tune for
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..=8192))]
    prompt: u32,
    /// Tokens in the long context to tune for
    #[arg(long, value_name = "N", default_value_t = 4000, value_parser = clap::value_parser!(u32).range(..=262_144))]
    depth: u32,
    /// Print one JSON object in place of the Markdown report
    #[arg(long)]
    json: bool,
    /// Never use the network, as HF_HUB_OFFLINE=1 does
    #[arg(long)]
    offline: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let is_wanted = |kind| kind != DeviceKind::Cpu && (kind != DeviceKind::Software || args.device != Device::Auto);
    let Some(device) = find(args.device, None)?.into_iter().find(|device| is_wanted(device.info().kind)) else {
        terminal::note("only a GPU has kernel variants to choose from, so there is nothing to tune");
        return Ok(ExitCode::SUCCESS);
    };
    let (model, graph) = args.synthetic.graph(&args.model, args.offline)?;
    let (info, store) = (device.info(), Store::new(Stores::from_env().cache(), &*device, &graph)?);
    terminal::note(format_args!("checking each variant on {} against the CPU", info.id));
    let comparison = Comparison { device: &*device, oracle: &Cpu::new(None)? };
    let sizes = Sizes { prompt: args.prompt as usize, depth: args.depth as usize };
    let on_knob = |knob: &tune::Knob| terminal::note(format_args!("timing {}", knob.name));
    let tuned = tune::tune(comparison, &graph, sizes, Duration::from_secs(args.seconds), on_knob)?;

    let facts = [
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("system", format!("{} {}", std::env::consts::OS, std::env::consts::ARCH)),
        ("device", info.id),
        ("device_name", info.name),
        ("driver", device.driver()),
        ("model", model),
    ];
    let report = if args.json { as_json(facts, &tuned).to_string() } else { as_markdown(&facts, &tuned, sizes) };
    writeln!(io::stdout(), "{}", terminal::printable(&report))?;
    store.keep(&tuned.settings)?;
    terminal::note(format_args!("stored in {}", store.path().display()));
    Ok(ExitCode::SUCCESS)
}

fn as_json(facts: [(&str, String); 6], tuned: &Tuned) -> Value {
    let speed = |(workload, [before, after]): &(Workload, [f64; 2])| {
        (format!("{workload:?}").to_lowercase(), json!({ "default": before, "tuned": after }))
    };
    let trial = |Trial { knob, value, outcome }: &Trial| match outcome {
        Ok(speed) => json!({ "setting": knob, "value": value, "speed": speed }),
        Err(finding) => json!({ "setting": knob, "value": value, "wrong": finding.to_string() }),
    };
    let mut report = Value::from_iter(facts);
    report["settings"] = json!(tuned.settings.0);
    report["tokens_per_s"] = tuned.speeds.iter().map(speed).collect::<Map<_, _>>().into();
    report["trials"] = tuned.trials.iter().map(trial).collect();
    report
}

fn as_markdown(facts: &[(&str, String)], tuned: &Tuned, sizes: Sizes) -> String {
    let mut lines: Vec<_> =
        facts.iter().map(|(name, fact)| format!("- {name}: `{}`", fact.replace(['`', '\n'], " "))).collect();
    lines.push(format!("- best: {}\n\n| Tokens a second | Default | Tuned |\n|---|--:|--:|", tuned.settings));
    for (workload, [before, after]) in &tuned.speeds {
        let name = match workload {
            Workload::Decode => "Decode".into(),
            Workload::Batch => "Decode, 8 at once".into(),
            Workload::Deep => format!("Decode at depth {}", sizes.depth),
            Workload::Prompt => format!("Prompt of {}", sizes.prompt),
        };
        lines.push(format!("| {name} | {before:.1} | {after:.1} |"));
    }
    lines.push("\n| Setting | Each value's speed against the default's |\n|---|---|".into());
    for trials in tuned.trials.chunk_by(|a, b| a.knob == b.knob) {
        let cell = |Trial { value, outcome, .. }: &Trial| match outcome {
            Ok(speed) => format!("{value}: {speed:.2}"),
            Err(finding) => format!("{value}: **wrong** in {finding}"),
        };
        lines.push(format!("| {} | {} |", trials[0].knob, trials.iter().map(cell).collect::<Vec<_>>().join("; ")));
    }
    lines.join("\n")
}
