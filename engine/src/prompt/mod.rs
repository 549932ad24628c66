//! From a request's text to the tokens that the model reads, and the phase in which its reply begins.

mod habits;

use std::sync::Arc;

use qwen_run_format::constraint::REFUSAL_PROMPT;
use qwen_run_format::{Format, KeyOrder};
use qwen_run_kernels::TokenId;
use qwen_run_models::{ChatTemplate, Conversation, Prompt, Tokenizer};

pub use self::habits::Habits;
use crate::generate::{Phase, Tags, Vocabulary};
use crate::{Error, Message, Options, Result, Role, Think};

/// A request's text.
#[derive(Clone, Debug)]
pub enum Input {
    Chat(Vec<Message>),
    /// Text that is read as it is, added tokens included.
    Raw(String),
}

impl Input {
    pub fn has_system_prompt(&self) -> bool {
        matches!(self, Self::Chat(messages) if messages.first().is_some_and(|first| first.role == Role::System))
    }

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

    /// The conversation without a last message of the assistant that has text, and that text after any closed thought.
    pub fn without_final_text(&self) -> Option<(Self, &str)> {
        let Self::Chat(messages) = self else { return None };
        let (last, before) = messages.split_last()?;
        let thought = last.content.trim_start().strip_prefix("<think>").and_then(|rest| rest.split_once("</think>"));
        let text = thought.map_or(last.content.as_str(), |(_, text)| text.trim_start());
        (last.role == Role::Assistant && last.tool_calls.is_empty() && !last.content.is_empty())
            .then(|| (Self::Chat(before.into()), text))
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Chat(messages) => messages.iter().map(|message| message.content.len()).sum(),
            Self::Raw(text) => text.len(),
        }
    }
}

/// Renders prompts for one model.
pub struct Prompter {
    vocabulary: Arc<Vocabulary>,
    template: Option<ChatTemplate>,
    pub habits: Habits,
}

/// How a prompt ends.
enum Ending {
    /// Inside a thought, whose `<think>` is at this index.
    OpenThought(usize),
    ClosedThought,
    Other,
}

impl Ending {
    fn of(tokens: &[TokenId], thought: Option<Tags>, tokenizer: &Tokenizer) -> Self {
        let Some(tags) = thought else { return Self::Other };
        let is_boundary =
            |token: &TokenId| [tags.open, tags.close].contains(token) || tokenizer.end_of_turn().contains(token);
        match tokens.iter().rposition(is_boundary) {
            Some(at) if tokens[at] == tags.open => Self::OpenThought(at),
            Some(at) if tokens[at] == tags.close => Self::ClosedThought,
            _ => Self::Other,
        }
    }
}

impl Prompter {
    pub fn new(vocabulary: Arc<Vocabulary>, template: Option<ChatTemplate>) -> Self {
        let template = template.map(|template| template.showing_calls(vocabulary.chat));
        Self { habits: Habits::of(template.as_ref(), &vocabulary.tokenizer, vocabulary.chat), vocabulary, template }
    }

    pub fn template(&self) -> Option<&ChatTemplate> {
        self.template.as_ref()
    }

