//! What clients give or get as token ids: `/tokenize`, `/detokenize` and Ollama's `context`.

use qwen_run_core::options::Input;
use qwen_run_core::wire::{BodyField, Params, messages};
use qwen_run_core::{Engine, Error, Message, Request, Role};
use qwen_run_kernels::TokenId;
use serde_json::{Value, json};

use super::api_error::{ApiError, Result};
use super::exchange::{Exchange, Reply};
use super::task::{Prompt, Task};

/// llama.cpp's clients name no model.
pub fn model(body: &BodyField, exchange: &Exchange) -> Result<String> {
    let only = exchange.server.catalog.only().filter(|_| body.get("model").is_empty());
    only.map_or_else(|| Ok(body.get("model").need()?), |name| Ok(name.to_owned()))
}

pub fn tokenize(exchange: &Exchange) -> Result<Reply> {
    enum Asked {
        Conversation(Box<Task>),
        Text { model: String, text: String, is_raw: bool },
    }
    let (asked, with_pieces) = exchange.read(|body| {
        let with_pieces = body.get("with_pieces").flag()?;
        if body.get("messages").is_absent() {
            let text = body.get("content").or(body.get("prompt")).or(body.get("text")).need::<String>()?;
            return Ok((
                Asked::Text { model: model(body, exchange)?, text, is_raw: body.get("parse_special").flag()? },
                with_pieces,
            ));
        }
        let prompt = Prompt::Text(Input::Chat(messages::read(&body.get("messages"))?));
        Ok((
            Asked::Conversation(Task::read(&Params::new(body, &exchange.server.defaults)?, vec![prompt])?.into()),
            with_pieces,
        ))
    })?;
    let describe = |engine: &Engine, tokens: Vec<TokenId>| {
        let entry = |token: &TokenId| {
            let bytes = engine.tokenizer().bytes(*token);
            let piece = || str::from_utf8(bytes).map_or_else(|_| json!(bytes), Value::from);
            if with_pieces { json!({ "id": token.0, "piece": piece() }) } else { token.0.into() }
        };
        let entries: Value = tokens.iter().map(entry).collect();
        Reply::Whole(json!({ "tokens": entries, "count": tokens.len(), "max_model_len": engine.info().context }))
    };
    match asked {
        Asked::Conversation(task) => {
            let request = &task.bind(exchange)?.requests[0];
            exchange.prepare(|| Ok(describe(request.parts().0, request.tokens()?)))
        }
        Asked::Text { model, text, is_raw } => {
            let engine = &exchange.lease(exchange.server.catalog.find(&model)?, None)?.engine;
            let tokenizer = engine.tokenizer();
            exchange.prepare(|| {
                Ok(describe(engine, if is_raw { tokenizer.encode_raw(&text) } else { tokenizer.encode(&text) }?))
            })
        }
    }
}

pub fn detokenize(exchange: &Exchange) -> Result<Reply> {
    let (model, ids) = exchange.read(|body| Ok((model(body, exchange)?, body.get("tokens").need::<Vec<u32>>()?)))?;
    let lease = exchange.lease(exchange.server.catalog.find(&model)?, None)?;
    let text = exchange.prepare(|| text(&lease.engine, &ids))?;
    Ok(Reply::Whole(json!({ "content": text, "prompt": text })))
}

/// The length of a task's prompt, even if that is beyond the context.
pub fn count(task: Task, exchange: &Exchange) -> Result<usize> {
    let leased = task.bind(exchange)?;
    exchange.prepare(|| match leased.requests[0].render() {
        Err(Error::PromptTooLong { tokens, .. }) => Ok(tokens),
        rendered => Ok(rendered?.tokens),
    })
}

pub fn text(engine: &Engine, ids: &[u32]) -> Result<String> {
    const MAX_BYTES: usize = 32 << 20;
    let mut bytes = Vec::new();
    for &id in ids {
        if !engine.has_token(id) {
            return Err(ApiError::bad_request(format_args!("the model has no token {id}; send ids that it gave")));
        } else if bytes.len() > MAX_BYTES {
            return Err(ApiError::bad_request(format_args!(
                "the tokens spell over {} MiB; send fewer",
                MAX_BYTES >> 20
            )));
        }
        bytes.extend(engine.tokenizer().bytes(TokenId(id)));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The `context` after `answer`: the system prompt, and then the user's and the assistant's texts by turns, each followed
/// by the end of a turn. It goes through the chat template again, so no id in it is ever read as a control token.
/// It cannot hold an image, so a prompt with one gets none.
pub fn context(request: &Request, answer: &str) -> Option<Vec<u32>> {
    let (engine, input, options) = request.parts();
    let Input::Chat(messages) = input.extended(options.source.as_deref(), &[]) else { return None };
    if !options.images.is_empty() {
        return None;
    }
    let (tokenizer, system) = (engine.tokenizer(), options.system.as_deref().unwrap_or_default());
    let texts = [system].into_iter().chain(messages.iter().map(|message| message.content.as_str())).chain([answer]);
    let turn = |text: &str| tokenizer.encode_bytes(text.as_bytes()).into_iter().chain([tokenizer.end_of_turn()[0]]);
    Some(texts.flat_map(turn).map(|token| token.0).collect())
}

/// The system prompt of a [`context`], and its turns with `next` after them.
pub fn conversation(engine: &Engine, context: &[u32], next: String) -> Result<(Option<String>, Vec<Message>)> {
    if context.len() > engine.info().context {
        return Err(ApiError::bad_request("context: it is longer than the model's context; leave it out")
            .code("context_length_exceeded"));
    }
    let end = engine.tokenizer().end_of_turn()[0].0;
    let turns: Vec<_> = context.strip_suffix(&[end]).into_iter().flat_map(|all| all.split(|&id| id == end)).collect();
    if turns.len() % 2 == 0 {
        return Err(ApiError::bad_request("context: it is not one that this server gave for this model; leave it out"));
    }
    let mut texts =
        turns.into_iter().map(|ids| text(engine, ids)).collect::<Result<Vec<_>>>()?.into_iter().chain([next]);
    let system = texts.next().filter(|system| !system.is_empty());
    Ok((
        system,
        [Role::User, Role::Assistant]
            .into_iter()
            .cycle()
            .zip(texts)
            .map(|(role, text)| Message::new(role, text))
            .collect(),
    ))
}
