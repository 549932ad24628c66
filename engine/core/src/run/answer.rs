//! Begins the record of a finished reply.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use super::prepare::Resolved;
use crate::generate::Generated;
use crate::model::ModelInfo;
use crate::options::Options;
use crate::report::{Answer, Finish, FormatId, Part, Timings, describe_loop};

impl Answer {
    /// The record of `reply` before any check.
    pub(super) fn unjudged(reply: &Generated, resolved: &Resolved, model: &ModelInfo, options: &Options) -> Self {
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
            before_learning: None,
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
