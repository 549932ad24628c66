//! The generation loop. One thread owns the model, and every running request has rows in each of its steps.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use qwen_run_kernels::{self as kernels, HeadRows, MAX_OUTPUTS, Runner};

use super::draft::{DraftBudget, DraftHistory};
use super::job::Job;
use super::prefixes::{self, Prefixes};
use crate::Error;

/// A job waits for another to read their shared prompt if that saves at least this many tokens.
const WORTH_WAITING: usize = 16;
/// How long the engine is idle before it gives back unused cache memory.
const IDLE: Duration = Duration::from_secs(2);
/// What a drafted token costs beyond its row, in steps: mostly its mask.
const DRAFT_OVERHEAD: f32 = 0.03;

pub struct Scheduler {
    runner: Runner,
    /// The most jobs that run at once.
    parallel: usize,
    waiting: VecDeque<Job>,
    /// Oldest first.
    running: Vec<Job>,
    prefixes: Prefixes,
    history: DraftHistory,
}

impl Scheduler {
    pub fn new(runner: Runner, parallel: usize) -> Self {
        let (waiting, running) = Default::default();
        Self { runner, parallel, waiting, running, prefixes: Prefixes::default(), history: DraftHistory::default() }
    }

    /// Serves jobs until no more can come.
    pub fn run(mut self, inbox: &Receiver<Job>) {
        loop {
            if self.running.is_empty() && self.waiting.is_empty() {
                let Some(job) = self.wait_for_job(inbox) else { return };
                self.waiting.push_back(job);
            }
            self.waiting.extend(inbox.try_iter());
            self.admit();
            self.retire();
            self.plan();
            if let Err(error) = self.step() {
                self.recover(error);
            }
            self.retire();
        }
    }

    fn wait_for_job(&mut self, inbox: &Receiver<Job>) -> Option<Job> {
        match inbox.recv_timeout(IDLE) {
            Err(RecvTimeoutError::Timeout) => {
                // A device that cannot shrink keeps its memory, and one that is lost says so in the next step.
                let _ = self.runner.shrink_cache();
                inbox.recv().ok()
            }
            received => received.ok(),
        }
    }

    /// Starts waiting jobs, in order, each from the longest prefix that any sequence has read.
    fn admit(&mut self) {
        while let Some(next) = self.waiting.front().filter(|_| self.running.len() < self.parallel) {
            let sequences = self.prefixes.iter().chain(self.running.iter().map(Job::sequence));
            let cached = prefixes::longest(sequences, next.tokens());
            let shared = |job: &Job| job.tokens().iter().zip(next.tokens()).take_while(|(a, b)| a == b).count();
            if self.running.iter().any(|job| !job.is_decoding() && shared(job) >= cached.len() + WORTH_WAITING) {
                break;
            }
            let Some(mut job) = self.waiting.pop_front() else { break };
            job.attempt(|job| job.start(cached, &self.history));
            self.running.push(job);
        }
    }

    /// Shares out the rows of a step: first to the jobs that are decoding, then to prompts in order of arrival.
    fn plan(&mut self) {
        let widths = self.runner.widths();
        let jobs = self.running.len().max(1);
        // A row delays every job in the step, but saves steps for one.
        let row_cost = widths.row_cost * jobs as f32 / (1.0 + widths.row_cost * (jobs - 1) as f32) + DRAFT_OVERHEAD;
        let share = (widths.decode.min(MAX_OUTPUTS) / jobs).max(1);
        let mut rows = widths.prompt;
        self.running.iter_mut().for_each(Job::sit_out);
        for decoding in [true, false] {
            for job in self.running.iter_mut().filter(|job| job.is_decoding() == decoding) {
                let unread = if decoding { job.tokens().len() - job.sequence().len() } else { 1 };
                let draft = DraftBudget { tokens: share.saturating_sub(unread), row_cost };
                job.attempt(|job| job.plan(rows, draft, &self.history));
                rows -= job.width().0;
            }
        }
    }

    fn step(&mut self) -> kernels::Result<()> {
        let mut feeds: Vec<_> = self.running.iter_mut().filter_map(Job::feed).collect();
        if feeds.is_empty() {
            return Ok(());
        }
        self.runner.submit(&mut feeds)?;
        self.running.iter_mut().for_each(|job| job.attempt(Job::mask_outputs));

        // For each job, its range of the picks and of the outputs.
        let (mut picks, mut ranges, mut outputs) = (Vec::new(), Vec::new(), 0..0);
        for job in &self.running {
            let first_pick = picks.len();
            outputs = outputs.end..outputs.end + job.width().1;
            picks.extend(job.picks(outputs.start));
            ranges.push((first_pick..picks.len(), outputs.clone()));
        }
        if picks.is_empty() {
            // A GPU would otherwise queue a whole prompt, and could not be cancelled within a chunk.
            self.runner.wait()?;
        }
        let head = if self.running.iter().any(Job::needs_whole_head) { HeadRows::All } else { HeadRows::Allowed };
        let selected = self.runner.select(&picks, head)?;

        let vocab = self.runner.vocab();
        let logits = if self.running.iter().any(Job::needs_logits) { self.runner.logits()? } else { &[] };
        for (job, (picks, outputs)) in self.running.iter_mut().zip(ranges) {
            let logits = logits.get(outputs.start * vocab..outputs.end * vocab).unwrap_or_default();
            job.attempt(|job| job.accept(&selected[picks], logits, &mut self.history));
        }
        Ok(())
    }

    /// When the cache cannot grow, gives up the kept prefixes, and then the newest job. Other faults end every job.
    fn recover(&mut self, error: kernels::Error) {
        let was_read = |job: &Job| job.sequence().len() >= job.tokens().len();
        let no_room = matches!(error, kernels::Error::OutOfMemory { .. }) && !self.running.iter().any(was_read);
        if self.prefixes.clear() && no_room {
            return;
        }
        let error = Error::from_device(error);
        let failing = if no_room { 1 } else { self.running.len() };
        self.running.iter_mut().rev().take(failing).for_each(|job| job.fail(error.clone()));
    }

    fn retire(&mut self) {
        if self.waiting.iter().any(Job::is_over) {
            let (cancelled, waiting): (VecDeque<_>, _) = self.waiting.drain(..).partition(Job::is_over);
            self.waiting = waiting;
            self.running.extend(cancelled);
        }
        for job in self.running.extract_if(.., |job| job.is_over()) {
            self.prefixes.keep(job.retire(&mut self.history), &self.runner);
        }
    }
}
