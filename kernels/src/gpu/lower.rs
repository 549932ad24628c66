//! From layers to the operations that every GPU back end has kernels for. This fixes what is fused and in what order
//! it runs. A driver turns each operation into launches of its own kernels.
//!
//! Operations pass their results through the buffers that [`Activations`](super::Activations) sizes: `hidden`, the
//! residual stream; `normed`, the same after the next norm; `qkv`; `side`; and `inner`.

use std::ops::Range;

use super::{Bucket, Pass, PickLayout};
use crate::{
    Attention, BlockKind, DeltaNet, Dense, Experts, FeedForward, Graph, HeadRows, Layer, MatrixId, Mixer, OutputHead,
    Segment, SharedExpert, StateLayout, VectorId,
};

/// One fused operation on every row of a pass.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant's formula names its fields")]
pub enum Op {
    /// `hidden = table[token]` for `rows` rows, and `normed` by `next`.
    Embed { rows: usize, table: MatrixId, next: NextNorm },
    /// `normed` by `next`, for `rows` rows that `hidden` already has.
    Given { rows: usize, next: NextNorm },
    /// Multiplies `rows` rows by one to three `matrices`.
    Product { rows: usize, matrices: Vec<MatrixId>, target: Target },
    /// Normalizes and rotates `qkv`, stores keys and values `kv_offset` bytes into their blocks, and sets `inner` to
    /// attention over each row's sequence. A layer's gates are in `side`.
    Attend { bucket: Bucket, attention: Attention, kv_offset: usize },
    /// Advances each run's state as its [`Recurrence`](crate::Recurrence) says, and sets `inner` to the gated results.
    /// The gates follow the channels in `qkv`, and `side` has beta and alpha. The layer's parts of snapshots and
    /// inputs begin at the offsets, in bytes.
    Recur { bucket: Bucket, net: DeltaNet, snapshot_offset: usize, input_offset: usize },
    /// Routes `rows` rows of `hidden` as a [`Grouping`](super::Grouping) describes, and adds the weighted results of
    /// their experts to it, in the order of their logits. A shared expert's result is in `side`. Sets `normed` by `next`.
    Experts { rows: usize, experts: Experts, next: NextNorm },
    /// `normed = rms_norm(hidden, norm)`, for the rows that the picks name.
    Gather { picks: PickLayout, norm: VectorId },
    /// Applies penalties and masks to the logits, and makes each pick's [rankings](super::Ranking).
    Select(PickLayout),
}

/// What a product reads, and where its sums go. The outputs of each matrix are padded to a multiple of 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant's formula names its fields")]
pub enum Target {
    /// `qkv = matrices · normed`
    Qkv,
    /// `side = matrices · normed`
    Side,
    /// `side = matrix · inner`, where `inner` is `width` wide.
    Shared { width: usize },
    /// `inner = silu(gate · normed) * (up · normed)`, which is `width` wide.
    Gated { width: usize },
    /// `hidden += matrix · inner`, where `inner` is `width` wide, and `normed` by `next`.
    Residual { width: usize, next: NextNorm },
    /// `logits = matrix · normed`. If the picks' words have a mask at `wanted_at`, other logits may be left out.
    Logits { wanted_at: Option<usize> },
}

/// The norm that reads the residual stream next. Whatever writes the stream applies it too, which saves a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NextNorm {
    /// Its weights.
    pub weights: VectorId,
    /// False where the next operation reads `hidden` itself, as [`Op::Gather`] and [`Op::Experts`] do.
    pub needed: bool,
}

/// A graph without its weights.
pub struct Lowering {
    embedding: MatrixId,
    layers: Vec<Layer>,
    head: OutputHead,
    layout: StateLayout,
}

impl Lowering {
    /// For a valid graph.
    pub fn new(graph: &Graph) -> Self {
        Self {
            embedding: graph.embedding,
            layers: graph.layers.clone(),
            head: graph.head,
            layout: StateLayout::new(graph),
        }
    }

