//! What changes the logits of one position: biases, and penalties for the tokens that the reply has.
//!
//! A back end applies the repeat and presence penalties as it selects. A bias or a frequency penalty differs from token to
//! token, so with either the engine reads all logits and selects by itself.

use qwen_run_kernels::{Candidate, Penalties, Pick, TokenId};

use crate::options::LogitBias;
use crate::report::Sampling;

/// Counts a reply's tokens as it grows.
#[derive(Default)]
pub struct Tally {
    /// Of the reply's first `counted` tokens.
    settled: Penalized,
    counted: usize,
}

impl Tally {
    /// The tokens before a position: `settled`, which only ever grows, and then those that may yet be taken back.
    pub fn at(&mut self, sampling: &Sampling, settled: &[TokenId], open: [&[TokenId]; 2]) -> Penalized {
        let (mut penalized, open) = (Penalized::default(), open.into_iter().flatten());
        if sampling.penalties() == Penalties::OFF && sampling.frequency_penalty == 0.0 {
            return penalized;
        }
        if let Some(window) = sampling.penalty_window {
            penalized.add(settled.iter().chain(open).rev().take(window));
            return penalized;
        }
        self.settled.add(&settled[self.counted..]);
        self.counted = settled.len();
        penalized = self.settled.clone();
        penalized.add(open);
        penalized
    }
}

/// The tokens that are penalized at one position.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Penalized {
    /// Ascending and distinct.
    pub tokens: Vec<TokenId>,
    /// How often each has occurred.
    counts: Vec<u32>,
}

impl Penalized {
    fn add<'a>(&mut self, tokens: impl IntoIterator<Item = &'a TokenId>) {
        for token in tokens {
            match self.tokens.binary_search(token) {
                Ok(at) => self.counts[at] += 1,
                Err(at) => {
                    self.tokens.insert(at, *token);
                    self.counts.insert(at, 1);
                }
            }
        }
    }

    /// What `pick` would give with `bias` before its own penalties, and the `frequency` penalty after them.
    pub fn select(&self, pick: Pick, bias: &LogitBias, frequency: f32, logits: &[f32]) -> Vec<Candidate> {
        let mut logits = logits.to_vec();
        bias.0.iter().for_each(|(&token, bias)| logits[token as usize] += bias);
        for (token, &count) in self.tokens.iter().zip(&self.counts) {
            logits[token.index()] = pick.penalties.lower(logits[token.index()]) - frequency * count as f32;
        }
        Pick { penalized: &[], ..pick }.best(&logits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::Options;

    #[test]
    fn the_window_counts_the_last_tokens_and_each_change_has_its_turn() {
        let (frequency_penalty, repeat_penalty, penalty_window) = (Some(0.5), Some(2.0), Some(3));
        let options = Options { frequency_penalty, repeat_penalty, penalty_window, ..Options::default() };
        let sampling = Sampling::new(&options, Default::default());
        let penalized = Tally::default().at(&sampling, &[0, 1].map(TokenId), [&[TokenId(2)], &[TokenId(1)]]);
        let pick = Pick { penalized: &penalized.tokens, penalties: sampling.penalties(), ..Pick::new(0, &[0b111], 9) };
        let best = penalized.select(pick, &[(2, 6.0), (3, 100.0)].into_iter().collect(), 0.5, &[4.0; 4]);
        assert_eq!(best.iter().map(|it| (it.token.0, it.logit)).collect::<Vec<_>>(), [(2, 4.5), (0, 4.0), (1, 1.0)]);
    }

    #[test]
    fn tokens_that_are_taken_back_are_not_counted_later() {
        let sampling =
            Sampling::new(&Options { presence_penalty: Some(1.0), ..Options::default() }, Default::default());
        let (mut tally, reply) = (Tally::default(), [7, 3, 7, 5].map(TokenId));
        let counted = |tokens: [u32; 3], counts: [u32; 3]| Penalized {
            tokens: tokens.map(TokenId).into(),
            counts: counts.into(),
        };
        assert_eq!(tally.at(&sampling, &reply[..2], [&[TokenId(9)], &[TokenId(3)]]), counted([3, 7, 9], [2, 1, 1]));
        assert_eq!(tally.at(&sampling, &reply, [&[], &[]]), counted([3, 5, 7], [1, 1, 2]));
    }
}