    /// The prompt and the first phase of the reply.
    pub fn render(&self, input: &Input, options: &Options, think: Think) -> Result<(Prompt, Phase)> {
        let mut prompt = match input {
            Input::Raw(text) => {
                let tokens = self.vocabulary.tokenizer.encode_raw(text).map_err(Error::from_model)?;
                Prompt { text: text.clone(), tokens }
            }
            Input::Chat(messages) => {
                let tools: Vec<_> = options.tools.iter().map(|tool| tool.definition().clone()).collect();
                let enable_thinking = (think != Think::Auto).then_some(think == Think::On);
                let mut messages =
                    self.habits.arrange(with_instructions(messages, options, self.habits.has_default_system));
                for call in messages.iter_mut().flat_map(|message| &mut message.tool_calls) {
                    self.habits.call_syntax.fit(&call.name, &mut call.arguments).map_err(Error::Options)?;
                }
                let template = self.template().ok_or_else(|| Error::Model("the model has no chat template".into()))?;
                let reasoning_effort = options.reasoning_effort.and_then(|effort| self.habits.level(effort));
                let conversation =
                    Conversation { messages: &messages, tools: &tools, enable_thinking, reasoning_effort };
                template.render(&self.vocabulary.tokenizer, &conversation).map_err(Error::from_model)?
            }
        };
        let phase = match (Ending::of(&prompt.tokens, self.vocabulary.think, &self.vocabulary.tokenizer), think) {
            (Ending::OpenThought(open), Think::Off) => {
                self.close_thought(&mut prompt, open)?;
                Phase::Answer
            }
            (Ending::OpenThought(_), _) => Phase::Thinking,
            (_, Think::On) => Phase::OpeningThought,
            (Ending::Other, Think::Auto) if self.habits.can_think => Phase::Undecided,
            _ => Phase::Answer,
        };
        Ok((prompt, phase))
    }

    /// The same for a reply whose answer has begun with `text`.
    pub fn render_begun(&self, input: &Input, text: &str, options: &Options) -> Result<(Prompt, Phase)> {
        if options.format.is_some() && !text.is_empty() {
            let remedy = "leave that message out, since the format decides how the answer begins";
            return Err(Error::Options(format!("a message that is continued cannot be held to a format; {remedy}")));
        }
        let (mut prompt, phase) = self.render(input, options, Think::Off)?;
        prompt.tokens.extend(self.vocabulary.tokenizer.encode(text).map_err(Error::from_model)?);
        prompt.text += text;
        Ok((prompt, phase))
    }

    /// Ends the thought that opens at `open`. An empty one gets the tokens that a hybrid template would give it.
    fn close_thought(&self, prompt: &mut Prompt, open: usize) -> Result<()> {
        let Vocabulary { tokenizer, thought_ending, .. } = &*self.vocabulary;
        let thought = &prompt.tokens[open + 1..];
        let ending = if thought.iter().all(|&token| tokenizer.bytes(token).trim_ascii().is_empty()) {
            prompt.tokens.truncate(open + 1);
            prompt.text.truncate(prompt.text.trim_ascii_end().len());
            let blank_line = tokenizer.encode("\n\n").map_err(Error::from_model)?;
            [&blank_line, &thought_ending[thought_ending.len() - blank_line.len() - 1..]].concat()
        } else {
            thought_ending.clone()
        };
        prompt.text.extend(ending.iter().map(|&token| String::from_utf8_lossy(tokenizer.bytes(token))));
        prompt.tokens.extend(ending);
        Ok(())
    }
}

/// The conversation with the system prompt, the schema and the way to refuse at its start, where they are a prefix
/// that every request with the same options shares. `in_user_turn` keeps the last two out of the system message.
fn with_instructions(messages: &[Message], options: &Options, in_user_turn: bool) -> Vec<Message> {
    let (system, mut rest) = match messages {
        [first, rest @ ..] if first.role == Role::System => (Some(first.content.as_str()), rest.to_vec()),
        _ => (options.system.as_deref(), messages.to_vec()),
    };
    let schema = options.format.as_ref().and_then(Format::schema).filter(|_| options.schema_prompt);
    let masked = schema.filter(|_| options.mask).and_then(|it| it.variant(options.variant(KeyOrder::Schema)).ok());
    let ours =
        [masked.as_ref().or(schema).map(|schema| schema.prompt()), options.allow_refusal.then_some(REFUSAL_PROMPT)];
    let mut parts: Vec<&str> = ours.into_iter().flatten().collect();
    if let Some(first) = rest.iter_mut().find(|message| in_user_turn && message.role == Role::User) {
        first.content.insert_str(0, &parts.drain(..).map(|part| format!("{part}\n\n")).collect::<String>());
    }
    parts.splice(..0, system);
    let first = (!parts.is_empty()).then(|| Message::new(Role::System, parts.join("\n\n")));
    first.into_iter().chain(rest).collect()
}
