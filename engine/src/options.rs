//! Everything about a request but its text.

use std::collections::BTreeMap;

use crate::{Format, Rule, Tool, ToolChoice};

/// Whether the model thinks before it answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Think {
    /// As the model's template and the model itself decide.
    #[default]
    Auto,
    /// Always. It is an error for a model that cannot think.
    On,
    /// Never, even where the template opens a thought.
    Off,
}

/// What becomes of a constrained answer that reaches the token limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnLimit {
    /// It is [`Incomplete`](crate::Status::Incomplete).
    #[default]
    Fail,
    /// The engine writes a short valid ending, and it is [`Repaired`](crate::Status::Repaired).
    Close,
}

/// The options of a request. [`Request`](crate::Request) has a method for each.
///
/// A sampling option that is `None` takes the model's own default, or else Qwen's recommendation for the mode.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What the answer is held to.
    pub format: Option<Format>,
    /// The system prompt, for a conversation that does not begin with one.
    pub system: Option<String>,
    /// Whether the model thinks.
    pub think: Think,
    /// The most tokens of thinking, after which the engine closes the thought.
    pub think_budget: Option<usize>,
    /// The most tokens of thinking and answer together. Thinking is closed in time to leave the answer half of them,
    /// or 1,024 if that is less. The context is the limit otherwise.
    pub max_tokens: Option<usize>,
    /// The most tokens of prompt and reply together, if fewer than the engine allows.
    pub context: Option<usize>,
    /// See [`Sampling::temperature`](crate::Sampling::temperature).
    pub temperature: Option<f32>,
    /// See [`Sampling::top_k`](crate::Sampling::top_k).
    pub top_k: Option<usize>,
    /// See [`Sampling::top_p`](crate::Sampling::top_p).
    pub top_p: Option<f32>,
    /// See [`Sampling::min_p`](crate::Sampling::min_p).
    pub min_p: Option<f32>,
    /// See [`Sampling::presence_penalty`](crate::Sampling::presence_penalty).
    pub presence_penalty: Option<f32>,
    /// See [`Sampling::repeat_penalty`](crate::Sampling::repeat_penalty).
    pub repeat_penalty: Option<f32>,
    /// The seed. Without one, one is drawn and reported.
    pub seed: Option<u64>,
    /// Strings that end a free answer. They never cut thinking or a constrained answer.
    pub stop: Vec<String>,
    /// Report each token's log probability, with this many of the likeliest tokens, up to 20.
    pub logprobs: Option<usize>,
    /// Feed forced tokens together, draft, and compute only the allowed logits. On by default; the answer is the same.
    pub shortcuts: bool,
    /// Show the schema to the model in the system prompt. On by default.
    pub schema_prompt: bool,
    /// What becomes of a constrained answer that reaches the token limit.
    pub on_limit: OnLimit,
    /// Give the model a way to decline inside the grammar.
    pub allow_refusal: bool,
    /// Hold the answer to its format while it is written. On by default; without it, the format is only checked.
    pub mask: bool,
    /// What the answer must satisfy beyond its format, in the order in which it is checked.
    pub rules: Vec<Rule>,
    /// How many more attempts may follow a rejected or cut answer, up to 100. Each is told the reason.
    pub retries: usize,
    /// Copied into the answer's record: a prompt's version, say, or the input's source.
    pub labels: BTreeMap<String, String>,
    /// The tools that the model may call.
    pub tools: Vec<Tool>,
    /// Whether it must call one.
    pub tool_choice: ToolChoice,
    /// Allow several calls in one turn. On by default.
    pub parallel_tool_calls: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            format: None,
            system: None,
            think: Think::Auto,
            think_budget: None,
            max_tokens: None,
            context: None,
            temperature: None,
            top_k: None,
            top_p: None,
            min_p: None,
            presence_penalty: None,
            repeat_penalty: None,
            seed: None,
            stop: Vec::new(),
            logprobs: None,
            shortcuts: true,
            schema_prompt: true,
            on_limit: OnLimit::Fail,
            allow_refusal: false,
            mask: true,
            rules: Vec::new(),
            retries: 0,
            labels: BTreeMap::new(),
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            parallel_tool_calls: true,
        }
    }
}

