//! Chooses one token from the best allowed candidates.

use qwen_run_kernels::{Candidate, Penalties, TokenId};
use qwen_run_models::SamplingDefaults;

use crate::options::Options;
use crate::report::Sampling;

impl Sampling {
    /// What `options` asks for, and otherwise what the model's makers recommend. Their penalties are for prose: under a
    /// format or in a tool call, they would keep the model from repeating a key or copying a number.
    pub(crate) fn new(options: &Options, recommended: SamplingDefaults) -> Self {
        let is_prose = options.format.is_none() && options.tools.is_empty();
        let penalties = if is_prose { recommended } else { SamplingDefaults::default() };
        Self {
            temperature: options.temperature.or(recommended.temperature).unwrap_or(1.0),
            top_k: options.top_k.or(recommended.top_k).unwrap_or(0),
            top_p: options.top_p.or(recommended.top_p).unwrap_or(1.0),
            min_p: options.min_p.or(recommended.min_p).unwrap_or(0.0),
            presence_penalty: options.presence_penalty.or(penalties.presence_penalty).unwrap_or(0.0),
            repeat_penalty: options.repeat_penalty.or(penalties.repeat_penalty).filter(|&it| it != 0.0).unwrap_or(1.0),
            frequency_penalty: options.frequency_penalty.unwrap_or(0.0),
            penalty_window: options.penalty_window.or(penalties.penalty_window),
            greedy_answer: false,
            // A drawn seed is reported in JSON, whose readers often keep only 53 bits.
            seed: options.seed.unwrap_or_else(|| fastrand::u32(..).into()),
        }
    }

    /// The settings of the answer that follows a thought with these, if it is greedy. It is where it has a format, unless
    /// the caller's `own` options ask for variety. A model's defaults are for its prose, and do not count.
    pub(crate) fn greedy(&self, own: &Options) -> Option<Self> {
        let is_greedy = own.format.is_some() && own.temperature.is_none() && !own.is_one_of_several;
        is_greedy.then(|| Self { temperature: 0.0, seed: self.seed, ..Self::new(own, SamplingDefaults::default()) })
    }

    pub(crate) fn penalties(&self) -> Penalties {
        Penalties { repeat: self.repeat_penalty, presence: self.presence_penalty }
    }

    /// How many of the best tokens [`Self::choose`] needs.
    pub(crate) fn candidates(&self) -> usize {
        match self.top_k {
            _ if self.temperature == 0.0 => 1,
            0 => usize::MAX,
            k => k,
        }
    }

    /// How far below the best logit another can still be drawn, apart from a negligible tail.
    pub(crate) fn margin(&self) -> f32 {
        const NEGLIGIBLE: f32 = 0.002;
        let least = self.min_p.max((1.0 - self.top_p) / 4.0).max(NEGLIGIBLE);
        if self.candidates() == 1 { 0.0 } else { -self.temperature * least.ln() }
    }

    /// Draws the reply's token at `position` from `candidates`, which are best first.
    pub(crate) fn choose(&self, candidates: &[Candidate], position: usize) -> Option<TokenId> {
        self.noise(position).draw(self.nucleus(candidates))
    }

    /// The tokens that can be drawn from `candidates`, each with the logarithm of its odds against the best.
    pub(crate) fn nucleus<'a>(&self, candidates: &'a [Candidate]) -> impl Iterator<Item = (TokenId, f32)> + use<'a> {
        let candidates = &candidates[..candidates.len().min(self.candidates())];
        let (best, temperature) = (candidates.first().map_or(0.0, |best| best.logit), self.temperature);
        let log_odds = move |it: &Candidate| if it.logit == best { 0.0 } else { (it.logit - best) / temperature };
        let odds = |candidate| f64::from(log_odds(candidate)).exp();
        let wanted = f64::from(self.top_p) * candidates.iter().map(odds).sum::<f64>();
        let mut total = 0.0;
        let kept = candidates.iter().map(odds).take_while(|&odds| {
            let before = total;
            total += odds;
            before == 0.0 || (before < wanted && odds >= f64::from(self.min_p))
        });
        candidates[..kept.count()].iter().map(move |candidate| (candidate.token, log_odds(candidate)))
    }

    pub(crate) fn noise(&self, position: usize) -> Noise {
        Noise(mix(mix(self.seed).wrapping_add(position as u64)))
    }
}

/// The random numbers of one position of a reply: one for each token.
///
/// A draw takes the token with the largest sum of its log odds and its noise, which is Gumbel's way to sample. The
/// noise depends on the seed, the position and the token alone. So drafting cannot shift it, and a drafter that draws
/// from nearly the same odds nearly always gets the same token.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Noise(u64);

impl Noise {
    pub fn of(self, token: TokenId) -> f32 {
        let uniform = ((mix(self.0 ^ u64::from(token.0)) >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
        -(-uniform.ln()).ln() as f32
    }

    pub fn draw(self, odds: impl IntoIterator<Item = (TokenId, f32)>) -> Option<TokenId> {
        let scores = odds.into_iter().map(|(token, log_odds)| (token, log_odds + self.of(token)));
        scores.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(token, _)| token)
    }
}

/// SplitMix64. It is written out so that no update of a dependency can change what a seed gives.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let value = (value ^ value >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let value = (value ^ value >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    value ^ value >> 31
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of draws that each of four tokens gets, when their probabilities are 0.5, 0.3, 0.15 and 0.05.
    fn shares(temperature: f32, top_p: f32, min_p: f32) -> [f32; 4] {
        let options = Options { seed: Some(5), ..Options::default() };
        let sampling = Sampling { temperature, top_p, min_p, ..Sampling::new(&options, SamplingDefaults::default()) };
        let candidates: Vec<_> = (0..)
            .zip([0.5f32, 0.3, 0.15, 0.05])
            .map(|(id, p)| Candidate { token: TokenId(id), logit: p.ln() })
            .collect();
        let mut shares = [0.0; 4];
        (0..10_000).for_each(|position| shares[sampling.choose(&candidates, position).unwrap().index()] += 1e-4);
        shares
    }

    #[test]
    fn draws_follow_the_settings() {
        for (found, expected) in [
            (shares(1.0, 1.0, 0.0), [0.5, 0.3, 0.15, 0.05]),
            (shares(0.5, 1.0, 0.0), [0.685, 0.247, 0.062, 0.007]),
            (shares(1.0, 0.7, 0.0), [0.625, 0.375, 0.0, 0.0]),
            (shares(1.0, 1.0, 0.2), [0.526, 0.316, 0.158, 0.0]),
            (shares(1.0, 0.0, 0.0), [1.0, 0.0, 0.0, 0.0]),
            (shares(0.0, 1.0, 0.0), [1.0, 0.0, 0.0, 0.0]),
        ] {
            let near = |(a, b): (&f32, f32)| (a - b).abs() < 0.015 && (*a == 0.0) == (b == 0.0);
            assert!(found.iter().zip(expected).all(near), "{found:?} should be {expected:?}");
        }
    }
}
