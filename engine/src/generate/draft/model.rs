//! Drafts from a smaller model that has the same tokens.
//!
//! It draws under the same mask and with the same noise as the model that it drafts for. Its steps take time too, so it
//! is asked only where its record says that they will pay.

use qwen_run_kernels::{self as kernels, Feed, HeadRows, Penalties, Pick, Runner, Sequence, TokenId};

use super::DraftBudget;
use super::history::{Evidence, Origin};
use crate::Sampling;

/// The share of right guesses that is expected at first, and that an unused record drifts back to.
const PRIOR: f32 = 0.7;
const LEARNING_RATE: f32 = 0.02;
const DRIFT: f32 = 0.002;
/// What a step costs beyond reading its weights, in steps of the large model.
const STEP_OVERHEAD: f32 = 0.02;
/// The most candidates that it draws from.
const CANDIDATES: usize = 20;
/// How much of the latest prompt is kept for the next one.
const KEPT_TOKENS: usize = 2048;

pub struct DraftModel {
    runner: Runner,
    context: usize,
    /// What one of its steps costs, in steps of the large model.
    step_cost: f32,
    /// The share of its recent guesses that were right.
    record: f32,
    latest: Sequence,
}

/// What the draft model has read of one job.
#[derive(Default)]
pub struct Reading {
    sequence: Sequence,
    /// The steps that it could have saved if it had read the prompt, less those that reading has cost.
    credit: f32,
    has_asked: bool,
    is_closed: bool,
}

impl Reading {
    /// Gives up its memory, for the rest of the job.
    pub fn close(&mut self) {
        *self = Self { is_closed: true, ..Self::default() };
    }
}

/// A position to draft at.
pub struct Question<'a> {
    /// The prompt, the reply and the draft, of which the first `settled` are final.
    pub tokens: &'a [TokenId],
    pub settled: usize,
    pub mask: &'a [u32],
    pub sampling: Sampling,
    /// In the reply.
    pub position: usize,
}

impl DraftModel {
    /// `size` is the weights that its step reads, as a share of the large model's.
    pub fn new(runner: Runner, context: usize, size: f32) -> Self {
        Self { runner, context, step_cost: size + STEP_OVERHEAD, record: PRIOR, latest: Sequence::default() }
    }

    /// Whether to ask it for the token after `tokens`, if the draft so far is right with `chance` and another guess is
    /// right with `rival`. It may read a part of `tokens` meanwhile.
    ///
    /// Nobody knows whether a reply will be long enough to repay reading its prompt. So that is put off until the steps
    /// that have been missed would have paid for it, which at worst doubles the cost of the better choice.
    pub fn pays(
        &mut self,
        reading: &mut Reading,
        (tokens, settled): (&[TokenId], usize),
        (chance, rival): (f32, f32),
        budget: DraftBudget,
    ) -> bool {
        let step_cost = self.step_cost * budget.step_scale;
        let gain = chance * self.record - budget.row_cost - step_cost - (chance * rival - budget.row_cost).max(0.0);
        if gain <= 0.0 || reading.is_closed || tokens.len() > self.context {
            self.record += if chance == 1.0 { DRIFT * (PRIOR - self.record) } else { 0.0 };
            return false;
        }
        let known = &tokens[..tokens.len() - 1];
        if reading.sequence.is_empty() {
            reading.sequence = self.latest.clone();
        }
        let sequence = &mut reading.sequence;
        sequence.truncate(sequence.shared_with(known));
        sequence.commit_ahead(settled - 1);

        let (unread, widths) = (&known[sequence.len()..], self.runner.widths());
        let cost = |tokens: usize| tokens as f32 * widths.row_cost * step_cost;
        reading.credit += gain;
        if reading.credit < cost(unread.len()) {
            return false;
        }
        // Other jobs wait for one chunk at most.
        let chunk = unread.len().min(widths.prompt);
        reading.credit -= cost(chunk);
        if chunk == widths.prompt
            && self.runner.submit(&mut [Feed { sequence, tokens: &unread[..chunk], outputs: 0 }]).is_err()
        {
            reading.close();
        }
        chunk < widths.prompt
    }

    /// Its guess, once it [`pays`](Self::pays). A failure, such as a lack of memory, costs only speed.
    pub fn ask(&mut self, reading: &mut Reading, question: &Question) -> Option<(TokenId, Evidence)> {
        self.draw(reading, question).inspect_err(|_| reading.close()).ok().flatten()
    }

    fn draw(&mut self, reading: &mut Reading, question: &Question) -> kernels::Result<Option<(TokenId, Evidence)>> {
        let &Question { tokens, settled, mask, sampling, position } = question;
        let sequence = &mut reading.sequence;
        self.runner.read(sequence, &tokens[sequence.len()..])?;
        if !std::mem::replace(&mut reading.has_asked, true) {
            self.latest = sequence.fork(KEPT_TOKENS.min(settled - 1));
        }
        let k = sampling.candidates().clamp(2, CANDIDATES);
        let pick = Pick { output: 0, mask, penalized: &[], penalties: Penalties::OFF, k };
        let candidates = self.runner.select(&[pick], HeadRows::Allowed)?.concat();
        let Some(token) = sampling.choose(&candidates, position) else { return Ok(None) };

        // A token that won its draw clearly is likely to win the large model's too.
        let noise = sampling.noise(position);
        let (mut own, mut next) = (0.0, f32::MIN);
        for candidate in &candidates {
            let score = candidate.logit + sampling.temperature * noise.of(candidate.token);
            if candidate.token == token { own = score } else { next = next.max(score) }
        }
        Ok(Some((token, Evidence { origin: Origin::Model, strength: (4.0 * (own - next)) as usize })))
    }

    pub fn learn(&mut self, right: bool) {
        self.record += LEARNING_RATE * (f32::from(right) - self.record);
    }

    /// Gives back the memory that no job holds.
    pub fn release(&mut self) {
        self.latest = Sequence::default();
        self.shrink();
    }

    /// Gives back the memory that no sequence uses. A device that is lost says so in the large model's next step.
    pub fn shrink(&mut self) {
        let _ = self.runner.shrink_cache();
    }
}
