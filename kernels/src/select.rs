//! From a row of logits to its best allowed tokens: the plain twin of the selection on a GPU.

use std::cmp::Ordering;

use crate::TokenId;

/// The largest `k` that a back end selects. Beyond it, read the logits and call [`Pick::apply`].
pub const MAX_TOP_K: usize = 64;

/// What lowers the logit of a token that has appeared before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Penalties {
    /// Divides a positive logit and multiplies a negative one.
    pub repeat: f32,
    /// Is then subtracted.
    pub presence: f32,
}

impl Penalties {
    /// No penalty.
    pub const OFF: Self = Self { repeat: 1.0, presence: 0.0 };

    /// The logit of a token that has appeared before.
    pub fn lower(self, logit: f32) -> f32 {
        (if logit > 0.0 { logit / self.repeat } else { logit * self.repeat }) - self.presence
    }
}

/// A token and its logit after penalties.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    /// The token.
    pub token: TokenId,
    /// Its logit.
    pub logit: f32,
}

impl Candidate {
    /// Best first. Ties go to the lowest token id.
    pub fn rank(&self, other: &Self) -> Ordering {
        other.logit.partial_cmp(&self.logit).unwrap_or(Ordering::Equal).then(self.token.cmp(&other.token))
    }
}

/// A request for the best allowed tokens of one output of the last step.
#[derive(Clone, Copy, Debug)]
pub struct Pick<'a> {
    /// An index into [`Step::outputs`](crate::Step::outputs).
    pub output: usize,
    /// Bit `t % 32` of word `t / 32` allows token `t`. Bits past the vocabulary are clear.
    pub mask: &'a [u32],
    /// The tokens that the penalties apply to, ascending and distinct.
    pub penalized: &'a [TokenId],
    /// The penalties.
    pub penalties: Penalties,
    /// How many candidates to keep, at least 1.
    pub k: usize,
}

impl Pick<'_> {
    /// The best `k` allowed tokens, best first. Logits that are masked are not read, and those that are not finite
    /// are never chosen, so there may be fewer.
    pub fn apply(&self, logits: &[f32]) -> Vec<Candidate> {
        let mut best = Vec::new();
        let mut floor = f32::NEG_INFINITY;
        let mut penalized = self.penalized;
        for (word, (&allowed, logits)) in self.mask.iter().zip(logits.chunks(32)).enumerate() {
            let here = penalized.iter().take_while(|token| token.index() / 32 == word).count();
            let lowered = penalized[..here].iter().fold(0u32, |bits, token| bits | 1 << (token.0 % 32));
            penalized = &penalized[here..];
            if allowed == 0 {
                continue;
            }
            let above = logits.iter().enumerate().fold(0, |bits, (i, &logit)| bits | u32::from(logit > floor) << i);
            let mut bits = allowed & (above | lowered);
            while bits != 0 {
                let i = bits.trailing_zeros();
                bits &= bits - 1;
                let logit = logits[i as usize];
                let logit = if lowered >> i & 1 == 1 { self.penalties.lower(logit) } else { logit };
                if logit.is_finite() {
                    best.push(Candidate { token: TokenId(word as u32 * 32 + i), logit });
                }
            }
            if best.len() / 2 >= self.k {
                floor = best.select_nth_unstable_by(self.k - 1, Candidate::rank).1.logit;
                best.truncate(self.k);
            }
        }
        best.sort_unstable_by(Candidate::rank);
        best.truncate(self.k);
        best
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selection_equals_a_full_sort() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let len = rng.usize(1..700);
            let odd = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
            let logits: Vec<f32> =
                (0..len).map(|_| odd.get(rng.usize(..60)).copied().unwrap_or(rng.i32(-20..20) as f32)).collect();
            let allowed: Vec<u32> = (0..len as u32).filter(|_| rng.bool()).collect();
            let mut mask = vec![0; len.div_ceil(32)];
            allowed.iter().for_each(|t| mask[*t as usize / 32] |= 1 << (t % 32));
            let penalized: Vec<_> = (0..len as u32).filter(|_| rng.u8(..) < 40).map(TokenId).collect();
            let penalties = Penalties { repeat: 0.5 + rng.f32(), presence: rng.f32() * 4.0 - 2.0 };
            let k = rng.usize(1..40);

            let candidate = |&t: &u32| {
                let (token, logit) = (TokenId(t), logits[t as usize]);
                Candidate { token, logit: if penalized.contains(&token) { penalties.lower(logit) } else { logit } }
            };
            let mut expected: Vec<_> = allowed.iter().map(candidate).filter(|c| c.logit.is_finite()).collect();
            expected.sort_by(Candidate::rank);
            expected.truncate(k);
            assert_eq!(Pick { output: 0, mask: &mask, penalized: &penalized, penalties, k }.apply(&logits), expected);
        }
    }
}
