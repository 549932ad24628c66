//! Chat templates, rendered as transformers renders them.

mod conversation;
mod jinja;
mod json;
mod shield;

use minijinja::{Environment, ErrorKind, value::Serde};
use qwen_run_kernels::TokenId;
use serde_json::{Map, Value};

pub use self::conversation::{Conversation, Message, Role, ToolCall};
use self::shield::Shield;
use crate::{Chat, Error, Result, Tokenizer, error::one_line};

/// The metadata key of the template.
pub(crate) const KEY: &str = "tokenizer.chat_template";

const NAME: &str = "chat template";

/// A template is a program from the model's file, so its work is bounded. A unit of fuel is one instruction or 64
/// bytes of data; Qwen3's templates burn about 200 a message.
const BASE_FUEL: usize = 1_000_000;
const FUEL_PER_MESSAGE: usize = 2_000;
const FUEL_PER_BYTE: usize = 2;

/// A rendered conversation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prompt {
    /// The template's output. Encoding this again would read added tokens in users' text, so use `tokens`.
    pub text: String,
    /// Its tokens, in which the only added ones are the template's own.
    pub tokens: Vec<TokenId>,
}

/// A compiled Jinja chat template.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    source: String,
    environment: Environment<'static>,
    /// The tags in which earlier calls are written into the assistant's text, if they are.
    call_tags: Option<[&'static str; 2]>,
}

impl ChatTemplate {
    /// Compiles a template.
    pub fn new(source: &str) -> Result<Self> {
        Ok(Self {
            source: source.to_owned(),
            environment: jinja::compile(NAME, source).map_err(failed)?,
            call_tags: None,
        })
    }

    /// Departs from transformers where a template asks for tool calls but prints no earlier ones, as SmolLM3's does. A
    /// model that does not see its call makes it again, so the calls are written as it wrote them.
    pub fn showing_calls(self, chat: &Chat) -> Self {
        let leaves_them_out = self.source.contains(chat.call[0]) && !self.source.contains("tool_calls");
        Self { call_tags: leaves_them_out.then_some(chat.call), ..self }
    }

    /// Defines a variable such as `bos_token`.
    pub(crate) fn define(&mut self, name: &'static str, text: String) {
        self.environment.add_global(name, text);
    }

    /// The Jinja source.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Renders a conversation and the opening of the assistant's next turn.
    pub fn render(&self, tokenizer: &Tokenizer, conversation: &Conversation) -> Result<Prompt> {
        let Conversation { messages, tools, enable_thinking, reasoning_effort, images } = *conversation;
        if messages.is_empty() {
            return Err(Error::Template("a conversation needs at least one message".into()));
        }
        let shield = Shield::new(tokenizer);
        let tools = (!tools.is_empty()).then(|| tools.iter().map(|tool| shield.cover_json(tool)).collect::<Value>());
        let mut context = Map::new();
        let knows_thoughts = self.source.contains("reasoning_content");
        // SmolVLM's template prints nothing of a message that is a plain text.
        let needs_parts = self.source.contains("['content'][0]['type']") && !self.source.contains("is string");
        let messages_json = messages.iter().map(|turn| {
            let mut json = shield.cover_json(&turn.to_json(knows_thoughts, needs_parts));
            if let (Some([open, close]), Some(Value::String(content))) = (self.call_tags, json.get_mut("content")) {
                for ToolCall { name, arguments } in &turn.tool_calls {
                    let call = shield
                        .cover(&format!("{{\"name\": {}, \"arguments\": {arguments}}}", Value::from(name.as_str())));
                    *content += &format!("{}{open}\n{call}\n{close}", if content.is_empty() { "" } else { "\n" });
                }
            }
            json
        });
        context.insert("messages".into(), messages_json.collect());
        // The first revisions of SmolLM3's template read the tools by this name alone.
        context.extend(tools.clone().filter(|_| self.source.contains("xml_tools")).map(|it| ("xml_tools".into(), it)));
        context.insert("tools".into(), tools.into());
        context.insert("documents".into(), Value::Null);
        context.insert("add_generation_prompt".into(), true.into());
        context.extend(enable_thinking.map(|enable| ("enable_thinking".into(), enable.into())));
        context.extend(reasoning_effort.map(|level| ("reasoning_effort".into(), level.into())));
        let context = Value::Object(context);

        let mut environment = self.environment.clone();
        let fuel = BASE_FUEL + FUEL_PER_MESSAGE * messages.len() + FUEL_PER_BYTE * context.to_string().len();
        environment.set_fuel(Some(fuel as u64));
        let rendered = environment.get_template(NAME).and_then(|template| template.render(Serde(&context)));
        let rendered = rendered.map_err(failed)?;
        shield.uncover(&if let Some((marker, texts)) = images { expand(&rendered, marker, texts)? } else { rendered })
    }
}

/// Puts `texts` in place of the markers. One in a user's text has been broken, and is not found.
fn expand(rendered: &str, marker: &str, texts: &[String]) -> Result<String> {
    match rendered.matches(marker).count() {
        count if count == texts.len() => {
            let texts = texts.iter().map(String::as_str).chain([""]);
            Ok(rendered.split(marker).zip(texts).flat_map(|(before, text)| [before, text]).collect())
        }
        count => Err(Error::Template(format!(
            "it shows {count} of {} images; put them in messages of the user",
            texts.len()
        ))),
    }
}

fn failed(error: minijinja::Error) -> Error {
    Error::Template(match error.kind() {
        ErrorKind::OutOfFuel => "it ran past its limit of work".into(),
        _ => one_line(&error.to_string()),
    })
}
