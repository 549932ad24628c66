//! What a step asks of a GPU, counted with no device: the real back end runs over a driver that only keeps the tally.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytemuck::Zeroable;

use super::{Driver, GpuBackend, Op, Pass, Ranking, Target};
use crate::select::whole_mask;
use crate::tune::{Knob, Settings};
use crate::{Feed, Graph, HeadRows, MAX_OUTPUTS, MAX_ROWS, MatrixId, Pick, Result, Runner, Sequence, TokenId, Widths};

/// The steps that are counted: a name, the sequences, the rows of each, and the length of each one's survey.
const STEPS: [(&str, usize, usize, usize); 4] =
    [("decode", 1, 1, 0), ("grounded", 1, 1, 8), ("8 at once", 8, 1, 0), ("prompt", 1, MAX_ROWS, 0)];

/// One step, from its tokens to the choice of the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Counts {
    /// The kind of step.
    pub step: &'static str,
    /// Its rows.
    pub rows: usize,
    /// Dispatches or launches of kernels.
    pub dispatches: usize,
    /// How often the output head is computed.
    pub head_passes: usize,
    /// How often the processor waits for the device.
    pub waits: usize,
    /// The weights that its products read, each once, if no two rows choose the same expert before all are chosen.
    pub bytes_read: u64,
    /// What is copied to the device.
    pub bytes_sent: usize,
    /// What is copied back.
    pub bytes_returned: usize,
}

/// The part of a driver that needs no device.
pub trait Plans: Send + 'static {
    /// See [`Driver::tile_rows`].
    fn tile_rows(&self, rows: usize) -> usize;

    /// How many kernels `ops` would launch.
    fn launches(&self, ops: &[Op]) -> usize;
}

/// Counts each kind of step of a [converted](super::convert) graph.
pub fn count(graph: &Graph, plans: impl Plans) -> Result<Vec<Counts>> {
    let tally = Tally::default();
    let sizes = graph.matrices.iter().map(|matrix| matrix.bytes()).collect();
    let driver = Counter { plans, sizes, tally: tally.clone(), rankings: [Zeroable::zeroed(); MAX_OUTPUTS] };
    let (mut runner, mask) = (Runner::new(Box::new(GpuBackend::new(driver, graph)), graph), whole_mask(graph.vocab));
    let count = |(step, sequences, rows, survey)| {
        let (mut sequences, tokens) = (vec![Sequence::default(); sequences], vec![TokenId(0); rows]);
        sequences.iter_mut().for_each(|sequence| sequence.commit_ahead(usize::MAX));
        let mut feeds: Vec<_> =
            sequences.iter_mut().map(|sequence| Feed { sequence, tokens: &tokens, outputs: 1 }).collect();
        let picks: Vec<_> = (0..feeds.len()).map(|output| Pick { survey, ..Pick::new(output, &mask, 20) }).collect();
        *tally.lock() = Counts { step, rows: rows * feeds.len(), ..Counts::default() };
        runner.submit(&mut feeds)?;
        runner.select(&picks, HeadRows::Allowed)?;
        Ok(*tally.lock())
    };
    STEPS.into_iter().map(count).collect()
}

#[derive(Clone, Default)]
struct Tally(Arc<Mutex<Counts>>);

impl Tally {
    fn lock(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_for(&self, bytes: usize) -> Result<()> {
        let mut counts = self.lock();
        counts.waits += 1;
        counts.bytes_returned += bytes;
        Ok(())
    }
}

struct Counter<P> {
    plans: P,
    /// Of each matrix.
    sizes: Vec<u64>,
    tally: Tally,
    rankings: [[Ranking; 2]; MAX_OUTPUTS],
}

impl<P> Counter<P> {
    fn bytes_read(&self, op: &Op) -> u64 {
        let size = |ids: &[MatrixId]| ids.iter().map(|id| self.sizes[id.0]).sum::<u64>();
        match op {
            Op::Product { matrices, .. } => size(matrices),
            Op::Experts { rows, experts: it, .. } => {
                let each = size(&[it.stacked.gate, it.stacked.up, it.stacked.down]) / it.count as u64;
                size(&[it.router]) + each * it.count.min(rows * it.used) as u64
            }
            _ => 0,
        }
    }
}

impl<P: Plans> Driver for Counter<P> {
    type Recording = Vec<Op>;
    type Slab = ();

