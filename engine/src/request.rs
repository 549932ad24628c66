//! A request under construction.

use serde::de::DeserializeOwned;

use crate::prepare::Prepared;
use crate::prompt::Input;
use crate::{Answer, Cancel, Engine, Format, OnLimit, Options, Result, Rule, Ruling, Stream, Think, Tool, ToolChoice};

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

/// Methods that each set the option of their name.
macro_rules! setters {
    ($($name:ident: $type:ty),* $(,)?) => {$(
        #[doc = concat!("Sets [`Options::", stringify!($name), "`].")]
        pub fn $name(mut self, $name: $type) -> Self {
            self.options.$name = $name.into();
            self
        }
    )*};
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

    /// Holds the answer to a [`Format`] or a [`Schema`](crate::Schema).
    pub fn format(mut self, format: impl Into<Format>) -> Self {
        self.options.format = Some(format.into());
        self
    }

    /// Sets [`Options::system`].
    pub fn system(mut self, system: impl Into<String>) -> Self {
        self.options.system = Some(system.into());
        self
    }

    /// Adds to [`Options::stop`].
    pub fn stop(mut self, stop: impl Into<String>) -> Self {
        self.options.stop.push(stop.into());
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

    setters! {
        think: Think,
        think_budget: usize,
        max_tokens: usize,
        context: usize,
        temperature: f32,
        top_k: usize,
        top_p: f32,
        min_p: f32,
        presence_penalty: f32,
        repeat_penalty: f32,
        seed: u64,
        logprobs: usize,
        shortcuts: bool,
        schema_prompt: bool,
        on_limit: OnLimit,
        allow_refusal: bool,
        mask: bool,
        retries: usize,
        tool_choice: ToolChoice,
        parallel_tool_calls: bool,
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
        Prepared::new(self.engine.loaded(), &self.input, &self.options)
    }
}
