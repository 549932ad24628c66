//! A mixture of experts. The rows that chose an expert are computed together, so a step reads each expert once at most.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::buffer::{MappedBuffer, SharedSlice, piece};
use super::encoded::{Encoded, Plain};
use super::math::product::STRIP_TILES;
use super::math::{Floats, LANES, Simd};
use super::pool::ThreadPool;
use super::project::{Effect, Gated, Projector, strip_sums};
use crate::{Dense, Experts, Graph, MAX_ROWS, Result};

/// A row's choice of an expert.
#[derive(Clone, Copy)]
struct Choice {
    expert: usize,
    row: usize,
    weight: f32,
}

pub struct Router {
    logits: MappedBuffer<f32>,
    /// By expert, then by row. The buffers below have a row for each.
    choices: Vec<Choice>,
    /// The choices of each expert that has any.
    groups: Vec<Range<usize>>,
    inputs: Encoded,
    inner: MappedBuffer<f32>,
}

impl Router {
    /// Roughly the most memory that a step uses.
    pub fn working_bytes(graph: &Graph) -> usize {
        MAX_ROWS * graph.widest_experts(|it| it.used * (graph.hidden + 2 * it.stacked.width) * size_of::<f32>())
    }

    pub fn new(graph: &Graph) -> Result<Self> {
        let most = |width: &dyn Fn(&Experts) -> usize| MAX_ROWS * graph.widest_experts(width);
        Ok(Self {
            logits: MappedBuffer::new(most(&|it| it.count.next_multiple_of(2 * LANES)))?,
            choices: Vec::new(),
            groups: Vec::new(),
            inputs: Encoded::new(most(&|it| it.used * graph.hidden.max(it.stacked.width)))?,
            inner: MappedBuffer::huge(most(&|it| it.used * it.stacked.width))?,
        })
    }

    /// Adds the results of the routed experts to `hidden`. The projector has their inputs, and keeps them.
    pub fn add<S: Simd>(
        &mut self,
        pool: &mut ThreadPool,
        projector: &mut Projector<S>,
        experts: &Experts,
        hidden: &mut [f32],
    ) {
        projector.project(pool, [(experts.router, &mut self.logits)], Effect::Set);
        self.choose(experts, projector.inputs.all().count, projector.weights.tiles(experts.router) * LANES);
        let chosen = self.groups.iter().map(|group| self.choices[group.start].expert);
        projector.weights.admit(pool, experts, chosen);
        self.gate_up(pool, projector, experts.stacked);
        self.add_down(pool, projector, experts, hidden);
    }

    fn choose(&mut self, &Experts { count, used, .. }: &Experts, rows: usize, stride: usize) {
        self.choices.clear();
        let mut ranked = Vec::with_capacity(count);
        for (row, logits) in self.logits.chunks(stride).take(rows).enumerate() {
            let by_rank = |a: &usize, b: &usize| logits[*b].total_cmp(&logits[*a]).then(a.cmp(b));
            ranked.clear();
            ranked.extend(0..count);
            ranked.select_nth_unstable_by(used - 1, by_rank);
            ranked[..used].sort_unstable_by(by_rank);
            let odds = |expert: usize| (logits[expert] - logits[ranked[0]]).exp();
            let total: f32 = ranked[..used].iter().map(|&expert| odds(expert)).sum();
            self.choices.extend(ranked[..used].iter().map(|&expert| Choice {
                expert,
                row,
                weight: odds(expert) / total,
            }));
        }
        self.choices.sort_unstable_by_key(|choice| (choice.expert, choice.row));
        self.groups.clear();
        for same in self.choices.chunk_by(|a, b| a.expert == b.expert) {
            let start = self.groups.last().map_or(0, |group| group.end);
            self.groups.push(start..start + same.len());
        }
    }

    /// Sets `inner`, and makes that the inputs.
    fn gate_up<S: Simd>(&mut self, pool: &mut ThreadPool, projector: &mut Projector<S>, stacked: Dense) {
        let (Self { choices, groups, inputs, inner, .. }, Dense { width, gate, up, down, .. }) = (self, stacked);
        let Projector { s, weights, inputs: normed, scratch } = projector;
        let sources: Vec<usize> = choices.iter().map(|choice| choice.row).collect();
        inputs.gather(pool, normed, &sources, groups, weights.forms(&[gate, up]));

        let gated =
            Gated { s: *s, weights, gate, up, width: width / LANES, inner: SharedSlice::new(cast_slice_mut(inner)) };
        let strips = gated.width.div_ceil(STRIP_TILES);
        pool.run(scratch, groups.len() * strips, |scratch, task| {
            let (group, columns) = (&groups[task / strips], piece(task % strips, STRIP_TILES, gated.width));
            // SAFETY: each task has columns of its own in the rows of one group.
            unsafe {
                gated.compute(choices[group.start].expert, columns, &inputs.group(group.clone()), group.start, scratch)
            };
        });
        let plain = Plain { values: &inner[..choices.len() * width], width, norm: None, groups };
        inputs.encode(*s, pool, scratch, plain, weights.forms(&[down]));
    }

    /// Each task has some columns of every expert, so a row adds up its experts in their order whatever is beside it.
    fn add_down<S: Simd>(
        &self,
        pool: &mut ThreadPool,
        projector: &mut Projector<S>,
        experts: &Experts,
        hidden: &mut [f32],
    ) {
        let (Projector { s, weights, scratch, .. }, down) = (projector, experts.stacked.down);
        let (s, width, hidden) =
            (*s, weights.tiles(down) / experts.count, SharedSlice::new(cast_slice_mut::<_, Floats>(hidden)));
        let size = width.div_ceil(4 * pool.threads()).next_multiple_of(2);
        pool.run(scratch, width.div_ceil(size), |scratch, task| {
            let own = piece(task, size, width);
            for group in &self.groups {
                let (inputs, choices) = (self.inputs.group(group.clone()), &self.choices[group.clone()]);
                for column in own.clone().step_by(STRIP_TILES) {
                    let (first, count) = (choices[0].expert * width + column, STRIP_TILES.min(own.end - column));
                    let sums = strip_sums(s, weights, down, &(first..first + count), &inputs, scratch);
                    s.enter(
                        #[inline(always)]
                        || {
                            for (choice, sums) in choices.iter().zip(sums.chunks_exact(count)) {
                                // SAFETY: each task has columns of its own.
                                let out = unsafe { hidden.part(choice.row * width + column, count) };
                                for (out, sum) in out.iter_mut().zip(sums) {
                                    *out = s.to_array(s.mul_add(s.load(sum), s.float(choice.weight), s.load(out)));
                                }
                            }
                        },
                    );
                }
            }
        });
    }
}
