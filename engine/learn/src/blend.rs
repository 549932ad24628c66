//! Weighs the model's value against the ranker's, and gives each its probability of being right.
//!
//! It is a multinomial logistic regression over a slot's choices and one more, which stands for all other values. Its
//! few weights are drawn towards a prior, so that a handful of labels moves them little.

use crate::slot::Slot;

const SIGNS: usize = 6;
/// For the ranker's log probability; the model's value; the log odds of the model's confidence in that; a rival that
/// overlaps it; an item that the model did not write being left out; and all other values.
const PRIOR: [f32; SIGNS] = [0.6, 1.0, 0.5, 0.5, 1.0, -3.0];
const PRIOR_DEVIATION: [f32; SIGNS] = [0.4, 1.5, 0.4, 1.0, 1.5, 1.5];
/// No probability counts as lower.
const FLOOR: f32 = 1e-4;
const ROUNDS: usize = 40;
/// How much likelier no value must be than the model's. A doubtful value is seen in a review, and a missing one is not.
const REMOVAL_LEAD: f32 = 4.0;

/// A slot, and which of its choices are right. If none is, another value is.
pub struct Case {
    pub slot: Slot,
    pub right: Vec<bool>,
}

pub struct Blend([f32; SIGNS]);

fn signs(slot: &Slot) -> Vec<[f32; SIGNS]> {
    let odds = slot.confidence.map_or(0.0, |it| (it.max(FLOOR) / (1.0 - it).max(FLOOR)).ln().clamp(-5.0, 5.0));
    let choices = slot.choices.iter().enumerate().map(|(index, choice)| {
        let own = f32::from(index == 0);
        [
            (choice.probability + FLOOR).ln(),
            own,
            own * odds,
            choice.overlaps.into(),
            own * f32::from(slot.is_addition),
            0.0,
        ]
    });
    choices.chain([[0.0, 0.0, 0.0, 0.0, 0.0, 1.0]]).collect()
}

impl Blend {
    /// By Newton's method on one weight after another.
    pub fn fit(cases: &[&Case]) -> Self {
        let cases: Vec<_> = cases
            .iter()
            .map(|case| (signs(&case.slot), [&case.right[..], &[!case.right.contains(&true)]].concat()))
            .collect();
        let mut blend = Self(PRIOR);
        for sign in (0..SIGNS).cycle().take(ROUNDS * SIGNS) {
            let mut curvature = PRIOR_DEVIATION[sign].powi(-2);
            let mut slope = (PRIOR[sign] - blend.0[sign]) * curvature;
            for (signs, right) in &cases {
                let all: Vec<_> = blend.softmax(signs).into_iter().zip(signs.iter().map(|it| it[sign])).collect();
                let mean: f32 = all.iter().map(|(probability, value)| probability * value).sum();
                let rights = all
                    .iter()
                    .zip(right)
                    .filter(|(_, is_right)| **is_right)
                    .map(|((probability, value), _)| (probability + 1e-20, value));
                let (mass, sum) = rights.fold((0.0, 0.0), |(mass, sum), (probability, value)| {
                    (mass + probability, sum + probability * value)
                });
                slope += sum / mass - mean;
                curvature += all.iter().map(|(probability, value)| probability * (value - mean).powi(2)).sum::<f32>();
            }
            blend.0[sign] += (slope / curvature).clamp(-PRIOR_DEVIATION[sign], PRIOR_DEVIATION[sign]);
        }
        blend
    }

    fn softmax(&self, signs: &[[f32; SIGNS]]) -> Vec<f32> {
        let mut all: Vec<f32> =
            signs.iter().map(|signs| signs.iter().zip(self.0).map(|(sign, weight)| sign * weight).sum()).collect();
        let top = all.iter().copied().fold(f32::MIN, f32::max);
        all.iter_mut().for_each(|it| *it = (*it - top).exp());
        let total: f32 = all.iter().sum();
        all.iter_mut().for_each(|it| *it /= total);
        all
    }

    /// The index and the probability of each choice, from the best. The model's wins a tie.
    pub fn ranked(&self, slot: &Slot) -> Vec<(usize, f32)> {
        let mut all: Vec<_> = self.softmax(&signs(slot)).into_iter().take(slot.choices.len()).enumerate().collect();
        let weight = |&(index, probability): &(usize, f32)| {
            if index > 0 && slot.choices[index].key.is_none() { probability / REMOVAL_LEAD } else { probability }
        };
        all.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slot::Choice;
    use crate::tokens::Key;

    #[test]
    fn a_value_is_replaced_by_a_likelier_one_but_taken_out_only_by_a_clear_lead() {
        let best = |rival: Option<Key>, probability: f32| {
            let choice =
                |key, probability| Choice { key, loose_key: key, candidate: None, probability, overlaps: false };
            let choices = vec![choice(Some(Key::of("own")), 1.0 - probability), choice(rival, probability)];
            let slot = Slot { pointer: String::new(), is_addition: false, confidence: None, choices };
            Blend([1.0, 0.0, 0.0, 0.0, 0.0, -9.0]).ranked(&slot)[0].0
        };
        assert_eq!([best(Some(Key::of("other")), 0.6), best(None, 0.6), best(None, 0.9)], [1, 0, 1]);
    }
}
