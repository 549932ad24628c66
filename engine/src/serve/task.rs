//! A request to generate, whichever API it came by.

use std::time::{Duration, Instant};

use crate::prompt::Input;
use crate::request::to_json;
use crate::{
    Alternative, Answer, Error, Event, Failure, Finish, Options, Part, Request, Status, Stream, Think, TokenLogprob,
};
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::error::{ApiError, Result};
use super::exchange::Exchange;
use super::params::{self, Params};
use super::pool::{KeepAlive, Lease};

pub struct Task {
    /// As the request spelled it, which is how the reply names it.
    pub model: String,
    pub prompt: Input,
    pub options: Options,
    pub think: Option<Think>,
    pub keep_alive: Option<KeepAlive>,
    pub truncate: bool,
    pub warnings: Vec<String>,
}

impl Task {
    /// Reads what has one name in every API.
    pub fn read(params: &Params, prompt: Input) -> Result<Self> {
        Ok(Self {
            model: params.body.get("model").need()?,
            prompt,
            options: params.common()?,
            think: params::think(&params.get("think"))?,
            keep_alive: params.keep_alive()?,
            truncate: params.get("truncate").flag()?,
            warnings: Vec::new(),
        })
    }

    /// Gets the model, and fits the request to it.
    pub fn bind(self, exchange: &Exchange) -> Result<Leased<'_>> {
        let Self { model, prompt, mut options, think, keep_alive, truncate, mut warnings } = self;
        let (server, start) = (&exchange.server, Instant::now());
        options.check()?;
        let located = server.catalog.find(&model)?;
        let stored = located.defaults.options.get("num_ctx").and_then(Value::as_u64).filter(|&tokens| tokens > 0);
        let lease = server.pool.lease(located, keep_alive, &exchange.cancel)?;
        let (engine, load_time) = (&lease.engine, start.elapsed());

        let caps = [options.context.or(stored.map(|tokens| tokens as usize)), server.context];
        options.context = Some(caps.into_iter().flatten().fold(engine.info().context, usize::min));
        options.think = think.unwrap_or(match server.defaults.options.think {
            Think::On | Think::WhenUnsure if !engine.info().can_think => Think::Auto,
            default => default,
        });
        let request = Request::new(engine.clone(), prompt).options(options);
        let (request, dropped) =
            if truncate { exchange.prepare(|| Ok(request.truncate_history()))? } else { (request, 0) };
        if dropped > 0 {
            warnings.push(format!(
                "the prompt was truncated: its {dropped} oldest messages were dropped to fit the context"
            ));
        }
        let notes = Notes { start, load_time, dropped, warnings };
        Ok(Leased { request: request.cancel_on(&exchange.cancel), lease, notes })
    }
}

/// What the server has to add to an answer.
pub struct Notes {
    pub start: Instant,
    /// The wait for the model.
    pub load_time: Duration,
    dropped: usize,
    warnings: Vec<String>,
}

/// A request whose model is in memory.
pub struct Leased<'a> {
    pub request: Request,
    lease: Lease<'a>,
    pub notes: Notes,
}

impl<'a> Leased<'a> {
    /// Whatever is wrong with the request is refused here, while a status can still be sent.
    pub fn start(self, exchange: &Exchange) -> Result<Running<'a>> {
        let stream = exchange.prepare(|| self.request.stream().map_err(|error| failed(&self.lease, error)))?;
        Ok(Running { stream, lease: self.lease, notes: self.notes })
    }
}

pub fn failed(lease: &Lease, error: Error) -> ApiError {
    if matches!(error, Error::Device(_)) {
        lease.discard();
    }
    error.into()
}

pub struct Running<'a> {
    stream: Stream,
    lease: Lease<'a>,
    notes: Notes,
}

/// Text as it is written, with the tokens since the last piece.
pub struct Delta {
    pub is_thinking: bool,
    pub text: String,
    pub logprobs: Vec<TokenLogprob>,
}

impl Running<'_> {
    /// Hands each piece to `write`. An answer that ended by itself and yet fails its format is a fault, so no client can
    /// take it for a success.
    pub fn finish(mut self, mut write: impl FnMut(Delta)) -> Result<Completion> {
        let mut logprobs = Vec::new();
        let answer = loop {
            match self.stream.next().ok_or_else(ApiError::internal)?.map_err(|error| failed(&self.lease, error))? {
                Event::Logprob(logprob) => logprobs.push(logprob),
                Event::Thinking(text) => {
                    write(Delta { is_thinking: true, text, logprobs: std::mem::take(&mut logprobs) })
                }
                Event::Content(text) => {
                    write(Delta { is_thinking: false, text, logprobs: std::mem::take(&mut logprobs) })
                }
                Event::Done(answer) => break *answer,
                _ => {}
            }
        };
        match answer.finish {
            Finish::Cancelled => Err(ApiError::cancelled()),
            Finish::Stop if !answer.usable && answer.status != Some(Status::NeedsHumanReview) => {
                let fault = answer.fault().ok_or_else(ApiError::internal)?;
                let message = match fault.failure {
                    Failure::Source => format!("the answer is not grounded: {}", fault.reason),
                    _ => format!("the answer failed its format: {}; try again, or loosen the schema", fault.reason),
                };
                Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, message).code("invalid_answer"))
            }
            _ => Ok(Completion { answer, last_logprobs: logprobs, notes: self.notes }),
        }
    }
}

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

    /// Adds this server's own fields to the last object of a reply.
    pub fn annotate(&self, reply: &mut Value) {
        let Answer { status, omitted, filled, warnings, sources, confidence, loops, .. } = &self.answer;
        if let Some(status) = status {
            reply["answer_status"] = json!(status);
        }
        if let Some(fault) = self.answer.fault().filter(|_| *status == Some(Status::NeedsHumanReview)) {
            reply["review_reason"] = fault.reason.as_str().into();
        }
        let loops = Some(loops).filter(|loops| !loops.is_empty());
        let findings = [("sources", to_json(sources)), ("confidence", to_json(confidence)), ("loops", to_json(&loops))];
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

/// A fresh id, such as `call_` and 24 letters and digits.
pub fn new_id(prefix: &str) -> String {
    prefix.chars().chain(std::iter::repeat_with(fastrand::alphanumeric).take(24)).collect()
}
