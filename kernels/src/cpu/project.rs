//! Products of weights and activations, shared out among threads a strip of tiles at a time.

use std::any::TypeId;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::buffer::{MappedBuffer, SharedSlice, piece};
use super::math::inputs::{Float32, Input, Int32, Int256};
use super::math::product::{Rows, STRIP_TILES, Sums, are_few};
use super::math::rows::{rms_norm, swiglu};
use super::math::{Floats, LANES, Simd};
use super::pool::ThreadPool;
use super::weights::PackedWeights;
use crate::{MAX_ROWS, MatrixId, Result};

/// A type of [`Input`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InputFormat {
    Float32,
    Int32,
    Int256,
}

impl InputFormat {
    pub fn of<I: Input>() -> Self {
        match TypeId::of::<I>() {
            id if id == TypeId::of::<Int256>() => Self::Int256,
            id if id == TypeId::of::<Int32>() => Self::Int32,
            _ => Self::Float32,
        }
    }
}

/// The inputs of a product, in each [`InputFormat`] that its matrices take.
pub struct Encoded {
    forms: [MappedBuffer<u8>; 3],
    rows: usize,
    width: usize,
}

impl Encoded {
    pub fn rows<I: Input>(&self) -> Rows<'_, I> {
        let bytes = &self.forms[InputFormat::of::<I>() as usize][..self.rows * self.width / I::COLS * size_of::<I>()];
        Rows { blocks: cast_slice(bytes), count: self.rows, stride: self.rows }
    }
}

/// The weights of an RMS norm, and what it adds to the mean square.
#[derive(Clone, Copy)]
pub struct Norm<'a> {
    pub weights: &'a [f32],
    pub eps: f32,
}

/// What becomes of a product.
#[derive(Clone, Copy)]
pub enum Effect {
    Set,
    Add,
}

/// Roughly the values that one task encodes: below this, asking another thread takes longer than the work.
const ENCODE_VALUES: usize = 8 << 10;

/// Roughly the weights that one task streams for few rows.
const TASK_BYTES: usize = 32 << 10;

/// How far ahead results are prefetched: their rows lie too far apart for the processor to guess.
const ROWS_AHEAD: usize = 8;

/// The weights, and all that multiplying by them takes.
pub struct Projector<S> {
    s: S,
    pub weights: PackedWeights,
    inputs: Encoded,
    /// For each thread, a normalized row or the sums of two strips.
    scratch: Vec<MappedBuffer<Floats>>,
}

impl<S: Simd> Projector<S> {
    /// For inputs of up to `width` values a row.
    pub fn new(s: S, weights: PackedWeights, width: usize, threads: usize) -> Result<Self> {
        let form = || MappedBuffer::huge(MAX_ROWS * width * size_of::<f32>());
        let inputs = Encoded { forms: [form()?, form()?, form()?], rows: 0, width };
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
        let (s, rows, size) = (self.s, values.len() / width, ENCODE_VALUES.div_ceil(width));
        (self.inputs.rows, self.inputs.width) = (rows, width);
        let wanted = [InputFormat::Float32, InputFormat::Int32, InputFormat::Int256]
            .map(|form| matrices.iter().any(|&matrix| self.weights.form(matrix) == form));
        let forms = self.inputs.forms.each_mut().map(|form| SharedSlice::new(form));
        pool.run(&mut self.scratch, rows.div_ceil(size), |scratch, task| {
            s.enter(
                #[inline(always)]
                || {
                    for row in piece(task, size, rows) {
                        let mut values = &values[row * width..][..width];
                        if let Some(Norm { weights, eps }) = norm {
                            let normed = &mut scratch.as_flattened_mut()[..width];
                            rms_norm(s, values, weights, eps, normed);
                            values = normed;
                        }
                        // SAFETY: each task has rows of its own.
                        unsafe {
                            encode_row::<S, Float32>(s, values, &forms, wanted, row, rows);
                            encode_row::<S, Int32>(s, values, &forms, wanted, row, rows);
                            encode_row::<S, Int256>(s, values, &forms, wanted, row, rows);
                        }
                    }
                },
            );
        });
    }

    /// The tiles in a task: a pair if that is a fair amount of work, so that threads finish together.
    fn strip(&self, matrix: MatrixId, threads: usize) -> usize {
        let few_rows = are_few::<S>(self.inputs.rows);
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
        let (s, rows, strip) = (self.s, self.inputs.rows, self.strip(targets[0].0, pool.threads()));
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
            let sums = strip_sums(s, weights, *matrix, &tiles, inputs, rows, scratch);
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
        let (s, rows, strip) = (self.s, self.inputs.rows, self.strip(gate, pool.threads()));
        let Self { weights, inputs, scratch, .. } = self;
        let (width, inner) = (weights.tiles(gate), SharedSlice::new(cast_slice_mut(inner)));
        pool.run(scratch, width.div_ceil(strip), |scratch, task| {
            let tiles = piece(task, strip, width);
            let (first, second) = scratch.split_at_mut(rows * strip);
            let gates = strip_sums(s, weights, gate, &tiles, inputs, rows, first);
            let ups = strip_sums(s, weights, up, &tiles, inputs, rows, second);
            s.enter(
                #[inline(always)]
                || {
                    for row in 0..rows {
                        // SAFETY: each task has columns of its own.
                        let inner: &mut [Floats] = unsafe { inner.part(row * width + tiles.start, tiles.len()) };
                        for (index, inner) in (row * tiles.len()..).zip(inner) {
                            s.prefetch(std::ptr::from_ref(inner).wrapping_add(ROWS_AHEAD * width).cast());
                            *inner = swiglu(s, &gates[index], &ups[index]);
                        }
                    }
                },
            );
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
            take(tiles, strip_sums(*s, weights, matrix, tiles, inputs, *rows, scratch));
        });
    }
}

/// The product of a strip and the first `rows` inputs, row after row, at the start of `scratch`.
fn strip_sums<'a, S: Simd>(
    s: S,
    weights: &PackedWeights,
    matrix: MatrixId,
    tiles: &Range<usize>,
    inputs: &Encoded,
    rows: usize,
    scratch: &'a mut [Floats],
) -> &'a [Floats] {
    let vectors = &mut scratch[..rows * tiles.len()];
    vectors.fill([0.0; LANES]);
    weights.multiply(s, matrix, tiles.clone(), inputs, rows, Sums { vectors, stride: tiles.len() });
    vectors
}

/// Encodes row `row` of `rows` as `I`, if that form is wanted.
///
/// # Safety
/// No other thread may be encoding the same row.
#[inline(always)]
unsafe fn encode_row<S: Simd, I: Input>(
    s: S,
    values: &[f32],
    forms: &[SharedSlice<'_, u8>; 3],
    wanted: [bool; 3],
    row: usize,
    rows: usize,
) {
    let form = InputFormat::of::<I>() as usize;
    if wanted[form] {
        for (block, values) in values.chunks_exact(I::COLS).enumerate() {
            // SAFETY: the block belongs to the caller's row.
            let bytes = unsafe { forms[form].part((block * rows + row) * size_of::<I>(), size_of::<I>()) };
            *bytemuck::from_bytes_mut(bytes) = I::encode(s, values);
        }
    }
}
