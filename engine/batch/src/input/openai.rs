//! A request in OpenAI's batch format: `{"custom_id": …, "method": "POST", "url": …, "body": {…}}`.

use qwen_run_core::Options;
use qwen_run_core::options::declaration::Declared;
use qwen_run_format::{Format, Schema};
use serde::Serialize;
use serde_json::{Map, Value};

use super::fields::Fields;
use crate::record::{Speaker, Turn};

pub const ID: &str = "custom_id";

/// Members of a body that change nothing here. The model is the batch's own.
const INERT: [&str; 6] = ["model", "stream", "user", "store", "metadata", "service_tier"];

/// A request's messages, and its other members.
#[derive(Serialize)]
pub struct Body {
    pub turns: Vec<Turn>,
    parameters: Map<String, Value>,
}

impl Body {
    /// `None` for a record of another format.
    pub fn of(fields: &Fields) -> Option<Result<Self, String>> {
        let body = fields.get("body").filter(|body| fields.has(ID) && body.get().starts_with('{'))?;
        Some(Self::read(body.get(), &fields.text("url").unwrap_or_default()))
    }

    fn read(body: &str, url: &str) -> Result<Self, String> {
        let mut parameters: Map<String, Value> = serde_json::from_str(body).map_err(|error| error.to_string())?;
        let Some(Value::Array(messages)) = parameters.shift_remove("messages") else {
            return Err(format!("the request to {url:?} has no messages; only /v1/chat/completions is answered"));
        };
        parameters.retain(|name, value| !value.is_null() && !INERT.contains(&name.as_str()));
        Ok(Self { turns: messages.iter().map(turn).collect::<Result<_, _>>()?, parameters })
    }

    /// The batch's options with this request's own. One that cannot be kept is an error.
    pub fn options(&self, batch: &Options) -> Result<Options, String> {
        let mut options = batch.clone();
        for (name, value) in &self.parameters {
            let (name, value) = match (name.as_str(), value) {
                ("response_format", _) => {
                    options.format = format(value)?.or(options.format);
                    continue;
                }
                ("n", _) if value == 1 => continue,
                ("logprobs", Value::Bool(false)) => continue,
                ("logprobs", Value::Bool(true)) => ("logprobs", options.logprobs.unwrap_or(0).into()),
                ("top_logprobs", _) => ("logprobs", value.clone()),
                ("max_completion_tokens", _) => ("max_tokens", value.clone()),
                ("reasoning_effort", _) => ("think", if value == "none" { "off" } else { "auto" }.into()),
                ("stop", Value::String(_)) => ("stop", vec![value.clone()].into()),
                (name, _) => (name, value.clone()),
            };
            let option = Options::DECLARATIONS.iter().find(|option| option.name == name);
            let option = option.ok_or_else(|| format!("the request has {name:?}, which a batch lacks; remove it"))?;
            option.set(&mut options, &value).map_err(|why| format!("the request's {name:?} is wrong: {why}"))?;
        }
        Ok(options)
    }
}

fn format(format: &Value) -> Result<Option<Format>, String> {
    let schema = [&format["json_schema"]["schema"], &format["schema"]].into_iter().find(|schema| !schema.is_null());
    match (format["type"].as_str(), schema) {
        (Some("text"), None) => Ok(None),
        (Some("json_object"), None) => Ok(Some(Format::json())),
        (Some("json_object" | "json_schema"), Some(schema)) => {
            Schema::new(schema.clone()).map(|schema| Some(schema.into())).map_err(|error| error.to_string())
        }
        _ => Err("the request's response_format is wrong; give text, json_object, or json_schema with a schema".into()),
    }
}

fn turn(message: &Value) -> Result<Turn, String> {
    let role = match message["role"].as_str() {
        Some("system" | "developer") => Speaker::System,
        Some("user") => Speaker::User,
        Some("assistant") if message["tool_calls"].is_null() => Speaker::Assistant,
        _ => return Err("a message must be the system's, the user's or the assistant's, without tool calls".into()),
    };
    let parts = match &message["content"] {
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
        content => content.as_str().map(|text| vec![text]),
    };
    Ok(Turn {
        role,
        content: parts.ok_or("a message has content that is not text; the model reads only text")?.join("\n"),
    })
}
