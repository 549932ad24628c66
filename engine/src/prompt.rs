//! From a request's text to the tokens that the model reads, and the phase in which its reply begins.

use std::sync::Arc;

use qwen_run_kernels::TokenId;
use qwen_run_models::{ChatTemplate, Conversation, Prompt, TokenKind};
use serde_json::json;

use crate::call::CallSyntax;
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
    pub can_think: bool,
    /// Whether the template has a system text of its own, which a system message would replace.
    has_default_system: bool,
    /// Whether the template refuses a second system message.
    has_one_system: bool,
    pub call_syntax: CallSyntax,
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
        let mut prompter = Self {
            can_think: vocabulary.think.is_some(),
            has_default_system: false,
            has_one_system: false,
            call_syntax: CallSyntax::Json,
            vocabulary,
            template: template.map(ChatTemplate::showing_calls),
        };
        let question = Message::new(Role::User, "?");
        if let Ok(prompt) = prompter.chat(std::slice::from_ref(&question), &[], Some(false)) {
            prompter.can_think &= prompter.allows_thought(&prompt.tokens);
        }
        let plain = prompter.chat(std::slice::from_ref(&question), &[], None);
        let turns = [Message::new(Role::System, "!"), Message::new(Role::System, "!"), question];
        let instructed = prompter.chat(&turns[1..], &[], None);
        prompter.has_one_system = instructed.is_ok() && prompter.chat(&turns, &[], None).is_err();
        if let (Ok(plain), Ok(instructed)) = (plain, instructed) {
            prompter.has_default_system = plain.text.split_whitespace().any(|word| !instructed.text.contains(word));
        }
        prompter.call_syntax = prompter.find_call_syntax();
        prompter
    }

    /// Has the template print a call, since its source may have more forms than it uses.
    fn find_call_syntax(&self) -> CallSyntax {
        let (call, mut calling) = (CallSyntax::sample(), Message::new(Role::Assistant, ""));
        let parameters = json!({ "type": "object", "properties": {} });
        let function = json!({ "name": call.name, "description": "", "parameters": parameters });
        calling.tool_calls.push(call);
        let turns = [Message::new(Role::User, "?"), calling, Message::new(Role::Tool, "!")];
        match self.chat(&turns, &[json!({ "type": "function", "function": function })], None) {
            Ok(prompt) => CallSyntax::shown_by(&prompt.text),
            Err(_) => CallSyntax::shown_by(self.template().map_or("", ChatTemplate::source)),
        }
    }

    /// Judges the template by a prompt that asks for no thinking.
    ///
    /// One that knows of thinking opens a thought, or closes one when asked to. One that does neither but knows the
    /// model's other tags is that of a model trained not to think. A generic one leaves it to the model, unless it
    /// writes the start of the answer.
    fn allows_thought(&self, prompt: &[TokenId]) -> bool {
        let tokenizer = &self.vocabulary.tokenizer;
        let is_text = |&token: &TokenId| {
            tokenizer.kind(token) == TokenKind::Text && !tokenizer.bytes(token).trim_ascii().is_empty()
        };
        !matches!(self.ending(prompt), Ending::Other) || !(self.can_call_tools() || prompt.last().is_some_and(is_text))
    }

    pub fn template(&self) -> Option<&ChatTemplate> {
        self.template.as_ref()
    }

    /// Whether the model knows Qwen's tool calls.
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
                let mut messages = with_instructions(messages, options, self.has_default_system);
                for call in messages.iter_mut().flat_map(|message| &mut message.tool_calls) {
                    self.call_syntax.fit(call).map_err(Error::Options)?;
                }
                if self.has_one_system {
                    join_system_messages(&mut messages);
                }
                self.chat(&messages, &tools, enable_thinking)?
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

    fn chat(&self, messages: &[Message], tools: &[serde_json::Value], enable_thinking: Option<bool>) -> Result<Prompt> {
        let template = self.template().ok_or_else(|| Error::Model("the model has no chat template".into()))?;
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

/// The conversation with the system prompt, the schema and the way to refuse at its start, where they are a prefix
/// that every request with the same options shares. `in_user_turn` keeps the last two out of the system message.
fn with_instructions(messages: &[Message], options: &Options, in_user_turn: bool) -> Vec<Message> {
    let (system, mut rest) = match messages {
        [first, rest @ ..] if first.role == Role::System => (Some(first.content.as_str()), rest.to_vec()),
        _ => (options.system.as_deref(), messages.to_vec()),
    };
    let schema = options.format.as_ref().and_then(Format::schema).filter(|_| options.schema_prompt);
    let ours = [schema.map(|schema| schema.prompt()), options.allow_refusal.then_some(REFUSAL_PROMPT)];
    let mut parts: Vec<&str> = ours.into_iter().flatten().collect();
    if let Some(first) = rest.iter_mut().find(|message| in_user_turn && message.role == Role::User) {
        first.content.insert_str(0, &parts.drain(..).map(|part| format!("{part}\n\n")).collect::<String>());
    }
    parts.splice(..0, system);
    let first = (!parts.is_empty()).then(|| Message::new(Role::System, parts.join("\n\n")));
    first.into_iter().chain(rest).collect()
}

/// Makes one of the system messages at the start of a conversation.
fn join_system_messages(messages: &mut Vec<Message>) {
    let count = messages.iter().take_while(|message| message.role == Role::System).count();
    if count > 1 {
        let texts: Vec<String> = messages.drain(..count).map(|message| message.content).collect();
        messages.insert(0, Message::new(Role::System, texts.join("\n\n")));
    }
}
