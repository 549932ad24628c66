//! The loop of an embedding model. Jobs take turns at going first, so a short one waits for a chunk of each other.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender};

use qwen_run_kernels::{self as kernels, Feed, MAX_OUTPUTS, Runner, Sequence, TokenId};

use crate::cancel::Cancel;
use crate::error::{Error, Result};

pub struct EmbedJob {
    /// Those without a vector yet, each with what has been read of it.
    texts: VecDeque<(Vec<TokenId>, Sequence)>,
    vectors: Vec<Vec<f32>>,
    dimensions: usize,
    cancel: Cancel,
    outlet: Sender<Result<Vec<Vec<f32>>>>,
}

impl EmbedJob {
    /// No text may be empty.
    pub fn new(
        texts: Vec<Vec<TokenId>>,
        dimensions: usize,
        cancel: Cancel,
        outlet: Sender<Result<Vec<Vec<f32>>>>,
    ) -> Self {
        let texts = texts.into_iter().map(|tokens| (tokens, Sequence::default())).collect();
        Self { texts, vectors: Vec::new(), dimensions, cancel, outlet }
    }

    fn end(self, outcome: Result<()>) {
        // Nobody listens if the caller's thread has panicked.
        let _ = self.outlet.send(outcome.map(|()| self.vectors));
    }
}

pub struct Embedder {
    runner: Runner,
    jobs: VecDeque<EmbedJob>,
    cache_limit: u64,
    /// Whether memory has run short since the engine was last idle. It then reads one text at a time.
    is_crowded: bool,
}

impl Embedder {
    pub fn new(runner: Runner, cache_limit: Option<u64>) -> Self {
        Self { runner, jobs: VecDeque::new(), cache_limit: cache_limit.unwrap_or(u64::MAX), is_crowded: false }
    }

    /// Serves jobs until no more can come.
    pub fn run(mut self, inbox: &Receiver<EmbedJob>) {
        while let Ok(first) = inbox.recv() {
            self.add(first);
            while self.retire() {
                match self.step() {
                    Ok(()) if self.is_crowded => {}
                    Ok(()) => self.jobs.rotate_left(1),
                    Err(error) => self.recover(error),
                }
                inbox.try_iter().for_each(|job| self.add(job));
            }
            self.is_crowded = false;
        }
    }

    /// Queues a job, or fails it at once if a text would not fit even alone.
    fn add(&mut self, job: EmbedJob) {
        let needed = self.runner.state_bytes(job.texts.iter().map(|(tokens, _)| tokens.len()).max().unwrap_or(0));
        let available =
            self.runner.bytes_in_use().saturating_add(self.runner.room().unwrap_or(u64::MAX)).min(self.cache_limit);
        if needed > available { job.end(Err(Error::TooLarge { needed, available })) } else { self.jobs.push_back(job) }
    }

    /// Ends the jobs that are over, and says whether any are left.
    fn retire(&mut self) -> bool {
        for job in std::mem::take(&mut self.jobs) {
            match (job.texts.is_empty(), job.cancel.is_cancelled()) {
                (true, _) if job.vectors.iter().flatten().all(|value| value.is_finite()) => job.end(Ok(())),
                (true, _) => {
                    job.end(Err(Error::Model("an embedding is not finite; the model's weights may be damaged".into())))
                }
                (false, true) => job.end(Err(Error::Cancelled)),
                (false, false) => self.jobs.push_back(job),
            }
        }
        !self.jobs.is_empty()
    }

    fn step(&mut self) -> kernels::Result<()> {
        let (runner, mut feeds) = (&mut self.runner, Vec::new());
        let (mut rows, mut needed) = (runner.widths().prompt, runner.bytes_in_use());
        let texts = self.jobs.iter_mut().flat_map(|job| &mut job.texts);
        for (tokens, sequence) in texts.take(if self.is_crowded { 1 } else { MAX_OUTPUTS }) {
            let (unread, count) = (&tokens[sequence.len()..], rows.min(tokens.len() - sequence.len()));
            sequence.commit_ahead(tokens.len());
            needed += runner.growth_bytes(sequence, count);
            if count == 0 || (needed > self.cache_limit && !feeds.is_empty()) {
                break;
            } else if needed > self.cache_limit {
                return Err(kernels::Error::OutOfMemory {
                    device: "the cache".into(),
                    needed,
                    available: self.cache_limit,
                });
            }
            feeds.push(Feed { sequence, tokens: &unread[..count], outputs: usize::from(count == unread.len()) });
            rows -= count;
        }
        runner.submit(&mut feeds)?;
        runner.wait()?;

        let width = runner.vocab();
        let mut outputs = runner.logits()?.chunks(width);
        for job in &mut self.jobs {
            while job.texts.pop_front_if(|(tokens, sequence)| sequence.len() == tokens.len()).is_some() {
                job.vectors.extend(outputs.next().map(|values| unit(&values[..job.dimensions])));
            }
        }
        Ok(())
    }

    /// A step that lacked memory is tried again with one text. Other faults end every job.
    fn recover(&mut self, error: kernels::Error) {
        let texts = self.jobs.iter_mut().flat_map(|job| job.texts.iter_mut().take(MAX_OUTPUTS));
        texts.for_each(|(_, sequence)| *sequence = Sequence::default());
        if !error.is_out_of_memory() {
            let error = Error::from_device(error);
            self.jobs.drain(..).for_each(|job| job.end(Err(error.clone())));
        } else if std::mem::replace(&mut self.is_crowded, true) {
            self.jobs.pop_front().into_iter().for_each(|job| job.end(Err(Error::OutOfMemory(error.to_string()))));
        }
    }
}

/// `values`, scaled to length 1 unless they are all 0.
fn unit(values: &[f32]) -> Vec<f32> {
    let length = values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
    values.iter().map(|&value| (f64::from(value) / length) as f32).collect()
}
