//! The self-check: every kernel variant that a model will run, against the oracle.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::{Comparison, Finding, Sample, likeness, scenes};
use crate::tune::{Knob, Settings};
use crate::{Graph, Mixer, Result, RopePairs, Runner, TensorType, random};

/// Attention first reads this many tokens, which is enough for it to be split along the context.
const CONTEXT: usize = 260;

impl Comparison<'_> {
    /// The device's knobs.
    pub fn knobs(&self) -> Result<Vec<Knob>> {
        Ok(Runner::load(self.device, &selector(32)?)?.knobs())
    }

    /// For each of `settings`, the first comparison that the device fails with them, if any. Each distinct part of
    /// `model` runs at every step width that has kernels of its own.
    pub fn variants(&self, model: &Graph, settings: &[Settings]) -> Result<Vec<Option<Finding>>> {
        let mut failures = vec![None; settings.len()];
        for part in likeness::parts(model) {
            let mut runners = self.load(&part.graph(model)?)?;
            let scene = |runner: &mut Runner, widths: &[usize]| match part.mixer() {
                Some(Mixer::Attention(_)) => scenes::steps(runner, &[&[CONTEXT], widths].concat()),
                Some(Mixer::DeltaNet(_)) => Ok([scenes::committing(runner)?, scenes::prompt(runner, widths)?].concat()),
                None => scenes::steps(runner, widths),
            };
            let mut by_widths = HashMap::new();
            for (settings, failure) in settings.iter().zip(&mut failures).filter(|(_, failure)| failure.is_none()) {
                runners.device.tune(settings)?;
                let widths = runners.device.distinct_widths();
                let found = scene(&mut runners.device, &widths)?;
                let expected = match by_widths.entry(widths) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => {
                        let expected = scene(&mut runners.oracle, entry.key())?;
                        entry.insert(expected)
                    }
                };
                *failure = Some(runners.judge(part.name.clone(), &found, expected)).filter(|it| !it.passed());
            }
        }
        let selection = Finding::of_selections(&mut Runner::load(self.device, &selector(model.vocab)?)?)?;
        let other = self.outliers()?.into_iter().chain([selection]).find(|it| !it.passed());
        Ok(failures.into_iter().map(|failure| failure.or(other.clone())).collect())
    }
}

/// A graph without layers. Its rows are one block, so a logit does not depend on the order of a sum.
fn selector(vocab: usize) -> Result<Graph> {
    let graph = Sample::new(TensorType::Q8_0, 32, 32, [1, 1, 32], RopePairs::Halves)?.graph;
    let matrices = vec![random::matrix(TensorType::Q8_0, vocab, 32, &mut fastrand::Rng::with_seed(1))?];
    Ok(Graph { vocab, matrices, ..graph })
}
