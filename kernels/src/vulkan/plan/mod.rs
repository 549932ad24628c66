//! From a pass to its dispatches. Nothing here touches the device.

mod attention;
mod products;

use self::products::Target;
use super::kernel::{Dispatch, Kernel, Operand};
use super::repack::{Format, TILE_ROWS};
use super::{tuning::Tuning, weights::Weights};
use crate::gpu::{Activations, Bucket, CandidateWords, PickLayout};
use crate::{Dims, Graph, Head, HeadRows, MAX_OUTPUTS, MAX_ROWS, MAX_TOP_K, Op, RopePairs, VectorId};

const SELECT_THREADS: usize = 256;
/// The entries that each thread of a selection looks at.
const SELECT_EACH: usize = 16;

/// The candidates that a selection leaves for each pick take this many bytes.
pub const CANDIDATE_BYTES: usize = MAX_TOP_K * size_of::<CandidateWords>();

/// The buffers that a pass works in.
#[derive(Clone, Copy, Debug)]
pub enum Scratch {
    /// The words of a [`Bucket`].
    Step,
    /// The words of a [`PickLayout`].
    Picks,
    /// The residual stream, as f32.
    Hidden,
    /// The normalized residual stream, as an operand.
    Normed,
    /// The input of `ProjectAdd`, as an operand.
    Inner,
    /// Queries, keys and values before rotation, as f32.
    Qkv,
    /// See `shaders/attention.glsl`.
    Queries,
    /// Likewise.
    Partials,
    /// Rows of [`Planner::logit_width`].
    Logits,
    /// What the rounds of a selection pass on, one round after another.
    Candidates,
}

/// A graph without its weights, and the addresses of everything on the device.
pub struct Planner {
    pub dims: Dims,
    pub tuning: Tuning,
    /// By [`Scratch`].
    pub scratch: Vec<u64>,
    weights: Weights,
    ops: Vec<Op>,
    head: Head,
    pairs: RopePairs,
    /// The bits of the norms' epsilon.
    epsilon: usize,
    /// Whether any matrix is F16.
    floats: bool,
}

impl Planner {
    /// A planner that still lacks the addresses of its scratch buffers.
    pub fn new(graph: &Graph, weights: Weights, tuning: Tuning) -> Self {
        Self {
            dims: graph.dims,
            tuning,
            scratch: Vec::new(),
            floats: weights.matrices.iter().any(|matrix| matrix.format == Format::F16),
            weights,
            ops: graph.ops.clone(),
            head: graph.head,
            pairs: graph.rope.pairs,
            epsilon: graph.norm_eps.to_bits() as usize,
        }
    }

    /// The size of each [`Scratch`] in bytes. Whole tiles and chunks may run past a bucket's rows, but not past
    /// [`MAX_ROWS`].
    pub fn scratch_sizes(&self) -> [u64; 10] {
        let Activations { hidden, qkv, inner, step_words, pick_words, .. } = Activations::new(&self.dims, MAX_ROWS);
        let operand = |values: usize| (2 * values).max(values / 32 * 16 * Operand::record(self.floats));
        let Dims { heads, head_dim, .. } = self.dims;
        [
            4 * step_words,
            4 * pick_words,
            4 * hidden,
            operand(hidden),
            operand(inner),
            4 * qkv,
            // A cooperative workgroup that starts at the last query reads up to 63 more.
            2 * (MAX_ROWS * heads + 64) * head_dim,
            4 * MAX_ROWS * heads * (head_dim + 4),
            4 * MAX_OUTPUTS * self.logit_width(),
            // Each round keeps far less than half of what the one before it kept.
            2 * MAX_OUTPUTS * self.logit_width().div_ceil(SELECT_THREADS * SELECT_EACH) * CANDIDATE_BYTES,
        ]
        .map(|bytes| bytes as u64)
    }

    /// The vocabulary, padded to whole tiles.
    pub fn logit_width(&self) -> usize {
        self.dims.vocab.next_multiple_of(TILE_ROWS)
    }

