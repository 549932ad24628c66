//! `/v1/chat/completions`.

use std::time::SystemTime;

use crate::{TokenLogprob, ToolCall};
use serde_json::{Value, json};

use crate::prompt::Input;
use crate::serve::error::Result;
use crate::serve::exchange::{Exchange, Reply};
use crate::serve::field::BodyField;
use crate::serve::history;
use crate::serve::params::{Params, ReplyDefaults};
use crate::serve::task::{Completion, Delta, Task, content_logprobs_json, new_id};

enum Mode {
    Whole,
    Stream { include_usage: bool },
}

fn read(body: &BodyField, defaults: &ReplyDefaults) -> Result<(Task, Mode)> {
    let params = Params::new(body, defaults)?;
    body.get("n").only(1.0)?;
    body.get("logit_bias").unsupported("hold the answer to a schema instead")?;
    body.get("functions").unsupported("use tools")?;
    body.get("function_call").unsupported("use tool_choice")?;
    body.get("audio").unsupported("Qwen3 writes only text")?;
    body.get("moderation").unsupported("leave it out")?;
    if let Some(other) = body.get("modalities").items()?.iter().find(|modality| modality.value != "text") {
        return Err(other.fault("Qwen3 writes only text"));
    }
    if let search = body.get("web_search_options")
        && !search.is_absent()
    {
        return Err(search.fault("it is not supported; offer a function that searches"));
    }
    let messages = history::read(&body.get("messages"))?;
    if messages.is_empty() {
        return Err(body.get("messages").fault("it needs at least one message"));
    }
    let mut task = Task::read(&params, Input::Chat(messages))?;
    super::read_effort(&mut task, body)?;
    task.options.format = super::format(&params, &body.object("response_format")?)?;
    let limit = body.get("max_completion_tokens").or(body.get("max_tokens"));
    let limit = if limit.integer()? == Some(-1) { Some(usize::MAX) } else { limit.count()? };
    task.options.max_tokens = limit.or(task.options.max_tokens);
    let include_usage = body.object("stream_options")?.get("include_usage").flag()?;
    Ok((task, if body.get("stream").flag()? { Mode::Stream { include_usage } } else { Mode::Whole }))
}

pub fn complete(exchange: &Exchange) -> Result<Reply> {
    let (task, mode) = exchange.read(|body| read(body, &exchange.server.defaults))?;
    let writer = Writer {
        id: new_id("chatcmpl-"),
        created: super::seconds(SystemTime::now()),
        model: task.model.clone(),
        logprobs: task.options.logprobs.is_some(),
    };
    let running = task.bind(exchange)?.start(exchange)?;
    let Mode::Stream { include_usage } = mode else { return Ok(Reply::Whole(writer.whole(&running.finish(drop)?))) };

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
    if include_usage {
        let mut totals = writer.object("chat.completion.chunk", Vec::new());
        totals["usage"] = usage(&completion);
        exchange.send(&totals);
    }
    exchange.send_text("data: [DONE]\n\n");
    Ok(Reply::Streamed)
}

struct Writer {
    id: String,
    created: u64,
    model: String,
    logprobs: bool,
}

impl Writer {
    fn object(&self, kind: &str, choices: Vec<Value>) -> Value {
        json!({ "id": self.id, "object": kind, "created": self.created, "model": self.model, "choices": choices })
    }

    fn choice(&self, (name, message): (&str, Value), tokens: &[TokenLogprob], finish: Option<&str>) -> Vec<Value> {
        let logprobs = self.logprobs.then(|| json!({ "content": content_logprobs_json(tokens), "refusal": null }));
        vec![json!({ "index": 0, name: message, "logprobs": logprobs, "finish_reason": finish })]
    }

    fn chunk(&self, delta: Value, tokens: &[TokenLogprob], finish: Option<&str>) -> Value {
        self.object("chat.completion.chunk", self.choice(("delta", delta), tokens, finish))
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
        let choices = self.choice(("message", message), completion.logprobs(), Some(finish_reason(completion)));
        let mut reply = self.object("chat.completion", choices);
        reply["usage"] = usage(completion);
        completion.annotate(&mut reply);
        reply
    }
}

fn call_json(call: &ToolCall) -> Value {
    json!({ "id": new_id("call_"), "type": "function", "function": { "name": call.name, "arguments": call.arguments.to_string() } })
}

fn finish_reason(completion: &Completion) -> &'static str {
    match completion.answer.tool_calls.as_slice() {
        _ if completion.is_cut() => "length",
        [] => "stop",
        _ => "tool_calls",
    }
}

fn usage(completion: &Completion) -> Value {
    let usage = completion.answer.usage;
    json!({
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": completion.reply_tokens(),
        "total_tokens": usage.prompt_tokens + completion.reply_tokens(),
        "prompt_tokens_details": { "cached_tokens": usage.cached_tokens },
        "completion_tokens_details": { "reasoning_tokens": usage.thinking_tokens },
    })
}
