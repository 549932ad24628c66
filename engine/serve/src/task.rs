//! A request to generate, whichever API it came by.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use qwen_run_core::options::Input;
use qwen_run_core::wire::{Demands, Groups, Params, Thinking};
use qwen_run_core::{Engine, Error, Event, Failure, Finish, Options, Request, Status, Stream, TokenLogprob};
use qwen_run_kernels::BLOCK_POSITIONS;
use serde_json::Value;

use super::api_error::{ApiError, OUT_OF_MEMORY, Result};
use super::completion::Completion;
use super::exchange::Exchange;
use super::pool::{KeepAlive, Lease};
use super::{room, tokens};

/// The most replies to one request.
const MAX_REPLIES: usize = 128;

/// What the model is to read. Tokens become text once the model is known.
pub enum Prompt {
    Text(Input),
    /// Of a raw prompt.
    Tokens(Vec<u32>),
    /// A message from the user after the conversation in Ollama's `context`.
    After(Vec<u32>, String),
}

pub struct Task {
    /// As the request spelled it, which is how the reply names it.
    pub model: String,
    pub prompts: Vec<Prompt>,
    /// How many replies each prompt gets.
    pub choices: usize,
    pub options: Options,
    pub thinking: Thinking,
    pub groups: Groups,
    pub keep_alive: Option<KeepAlive>,
    pub truncate: bool,
    pub warnings: Vec<String>,
}

impl Task {
    /// Reads what every API has. A route reads its own fields first, or they count as unknown.
    pub fn read(params: &Params, prompts: Vec<Prompt>) -> Result<Self> {
        let Demands { options, thinking, groups, mut warnings } = params.demands()?;
        let (model, keep_alive, truncate) =
            (params.body.get("model").need()?, KeepAlive::read(params)?, params.get("truncate").flag()?);
        warnings.extend(params.unknown()?.map(|names| format!("unknown options were ignored: {names}")));
        Ok(Self { model, prompts, choices: 1, options, thinking, groups, keep_alive, truncate, warnings })
    }

    /// The same, with `n` replies for each prompt.
    pub fn read_several(params: &Params, prompts: Vec<Prompt>) -> Result<Self> {
        let (field, best_of) = (params.get("n"), params.get("best_of"));
        let choices = field.count()?.unwrap_or(1);
        if !(1..=MAX_REPLIES).contains(&choices.saturating_mul(prompts.len())) {
            return Err(field
                .fault(format_args!("a request has from 1 to {MAX_REPLIES} replies, over all its prompts"))
                .into());
        }
        best_of.only(choices as f64).or_else(|_| best_of.only(1.0))?;
        Ok(Self { choices, ..Self::read(params, prompts)? })
    }

    /// Gets the model, and fits the request to it.
    pub fn bind(self, exchange: &Exchange) -> Result<Leased<'_>> {
        let Self { model, prompts, choices, mut options, thinking, keep_alive, truncate, mut warnings, .. } = self;
        let (server, start) = (&exchange.server, Instant::now());
        options.check()?;
        let located = server.catalog.find(&model)?;
        let stored = located.defaults.options.get("num_ctx").and_then(Value::as_u64).filter(|&tokens| tokens > 0);
        let lease = exchange.lease(located, keep_alive)?;
        let (engine, load_time) = (&lease.engine, start.elapsed());

        let caps = [options.context.or(stored.map(|tokens| tokens as usize)), server.context];
        options.context = Some(caps.into_iter().flatten().fold(engine.info().context, usize::min));
        options.think = thinking.resolve(server.defaults.options.think, engine.info(), &mut warnings);

        let (mut requests, mut dropped) = (Vec::new(), 0);
        for prompt in prompts {
            let (input, options) = resolve(prompt, engine, &options)?;
            let mut request = engine.prompt(input).options(options).cancel_on(&exchange.cancel);
            if truncate {
                (request, dropped) = exchange.prepare(|| Ok(request.truncate_history()))?;
            }
            requests.push(request);
        }
        if dropped > 0 {
            warnings.push(format!(
                "the prompt was truncated: its {dropped} oldest messages were dropped to fit the context"
            ));
        }
        let notes = Notes { start, load_time, dropped, warnings };
        Ok(Leased { requests, choices, shows_thought: thinking.is_shown, exchange, lease, notes })
    }
}

