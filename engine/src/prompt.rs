//! From a request's text to the tokens that the model reads, and the phase in which its reply begins.

use std::sync::Arc;

use qwen_run_kernels::TokenId;
use qwen_run_models::{ChatTemplate, Conversation, Prompt};

use crate::constraint::REFUSAL_PROMPT;
use crate::generate::{Phase, Vocabulary};
use crate::{Error, Format, Message, Options, Result, Role, Think};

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
    pub can_think: bool,
}

/// How a prompt ends.
enum Ending {
    /// Inside a thought, whose `<think>` is at this index.
    OpenThought(usize),
    ClosedThought,
    Other,
}

impl Prompter {
    pub fn new(vocabulary: Arc<Vocabulary>, template: Option<ChatTemplate>) -> Self {
        let mut prompter = Self { can_think: vocabulary.think.is_some(), vocabulary, template };
        // A template that knows of thinking opens a thought, or closes one when asked to.
        if let Ok(prompt) = prompter.chat(&[Message::new(Role::User, "?")], &[], Some(false)) {
            prompter.can_think = !matches!(prompter.ending(&prompt.tokens), Ending::Other);
        }
        prompter
    }

    pub fn template(&self) -> Option<&ChatTemplate> {
        self.template.as_ref()
    }

    /// Whether the model knows Qwen3's tool calls.
    pub fn can_call_tools(&self) -> bool {
        self.vocabulary.call.is_some()
            && self.template().is_some_and(|template| template.source().contains("<tool_call>"))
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
                self.chat(&with_instructions(messages, options), &tools, enable_thinking)?
            }
        };
        let phase = match (self.ending(&prompt.tokens), think) {
            (Ending::OpenThought(open), Think::Off) => {
                self.close_thought(&mut prompt, open)?;
                Phase::Answer
            }
            (Ending::OpenThought(_), _) => Phase::Thinking,
            (_, Think::On) => Phase::OpeningThought,
            (Ending::Other, Think::Auto) if self.can_think => Phase::Undecided,
            _ => Phase::Answer,
        };
        Ok((prompt, phase))
    }

    fn chat(&self, messages: &[Message], tools: &[serde_json::Value], enable_thinking: Option<bool>) -> Result<Prompt> {
        let template = self.template().ok_or_else(|| {
            Error::Model("the model has no chat template; use an instruction-tuned model, or a raw prompt".into())
        })?;
        let conversation = Conversation { messages, tools, enable_thinking };
        template.render(&self.vocabulary.tokenizer, &conversation).map_err(Error::from_model)
    }

    fn ending(&self, tokens: &[TokenId]) -> Ending {
        let Some(tags) = self.vocabulary.think else { return Ending::Other };
        let is_boundary =
            |&token: &TokenId| token == tags.open || token == tags.close || self.vocabulary.ends_turn(token);
        match tokens.iter().rposition(is_boundary) {
            Some(at) if tokens[at] == tags.open => Ending::OpenThought(at),
            Some(at) if tokens[at] == tags.close => Ending::ClosedThought,
            _ => Ending::Other,
        }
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

/// The conversation with the system prompt, the schema and the way to refuse in its first turn, where they are a
/// prefix that every request with the same options shares.
fn with_instructions(messages: &[Message], options: &Options) -> Vec<Message> {
    let (system, rest) = match messages {
        [first, rest @ ..] if first.role == Role::System => (Some(first.content.as_str()), rest),
        _ => (options.system.as_deref(), messages),
    };
    let schema = options.format.as_ref().and_then(Format::schema).filter(|_| options.schema_prompt);
    let parts = [system, schema.map(|schema| schema.prompt()), options.allow_refusal.then_some(REFUSAL_PROMPT)];
    let parts: Vec<&str> = parts.into_iter().flatten().collect();
    let first = (!parts.is_empty()).then(|| Message::new(Role::System, parts.join("\n\n")));
    first.into_iter().chain(rest.iter().cloned()).collect()
}
