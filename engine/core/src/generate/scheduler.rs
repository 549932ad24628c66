//! The generation loop. One thread owns the model, and the running requests share its steps.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use qwen_run_kernels::{self as kernels, HeadRows, Runner};

use super::admission::Jobs;
use super::draft::{DraftModel, DraftSources};
use super::job::{Job, Results};
use super::look::Looking;
use super::memory::CacheMemory;
use super::rows::RowPlanner;
use crate::error::Error;

/// How long the engine is idle before it loads the rest of its weights. A caller's first request comes sooner.
const LULL: Duration = Duration::from_millis(200);
/// How long it is idle after that before it gives back unused cache memory.
const IDLE: Duration = Duration::from_secs(2);

pub struct Scheduler {
    runner: Runner,
    jobs: Jobs,
    rows: RowPlanner,
    drafts: DraftSources,
    looking: Looking,
}

impl Scheduler {
    /// Runs up to `parallel` jobs at once.
    pub fn new(runner: Runner, draft_model: Option<DraftModel>, parallel: usize, memory: CacheMemory) -> Self {
        let jobs = Jobs::new(parallel, memory);
        Self {
            runner,
            jobs,
            rows: RowPlanner::default(),
            drafts: DraftSources::new(draft_model),
            looking: Looking::default(),
        }
    }

    /// Serves jobs until no more can come.
    pub fn run(mut self, inbox: &Receiver<Job>) {
        loop {
            if self.jobs.is_empty() {
                let Some(job) = self.wait_for_job(inbox) else { return };
                self.jobs.add(job, &self.runner);
            }
            inbox.try_iter().for_each(|job| self.jobs.add(job, &self.runner));
            self.retire();
            self.jobs.admit(&self.runner, &self.drafts.history);
            self.looking.work(&mut self.jobs.running);
            self.retire();
            self.rows.plan(&mut self.jobs.running, self.runner.widths(), &mut self.drafts);
            if self.drafts.model.is_some() && !self.jobs.has_room(&self.runner) {
                self.release_draft_model();
            }
            if self.jobs.make_room(&self.runner)
                && let Err(error) = self.step()
            {
                self.recover(error);
            }
            self.retire();
        }
    }

    fn wait_for_job(&mut self, inbox: &Receiver<Job>) -> Option<Job> {
        let mut received = inbox.recv_timeout(LULL);
        // A file that cannot be read says so in the next step that needs it.
        while matches!(received, Err(RecvTimeoutError::Timeout)) && self.runner.load_more().unwrap_or(false) {
            received = inbox.recv_timeout(Duration::ZERO);
        }
        match received.or_else(|_| inbox.recv_timeout(IDLE)) {
            Err(RecvTimeoutError::Timeout) => {
                // A device that is lost says so in the next step.
                let _ = self.runner.shrink_cache();
                self.drafts.model.iter_mut().for_each(DraftModel::shrink);
                self.looking.rest();
                inbox.recv().ok()
            }
            received => received.ok(),
        }
    }

    fn step(&mut self) -> kernels::Result<()> {
        let running = &mut self.jobs.running;
        let mut feeds: Vec<_> = running.iter_mut().filter_map(Job::feed).collect();
        if feeds.is_empty() {
            return Ok(());
        }
        self.runner.submit(&mut feeds)?;
        running.iter_mut().for_each(|job| job.attempt(Job::mask_outputs));

        // For each job, its range of the picks and of the outputs.
        let (mut picks, mut ranges, mut outputs) = (Vec::new(), Vec::new(), 0..0);
        for job in running.iter() {
            let first_pick = picks.len();
            outputs = outputs.end..outputs.end + job.width().1;
            picks.extend(job.picks(outputs.start));
            ranges.push((first_pick..picks.len(), outputs.clone()));
        }
        if picks.is_empty() {
            // A GPU would otherwise queue a whole prompt, and could not be cancelled within a chunk.
            self.runner.wait()?;
        }
        let head = if running.iter().any(Job::needs_whole_head) { HeadRows::All } else { HeadRows::Allowed };
        let selected = self.runner.select(&picks, head)?;

        let reads_residuals = self.drafts.model.as_ref().is_some_and(DraftModel::reads_residuals);
        let residuals = if reads_residuals { self.runner.residuals()? } else { Vec::new() };
        let logits = if running.iter().any(Job::needs_logits) { self.runner.logits()? } else { &[] };
        let all_outputs = outputs.end.max(1);
        for (job, (picks, outputs)) in running.iter_mut().zip(ranges) {
            let [logits, residuals] = [logits, &residuals].map(|rows| {
                let width = rows.len() / all_outputs;
                &rows[outputs.start * width..outputs.end * width]
            });
            job.attempt(|job| job.accept(Results { selected: &selected[picks], logits, residuals }, &mut self.drafts));
        }
        Ok(())
    }

    /// A step that lacked memory is tried again with less. Other faults end every running job.
    fn recover(&mut self, error: kernels::Error) {
        if !error.is_out_of_memory() {
            return self.jobs.fail_running(&Error::from_device(error));
        }
        self.jobs.running.iter_mut().for_each(|job| job.attempt(Job::undo_step));
        self.release_draft_model();
        self.jobs.relieve(Error::OutOfMemory(error.to_string()), &self.runner);
        let _ = self.runner.shrink_cache();
    }

    /// When memory is short, the draft model's cache goes after the kept prefixes and before any job.
    fn release_draft_model(&mut self) {
        if let Some(model) = &mut self.drafts.model {
            self.jobs.running.iter_mut().for_each(Job::leave_draft_model);
            model.release();
            self.jobs.memory.measure(&self.runner);
        }
    }

    fn retire(&mut self) {
        self.jobs.retire(&self.runner, &mut self.drafts.history);
    }
}
