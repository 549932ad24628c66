//! Products of weights and activations, shared out among threads a strip of tiles at a time.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::buffer::{MappedBuffer, SharedSlice, piece};
use super::encoded::{Encoded, Group, Norm, Plain};
use super::math::product::{STRIP_TILES, Sums, are_few};
use super::math::rows::swiglu;
use super::math::{Floats, LANES, Simd};
use super::pool::ThreadPool;
use super::weights::PackedWeights;
use crate::{MAX_ROWS, MatrixId, Result};

/// What becomes of a product.
#[derive(Clone, Copy)]
pub enum Effect {
    Set,
    Add,
}

/// Roughly the weights that one task streams for few rows.
const TASK_BYTES: usize = 32 << 10;

/// How far ahead results are prefetched: their rows lie too far apart for the processor to guess.
const ROWS_AHEAD: usize = 8;

/// The weights, and all that multiplying by them takes.
pub struct Projector<S> {
    pub s: S,
    pub weights: PackedWeights,
    pub inputs: Encoded,
    /// For each thread, a normalized row or the sums of two strips.
    pub scratch: Vec<MappedBuffer<Floats>>,
}

impl<S: Simd> Projector<S> {
    /// For inputs of up to `width` values a row.
    pub fn new(s: S, weights: PackedWeights, width: usize, threads: usize) -> Result<Self> {
        let inputs = Encoded::new(MAX_ROWS * width)?;
        let scratch = (0..threads).map(|_| MappedBuffer::new((2 * MAX_ROWS * STRIP_TILES).max(width / LANES)));
        Ok(Self { s, weights, inputs, scratch: scratch.collect::<Result<_>>()? })
    }

    /// Makes `values`, in rows of `width` and after any norm, the inputs for products with `matrices`.
    pub fn encode(
        &mut self,
        pool: &mut ThreadPool,
        values: &[f32],
        width: usize,
        norm: Option<Norm<'_>>,
        matrices: &[MatrixId],
    ) {
        let rows = 0..values.len() / width;
        let plain = Plain { values, width, norm, groups: std::slice::from_ref(&rows) };
        self.inputs.encode(self.s, pool, &mut self.scratch, plain, self.weights.forms(matrices));
    }

    /// The tiles in a task: a pair if that is a fair amount of work, so that threads finish together.
    fn strip(&self, matrix: MatrixId, threads: usize) -> usize {
        let few_rows = are_few::<S>(self.inputs.all().count);
        let few_tiles = self.weights.tiles(matrix) < 8 * threads * STRIP_TILES;
        if few_rows && 2 * self.weights.tile_bytes(matrix) >= TASK_BYTES || few_tiles { 2 } else { STRIP_TILES }
    }

    /// Multiplies the inputs by each matrix, into rows as wide as that matrix is tall.
    pub fn project<const N: usize>(
        &mut self,
        pool: &mut ThreadPool,
        targets: [(MatrixId, &mut [f32]); N],
        effect: Effect,
    ) {
        let (s, strip) = (self.s, self.strip(targets[0].0, pool.threads()));
        let Self { weights, inputs, scratch, .. } = self;
        let targets =
            targets.map(|(matrix, out)| (matrix, weights.tiles(matrix), SharedSlice::new(cast_slice_mut(out))));
        let tasks = targets.each_ref().map(|(_, tiles, _)| tiles.div_ceil(strip));
        pool.run(scratch, tasks.iter().sum(), |scratch, mut task| {
            let mut target = 0;
            while task >= tasks[target] {
                (task, target) = (task - tasks[target], target + 1);
            }
            let (matrix, width, out) = &targets[target];
            let tiles = piece(task, strip, *width);
            let sums = strip_sums(s, weights, *matrix, &tiles, &inputs.all(), scratch);
            s.enter(
                #[inline(always)]
                || {
                    for (row, sums) in sums.chunks_exact(tiles.len()).enumerate() {
                        // SAFETY: each task has columns of its own.
                        let out: &mut [Floats] = unsafe { out.part(row * width + tiles.start, tiles.len()) };
                        for (out, sum) in out.iter_mut().zip(sums) {
                            s.prefetch(std::ptr::from_ref(out).wrapping_add(ROWS_AHEAD * width).cast());
                            *out = match effect {
                                Effect::Set => *sum,
                                Effect::Add => s.to_array(s.add(s.load(out), s.load(sum))),
                            };
                        }
                    }
                },
            );
        });
    }

