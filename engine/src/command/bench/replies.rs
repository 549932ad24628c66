//! Whole replies through the engine, free, with a schema and grounded, which shows what masks and surveys cost.

use anyhow::Result;
use qwen_run_core::{Engine, Think};
use qwen_run_format::Schema;
use qwen_run_models::synthetic;

use super::{Args, Measurement};
use crate::command::flags::configured;

const PROMPT: &str = "Make up a long example. On March 5, 2025, Alice Moore of Kobe paid 3,960 yen for 2 umbrellas.";

/// Steps a second for free text, under `schema`, and grounded too. Nothing is drafted or forced, so each step gives one token.
pub fn measure(args: &Args, schema: Schema) -> Result<[Measurement; 3]> {
    // The engine reads a model from a file.
    let folder = tempfile::tempdir()?;
    let mut model = args.model.model.clone();
    if let Some(shape) = args.synthetic.shape() {
        let path = folder.path().join("synthetic.gguf");
        synthetic::random(&path, &shape)?;
        model = path.to_string_lossy().into_owned();
    }
    let engine = configured(Engine::builder(model), &args.model.engine.given).load()?;
    // Random weights would repeat one token at a low temperature.
    let free = engine.ask(PROMPT).think(Think::Off).temperature(1.5).shortcuts(false).max_tokens(args.decode);
    let held = free.clone().format(schema).schema_prompt(false);
    let mut seeds = 0..;
    let mut take = |test, request: qwen_run_core::Request| {
        request.clone().max_tokens(2).run()?;
        Measurement::take(test, args.decode, args.runs, || {
            // A reply can end early, so several may be needed.
            let (mut steps, mut milliseconds) = (0, 0.0);
            for seed in seeds.by_ref().take(args.decode) {
                let answer = request.clone().seed(seed).run()?;
                (steps, milliseconds) = (steps + answer.usage.steps, milliseconds + answer.timings.decode_ms);
                if 2 * steps >= args.decode {
                    break;
                }
            }
            Ok(1e3 * steps as f64 / milliseconds)
        })
    };
    Ok([
        take("reply", free)?.noted(),
        take("schema", held.clone())?.noted(),
        take("grounded", held.ground(true))?.noted(),
    ])
}
