//! Weighs several guesses at a token of a thought or of free text.
//!
//! Each voter has odds against "none of these", which are the product of a factor for each of its traits. The voters for
//! one token add up. The factors are learned from what the model then says, by gradient steps on the log likelihood.

use qwen_run_kernels::TokenId;
use qwen_run_models::Tokenizer;

use super::lookup;

const LEARNING_RATE: f32 = 0.02;
/// Bounds a logarithm, so that a long run of luck is soon unlearned.
const MAX_WEIGHT: f32 = 5.0;

/// The logarithms of the factors at the start, rounded from a fit to SmolLM3's thoughts. The rows go by [`Trait`].
const PRIOR: [[f32; 8]; 6] = [
    [-1.7, -0.8, -0.4, -0.1, 0.3, 0.4, 0.7, 1.6],
    [0.8, 0.3, 0.0, -0.5, -0.7, -0.7, -0.7, -0.7],
    [-0.2, -0.3, -0.2, 0.0, 0.6, 0.6, 0.6, 0.6],
    [-0.2, 0.2, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
    [-4.3, -4.3, -2.5, -0.8, 0.8, 1.9, 1.9, 1.9],
    [-3.3, -3.3, -3.2, -1.8, -1.1, 0.6, 0.6, 0.6],
];

#[derive(Clone, Copy)]
enum Trait {
    Matched,
    Rank,
    Further,
    WasSure,
    FromPrompt,
    FromReply,
}

/// Who votes for a token.
#[derive(Clone, Copy)]
pub enum Voter {
    /// An earlier place, with its rank by likeness, how many of the last tokens match in a row (at least one), how many
    /// before those match too, and whether it allowed only one token.
    Precedent { rank: usize, matched: usize, further: usize, was_sure: bool },
    /// What followed the last `matched` bytes in the prompt, or else earlier in the reply.
    Copy { matched: usize, is_from_prompt: bool },
}

impl Voter {
    /// Its row and column in the weights, for each of its traits.
    fn traits(self) -> impl Iterator<Item = (usize, usize)> {
        let digits = |count: usize| (usize::BITS - count.leading_zeros()) as usize;
        let traits = match self {
            Self::Precedent { rank, matched, further, was_sure } => {
                let (rank, was_sure) = ((Trait::Rank, digits(rank)), (Trait::WasSure, usize::from(was_sure)));
                [(Trait::Matched, matched - 1), rank, (Trait::Further, further), was_sure].map(Some)
            }
            Self::Copy { matched, is_from_prompt } => {
                let from = if is_from_prompt { Trait::FromPrompt } else { Trait::FromReply };
                [Some((from, digits(matched))), None, None, None]
            }
        };
        traits.into_iter().flatten().map(|(row, column)| (row as usize, column.min(PRIOR[0].len() - 1)))
    }
}

/// The votes at one position.
#[derive(Default)]
pub struct Ballot(Vec<(TokenId, Voter)>);

impl Ballot {
    pub fn add(&mut self, token: TokenId, voter: Voter) {
        self.0.push((token, voter));
    }

    /// Adds what the prompt and the reply each suggest. `text` is both, and the prompt has `prompt_len` bytes.
    pub fn add_copies(&mut self, text: &[u8], prompt_len: usize, tokenizer: &Tokenizer) {
        let (prompt, reply) = text.split_at(prompt_len);
        for (source, is_from_prompt) in [(prompt, true), (reply, false)] {
            if let Some((matched, bytes)) = lookup::continuation(source, text)
                && let Some(&token) = tokenizer.encode_bytes(bytes).first()
            {
                self.add(token, Voter::Copy { matched, is_from_prompt });
            }
        }
    }

    /// The likeliest token, and its likelihood.
    pub fn winner(&self, weights: &Weights) -> Option<(TokenId, f32)> {
        let shares = self.shares(weights);
        self.0.iter().map(|&(token, _)| (token, self.likelihood(token, &shares))).max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The likelihood that each voter is the one that is right.
    fn shares(&self, weights: &Weights) -> Vec<f32> {
        let odds = |voter: Voter| voter.traits().map(|(row, column)| weights.0[row][column]).sum::<f32>().exp();
        let odds: Vec<_> = self.0.iter().map(|&(_, voter)| odds(voter)).collect();
        let total = 1.0 + odds.iter().sum::<f32>();
        odds.into_iter().map(|odds| odds / total).collect()
    }

    fn likelihood(&self, token: TokenId, shares: &[f32]) -> f32 {
        self.0.iter().zip(shares).filter(|((vote, _), _)| *vote == token).map(|(_, share)| share).sum()
    }
}

/// The logarithm of the factor for each value of each trait.
pub struct Weights([[f32; 8]; 6]);

impl Default for Weights {
    fn default() -> Self {
        Self(PRIOR)
    }
}

impl Weights {
    pub fn learn(&mut self, ballot: &Ballot, sampled: TokenId) {
        let shares = ballot.shares(self);
        let right = ballot.likelihood(sampled, &shares);
        for (&(token, voter), share) in ballot.0.iter().zip(shares) {
            let gradient = if token == sampled { share / right } else { 0.0 } - share;
            for (row, column) in voter.traits() {
                let weight = &mut self.0[row][column];
                *weight = (*weight + LEARNING_RATE * gradient).clamp(-MAX_WEIGHT, MAX_WEIGHT);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn likelihoods_come_to_match_how_often_each_voter_is_right() {
        let (mut ballot, mut weights) = (Ballot::default(), Weights::default());
        ballot.add(TokenId(1), Voter::Copy { matched: 24, is_from_prompt: true });
        ballot.add(TokenId(2), Voter::Precedent { rank: 0, matched: 1, further: 0, was_sure: false });
        assert_eq!(ballot.winner(&weights).unwrap().0, TokenId(1));
        for sampled in [2, 1, 2, 3, 2].into_iter().cycle().take(5000) {
            weights.learn(&ballot, TokenId(sampled));
        }
        let (token, likelihood) = ballot.winner(&weights).unwrap();
        assert!(token == TokenId(2) && (likelihood - 0.6).abs() < 0.03, "{token:?} {likelihood}");
    }
}