    /// Sets `inner` to `silu(gate · inputs) * (up · inputs)`.
    pub fn gate_up(&mut self, pool: &mut ThreadPool, gate: MatrixId, up: MatrixId, inner: &mut [f32]) {
        let (s, strip) = (self.s, self.strip(gate, pool.threads()));
        let Self { weights, inputs, scratch, .. } = self;
        let gated =
            Gated { s, weights, gate, up, width: weights.tiles(gate), inner: SharedSlice::new(cast_slice_mut(inner)) };
        pool.run(scratch, gated.width.div_ceil(strip), |scratch, task| {
            // SAFETY: each task has columns of its own.
            unsafe { gated.compute(0, piece(task, strip, gated.width), &inputs.all(), 0, scratch) };
        });
    }

    /// For each task, multiplies the tiles and the first rows that `part` names, and gives `take` their sums.
    pub fn project_parts(
        &mut self,
        pool: &mut ThreadPool,
        matrix: MatrixId,
        parts: &[(Range<usize>, usize)],
        take: impl Fn(&Range<usize>, &[Floats]) + Sync,
    ) {
        let Self { s, weights, inputs, scratch } = self;
        pool.run(scratch, parts.len(), |scratch, task| {
            let (tiles, rows) = &parts[task];
            let mut inputs = inputs.all();
            inputs.count = *rows;
            take(tiles, strip_sums(*s, weights, matrix, tiles, &inputs, scratch));
        });
    }
}

/// `inner = silu(gate · inputs) * (up · inputs)`, for one network or for several that are stacked.
pub struct Gated<'a, S> {
    pub s: S,
    pub weights: &'a PackedWeights,
    pub gate: MatrixId,
    pub up: MatrixId,
    /// The tiles of one network.
    pub width: usize,
    pub inner: SharedSlice<'a, Floats>,
}

impl<S: Simd> Gated<'_, S> {
    /// Computes a strip of a network, into rows from `first_row` on.
    ///
    /// # Safety
    /// No other thread may be computing the same columns of the same rows.
    pub unsafe fn compute(
        &self,
        network: usize,
        columns: Range<usize>,
        inputs: &Group<'_>,
        first_row: usize,
        scratch: &mut [Floats],
    ) {
        let &Self { s, weights, width, .. } = self;
        let tiles = network * width + columns.start..network * width + columns.end;
        let (first, second) = scratch.split_at_mut(inputs.count * tiles.len());
        let gates = strip_sums(s, weights, self.gate, &tiles, inputs, first);
        let ups = strip_sums(s, weights, self.up, &tiles, inputs, second);
        s.enter(
            #[inline(always)]
            || {
                for row in 0..inputs.count {
                    // SAFETY: the caller keeps these columns of this row to itself.
                    let inner = unsafe { self.inner.part((first_row + row) * width + columns.start, tiles.len()) };
                    for (index, inner) in (row * tiles.len()..).zip(inner) {
                        s.prefetch(std::ptr::from_ref(inner).wrapping_add(ROWS_AHEAD * width).cast());
                        *inner = swiglu(s, &gates[index], &ups[index]);
                    }
                }
            },
        );
    }
}

/// The product of a strip and `inputs`, row after row, at the start of `scratch`.
pub fn strip_sums<'a, S: Simd>(
    s: S,
    weights: &PackedWeights,
    matrix: MatrixId,
    tiles: &Range<usize>,
    inputs: &Group<'_>,
    scratch: &'a mut [Floats],
) -> &'a [Floats] {
    let vectors = &mut scratch[..inputs.count * tiles.len()];
    vectors.fill([0.0; LANES]);
    weights.multiply(s, matrix, tiles.clone(), inputs, Sums { vectors, stride: tiles.len() });
    vectors
}
