//! What the model itself thought of a position, before the mask, the penalties and the temperature.

use std::sync::Arc;

use qwen_run_kernels::{Penalties, Pick, TokenId};

use super::report::{Alternative, Part, TokenLogprob};
use super::vocabulary::{Vocabulary, allows};

/// One position's probabilities.
pub struct Distribution<'a> {
    logits: &'a [f32],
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

impl<'a> Distribution<'a> {
    /// Lists the `top` likeliest tokens.
    pub fn new(vocabulary: &Vocabulary, logits: &'a [f32], mask: &[u32], top: usize) -> Self {
        let total = log_sum_exp(logits.iter().copied());
        let allowed = (0..).map(TokenId).zip(logits).filter(|(token, _)| allows(mask, *token));
        let allowed_logprob = (log_sum_exp(allowed.map(|(_, &logit)| logit)) - total).min(0.0);
        let pick = Pick { output: 0, mask: &vocabulary.anything, penalized: &[], penalties: Penalties::OFF, k: top };
        let likeliest = if top == 0 { Vec::new() } else { pick.apply(logits) };
        let alternative = |token: TokenId| {
            let bytes = vocabulary.tokenizer.bytes(token);
            Alternative {
                id: token.0,
                token: String::from_utf8_lossy(bytes).into_owned(),
                bytes: bytes.to_vec(),
                logprob: logits[token.index()] - total,
                allowed: allows(mask, token),
            }
        };
        let top = likeliest.iter().map(|candidate| alternative(candidate.token)).collect();
        Self { logits, total, summary: Arc::new(Summary { allowed_logprob, top }) }
    }

    /// Of all the tokens that the mask allows, together.
    pub fn allowed_logprob(&self) -> f32 {
        self.summary.allowed_logprob
    }

    pub fn logprob(&self, logit: f32) -> f32 {
        logit - self.total
    }

    pub fn score(&self, token: TokenId) -> Scored {
        Scored { token, logprob: self.logprob(self.logits[token.index()]), summary: self.summary.clone() }
    }
}

impl Scored {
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

fn log_sum_exp(logits: impl Iterator<Item = f32> + Clone) -> f32 {
    let highest = logits.clone().fold(f32::NEG_INFINITY, f32::max);
    highest + logits.map(|logit| f64::from((logit - highest).exp())).sum::<f64>().ln() as f32
}