    /// The pass of every layer, from the embedding on.
    pub fn whole(&self, bucket: Bucket) -> Pass {
        Pass::Forward { bucket, segment: Segment::whole(self.layers.len()), given: false }
    }

    /// The operations of a pass, in order.
    pub fn ops(&self, pass: &Pass) -> Vec<Op> {
        match *pass {
            Pass::Forward { bucket, ref segment, given } => self.forward(bucket, segment.layers.clone(), given),
            Pass::Logits(picks) => self.logits(picks, HeadRows::All).into(),
            Pass::Select(picks, head) => self.logits(picks, head).into_iter().chain([Op::Select(picks)]).collect(),
        }
    }

    fn forward(&self, bucket: Bucket, layers: Range<usize>, given: bool) -> Vec<Op> {
        let (rows, last) = (bucket.rows, NextNorm { weights: self.head.norm, needed: false });
        let product = |matrices: &[MatrixId], target| Op::Product { rows, matrices: matrices.into(), target };
        let residual = |matrix, width| product(&[matrix], Target::Residual { width, next: last });
        let embed = Op::Embed { rows, table: self.embedding, next: last };
        let mut ops = vec![if given { Op::Given { rows, next: last } } else { embed }];
        for (index, layer) in layers.clone().zip(&self.layers[layers]) {
            match layer.mixer {
                Some(Mixer::Attention(attention @ Attention { heads, norm, q, k, v, gate, output, .. })) => {
                    let attend = Op::Attend { bucket, attention, kv_offset: self.layout.offset(BlockKind::Kv, index) };
                    fuse_norm(&mut ops, norm);
                    ops.push(product(&[q, k, v], Target::Qkv));
                    ops.extend(gate.map(|gate| product(&[gate], Target::Side)));
                    ops.extend([attend, residual(output, heads.q_width())]);
                }
                Some(Mixer::DeltaNet(net @ DeltaNet { heads, norm, qkv, gate, beta, alpha, output, .. })) => {
                    let [_, snapshot_offset, input_offset] = BlockKind::ALL.map(|kind| self.layout.offset(kind, index));
                    let recur = Op::Recur { bucket, net, snapshot_offset, input_offset };
                    fuse_norm(&mut ops, norm);
                    ops.extend([product(&[qkv, gate], Target::Qkv), product(&[beta, alpha], Target::Side)]);
                    ops.extend([recur, residual(output, heads.v_width())]);
                }
                None => {}
            }
            match layer.ffn {
                Some(FeedForward::Dense(Dense { width, norm, gate, up, down })) => {
                    fuse_norm(&mut ops, norm);
                    ops.extend([product(&[gate, up], Target::Gated { width }), residual(down, width)]);
                }
                Some(FeedForward::Experts(experts)) => {
                    if let Some(SharedExpert { network: Dense { width, norm, gate, up, down }, .. }) = experts.shared {
                        fuse_norm(&mut ops, norm);
                        ops.push(product(&[gate, up], Target::Gated { width }));
                        ops.push(product(&[down], Target::Shared { width }));
                    }
                    ops.push(Op::Experts { rows, experts, next: last });
                }
                None => {}
            }
        }
        ops
    }

    fn logits(&self, picks: PickLayout, head: HeadRows) -> [Op; 2] {
        let target = Target::Logits { wanted_at: (head == HeadRows::Allowed).then_some(picks.union_at()) };
        let product = Op::Product { rows: picks.picks, matrices: vec![self.head.matrix], target };
        [Op::Gather { picks, norm: self.head.norm }, product]
    }
}

/// Has the last operation, which writes the residual stream, apply the norm `weights`.
fn fuse_norm(ops: &mut [Op], weights: VectorId) {
    let Some(
        Op::Embed { next, .. }
        | Op::Given { next, .. }
        | Op::Experts { next, .. }
        | Op::Product { target: Target::Residual { next, .. }, .. },
    ) = ops.last_mut()
    else {
        unreachable!("each half of a layer ends by writing the residual stream");
    };
    *next = NextNorm { weights, needed: true };
}
