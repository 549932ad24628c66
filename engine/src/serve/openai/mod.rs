//! OpenAI's API: its list of models, and what [`chat`] and [`responses`] share.

pub mod chat;
pub mod responses;

use std::sync::Arc;
use std::time::SystemTime;

use crate::Format;
use axum::extract::{Path, State};
use axum::response::Response;
use serde_json::{Value, json};

use super::Shared;
use super::catalog::Listing;
use super::error::{Api, Result};
use super::exchange::look_up;
use super::field::BodyField;
use super::params::{self, Params};
use super::task::Task;

pub fn models(server: &Shared) -> Result<Value> {
    let data: Value = server.catalog.offers().iter().map(|offer| entry(&offer.name, offer.modified)).collect();
    Ok(json!({ "object": "list", "data": data }))
}

pub async fn model(State(server): State<Arc<Shared>>, Path(name): Path<String>) -> Response {
    let describe = move |server: &Shared| Ok(entry(&name, Listing::of(&server.catalog.find(&name)?).modified));
    look_up(server, Api::OpenAi, describe).await
}

fn entry(name: &str, created: SystemTime) -> Value {
    json!({ "id": name, "object": "model", "created": seconds(created), "owned_by": "library" })
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

/// `response_format` or `text.format`. The first keeps its schema one level deeper.
fn format(params: &Params, field: &BodyField) -> Result<Option<Format>> {
    if field.is_absent() {
        return Ok(None);
    }
    let kind = field.get("type");
    match kind.need()? {
        "text" => Ok(None),
        "json_object" => Ok(Some(Format::json())),
        "json_schema" => {
            let schema = field.object("json_schema")?.or(field.clone()).get("schema");
            if schema.is_absent() { Err(schema.fault("it is required")) } else { params.schema(&schema).map(Some) }
        }
        _ => Err(kind.fault("it must be \"text\", \"json_object\" or \"json_schema\"")),
    }
}

/// Takes thinking from the effort, unless `think` has said otherwise.
fn read_effort(task: &mut Task, body: &BodyField) -> Result<()> {
    let effort = params::think(&body.get("reasoning_effort").or(body.object("reasoning")?.get("effort")))?;
    task.think = task.think.or(effort);
    Ok(())
}
