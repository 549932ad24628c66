//! What a chat template is given.

use serde_json::{Value, json};

use crate::Image;

/// Who speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// Instructions for the whole conversation.
    System,
    /// The person or program that asks.
    User,
    /// The model.
    Assistant,
    /// The result of a tool call.
    Tool,
}

impl Role {
    /// The role's name in templates.
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
        }
    }
}

/// A call that the model made.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// The tool's name.
    pub name: String,
    /// Its arguments, usually an object.
    pub arguments: Value,
}

impl ToolCall {
    /// A call of the tool `name`.
    pub fn new(name: impl Into<String>, arguments: Value) -> Self {
        Self { name: name.into(), arguments }
    }
}

/// One turn.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks.
    pub role: Role,
    /// What they say, after any images.
    pub content: String,
    /// The images that they show, each with the text that comes before it.
    pub images: Vec<(String, Image)>,
    /// What the assistant thought first. The template decides whether to show it.
    pub thinking: Option<String>,
    /// The calls that the assistant made.
    pub tool_calls: Vec<ToolCall>,
}

impl Message {
    /// A turn of text alone.
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into(), images: Vec::new(), thinking: None, tool_calls: Vec::new() }
    }

    /// Shows an image after its other images, and before its text.
    #[must_use]
    pub fn image(mut self, image: Image) -> Self {
        self.images.push((String::new(), image));
        self
    }

    /// The thought and the answer of an assistant's turn that was stored as the model wrote it.
    fn inline_thought(&self) -> Option<(&str, &str)> {
        let rest = self.content.strip_prefix("<think>").filter(|_| self.role == Role::Assistant)?;
        let (thought, answer) = rest.split_once("</think>").filter(|_| self.thinking.is_none())?;
        Some((thought.trim_matches('\n'), answer.trim_start_matches('\n')))
    }

    /// The message as transformers hands it to a template. A template that `knows_thoughts` would split an inline one
    /// off by itself, but it never sees the tags. Content is a list if it has images or the template `needs_parts`.
    pub(super) fn to_json(&self, knows_thoughts: bool, needs_parts: bool) -> Value {
        let (thinking, content) = match self.inline_thought().filter(|_| knows_thoughts) {
            Some((thought, answer)) => (Some(thought), answer),
            None => (self.thinking.as_deref(), self.content.as_str()),
        };
        let mut message = json!({ "role": self.role.name(), "content": content });
        if needs_parts || !self.images.is_empty() {
            let text = |text: &str| {
                (!text.is_empty() || self.images.is_empty()).then(|| json!({ "type": "text", "text": text }))
            };
            let shown = self.images.iter().flat_map(|(before, _)| [text(before), Some(json!({ "type": "image" }))]);
            message["content"] = shown.chain([text(content)]).flatten().collect();
        }
        if let Some(thinking) = thinking {
            message["reasoning_content"] = json!(thinking);
        }
        if !self.tool_calls.is_empty() {
            let calls = self.tool_calls.iter().map(|ToolCall { name, arguments }| {
                json!({ "type": "function", "function": { "name": name, "arguments": arguments } })
            });
            message["tool_calls"] = calls.collect();
        }
        message
    }
}

/// A conversation that the assistant is to continue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conversation<'a> {
    /// The turns so far.
    pub messages: &'a [Message],
    /// The tools on offer, each `{"type": "function", "function": {"name", "description", "parameters"}}`.
    pub tools: &'a [Value],
    /// The template variable of that name, which is undefined when this is `None`.
    pub enable_thinking: Option<bool>,
    /// Likewise.
    pub reasoning_effort: Option<&'static str>,
    /// The added token that the template writes for an image, and what takes its place for each.
    pub images: Option<(&'static str, &'a [String])>,
}
