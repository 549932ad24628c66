//! A request in OpenAI's batch format: `{"custom_id": …, "method": "POST", "url": …, "body": {…}}`.

use qwen_run_core::wire::{BodyField, Demands, Params, ReplyDefaults, WireError, chat, messages};
use qwen_run_core::{Message, ModelInfo, Options};
use serde_json::{Map, Value};

use super::fields::Fields;

pub const ID: &str = "custom_id";

/// Members of a body that change nothing here. The model is the batch's own.
const INERT: [&str; 6] = ["model", "stream", "user", "store", "metadata", "service_tier"];

pub struct Body {
    pub messages: Vec<Message>,
    whole: Value,
}

impl Body {
    /// `None` for a record of another format.
    pub fn of(fields: &Fields) -> Option<Result<Self, String>> {
        let body = fields.get("body").filter(|body| fields.has(ID) && body.get().starts_with('{'))?;
        Some(Self::read(body.get(), &fields.text("url").unwrap_or_default()))
    }

    fn read(body: &str, url: &str) -> Result<Self, String> {
        let whole: Value = serde_json::from_str(body).map_err(|error| error.to_string())?;
        if !whole["messages"].is_array() {
            return Err(format!("the request to {url:?} has no messages; only /v1/chat/completions is answered"));
        }
        let messages = messages::read(&BodyField::root(&whole).get("messages")).map_err(|error| error.to_string())?;
        Ok(Self { messages, whole })
    }

    /// The other members that can change the answer, which a journal hashes.
    pub fn parameters(&self) -> Map<String, Value> {
        let counts = |(name, value): &(&String, &Value)| {
            !value.is_null() && *name != "messages" && !INERT.contains(&name.as_str())
        };
        self.whole
            .as_object()
            .into_iter()
            .flatten()
            .filter(counts)
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    /// The batch's options with this request's own, as the server reads them, and any warnings.
    pub fn options(&self, batch: &Options, model: &ModelInfo) -> Result<(Options, Vec<String>), WireError> {
        let (body, defaults) =
            (BodyField::root(&self.whole), ReplyDefaults { options: batch.clone(), require_all: false });
        let params = Params::new(&body, &defaults)?;
        body.pass_over(&INERT);
        params.get("n").only(1.0)?;
        let (_, continues) = chat::read(&params)?;
        let Demands { mut options, thinking, mut warnings, .. } = params.demands()?;
        options.think = thinking.resolve(batch.think, model, &mut warnings);
        options.continue_final_message |= continues;
        // Nobody reads the warnings of a record that has succeeded.
        match body.unread().first() {
            Some(unknown) => Err(unknown.fault("a batch has no such option; remove it")),
            None => Ok((options, warnings)),
        }
    }
}
