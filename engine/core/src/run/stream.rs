//! A reply as it is written, over as many attempts as it takes.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver};

use qwen_run_format::Format;
use qwen_run_format::schema::Steady;

use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::generate::{Generated, Update};
use crate::options::Think;
use crate::outcome::Judge;
use crate::report::{Answer, Attempt, TokenLogprob};
use crate::run::Request;
use crate::run::prepare::{Prepared, Resolved};
use crate::run::retry::Retries;
use crate::run::split::Split;

/// A piece of a reply. Text comes in whole characters.
///
/// With rules, retries, grounding or [`Think::WhenUnsure`], or without the mask, `Content` and `Logprob` are held back
/// until the answer is final, as it is for a text that is read in parts. So is the content from an optional
/// key that has no value. So the pieces of content always add up to [`Answer::content`].
///
/// It serializes as `{"type": "content", "value": "…"}`.
#[derive(Clone, Debug, serde::Serialize)]
#[serde(tag = "type", content = "value", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// More of the thought.
    Thinking(String),
    /// More of the answer. Only `Done` says whether the answer can be used.
    Content(String),
    /// A token's log probability, when asked for, ahead of its text.
    Logprob(TokenLogprob),
    /// An attempt failed like this, and another begins.
    Retry(Attempt),
    /// The whole reply, with its verdict and any tool calls. Nothing follows.
    Done(Box<Answer>),
}

/// The events of one reply, ending with [`Event::Done`] or an error. Dropping it cancels the request.
#[must_use = "dropping a stream cancels its request"]
pub struct Stream {
    /// Its seed is set, so that retries can count on from it.
    request: Request,
    streaming: bool,
    on_drop: Cancel,
    /// The attempt that is being written, until the last has ended.
    running: Option<(Receiver<Update>, Resolved)>,
    /// The parts that are to be read in place of any attempt.
    split: Option<Box<Split>>,
    retries: Retries,
    /// For an answer that has a schema.
    steady: Option<Steady>,
    /// Events that are due before any update.
    ready: VecDeque<Event>,
}

impl Stream {
    pub(crate) fn start(request: &Request, streaming: bool) -> Result<Self> {
        let read = request.with_image_texts()?;
        let request = read.as_ref().unwrap_or(request);
        let guided = request.with_guess()?;
        let request = guided.as_ref().unwrap_or(request);
        let split = if request.options.split { Split::plan(request)?.map(Box::new) } else { None };
        let (on_drop, running, retries, ready) = Default::default();
        let steady = request.options.format.as_ref().and_then(Format::schema).cloned().map(Steady::new);
        let mut stream = Self { request: request.clone(), streaming, on_drop, running, split, retries, steady, ready };
        if stream.split.is_none() {
            let prepared = request.prepare()?;
            stream.request.options.seed = Some(prepared.resolved.sampling.seed);
            stream.submit(prepared)?;
        }
        Ok(stream)
    }

    /// Waits for the end, passing over the other events.
    pub fn answer(mut self) -> Result<Answer> {
        match self.by_ref().last().transpose()? {
            Some(Event::Done(answer)) => Ok(*answer),
            _ => Err(Error::Options("the stream has already given its answer".into())),
        }
    }

    fn submit(&mut self, prepared: Prepared) -> Result<()> {
        let Request { engine, cancel, .. } = &self.request;
        let (caller, updates) = mpsc::channel();
        let cancels = cancel.iter().chain([&self.on_drop]).cloned().collect();
        let (job, resolved) = prepared.into_job(engine.loaded(), caller, self.streaming, cancels)?;
        engine.submit(job)?;
        self.running = Some((updates, resolved));
        Ok(())
    }

    /// Whether what the model writes may yet be replaced.
    fn holds_back(&self) -> bool {
        let options = &self.request.options;
        let can_fail = options.format.is_some() || !options.tools.is_empty();
        let tries_again = options.retries > 0 || options.think == Think::WhenUnsure;
        options.has_rules() || options.grounds() || !options.mask || (tries_again && can_fail)
    }

    /// Judges an attempt, and begins another or ends the stream.
    fn conclude(&mut self, reply: &Generated, resolved: Resolved) -> Result<()> {
        let Request { engine, input, options, cancel } = &self.request;
        let mut answer = Answer::unjudged(reply, &resolved, engine.info(), options);
        let cancel = cancel.as_ref().unwrap_or(&self.on_drop);
        Judge { formats: &resolved.formats, options, cancel }.judge(&mut answer, reply)?;
        if let Some((prepared, fault)) = self.retries.after(&mut answer, engine.loaded(), input, options)? {
            self.ready.push_back(Event::Retry(fault));
            return self.submit(prepared);
        }
        self.retries.conclude(&mut answer);
        answer.sampling.seed = options.seed.unwrap_or(answer.sampling.seed);

        if self.streaming && self.holds_back() {
            self.ready.extend(answer.logprobs.iter().flatten().cloned().map(Event::Logprob));
            self.ready.extend((!answer.content.is_empty()).then(|| Event::Content(answer.content.clone())));
        } else if let Some(steady) = self.steady.as_ref().filter(|_| self.streaming) {
            let rest = Some(steady.rest(&answer.content)).filter(|rest| !rest.is_empty());
            self.ready.extend(rest.map(|rest| Event::Content(rest.into())));
        }
        self.ready.push_back(Event::Done(Box::new(answer)));
        Ok(())
    }
}

impl Iterator for Stream {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Result<Event>> {
        if let Some(split) = self.split.take() {
            match split.run() {
                Ok(answer) => self.ready.extend([Event::Content(answer.content.clone()), Event::Done(answer.into())]),
                Err(error) => return Some(Err(error)),
            }
        }
        while self.ready.is_empty() {
            let (updates, _) = self.running.as_ref()?;
            match updates.recv().unwrap_or_else(|_| Update::Done(Err(crate::model::stopped()))) {
                Update::Thinking(text) => return Some(Ok(Event::Thinking(text))),
                Update::Content(_) | Update::Logprob(_) if self.holds_back() => {}
                Update::Content(text) => {
                    let text = self.steady.as_mut().map(|steady| steady.push(&text)).unwrap_or(text);
                    self.ready.extend((!text.is_empty()).then_some(Event::Content(text)));
                }
                Update::Logprob(token) => {
                    self.ready.extend(self.request.options.logprobs.map(|top| Event::Logprob(token.shortened(top))));
                }
                Update::Done(reply) => {
                    let (_, resolved) = self.running.take()?;
                    if let Err(error) = reply.and_then(|reply| self.conclude(&reply, resolved)) {
                        self.ready.clear();
                        return Some(Err(error));
                    }
                }
            }
        }
        self.ready.pop_front().map(Ok)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.on_drop.cancel();
    }
}
