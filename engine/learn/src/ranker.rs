//! A log-linear model that scores the candidates of one field.
//!
//! Each right value competes with all wrong candidates, and with no value at all. Where the field may have many values, no
//! value competes with the wrong ones too, and so its score becomes the threshold between the two sorts.

use crate::candidates::Candidates;
use crate::features::Units;
use crate::field::{Kind, Place};
use crate::tokens::Gap;

/// Of stochastic gradient descent. It falls to nothing over the passes.
const FIRST_RATE: f32 = 0.15;
/// The weight of the squared length of the weights, against the sum of the labels' losses.
const PENALTY: f32 = 0.15;
/// The passes over the labels are as many as make this many steps, within their range.
const STEPS: usize = 1500;
const PASSES: std::ops::RangeInclusive<usize> = 4..=30;
/// A smaller part of a gradient is not followed.
const NEGLIGIBLE: f32 = 1e-4;
/// No value has one feature where a candidate has dozens, so that one counts several times.
const NO_VALUE_SCALE: f32 = 3.0;

// The weights of what no unit shows come first.
const NO_VALUE: usize = 0;
const KNOWN_VALUE: usize = 1;
const UNBALANCED: usize = 2;
const EDGES: usize = 3;
const LENGTHS: usize = EDGES + 27;
const OF_UNITS: usize = LENGTHS + 16;

/// One field of one record, as a ranker sees it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub candidates: Candidates<'a>,
    pub units: &'a Units<u32>,
    /// The candidates that are this field's value in another label.
    pub known: &'a [u32],
}

pub struct Example<'a> {
    pub view: View<'a>,
    /// For each right value, the candidates that have it.
    pub right: &'a [Vec<u32>],
}

pub struct Ranker(Vec<f32>);

impl Ranker {
    /// `features` is the size of the vocabulary.
    pub fn fit(examples: &[Example], features: usize) -> Self {
        let mut ranker = Self(vec![0.0; OF_UNITS + features]);
        let passes = (STEPS / examples.len().max(1)).clamp(*PASSES.start(), *PASSES.end());
        let (mut order, mut random): (Vec<_>, _) = (examples.iter().collect(), fastrand::Rng::with_seed(1));
        for pass in 0..passes {
            let rate = FIRST_RATE * (1.0 - pass as f32 / passes as f32);
            random.shuffle(&mut order);
            for example in &order {
                let mut scores = ranker.scores(example.view);
                into_gradient(&mut scores, example);
                ranker.step(example.view, &scores, rate / (example.right.len().max(1) as f32).sqrt());
            }
            ranker.0.iter_mut().for_each(|weight| *weight *= 1.0 - rate * PENALTY);
        }
        ranker
    }

    /// By index. An unused one has minus infinity.
    pub fn scores(&self, view: View) -> Vec<f32> {
        let View { candidates, units, known } = view;
        let of_unit =
            |unit: usize| units.get(unit).iter().map(|&feature| self.0[OF_UNITS + feature as usize]).sum::<f32>();
        let (mut scores, tokens) = (vec![f32::NEG_INFINITY; candidates.none() + 1], candidates.tokens);
        if let Kind::Copy(longest) = candidates.field.kind {
            let sums: Vec<f32> = (0..units.reading(0)).map(of_unit).collect();
            for (first, row) in scores.chunks_exact_mut(longest).enumerate().take(tokens.all.len()) {
                let mut sum = sums[units.start(first)] + sums[units.line(tokens.all[first].line)];
                for (score, last) in
                    row.iter_mut().zip(first..).take_while(|(_, last)| *last == first || tokens.gap(*last) != Gap::Text)
                {
                    sum += sums[units.member(last)];
                    *score = sum + sums[units.end(last)] + of_run(view, first, last).map(|it| self.0[it]).sum::<f32>();
                }
            }
        } else {
            for (index, score) in scores.iter_mut().enumerate() {
                *score = of_reading(view, index).map_or(f32::NEG_INFINITY, |all| all.into_iter().map(of_unit).sum());
            }
        }
        known.iter().for_each(|&index| scores[index as usize] += self.0[KNOWN_VALUE]);
        scores[candidates.none()] = NO_VALUE_SCALE * self.0[NO_VALUE];
        scores
    }

