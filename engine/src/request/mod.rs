//! What is asked: a request under construction, its [`options`] and its [`tool`]s.

mod declaration;
mod history;
mod options;
pub(crate) mod tool;

use qwen_run_format::{DoubtKind, Format};
use serde::de::DeserializeOwned;

use crate::prepare::Prepared;
use crate::prompt::Input;
use crate::{Answer, Cancel, Engine, Result, Rule, Ruling, Stream};

#[cfg(any(feature = "serve", feature = "documents"))]
pub(crate) use self::declaration::to_json;
pub use self::declaration::{Declaration, Kind};
pub use self::options::{DECLARATIONS, Effort, LogitBias, OnLimit, Options, Think};
pub use self::tool::{Tool, ToolChoice};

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

impl Request {
    pub(crate) fn new(engine: Engine, input: Input) -> Self {
        Self { engine, input, options: Options::default(), cancel: None }
    }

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

    /// Sets [`Options::system`].
    pub fn system(mut self, system: impl Into<String>) -> Self {
        self.options.system = Some(system.into());
        self
    }

    /// Sets [`Options::cache_salt`].
    pub fn cache_salt(mut self, salt: impl Into<String>) -> Self {
        self.options.cache_salt = Some(salt.into());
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

    /// Sets [`Options::source`].
    pub fn source(mut self, source: impl Into<String>) -> Self {
        self.options.source = Some(source.into());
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

    pub(crate) fn prepare(&self) -> Result<Prepared> {
        Prepared::new(self.engine.loaded(), &self.input, &[], &self.options)
    }
}