    /// The layers. With integer products, one is seven dispatches: each norm is part of the kernels around it.
    pub fn forward(&self, bucket: &Bucket) -> Vec<Dispatch> {
        let rows = bucket.rows;
        let operand = if self.tuning.is_cooperative(rows) { Operand::Halves } else { self.bytes(rows) };
        let mut plan = Vec::new();
        for (index, &op) in self.ops.iter().enumerate() {
            let next_norm = match self.ops.get(index + 1) {
                Some(&(Op::ProjectQkv { norm, .. } | Op::GateUp { norm, .. })) => Some(norm),
                _ => None,
            };
            let normalize = next_norm.map(|norm| self.normalize(operand, rows, norm, false));
            match op {
                Op::Embed { table } => {
                    let table = self.weights.matrices[table.0];
                    let groups = [table.blocks.div_ceil(64), rows, 1];
                    let addresses = [self.step_at(Bucket::ROWS_AT), table.address, self.at(Scratch::Hidden)];
                    let embed = Dispatch::new(Kernel::Embed { kinds: table.format.bit() }, 64, groups);
                    plan.push(embed.parameters(&addresses, &[table.blocks]));
                    plan.extend(normalize);
                }
                Op::ProjectQkv { q, k, v, .. } => plan.push(self.product(&[q, k, v], operand, rows, Target::Qkv)),
                Op::Attend { layer, qk_norm, rotates } => {
                    plan.extend(self.attention(bucket, operand, layer, qk_norm, rotates))
                }
                Op::GateUp { gate, up, .. } => plan.push(self.product(&[gate, up], operand, rows, Target::Inner)),
                Op::ProjectAdd { matrix } => {
                    let target = Target::Hidden(next_norm.unwrap_or(self.head.norm));
                    plan.push(self.product(&[matrix], operand, rows, target));
                    plan.extend(normalize.filter(|_| operand == Operand::Halves));
                }
            }
        }
        plan
    }

    /// The logits of the rows that the picks name.
    pub fn logits(&self, layout: &PickLayout, head: HeadRows) -> Vec<Dispatch> {
        let (operand, picks) = (self.bytes(layout.picks), self.at(Scratch::Picks));
        let wanted = (head == HeadRows::Allowed).then_some(picks + 4 * layout.union_at() as u64);
        vec![
            self.normalize(operand, layout.picks, self.head.norm, true),
            self.product(&[self.head.matrix], operand, layout.picks, Target::Logits(wanted)),
        ]
    }

    /// Rounds of selection from the logits. The last writes each pick's candidates at `results`.
    pub fn select(&self, layout: &PickLayout, results: u64) -> Vec<Dispatch> {
        let picks = self.at(Scratch::Picks);
        let masks = picks + 4 * layout.masks_at() as u64;
        let (mut source, mut spare) = (self.at(Scratch::Logits), self.at(Scratch::Candidates));
        let (mut plan, mut entries) = (Vec::new(), self.logit_width());
        loop {
            let groups = entries.div_ceil(SELECT_THREADS * SELECT_EACH);
            let kernel = Kernel::Select { first: plan.is_empty(), each: SELECT_EACH, kept: MAX_TOP_K };
            let kept = if groups == 1 { results } else { spare };
            let round = Dispatch::new(kernel, SELECT_THREADS, [groups, layout.picks, 1]);
            plan.push(round.parameters(&[picks, masks, source, kept], &[entries, layout.mask_words]));
            if groups == 1 {
                return plan;
            }
            (source, entries) = (spare, groups * MAX_TOP_K);
            spare += (layout.picks * groups * CANDIDATE_BYTES) as u64;
        }
    }

    /// Normalizes the first `rows` rows, or if it `gathers`, the rows that the picks name.
    fn normalize(&self, operand: Operand, rows: usize, norm: VectorId, gathers: bool) -> Dispatch {
        let [hidden, normed, picks] = [Scratch::Hidden, Scratch::Normed, Scratch::Picks].map(|buffer| self.at(buffer));
        let addresses = [hidden, self.weights.vectors[norm.0], normed, picks];
        Dispatch::new(Kernel::Normalize { operand }, 256, [rows, 1, 1])
            .parameters(&addresses, &[self.dims.hidden, self.epsilon, gathers.into()])
    }

    fn bytes(&self, rows: usize) -> Operand {
        Operand::Bytes { tokens: self.tuning.tokens(rows), floats: self.floats }
    }

    fn at(&self, buffer: Scratch) -> u64 {
        self.scratch[buffer as usize]
    }

    fn step_at(&self, word: usize) -> u64 {
        self.at(Scratch::Step) + 4 * word as u64
    }
}
