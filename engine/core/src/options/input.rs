//! What the model is to read.

use qwen_run_models::{Image, Message, Role};

/// A request's text.
#[derive(Clone, Debug)]
pub enum Input {
    /// A conversation, which goes through the chat template.
    Chat(Vec<Message>),
    /// Text that is read as it is, added tokens included.
    Raw(String),
}

impl Input {
    pub(crate) fn has_system_prompt(&self) -> bool {
        matches!(self, Self::Chat(messages) if messages.first().is_some_and(|first| first.role == Role::System))
    }

    /// That of a raw prompt is all of it.
    pub fn last_user_text(&self) -> Option<&str> {
        match self {
            Self::Chat(messages) => messages.iter().rfind(|it| it.role == Role::User).map(|it| it.content.as_str()),
            Self::Raw(text) => Some(text),
        }
    }

    /// A conversation with `source` at the end of its last message from the user, and then `turns`.
    pub fn extended(&self, source: Option<&str>, turns: &[Message]) -> Self {
        let Self::Chat(messages) = self else { return self.clone() };
        let mut messages = messages.clone();
        if let Some(source) = source.map(|source| source.replace("\r\n", "\n")) {
            match messages.iter_mut().rfind(|message| message.role == Role::User) {
                Some(last) if last.content.is_empty() => last.content = source,
                Some(last) => last.content = format!("{}\n\n{source}", last.content),
                None => messages.push(Message::new(Role::User, source)),
            }
        }
        messages.extend_from_slice(turns);
        Self::Chat(messages)
    }

    /// The same with `images` in its last message from the user.
    pub fn showing(mut self, images: &[Image]) -> Self {
        if let (Self::Chat(messages), [_, ..]) = (&mut self, images) {
            let last = messages.iter().rposition(|message| message.role == Role::User).unwrap_or(messages.len());
            messages.extend((last == messages.len()).then(|| Message::new(Role::User, "")));
            messages[last].images.extend(images.iter().map(|image| (String::new(), image.clone())));
        }
        self
    }

    /// The images of its messages, in order.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        let messages = if let Self::Chat(messages) = self { &messages[..] } else { &[] };
        messages.iter().flat_map(|message| &message.images).map(|(_, image)| image)
    }

    /// The conversation without a last message of the assistant that has text, and that text after any closed thought.
    pub(crate) fn without_final_text(&self) -> Option<(Self, &str)> {
        let Self::Chat(messages) = self else { return None };
        let (last, before) = messages.split_last()?;
        let thought = last.content.trim_start().strip_prefix("<think>").and_then(|rest| rest.split_once("</think>"));
        let text = thought.map_or(last.content.as_str(), |(_, text)| text.trim_start());
        (last.role == Role::Assistant && last.tool_calls.is_empty() && !last.content.is_empty())
            .then(|| (Self::Chat(before.into()), text))
    }

    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Chat(messages) => {
                let texts =
                    messages.iter().flat_map(|it| it.images.iter().map(|(before, _)| before).chain([&it.content]));
                texts.map(String::len).sum()
            }
            Self::Raw(text) => text.len(),
        }
    }
}
