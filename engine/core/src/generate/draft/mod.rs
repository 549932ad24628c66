//! Speculative decoding: guesses the next tokens, so that one step can check several.
//!
//! A guess is only ever compared with what the sampler chose, so it decides how many steps an answer takes and never
//! what it says. An answer with a format is guessed by [`copying`], and other text by a [`vote`] among [`precedents`].
//! A draft [`model`] is asked where it is likely to do better.

mod copying;
mod history;
mod lookup;
mod model;
mod precedents;
mod predictor;
mod smaller;
mod vote;

use qwen_run_kernels::TokenId;
use qwen_run_models::Tokenizer;

use self::copying::{Copied, Following};
pub use self::history::DraftHistory;
use self::history::Evidence;
pub use self::model::{DraftModel, Network};
use self::model::{Question, Reading};
use self::precedents::Precedents;
pub use self::predictor::Predictor;
pub use self::smaller::Smaller;
use self::vote::{Ballot, Weights};
use super::guide::{Guide, Next};
use super::salt::Salt;
use super::vocabulary::Vocabulary;
use crate::error::Result;
use crate::report::{Part, Sampling};

/// What a drafted token costs beyond its row if it needs a mask from a grammar, in steps.
const MASK_COST: f32 = 0.03;

/// How much a job may draft in a step.
#[derive(Clone, Copy, Debug)]
pub struct DraftBudget {
    pub tokens: usize,
    /// What one more row costs, in the job's steps.
    pub row_cost: f32,
    /// What it costs to make every job wait for as long as a step with one row takes, in the job's steps.
    pub step_scale: f32,
}

/// What the jobs of an engine draft from together. Its size is bounded.
#[derive(Default)]
pub struct DraftSources {
    pub history: DraftHistory,
    pub model: Option<DraftModel>,
    precedents: Precedents,
    weights: Weights,
}

impl DraftSources {
    pub fn new(model: Option<DraftModel>) -> Self {
        Self { model, ..Self::default() }
    }

    /// Notes what the model thought of the token after `tokens`, whether or not those are kept.
    pub fn observe(&mut self, salt: Salt, tokens: &[TokenId], nucleus: &[(TokenId, f32)]) {
        self.precedents.add(salt, tokens, nucleus.iter().copied());
    }
}

/// The reply that a draft continues.
pub struct Subject<'a> {
    /// The prompt and the reply, of which the first `settled` are final. Drafting leaves them as they were.
    pub tokens: &'a mut Vec<TokenId>,
    pub settled: usize,
    pub guide: &'a mut Guide,
    pub vocabulary: &'a Vocabulary,
    pub sampling: Sampling,
}

/// All that was guessed at one position. Each is scored whether or not it was used, so that an origin that has fallen
/// out of use can come back.
#[derive(Default)]
struct Guesses {
    copied: Option<Copied>,
    ballot: Option<Ballot>,
    proposed: Option<(TokenId, Evidence)>,
}

/// One job's material for guessing, and its latest draft.
#[derive(Default)]
pub struct Drafter {
    /// The prompt and the reply so far.
    text: Vec<u8>,
    prompt_len: usize,
    /// Where in `text` the answer or call being written begins.
    answer_start: usize,
    /// Earlier answers in the same format.
    earlier: Vec<u8>,
    /// Keys of the answer and the values that a ranker expects for them, as JSON.
    pub guessed: Vec<(String, String)>,
    salt: Salt,
    pub reading: Reading,
    /// Whether the draft model can be asked in this step, once that has been found out.
    is_ready: Option<bool>,
    pub tokens: Vec<TokenId>,
    /// For each position of the draft, and for the one after it.
    guesses: Vec<Guesses>,
}

impl Drafter {
    pub fn new(prompt: Vec<u8>) -> Self {
        Self { prompt_len: prompt.len(), answer_start: prompt.len(), text: prompt, ..Self::default() }
    }

    pub fn keep_apart(&mut self, salt: Salt) {
        (self.salt, self.reading.backlog.salt) = (salt, salt);
    }

    pub fn prompt(&self) -> &[u8] {
        &self.text[..self.prompt_len]
    }

    /// A point to [`rewind`](Self::rewind) to.
    pub fn mark(&self) -> (usize, usize) {
        (self.text.len(), self.answer_start)
    }

    pub fn rewind(&mut self, (len, answer_start): (usize, usize)) {
        self.text.truncate(len);
        self.answer_start = answer_start;
    }

    pub fn recall(&mut self, earlier_answers: &[u8]) {
        self.earlier = earlier_answers.to_vec();
    }

    /// Notes a token of the reply.
    pub fn push(&mut self, part: Part, bytes: &[u8]) {
        self.text.extend(bytes);
        if !matches!(part, Part::Answer | Part::ToolCall) {
            self.answer_start = self.text.len();
        }
    }

    /// The answer so far.
    pub fn answer(&self) -> &[u8] {
        &self.text[self.answer_start..]
    }

    pub fn clear(&mut self) {
        self.tokens.clear();
        self.guesses.clear();
        self.is_ready = None;
    }

