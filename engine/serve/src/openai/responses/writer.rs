//! A response's items, and the events that tell of them.

use qwen_run_core::ToolCall;
use qwen_run_core::wire::Groups;
use serde_json::{Value, json};

use crate::api_error::{Api, ApiError};
use crate::completion::{Completion, content_logprobs_json, new_id};
use crate::exchange::Exchange;
use crate::task::Delta;

/// Builds the response item by item, and tells a stream's listener of each step.
pub struct Writer<'a> {
    listener: Option<&'a Exchange>,
    /// The events so far.
    sent: usize,
    pub response: Value,
    groups: Groups,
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

impl<'a> Writer<'a> {
    pub fn begin(listener: Option<&'a Exchange>, response: Value, groups: Groups) -> Self {
        let mut writer = Self { listener, sent: 0, response, groups, output: Vec::new(), open: None };
        writer.tell_state("response.created");
        writer.tell_state("response.in_progress");
        writer
    }

    fn tell(&mut self, kind: &str, mut event: Value) {
        if let Some(listener) = self.listener {
            event["type"] = kind.into();
            event["sequence_number"] = self.sent.into();
            self.sent += 1;
            listener.send(&event);
        }
    }

    pub fn tell_state(&mut self, kind: &str) {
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

    pub fn write(&mut self, Delta { is_thinking, text: delta, logprobs }: Delta) {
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
        let (group, name) =
            self.groups.get(name).cloned().map_or((None, name.clone()), |(group, own)| (Some(group), own));
        let item = |status: &str, arguments: &str| {
            let mut item =
                json!({ "id": id, "type": "function_call", "status": status, "call_id": call_id, "name": name });
            item["arguments"] = arguments.into();
            group.iter().for_each(|group| item["namespace"] = group.as_str().into());
            item
        };
        self.tell_item("response.output_item.added", json!({ "item": item("in_progress", "") }));
        self.tell_item("response.function_call_arguments.delta", json!({ "item_id": id, "delta": arguments }));
        self.tell_item(
            "response.function_call_arguments.done",
            json!({ "item_id": id, "name": name, "arguments": arguments }),
        );
        self.close_item(item("completed", &arguments));
    }

    /// Completes the response, but does not yet tell of that.
    pub fn conclude(&mut self, completion: &Completion) {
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
    }

    pub fn fail(&mut self, fault: &ApiError) {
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
