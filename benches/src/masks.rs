//! Times the compiling of schemas, and the masks along their valid samples, on a model's vocabulary.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use qwen_run_core::grammars;
use qwen_run_format::constraint::Grammars;
use qwen_run_format::{Format, Schema};
use qwen_run_models::{Model, Tokenizer};
use serde::Deserialize;
use serde_json::Value;

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file; only its vocabulary is used
    model: PathBuf,
    /// JSON Lines, each with a "schema" and a list of "valid" texts
    cases: PathBuf,
    /// Print the times of each case too
    #[arg(long)]
    each: bool,
}

#[derive(Deserialize)]
struct Case {
    #[serde(default)]
    id: String,
    schema: Value,
    valid: Vec<String>,
}

#[derive(Default)]
struct Times {
    compiles: Vec<Duration>,
    masks: Vec<Duration>,
    /// Taking a token includes working out the forced tokens after it.
    pushes: Vec<Duration>,
}

pub fn run(args: &Args) -> Result<()> {
    let model = Model::open(&args.model)?;
    let (tokenizer, logits) = (Arc::new(model.tokenizer()?), model.config().dims.vocab);
    let started = Instant::now();
    let grammars = grammars(tokenizer.clone(), logits)?;
    println!("vocabulary of {logits} tokens arranged in {:.0?}", started.elapsed());

    let cases = fs::read_to_string(&args.cases).with_context(|| format!("cannot read {}", args.cases.display()))?;
    let (mut times, mut failures) = (Times::default(), 0);
    for case in serde_json::Deserializer::from_str(&cases).into_iter() {
        let case: Case = case.with_context(|| format!("{} is not a list of cases", args.cases.display()))?;
        let first_mask = times.masks.len();
        if let Err(error) = time_case(&case, &grammars, &tokenizer, &mut vec![0; logits.div_ceil(32)], &mut times) {
            println!("{}: FAILED: {error}", case.id);
            failures += 1;
        }
        if args.each && times.masks.len() > first_mask {
            println!("{}: {}", case.id, summary(&times.masks[first_mask..]));
        }
    }
    ensure!(!times.masks.is_empty(), "no case has a schema that compiles and a valid sample");
    println!("schemas: {}", summary(&times.compiles));
    println!("masks: {}", summary(&times.masks));
    println!("pushes: {}", summary(&times.pushes));
    ensure!(failures == 0, "a mask could not be computed in {failures} of the cases");
    Ok(())
}

/// A refused schema is left out, and a sample ends where the mask cannot follow it. The first sample meets a cold lexer.
fn time_case(
    case: &Case,
    grammars: &Grammars,
    tokenizer: &Tokenizer,
    mask: &mut [u32],
    times: &mut Times,
) -> Result<()> {
    let Ok(format) = timed(&mut times.compiles, || {
        let format = Format::from(Schema::new(case.schema.clone())?);
        grammars.start(&format).map(|_| format)
    }) else {
        times.compiles.pop();
        return Ok(());
    };
    for sample in &case.valid {
        let mut constraint = grammars.start(&format)?;
        for token in tokenizer.encode_bytes(sample.as_bytes()) {
            timed(&mut times.masks, || constraint.mask(mask))?;
            if timed(&mut times.pushes, || constraint.push(token.0)).is_err() {
                break;
            }
        }
    }
    Ok(())
}

fn timed<T>(times: &mut Vec<Duration>, work: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let result = work();
    times.push(started.elapsed());
    result
}

fn summary(times: &[Duration]) -> String {
    let mut sorted = times.to_vec();
    sorted.sort_unstable();
    let mean = sorted.iter().sum::<Duration>() / sorted.len() as u32;
    let [median, p99, max] = [50, 99, 100].map(|percent| sorted[(sorted.len() - 1) * percent / 100]);
    format!("{}, mean {mean:.1?}, median {median:.1?}, 99th percentile {p99:.1?}, longest {max:.1?}", sorted.len())
}
