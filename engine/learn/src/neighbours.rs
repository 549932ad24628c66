//! Finds the labels whose texts are most like a record's: by the cosine of their words, the rarer the weightier.

use rustc_hash::FxHashMap;

use crate::features;
use crate::tokens::Tokens;

/// For each word, the labels that have it.
pub struct Neighbours {
    having: FxHashMap<u64, Vec<usize>>,
    lengths: Vec<f32>,
}

fn distinct_terms(tokens: &Tokens) -> Vec<u64> {
    let mut terms: Vec<_> = features::terms(tokens).collect();
    terms.sort_unstable();
    terms.dedup();
    terms
}

impl Neighbours {
    pub fn of<'a>(labels: impl ExactSizeIterator<Item = &'a Tokens>) -> Self {
        let mut all = Self { having: FxHashMap::default(), lengths: vec![0.0; labels.len()] };
        for (label, tokens) in labels.enumerate() {
            distinct_terms(tokens).into_iter().for_each(|term| all.having.entry(term).or_default().push(label));
        }
        all.lengths = all.sums(all.having.keys().copied()).into_iter().map(f32::sqrt).collect();
        all
    }

    /// For each label, the squared weights of those of these words that it has.
    fn sums(&self, terms: impl Iterator<Item = u64>) -> Vec<f32> {
        let mut sums = vec![0.0; self.lengths.len()];
        for labels in terms.filter_map(|term| self.having.get(&term)) {
            let weight = (1.0 + self.lengths.len() as f32 / labels.len() as f32).ln().powi(2);
            labels.iter().for_each(|&label| sums[label] += weight);
        }
        sums
    }

    /// All labels, from the nearest.
    pub fn nearest(&self, tokens: &Tokens) -> Vec<usize> {
        let sums = self.sums(distinct_terms(tokens).into_iter());
        let likeness = |label: usize| sums[label] / self.lengths[label].max(1.0);
        let mut labels: Vec<_> = (0..sums.len()).collect();
        labels.sort_by(|&a, &b| likeness(b).total_cmp(&likeness(a)));
        labels
    }
}
