//! Anthropic's API: `/v1/messages` and its token count.

use qwen_run_core::options::Input;
use qwen_run_core::wire::{BodyField, Params, ReplyDefaults, messages};
use qwen_run_core::{Message, Role, Think, ToolCall};
use serde_json::{Value, json};

use super::api_error::Result;
use super::completion::{Completion, new_id};
use super::exchange::{Exchange, Reply};
use super::task::{Delta, Prompt, Task};
use super::tokens;

/// Also gives whether the reply is a stream.
fn read(body: &BodyField, defaults: &ReplyDefaults) -> Result<(Task, bool)> {
    let mut messages = messages::read(&body.get("messages"))?;
    messages.pop_if(|last| last.role == Role::Assistant && last.tool_calls.is_empty() && last.content.is_empty());
    if messages.is_empty() {
        return Err(body.get("messages").fault("it needs at least one message").into());
    }
    if let system = qwen_run_core::wire::content::text(&body.get("system"))?
        && !system.is_empty()
    {
        messages.insert(0, Message::new(Role::System, system));
    }
    let stream = body.get("stream").flag()?;
    let mut task = Task::read(&Params::new(body, defaults)?, vec![Prompt::Text(Input::Chat(messages))])?;
    task.options.continue_final_message = true;
    // Here 0 only warms the cache, and is no lack of a limit.
    if body.get("max_tokens").integer()? == Some(0) {
        task.options.max_tokens = Some(1);
    }
    // These clients expect no thought unless they ask, and read the first block as the answer.
    task.thinking.switch = task.thinking.switch.or((defaults.options.think == Think::Auto).then_some(Think::Off));
    Ok((task, stream))
}

pub fn count_tokens(exchange: &Exchange) -> Result<Reply> {
    let (task, _) = exchange.read(|body| read(body, &exchange.server.defaults))?;
    Ok(Reply::Whole(json!({ "input_tokens": tokens::count(task, exchange)? })))
}

pub fn messages(exchange: &Exchange) -> Result<Reply> {
    let (task, stream) = exchange.read(|body| read(body, &exchange.server.defaults))?;
    let mut message = json!({
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": task.model,
        "content": [],
        "stop_reason": null,
        "stop_sequence": null,
        "usage": { "input_tokens": 0, "output_tokens": 0 },
    });
    let mut running = task.bind(exchange)?.start()?;
    if !stream {
        let completion = running.finish(drop)?;
        let answer = &completion.answer;
        let thought = (!answer.thinking.is_empty()).then(|| text_block(true, &answer.thinking));
        let text =
            (!answer.content.is_empty() || answer.tool_calls.is_empty()).then(|| text_block(false, &answer.content));
        message["content"] = thought.into_iter().chain(text).chain(answer.tool_calls.iter().map(call_block)).collect();
        (message["stop_reason"], message["stop_sequence"]) = (stop_reason(&completion).into(), json!(answer.stop));
        message["usage"] = usage(&completion);
        completion.annotate(&mut message);
        return Ok(Reply::Whole(message));
    }

    exchange.send(&json!({ "type": "message_start", "message": message }));
    let mut blocks = Blocks { exchange, begun: 0, open: None };
    let completion = running.finish(|Delta { is_thinking, text, .. }| blocks.write(is_thinking, &text))?;
    if completion.answer.tool_calls.is_empty() {
        // Even an empty answer has its block.
        blocks.write(false, "");
    }
    completion.answer.tool_calls.iter().for_each(|call| blocks.write_call(call));
    blocks.close();
    let delta = json!({ "stop_reason": stop_reason(&completion), "stop_sequence": completion.answer.stop });
    let mut last = json!({ "type": "message_delta", "delta": delta, "usage": usage(&completion) });
    completion.annotate(&mut last);
    exchange.send(&last);
    exchange.send(&json!({ "type": "message_stop" }));
    Ok(Reply::Streamed)
}

/// Tells a stream of one block after another.
struct Blocks<'a> {
    exchange: &'a Exchange,
    begun: usize,
    /// The type of the last block, until it is closed.
    open: Option<Value>,
}

impl Blocks<'_> {
    fn begin(&mut self, block: Value) {
        self.close();
        self.open = Some(block["type"].clone());
        self.exchange.send(&json!({ "type": "content_block_start", "index": self.begun, "content_block": block }));
        self.begun += 1;
    }

    fn extend(&self, delta: Value) {
        self.exchange.send(&json!({ "type": "content_block_delta", "index": self.begun - 1, "delta": delta }));
    }

    fn close(&mut self) {
        if self.open.take().is_some() {
            self.exchange.send(&json!({ "type": "content_block_stop", "index": self.begun - 1 }));
        }
    }

    fn write(&mut self, is_thinking: bool, text: &str) {
        let kind = if is_thinking { "thinking" } else { "text" };
        if self.open.as_ref().is_none_or(|open| open != kind) {
            self.begin(text_block(is_thinking, ""));
        }
        if !text.is_empty() {
            self.extend(json!({ "type": format!("{kind}_delta"), kind: text }));
        }
    }

    fn write_call(&mut self, call: &ToolCall) {
        self.begin(call_block(&ToolCall::new(&call.name, json!({}))));
        self.extend(json!({ "type": "input_json_delta", "partial_json": call.arguments.to_string() }));
    }
}

/// A thought is not signed, and none is checked when it comes back.
fn text_block(is_thinking: bool, text: &str) -> Value {
    match is_thinking {
        true => json!({ "type": "thinking", "thinking": text, "signature": "" }),
        false => json!({ "type": "text", "text": text }),
    }
}

fn call_block(call: &ToolCall) -> Value {
    json!({ "type": "tool_use", "id": new_id("toolu_"), "name": call.name, "input": call.arguments })
}

fn stop_reason(completion: &Completion) -> &'static str {
    match &completion.answer {
        _ if completion.is_cut() => "max_tokens",
        answer if !answer.tool_calls.is_empty() => "tool_use",
        answer if answer.stop.is_some() => "stop_sequence",
        _ => "end_turn",
    }
}

/// The tokens from the cache are not among the input's.
fn usage(completion: &Completion) -> Value {
    let usage = completion.answer.usage;
    json!({
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": completion.reply_tokens(),
        "output_tokens_details": { "thinking_tokens": usage.thinking_tokens },
    })
}
