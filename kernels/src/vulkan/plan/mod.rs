//! From operations to dispatches of our kernels. Nothing here touches the device.

mod attention;
mod delta_net;
mod experts;
mod products;

use super::kernel::{Dispatch, Kernel, Operand};
use super::repack::{TILE_ROWS, TileType};
use super::tuning::{DECODE_ROWS, SPLIT_GROUPS, Tuning};
use super::weights::VulkanWeights;
use crate::gpu::{Activations, Bucket, Op, PickLayout, Round, Target};
use crate::{Graph, Heads, KvType, Layer, MAX_OUTPUTS, MAX_ROWS, MAX_TOP_K, Result, RopePairs, TensorType, VectorId};

const SELECT_THREADS: usize = 256;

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
    /// What is projected back to the residual stream, as an operand.
    Inner,
    /// Queries, keys and values before rotation, as f32.
    Qkv,
    /// See [`Activations::side`]. It is f32.
    Side,
    /// The words of a [`Grouping`](crate::gpu::Grouping).
    Grouping,
    /// The normalized rows at their places in it, as an operand.
    Grouped,
    /// The experts' gated values, as an operand.
    GroupedInner,
    /// The experts' results, as f32.
    GroupedResults,
    /// See `shaders/attention.glsl`.
    Queries,
    /// Likewise. A product's splits pass on their sums here too.
    Partials,
    /// Rows of [`Planner::logit_width`].
    Logits,
    /// What the rounds of a selection pass on.
    Parts,
    /// The counters of `shaders/arrival.glsl`.
    Arrivals,
}

/// A graph's sizes, and the addresses of everything on the device.
pub struct Planner {
    pub vocab: usize,
    hidden: usize,
    /// Of each attention layer.
    heads: Vec<Heads>,
    activations: Activations,
    pub tuning: Tuning,
    /// By [`Scratch`].
    pub scratch: Vec<u64>,
    weights: VulkanWeights,
    pairs: RopePairs,
    kv: KvType,
    /// The bits of the norms' epsilon.
    epsilon: usize,
    /// Whether any matrix is F16.
    floats: bool,
    /// Whether any routed expert's is.
    expert_floats: bool,
}

impl Planner {
    /// A planner that still lacks the addresses of its scratch buffers.
    pub fn new(graph: &Graph, weights: VulkanWeights, tuning: Tuning) -> Self {
        let stacked = graph.layers.iter().filter_map(Layer::experts).map(|experts| experts.stacked);
        Self {
            expert_floats: stacked.flat_map(|it| [it.gate, it.up, it.down]).any(|id| graph[id].kind == TensorType::F16),
            vocab: graph.vocab,
            hidden: graph.hidden,
            heads: graph.heads().collect(),
            activations: Activations::new(graph, MAX_ROWS),
            tuning,
            scratch: Vec::new(),
            floats: weights.matrices.iter().any(|matrix| matrix.format == TileType::F16),
            weights,
            pairs: graph.rope.pairs,
            kv: graph.kv,
            epsilon: graph.norm_eps.to_bits() as usize,
        }
    }

    /// A planner for a converted graph that is on no device, so that every address is null.
    pub fn on_paper(graph: &Graph, tuning: Tuning) -> Result<Self> {
        let mut planner = Self::new(graph, VulkanWeights::at(graph, &vec![0; graph.matrices.len() + 1])?, tuning);
        planner.scratch = vec![0; planner.scratch_sizes().len()];
        Ok(planner)
    }

    /// The size of each [`Scratch`] in bytes. Whole tiles and chunks may run past a bucket's rows, but not past
    /// [`MAX_ROWS`].
    pub fn scratch_sizes(&self) -> [u64; 16] {
        let Activations { hidden, qkv, side, inner, step_words, pick_words, .. } = self.activations;
        let Activations { grouping_words, grouped, grouped_inner, .. } = self.activations;
        let operand = |values: usize, floats| (2 * values).max(values / 32 * 16 * Operand::record(floats));
        let most = |bytes: fn(&Heads) -> usize| self.heads.iter().map(bytes).max().unwrap_or(0);
        [
            4 * step_words,
            4 * pick_words,
            4 * hidden,
            operand(hidden, self.floats),
            operand(inner, self.floats),
            4 * qkv,
            4 * side,
            4 * grouping_words,
            operand(grouped, self.expert_floats),
            operand(grouped_inner, self.expert_floats),
            4 * grouped,
            // A cooperative workgroup that starts at the last query reads up to 63 more.
            most(|heads| 2 * (MAX_ROWS * heads.queries + 64) * heads.width),
            most(|heads| 4 * MAX_ROWS * heads.queries * (heads.width + 4))
                .max(4 * SPLIT_GROUPS * DECODE_ROWS * TILE_ROWS),
            4 * MAX_OUTPUTS * self.logit_width(),
            PickLayout::new(self.vocab, MAX_OUTPUTS).part_bytes(self.vocab),
            most(|heads| 4 * DECODE_ROWS * heads.queries).max(4 * SPLIT_GROUPS),
        ]
        .map(|bytes| bytes.max(16) as u64)
    }

