//! A finished reply, and the parts of it that several APIs write alike.

use std::hash::{BuildHasher, RandomState};

use axum::http::StatusCode;
use qwen_run_core::options::declaration::to_json;
use qwen_run_core::{Alternative, Answer, Finish, Part, TokenLogprob};
use serde_json::{Value, json};

use super::api_error::ApiError;
use super::task::Notes;

/// A reply that is valid, that is held for review, or that reached the token limit or a loop.
pub struct Completion {
    pub answer: Answer,
    /// The tokens after the last piece.
    pub last_logprobs: Vec<TokenLogprob>,
    pub notes: Notes,
}

impl Completion {
    pub fn is_cut(&self) -> bool {
        self.answer.finish != Finish::Stop
    }

    /// Thinking and answer together.
    pub fn reply_tokens(&self) -> usize {
        self.answer.usage.thinking_tokens + self.answer.usage.answer_tokens
    }

    pub fn logprobs(&self) -> &[TokenLogprob] {
        self.answer.logprobs.as_deref().unwrap_or_default()
    }

    /// The error for an answer that is held for review, which has the answer and all that is known of it.
    pub fn held(&self) -> ApiError {
        let Answer { content, tool_calls, .. } = &self.answer;
        let reason = self.answer.fault().map_or("", |fault| &fault.reason);
        let mut details = json!({ "review_reason": reason, "content": content });
        if !tool_calls.is_empty() {
            details["tool_calls"] = to_json(tool_calls);
        }
        self.annotate(&mut details);
        let error = ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, format!("the answer needs human review: {reason}"));
        ApiError { details: Some(Box::new(details)), ..error.code("needs_human_review") }
    }

    /// Adds this server's own fields to the last object of a reply.
    pub fn annotate(&self, reply: &mut Value) {
        let Answer { status, omitted, filled, warnings, sources, confidence, loops, doubts, .. } = &self.answer;
        if let Some(status) = status {
            reply["answer_status"] = json!(status);
        }
        let (loops, doubts) = (Some(loops).filter(|it| !it.is_empty()), Some(doubts).filter(|it| !it.is_empty()));
        let findings = [
            ("doubts", to_json(&doubts)),
            ("sources", to_json(sources)),
            ("confidence", to_json(confidence)),
            ("loops", to_json(&loops)),
        ];
        for (name, value) in findings.into_iter().filter(|(_, value)| !value.is_null()) {
            reply[name] = value;
        }
        if self.notes.dropped > 0 {
            reply["dropped_messages"] = self.notes.dropped.into();
        }
        let warnings = [self.notes.warnings.as_slice(), warnings].concat();
        for (name, list) in
            [("omitted", omitted.as_deref().unwrap_or_default()), ("filled", filled), ("warnings", &warnings)]
        {
            if !list.is_empty() {
                reply[name] = list.into();
            }
        }
    }
}

/// Log probabilities in the shape that both APIs have.
pub fn logprobs_json<'a>(tokens: impl IntoIterator<Item = &'a TokenLogprob>) -> Vec<Value> {
    /// JSON has no infinity. This is what OpenAI writes in its place.
    const IMPOSSIBLE: f32 = -9999.0;
    let entry = |token: &str, bytes: &[u8], logprob: f32| json!({ "token": token, "logprob": logprob.max(IMPOSSIBLE), "bytes": bytes });
    let with_top = |chosen: &TokenLogprob| {
        let mut value = entry(&chosen.token, &chosen.bytes, chosen.logprob);
        value["top_logprobs"] =
            chosen.top.iter().map(|Alternative { token, bytes, logprob, .. }| entry(token, bytes, *logprob)).collect();
        value
    };
    tokens.into_iter().map(with_top).collect()
}

/// The same for the answer's tokens alone, which is what OpenAI's APIs list.
pub fn content_logprobs_json(tokens: &[TokenLogprob]) -> Vec<Value> {
    logprobs_json(tokens.iter().filter(|token| token.part == Part::Answer))
}

/// A fresh id, such as `call_` and 24 digits in hexadecimal. It cannot be guessed, as a stored response is read by its id.
pub fn new_id(prefix: &str) -> String {
    let keyed = RandomState::new();
    format!("{prefix}{:016x}{:08x}", keyed.hash_one(0), keyed.hash_one(1) as u32)
}
