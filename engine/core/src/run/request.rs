//! A request under construction.

use std::sync::Arc;

use qwen_run_documents::{Document, Reader};
use qwen_run_format::{DoubtKind, Format, KeyOrder};
use qwen_run_kernels::TokenId;
use qwen_run_learn::Learned;
use qwen_run_literals::{DateOrder, TimeZone};
use qwen_run_models::{Image, Message, Role};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Stream;
use super::prepare::Prepared;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::model::Engine;
use crate::options::{
    Effort, Input, LogitBias, OnLimit, Options, Rule, Ruling, Think, Tool, ToolChoice, option_setters,
};
use crate::report::Answer;

/// A prompt and its options, made by [`Engine::ask`], [`Engine::chat`] or [`Engine::raw`].
#[derive(Clone)]
#[must_use = "a request does nothing until it is run"]
pub struct Request {
    pub(crate) engine: Engine,
    pub(crate) input: Input,
    pub(crate) options: Options,
    pub(crate) cancel: Option<Cancel>,
}

/// A prompt as the model would read it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rendered {
    /// Its text, after the chat template.
    pub text: String,
    /// Its length in tokens.
    pub tokens: usize,
}

impl Engine {
    /// A request with one message from the user. Nothing in it is read as a control token.
    pub fn ask(&self, text: impl Into<String>) -> Request {
        self.chat([Message::new(Role::User, text)])
    }

    /// A request for the next turn of a conversation.
    pub fn chat(&self, messages: impl IntoIterator<Item = Message>) -> Request {
        self.prompt(Input::Chat(messages.into_iter().collect()))
    }

    /// A request that skips the chat template, and reads control tokens in `text`. Never give it untrusted text.
    pub fn raw(&self, text: impl Into<String>) -> Request {
        self.prompt(Input::Raw(text.into()))
    }

    #[doc(hidden)]
    pub fn prompt(&self, input: Input) -> Request {
        Request { engine: self.clone(), input, options: Options::default(), cancel: None }
    }
}

impl Request {
    option_setters!(options);

    /// Replaces all options.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// Holds the answer to a [`Format`] or a [`Schema`](qwen_run_format::Schema).
    pub fn format(mut self, format: impl Into<Format>) -> Self {
        self.options.format = Some(format.into());
        self
    }

    /// Adds to [`Options::stop`].
    pub fn stop(mut self, stop: impl Into<String>) -> Self {
        self.options.stop.push(stop.into());
        self
    }

    /// Adds to [`Options::accept`].
    pub fn accept(mut self, kind: DoubtKind) -> Self {
        self.options.accept.push(kind);
        self
    }

    /// Calls [`Options::add_unread`]. A later [`Self::options`] takes it back.
    pub fn unread(mut self, reason: impl Into<String>) -> Self {
        self.options.add_unread(reason);
        self
    }

    /// Calls [`Options::set_document`]. A later [`Self::options`] takes it back.
    pub fn document(mut self, document: impl Into<Arc<Document>>) -> Self {
        self.options.set_document(document);
        self
    }

    /// Says that the text which [`Self::ground_in`] has under `field` is that of `document`.
    #[doc(hidden)]
    pub fn field_is(mut self, field: Option<&str>, document: Arc<Document>) -> Self {
        self.options.document = Some((field.map(str::to_owned), document));
        self
    }

    /// Adds to [`Options::images`].
    pub fn image(mut self, image: Image) -> Self {
        self.options.images.push(image);
        self
    }

    /// Sets [`Options::reader`].
    pub fn reader(mut self, reader: Reader) -> Self {
        self.options.reader = Some(reader);
        self
    }

    /// Adds to [`Options::tools`].
    pub fn tool(mut self, tool: Tool) -> Self {
        self.options.tools.push(tool);
        self
    }

    /// Adds a [`Rule::new`] to [`Options::rules`].
    pub fn rule<T: DeserializeOwned>(
        mut self,
        name: impl Into<String>,
        rule: impl Fn(&T) -> Ruling + Send + Sync + 'static,
    ) -> Self {
        self.options.rules.push(Rule::new(name, rule));
        self
    }

    /// Adds to [`Options::rule`].
    pub fn jq_rule(mut self, rule: impl Into<String>) -> Self {
        self.options.rule.push(rule.into());
        self
    }

    /// Sets [`Options::learned`].
    pub fn learned(mut self, learned: &Learned) -> Self {
        self.options.learned = Some(learned.clone());
        self
    }

    /// Adds to [`Options::labels`].
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.labels.insert(key.into(), value.into());
        self
    }

    /// Sets [`Options::tool_choice`].
    pub fn tool_choice(mut self, tool_choice: ToolChoice) -> Self {
        self.options.tool_choice = tool_choice;
        self
    }

    /// Adds a text to ground in that the prompt already has, so that no value is taken from the instructions around it.
    /// The report's offsets count in `text`, and name `field` if there is one. Call it after [`Self::options`].
    pub fn ground_in(mut self, field: Option<&str>, text: impl Into<String>) -> Self {
        self.options.source_fields.push((field.map(str::to_owned), text.into()));
        self
    }

    /// Lets `cancel` end this request from any thread.
    pub fn cancel_on(mut self, cancel: &Cancel) -> Self {
        self.cancel = Some(cancel.clone());
        self
    }

    /// The prompt that would be read, without running the model.
    pub fn render(&self) -> Result<Rendered> {
        let prompt = self.prepare()?.prompt;
        Ok(Rendered { text: prompt.text, tokens: prompt.tokens.len() })
    }

    /// Starts the reply and returns at once. Bad options and a prompt that is too long are refused here.
    pub fn stream(&self) -> Result<Stream> {
        Stream::start(self, true)
    }

    /// Waits for the whole reply. See [`Answer::usable`] before using it.
    pub fn run(&self) -> Result<Answer> {
        Stream::start(self, false)?.answer()
    }

    #[doc(hidden)]
    pub fn parts(&self) -> (&Engine, &Input, &Options) {
        (&self.engine, &self.input, &self.options)
    }

    /// The tokens of the prompt that would be read.
    #[doc(hidden)]
    pub fn tokens(&self) -> Result<Vec<TokenId>> {
        Ok(self.prepare()?.prompt.tokens)
    }

    /// Its own seed, or else the one that came with the model.
    #[doc(hidden)]
    pub fn known_seed(&self) -> Option<u64> {
        self.options.seed.or_else(|| self.engine.defaults().options.get("seed").and_then(Value::as_u64))
    }

    /// The same request `count` times, for answers that should differ.
    #[doc(hidden)]
    pub fn variations(&self, count: usize) -> impl Iterator<Item = Self> {
        (0..count as u64).map(move |index| {
            let mut request = self.clone();
            request.options.seed = self.known_seed().map(|seed| seed.wrapping_add(index));
            request.options.is_one_of_several = count > 1;
            request
        })
    }

    pub(crate) fn prepare(&self) -> Result<Prepared> {
        Prepared::new(self.engine.loaded(), &self.input, &[], &self.options)
    }
}
