//! Drafts from a network: a [smaller model](super::smaller) or the model's own [prediction layer](super::predictor).
//!
//! It draws under the same mask and with the same noise as the model that it drafts for. Its steps take time too, so it
//! is asked only where its record says that they will pay.

use std::borrow::Cow;

use qwen_run_kernels::{self as kernels, HeadRows, Pick, Runner, TokenId};

use super::DraftBudget;
use super::history::{Evidence, Guesser};
use super::predictor::{Predictor, Residuals};
use super::smaller::{Backlog, Smaller};
use crate::report::Sampling;

/// The share of right guesses that is expected at first, and that an unused record drifts back to.
const PRIOR: f32 = 0.7;
const LEARNING_RATE: f32 = 0.02;
const DRIFT: f32 = 0.002;
/// What a step costs beyond reading its weights, in steps of the large model.
const STEP_OVERHEAD: f32 = 0.02;
/// The most candidates that it draws from.
const CANDIDATES: usize = 20;

pub enum Network {
    Smaller(Box<Smaller>),
    Predictor(Box<Predictor>),
}

pub struct DraftModel {
    network: Network,
    /// What one of its steps costs, in steps of the large model.
    step_cost: f32,
    /// The share of its recent guesses that were right.
    record: f32,
}

/// What the network knows of one job.
#[derive(Default)]
pub struct Reading {
    pub(super) backlog: Backlog,
    residuals: Residuals,
    is_closed: bool,
}

impl Reading {
    /// Gives up its memory, for the rest of the job.
    pub fn close(&mut self) {
        *self = Self { is_closed: true, ..Self::default() };
    }

    /// Notes the large model's residual streams at consecutive positions from `first` on.
    pub fn observe<'a>(&mut self, first: usize, rows: impl Iterator<Item = &'a [f32]>) {
        if !self.is_closed {
            self.residuals.observe(first, rows);
        }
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
    pub fn new(network: Network, size: f32) -> Self {
        Self { network, step_cost: size + STEP_OVERHEAD, record: PRIOR }
    }

    /// Whether it drafts from the large model's residual stream.
    pub fn reads_residuals(&self) -> bool {
        matches!(self.network, Network::Predictor(_))
    }

    /// The steps that asking it is expected to save, if any, when the draft so far is right with `chance` and another
    /// guess is right with `rival`.
    pub fn gain(&self, chance: f32, rival: f32, budget: DraftBudget) -> Option<f32> {
        let without = (chance * rival - budget.row_cost).max(0.0);
        let gain = chance * self.record - budget.row_cost - self.step_cost * budget.step_scale - without;
        (gain > 0.0).then_some(gain)
    }

    /// Notes a step in which it was not asked. A poor record fades, so that it gets another try.
    pub fn rest(&mut self) {
        self.record += DRIFT * (PRIOR - self.record);
    }

    /// Reads as much of a job's `tokens` as a `gain` at each step repays, and says whether it can now be asked. A
    /// failure, such as a lack of memory, costs only speed.
    pub fn catch_up(
        &mut self,
        reading: &mut Reading,
        tokens: &[TokenId],
        settled: usize,
        gain: f32,
        budget: DraftBudget,
    ) -> bool {
        let step_cost = self.step_cost * budget.step_scale;
        let is_ready = match &mut self.network {
            _ if reading.is_closed => Ok(false),
            Network::Smaller(model) => {
                let (tokens, settled) = without_images(tokens, settled);
                model.catch_up(&mut reading.backlog, &tokens, settled, gain / step_cost)
            }
            Network::Predictor(_) => Ok(true),
        };
        is_ready.inspect_err(|_| reading.close()).unwrap_or(false)
    }

    /// Its guess, once it has [caught up](Self::catch_up).
    pub fn ask(&mut self, reading: &mut Reading, question: &Question) -> Option<(TokenId, Evidence)> {
        let runner = match &mut self.network {
            _ if reading.is_closed => Ok(None),
            Network::Smaller(model) => {
                let (tokens, settled) = without_images(question.tokens, question.settled);
                model.read(&mut reading.backlog, &tokens, settled)
            }
            Network::Predictor(layer) => layer.read(&mut reading.residuals, question.tokens),
        };
        let guess = runner.and_then(|runner| runner.map_or(Ok(None), |runner| draw(runner, question)));
        guess.inspect_err(|_| reading.close()).ok().flatten()
    }

    pub fn learn(&mut self, right: bool) {
        self.record += LEARNING_RATE * (f32::from(right) - self.record);
    }

    /// Gives back the memory that no job holds.
    pub fn release(&mut self) {
        if let Network::Smaller(model) = &mut self.network {
            model.forget();
        }
        self.shrink();
    }

    /// Gives back the memory that no sequence uses. A device that is lost says so in the large model's next step.
    pub fn shrink(&mut self) {
        let _ = match &mut self.network {
            Network::Smaller(model) => model.runner.shrink_cache(),
            Network::Predictor(layer) => layer.runner.shrink_cache(),
        };
    }
}

/// A smaller model cannot read the rows of another's tower, so it guesses from the text alone.
fn without_images(tokens: &[TokenId], settled: usize) -> (Cow<'_, [TokenId]>, usize) {
    match tokens.iter().filter(|token| token.stands_in()).count() {
        0 => (tokens.into(), settled),
        count => (tokens.iter().copied().filter(|token| !token.stands_in()).collect(), settled - count),
    }
}

/// Draws from the one output of the runner's last step.
fn draw(runner: &mut Runner, question: &Question) -> kernels::Result<Option<(TokenId, Evidence)>> {
    let &Question { mask, sampling, position, .. } = question;
    let k = sampling.candidates().clamp(2, CANDIDATES);
    let candidates = runner.select(&[Pick::new(0, mask, k)], HeadRows::Allowed)?.remove(0).best;
    let Some(token) = sampling.choose(&candidates, position) else { return Ok(None) };

    // A token that won its draw clearly is likely to win the large model's too.
    let noise = sampling.noise(position);
    let (mut own, mut next) = (0.0, f32::MIN);
    for candidate in &candidates {
        let score = candidate.logit + sampling.temperature * noise.of(candidate.token);
        if candidate.token == token { own = score } else { next = next.max(score) }
    }
    Ok(Some((token, Evidence { origin: Guesser::Model, strength: (4.0 * (own - next)) as usize })))
}
