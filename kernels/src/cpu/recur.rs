//! The delta net's recurrence, shared out by sequence and value head, and the blocks that hold its state.

use std::array::from_fn;

use bytemuck::{cast_slice, cast_slice_mut};

use super::blocks::Blocks;
use super::buffer::{MappedBuffer, SharedSlice};
use super::encoded::Norm;
use super::math::delta::{MAX_WIDTH, StripRow, Token, advance, convolve, normalize};
use super::math::rows::{rms_norm, sigmoid, swiglu};
use super::math::{LANES, Simd};
use super::pool::ThreadPool;
use crate::{BlockKind, CONVOLUTION_TAPS, DeltaHeads, Graph, MAX_ROWS, Recurrence, Result, Run, StateLayout, Step};

const _: () = assert!(MAX_WIDTH == DeltaHeads::MAX_WIDTH);

/// The earlier tokens that the convolution sees.
const EARLIER: usize = CONVOLUTION_TAPS - 1;

/// The tokens that pass over a strip of the matrix while it is in the first-level cache.
const CHUNK_TOKENS: usize = 16;

/// A smaller decay counts as none at all, since subnormal numbers are slow.
const LEAST_DECAY: f32 = 1e-20;

/// One layer's sizes and vectors, and where its state lies in the blocks, in values.
#[derive(Clone, Copy)]
pub struct RecurrentLayer<'a> {
    pub heads: DeltaHeads,
    pub convolution: &'a [f32],
    pub decay: &'a [f32],
    pub alpha_bias: &'a [f32],
    pub head_norm: Norm<'a>,
    pub snapshot_at: usize,
    pub input_at: usize,
}

/// A layer's projections of each row. Those of `beta` and `alpha` are padded to pairs of tiles.
pub struct Projections {
    pub qkv: MappedBuffer<f32>,
    pub beta: MappedBuffer<f32>,
    pub alpha: MappedBuffer<f32>,
}

struct Scratch {
    matrix: MappedBuffer<StripRow>,
    tokens: MappedBuffer<Token>,
}

pub struct Recurrer<S> {
    s: S,
    pub snapshots: Blocks<f32>,
    pub inputs: Blocks<f32>,
    pub projections: Projections,
    /// The `qkv` of the tokens before the first.
    zeros: Vec<f32>,
    scratch: Vec<Scratch>,
}

fn padded_values(heads: &DeltaHeads) -> usize {
    heads.values.next_multiple_of(2 * LANES)
}

impl<S: Simd> Recurrer<S> {
    pub fn new(s: S, graph: &Graph, layout: &StateLayout, threads: usize) -> Result<Self> {
        let rows = |width: fn(&DeltaHeads) -> usize| MappedBuffer::huge(MAX_ROWS * graph.widest_delta_net(width));
        let scratch = |_| {
            let matrix = MappedBuffer::new(graph.widest_delta_net(|it| it.width * it.width / (2 * LANES)))?;
            Ok(Scratch { matrix, tokens: MappedBuffer::new(CHUNK_TOKENS)? })
        };
        Ok(Self {
            s,
            snapshots: Blocks::new(layout.block_bytes(BlockKind::Snapshot)),
            inputs: Blocks::new(layout.block_bytes(BlockKind::Input)),
            projections: Projections {
                qkv: rows(DeltaHeads::channels)?,
                beta: rows(padded_values)?,
                alpha: rows(padded_values)?,
            },
            zeros: vec![0.0; graph.widest_delta_net(DeltaHeads::channels)],
            scratch: (0..threads).map(scratch).collect::<Result<_>>()?,
        })
    }

    /// Advances each sequence's state by the projections, and sets `out` to the results, normalized and gated.
    pub fn run(
        &mut self,
        pool: &mut ThreadPool,
        step: &Step,
        layer: RecurrentLayer<'_>,
        gates: &[f32],
        out: &mut [f32],
    ) {
        let Self { s, snapshots, inputs, projections, zeros, scratch } = self;
        let tokens = |index: usize| {
            let (run, recurrence) = (&step.runs()[index], &step.recurrences()[index]);
            Tokens { layer, run, recurrence, snapshots, inputs, projections, zeros }
        };
        let (heads, out) = (layer.heads.values, SharedSlice::new(out));
        pool.run(scratch, step.runs().len() * heads, |scratch, task| {
            // SAFETY: each task has one head of one run, and nothing else is written meanwhile.
            unsafe { tokens(task / heads).run_head(*s, task % heads, scratch, gates, &out) };
        });
        // SAFETY: each task has a run of its own, and every head is done.
        pool.run(scratch, step.runs().len(), |_, run| unsafe { tokens(run).store_inputs() });
    }
}

/// The tokens of one run in one layer. They are counted from its snapshot: those replayed, and then its rows.
struct Tokens<'a> {
    layer: RecurrentLayer<'a>,
    run: &'a Run,
    recurrence: &'a Recurrence,
    snapshots: &'a Blocks<f32>,
    inputs: &'a Blocks<f32>,
    projections: &'a Projections,
    zeros: &'a [f32],
}

