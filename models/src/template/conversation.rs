//! What a chat template is given.

use serde_json::{Value, json};

/// Who speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
pub struct Message {
    /// Who speaks.
    pub role: Role,
    /// What they say.
    pub content: String,
    /// What the assistant thought first. The template decides whether to show it.
    pub thinking: Option<String>,
    /// The calls that the assistant made.
    pub tool_calls: Vec<ToolCall>,
}

impl Message {
    /// A turn of text alone.
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into(), thinking: None, tool_calls: Vec::new() }
    }

    /// The message as transformers hands it to a template.
    pub(super) fn to_json(&self) -> Value {
        let mut message = json!({ "role": self.role.name(), "content": self.content });
        if let Some(thinking) = &self.thinking {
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
}