    fn id(&self) -> String {
        "paper".into()
    }

    fn widths(&self) -> Widths {
        Widths { prompt: MAX_ROWS, decode: MAX_OUTPUTS, row_cost: 0.0 }
    }

    fn knobs(&self) -> Vec<Knob> {
        Vec::new()
    }

    fn tune(&mut self, _: &Settings) {}

    fn variants(&self, _: &[Op]) -> Vec<String> {
        Vec::new()
    }

    fn tile_rows(&self, rows: usize) -> usize {
        self.plans.tile_rows(rows)
    }

    fn free_memory(&self) -> Result<u64> {
        Ok(u64::MAX)
    }

    fn allocate_slab(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    fn address((): &()) -> u64 {
        0
    }

    fn copy(&mut self, _: (&(), usize), _: (&(), usize), _: usize) -> Result<()> {
        Ok(())
    }

    fn record(&mut self, _: &Pass, ops: &[Op]) -> Result<Vec<Op>> {
        Ok(ops.to_vec())
    }

    fn launch(&mut self, ops: &mut Vec<Op>, words: &[u32]) -> Result<()> {
        let is_head = |op: &&Op| matches!(op, Op::Product { target: Target::Logits { .. }, .. });
        let mut counts = self.tally.lock();
        counts.dispatches += self.plans.launches(ops);
        counts.head_passes += ops.iter().filter(is_head).count();
        counts.bytes_read += ops.iter().map(|op| self.bytes_read(op)).sum::<u64>();
        counts.bytes_sent += size_of_val(words);
        Ok(())
    }

    fn rankings(&mut self, picks: usize) -> Result<&[[Ranking; 2]]> {
        self.tally.wait_for(size_of_val(&self.rankings[..picks])).map(|()| &self.rankings[..picks])
    }

    fn read_logits(&mut self, logits: &mut [f32]) -> Result<()> {
        self.tally.wait_for(size_of_val(logits))
    }

    fn write_hidden(&mut self, values: &[f32]) -> Result<()> {
        self.tally.lock().bytes_sent += size_of_val(values);
        Ok(())
    }

    fn read_hidden(&mut self, _: usize, values: &mut [f32]) -> Result<()> {
        self.tally.wait_for(size_of_val(values))
    }

    fn replace_weights(&mut self, graph: &Graph) -> Result<()> {
        self.tally.lock().bytes_sent += graph.weight_bytes() as usize;
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.tally.wait_for(0)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::TensorType::{Q4K, Q6K};
    use crate::{RopePairs, check::Sample};

    /// `per_layer` is the dispatches of a decoded token for a dense layer, and for one with experts.
    pub fn assert_counts(count: fn(&Graph) -> Result<Vec<Counts>>, per_layer: [usize; 2]) {
        for (has_experts, per_layer) in [false, true].into_iter().zip(per_layer) {
            let graph = |layers| {
                let layer = |sample: Sample, _| {
                    let sample = sample.attention(Q4K, Q6K, true).unwrap();
                    if has_experts { sample.experts(Q4K, Q6K, [8, 128], false) } else { sample.feed_forward(Q4K, Q6K) }
                        .unwrap()
                };
                (0..layers).fold(Sample::new(Q4K, 2048, 768, [32, 4, 128], RopePairs::Halves).unwrap(), layer).graph
            };
            let [two, three] = [2, 3].map(|layers| count(&graph(layers)).unwrap());
            assert_eq!(three[0].dispatches - two[0].dispatches, per_layer);
            assert_eq!(three[0].bytes_read, graph(3).step_bytes());
            assert_eq!(three[1], Counts { step: "grounded", ..three[0] });
            let found: Vec<_> = three.iter().map(|it| (it.head_passes, it.waits, it.bytes_returned)).collect();
            assert_eq!(found, [(1, 1, 1040), (1, 1, 1040), (1, 1, 8 * 1040), (1, 1, 1040)]);
        }
    }
}