impl Tokens<'_> {
    fn count(&self) -> usize {
        self.recurrence.replays.len() + self.run.rows.len()
    }

    /// A token's row in the step, unless it is replayed.
    fn row(&self, token: usize) -> Option<usize> {
        token.checked_sub(self.recurrence.replays.len()).map(|row| self.run.rows.start + row)
    }

    /// A token's `qkv`, `beta` and `alpha`.
    #[inline(always)]
    fn input(&self, token: usize) -> [&[f32]; 3] {
        let (heads, Projections { qkv, beta, alpha }) = (&self.layer.heads, self.projections);
        let (channels, padded) = (heads.channels(), padded_values(heads));
        let Some(row) = self.row(token) else {
            let block = self.inputs[self.recurrence.replays[token]].view(self.layer.input_at, heads.input_len());
            return [
                &block[..channels],
                &block[channels..][..heads.values],
                &block[channels + heads.values..][..heads.values],
            ];
        };
        [
            &qkv[row * channels..][..channels],
            &beta[row * padded..][..heads.values],
            &alpha[row * padded..][..heads.values],
        ]
    }

    /// Where in a snapshot the `qkv` of one of the earlier tokens lies.
    fn earlier_at(&self, index: usize) -> usize {
        self.layer.snapshot_at + self.layer.heads.matrix_len() + index * self.layer.heads.channels()
    }

    /// The `qkv` of the token `index - EARLIER`.
    #[inline(always)]
    fn qkv(&self, index: usize) -> &[f32] {
        match (index.checked_sub(EARLIER), self.recurrence.from) {
            (Some(token), _) => self.input(token)[0],
            (None, Some(from)) => self.snapshots[from].view(self.earlier_at(index), self.layer.heads.channels()),
            (None, None) => &self.zeros[..self.layer.heads.channels()],
        }
    }

    #[inline(always)]
    fn prepare<S: Simd>(&self, s: S, head: usize, index: usize, token: &mut Token) {
        let RecurrentLayer { heads, convolution, decay, alpha_bias, head_norm: Norm { eps, .. }, .. } = self.layer;
        let window: [_; CONVOLUTION_TAPS] = from_fn(|tap| self.qkv(index + tap));
        for (out, at) in [&mut token.query, &mut token.key, &mut token.value].into_iter().zip(heads.channels_of(head)) {
            let weights = from_fn(|tap| &convolution[tap * heads.channels() + at..]);
            convolve(s, window.map(|qkv| &qkv[at..]), weights, &mut out[..heads.width]);
        }
        normalize(s, &mut token.query[..heads.width], (heads.width as f32).sqrt().recip(), eps);
        normalize(s, &mut token.key[..heads.width], 1.0, eps);
        let [_, beta, alpha] = self.input(index);
        let alpha = alpha[head] + alpha_bias[head];
        let decay = (decay[head] * (alpha.max(0.0) + (-alpha.abs()).exp().ln_1p())).exp();
        (token.decay, token.beta) = (if decay < LEAST_DECAY { 0.0 } else { decay }, sigmoid(beta[head]));
    }

    /// # Safety
    /// No other thread may be using the same head of the same run, or writing any `qkv` of a snapshot or any input.
    unsafe fn run_head<S: Simd>(
        &self,
        s: S,
        head: usize,
        scratch: &mut Scratch,
        gates: &[f32],
        out: &SharedSlice<'_, f32>,
    ) {
        let (RecurrentLayer { heads, head_norm, .. }, width) = (self.layer, self.layer.heads.width);
        let (at, len) = (self.layer.snapshot_at + head * width * width, width * width);
        let matrix = &mut scratch.matrix[..len / (2 * LANES)];
        match self.recurrence.from {
            Some(from) => matrix.copy_from_slice(cast_slice(self.snapshots[from].view(at, len))),
            None => matrix.fill([[0.0; LANES]; 2]),
        }
        let (mut done, mut saves) = (0, self.recurrence.saves.iter().peekable());
        while done < self.count() {
            let end = saves.peek().map_or(self.count(), |save| save.0).min(done + CHUNK_TOKENS);
            let tokens = &mut scratch.tokens[..end - done];
            s.enter(
                #[inline(always)]
                || {
                    for (index, token) in (done..).zip(&mut *tokens) {
                        self.prepare(s, head, index, token);
                    }
                    advance(s, matrix, width, tokens);
                    for (index, token) in (done..).zip(&*tokens) {
                        let Some(row) = self.row(index) else { continue };
                        let first = row * heads.v_width() + head * width;
                        // SAFETY: this is the caller's head of one of its rows.
                        let out = unsafe { out.part(first, width) };
                        rms_norm(s, &token.value[..width], head_norm.weights, head_norm.eps, out);
                        for (out, gate) in out.as_chunks_mut().0.iter_mut().zip(gates[first..].as_chunks().0) {
                            *out = swiglu(s, gate, out);
                        }
                    }
                },
            );
            if let Some(&(_, block)) = saves.next_if(|save| save.0 == end) {
                // SAFETY: no other run uses a block that this one writes, and the head is the caller's.
                cast_slice_mut(unsafe { self.snapshots[block].part(at, len) }).copy_from_slice(matrix);
            }
            done = end;
        }
    }

    /// Completes the snapshots, and records the inputs.
    ///
    /// # Safety
    /// No other thread may be using the same run.
    unsafe fn store_inputs(&self) {
        let Recurrence { saves, records, .. } = self.recurrence;
        for &(tokens, block) in saves {
            for index in 0..EARLIER {
                let from = self.qkv(tokens + index);
                // SAFETY: the block is this run's. If `from` lies in it too, it is a later `qkv`, as `tokens` is not 0.
                unsafe { self.snapshots[block].part(self.earlier_at(index), from.len()) }.copy_from_slice(from);
            }
        }
        for (&block, token) in records.iter().zip(self.count() - records.len()..) {
            let mut at = self.layer.input_at;
            for part in self.input(token) {
                // SAFETY: the block is this run's, and `part` lies in the projections.
                unsafe { self.inputs[block].part(at, part.len()) }.copy_from_slice(part);
                at += part.len();
            }
        }
    }
}
