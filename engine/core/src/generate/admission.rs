//! Which jobs run, given the memory that there is.
//!
//! A job starts once its prompt and the start of its reply fit beside those of the running jobs. Replies can outgrow
//! that. The newest job then gives up its cache and waits again, so the oldest always gets on.

use std::collections::VecDeque;

use qwen_run_kernels::{Runner, Sequence};

use super::draft::DraftHistory;
use super::job::Job;
use super::memory::CacheMemory;
use super::snapshots::{self, MAX_GUESS_BYTES};
use crate::error::Error;

/// A job waits for another to read their shared prompt if that saves at least this many tokens.
const WORTH_WAITING: usize = 16;
/// Each running job has room set aside for this many more tokens.
const RESERVED_TOKENS: usize = 128;
/// How many jobs may start ahead of one that waits for memory, before the queue waits with it.
const MAX_OVERTAKERS: usize = 32;

pub struct Jobs {
    /// The most jobs that run at once.
    parallel: usize,
    waiting: VecDeque<Job>,
    /// Oldest first.
    pub running: Vec<Job>,
    pub memory: CacheMemory,
    /// The jobs that have started ahead of the one that has waited longest for memory.
    overtakers: usize,
    /// Whether the device has refused memory since a job last ended. What it says is free cannot be trusted then.
    is_crowded: bool,
}

impl Jobs {
    pub fn new(parallel: usize, memory: CacheMemory) -> Self {
        Self { parallel, waiting: VecDeque::new(), running: Vec::new(), memory, overtakers: 0, is_crowded: false }
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    /// Queues a job, or fails it at once if its prompt would not fit even alone.
    pub fn add(&mut self, mut job: Job, runner: &Runner) {
        let needed = runner.state_bytes(job.tokens().len());
        if needed > self.memory.capacity(runner) && needed > self.memory.measure(runner) {
            job.fail(Error::TooLarge { needed, available: self.memory.capacity(runner) });
        }
        self.waiting.push_back(job);
    }

    /// Starts waiting jobs, oldest first, each from the longest prefix that any sequence with its salt has read.
    pub fn admit(&mut self, runner: &Runner, history: &DraftHistory) {
        let (mut next, mut is_blocked) = (0, false);
        while self.running.len() < if self.is_crowded { 1 } else { self.parallel }
            && !(is_blocked && self.overtakers >= MAX_OVERTAKERS)
            && let Some(job) = self.waiting.get(next)
        {
            next += 1;
            let is_alone = self.running.is_empty() && self.waiting.len() == 1;
            let spare = if is_alone { self.memory.spare(job.tokens().len(), runner).min(MAX_GUESS_BYTES) } else { 0 };
            let cached = self.starting_point(job, spare.checked_div(runner.snapshot_bytes()).unwrap_or(0) as usize);
            let shared = |other: &Job| job.common_prefix(other.tokens());
            let mut prefilling = self.running.iter().filter(|other| !other.is_decoding() && other.salt() == job.salt());
            if prefilling.any(|other| shared(other) >= (cached.len() + WORTH_WAITING).max(other.sequence().len() + 1)) {
                continue;
            }
            let reserve = |job: &Job, read: &Sequence| {
                runner.growth_bytes(read, job.tokens().len() - read.len() + RESERVED_TOKENS)
            };
            let needed =
                || reserve(job, &cached) + self.running.iter().map(|it| reserve(it, it.sequence())).sum::<u64>();
            if !self.memory.make_room(needed, runner) && !self.running.is_empty() {
                is_blocked = true;
                continue;
            }
            self.overtakers = if is_blocked { self.overtakers + 1 } else { 0 };
            next -= 1;
            self.running.extend(self.waiting.remove(next).map(|mut job| {
                job.attempt(|job| job.start(cached, history));
                job
            }));
        }
    }

    /// The longest prefix of `job` that has been read, set to keep its state where later jobs are likely to begin: after
    /// the least that it shares with any other job, after its images, and before its reply. If it shares nothing, it also keeps up to
    /// `guesses` snapshots along its prompt. Only recurrent layers need to know that.
    fn starting_point(&self, job: &Job, guesses: usize) -> Sequence {
        let is_kin = |other: &&Job| other.salt() == job.salt();
        let sequences =
            || self.memory.prefixes(job.salt()).chain(self.running.iter().filter(is_kin).map(Job::sequence));
        let longest =
            sequences().map(|sequence| (sequence.shared_with(job.reusable()), sequence)).max_by_key(|it| it.0);
        let mut start = longest.map_or_else(Sequence::default, |(shared, sequence)| sequence.fork(shared));

        let others = sequences()
            .map(Sequence::tokens)
            .chain(self.waiting.iter().take(self.parallel).filter(is_kin).map(Job::tokens));
        let (lasting, least) = (job.lasting_prompt(), start.len() + WORTH_WAITING);
        let shared =
            others.map(|tokens| job.common_prefix(tokens)).filter(|shared| (least..lasting).contains(shared)).min();
        let is_new = shared.is_none() && start.len() < WORTH_WAITING;
        let guesses = snapshots::guesses(job, if is_new { guesses } else { 0 });
        shared
            .into_iter()
            .chain([lasting])
            .chain(job.images_end())
            .chain(guesses)
            .for_each(|len| start.expect_fork(len));
        start.commit_ahead(job.reusable().len());
        start
    }

    /// Whether the rows that the running jobs have planned fit, once enough prefixes have gone.
    pub fn has_room(&mut self, runner: &Runner) -> bool {
        self.memory.make_room(|| planned_bytes(&self.running, runner), runner)
    }

    /// Makes room for those rows. False if a job had to go for that.
    pub fn make_room(&mut self, runner: &Runner) -> bool {
        if self.has_room(runner) {
            return true;
        }
        let needed = runner.bytes_in_use() + planned_bytes(&self.running, runner);
        let available = self.memory.capacity(runner);
        self.shed(Error::TooLarge { needed, available });
        false
    }

    /// Frees some memory after the device has refused it, although it seemed to be there.
    pub fn relieve(&mut self, error: Error, runner: &Runner) {
        if !self.memory.clear() {
            self.shed(error);
            self.is_crowded = true;
        }
        self.memory.measure(runner);
    }

    /// Preempts the newest job. If it is the only one, it fails with `error`.
    fn shed(&mut self, error: Error) {
        if let [only] = &mut self.running[..] {
            only.fail(error);
        } else if let Some(mut newest) = self.running.pop() {
            newest.preempt();
            self.waiting.push_front(newest);
        }
    }

    /// Ends the running jobs, and forgets all that the device has computed.
    pub fn fail_running(&mut self, error: &Error) {
        self.memory.clear();
        self.running.iter_mut().for_each(|job| job.fail(error.clone()));
    }

    /// Tells the callers of the jobs that are over, and keeps their sequences as prefixes.
    pub fn retire(&mut self, runner: &Runner, history: &mut DraftHistory) {
        if self.waiting.iter().any(Job::is_over) {
            let (over, waiting): (VecDeque<_>, _) = self.waiting.drain(..).partition(Job::is_over);
            self.waiting = waiting;
            self.running.extend(over);
        }
        for job in self.running.extract_if(.., |job| job.is_over()) {
            self.is_crowded = false;
            self.memory.keep(job.salt(), job.retire(history), runner);
        }
    }
}

fn planned_bytes(jobs: &[Job], runner: &Runner) -> u64 {
    jobs.iter().map(|job| runner.growth_bytes(job.sequence(), job.width().0)).sum()
}
