//! The launches of a delta net.

use super::word;
use crate::DeltaNet;
use crate::cuda::args::{self, Kernel, Launch, WARP};
use crate::cuda::{card::CudaQueue, driver::CudaDriver};
use crate::gpu::{Activations, Bucket};

/// The tokens that a block of the recurrence holds in shared memory.
const CHUNK_TOKENS: usize = 16;

/// The blocks that share a head in a prompt.
const SLICES: usize = 4;

/// The warps of a block that gates results or stores inputs.
const SMALL_WARPS: usize = 4;

impl<C: CudaQueue> CudaDriver<C> {
    /// Runs the recurrence, and then stores the inputs that later steps need. `offsets` are the layer's in a snapshot
    /// and in an input.
    pub(super) fn recur(&self, bucket: &Bucket, net: &DeltaNet, offsets: [usize; 2]) -> Vec<Launch> {
        let (Self { memory, weights, .. }, heads) = (self, net.heads);
        let [snapshot_offset, input_offset] = offsets.map(|bytes| (bytes / size_of::<f32>()) as u64);
        let args = args::DeltaNet {
            next: memory.inner[&heads.v_width()].view,
            step: memory.step.address(),
            recurrences: word(memory.step.address(), bucket.recurrences_at()),
            qkv: memory.qkv.address(),
            rates: memory.side.address(),
            results: word(memory.side.address(), bucket.rows * Activations::rates_width(&heads)),
            convolution: weights.vector(net.convolution),
            decay: weights.vector(net.decay),
            alpha_bias: weights.vector(net.alpha_bias),
            head_norm: weights.vector(net.head_norm),
            snapshot_offset,
            input_offset,
            key_heads: heads.keys as u32,
            value_heads: heads.values as u32,
            width: heads.width as u32,
            norm_eps: self.norm_eps,
        };
        // Each token has two factors, a query, a key and a value.
        let shared_bytes = CHUNK_TOKENS * (2 + 3 * heads.width) * size_of::<f32>();
        let channel_blocks = heads.channels().div_ceil(4 * WARP * SMALL_WARPS);
        let remember = Launch::new(Kernel::Remember, [channel_blocks, bucket.tiles, 1], SMALL_WARPS, 0, args);
        let recur = |kernel, slices| {
            Launch::new(kernel, [heads.values, bucket.tiles, slices], 2 * heads.width / WARP, shared_bytes, args)
        };
        let has_room = 2 * heads.values <= self.card.multiprocessors();
        if !(bucket.is_prompt() && has_room && self.tuning.sliced_recurrence == 1) {
            return vec![recur(Kernel::Recur, 1), remember];
        }
        let gate_blocks = [heads.values, bucket.rows.div_ceil(SMALL_WARPS * WARP / 8), 1];
        vec![
            recur(Kernel::RecurSlices, SLICES),
            Launch::new(Kernel::GateHeads, gate_blocks, SMALL_WARPS, 0, args),
            remember,
        ]
    }
}
