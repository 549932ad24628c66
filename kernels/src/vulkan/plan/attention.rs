//! The dispatches of attention.

use super::{Planner, Scratch};
use crate::gpu::Bucket;
use crate::vulkan::kernel::{Cache, Dispatch, Kernel, Merging, Rotation};
use crate::{Attention, BLOCK_POSITIONS, Heads, KvType, MAX_ROWS, RopePairs};

impl Planner {
    /// The most rows of a tile in a bucket of `rows`: as many as fill a workgroup with queries in every layer.
    pub fn tile_rows(&self, rows: usize) -> usize {
        let fit = |heads: &Heads| self.tuning.most_queries(rows, heads.width) / heads.group();
        self.heads.iter().map(fit).fold(rows, usize::min).max(1)
    }

    /// Rotates and stores, attends in splits, and merges those into [`Scratch::Inner`]. For a few rows, one dispatch does all.
    pub(super) fn attend(&self, bucket: &Bucket, attention: &Attention, offset: usize) -> Vec<Dispatch> {
        let &Attention { heads: sizes, qk_norm: norm, rotates, gate, .. } = attention;
        let Heads { queries: heads, kv: kv_heads, width: head_dim } = sizes;
        let (rows, group, operand) = (bucket.rows, sizes.group(), self.operand(bucket.rows));
        let tile_queries = self.tile_rows(rows) * group;
        let cache = Cache { head_dim, bytes: self.kv == KvType::Q8 };
        let (mut kernel, threads, queries) = self.tuning.attention(rows, tile_queries, cache);
        let strips = if let Kernel::CooperativeAttend { .. } = kernel { head_dim.div_ceil(128) } else { 1 };
        let chunks = tile_queries.div_ceil(queries);
        // There is room for MAX_ROWS partials of each head.
        let most_splits = (bucket.context / BLOCK_POSITIONS).min(MAX_ROWS / rows);
        let splits = self.tuning.splits(bucket.tiles * kv_heads * chunks * strips).min(most_splits);

        let norms =
            norm.map_or([self.at(Scratch::Qkv); 2], |norm| [norm.q, norm.k].map(|id| self.weights.vectors[id.0]));
        let sections = [0, bucket.tiles_at(), bucket.rotations_at()].map(|word| self.step_at(word));
        let [qkv, asked, partials, inner, gates, arrivals] =
            [Scratch::Qkv, Scratch::Queries, Scratch::Partials, Scratch::Inner, Scratch::Side, Scratch::Arrivals]
                .map(|buffer| self.at(buffer));
        let addresses = [&sections[..], &[qkv, norms[0], norms[1], asked, partials, inner, gates, arrivals]].concat();
        let dispatch = |kernel, threads, groups, first_tile| {
            let words =
                [rows, kv_heads, group, splits, first_tile, chunks, self.epsilon, norm.is_some().into(), offset];
            Dispatch::new(kernel, threads, groups).parameters(&addresses, &words)
        };

        let width = if rotates { bucket.rope_width } else { head_dim };
        let rotation = Rotation { adjacent: self.pairs == RopePairs::Adjacent, rotates, width };
        // A kernel's variant depends on the rows alone, so that a self-check can reach every one.
        let merging = Merging { operand, batch: (MAX_ROWS / rows).next_power_of_two().min(8), gated: gate.is_some() };
        let (mut rotation, mut merging) = (Some(rotation), Some(merging));
        if let Kernel::Attend { prepares, merges, .. } = &mut kernel
            && self.tuning.fuses_attention(rows)
        {
            (*prepares, *merges) = (rotation.take_if(|_| self.tile_rows(rows) == rows && chunks == 1), merging.take());
        }
        let groups = [(heads + 2 * kv_heads).div_ceil(64 / 8), rows, 1];
        let mut plan =
            Vec::from_iter(rotation.map(|rotation| dispatch(Kernel::Rotate { cache, rotation }, 64, groups, 0)));
        // Deep in a context, one layer's attention can be more than a submission should hold.
        let tile_work = (2 * self.tile_rows(rows) * sizes.q_width()) as u64 * bucket.context as u64;
        let at_once = (self.tuning.submission_work / tile_work).clamp(1, bucket.tiles as u64) as usize;
        for first in (0..bucket.tiles).step_by(at_once) {
            let tiles = at_once.min(bucket.tiles - first);
            let attend = dispatch(kernel, threads, [tiles, kv_heads * chunks, splits * strips], first);
            plan.push(Dispatch { work: tiles as u64 * tile_work, ..attend });
        }
        let groups = [sizes.q_width().div_ceil(4 * 64), rows, 1];
        plan.extend(merging.map(|merging| dispatch(Kernel::Merge { cache, merging }, 64, groups, 0)));
        plan
    }
}
