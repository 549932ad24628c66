//! A whole request as JSON.

use serde_json::Value;

use super::{members, read};
use crate::error::{Error, Result};
use crate::model::Engine;
use crate::options::Options;
use crate::run::Request;
use crate::wire::messages;

const INPUTS: [&str; 3] = ["prompt", "messages", "raw"];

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
            [(_, turns)] => self.chat(messages::read_strictly(turns)?),
            _ => return Err(Error::Options("a request needs exactly one of prompt, messages and raw".into())),
        };
        let options = options.into_iter().map(|(name, value)| (name, value.clone())).collect();
        Ok(request.options(Options::from_json(&options)?))
    }
}
