//! `/v1/chat/completions`.

use qwen_run_core::options::Input;
use qwen_run_core::wire::{BodyField, Params, ReplyDefaults, chat};
use qwen_run_core::{TokenLogprob, ToolCall};
use serde_json::{Value, json};

use super::{Envelope, Mode, finish_reason};
use crate::api_error::Result;
use crate::completion::{Completion, content_logprobs_json, new_id};
use crate::exchange::{Exchange, Reply};
use crate::task::{Delta, Prompt, Task};

const CHUNK: &str = "chat.completion.chunk";

fn read(body: &BodyField, defaults: &ReplyDefaults) -> Result<(Task, Mode)> {
    let params = Params::new(body, defaults)?;
    let (messages, is_marked) = chat::read(&params)?;
    let mode = Mode::read(body)?;
    let mut task = Task::read_several(&params, vec![Prompt::Text(Input::Chat(messages))])?;
    task.options.continue_final_message |= is_marked;
    Ok((task, mode))
}

pub fn complete(exchange: &Exchange) -> Result<Reply> {
    let (task, mode) = exchange.read(|body| read(body, &exchange.server.defaults))?;
    let (envelope, logprobs) = (Envelope::new("chatcmpl-", &task), task.options.logprobs.is_some());
    let mut running = task.bind(exchange)?.start()?;
    let writers = (0..running.left()).map(|index| Writer { envelope: &envelope, index, logprobs });
    let Mode::Stream { include_usage } = mode else {
        let completions = writers.clone().map(|_| running.finish(drop)).collect::<Result<Vec<_>>>()?;
        let choices = writers.zip(&completions).map(|(writer, completion)| writer.whole(completion)).collect();
        return Ok(Reply::Whole(envelope.whole("chat.completion", choices, &completions)));
    };

    let mut completions = Vec::new();
    for writer in writers {
        exchange.send(&writer.chunk(json!({ "role": "assistant", "content": "" }), &[], None));
        let completion = running.finish(|Delta { is_thinking, text, logprobs }| {
            let delta = if is_thinking { json!({ "reasoning": text }) } else { json!({ "content": text }) };
            exchange.send(&writer.chunk(delta, &logprobs, None));
        })?;
        for (index, tool_call) in completion.answer.tool_calls.iter().enumerate() {
            let mut tool_call = call_json(tool_call);
            tool_call["index"] = index.into();
            exchange.send(&writer.chunk(json!({ "tool_calls": [tool_call] }), &[], None));
        }
        let mut last = writer.chunk(json!({}), &completion.last_logprobs, Some(finish_reason(&completion)));
        completion.annotate(&mut last);
        exchange.send(&last);
        completions.push(completion);
    }
    Ok(envelope.end_stream(exchange, CHUNK, include_usage, &completions))
}

/// Of one choice.
struct Writer<'a> {
    envelope: &'a Envelope,
    index: usize,
    logprobs: bool,
}

impl Writer<'_> {
    fn choice(&self, (name, message): (&str, Value), tokens: &[TokenLogprob], finish: Option<&str>) -> Value {
        let logprobs = self.logprobs.then(|| json!({ "content": content_logprobs_json(tokens), "refusal": null }));
        json!({ "index": self.index, name: message, "logprobs": logprobs, "finish_reason": finish })
    }

    fn chunk(&self, delta: Value, tokens: &[TokenLogprob], finish: Option<&str>) -> Value {
        self.envelope.object(CHUNK, vec![self.choice(("delta", delta), tokens, finish)])
    }

    fn whole(&self, completion: &Completion) -> Value {
        let answer = &completion.answer;
        let content = Some(&answer.content).filter(|content| !content.is_empty() || answer.tool_calls.is_empty());
        let mut message = json!({ "role": "assistant", "content": content });
        if !answer.thinking.is_empty() {
            message["reasoning"] = answer.thinking.as_str().into();
        }
        if !answer.tool_calls.is_empty() {
            message["tool_calls"] = answer.tool_calls.iter().map(call_json).collect();
        }
        self.choice(("message", message), completion.logprobs(), Some(finish_reason(completion)))
    }
}

fn call_json(call: &ToolCall) -> Value {
    json!({ "id": new_id("call_"), "type": "function", "function": { "name": call.name, "arguments": call.arguments.to_string() } })
}
