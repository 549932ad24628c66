//! The engines that are libraries. Each runs in a process of its own, so that its start and its memory are its own.

use std::fs::File;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use candle_core::{Device, Tensor, quantized::gguf_file};
use candle_transformers::models::quantized_qwen3::ModelWeights;
use qwen_run::{Engine, Request, Schema, Think};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::plan::{Metric, Plan, SHORT_PROMPT, Samples, Timing, words};

/// Random weights loop on one token at a low temperature, which Ollama aborts and drafting would exploit.
pub const TEMPERATURE: f32 = 1.5;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Library {
    QwenRun,
    Candle,
}

/// What a worker is to do.
#[derive(Serialize, Deserialize)]
pub struct Task {
    pub library: Library,
    pub model: PathBuf,
    pub device: String,
    pub threads: usize,
    pub plan: Plan,
}

/// Does the task in this JSON text and prints its samples.
pub fn run(task: &str) -> Result<()> {
    let task: Task = serde_json::from_str(task)?;
    let samples = match task.library {
        Library::QwenRun => qwen_run(&task)?,
        Library::Candle => candle(&task)?,
    };
    println!("{}", serde_json::to_string(&samples)?);
    Ok(())
}

fn peak_memory() -> Option<(Metric, f64)> {
    crate::process::peak_memory(std::process::id()).map(|bytes| (Metric::PeakMemory, bytes as f64 / 1e6))
}

fn qwen_run(Task { model, device, threads, plan, .. }: &Task) -> Result<Samples> {
    let started = Instant::now();
    let engine = Engine::builder(model.to_string_lossy()).device(device.parse()?).threads(*threads).load()?;
    let request =
        |prompt: &str, tokens| engine.raw(prompt).think(Think::Off).max_tokens(tokens).temperature(TEMPERATURE).seed(1);
    let time = |request: Request| {
        let qwen_run::Answer { usage, timings, .. } = request.run()?;
        Ok(Timing {
            prompt_seconds: timings.prompt_ms / 1e3,
            tokens: usage.answer_tokens,
            decode_seconds: timings.decode_ms / 1e3,
        })
    };
    let generate = |prompt: &str, tokens| time(request(prompt, tokens));
    let mut samples = plan.one_at_a_time(started, &generate)?;
    samples.extend(peak_memory());
    for &requests in plan.at_once.iter().filter(|&&requests| requests > 0) {
        samples.push(plan.at_once(requests, &generate)?);
    }
    if plan.depths.contains(&0) {
        let short = request(&words(SHORT_PROMPT, 3), plan.decode);
        // A long free string: every token needs a large mask, and none is forced.
        let text = Schema::new(json!({ "type": "string", "minLength": 40 * plan.decode }))?;
        samples.push((Metric::DecodeWithoutShortcuts, time(short.clone().shortcuts(false))?.decode_rate()));
        samples.push((Metric::DecodeWithSchema, time(short.format(text))?.decode_rate()));
    }
    Ok(samples)
}

/// candle-transformers has no tokenizer, sampler or scheduler in the way, and reads random tokens.
fn candle(Task { model, plan, .. }: &Task) -> Result<Samples> {
    let started = Instant::now();
    let mut file = File::open(model)?;
    let content = gguf_file::Content::read(&mut std::io::BufReader::new(&file))?;
    let mut model = ModelWeights::from_gguf(content, &mut file, &Device::Cpu)?;
    let mut rng = fastrand::Rng::with_seed(0);
    let mut read = |model: &mut ModelWeights, positions: std::ops::Range<usize>, width: usize| -> Result<f64> {
        let start = Instant::now();
        for at in positions.clone().step_by(width) {
            let tokens = Tensor::from_iter((0..width.min(positions.end - at)).map(|_| rng.u32(..1000)), &Device::Cpu)?;
            model.forward(&tokens.unsqueeze(0)?, at)?.argmax(1)?;
        }
        Ok(start.elapsed().as_secs_f64())
    };

    read(&mut model, 0..SHORT_PROMPT, SHORT_PROMPT)?;
    let mut samples = vec![(Metric::FirstTokenCold, started.elapsed().as_secs_f64() * 1e3)];
    model.clear_kv_cache();
    samples.push((Metric::FirstTokenWarm, read(&mut model, 0..SHORT_PROMPT, SHORT_PROMPT)? * 1e3));
    for &depth in &plan.depths {
        // Its cache cannot be cut back, so each measurement reads the context anew.
        for (metric, context, tokens, width) in [
            (Metric::Decode(depth), depth + SHORT_PROMPT, plan.decode, 1),
            (Metric::Prompt(depth), depth, plan.prompt, plan.prompt),
        ] {
            model.clear_kv_cache();
            read(&mut model, 0..context, 512)?;
            samples.push((metric, tokens as f64 / read(&mut model, context..context + tokens, width)?));
        }
    }
    samples.extend(peak_memory());
    Ok(samples)
}
