//! The dispatch of a product.

use super::{Planner, Scratch};
use crate::vulkan::kernel::{Dispatch, Epilogue, Kernel, Operand};
use crate::vulkan::repack::{TILE_ROWS, TileType};
use crate::{MatrixId, gpu::Target};

/// What a product reads and writes: see `shaders/projection.glsl`.
#[derive(Clone, Copy)]
pub(super) struct Ends {
    pub mode: Epilogue,
    pub source: Scratch,
    pub floats: Scratch,
    pub next: Scratch,
    pub norm: Option<u64>,
    pub wanted: Option<u64>,
    pub routing: Option<Routing>,
}

/// For a product whose matrices are those of several experts.
#[derive(Clone, Copy)]
pub(super) struct Routing {
    pub experts: usize,
    pub tile_rows: usize,
    /// The address of the tiles of a grouping.
    pub tiles: u64,
}

impl Ends {
    /// A product that stores its sums.
    pub fn project(source: Scratch, floats: Scratch) -> Self {
        Self { mode: Epilogue::Project, source, floats, next: Scratch::Inner, norm: None, wanted: None, routing: None }
    }

    /// A gated pair.
    pub fn gate(source: Scratch, next: Scratch) -> Self {
        Self { mode: Epilogue::Gate, next, ..Self::project(source, Scratch::Hidden) }
    }
}

impl Planner {
    pub(super) fn ends(&self, target: Target) -> Ends {
        match target {
            Target::Qkv => Ends::project(Scratch::Normed, Scratch::Qkv),
            Target::Side => Ends::project(Scratch::Normed, Scratch::Side),
            Target::Shared { .. } => Ends::project(Scratch::Inner, Scratch::Side),
            Target::Gated { .. } => Ends::gate(Scratch::Normed, Scratch::Inner),
            Target::Logits { wanted_at } => Ends {
                wanted: wanted_at.map(|at| self.at(Scratch::Picks) + 4 * at as u64),
                ..Ends::project(Scratch::Normed, Scratch::Logits)
            },
            Target::Residual { next, .. } => Ends {
                mode: Epilogue::Add,
                next: Scratch::Normed,
                norm: Some(self.weights.vectors[next.weights.0]),
                ..Ends::project(Scratch::Inner, Scratch::Hidden)
            },
        }
    }

    /// Multiplies `rows` rows by one to three matrices.
    pub(super) fn product(&self, ids: &[MatrixId], operand: Operand, rows: usize, ends: Ends) -> Dispatch {
        let Ends { mode, source, floats, next, norm, wanted, routing } = ends;
        let (experts, routed) = (routing.map_or(1, |it| it.experts), routing.is_some());
        // Gated values have no norm. Their squares are stored as zero, so this makes its factor one.
        let is_gated = matches!(source, Scratch::Inner | Scratch::GroupedInner);
        let epsilon = if is_gated { 1f32.to_bits() as usize } else { self.epsilon };
        let matrices: Vec<_> = ids.iter().map(|id| self.weights.matrices[id.0]).collect();
        let kinds = matrices.iter().fold(0, |kinds, matrix| kinds | matrix.format.bit());
        let tiles_before =
            |index: usize| matrices.iter().take(index).map(|matrix| matrix.count / experts).sum::<usize>();
        let (blocks, all_tiles) = (matrices[0].blocks, tiles_before(3));
        // The matrices behind each output.
        let sharers = if mode == Epilogue::Gate { 2 } else { 1 };
        let tiles = all_tiles / sharers;

        let is_plain = !routed && wanted.is_none() && kinds & TileType::F16.bit() == 0;
        let dispatch = match (operand, self.tuning.staged_rows(rows, sharers).filter(|_| is_plain)) {
            (Operand::Bytes { tokens, .. }, Some(together)) => {
                let threads = 32 * sharers * together / tokens;
                Dispatch::new(Kernel::StagedProduct { operand, kinds, mode }, threads, [rows / together, tiles, 1])
            }
            (Operand::Bytes { tokens, .. }, None) => {
                let (slices, depth) = self.tuning.slicing(tokens, rows / tokens * tiles, blocks, sharers);
                let splits = if mode == Epilogue::Add { self.tuning.product_splits(rows, tiles, slices) } else { 1 };
                let kernel = Kernel::Product { operand, kinds, mode, depth, splits, routed };
                Dispatch::new(kernel, 32 * slices / splits, [rows / tokens, tiles, splits])
            }
            (Operand::Halves, _) => {
                let together = routing.map_or(rows, |it| it.tile_rows);
                let (threads, tiling) = self.tuning.tiling(together, all_tiles * TILE_ROWS, blocks);
                let groups = [rows.div_ceil(tiling.chunk), (all_tiles * TILE_ROWS).div_ceil(tiling.rows), 1];
                Dispatch::new(Kernel::CooperativeProduct { kinds, mode, tiling, routed }, threads, groups)
            }
        };
        let [source, floats, next] = [source, floats, next].map(|buffer| self.at(buffer));
        let [first, second, third] = [0, 1, 2].map(|i| matrices[i.min(matrices.len() - 1)]);
        // An address that the kernel has no use for must be valid all the same.
        let [norm, mask, routes] = [norm, wanted, routing.map(|it| it.tiles)].map(|it| it.unwrap_or(floats));
        let [sums, arrivals] = [Scratch::Partials, Scratch::Arrivals].map(|buffer| self.at(buffer));
        let addresses =
            [first.address, second.address, third.address, source, floats, next, norm, mask, routes, sums, arrivals];
        let kinds = [first, second, third].map(|matrix| matrix.format.bit());
        let sizes = [tiles_before(1), tiles_before(2), blocks, tiles * TILE_ROWS, epsilon, wanted.is_some().into()];
        let work = rows as u64 * (all_tiles * TILE_ROWS) as u64 * (32 * blocks) as u64;
        Dispatch { work, ..dispatch.parameters(&addresses, &[&kinds[..], &sizes].concat()) }
    }
}
