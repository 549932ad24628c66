//! The dispatches of a delta net.

use super::{Planner, Scratch};
use crate::gpu::{Activations, Bucket};
use crate::vulkan::kernel::{Dispatch, Kernel};
use crate::{DeltaHeads, DeltaNet};

impl Planner {
    /// Runs the recurrence into [`Scratch::Inner`], and then stores the inputs that later steps need. `offsets` are
    /// the layer's in a snapshot and in an input.
    pub(super) fn recur(&self, bucket: &Bucket, net: &DeltaNet, offsets: [usize; 2]) -> Vec<Dispatch> {
        let heads @ DeltaHeads { keys, values, width: head_dim } = net.heads;
        let sections = [0, bucket.recurrences_at()].map(|word| self.step_at(word));
        let [qkv, rates, inner] = [Scratch::Qkv, Scratch::Side, Scratch::Inner].map(|buffer| self.at(buffer));
        let buffers = [qkv, rates, rates + 4 * (bucket.rows * Activations::rates_width(&heads)) as u64, inner];
        let vectors = [net.convolution, net.decay, net.alpha_bias, net.head_norm].map(|id| self.weights.vectors[id.0]);
        let addresses = [&sections[..], &buffers, &vectors].concat();
        let words = [keys, values, offsets[0], offsets[1], self.epsilon];

        let (operand, slices) = (self.operand(bucket.rows), self.tuning.recurrence_slices(bucket, values));
        let work = (3 * bucket.rows * heads.matrix_len()) as u64;
        let recur =
            Dispatch::new(Kernel::Recur { operand, head_dim, slices }, 2 * head_dim, [values, bucket.tiles, slices]);
        let gate = Dispatch::new(Kernel::GateHeads { operand, head_dim }, 64, [values, bucket.rows.div_ceil(8), 1]);
        let remember =
            Dispatch::new(Kernel::Remember { head_dim }, 64, [heads.channels().div_ceil(4 * 64), bucket.tiles, 1]);
        let all = [Some(Dispatch { work, ..recur }), (slices > 1).then_some(gate), Some(remember)];
        all.into_iter().flatten().map(|it| it.parameters(&addresses, &words)).collect()
    }
}
