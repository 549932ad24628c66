//! Ollama's API: `/api/chat` and `/api/generate` here, and the routes about models in [`models`].

pub mod models;
mod request;

use std::time::{Duration, SystemTime};

use qwen_run_core::{TokenLogprob, ToolCall};
use serde_json::{Value, json};

use self::request::{Asked, Mode};
use super::api_error::Result;
use super::completion::{Completion, logprobs_json, new_id};
use super::exchange::{Exchange, Reply};
use super::pool::KeepAlive;
use super::task::{Delta, Running, Task};
use super::tokens;

/// Programs look for Ollama's own words to tell whether the server is up.
pub const GREETING: &str = "Ollama is running";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Chat,
    Generate,
}

pub fn chat(exchange: &Exchange) -> Result<Reply> {
    answer(exchange, Route::Chat)
}

pub fn generate(exchange: &Exchange) -> Result<Reply> {
    answer(exchange, Route::Generate)
}

fn answer(exchange: &Exchange, route: Route) -> Result<Reply> {
    let Asked { task, mode } = exchange.read(|body| request::read(body, route, &exchange.server.defaults))?;
    let writer = Writer { route, model: task.model.clone() };
    match mode {
        Mode::Load => {
            let mut reply = writer.object("", "", &[]);
            reply["done"] = true.into();
            reply["done_reason"] = load_or_unload(exchange, task)?.into();
            Ok(Reply::Whole(reply))
        }
        Mode::Render => {
            let bound = task.bind(exchange)?;
            let rendered = exchange.prepare(|| Ok(bound.requests[0].render()?))?;
            let mut reply = writer.object("", "", &[]);
            reply["_debug_info"] = json!({ "rendered_template": rendered.text });
            Ok(Reply::Whole(reply))
        }
        Mode::Whole => {
            let mut running = task.bind(exchange)?.start()?;
            let completion = running.finish(drop)?;
            let mut reply =
                writer.object(&completion.answer.content, &completion.answer.thinking, completion.logprobs());
            add_calls(&mut reply, &completion.answer.tool_calls);
            Ok(Reply::Whole(writer.with_context(concluded(reply, &completion), &running, &completion)))
        }
        Mode::Stream => {
            let mut running = task.bind(exchange)?.start()?;
            exchange.send_text("");
            let completion = running.finish(|Delta { is_thinking, text, logprobs }| {
                let (content, thinking) = if is_thinking { ("", text.as_str()) } else { (text.as_str(), "") };
                exchange.send(&writer.object(content, thinking, &logprobs));
            })?;
            if !completion.answer.tool_calls.is_empty() {
                let mut calls = writer.object("", "", &[]);
                add_calls(&mut calls, &completion.answer.tool_calls);
                exchange.send(&calls);
            }
            let last = concluded(writer.object("", "", &completion.last_logprobs), &completion);
            exchange.send(&writer.with_context(last, &running, &completion));
            Ok(Reply::Streamed)
        }
    }
}

fn load_or_unload(exchange: &Exchange, task: Task) -> Result<&'static str> {
    let (server, model) = (&exchange.server, exchange.server.catalog.find(&task.model)?);
    if task.keep_alive == Some(KeepAlive::ZERO) {
        server.pool.unload(&model);
        return Ok("unload");
    }
    exchange.lease(model, task.keep_alive)?;
    Ok("load")
}

struct Writer {
    route: Route,
    model: String,
}

impl Writer {
    fn with_context(&self, mut object: Value, running: &Running, completion: &Completion) -> Value {
        if self.route == Route::Generate
            && let Some(context) = tokens::context(&running.task.requests[0], &completion.answer.content)
        {
            object["context"] = context.into();
        }
        object
    }

    /// A line of a stream, or the start of a whole reply.
    fn object(&self, content: &str, thinking: &str, logprobs: &[TokenLogprob]) -> Value {
        let mut object = json!({ "model": self.model, "created_at": timestamp(SystemTime::now()) });
        let texts = if self.route == Route::Chat {
            object["message"] = json!({ "role": "assistant", "content": content });
            &mut object["message"]
        } else {
            object["response"] = content.into();
            &mut object
        };
        if !thinking.is_empty() {
            texts["thinking"] = thinking.into();
        }
        if !logprobs.is_empty() {
            object["logprobs"] = logprobs_json(logprobs).into();
        }
        object["done"] = false.into();
        object
    }
}

fn add_calls(object: &mut Value, calls: &[ToolCall]) {
    let entry = |(index, call): (usize, &ToolCall)| json!({ "id": new_id("call_"), "function": { "index": index, "name": call.name, "arguments": call.arguments } });
    if !calls.is_empty() {
        object["message"]["tool_calls"] = calls.iter().enumerate().map(entry).collect();
    }
}

fn concluded(mut object: Value, completion: &Completion) -> Value {
    let from_ms = |ms: f64| nanoseconds(Duration::from_secs_f64(ms / 1e3));
    object["done"] = true.into();
    object["done_reason"] = if completion.is_cut() { "length" } else { "stop" }.into();
    object["total_duration"] = nanoseconds(completion.notes.start.elapsed());
    object["load_duration"] = nanoseconds(completion.notes.load_time);
    object["prompt_eval_count"] = completion.answer.usage.prompt_tokens.into();
    object["prompt_cached_count"] = completion.answer.usage.cached_tokens.into();
    object["prompt_eval_duration"] = from_ms(completion.answer.timings.prompt_ms);
    object["eval_count"] = completion.reply_tokens().into();
    object["eval_duration"] = from_ms(completion.answer.timings.decode_ms);
    completion.annotate(&mut object);
    object
}

/// Clients divide by durations, so none is 0.
pub fn nanoseconds(time: Duration) -> Value {
    (time.as_nanos() as u64).max(1).into()
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time.max(SystemTime::UNIX_EPOCH)).to_string()
}
