//! `/v1/responses`.

mod store;
mod writer;

use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use axum::response::Response;
use qwen_run_core::options::Input;
use qwen_run_core::wire::{BodyField, Params, messages};
use qwen_run_core::{Message, Role};
use serde_json::{Value, json};

pub use self::store::Store;
use self::writer::Writer;
use crate::api_error::{Api, ApiError, Result};
use crate::completion::new_id;
use crate::exchange::{Exchange, Reply, look_up};
use crate::task::{Prompt, Task};
use crate::{Shared, tokens};

const FORGOTTEN: &str = "it is not stored here, or no longer; send the whole conversation as input";

struct Asked {
    task: Task,
    stream: bool,
    /// The whole conversation, if the response is to be stored.
    items: Option<Vec<Value>>,
    /// The response before it has any output. It repeats much of the request.
    response: Value,
}

/// The items of the earlier responses, and those of the input with each reference resolved.
fn conversation(body: &BodyField, store: &Store, warnings: &mut Vec<String>) -> Result<(Vec<Value>, Value)> {
    let (previous, input) = (body.get("previous_response_id"), body.get("input"));
    let earlier = match previous.text()? {
        "" => Vec::new(),
        id => store.items(id).ok_or_else(|| previous.fault(FORGOTTEN).code("previous_response_not_found"))?,
    };
    if input.value.is_string() {
        return Ok((earlier, json!([{ "role": "user", "content": input.value }])));
    }
    let (mut items, mut bytes) = (Vec::new(), 0);
    for item in input.items()? {
        // A reference need not say its type.
        if item.value["type"] != "item_reference"
            && !(item.value["type"].is_null() && item.value["role"].is_null() && item.value["id"].is_string())
        {
            items.push(item.value.clone());
            continue;
        }
        let id = item.get("id");
        let stored = match store.item(id.need()?) {
            Some(stored) => stored,
            None if id.text()?.starts_with("rs_") => {
                warnings.push(format!("{} refers to a thought that is not stored, and was left out", item.path()));
                json!({ "type": "reasoning" })
            }
            None => return Err(id.fault(FORGOTTEN).into()),
        };
        bytes += stored.to_string().len();
        if bytes > crate::exchange::MAX_BODY_BYTES {
            return Err(input.fault("the items that it refers to are larger than a body may be; send fewer").into());
        }
        items.push(stored);
    }
    Ok((earlier, items.into()))
}

fn read(body: &BodyField, server: &Shared) -> Result<Asked> {
    let (params, mut warnings) = (Params::new(body, &server.defaults)?, Vec::new());
    for name in ["conversation", "prompt"] {
        body.get(name).unsupported("use previous_response_id, or send the whole conversation as input")?;
    }
    for name in ["background", "context_management", "moderation"] {
        body.get(name).unsupported("leave it out")?;
    }
    let (earlier, input) = conversation(body, &server.responses, &mut warnings)?;
    let resolved = json!({ "input": input });
    let own = BodyField::root(&resolved).get("input").items()?;
    let items: Vec<_> = earlier.iter().map(BodyField::root).chain(own).collect();
    let instructions = body.get("instructions").text()?;
    let truncates = match body.get("truncation").text()? {
        "auto" => true,
        "" | "disabled" => false,
        _ => return Err(body.get("truncation").fault("it must be \"auto\" or \"disabled\"").into()),
    };
    let has_logprobs = body.get("include").items()?.iter().any(|item| item.value == "message.output_text.logprobs");
    let (stream, stores) = (body.get("stream").flag()?, body.get("store").read()?.unwrap_or(true));
    body.pass_over(&["stream_options", "client_metadata"]);
    let mut task = Task::read(&params, Vec::new())?;
    let mut messages = messages::of_items(items.iter().cloned(), &task.groups)?;
    if messages.is_empty() {
        return Err(body.get("input").fault("it needs a text, or at least one message").into());
    }
    if !instructions.is_empty() {
        messages.insert(0, Message::new(Role::System, instructions));
    }
    task.prompts.push(Prompt::Text(Input::Chat(messages)));
    task.options.logprobs = task.options.logprobs.or(has_logprobs.then_some(0));
    task.truncate |= truncates;
    task.warnings.extend(warnings);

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
        "store": stores,
        "parallel_tool_calls": task.options.parallel_tool_calls,
        "tool_choice": "auto",
        "tools": [],
    });
    let repeated = [
        "instructions",
        "max_output_tokens",
        "metadata",
        "previous_response_id",
        "temperature",
        "text",
        "tool_choice",
        "tools",
        "top_p",
    ];
    for name in repeated.into_iter().filter(|name| !body.get(name).is_absent()) {
        response[name] = body.get(name).value.clone();
    }
    Ok(Asked { task, stream, items: stores.then(|| items.iter().map(|item| item.value.clone()).collect()), response })
}

pub fn create(exchange: &Exchange) -> Result<Reply> {
    let Asked { mut task, stream, items, response } = exchange.read(|body| read(body, &exchange.server))?;
    let groups = std::mem::take(&mut task.groups);
    let mut running = task.bind(exchange)?.start()?;
    let mut writer = Writer::begin(stream.then_some(exchange), response, groups);
    match running.finish(|piece| writer.write(piece)) {
        Ok(completion) => {
            writer.conclude(&completion);
            // A client may send its next turn as soon as it hears of the end.
            writer.response["store"] =
                items.is_some_and(|items| exchange.server.responses.add(&writer.response, items)).into();
            writer.tell_state(if completion.is_cut() { "response.incomplete" } else { "response.completed" });
        }
        Err(fault) if stream => {
            exchange.record.fail(&fault);
            writer.fail(&fault);
        }
        Err(fault) => return Err(fault),
    }
    Ok(if stream { Reply::Streamed } else { Reply::Whole(writer.response) })
}

pub fn input_tokens(exchange: &Exchange) -> Result<Reply> {
    let Asked { task, .. } = exchange.read(|body| read(body, &exchange.server))?;
    Ok(Reply::Whole(json!({ "object": "response.input_tokens", "input_tokens": tokens::count(task, exchange)? })))
}

/// Gives or deletes a stored response.
pub async fn stored(State(server): State<Arc<Shared>>, method: Method, Path(id): Path<String>) -> Response {
    let work = move |server: &Shared| {
        let found = match method {
            Method::DELETE => {
                server.responses.remove(&id).then(|| json!({ "id": id, "object": "response", "deleted": true }))
            }
            _ => server.responses.response(&id),
        };
        found.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "no response of this id is stored"))
    };
    look_up(server, Api::OpenAi, work).await
}
