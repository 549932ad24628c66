//! `/v1/responses`. Nothing is stored, so each request carries its whole conversation.

use std::time::SystemTime;

use crate::{Message, Role, ToolCall};
use serde_json::{Value, json};

use crate::prompt::Input;
use crate::serve::error::{Api, ApiError, Result};
use crate::serve::exchange::{Exchange, Reply};
use crate::serve::field::BodyField;
use crate::serve::history;
use crate::serve::params::{Params, ReplyDefaults};
use crate::serve::task::{Completion, Delta, Task, content_logprobs_json, new_id};

struct Asked {
    task: Task,
    stream: bool,
    /// The response before it has any output. It repeats much of the request.
    response: Value,
}

fn read(body: &BodyField, defaults: &ReplyDefaults) -> Result<Asked> {
    let params = Params::new(body, defaults)?;
    for name in ["previous_response_id", "conversation", "prompt"] {
        body.get(name).unsupported("nothing is stored here, so send the whole conversation as input")?;
    }
    for name in ["background", "context_management", "moderation"] {
        body.get(name).unsupported("leave it out")?;
    }
    let input = body.get("input");
    let mut messages = match input.value.as_str() {
        Some(text) => vec![Message::new(Role::User, text)],
        None => history::read(&input)?,
    };
    if messages.is_empty() {
        return Err(input.fault("it needs a text, or at least one message"));
    }
    if let instructions = body.get("instructions").text()?
        && !instructions.is_empty()
    {
        messages.insert(0, Message::new(Role::System, instructions));
    }
    let mut task = Task::read(&params, Input::Chat(messages))?;
    super::read_effort(&mut task, body)?;
    task.options.format = super::format(&params, &body.object("text")?.object("format")?)?;
    task.options.max_tokens = body.get("max_output_tokens").count()?.or(task.options.max_tokens);
    if body.get("include").items()?.iter().any(|item| item.value == "message.output_text.logprobs") {
        task.options.logprobs.get_or_insert(0);
    }
    task.truncate |= match body.get("truncation").text()? {
        "auto" => true,
        "" | "disabled" => false,
        _ => return Err(body.get("truncation").fault("it must be \"auto\" or \"disabled\"")),
    };

    let mut response = json!({
        "id": new_id("resp_"),
        "object": "response",
        "created_at": super::seconds(SystemTime::now()),
        "model": task.model,
        "status": "in_progress",
        "error": null,
        "incomplete_details": null,
        "output": [],
        "usage": null,
        "store": false,
        "parallel_tool_calls": task.options.parallel_tool_calls,
        "tool_choice": "auto",
        "tools": [],
    });
    let repeated =
        ["instructions", "max_output_tokens", "metadata", "temperature", "text", "tool_choice", "tools", "top_p"];
    for name in repeated.into_iter().filter(|name| !body.get(name).is_absent()) {
        response[name] = body.get(name).value.clone();
    }
    Ok(Asked { task, stream: body.get("stream").flag()?, response })
}

pub fn create(exchange: &Exchange) -> Result<Reply> {
    let Asked { task, stream, response } = exchange.read(|body| read(body, &exchange.server.defaults))?;
    let running = task.bind(exchange)?.start(exchange)?;
    let mut writer = Writer { listener: stream.then_some(exchange), sent: 0, response, output: Vec::new(), open: None };
    writer.tell_state("response.created");
    writer.tell_state("response.in_progress");
    match running.finish(|piece| writer.write(piece)) {
        Ok(completion) => writer.conclude(&completion),
        Err(fault) if stream => writer.fail(&fault),
        Err(fault) => return Err(fault),
    }
    Ok(if stream { Reply::Streamed } else { Reply::Whole(writer.response) })
}

/// Builds the response item by item, and tells a stream's listener of each step.
struct Writer<'a> {
    listener: Option<&'a Exchange>,
    /// The events so far.
    sent: usize,
    response: Value,
    /// The finished items. The next one's index is their number.
    output: Vec<Value>,
    open: Option<Text>,
}

/// The thought or the message that is being written. Each has one part.
struct Text {
    id: String,
    is_thinking: bool,
    text: String,
    logprobs: Vec<Value>,
}

impl Text {
    fn part(&self) -> Value {
        match self.is_thinking {
            true => json!({ "type": "summary_text", "text": self.text }),
            false => json!({ "type": "output_text", "text": self.text, "annotations": [], "logprobs": self.logprobs }),
        }
    }

    fn item(&self, status: &str, parts: &[Value]) -> Value {
        match self.is_thinking {
            true => json!({ "id": self.id, "type": "reasoning", "summary": parts }),
            false => {
                json!({ "id": self.id, "type": "message", "role": "assistant", "status": status, "content": parts })
            }
        }
    }
}