const MAX_LOGPROBS: usize = 20;
const MAX_RETRIES: usize = 100;
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;

impl Options {
    /// Refuses what is out of range for any model, so that a caller can find out before loading one.
    pub fn check(&self) -> crate::Result<()> {
        crate::Sampling::new(self, false)?;
        let fault = if self.max_tokens == Some(0) {
            "the token limit must be at least 1".to_owned()
        } else if self.context.is_some_and(|context| context < 2) {
            "the context must hold at least 2 tokens".to_owned()
        } else if self.logprobs.is_some_and(|top| top > MAX_LOGPROBS) {
            format!("log probabilities list at most {MAX_LOGPROBS} tokens")
        } else if self.stop.len() > MAX_STOPS || self.stop.iter().any(|s| !(1..=MAX_STOP_BYTES).contains(&s.len())) {
            format!("there may be up to {MAX_STOPS} stop strings, each of 1 to {MAX_STOP_BYTES} bytes")
        } else if self.allow_refusal && self.format.is_none() {
            "a refusal can be allowed only within a format; give a schema or another constraint".to_owned()
        } else if self.retries > MAX_RETRIES {
            format!("there may be up to {MAX_RETRIES} retries")
        } else if !self.mask && self.on_limit == OnLimit::Close {
            "an answer can be closed at the limit only under the mask; turn the mask on, or let it fail".to_owned()
        } else {
            return Ok(());
        };
        Err(crate::Error::Options(fault))
    }

    /// Pitfalls of the schema, and options that will have no effect.
    pub fn warnings(&self) -> Vec<String> {
        let schema = self.format.as_ref().and_then(Format::schema);
        let mut warnings = schema.map_or_else(Vec::new, |schema| schema.warnings().to_vec());
        let free = self.format.is_none();
        let pitfalls = [
            (!free && !self.stop.is_empty(), "stop strings have no effect on an answer that has a format"),
            (
                self.retries > 0 && free && self.rules.is_empty() && self.tools.is_empty(),
                "retries have no effect without a format or a rule",
            ),
            (free && self.on_limit == OnLimit::Close, "only an answer that has a format can be closed at the limit"),
            (free && !self.mask, "there is no mask to turn off without a format"),
            (
                !free && !self.mask && (schema.is_none() || !self.schema_prompt),
                "without the mask, only your prompt tells the model the format",
            ),
            (self.think == Think::On && self.leaves_no_thought(), "the token limits leave no room to think"),
        ];
        warnings.extend(pitfalls.into_iter().filter(|(applies, _)| *applies).map(|(_, warning)| warning.to_owned()));
        warnings
    }

    pub(crate) fn leaves_no_thought(&self) -> bool {
        self.think_budget == Some(0) || self.max_tokens == Some(1)
    }

    /// Fills what is unset from the parameters that came with a model in Ollama's store.
    pub(crate) fn or_defaults(mut self, defaults: &qwen_run_models::Defaults) -> Self {
        let number = |name: &str| defaults.options.get(name).and_then(serde_json::Value::as_f64).map(|n| n as f32);
        let count = |name: &str| defaults.options.get(name).and_then(serde_json::Value::as_u64);
        self.system = self.system.or_else(|| defaults.system.clone());
        self.temperature = self.temperature.or(number("temperature"));
        self.top_k = self.top_k.or(count("top_k").map(|k| k as usize));
        self.top_p = self.top_p.or(number("top_p"));
        self.min_p = self.min_p.or(number("min_p"));
        self.presence_penalty = self.presence_penalty.or(number("presence_penalty"));
        self.repeat_penalty = self.repeat_penalty.or(number("repeat_penalty"));
        self.seed = self.seed.or(count("seed"));
        self.max_tokens = self.max_tokens.or(count("num_predict").filter(|&n| n > 0).map(|n| n as usize));
        if self.stop.is_empty() && self.format.is_none() {
            let stops = defaults.options.get("stop").and_then(serde_json::Value::as_array).into_iter().flatten();
            self.stop = stops.filter_map(|stop| stop.as_str()).map(str::to_owned).collect();
        }
        self
    }
}
