//! The engines under comparison, and how each takes one round of measurements.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::plan::{Metric, Plan, SHORT_PROMPT, Samples, Timing};
use super::worker::{Library, TEMPERATURE, Task};
use crate::{ollama::Ollama, process};

/// The settings that every engine gets.
pub struct Round<'a> {
    pub model: &'a Path,
    pub device: &'a str,
    pub threads: usize,
    pub plan: &'a Plan,
}

pub enum Peer {
    Library(Library),
    Ollama(Ollama),
    /// The program and its own arguments.
    LlamaBench(Vec<String>),
}

impl Peer {
    /// Gets ready to run `model`.
    pub fn take_model(&self, model: &Path) -> Result<()> {
        if let Self::Ollama(ollama) = self { ollama.import(model) } else { Ok(()) }
    }

    /// The engine's version and one sample of each metric that it can give.
    pub fn measure(&mut self, round: &Round) -> Result<(String, Samples)> {
        match self {
            Self::Library(library) => in_worker(*library, round),
            Self::Ollama(ollama) => Ok((ollama.version.clone(), in_ollama(ollama, round.plan)?)),
            Self::LlamaBench(words) => in_llama_bench(words, round),
        }
    }
}

fn in_worker(library: Library, &Round { model, device, threads, plan }: &Round) -> Result<(String, Samples)> {
    let task = Task { library, model: model.into(), device: device.into(), threads, plan: plan.clone() };
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["worker", &serde_json::to_string(&task)?]);
    command.env("RAYON_NUM_THREADS", threads.to_string()).env("CANDLE_NUM_THREADS", threads.to_string());
    let package = match library {
        Library::QwenRun => "qwen-run",
        Library::Candle => "candle-transformers",
    };
    Ok((
        locked_version(package).unwrap_or("unknown".into()),
        serde_json::from_str(&process::run(&mut command)?.stdout)?,
    ))
}

fn locked_version(package: &str) -> Option<String> {
    let lock = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../Cargo.lock")).ok()?;
    Some(lock.split(&format!("name = \"{package}\"\nversion = \"")).nth(1)?.split('"').next()?.to_owned())
}

fn in_ollama(ollama: &mut Ollama, plan: &Plan) -> Result<Samples> {
    fn generate(ollama: &Ollama, context: usize, prompt: &str, tokens: usize) -> Result<Timing> {
        let options = json!({ "num_predict": tokens, "num_ctx": context, "temperature": TEMPERATURE, "top_k": 20,
            "top_p": 0.8, "repeat_penalty": 1, "seed": 1 });
        let reply = ollama.post("generate", json!({ "prompt": prompt, "raw": true, "options": options }))?;
        let number = |field: &str| reply[field].as_f64().unwrap_or_default();
        let (prompt_seconds, decode_seconds) = (number("prompt_eval_duration") / 1e9, number("eval_duration") / 1e9);
        Ok(Timing { prompt_seconds, tokens: number("eval_count") as usize, decode_seconds })
    }

    ollama.reset(1)?;
    let mut samples =
        plan.one_at_a_time(Instant::now(), &|prompt: &str, tokens| generate(ollama, plan.context(), prompt, tokens))?;
    samples.extend(ollama.peak_memory().map(|bytes| (Metric::PeakMemory, bytes as f64 / 1e6)));
    for &requests in plan.at_once.iter().filter(|&&requests| requests > 0) {
        ollama.reset(requests)?;
        let generate = |prompt: &str, tokens| generate(ollama, 256 + plan.decode, prompt, tokens);
        generate("Load.", 1)?;
        samples.push(plan.at_once(requests, &generate)?);
    }
    ollama.unload()?;
    Ok(samples)
}

/// llama-bench reads random tokens of its own, and serves one request at a time.
fn in_llama_bench(words: &[String], &Round { model, threads, plan, .. }: &Round) -> Result<(String, Samples)> {
    let (program, own) = words.split_first().context("no program is named")?;
    let help = Command::new(program).arg("--help").output().with_context(|| format!("cannot start {program}"))?;
    // ik_llama.cpp's fork has other flags for these.
    let upstream = String::from_utf8_lossy(&help.stdout).contains("--n-depth");
    let run = |args: &str| -> Result<(Vec<Value>, process::Finished)> {
        let mut command = Command::new(program);
        command.arg("-m").arg(model).args(["-t", &threads.to_string(), "-r", "1", "-o", "json"]);
        let finished = process::run(command.args(args.split(' ')).args(own))?;
        let start = finished.stdout.find("[\n").context("llama-bench printed no results")?;
        Ok((serde_json::from_str(&finished.stdout[start..])?, finished))
    };
    let rate = |row: &Value| row["avg_ts"].as_f64().context("llama-bench gave no speed");
    let no_warm_up = if upstream { "--no-warmup" } else { "-w 0" };

    let (rows, cold) = run(&format!("-p {SHORT_PROMPT} -n 0 {no_warm_up}"))?;
    let version = rows.first().and_then(|row| row["build_commit"].as_str()).unwrap_or_default().to_owned();
    let mut samples = vec![(Metric::FirstTokenCold, cold.seconds * 1e3)];
    let mut peak = None;
    let Plan { prompt, decode, .. } = *plan;
    for &depth in &plan.depths {
        let (rows, finished) = run(&match depth {
            0 => format!("-p {SHORT_PROMPT},{prompt} -n {decode}"),
            _ if upstream => format!("-p {prompt} -n {decode} -d {depth} {no_warm_up}"),
            _ => format!("-p 0 -n 0 -gp {depth},{decode} {no_warm_up}"),
        })?;
        peak = peak.max(finished.peak_bytes);
        for row in &rows {
            samples.push(match (row["n_gen"].as_u64(), row["n_prompt"].as_u64()) {
                (Some(1..), _) => (Metric::Decode(depth), rate(row)?),
                (_, Some(tokens)) if tokens == prompt as u64 => (Metric::Prompt(depth), rate(row)?),
                _ => (Metric::FirstTokenWarm, SHORT_PROMPT as f64 / rate(row)? * 1e3),
            });
        }
    }
    samples.extend(peak.map(|bytes| (Metric::PeakMemory, bytes as f64 / 1e6)));
    Ok((version, samples))
}
