//! A reply as it is written.

use std::sync::mpsc::{self, Receiver};

use crate::generate::{Generated, Update};
use crate::prepare::{Prepared, Terms};
use crate::verdict::{Verdict, judge};
use crate::{Answer, Cancel, Engine, Error, Result, Timings, TokenLogprob};

/// A piece of a reply. Text comes in whole characters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// More of the thought.
    Thinking(String),
    /// More of the answer. It is not yet checked: only `Done` says whether the answer can be used.
    Content(String),
    /// A token's log probability, when asked for, ahead of its text.
    Logprob(TokenLogprob),
    /// The whole reply, with its verdict and any tool calls. Nothing follows.
    Done(Box<Answer>),
}

/// The events of one reply, ending with [`Event::Done`] or an error. Dropping it cancels the request.
#[must_use = "dropping a stream cancels its request"]
pub struct Stream {
    engine: Engine,
    updates: Receiver<Update>,
    cancel: Cancel,
    /// Taken by the last event.
    terms: Option<Terms>,
}

impl Stream {
    pub(crate) fn start(engine: Engine, prepared: Prepared, streaming: bool, switch: Option<Cancel>) -> Result<Self> {
        let (caller, updates) = mpsc::channel();
        let cancel = Cancel::new();
        let cancels = switch.into_iter().chain([cancel.clone()]).collect();
        let (job, terms) = prepared.into_job(engine.loaded(), caller, streaming, cancels);
        engine.submit(job)?;
        Ok(Self { engine, updates, cancel, terms: Some(terms) })
    }

    /// Waits for the end, passing over the other events.
    pub fn answer(mut self) -> Result<Answer> {
        match self.by_ref().last().transpose()? {
            Some(Event::Done(answer)) => Ok(*answer),
            _ => Err(Error::Options("the stream has already given its answer".into())),
        }
    }

    fn conclude(&self, reply: Generated, terms: Terms) -> Answer {
        let info = self.engine.info();
        let Verdict { status, attempt, tool_calls, omitted, filled } = judge(&reply, &terms.formats);
        Answer {
            content: reply.content,
            thinking: reply.thinking,
            tool_calls,
            finish: reply.finish,
            model: info.name.clone(),
            model_file: info.file.display().to_string(),
            device: info.device.clone(),
            usage: reply.usage,
            timings: Timings { load_ms: info.load_time.as_secs_f64() * 1e3, ..reply.timings },
            sampling: terms.sampling,
            logprobs: terms.logprobs.then_some(reply.logprobs),
            status,
            attempts: status.map(|_| attempt.into_iter().collect()),
            omitted,
            filled,
            warnings: terms.warnings,
        }
    }
}

impl Iterator for Stream {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Result<Event>> {
        self.terms.as_ref()?;
        match self.updates.recv().unwrap_or_else(|_| Update::Done(Err(crate::engine::stopped()))) {
            Update::Event(event) => Some(Ok(event)),
            Update::Done(reply) => {
                let terms = self.terms.take()?;
                Some(reply.map(|reply| Event::Done(Box::new(self.conclude(reply, terms)))))
            }
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}
