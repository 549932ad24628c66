//! What a request gives back. An [`Answer`] serializes as the command's report.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Sampling, ToolCall};

/// A reply, and whether it can be used.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Answer {
    /// The answer alone.
    pub content: String,
    /// What the model thought first, without its tags.
    pub thinking: String,
    /// The tools that it called.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// Why it ended.
    pub finish: Finish,
    /// The model's name.
    pub model: String,
    /// The file that the name resolved to.
    pub model_file: String,
    /// The id of the device that ran it.
    pub device: String,
    /// Token and step counts.
    pub usage: Usage,
    /// Where the time went.
    pub timings: Timings,
    /// The settings that repeat it.
    pub sampling: Sampling,
    /// Every token of the reply but the end of turn, when asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logprobs: Option<Vec<TokenLogprob>>,
    /// The verdict, for an answer that has a format or calls a tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    /// What went wrong on the way, alongside a status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<Vec<Attempt>>,
    /// JSON pointers of the schema's optional fields that were left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub omitted: Option<Vec<String>>,
    /// JSON pointers of the values that the engine wrote or cut short to close the answer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filled: Vec<String>,
    /// Pitfalls of the schema, and options that had no effect.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Answer {
    /// Whether it may be handed on. With a format, this means that it satisfies the format.
    pub fn is_usable(&self) -> bool {
        match self.status {
            Some(status) => matches!(status, Status::Valid | Status::Repaired | Status::RetriedValid),
            None => self.finish != Finish::Cancelled,
        }
    }
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finish {
    /// The model, the grammar or a stop string ended it.
    Stop,
    /// It reached the token limit or the end of the context.
    Length,
    /// It reached the limit, and the engine wrote its ending.
    Closed,
    /// It was cancelled.
    Cancelled,
}

/// The verdict on an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It passed every check as the model wrote it.
    Valid,
    /// It passed every check after a repair by the engine.
    Repaired,
    /// It passed every check on a later attempt.
    RetriedValid,
    /// A rule wants a person to look at it.
    NeedsHumanReview,
    /// It failed a check.
    Rejected,
    /// The model declined.
    Refusal,
    /// It was cut short.
    Incomplete,
}

/// A fault in one attempt, and what was done about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attempt {
    /// The sort of fault.
    pub failure: Failure,
    /// What was done.
    pub action: Action,
    /// The fault in words.
    pub reason: String,
}

/// The sort of fault in an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Failure {
    /// It does not parse.
    Parse,
    /// It breaks the schema.
    Schema,
    /// The model declined.
    Refusal,
    /// It was cut short.
    Incomplete,
}

/// What was done about a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// The engine mended the answer.
    Repair,
    /// Nothing more was tried.
    Stop,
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