fn resolve(prompt: Prompt, engine: &Engine, options: &Options) -> Result<(Input, Options)> {
    let mut options = options.clone();
    let input = match prompt {
        Prompt::Text(input) => input,
        Prompt::Tokens(ids) => Input::Raw(tokens::text(engine, &ids)?),
        Prompt::After(context, text) => {
            let (system, messages) = tokens::conversation(engine, &context, text)?;
            options.system = options.system.or(system);
            Input::Chat(messages)
        }
    };
    Ok((input, options))
}

/// What the server has to add to an answer.
#[derive(Clone)]
pub struct Notes {
    pub start: Instant,
    /// The wait for the model.
    pub load_time: Duration,
    pub dropped: usize,
    pub warnings: Vec<String>,
}

/// A task whose model is in memory.
pub struct Leased<'a> {
    /// One for each prompt, of which there is at least one.
    pub requests: Vec<Request>,
    choices: usize,
    shows_thought: bool,
    exchange: &'a Exchange,
    lease: Lease<'a>,
    notes: Notes,
}

impl<'a> Leased<'a> {
    /// Starts every reply, so that they share steps. Whatever is wrong with the request is refused here, while a status
    /// can still be sent.
    pub fn start(self) -> Result<Running<'a>> {
        let mut streams = VecDeque::new();
        for request in self.requests.iter().flat_map(|request| request.variations(self.choices)) {
            streams.push_back(
                self.exchange
                    .prepare(|| request.stream().map_err(|error| failed(self.exchange, &self.lease, error)))?,
            );
        }
        Ok(Running { streams, task: self })
    }
}

pub fn failed(exchange: &Exchange, lease: &Lease, error: Error) -> ApiError {
    let again =
        || ApiError::unavailable(OUT_OF_MEMORY, format_args!("{error}. Some will be free shortly, so try again"));
    match error {
        Error::Device(_) => lease.discard(),
        Error::TooLarge { needed, available, .. } if needed <= available + room::lent(&exchange.server) => {
            return again();
        }
        Error::TooLarge { .. } | Error::OutOfMemory(_) if lease.relieve() => return again(),
        _ => {}
    }
    error.into()
}

pub struct Running<'a> {
    streams: VecDeque<Stream>,
    pub task: Leased<'a>,
}

/// Text as it is written, with the tokens since the last piece.
pub struct Delta {
    pub is_thinking: bool,
    pub text: String,
    pub logprobs: Vec<TokenLogprob>,
}

impl Running<'_> {
    /// How many replies are still to be taken.
    pub fn left(&self) -> usize {
        self.streams.len()
    }

    /// Hands each piece of the next reply to `write`. An answer that ended by itself and yet fails its format is a fault,
    /// so no client can take it for a success.
    pub fn finish(&mut self, mut write: impl FnMut(Delta)) -> Result<Completion> {
        let Leased { lease, exchange, notes, shows_thought, .. } = &self.task;
        let (mut stream, mut logprobs) = (self.streams.pop_front().ok_or_else(ApiError::internal)?, Vec::new());
        let mut answer = loop {
            let (is_thinking, text) =
                match stream.next().ok_or_else(ApiError::internal)?.map_err(|error| failed(exchange, lease, error))? {
                    Event::Thinking(text) if *shows_thought => (true, text),
                    Event::Content(text) => (false, text),
                    Event::Done(answer) => break *answer,
                    Event::Logprob(logprob) => {
                        logprobs.push(logprob);
                        continue;
                    }
                    _ => continue,
                };
            write(Delta { is_thinking, text, logprobs: std::mem::take(&mut logprobs) });
        };
        // An exact count would let a client guess another's prompt token by token.
        answer.usage.cached_tokens -= answer.usage.cached_tokens % BLOCK_POSITIONS;
        exchange.record.add(&answer);
        if !shows_thought {
            answer.thinking.clear();
        }
        match answer.finish {
            Finish::Cancelled => Err(ApiError::cancelled()),
            // Clients pass over the fields that they do not know, so only an error keeps them from using the answer.
            _ if answer.status == Some(Status::NeedsHumanReview) => {
                Err(Completion { answer, last_logprobs: logprobs, notes: notes.clone() }.held())
            }
            Finish::Stop if !answer.usable => {
                let fault = answer.fault().ok_or_else(ApiError::internal)?;
                let message = match fault.failure {
                    Failure::Source => format!("the answer is not grounded: {}", fault.reason),
                    _ => format!("the answer failed its format: {}; try again, or loosen the schema", fault.reason),
                };
                Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, message).code("invalid_answer"))
            }
            _ => Ok(Completion { answer, last_logprobs: logprobs, notes: notes.clone() }),
        }
    }
}
