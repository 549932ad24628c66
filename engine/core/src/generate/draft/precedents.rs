//! What the model made of recent places in thoughts and free text, its own and those of other requests.
//!
//! Thoughts under one instruction resemble each other. A place whose last tokens are like those of an earlier one is
//! likely to have similar odds, and drawing from those with the present noise then gives the model's own token.

use std::cmp::Reverse;
use std::collections::VecDeque;

use qwen_run_kernels::TokenId;

use super::vote::{Ballot, Voter};
use crate::generate::Salt;
use crate::generate::sampling::Noise;

/// The places that are remembered, at 80 bytes each.
const CAPACITY: usize = 1 << 15;
/// The tokens before a place that are compared.
const CONTEXT: usize = 8;
/// The likeliest tokens that are kept for a place.
const ODDS: usize = 4;
/// How many of the most similar places vote.
const VOTERS: usize = 16;
/// Stands for no token.
const NONE: TokenId = TokenId(u32::MAX);

struct Precedent {
    salt: Salt,
    /// Latest first.
    context: [TokenId; CONTEXT],
    /// Tokens with their log odds, best first.
    odds: [(TokenId, f32); ODDS],
}

/// Oldest first.
#[derive(Default)]
pub struct Precedents {
    places: VecDeque<Precedent>,
    /// The last token before each place again, where it is quick to search.
    keys: VecDeque<TokenId>,
}

impl Precedents {
    pub fn add(&mut self, salt: Salt, tokens: &[TokenId], mut odds: impl Iterator<Item = (TokenId, f32)>) {
        if self.places.len() == CAPACITY {
            self.places.pop_front();
            self.keys.pop_front();
        }
        let (context, odds) = (context(tokens), std::array::from_fn(|_| odds.next().unwrap_or((NONE, f32::MIN))));
        self.places.push_back(Precedent { salt, context, odds });
        self.keys.push_back(context[0]);
    }

    /// Has the places most like the end of `tokens` each draw a token, with `noise` if the reply is sampled.
    pub fn vote(&self, salt: Salt, tokens: &[TokenId], noise: Option<Noise>) -> Ballot {
        let context = context(tokens);
        let likeness = |index: usize| {
            let same = self.places[index].context.iter().zip(&context).map(|(a, b)| a == b);
            let matched = same.clone().take_while(|&same| same).count();
            (index, matched, same.filter(|&same| same).count() - matched)
        };
        let found =
            self.keys.iter().enumerate().filter(|&(at, key)| *key == context[0] && self.places[at].salt == salt);
        let mut found: Vec<_> = found.map(|(index, _)| likeness(index)).collect();
        let order = |&(index, matched, further): &(usize, usize, usize)| Reverse((2 * matched + further, index));
        if found.len() > VOTERS {
            found.select_nth_unstable_by_key(VOTERS, order);
            found.truncate(VOTERS);
        }
        found.sort_unstable_by_key(order);

        let mut ballot = Ballot::default();
        for (rank, (index, matched, further)) in found.into_iter().enumerate() {
            let odds = self.places[index].odds.into_iter().filter(|&(token, _)| token != NONE);
            let was_sure = odds.clone().count() == 1;
            let likeliest = odds.clone().next().map(|(token, _)| token);
            if let Some(token) = noise.map_or(likeliest, |noise| noise.draw(odds)) {
                ballot.add(token, Voter::Precedent { rank, matched, further, was_sure });
            }
        }
        ballot
    }
}

fn context(tokens: &[TokenId]) -> [TokenId; CONTEXT] {
    let mut latest = tokens.iter().rev();
    std::array::from_fn(|_| latest.next().copied().unwrap_or(NONE))
}

#[cfg(test)]
mod tests {
    use super::super::vote::Weights;
    use super::*;

    #[test]
    fn the_most_similar_place_wins_and_the_oldest_are_forgotten() {
        let mut precedents = Precedents::default();
        let add = |to: &mut Precedents, tokens: [u32; 3], next| {
            to.add(Salt::default(), &tokens.map(TokenId), [(TokenId(next), 0.0)].into_iter())
        };
        let winner = |of: &Precedents| {
            of.vote(Salt::default(), &[1, 2, 3].map(TokenId), None).winner(&Weights::default()).map(|it| it.0)
        };
        add(&mut precedents, [1, 2, 3], 10);
        add(&mut precedents, [5, 5, 3], 11);
        assert_eq!(winner(&precedents), Some(TokenId(10)));
        (1..CAPACITY).for_each(|_| add(&mut precedents, [7, 7, 7], 12));
        assert_eq!((winner(&precedents), precedents.places.len()), (Some(TokenId(11)), CAPACITY));
    }
}