impl Writer<'_> {
    fn tell(&mut self, kind: &str, mut event: Value) {
        if let Some(listener) = self.listener {
            event["type"] = kind.into();
            event["sequence_number"] = self.sent.into();
            self.sent += 1;
            listener.send(&event);
        }
    }

    fn tell_state(&mut self, kind: &str) {
        self.tell(kind, json!({ "response": self.response }));
    }

    /// Tells of the item that is being written.
    fn tell_item(&mut self, kind: &str, mut event: Value) {
        event["output_index"] = self.output.len().into();
        self.tell(kind, event);
    }

    /// Tells of its part (`part.added`, `part.done`) or of that part's text (`text.delta`, `text.done`).
    fn tell_text(&mut self, text: &Text, step: &str, mut event: Value) {
        let (family, index) = match text.is_thinking {
            true => ("reasoning_summary", "summary_index"),
            false => (if step.starts_with("part") { "content" } else { "output" }, "content_index"),
        };
        event["item_id"] = text.id.as_str().into();
        event[index] = 0.into();
        self.tell_item(&format!("response.{family}_{step}"), event);
    }

    fn write(&mut self, Delta { is_thinking, text: delta, logprobs }: Delta) {
        let mut text = self.take_text(is_thinking);
        let logprobs = content_logprobs_json(&logprobs);
        self.tell_text(&text, "text.delta", json!({ "delta": delta, "logprobs": logprobs }));
        text.text += &delta;
        text.logprobs.extend(logprobs);
        self.open = Some(text);
    }

    /// The open item of this kind, which is begun if need be.
    fn take_text(&mut self, is_thinking: bool) -> Text {
        if let Some(text) = self.open.take_if(|text| text.is_thinking == is_thinking) {
            return text;
        }
        self.close_text("completed");
        let id = new_id(if is_thinking { "rs_" } else { "msg_" });
        let text = Text { id, is_thinking, text: String::new(), logprobs: Vec::new() };
        self.tell_item("response.output_item.added", json!({ "item": text.item("in_progress", &[]) }));
        self.tell_text(&text, "part.added", json!({ "part": text.part() }));
        text
    }

    fn close_text(&mut self, status: &str) {
        let Some(text) = self.open.take() else { return };
        self.tell_text(&text, "text.done", json!({ "text": text.text, "logprobs": text.logprobs }));
        self.tell_text(&text, "part.done", json!({ "part": text.part() }));
        self.close_item(text.item(status, &[text.part()]));
    }

    fn close_item(&mut self, item: Value) {
        self.tell_item("response.output_item.done", json!({ "item": item }));
        self.output.push(item);
    }

    fn write_call(&mut self, ToolCall { name, arguments, .. }: &ToolCall) {
        let (id, call_id, arguments) = (new_id("fc_"), new_id("call_"), arguments.to_string());
        let item = |status: &str, arguments: &str| json!({ "id": id, "type": "function_call", "status": status, "call_id": call_id, "name": name, "arguments": arguments });
        self.tell_item("response.output_item.added", json!({ "item": item("in_progress", "") }));
        self.tell_item("response.function_call_arguments.delta", json!({ "item_id": id, "delta": arguments }));
        self.tell_item(
            "response.function_call_arguments.done",
            json!({ "item_id": id, "name": name, "arguments": arguments }),
        );
        self.close_item(item("completed", &arguments));
    }

    fn conclude(&mut self, completion: &Completion) {
        let (answer, status) = (&completion.answer, if completion.is_cut() { "incomplete" } else { "completed" });
        if answer.tool_calls.is_empty() {
            // Even an empty answer has its message.
            let mut text = self.take_text(false);
            text.logprobs.extend(content_logprobs_json(&completion.last_logprobs));
            self.open = Some(text);
        }
        self.close_text(status);
        answer.tool_calls.iter().for_each(|call| self.write_call(call));

        let (usage, response) = (answer.usage, &mut self.response);
        response["status"] = status.into();
        response["incomplete_details"] = completion.is_cut().then(|| json!({ "reason": "max_output_tokens" })).into();
        response["output"] = std::mem::take(&mut self.output).into();
        response["usage"] = json!({
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {
                "cached_tokens": usage.cached_tokens,
                "cache_write_tokens": usage.prompt_tokens - usage.cached_tokens,
            },
            "output_tokens": completion.reply_tokens(),
            "output_tokens_details": { "reasoning_tokens": usage.thinking_tokens },
            "total_tokens": usage.prompt_tokens + completion.reply_tokens(),
        });
        completion.annotate(response);
        self.tell_state(&format!("response.{status}"));
    }

    fn fail(&mut self, fault: &ApiError) {
        self.response["status"] = "failed".into();
        self.response["error"] = json!({ "code": "server_error", "message": fault.message });
        self.tell_state("response.failed");
        // The event's own fields are at its top, but OpenAI's clients raise an exception only on seeing `error`.
        let mut event = fault.body(Api::OpenAi);
        for name in ["code", "message", "param"] {
            event[name] = event["error"][name].clone();
        }
        self.tell("error", event);
    }
}
