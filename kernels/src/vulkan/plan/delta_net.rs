//! The dispatches of a delta net.

use super::{Planner, Scratch};
use crate::gpu::Bucket;
use crate::vulkan::kernel::{Dispatch, Kernel};
use crate::{DeltaHeads, DeltaNet};

impl Planner {
    /// Runs the recurrence into [`Scratch::Inner`], and then stores the inputs that later steps need. `offsets` are
    /// the layer's in a snapshot and in an input.
    pub(super) fn recur(&self, bucket: &Bucket, net: &DeltaNet, offsets: [usize; 2]) -> [Dispatch; 2] {
        let heads @ DeltaHeads { keys, values, width: head_dim } = net.heads;
        let sections = [0, bucket.recurrences_at()].map(|word| self.step_at(word));
        let buffers = [Scratch::Qkv, Scratch::Side, Scratch::Inner].map(|buffer| self.at(buffer));
        let vectors = [net.convolution, net.decay, net.alpha_bias, net.head_norm].map(|id| self.weights.vectors[id.0]);
        let addresses = [&sections[..], &buffers, &vectors].concat();
        let words = [keys, values, offsets[0], offsets[1], self.epsilon];

        let kernel = Kernel::Recur { operand: self.operand(bucket.rows), head_dim };
        let work = (3 * bucket.rows * heads.matrix_len()) as u64;
        let recur = Dispatch { work, ..Dispatch::new(kernel, 2 * head_dim, [values, bucket.tiles, 1]) };
        let groups = [heads.channels().div_ceil(4 * 64), bucket.tiles, 1];
        [recur, Dispatch::new(Kernel::Remember { head_dim }, 64, groups)].map(|it| it.parameters(&addresses, &words))
    }
}