    /// The vocabulary, padded to whole tiles.
    pub fn logit_width(&self) -> usize {
        self.vocab.next_multiple_of(TILE_ROWS)
    }

    /// The dispatches of `ops`. A selection leaves its rankings at the address `results`.
    pub fn plan(&self, ops: &[Op], results: u64) -> Vec<Dispatch> {
        let mut plan = Vec::new();
        for op in ops {
            match *op {
                Op::Embed { rows, table, next } => {
                    let table = self.weights.matrices[table.0];
                    let groups = [table.blocks.div_ceil(64), rows, 1];
                    let addresses = [self.step_at(Bucket::ROWS_AT), table.address, self.at(Scratch::Hidden)];
                    let embed = Dispatch::new(Kernel::Embed { kinds: table.format.bit() }, 64, groups);
                    plan.push(embed.parameters(&addresses, &[table.blocks]));
                    plan.extend(next.needed.then(|| self.normalize(self.operand(rows), rows, next.weights, false)));
                }
                Op::Given { rows, next } => {
                    plan.extend(next.needed.then(|| self.normalize(self.operand(rows), rows, next.weights, false)))
                }
                Op::Product { rows, ref matrices, target } => {
                    let operand =
                        if let Target::Logits { .. } = target { self.bytes(rows) } else { self.operand(rows) };
                    plan.push(self.product(matrices, operand, rows, self.ends(target)));
                    // An integer product applies the next norm itself, and a cooperative one does not.
                    if let (Target::Residual { next, .. }, Operand::Halves) = (target, operand) {
                        plan.extend(next.needed.then(|| self.normalize(operand, rows, next.weights, false)));
                    }
                }
                Op::Attend { bucket, attention, kv_offset } => plan.extend(self.attend(&bucket, &attention, kv_offset)),
                Op::Recur { bucket, net, snapshot_offset, input_offset } => {
                    plan.extend(self.recur(&bucket, &net, [snapshot_offset, input_offset]))
                }
                Op::Experts { rows, experts, next } => plan.extend(self.experts(rows, &experts, next)),
                Op::Gather { picks, norm } => {
                    plan.push(self.normalize(self.bytes(picks.picks), picks.picks, norm, true))
                }
                Op::Select(picks) => plan.extend(self.select(&picks, results)),
            }
        }
        plan
    }

    /// Rounds of selection from the logits. The last writes at `results`.
    fn select(&self, layout: &PickLayout, results: u64) -> Vec<Dispatch> {
        let picks = self.at(Scratch::Picks);
        let masks = picks + 4 * layout.masks_at() as u64;
        let (mut source, mut spare) = (self.at(Scratch::Logits), self.at(Scratch::Parts));
        let dispatch = |(index, Round { count, stride, parts })| {
            let kernel = Kernel::Select { first: index == 0, each: Round::ENTRIES / SELECT_THREADS, kept: MAX_TOP_K };
            let addresses = [picks, masks, source, if parts == 1 { results } else { spare }];
            (source, spare) = (spare, spare + layout.ranking_bytes(parts) as u64);
            Dispatch::new(kernel, SELECT_THREADS, [parts, 2 * layout.picks, 1])
                .parameters(&addresses, &[layout.mask_words, count, stride])
        };
        layout.rounds(self.vocab).into_iter().enumerate().map(dispatch).collect()
    }

    /// Normalizes the first `rows` rows, or if it `gathers`, the rows that the picks name.
    fn normalize(&self, operand: Operand, rows: usize, norm: VectorId, gathers: bool) -> Dispatch {
        let [hidden, normed, picks] = [Scratch::Hidden, Scratch::Normed, Scratch::Picks].map(|buffer| self.at(buffer));
        let addresses = [hidden, self.weights.vectors[norm.0], normed, picks];
        Dispatch::new(Kernel::Normalize { operand }, 256, [rows, 1, 1])
            .parameters(&addresses, &[self.hidden, self.epsilon, gathers.into()])
    }

    /// The form of the layers' activations in a bucket of `rows`.
    fn operand(&self, rows: usize) -> Operand {
        if self.tuning.is_cooperative(rows) { Operand::Halves } else { self.bytes(rows) }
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
