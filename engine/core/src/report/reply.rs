//! What generation reports of a reply, apart from its text.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How many of the likeliest tokens at each position confidence searches for other spellings of a value.
pub(crate) const CONFIDENCE_ALTERNATIVES: usize = 8;

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finish {
    /// The model, the grammar or a stop string ended it.
    Stop,
    /// It reached the token limit or the end of the context.
    Length,
    /// It reached the limit or a loop, and the engine wrote its ending.
    Closed,
    /// It was cancelled.
    Cancelled,
    /// It repeated itself, and was stopped.
    Loop,
}

/// Text that a reply wrote over and over, until the engine, a limit or the format stopped it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Loop {
    /// Where in the reply it is.
    pub part: Part,
    /// The JSON pointer of the innermost value that holds it, in a JSON answer or a tool call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pointer: Option<String>,
    /// One round of it.
    pub text: String,
    /// How often that was written.
    pub repeats: usize,
}

/// Token and step counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// The whole prompt.
    pub prompt_tokens: usize,
    /// The part of it that came from the cache.
    pub cached_tokens: usize,
    /// The thought, without the tags and line breaks around it.
    pub thinking_tokens: usize,
    /// The answer and any tool calls, without the end of turn.
    pub answer_tokens: usize,
    /// Forward passes after the prompt.
    pub steps: usize,
}

impl Usage {
    pub(crate) fn add(&mut self, more: &Self) {
        self.prompt_tokens += more.prompt_tokens;
        self.cached_tokens += more.cached_tokens;
        self.thinking_tokens += more.thinking_tokens;
        self.answer_tokens += more.answer_tokens;
        self.steps += more.steps;
    }
}

/// Where the time went, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Timings {
    /// Loading the engine, which all its answers share.
    pub load_ms: f64,
    /// From the start of the prompt to the first logits.
    pub prompt_ms: f64,
    /// From there to the end.
    pub decode_ms: f64,
}

impl Timings {
    pub(crate) fn add(&mut self, more: &Self) {
        self.load_ms = more.load_ms;
        self.prompt_ms += more.prompt_ms;
        self.decode_ms += more.decode_ms;
    }

    pub(crate) fn new(prompt: Duration, decode: Duration) -> Self {
        Self { load_ms: 0.0, prompt_ms: prompt.as_secs_f64() * 1e3, decode_ms: decode.as_secs_f64() * 1e3 }
    }
}

/// Where a token of a reply belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// The thought.
    Thinking,
    /// The answer.
    Answer,
    /// A tool call.
    ToolCall,
    /// A tag or line break around a thought or a call.
    Marker,
}

/// A token of a reply. Its probabilities are the model's own: before the mask, the penalties and the temperature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TokenLogprob {
    /// The token's id.
    pub id: u32,
    /// Its text, with U+FFFD for a part of a character.
    pub token: String,
    /// Its true bytes.
    pub bytes: Vec<u8>,
    /// The natural logarithm of its probability.
    pub logprob: f32,
    /// The same for all the tokens that the mask allowed here, together.
    pub allowed_logprob: f32,
    /// Where it belongs.
    pub part: Part,
    /// The likeliest tokens here, best first.
    pub top: Vec<Alternative>,
}

impl TokenLogprob {
    /// With no more than the `top` likeliest tokens.
    pub(crate) fn shortened(mut self, top: usize) -> Self {
        self.top.truncate(top);
        self
    }
}

/// One of the likeliest tokens at a position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Alternative {
    /// The token's id.
    pub id: u32,
    /// Its text, with U+FFFD for a part of a character.
    pub token: String,
    /// Its true bytes.
    pub bytes: Vec<u8>,
    /// The natural logarithm of its probability.
    pub logprob: f32,
    /// Whether the mask allowed it.
    pub allowed: bool,
}