    fn step(&mut self, view: View, gradient: &[f32], rate: f32) {
        let View { candidates, units, known } = view;
        let mut of_units = vec![0.0; units.len()];
        for (index, &part) in gradient.iter().enumerate().filter(|(_, part)| part.abs() > NEGLIGIBLE) {
            let Some(run) = candidates.place(index) else { continue };
            if let Kind::Copy(_) = candidates.field.kind {
                let line = units.line(candidates.tokens.all[run.start].line);
                let members = run.clone().map(|token| units.member(token));
                members
                    .chain([units.start(run.start), units.end(run.end - 1), line])
                    .for_each(|unit| of_units[unit] += part);
                of_run(view, run.start, run.end - 1).for_each(|weight| self.0[weight] += rate * part);
            } else {
                of_reading(view, index).into_iter().flatten().for_each(|unit| of_units[unit] += part);
            }
        }
        for (unit, part) in of_units.into_iter().enumerate().filter(|(_, part)| *part != 0.0) {
            units.get(unit).iter().for_each(|&feature| self.0[OF_UNITS + feature as usize] += rate * part);
        }
        self.0[KNOWN_VALUE] += rate * known.iter().map(|&index| gradient[index as usize]).sum::<f32>();
        self.0[NO_VALUE] += rate * NO_VALUE_SCALE * gradient[candidates.none()];
    }
}

fn of_reading(View { candidates, units, .. }: View, index: usize) -> Option<[usize; 4]> {
    let run = candidates.place(index)?;
    Some([
        units.start(run.start),
        units.end(run.end - 1),
        units.line(candidates.tokens.all[run.start].line),
        units.reading(index),
    ])
}

/// The weights of a run as a whole: its length, whether it fills or crosses cells and lines, and an open bracket.
fn of_run(view: View, first: usize, last: usize) -> impl Iterator<Item = usize> {
    let tokens = view.candidates.tokens;
    let (a, z) = (&tokens.all[first], &tokens.all[last]);
    let edge = |gap: Gap| usize::from(gap >= Gap::Cell) + usize::from(gap >= Gap::Line);
    let crossed = usize::from(a.cell != z.cell) + usize::from(a.line != z.line);
    let edges = EDGES + 9 * crossed + 3 * edge(a.gap) + edge(tokens.gap(last + 1));
    let length = LENGTHS + if last - first < 8 { last - first } else { (6 + (last - first) / 4).min(15) };
    [edges, length, UNBALANCED].into_iter().take(2 + usize::from(a.depth[0] != z.depth[1]))
}

/// Replaces each score by how the log likelihood of the right values grows with it.
fn into_gradient(scores: &mut [f32], Example { view, right }: &Example) {
    let mut take = |index: &u32| (*index as usize, std::mem::replace(&mut scores[*index as usize], f32::NEG_INFINITY));
    let values: Vec<Vec<(usize, f32)>> = right.iter().map(|value| value.iter().map(&mut take).collect()).collect();
    let top = scores.iter().copied().fold(f32::MIN, f32::max);
    scores.iter_mut().for_each(|score| *score = if *score > top - 16.0 { (*score - top).exp() } else { 0.0 });
    let wrong = f64::from(scores.iter().sum::<f32>());
    let mass = |score: f32| f64::from((score - top).clamp(-200.0, 200.0)).exp();
    let sums: Vec<f64> = values.iter().map(|value| value.iter().map(|it| mass(it.1)).sum()).collect();
    let wants_none = right.is_empty() || view.candidates.field.place() != Place::Single;
    let share = sums.iter().chain(wants_none.then_some(&0.0)).map(|sum| 1.0 / (wrong + sum)).sum::<f64>() as f32;
    scores.iter_mut().for_each(|score| *score *= -share);
    scores[view.candidates.none()] += f32::from(wants_none);
    for (value, sum) in values.iter().zip(sums) {
        value
            .iter()
            .for_each(|&(index, score)| scores[index] += (mass(score) * (1.0 / sum - 1.0 / (wrong + sum))) as f32);
    }
}
