//! The engines that extract beside qwen-run. They get the prompts as the model's own template renders them, so all read
//! the same tokens.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Mode, Run, Setting, Thinking, cases};
use crate::compare::Args;
use crate::results::Results;
use crate::{ollama::Ollama, server::Server};

const CONTEXT: usize = 4096;

pub enum Peer {
    Ollama(Ollama),
    /// The program and its own arguments.
    LlamaServer(String),
}

/// A request for a greedy continuation.
struct Completion<'a> {
    prompt: &'a str,
    schema: Option<&'a Value>,
    tokens: usize,
    stop: &'a [&'a str],
}

impl Peer {
    /// The peers that `args` ask for and that can run `model`. The others are noted in `results`.
    pub fn all(args: &Args, model: &Path, results: &mut Results) -> Vec<(&'static str, Self)> {
        let mut peers = Vec::new();
        if !args.skips("Ollama") {
            let opened = Ollama::open(args.ollama.as_deref(), args.threads);
            match opened.and_then(|ollama| ollama.import(model).map(|()| ollama)) {
                Ok(ollama) => {
                    results.versions.insert("Ollama".into(), ollama.version.clone());
                    peers.push(("Ollama", Self::Ollama(ollama)));
                }
                Err(reason) => results.note_absent("Ollama", model, &reason),
            }
        }
        if !args.skips("llama-server") {
            match Server::check(&args.llama_server) {
                Ok(()) => peers.push(("llama-server", Self::LlamaServer(args.llama_server.clone()))),
                Err(reason) => results.note_absent("llama-server", model, &reason),
            }
        }
        peers
    }

    /// Loads the model afresh, so that nothing is left of an earlier run, and then times its answers.
    pub fn run(&self, model: &Path, threads: usize, setting: Setting, prompts: &[String]) -> Result<Run> {
        let text = |reply: Value, field: &str| reply[field].as_str().unwrap_or_default().to_owned();
        match self {
            Self::Ollama(ollama) => {
                let complete = |Completion { prompt, schema, tokens, stop }: Completion| {
                    let format =
                        if setting.mode == Mode::Json { schema.map(|_| "json".into()) } else { schema.cloned() };
                    let options = json!({ "temperature": 0, "repeat_penalty": 1, "num_predict": tokens,
                        "num_ctx": CONTEXT, "stop": stop });
                    let body = json!({ "prompt": prompt, "raw": true, "format": format, "options": options });
                    Ok(text(ollama.post("generate", body)?, "response"))
                };
                ollama.unload()?;
                complete(Completion { prompt: "", schema: None, tokens: 1, stop: &[] })?;
                time_answers(setting, prompts, complete)
            }
            Self::LlamaServer(command) => {
                let server = Server::llama_cpp(command, model, threads, CONTEXT)?;
                time_answers(setting, prompts, |Completion { prompt, schema, tokens, stop }| {
                    let mut body = json!({ "prompt": prompt, "temperature": 0, "n_predict": tokens, "stop": stop });
                    schema.into_iter().for_each(|schema| body["json_schema"] = schema.clone());
                    Ok(text(server.post("/completion", body)?, "content"))
                })
            }
        }
    }
}

fn time_answers(setting: Setting, prompts: &[String], complete: impl Fn(Completion) -> Result<String>) -> Result<Run> {
    let schema = match setting.mode {
        Mode::PromptOnly => None,
        Mode::Json => Some(json!({ "type": "object" })),
        _ => Some(cases::schema()),
    };
    let schema = schema.as_ref();
    let mut thought_bytes = 0;
    let answer = |prompt: &String| {
        if setting.thinking == Thinking::Off {
            return complete(Completion { prompt, schema, tokens: setting.max_tokens(), stop: &[] });
        }
        // Ollama's chat route also takes two passes: the thought, and then the answer under its format.
        let tokens = setting.max_tokens() / 2;
        let prompt = if prompt.trim_end().ends_with("<think>") { prompt.clone() } else { format!("{prompt}<think>") };
        let thought = complete(Completion { prompt: &prompt, schema: None, tokens, stop: &["</think>"] })?;
        thought_bytes += thought.trim().len();
        complete(Completion { prompt: &format!("{prompt}{thought}</think>\n\n"), schema, tokens, stop: &[] })
    };
    let start = Instant::now();
    let answers = prompts.iter().map(answer).collect::<Result<_>>()?;
    Ok(Run { answers, seconds: start.elapsed().as_secs_f64(), thought_bytes, steps_a_token: None })
}
