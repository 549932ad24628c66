//! What the model itself thought of a position, before the mask, the penalties and the temperature.

use std::sync::Arc;

use qwen_run_kernels::{Candidate, Survey, TokenId};

use super::vocabulary::{Vocabulary, allows};
use crate::report::{Alternative, Part, TokenLogprob};

/// A model whose best token is less likely than this (as a logarithm) has no wish that the mask could overrule.
const LEAST_WISH: f32 = -2.3;

/// One position's probabilities.
pub struct Distribution {
    /// The tokens that can be chosen, with the model's own logits.
    candidates: Vec<Candidate>,
    /// The logarithm of the softmax's denominator.
    total: f32,
    summary: Arc<Summary>,
}

/// What is the same for every token of a position.
struct Summary {
    allowed_logprob: f32,
    top: Vec<Alternative>,
}

/// A token at a position, with its probability.
#[derive(Clone)]
pub struct Scored {
    pub token: TokenId,
    logprob: f32,
    summary: Arc<Summary>,
}

impl Distribution {
    /// `candidates` have their logits from before any penalty.
    pub fn new(vocabulary: &Vocabulary, survey: &Survey, mask: &[u32], candidates: Vec<Candidate>) -> Self {
        let alternative = |&Candidate { token, logit }: &Candidate| {
            let bytes = vocabulary.tokenizer.bytes(token);
            Alternative {
                id: token.0,
                token: String::from_utf8_lossy(bytes).into_owned(),
                bytes: bytes.to_vec(),
                logprob: (logit - survey.total).min(0.0),
                allowed: allows(mask, token),
            }
        };
        let top = survey.top.iter().map(alternative).collect();
        let allowed_logprob = (survey.allowed - survey.total).min(0.0);
        Self { candidates, total: survey.total, summary: Arc::new(Summary { allowed_logprob, top }) }
    }

    /// Of all the tokens that the mask allows, together.
    pub fn allowed_logprob(&self) -> f32 {
        self.summary.allowed_logprob
    }

    /// The model's best token and its log probability, if the mask refuses it and allows less than that in all.
    pub fn wish(&self) -> Option<(TokenId, f32)> {
        let best = self.summary.top.first().filter(|best| !best.allowed)?;
        (best.logprob > self.allowed_logprob().max(LEAST_WISH)).then_some((TokenId(best.id), best.logprob))
    }

    pub fn logprob(&self, logit: f32) -> f32 {
        logit - self.total
    }

    /// For one of the candidates.
    pub fn score(&self, token: TokenId) -> Scored {
        let logit = self.candidates.iter().find(|it| it.token == token).map_or(f32::MIN, |it| it.logit);
        Scored { token, logprob: self.logprob(logit).min(0.0), summary: self.summary.clone() }
    }
}

impl Scored {
    /// A token that the engine writes for what the model spelled in another way, with that spelling's probability.
    pub fn respelled(token: TokenId, logprob: f32) -> Self {
        Self { token, logprob, summary: Arc::new(Summary { allowed_logprob: 0.0, top: Vec::new() }) }
    }

    pub fn allowed_logprob(&self) -> f32 {
        self.summary.allowed_logprob
    }

    pub fn logprob(&self) -> f32 {
        self.logprob
    }
}

/// The report's entry for a token. One that was written without asking the model counts as certain.
pub fn describe(token: TokenId, bytes: &[u8], part: Part, scored: Option<&Scored>) -> TokenLogprob {
    TokenLogprob {
        id: token.0,
        token: String::from_utf8_lossy(bytes).into_owned(),
        bytes: bytes.to_vec(),
        logprob: scored.map_or(0.0, Scored::logprob),
        allowed_logprob: scored.map_or(0.0, |it| it.summary.allowed_logprob),
        part,
        top: scored.map_or_else(Vec::new, |it| it.summary.top.clone()),
    }
}
