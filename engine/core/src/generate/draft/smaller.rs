//! A smaller model with the same tokens, which must read a job's prompt before it can draft.

use qwen_run_kernels::{Feed, Result, Runner, Sequence, TokenId};

use crate::generate::Salt;

/// How much of the latest prompt is kept for the next one.
const KEPT_TOKENS: usize = 2048;

pub struct Smaller {
    pub(super) runner: Runner,
    context: usize,
    latest: (Salt, Sequence),
}

/// What it has read of one job.
#[derive(Default)]
pub struct Backlog {
    pub salt: Salt,
    sequence: Sequence,
    /// The time that it could have saved if it had read the prompt, less what reading has cost, in its own steps.
    credit: f32,
    has_drafted: bool,
}

impl Smaller {
    pub fn new(runner: Runner, context: usize) -> Self {
        Self { runner, context, latest: Default::default() }
    }

    /// Reads at most one chunk of `tokens`, so that other jobs do not wait long, and says whether less is left.
    ///
    /// Nobody knows whether a reply will be long enough to repay reading its prompt. So that is put off until the steps
    /// that have been missed, each worth `gain`, would have paid for it. At worst that doubles the cost of the better
    /// choice.
    pub(super) fn catch_up(
        &mut self,
        job: &mut Backlog,
        tokens: &[TokenId],
        settled: usize,
        gain: f32,
    ) -> Result<bool> {
        if job.sequence.is_empty() && self.latest.0 == job.salt {
            job.sequence = self.latest.1.clone();
        }
        let (unread, widths) = (job.rewind(tokens, settled), self.runner.widths());
        job.credit += gain;
        if tokens.len() > self.context || job.credit < unread.len() as f32 * widths.row_cost {
            return Ok(false);
        }
        job.credit -= unread.len().min(widths.prompt) as f32 * widths.row_cost;
        let Some(tokens) = unread.get(..widths.prompt) else { return Ok(true) };
        self.runner.submit(&mut [Feed { sequence: &mut job.sequence, tokens, outputs: 0 }]).map(|()| false)
    }

    /// Reads the rest of `tokens`. The runner's output is then for the token after them.
    pub(super) fn read(
        &mut self,
        job: &mut Backlog,
        tokens: &[TokenId],
        settled: usize,
    ) -> Result<Option<&mut Runner>> {
        if tokens.len() > self.context {
            return Ok(None);
        }
        job.rewind(tokens, settled);
        let unread = &tokens[job.sequence.len()..];
        self.runner.read(&mut job.sequence, unread)?;
        if !std::mem::replace(&mut job.has_drafted, true) {
            self.latest = (job.salt, job.sequence.fork(KEPT_TOKENS.min(settled - 1)));
        }
        Ok(Some(&mut self.runner))
    }

    pub(super) fn forget(&mut self) {
        self.latest = Default::default();
    }
}

impl Backlog {
    /// Goes back to what it shares with `tokens`, and gives those that are left to read before the last.
    fn rewind<'a>(&mut self, tokens: &'a [TokenId], settled: usize) -> &'a [TokenId] {
        let known = &tokens[..tokens.len() - 1];
        self.sequence.truncate(self.sequence.shared_with(known));
        self.sequence.commit_ahead(settled - 1);
        &known[self.sequence.len()..]
    }
}
