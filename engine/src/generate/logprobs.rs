//! What the model itself thought of a position, before the mask, the penalties and the temperature.

use qwen_run_kernels::{Penalties, Pick, TokenId};

use super::vocabulary::{Vocabulary, allows};
use crate::{Alternative, Part, TokenLogprob};

/// One position's logits and mask.
pub struct Distribution<'a> {
    pub vocabulary: &'a Vocabulary,
    pub logits: &'a [f32],
    pub mask: &'a [u32],
}

impl Distribution<'_> {
    /// Describes the choice of `token`, with the `top` likeliest tokens.
    pub fn describe(&self, token: TokenId, part: Part, top: usize) -> TokenLogprob {
        let Self { vocabulary, logits, mask } = *self;
        let likeliest =
            Pick { output: 0, mask: &vocabulary.anything, penalized: &[], penalties: Penalties::OFF, k: top.max(1) }
                .apply(logits);
        let total = log_sum_exp(logits.iter().copied());
        let allowed = (0..).map(TokenId).zip(logits).filter(|(token, _)| allows(mask, *token));
        let allowed = log_sum_exp(allowed.map(|(_, &logit)| logit));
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
        let top = likeliest.iter().take(top).map(|candidate| alternative(candidate.token)).collect();
        let Alternative { id, token, bytes, logprob, .. } = alternative(token);
        TokenLogprob { id, token, bytes, logprob, allowed_logprob: (allowed - total).min(0.0), part, top }
    }
}

fn log_sum_exp(logits: impl Iterator<Item = f32> + Clone) -> f32 {
    let highest = logits.clone().fold(f32::NEG_INFINITY, f32::max);
    highest + logits.map(|logit| f64::from((logit - highest).exp())).sum::<f64>().ln() as f32
}
