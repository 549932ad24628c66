//! What a request gives back. An [`Answer`] serializes as the command's report.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use qwen_run_format::doubt::quoted;
use qwen_run_format::pointer::place;
use qwen_run_format::{Doubt, Span};
use serde::Serialize;

use crate::generate::{Finish, Generated, Loop, Part, Timings, TokenLogprob, Usage};
use crate::prepare::Resolved;
use crate::{Attempt, Check, Conflict, Field, FormatId, ModelInfo, Options, Sampling, Status, ToolCall};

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
    /// The stop string that ended it, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<String>,
    /// Whether it may be handed on. With a format or rules, this means that it satisfies them, and that no doubt holds it.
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
    /// Where each grounded value stands in the source, by JSON pointer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sources: Option<BTreeMap<String, Span>>,
    /// From 0 to 1 for each value by JSON pointer, when asked for. Wrong values tend to have lower ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confidence: Option<BTreeMap<String, f32>>,
    /// With `confidence`, each value's probability among those that the mask allows.
    #[serde(skip)]
    pub(crate) shares: BTreeMap<String, f32>,
    /// For a choice with confidence, the share of the model's probability that each choice has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choices: Option<BTreeMap<String, f32>>,
    /// In how many parts the text was read, if it was [split](Options::split).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parts: Option<usize>,
    /// The other values that those parts gave, by JSON pointer, the likeliest first.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub conflicts: BTreeMap<String, Vec<Conflict>>,
    /// Where the final attempt repeated itself until it was stopped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub loops: Vec<Loop>,
    /// The verdict, for an answer that has a format or rules, or calls a tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    /// What the engine knows to be suspect in it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<Doubt>,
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
    /// The record of `reply` before any check.
    pub(crate) fn unjudged(reply: &Generated, resolved: &Resolved, model: &ModelInfo, options: &Options) -> Self {
        let thought_loops = reply.loops.iter().filter(|it| it.part == Part::Thinking);
        Self {
            content: reply.content.clone(),
            thinking: reply.thinking.clone(),
            tool_calls: Vec::new(),
            finish: reply.finish,
            stop: reply.stop.clone(),
            usable: reply.finish != Finish::Cancelled,
            model: model.name.clone(),
            model_digest: model.digest.clone(),
            model_file: model.file.display().to_string(),
            device: model.device.clone(),
            created_at: humantime::format_rfc3339_millis(SystemTime::now().max(UNIX_EPOCH)).to_string(),
            usage: reply.usage,
            timings: Timings { load_ms: model.load_time.as_secs_f64() * 1e3, ..reply.timings },
            sampling: resolved.sampling,
            logprobs: options
                .logprobs
                .map(|top| reply.logprobs.iter().map(|token| token.clone().shortened(top)).collect()),
            fields: None,
            sources: None,
            confidence: None,
            shares: BTreeMap::new(),
            choices: None,
            parts: None,
            conflicts: BTreeMap::new(),
            loops: reply.loops.clone(),
            status: None,
            doubts: options.doubts.clone(),
            attempts: None,
            checks: Vec::new(),
            schema: options.format.as_ref().map(FormatId::of),
            labels: options.labels.clone(),
            omitted: None,
            filled: Vec::new(),
            warnings: resolved.warnings.iter().cloned().chain(thought_loops.map(describe_loop)).collect(),
        }
    }
}

pub(super) fn describe_loop(Loop { part, pointer, text, repeats }: &Loop) -> String {
    let part = match part {
        Part::Thinking => "thought",
        Part::ToolCall => "tool call",
        Part::Answer | Part::Marker => "answer",
    };
    let at = pointer.as_ref().map_or_else(String::new, |pointer| format!(" at {}", place(pointer)));
    format!("the {part} was caught in a loop{at}, writing {} {repeats} times", quoted(text))
}
