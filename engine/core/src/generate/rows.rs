//! Shares out the rows of a step among the running jobs.
//!
//! Jobs that are decoding come first, and prompts get the rest in order of arrival. That is the fastest way through a
//! batch, but a short request behind a long prompt would wait for all of it, and then for a chunk with each token. So
//! while there is such a request, each chunk is followed by about as much time in steps without the long prompt.

use qwen_run_kernels::{MAX_OUTPUTS, Widths};

use super::draft::{DraftBudget, DraftSources};
use super::job::Job;

#[derive(Default)]
pub struct RowPlanner {
    /// The cost of the steps since a long prompt last had rows, where a step with one row costs 1.
    overtaken: f32,
}

impl RowPlanner {
    /// `jobs` are oldest first.
    pub fn plan(&mut self, jobs: &mut [Job], widths: Widths, sources: &mut DraftSources) {
        let cost = |rows: usize| 1.0 + widths.row_cost * rows as f32;
        // One that came first is only slowed by a long prompt, not stopped, so the prompt must be longer to count.
        let (longest, mut longest_ahead) = (jobs.iter().map(Job::unread).max().unwrap_or(0), 0);
        let mut is_short = Vec::new();
        for job in jobs.iter() {
            let is_long = |tokens, times: usize| tokens > widths.prompt.max(times * job.prefill_tokens());
            is_short.push(is_long(longest_ahead, 2) || (is_long(longest, 4) && job.unread() < longest));
            longest_ahead = longest_ahead.max(job.unread());
        }
        let overtakes = is_short.contains(&true) && self.overtaken < cost(widths.prompt);

        let count = jobs.len().max(1);
        // A row delays every job in the step, but saves steps for one.
        let step_scale = count as f32 / cost(count - 1);
        let row_cost = widths.row_cost * step_scale;
        let share = (widths.decode.min(MAX_OUTPUTS) / count).max(1);
        let mut rows = widths.prompt;
        jobs.iter_mut().for_each(Job::sit_out);
        for decoding in [true, false] {
            for (job, &is_short) in jobs.iter_mut().zip(&is_short) {
                if job.is_decoding() == decoding && (decoding || is_short || !overtakes) {
                    let tokens = share.saturating_sub(if decoding { job.unread() } else { 1 });
                    let budget = DraftBudget { tokens, row_cost, step_scale };
                    job.attempt(|job| job.plan(rows, budget, sources));
                    rows -= job.width().0;
                }
            }
        }
        self.overtaken = if overtakes { self.overtaken + cost(widths.prompt - rows) } else { 0.0 };
    }
}
