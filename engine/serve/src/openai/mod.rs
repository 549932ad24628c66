//! OpenAI's API: its list of models, and what [`chat`] and [`completions`] share.

pub mod chat;
pub mod completions;
pub mod responses;

use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::{Path, State};
use axum::response::Response;
use qwen_run_core::wire::BodyField;
use serde_json::{Value, json};

use super::Shared;
use super::api_error::{Api, Result};
use super::catalog::Listing;
use super::completion::{Completion, new_id};
use super::exchange::{Exchange, Reply, look_up};
use super::task::Task;

pub fn models(server: &Shared) -> Result<Value> {
    let data: Value = server.catalog.offers().iter().map(|offer| entry(&offer.name, offer.modified)).collect();
    Ok(json!({ "object": "list", "data": data }))
}

pub async fn model(State(server): State<Arc<Shared>>, Path(name): Path<String>) -> Response {
    let describe = move |server: &Shared| Ok(entry(&name, Listing::of(&server.catalog.find(&name)?).modified));
    look_up(server, Api::OpenAi, describe).await
}

fn entry(name: &str, created: SystemTime) -> Value {
    json!({ "id": name, "object": "model", "created": seconds(created), "owned_by": "library" })
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

/// How a route of choices replies.
#[derive(Clone, Copy)]
enum Mode {
    Whole,
    Stream { include_usage: bool },
}

impl Mode {
    fn read(body: &BodyField) -> Result<Self> {
        let options = body.object("stream_options")?;
        options.pass_over(&["include_obfuscation"]);
        let include_usage = options.get("include_usage").flag()?;
        Ok(if body.get("stream").flag()? { Self::Stream { include_usage } } else { Self::Whole })
    }
}

/// What all objects of one reply have.
struct Envelope {
    id: String,
    created: u64,
    model: String,
    /// How many choices each prompt has.
    choices: usize,
}

impl Envelope {
    fn new(prefix: &str, task: &Task) -> Self {
        Self {
            id: new_id(prefix),
            created: seconds(SystemTime::now()),
            model: task.model.clone(),
            choices: task.choices,
        }
    }

    fn object(&self, kind: &str, choices: Vec<Value>) -> Value {
        json!({ "id": self.id, "object": kind, "created": self.created, "model": self.model, "choices": choices })
    }

    /// The server's own fields stand at the top for the first choice and, if there are several, in each.
    fn whole(&self, kind: &str, mut choices: Vec<Value>, completions: &[Completion]) -> Value {
        if choices.len() > 1 {
            choices.iter_mut().zip(completions).for_each(|(choice, completion)| completion.annotate(choice));
        }
        let mut reply = self.object(kind, choices);
        reply["usage"] = self.usage(completions);
        completions.iter().take(1).for_each(|first| first.annotate(&mut reply));
        reply
    }

    fn end_stream(&self, exchange: &Exchange, kind: &str, include_usage: bool, completions: &[Completion]) -> Reply {
        if include_usage {
            let mut totals = self.object(kind, Vec::new());
            totals["usage"] = self.usage(completions);
            exchange.send(&totals);
        }
        exchange.send_text("data: [DONE]\n\n");
        Reply::Streamed
    }

    /// A prompt counts once, however many choices it has.
    fn usage(&self, completions: &[Completion]) -> Value {
        let firsts = || completions.iter().step_by(self.choices).map(|it| it.answer.usage);
        let prompt: usize = firsts().map(|usage| usage.prompt_tokens).sum();
        let reply: usize = completions.iter().map(Completion::reply_tokens).sum();
        let thinking: usize = completions.iter().map(|it| it.answer.usage.thinking_tokens).sum();
        json!({
            "prompt_tokens": prompt,
            "completion_tokens": reply,
            "total_tokens": prompt + reply,
            "prompt_tokens_details": { "cached_tokens": firsts().map(|usage| usage.cached_tokens).sum::<usize>() },
            "completion_tokens_details": { "reasoning_tokens": thinking },
        })
    }
}

fn finish_reason(completion: &Completion) -> &'static str {
    match completion.answer.tool_calls.as_slice() {
        _ if completion.is_cut() => "length",
        [] => "stop",
        _ => "tool_calls",
    }
}
