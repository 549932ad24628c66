//! `/v1/completions`. Its prompt is raw: there is no chat template, and control tokens in it are read.

use qwen_run_core::TokenLogprob;
use qwen_run_core::options::Input;
use qwen_run_core::wire::{BodyField, Params, ReplyDefaults};
use serde_json::{Value, json};

use super::{Envelope, Mode, finish_reason};
use crate::api_error::Result;
use crate::completion::content_logprobs_json;
use crate::exchange::{Exchange, Reply};
use crate::task::{Delta, Prompt, Task};

const KIND: &str = "text_completion";

/// Also gives whether each text begins with its prompt.
fn read(body: &BodyField, defaults: &ReplyDefaults) -> Result<(Task, Mode, bool)> {
    let (params, field, echo) = (Params::new(body, defaults)?, body.get("prompt"), body.get("echo"));
    body.get("suffix").unsupported("write the whole prompt, with the model's own tokens for filling in")?;
    for name in ["messages", "tools"] {
        body.get(name).unsupported("use /v1/chat/completions")?;
    }
    let one = |field: &BodyField| match field.value {
        Value::Array(_) => field.need().map(Prompt::Tokens),
        _ => field.need().map(|text| Prompt::Text(Input::Raw(text))),
    };
    let is_several = field.value.get(0).is_some_and(|first| !first.is_number());
    let prompts = if is_several { field.items()? } else { vec![field] }.iter().map(one).collect::<Result<_, _>>()?;
    let mode = Mode::read(body)?;
    let mut task = Task::read_several(&params, prompts)?;
    // The server's default is for conversations.
    task.options.system = None;
    if echo.flag()? && task.options.logprobs.is_some() {
        return Err(echo.fault("a prompt has no log probabilities here; leave out echo or logprobs").into());
    }
    Ok((task, mode, echo.flag()?))
}

pub fn complete(exchange: &Exchange) -> Result<Reply> {
    let (task, mode, echo) = exchange.read(|body| read(body, &exchange.server.defaults))?;
    let (envelope, logprobs) = (Envelope::new("cmpl-", &task), task.options.logprobs.is_some());
    let mut running = task.bind(exchange)?.start()?;
    let (mut choices, mut completions) = (Vec::new(), Vec::new());
    for index in 0..running.left() {
        let prompt =
            running.task.requests[index / envelope.choices].parts().1.last_user_text().unwrap_or_default().to_owned();
        let mut writer = Writer {
            index,
            logprobs,
            offset: prompt.chars().count(),
            echoed: if echo { prompt } else { String::new() },
        };
        let completion = match mode {
            Mode::Whole => running.finish(drop)?,
            Mode::Stream { .. } => running.finish(|Delta { is_thinking, text, logprobs }| {
                let (text, thought) = if is_thinking { ("", text.as_str()) } else { (text.as_str(), "") };
                exchange.send(&envelope.object(KIND, vec![writer.choice(text, thought, &logprobs, None)]));
            })?,
        };
        let (answer, finish) = (&completion.answer, Some(finish_reason(&completion)));
        if matches!(mode, Mode::Whole) {
            choices.push(writer.choice(&answer.content, &answer.thinking, completion.logprobs(), finish));
        } else {
            let mut last = envelope.object(KIND, vec![writer.choice("", "", &completion.last_logprobs, finish)]);
            completion.annotate(&mut last);
            exchange.send(&last);
        }
        completions.push(completion);
    }
    Ok(match mode {
        Mode::Whole => Reply::Whole(envelope.whole(KIND, choices, &completions)),
        Mode::Stream { include_usage } => envelope.end_stream(exchange, KIND, include_usage, &completions),
    })
}

/// Of one choice.
struct Writer {
    index: usize,
    logprobs: bool,
    /// The characters before the next token, the prompt's included.
    offset: usize,
    /// What is still to be written before the text.
    echoed: String,
}

impl Writer {
    fn choice(&mut self, text: &str, thought: &str, tokens: &[TokenLogprob], finish: Option<&str>) -> Value {
        let (text, logprobs) = (std::mem::take(&mut self.echoed) + text, self.logprobs.then(|| self.columns(tokens)));
        let mut choice = json!({ "index": self.index, "text": text, "logprobs": logprobs, "finish_reason": finish });
        if !thought.is_empty() {
            choice["reasoning"] = thought.into();
        }
        choice
    }

    fn columns(&mut self, tokens: &[TokenLogprob]) -> Value {
        let entries = content_logprobs_json(tokens);
        let column = |cell: &mut dyn FnMut(&Value) -> Value| entries.iter().map(cell).collect::<Value>();
        let mut top = |entry: &Value| {
            let alternatives = entry["top_logprobs"].as_array().into_iter().flatten();
            alternatives.map(|it| (it["token"].as_str().unwrap_or_default(), it["logprob"].clone())).collect()
        };
        let mut offset = |entry: &Value| {
            let starts = entry["bytes"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|byte| !matches!(byte.as_u64(), Some(0x80..0xc0)));
            let end = self.offset + starts.count();
            std::mem::replace(&mut self.offset, end).into()
        };
        json!({
            "tokens": column(&mut |entry| entry["token"].clone()),
            "token_logprobs": column(&mut |entry| entry["logprob"].clone()),
            "top_logprobs": column(&mut top),
            "text_offset": column(&mut offset),
        })
    }
}
