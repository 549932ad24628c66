//! From a request's text to the tokens that the model reads, and the phase in which its reply begins.

use qwen_run_format::constraint::REFUSAL_PROMPT;
use qwen_run_format::{Format, KeyOrder};
use qwen_run_models::{Conversation, Message, Prompt, Role};

use super::images::Shown;
use crate::error::{Error, Result};
use crate::generate::{Phase, Vocabulary};
use crate::model::{Ending, Loaded};
use crate::options::{Input, Options, Think};

impl Loaded {
    /// The prompt and the first phase of the reply.
    pub fn render(
        &self,
        input: &Input,
        shown: Option<&Shown>,
        options: &Options,
        think: Think,
    ) -> Result<(Prompt, Phase)> {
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
                let template =
                    self.template.as_ref().ok_or_else(|| Error::Model("the model has no chat template".into()))?;
                let reasoning_effort = options.reasoning_effort.and_then(|effort| self.habits.level(effort));
                let conversation = Conversation {
                    messages: &messages,
                    tools: &tools,
                    enable_thinking,
                    reasoning_effort,
                    images: shown.map(Shown::for_template),
                };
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
    pub fn render_begun(
        &self,
        input: &Input,
        text: &str,
        shown: Option<&Shown>,
        options: &Options,
    ) -> Result<(Prompt, Phase)> {
        if options.format.is_some() && !text.is_empty() {
            let remedy = "leave that message out, since the format decides how the answer begins";
            return Err(Error::Options(format!("a message that is continued cannot be held to a format; {remedy}")));
        }
        let (mut prompt, phase) = self.render(input, shown, options, Think::Off)?;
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
        let start = first.images.first_mut().map_or(&mut first.content, |(before, _)| before);
        start.insert_str(0, &parts.drain(..).map(|part| format!("{part}\n\n")).collect::<String>());
    }
    parts.splice(..0, system);
    let first = (!parts.is_empty()).then(|| Message::new(Role::System, parts.join("\n\n")));
    first.into_iter().chain(rest).collect()
}
