//! A whole request as JSON.

use qwen_run_models::{Message, Role, ToolCall};
use serde::Deserialize;
use serde_json::Value;

use super::{members, read, wrong};
use crate::error::{Error, Result};
use crate::model::Engine;
use crate::options::Options;
use crate::run::Request;

const INPUTS: [&str; 3] = ["prompt", "messages", "raw"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Turn {
    role: String,
    content: Option<String>,
    thinking: Option<String>,
    tool_calls: Option<Vec<ToolCall>>,
}

impl Engine {
    /// A request from a JSON object, which has [its options](Options::from_json) and one of these:
    ///
    /// | Member | As with |
    /// |---|---|
    /// | `prompt` | [`Self::ask`] |
    /// | `messages`, each with a `role`, a `content`, and for the assistant any `thinking` and `tool_calls` | [`Self::chat`] |
    /// | `raw` | [`Self::raw`] |
    pub fn request(&self, object: &Value) -> Result<Request> {
        let (inputs, options): (Vec<_>, Vec<_>) =
            members(object, "a request")?.partition(|(name, _)| INPUTS.contains(name));
        let request = match inputs[..] {
            [(name @ "prompt", text)] => self.ask(read::<String>(name, text)?),
            [(name @ "raw", text)] => self.raw(read::<String>(name, text)?),
            [(name, turns)] => {
                self.chat(read::<Vec<Turn>>(name, turns)?.into_iter().map(message).collect::<Result<Vec<_>>>()?)
            }
            _ => return Err(Error::Options("a request needs exactly one of prompt, messages and raw".into())),
        };
        let options = options.into_iter().map(|(name, value)| (name, value.clone())).collect();
        Ok(request.options(Options::from_json(&options)?))
    }
}

fn message(Turn { role, content, thinking, tool_calls }: Turn) -> Result<Message> {
    let known = [Role::System, Role::User, Role::Assistant, Role::Tool].into_iter().find(|it| it.name() == role);
    let role = known.ok_or_else(|| wrong("messages", format!("{role:?} is not system, user, assistant or tool")))?;
    let mut message = Message::new(role, content.unwrap_or_default());
    (message.thinking, message.tool_calls) = (thinking, tool_calls.unwrap_or_default());
    Ok(message)
}
