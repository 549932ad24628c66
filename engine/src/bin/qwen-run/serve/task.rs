//! A request to generate, whichever API it came by.

use std::time::{Duration, Instant};

use axum::http::StatusCode;
use qwen_run::{
    Alternative, Answer, Engine, Error, Event, Finish, Message, Options, Part, Request, Role, Status, Stream, Think,
    TokenLogprob,
};
use serde_json::{Value, json};

use super::call::Call;
use super::fault::{Fault, Result};
use super::pool::{KeepAlive, Lease};
use super::settings::{self, Settings};

/// Truncation leaves the reply this many tokens, or a quarter of the context or the token limit if that is less.
const REPLY_ROOM: usize = 1024;

pub enum Prompt {
    Chat(Vec<Message>),
    Raw(String),
}

pub struct Task {
    /// As the request spelled it, which is how the reply names it.
    pub model: String,
    pub prompt: Prompt,
    pub options: Options,
    pub think: Option<Think>,
    pub keep_alive: Option<KeepAlive>,
    pub truncate: bool,
    pub warnings: Vec<String>,
}

impl Task {
    /// Reads what has one name in every API.
    pub fn read(settings: &Settings, prompt: Prompt) -> Result<Self> {
        let keep_alive = settings.get("keep_alive");
        let time = keep_alive.value.as_str().map_or_else(|| keep_alive.value.to_string(), str::to_owned);
        Ok(Self {
            model: settings.body.get("model").need()?,
            prompt,
            options: settings.common()?,
            think: settings::think(&settings.get("think"))?,
            keep_alive: (!keep_alive.is_absent())
                .then(|| time.parse().map_err(|why| keep_alive.fault(why)))
                .transpose()?,
            truncate: settings.get("truncate").flag()?,
            warnings: Vec::new(),
        })
    }

    /// Gets the model, and fits the request to it.
    pub fn bind(self, call: &Call) -> Result<Bound<'_>> {
        let Self { model, prompt, mut options, think, keep_alive, truncate, mut warnings } = self;
        let (server, start) = (&call.server, Instant::now());
        options.check()?;
        let located = server.catalog.find(&model)?;
        let stored = located.defaults.options.get("num_ctx").and_then(Value::as_u64).filter(|&tokens| tokens > 0);
        let lease = server.pool.lease(located, keep_alive, &call.cancel)?;
        let (engine, load_time) = (&lease.engine, start.elapsed());

        let caps = [options.context.or(stored.map(|tokens| tokens as usize)), server.context];
        options.context = Some(caps.into_iter().flatten().fold(engine.info().context, usize::min));
        options.think = think.unwrap_or(match server.defaults.options.think {
            Think::On if !engine.info().can_think => Think::Auto,
            default => default,
        });
        let (request, dropped) = match prompt {
            Prompt::Raw(text) => (engine.raw(text).options(options), 0),
            Prompt::Chat(messages) if truncate => call.prepare(|| Ok(fit(engine, &messages, &options)))?,
            Prompt::Chat(messages) => (engine.chat(messages).options(options), 0),
        };
        if dropped > 0 {
            warnings.push(format!(
                "the prompt was truncated: its {dropped} oldest messages were dropped to fit the context"
            ));
        }
        let notes = Notes { start, load_time, dropped, warnings };
        Ok(Bound { request: request.cancel_on(&call.cancel), lease, notes })
    }
}

/// The request with as few of its oldest turns dropped as leaves room to reply, and how many messages went. System
/// messages and the last turn of the user always stay, so it may still be too long, and will then be refused.
fn fit(engine: &Engine, messages: &[Message], options: &Options) -> (Request, usize) {
    let is_kept = |cut: usize, index: usize| index >= cut || messages[index].role == Role::System;
    let request = |cut: usize| {
        let kept = (0..messages.len()).filter(|&index| is_kept(cut, index));
        engine.chat(kept.map(|index| messages[index].clone())).options(options.clone())
    };
    let context = options.context.unwrap_or(engine.info().context);
    let longest = context - REPLY_ROOM.min(context / 4).min(options.max_tokens.unwrap_or(usize::MAX));
    let is_too_long = |&cut: &usize| !request(cut).render().is_ok_and(|prompt| prompt.tokens <= longest);
    let turns: Vec<usize> = (0..messages.len()).filter(|&index| messages[index].role == Role::User).collect();
    let cut = match turns.split_last() {
        Some((_, earlier)) if is_too_long(&0) => turns[earlier.partition_point(is_too_long)],
        _ => 0,
    };
    (request(cut), (0..messages.len()).filter(|&index| !is_kept(cut, index)).count())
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
pub struct Bound<'a> {
    pub request: Request,
    lease: Lease<'a>,
    pub notes: Notes,
}

impl<'a> Bound<'a> {
    /// Whatever is wrong with the request is refused here, while a status can still be sent.
    pub fn start(self, call: &Call) -> Result<Running<'a>> {
        let stream = call.prepare(|| self.request.stream().map_err(|error| failed(&self.lease, error)))?;
        Ok(Running { stream, lease: self.lease, notes: self.notes })
    }
}

fn failed(lease: &Lease, error: Error) -> Fault {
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
pub struct Piece {
    pub is_thinking: bool,
    pub text: String,
    pub logprobs: Vec<TokenLogprob>,
}

impl Running<'_> {
    /// Hands each piece to `write`. An answer that ended by itself and yet fails its format is a fault, so no client can
    /// take it for a success.
    pub fn finish(mut self, mut write: impl FnMut(Piece)) -> Result<Outcome> {
        let mut logprobs = Vec::new();
        let answer = loop {
            match self.stream.next().ok_or_else(Fault::internal)?.map_err(|error| failed(&self.lease, error))? {
                Event::Logprob(logprob) => logprobs.push(logprob),
                Event::Thinking(text) => {
                    write(Piece { is_thinking: true, text, logprobs: std::mem::take(&mut logprobs) })
                }
                Event::Content(text) => {
                    write(Piece { is_thinking: false, text, logprobs: std::mem::take(&mut logprobs) })
                }
                Event::Done(answer) => break *answer,
                _ => {}
            }
        };
        match answer.finish {
            Finish::Cancelled => Err(Fault::cancelled()),
            Finish::Stop if !answer.usable && answer.status != Some(Status::NeedsHumanReview) => {
                let reason = answer.attempts.iter().flatten().last().map_or("", |attempt| &attempt.reason);
                let message = format!("the answer failed its format: {reason}; try again, or loosen the schema");
                Err(Fault::new(StatusCode::UNPROCESSABLE_ENTITY, message).code("invalid_answer"))
            }
            _ => Ok(Outcome { answer, last_logprobs: logprobs, notes: self.notes }),
        }
    }
}

/// A reply that is valid, that is held for review, or that reached the token limit.
pub struct Outcome {
    pub answer: Answer,
    /// The tokens after the last piece.
    pub last_logprobs: Vec<TokenLogprob>,
    pub notes: Notes,
}

impl Outcome {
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
        let Answer { status, omitted, filled, warnings, .. } = &self.answer;
        if let Some(status) = status {
            reply["answer_status"] = json!(status);
        }
        if let Some(fault) = self.answer.fault().filter(|_| *status == Some(Status::NeedsHumanReview)) {
            reply["review_reason"] = fault.reason.as_str().into();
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
