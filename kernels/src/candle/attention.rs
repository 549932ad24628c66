//! Attention over the KV cache.

use candle_core::{DType, Tensor};

use super::{CandleBackend, sigmoid};
use crate::{Attention, BlockKind, Result, RopePairs, Run, Step};

impl CandleBackend {
    /// Rotates `[row, head, value]` for the positions of `run`.
    fn rotate(&self, step: &Step, run: &Run, x: &Tensor) -> Result<Tensor> {
        let ((rows, heads, whole), rope) = (x.dims3()?, &self.graph.rope);
        let width = rope.width();
        let (x, rest) = (x.narrow(2, 0, width)?, x.narrow(2, width, whole - width)?);
        let turns: Vec<f32> = step.places(run).flat_map(|place| rope.rotation(place)).flatten().collect();
        let turns = Tensor::from_vec(turns, (rows, 1, width / 2, 2), &self.device)?;
        let (cos, sin) = (turns.get_on_dim(3, 0)?, turns.get_on_dim(3, 1)?);
        let (axis, pairs) = match rope.pairs {
            RopePairs::Halves => (2, x.reshape((rows, heads, 2, width / 2))?),
            RopePairs::Adjacent => (3, x.reshape((rows, heads, width / 2, 2))?),
        };
        let (a, b) = (pairs.get_on_dim(axis, 0)?, pairs.get_on_dim(axis, 1)?);
        let first = (a.broadcast_mul(&cos)? - b.broadcast_mul(&sin)?)?;
        let second = (a.broadcast_mul(&sin)? + b.broadcast_mul(&cos)?)?;
        let turned = Tensor::stack(&[first, second], axis)?.reshape((rows, heads, width))?;
        Ok(if width == whole { turned } else { Tensor::cat(&[turned, rest], 2)? })
    }

    pub(super) fn attention(
        &self,
        step: &Step,
        layer: usize,
        attention: &Attention,
        hidden: &Tensor,
    ) -> Result<Tensor> {
        let (&Attention { norm, q, k, v, gate, output, .. }, runs) = (attention, step.runs().iter());
        let x = self.norm(norm, hidden)?;
        let qkv = Tensor::cat(&[self.project(q, &x)?, self.project(k, &x)?, self.project(v, &x)?], 1)?;
        let runs = runs.map(|run| self.attend(step, run, layer, attention, &qkv)).collect::<Result<Vec<_>>>()?;
        let mut mixed = Tensor::cat(&runs, 0)?;
        if let Some(gate) = gate {
            mixed = (mixed * sigmoid(&self.project(gate, &x)?)?)?;
        }
        self.project(output, &mixed)
    }

    fn attend(&self, step: &Step, run: &Run, layer: usize, attention: &Attention, qkv: &Tensor) -> Result<Tensor> {
        let &Attention { heads, qk_norm, rotates, .. } = attention;
        let (rows, end, kv_width) = (run.rows.len(), run.end(), heads.kv_width());
        let qkv = qkv.narrow(0, run.rows.start, rows)?;
        let mut q = qkv.narrow(1, 0, heads.q_width())?.reshape((rows, heads.queries, heads.width))?;
        let mut k = qkv.narrow(1, heads.q_width(), kv_width)?.reshape((rows, heads.kv, heads.width))?;
        let v = qkv.narrow(1, heads.q_width() + kv_width, kv_width)?;
        if let Some(norms) = qk_norm {
            (q, k) = (self.norm(norms.q, &q)?, self.norm(norms.k, &k)?);
        }
        if rotates {
            (q, k) = (self.rotate(step, run, &q)?, self.rotate(step, run, &k)?);
        }

        let entries = Tensor::cat(&[k.flatten_from(1)?, v], 1)?.to_dtype(DType::F16)?.contiguous()?;
        for row in 0..rows {
            let (block, slot) = step.slot(run, run.start + row);
            self.state(BlockKind::Kv, block, layer).slice_set(&entries.narrow(0, row, 1)?, 0, slot)?;
        }
        let blocks: Vec<_> = step.table(run).iter().map(|&block| self.state(BlockKind::Kv, block, layer)).collect();
        let past = Tensor::cat(&blocks, 0)?.narrow(0, 0, end)?.to_dtype(DType::F32)?;
        let past = past.reshape((end, 2, heads.kv, heads.width))?.permute((1, 2, 0, 3))?.contiguous()?;

        // The query heads of one KV head lie together: `[kv_head, (its query head, row), value]`.
        let q = q.transpose(0, 1)?.reshape((heads.kv, (), heads.width))?.contiguous()?;
        let scores = (q.matmul(&past.get(0)?.t()?)? / (heads.width as f64).sqrt())?;
        let future = |i: usize| if i % end > run.start + i / end { f32::NEG_INFINITY } else { 0.0 };
        let causal = Tensor::from_iter((0..rows * end).map(future), &self.device)?.reshape((rows, end))?;
        let scores = scores.reshape((heads.queries, rows, end))?.broadcast_add(&causal)?;
        let weights = scores.broadcast_sub(&scores.max_keepdim(2)?)?.exp()?;
        let weights = weights.broadcast_div(&weights.sum_keepdim(2)?)?.reshape((heads.kv, (), end))?;
        let mixed = weights.matmul(&past.get(1)?)?.reshape((heads.queries, rows, heads.width))?;
        Ok(mixed.transpose(0, 1)?.reshape((rows, heads.q_width()))?)
    }
}
