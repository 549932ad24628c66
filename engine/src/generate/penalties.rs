//! What changes the logits of one position: biases, and penalties for the tokens that the reply has.
//!
//! A back end applies the repeat and presence penalties as it selects. A bias or a frequency penalty differs from token to
//! token, so with either the engine reads all logits and selects by itself.

use std::collections::BTreeMap;

use qwen_run_kernels::{Candidate, Penalties, Pick, TokenId};

use crate::{LogitBias, Sampling};

pub struct Penalized {
    /// Ascending and distinct.
    pub tokens: Vec<TokenId>,
    /// What the frequency penalty takes from each.
    lowered_by: Vec<f32>,
}

impl Penalized {
    /// `reply` has the tokens before the position.
    pub fn new(sampling: &Sampling, reply: impl DoubleEndedIterator<Item = TokenId>) -> Self {
        let is_on = sampling.penalties() != Penalties::OFF || sampling.frequency_penalty != 0.0;
        let mut counts = BTreeMap::<_, f32>::new();
        for token in reply.rev().take(if is_on { sampling.penalty_window.unwrap_or(usize::MAX) } else { 0 }) {
            *counts.entry(token).or_default() += sampling.frequency_penalty;
        }
        let (tokens, lowered_by) = counts.into_iter().unzip();
        Self { tokens, lowered_by }
    }

    /// What `pick` would give with `bias` before its own penalties, and the frequency penalty after them.
    pub fn select(&self, pick: Pick, bias: &LogitBias, logits: &[f32]) -> Vec<Candidate> {
        let mut logits = logits.to_vec();
        bias.0.iter().for_each(|(&token, bias)| logits[token as usize] += bias);
        for (token, frequency) in self.tokens.iter().zip(&self.lowered_by) {
            logits[token.index()] = pick.penalties.lower(logits[token.index()]) - frequency;
        }
        Pick { penalized: &[], ..pick }.apply(&logits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;

    #[test]
    fn the_window_counts_the_last_tokens_and_each_change_has_its_turn() {
        let (frequency_penalty, repeat_penalty, penalty_window) = (Some(0.5), Some(2.0), Some(3));
        let options = Options { frequency_penalty, repeat_penalty, penalty_window, ..Options::default() };
        let sampling = Sampling::new(&options, false).unwrap();
        let penalized = Penalized::new(&sampling, [0, 1, 2, 1].map(TokenId).into_iter());
        let pick =
            Pick { output: 0, mask: &[0b111], penalized: &penalized.tokens, penalties: sampling.penalties(), k: 9 };
        let best = penalized.select(pick, &[(2, 6.0), (3, 100.0)].into_iter().collect(), &[4.0; 4]);
        assert_eq!(best.iter().map(|it| (it.token.0, it.logit)).collect::<Vec<_>>(), [(2, 4.5), (0, 4.0), (1, 1.0)]);
    }
}
