//! Ollama's API: `/api/chat` and `/api/generate` here, and the routes about models in [`models`].

pub mod models;
mod request;

use std::time::{Duration, SystemTime};

use qwen_run::{TokenLogprob, ToolCall};
use serde_json::{Value, json};

use self::request::{Asked, Mode};
use super::call::{Call, Reply};
use super::fault::Result;
use super::pool::KeepAlive;
use super::task::{Outcome, Piece, Task, logprobs_json, new_id};

/// Programs look for Ollama's own words to tell whether the server is up.
pub const GREETING: &str = "Ollama is running";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Chat,
    Generate,
}

pub fn chat(call: &Call) -> Result<Reply> {
    answer(call, Route::Chat)
}

pub fn generate(call: &Call) -> Result<Reply> {
    answer(call, Route::Generate)
}

fn answer(call: &Call, route: Route) -> Result<Reply> {
    let Asked { task, mode } = call.read(|body| request::read(body, route, &call.server.defaults))?;
    let writer = Writer { route, model: task.model.clone() };
    match mode {
        Mode::Load => {
            let mut reply = writer.object("", "", &[]);
            reply["done"] = true.into();
            reply["done_reason"] = load_or_unload(call, task)?.into();
            Ok(Reply::Whole(reply))
        }
        Mode::Render => {
            let bound = task.bind(call)?;
            let rendered = call.prepare(|| Ok(bound.request.render()?))?;
            let mut reply = writer.object("", "", &[]);
            reply["_debug_info"] = json!({ "rendered_template": rendered.text });
            Ok(Reply::Whole(reply))
        }
        Mode::Whole => {
            let outcome = task.bind(call)?.start(call)?.finish(drop)?;
            let mut reply = writer.object(&outcome.answer.content, &outcome.answer.thinking, outcome.logprobs());
            add_calls(&mut reply, &outcome.answer.tool_calls);
            Ok(Reply::Whole(concluded(reply, &outcome)))
        }
        Mode::Stream => {
            let running = task.bind(call)?.start(call)?;
            call.send_text("");
            let outcome = running.finish(|Piece { is_thinking, text, logprobs }| {
                let (content, thinking) = if is_thinking { ("", text.as_str()) } else { (text.as_str(), "") };
                call.send(&writer.object(content, thinking, &logprobs));
            })?;
            if !outcome.answer.tool_calls.is_empty() {
                let mut calls = writer.object("", "", &[]);
                add_calls(&mut calls, &outcome.answer.tool_calls);
                call.send(&calls);
            }
            call.send(&concluded(writer.object("", "", &outcome.last_logprobs), &outcome));
            Ok(Reply::Streamed)
        }
    }
}

fn load_or_unload(call: &Call, task: Task) -> Result<&'static str> {
    let (server, model) = (&call.server, call.server.catalog.find(&task.model)?);
    if task.keep_alive == Some(KeepAlive::ZERO) {
        server.pool.unload(&model);
        return Ok("unload");
    }
    server.pool.lease(model, task.keep_alive, &call.cancel)?;
    Ok("load")
}

struct Writer {
    route: Route,
    model: String,
}

impl Writer {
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

fn concluded(mut object: Value, outcome: &Outcome) -> Value {
    // Clients divide by these, so none is 0.
    let nanoseconds = |time: Duration| Value::from((time.as_nanos() as u64).max(1));
    let from_ms = |ms: f64| nanoseconds(Duration::from_secs_f64(ms / 1e3));
    object["done"] = true.into();
    object["done_reason"] = if outcome.is_cut() { "length" } else { "stop" }.into();
    object["total_duration"] = nanoseconds(outcome.notes.start.elapsed());
    object["load_duration"] = nanoseconds(outcome.notes.load_time);
    object["prompt_eval_count"] = outcome.answer.usage.prompt_tokens.into();
    object["prompt_cached_count"] = outcome.answer.usage.cached_tokens.into();
    object["prompt_eval_duration"] = from_ms(outcome.answer.timings.prompt_ms);
    object["eval_count"] = outcome.reply_tokens().into();
    object["eval_duration"] = from_ms(outcome.answer.timings.decode_ms);
    outcome.annotate(&mut object);
    object
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time.max(SystemTime::UNIX_EPOCH)).to_string()
}
