//! The dispatch of a product.

use super::{Planner, Scratch};
use crate::vulkan::kernel::{Dispatch, Epilogue, Kernel, Operand};
use crate::vulkan::repack::TILE_ROWS;
use crate::{MatrixId, gpu::Target};

impl Planner {
    /// Multiplies `rows` rows by one to three matrices.
    pub(super) fn product(&self, ids: &[MatrixId], operand: Operand, rows: usize, target: Target) -> Dispatch {
        let (mode, source, floats, next) = match target {
            Target::Qkv => (Epilogue::Project, Scratch::Normed, Scratch::Qkv, Scratch::Inner),
            Target::Logits { .. } => (Epilogue::Project, Scratch::Normed, Scratch::Logits, Scratch::Inner),
            Target::Gated { .. } => (Epilogue::Gate, Scratch::Normed, Scratch::Hidden, Scratch::Inner),
            Target::Residual { .. } => (Epilogue::Add, Scratch::Inner, Scratch::Hidden, Scratch::Normed),
        };
        // An address that the kernel has no use for must be valid all the same.
        let (norm, wanted) = match target {
            Target::Residual { next, .. } => (self.weights.vectors[next.weights.0], None),
            Target::Logits { wanted_at: Some(at) } => {
                (self.at(Scratch::Hidden), Some(self.at(Scratch::Picks) + 4 * at as u64))
            }
            _ => (self.at(Scratch::Hidden), None),
        };
        let matrices: Vec<_> = ids.iter().map(|id| self.weights.matrices[id.0]).collect();
        let kinds = matrices.iter().fold(0, |kinds, matrix| kinds | matrix.format.bit());
        let tiles_before = |index: usize| matrices.iter().take(index).map(|matrix| matrix.count).sum::<usize>();
        let (blocks, all_tiles) = (matrices[0].blocks, tiles_before(3));
        // The matrices behind each output.
        let sharers = if mode == Epilogue::Gate { 2 } else { 1 };
        let tiles = all_tiles / sharers;

        let dispatch = match operand {
            Operand::Bytes { tokens, .. } => {
                let (slices, depth) = self.tuning.slicing(tokens, rows / tokens * tiles, blocks, sharers);
                Dispatch::new(Kernel::Product { operand, kinds, mode, depth }, 32 * slices, [rows / tokens, tiles, 1])
            }
            Operand::Halves => {
                let (threads, tiling) = self.tuning.tiling(rows, all_tiles * TILE_ROWS, blocks);
                let groups = [rows.div_ceil(tiling.chunk), (all_tiles * TILE_ROWS).div_ceil(tiling.rows), 1];
                Dispatch::new(Kernel::CooperativeProduct { kinds, mode, tiling }, threads, groups)
            }
        };
        let [source, floats, next] = [source, floats, next].map(|buffer| self.at(buffer));
        let [first, second, third] = [0, 1, 2].map(|i| matrices[i.min(matrices.len() - 1)]);
        let addresses =
            [first.address, second.address, third.address, source, floats, next, norm, wanted.unwrap_or(floats)];
        let kinds = [first, second, third].map(|matrix| matrix.format.bit());
        let sizes =
            [tiles_before(1), tiles_before(2), blocks, tiles * TILE_ROWS, self.epsilon, wanted.is_some().into()];
        let work = rows as u64 * (all_tiles * TILE_ROWS) as u64 * (32 * blocks) as u64;
        Dispatch { work, ..dispatch.parameters(&addresses, &[&kinds[..], &sizes].concat()) }
    }
}