    /// Drafts as many tokens as are expected to save time, leaving `subject` as it was.
    pub fn draft(&mut self, mut subject: Subject, sources: &mut DraftSources, budget: DraftBudget) -> Result<()> {
        let (checkpoint, mark, len) = (subject.guide.checkpoint(), self.mark(), subject.tokens.len());
        let row_cost = budget.row_cost + if subject.guide.constraint().is_some() { MASK_COST } else { 0.0 };
        let worthwhile = self.extend(&mut subject, sources, DraftBudget { row_cost, ..budget });
        self.tokens.extend(subject.tokens.drain(len..).take(*worthwhile.as_ref().unwrap_or(&0)));
        self.rewind(mark);
        sources.model.iter_mut().filter(|_| self.is_ready.is_none()).for_each(DraftModel::rest);
        worthwhile.and_then(|_| subject.guide.restore(checkpoint))
    }

    /// Adds guesses to `subject`, and returns how many of them are worth their rows.
    fn extend(&mut self, subject: &mut Subject, sources: &mut DraftSources, budget: DraftBudget) -> Result<usize> {
        let tokenizer = &subject.vocabulary.tokenizer;
        // The chance that the whole draft is accepted, and the steps that it is expected to save.
        let (mut chance, mut saving) = (1.0, 0.0);
        let mut best = (0, 0.0);
        let mut following = Following::default();
        let mut next = subject.guide.next();
        for len in 1..=budget.tokens {
            let mut guesses = Guesses::default();
            let guess = match next {
                Next::Done(_) => None,
                Next::Forced(token) => Some((token, 1.0)),
                Next::Free => self.guess(&mut guesses, &mut following, subject, sources, chance, budget)?,
            };
            self.guesses.push(guesses);
            let Some((token, likelihood)) = guess else { break };
            let Some(part) = subject.guide.push(token)? else { break };
            following.advance(token, tokenizer);
            self.push(part, tokenizer.bytes(token));
            subject.tokens.push(token);
            next = subject.guide.next();
            chance *= likelihood;
            let saves_a_step = next == Next::Free || (next.forced().is_some() && subject.guide.needs_survey());
            saving += if saves_a_step { chance } else { 0.0 } - budget.row_cost;
            if saving > best.1 {
                best = (len, saving);
            }
        }
        Ok(best.0)
    }

    /// The likeliest allowed token and its likelihood, if it is worth a row after a draft that is right with `chance`.
    fn guess(
        &mut self,
        guesses: &mut Guesses,
        following: &mut Following,
        subject: &mut Subject,
        sources: &mut DraftSources,
        chance: f32,
        budget: DraftBudget,
    ) -> Result<Option<(TokenId, f32)>> {
        let Subject { tokens, settled, guide, vocabulary, sampling } = subject;
        let (least, position) = (budget.row_cost / chance, guide.checkpoint().tokens);
        let mut best = if guide.constraint().is_some() {
            let texts = copying::Texts {
                all: &self.text,
                answer: self.answer(),
                earlier: &self.earlier,
                guessed: &self.guessed,
            };
            guesses.copied = following.guess(texts, guide, &vocabulary.tokenizer, &sources.history, least);
            guesses.copied.as_ref().and_then(|it| Some((it.token?, sources.history.likelihood(it.evidence))))
        } else {
            let noise = (sampling.candidates() > 1).then(|| sampling.noise(position));
            let mut ballot = sources.precedents.vote(self.salt, tokens, noise);
            ballot.add_copies(&self.text, self.prompt_len, &vocabulary.tokenizer);
            guesses.ballot.insert(ballot).winner(&sources.weights).filter(|&(token, _)| guide.allows(token))
        };

        let rival = best.map_or(0.0, |(_, likelihood)| likelihood);
        if let Some(model) = &mut sources.model
            && let Some(gain) = model.gain(chance, rival, budget)
            && *self.is_ready.get_or_insert_with(|| model.catch_up(&mut self.reading, tokens, *settled, gain, budget))
        {
            let mut mask = vec![0; vocabulary.text.len()];
            guide.mask(&mut mask)?;
            let question = Question { tokens, settled: *settled, mask: &mask, sampling: *sampling, position };
            guesses.proposed = model.ask(&mut self.reading, &question);
            let proposed = guesses.proposed.map(|(token, evidence)| (token, sources.history.likelihood(evidence)));
            best = proposed.filter(|&(_, likelihood)| likelihood > rival).or(best);
        }
        Ok(best.filter(|&(_, likelihood)| likelihood >= least))
    }

    /// Scores the guesses at a position of the draft against the token that was sampled there.
    pub fn score(&self, position: usize, sampled: TokenId, tokenizer: &Tokenizer, sources: &mut DraftSources) {
        let Some(Guesses { copied, ballot, proposed }) = self.guesses.get(position) else { return };
        if let Some(copied) = copied {
            sources.history.learn(copied.evidence, copied.foresaw(sampled, tokenizer));
        }
        if let Some(ballot) = ballot {
            sources.weights.learn(ballot, sampled);
        }
        if let (Some((token, evidence)), Some(model)) = (*proposed, &mut sources.model) {
            sources.history.learn(evidence, token == sampled);
            model.learn(token == sampled);
        }
    }
}
