//! Speculative decoding: guesses the next tokens, so that one step can check several.
//!
//! A guess is only ever compared with what the sampler chose, so it decides how many steps an answer takes and never
//! what it says.

mod history;
mod lookup;

use qwen_run_kernels::TokenId;
use qwen_run_models::Tokenizer;

pub use self::history::DraftHistory;
use self::history::{Evidence, Origin};
use super::guide::{Guide, Next};
use super::report::Part;
use crate::Result;

/// How much a job may draft in a step.
#[derive(Clone, Copy, Debug)]
pub struct DraftBudget {
    pub tokens: usize,
    /// What one more row costs, in the job's steps.
    pub row_cost: f32,
}

/// Bytes that may come next, and the reason to think so.
struct Guess {
    evidence: Evidence,
    bytes: Vec<u8>,
}

/// One job's material for guessing, and its latest draft.
pub struct Drafter {
    /// The prompt and the reply so far.
    text: Vec<u8>,
    prompt_len: usize,
    /// Where in `text` the answer or call being written begins.
    answer_start: usize,
    /// Earlier answers in the same format.
    earlier: Vec<u8>,
    pub tokens: Vec<TokenId>,
    /// The guess at each position of the draft and at the one after it; none where the token is forced. The last is
    /// scored although it was not worth a row, so that an origin that has fallen out of use can come back.
    guesses: Vec<Option<Guess>>,
}

impl Drafter {
    pub fn new(prompt: Vec<u8>) -> Self {
        let (prompt_len, (earlier, tokens, guesses)) = (prompt.len(), Default::default());
        Self { text: prompt, prompt_len, answer_start: prompt_len, earlier, tokens, guesses }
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
    }

    /// Drafts as many tokens as are expected to save time, leaving `guide` as it was.
    pub fn draft(
        &mut self,
        guide: &mut Guide,
        tokenizer: &Tokenizer,
        history: &DraftHistory,
        budget: DraftBudget,
    ) -> Result<()> {
        let (checkpoint, mark) = (guide.checkpoint(), self.mark());
        // The chance that the whole draft is accepted, and the steps that it is expected to save.
        let (mut chance, mut saving) = (1.0, 0.0);
        let mut best = (0, 0.0);
        let mut following = Following::default();
        let mut next = guide.next();
        while self.tokens.len() < budget.tokens {
            let token = match next {
                Next::Done(_) => break,
                Next::Forced(token) => {
                    self.guesses.push(None);
                    token
                }
                Next::Free => {
                    let least = budget.row_cost / chance;
                    let Some((token, likelihood)) = self.guess(&mut following, guide, tokenizer, history, least) else {
                        break;
                    };
                    chance *= likelihood;
                    token
                }
            };
            let Some(part) = guide.push(token)? else { break };
            following.advance(token, tokenizer);
            self.push(part, tokenizer.bytes(token));
            self.tokens.push(token);
            next = guide.next();
            let saves_a_step = next == Next::Free || (next.forced().is_some() && guide.needs_logits());
            saving += if saves_a_step { chance } else { 0.0 } - budget.row_cost;
            if saving > best.1 {
                best = (self.tokens.len(), saving);
            }
        }
        self.tokens.truncate(best.0);
        self.rewind(mark);
        guide.restore(checkpoint)
    }

    /// Scores the guess at a position of the draft against the token that was sampled there.
    pub fn score(&self, position: usize, sampled: TokenId, tokenizer: &Tokenizer, history: &mut DraftHistory) {
        if let Some(Some(guess)) = self.guesses.get(position) {
            let right = match self.tokens.get(position) {
                Some(&drafted) => drafted == sampled,
                None => guess.bytes.starts_with(tokenizer.bytes(sampled)),
            };
            history.learn(guess.evidence, right);
        }
    }

    /// The likeliest allowed token and its likelihood, if that is at least `least`.
    fn guess(
        &mut self,
        following: &mut Following,
        guide: &mut Guide,
        tokenizer: &Tokenizer,
        history: &DraftHistory,
        least: f32,
    ) -> Option<(TokenId, f32)> {
        if let (Some(evidence), Some(&token)) = (following.evidence, following.tokens.first())
            && history.likelihood(evidence) >= least
            && guide.allows_text(token)
        {
            self.guesses.push(Some(Guess { evidence, bytes: tokenizer.bytes(token).to_vec() }));
            return Some((token, history.likelihood(evidence)));
        }
        let mut guesses = self.continuations(guide, tokenizer);
        guesses.sort_by(|a, b| history.likelihood(b.evidence).total_cmp(&history.likelihood(a.evidence)));
        for guess in guesses {
            let (evidence, likelihood) = (guess.evidence, history.likelihood(guess.evidence));
            if likelihood < least {
                self.guesses.push(Some(guess));
                break;
            }
            let tokens = tokenizer.encode_bytes(&guess.bytes);
            if let Some(&token) = tokens.first().filter(|&&token| guide.allows_text(token)) {
                self.guesses.push(Some(guess));
                *following = Following { evidence: Some(evidence), tokens };
                return Some((token, likelihood));
            }
        }
        None
    }

    /// What each origin expects next.
    fn continuations(&self, guide: &mut Guide, tokenizer: &Tokenizer) -> Vec<Guess> {
        let mut guesses = Vec::new();
        let mut offer = |origin, matched, bytes: &[u8]| {
            guesses.extend(
                (!bytes.is_empty()).then(|| Guess { evidence: Evidence { origin, matched }, bytes: bytes.to_vec() }),
            );
        };
        let constraint = guide.constraint();
        if let Some((matched, bytes)) = lookup::continuation(&self.text) {
            offer(if constraint.is_some() { Origin::TextInAnswer } else { Origin::Text }, matched, bytes);
        }
        if let Some(constraint) = constraint {
            let likely = constraint.likely(self.answer());
            offer(
                Origin::Grammar,
                0,
                &likely.iter().flat_map(|&token| tokenizer.bytes(token)).copied().collect::<Vec<_>>(),
            );
            if let Some((agreed, bytes)) = lookup::in_answers(&self.earlier, self.answer()) {
                offer(if agreed { Origin::TwoAnswers } else { Origin::OneAnswer }, 0, bytes);
            }
        }
        guesses
    }
}

/// The rest of the continuation that the draft is following.
#[derive(Default)]
struct Following {
    evidence: Option<Evidence>,
    tokens: Vec<TokenId>,
}

impl Following {
    fn advance(&mut self, token: TokenId, tokenizer: &Tokenizer) {
        match &mut self.evidence {
            Some(evidence) if self.tokens.first() == Some(&token) => {
                evidence.matched += tokenizer.bytes(self.tokens.remove(0)).len();
            }
            _ => *self = Self::default(),
        }
    }
}
