//! What a request gives back. An [`Answer`] serializes as the command's report.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::generate::Generated;
use crate::prepare::Terms;
use crate::{Attempt, Check, Field, FormatId, ModelInfo, Options, Sampling, Status, ToolCall};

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
    /// Whether it may be handed on. With a format or rules, this means that it satisfies them.
    pub usable: bool,
    /// The model's name.
    pub model: String,
    /// See [`ModelInfo::digest`].
    pub model_digest: String,
    /// The file that the name resolved to.
    pub model_file: String,
    /// The id of the device that ran it.
    pub device: String,
    /// When it was finished, in UTC, as RFC 3339 writes it.
    pub created_at: String,
    /// Token and step counts, over all attempts.
    pub usage: Usage,
    /// Where the time went, over all attempts.
    pub timings: Timings,
    /// The settings that repeat it.
    pub sampling: Sampling,
    /// Every token of the reply but the end of turn, when asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logprobs: Option<Vec<TokenLogprob>>,
    /// How sure the model was of each value, by JSON pointer, for a finished answer with a format and `logprobs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fields: Option<BTreeMap<String, Field>>,
    /// The verdict, for an answer that has a format or rules, or calls a tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    /// What went wrong on the way, alongside a status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<Vec<Attempt>>,
    /// The checks that were made on the final attempt, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    /// The schema, or other format, that it was held to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<FormatId>,
    /// The request's [`Options::labels`].
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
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
    /// The record of `reply` before any check. It takes the thought and the log probabilities out of it.
    pub(crate) fn unjudged(reply: &mut Generated, terms: &Terms, model: &ModelInfo, options: &Options) -> Self {
        Self {
            content: reply.content.clone(),
            thinking: std::mem::take(&mut reply.thinking),
            tool_calls: Vec::new(),
            finish: reply.finish,
            usable: reply.finish != Finish::Cancelled,
            model: model.name.clone(),
            model_digest: model.digest.clone(),
            model_file: model.file.display().to_string(),
            device: model.device.clone(),
            created_at: humantime::format_rfc3339_millis(SystemTime::now().max(UNIX_EPOCH)).to_string(),
            usage: reply.usage,
            timings: Timings { load_ms: model.load_time.as_secs_f64() * 1e3, ..reply.timings },
            sampling: terms.sampling,
            logprobs: terms.logprobs.then(|| std::mem::take(&mut reply.logprobs)),
            fields: None,
            status: None,
            attempts: None,
            checks: Vec::new(),
            schema: options.format.as_ref().map(FormatId::of),
            labels: options.labels.clone(),
            omitted: None,
            filled: Vec::new(),
            warnings: terms.warnings.clone(),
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
