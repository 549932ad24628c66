//! What a request gives back. An [`Answer`] serializes as the command's report.

use std::collections::BTreeMap;

use qwen_run_format::doubt::quoted;
use qwen_run_format::pointer::place;
use qwen_run_format::{Doubt, Span};
use qwen_run_learn::FirstAnswer;
use qwen_run_models::ToolCall;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Attempt, Check, Finish, FormatId, Loop, Part, Sampling, Status, Timings, TokenLogprob, Usage};

/// A reply, and whether it can be used.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// The answer alone.
    pub content: String,
    /// What the model thought first, without its tags.
    pub thinking: String,
    /// The tools that it called.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// Why it ended.
    pub finish: Finish,
    /// The stop string that ended it, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<String>,
    /// Whether it may be handed on. With a format or rules, this means that it satisfies them, and that no doubt holds it.
    pub usable: bool,
    /// The model's name.
    pub model: String,
    /// See [`ModelInfo::digest`](crate::ModelInfo::digest).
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
    /// Where each grounded value stands in the source, by JSON pointer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sources: Option<BTreeMap<String, Span>>,
    /// From 0 to 1 for each value by JSON pointer, when asked for. Wrong values tend to have lower ones. For a field
    /// that was [learned](crate::Options::learned), it is the probability of being right.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confidence: Option<BTreeMap<String, f32>>,
    /// With `confidence`, each value's probability among those that the mask allows.
    #[serde(skip)]
    pub(crate) shares: BTreeMap<String, f32>,
    /// What the model itself answered, where something was [learned](crate::Options::learned).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_learning: Option<FirstAnswer>,
    /// For a choice with confidence, the share of the model's probability that each choice has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choices: Option<BTreeMap<String, f32>>,
    /// In how many parts the text was read, if it was [split](crate::Options::split).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parts: Option<usize>,
    /// The other values that those parts gave, by JSON pointer, the likeliest first.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub conflicts: BTreeMap<String, Vec<Conflict>>,
    /// Where the final attempt repeated itself until it was stopped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loops: Vec<Loop>,
    /// The verdict, for an answer that has a format or rules, or calls a tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    /// What the engine knows to be suspect in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<Doubt>,
    /// What went wrong on the way, alongside a status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<Vec<Attempt>>,
    /// The checks that were made on the final attempt, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    /// The schema, or other format, that it was held to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<FormatId>,
    /// The request's [`Options::labels`](crate::Options::labels).
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// JSON pointers of the schema's optional fields that were left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub omitted: Option<Vec<String>>,
    /// JSON pointers of the values that the engine wrote or cut short to close the answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub filled: Vec<String>,
    /// Pitfalls of the schema, and options that had no effect.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Answer {
    /// What the model itself answered.
    #[doc(hidden)]
    pub fn first(&self) -> FirstAnswer {
        let own =
            || FirstAnswer::new(self.content.clone(), self.confidence.clone().unwrap_or_default(), self.doubts.clone());
        self.before_learning.clone().unwrap_or_else(own)
    }
}

/// A value that one part of a text gave, where another part's was taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Conflict {
    /// The value that was not taken.
    pub value: Value,
    /// The model's confidence in it.
    pub confidence: f32,
    /// Where it stands in the whole text, if it is grounded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Span>,
}

/// How sure the model was of one value, and how far the mask pushed it. Each number is from 0 to 1, before the
/// penalties and the temperature, and `probability = masked_probability * (1 - removed)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Field {
    /// The model's own probability of the value's tokens.
    pub probability: f32,
    /// Their probability among the tokens that the mask allowed.
    pub masked_probability: f32,
    /// The probability that the model would have left the format somewhere in the value. Near 1, it was forced.
    pub removed: f32,
}

pub(crate) fn describe_loop(Loop { part, pointer, text, repeats }: &Loop) -> String {
    let part = match part {
        Part::Thinking => "thought",
        Part::ToolCall => "tool call",
        Part::Answer | Part::Marker => "answer",
    };
    let at = pointer.as_ref().map_or_else(String::new, |pointer| format!(" at {}", place(pointer)));
    format!("the {part} was caught in a loop{at}, writing {} {repeats} times", quoted(text))
}
