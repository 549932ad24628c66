//! How products and attention divide their work among blocks and warps.

use std::ops::RangeInclusive;

use super::{args::Kernel, tuning::Tuning};
use crate::gpu::Bucket;
use crate::{Attention, Error, Graph, Heads, Result};

/// The rows of a panel of activations.
pub const PANEL_ROWS: usize = 8;
/// Its columns.
pub const PANEL_COLS: usize = 256;
/// The size of the kernels' `Panel`.
pub const PANEL_BYTES: usize = 2816;

/// The most rows whose products are bound by memory.
pub const DECODE_ROWS: usize = 16;

/// The most rows that a block of a product reads, whether the step has them or not.
pub const MAX_BLOCK_ROWS: usize = 64;

/// The size of the kernels' `GroupSums`.
const GROUP_SUMS_BYTES: usize = 144;

/// A product kernel that divides the columns among the warps of a block. `device/kernels.cu` has the same table.
struct ProductShape {
    kernel: Kernel,
    block_rows: usize,
    /// The warps that share the tiles of a group.
    group_warps: usize,
    /// The warps whose registers fill a multiprocessor.
    max_warps: usize,
}

const PRODUCT_8: ProductShape = ProductShape { kernel: Kernel::Product8, block_rows: 8, group_warps: 2, max_warps: 16 };
const PRODUCT_16: ProductShape =
    ProductShape { kernel: Kernel::Product16, block_rows: 16, group_warps: 1, max_warps: 8 };
const PRODUCT_32: ProductShape =
    ProductShape { kernel: Kernel::Product32, block_rows: 32, group_warps: 1, max_warps: 8 };

/// The rows that a product can take as one expert's tile.
pub const EXPERT_TILE_ROWS: RangeInclusive<usize> = PRODUCT_8.block_rows..=PRODUCT_32.block_rows;

/// The work of one product.
#[derive(Clone, Copy, Debug)]
pub struct ProductSize {
    pub rows: usize,
    /// Groups of outputs.
    pub groups: usize,
    /// The matrices that go into each output: two for a gated pair, else one.
    pub matrices: usize,
    /// The panels across a row of the input.
    pub panels: usize,
    /// Whether blocks may divide the columns among them, as they can where no norm needs the whole row.
    pub may_split: bool,
}

/// The launch of one product.
#[derive(Clone, Copy, Debug)]
pub struct ProductGrid {
    pub kernel: Kernel,
    pub grid: [usize; 3],
    pub warps: usize,
    pub shared_bytes: usize,
    pub block_groups: usize,
    pub column_parts: usize,
}

impl ProductSize {
    pub fn grid(self, multiprocessors: usize, tuning: &Tuning) -> ProductGrid {
        let staged_warps = self.groups * self.matrices * self.rows.div_ceil(MAX_BLOCK_ROWS) / multiprocessors;
        match self.rows {
            ..=8 => self.divided(&PRODUCT_8, multiprocessors, tuning),
            9..=16 => self.divided(&PRODUCT_16, multiprocessors, tuning),
            // Short rows gain nothing by dividing, and this way the self-check's small graphs reach every kernel.
            33.. if self.panels <= 2 || staged_warps >= tuning.staged_warps => self.staged(staged_warps, tuning),
            _ => self.divided(&PRODUCT_32, multiprocessors, tuning),
        }
    }

    /// For rows in the tiles of a grouping, each of which takes blocks of its own.
    pub fn routed_grid(self, tile_rows: usize, multiprocessors: usize, tuning: &Tuning) -> ProductGrid {
        match tile_rows {
            8 => self.divided(&PRODUCT_8, multiprocessors, tuning),
            16 => self.divided(&PRODUCT_16, multiprocessors, tuning),
            _ => self.divided(&PRODUCT_32, multiprocessors, tuning),
        }
    }

    /// Divides the columns as finely as still lets every block run at once, or in as many waves as are wanted.
    fn divided(self, shape: &ProductShape, multiprocessors: usize, tuning: &Tuning) -> ProductGrid {
        let row_blocks = self.rows.div_ceil(shape.block_rows);
        let part_warps = shape.group_warps * self.matrices;
        let max_parts = shape.max_warps / part_warps;
        let parts =
            (tuning.waves * max_parts / (self.groups * row_blocks).div_ceil(multiprocessors)).clamp(1, max_parts);
        let may_split = self.may_split && tuning.split_products == 1 && self.rows <= DECODE_ROWS;
        let most_splits = if may_split { self.panels } else { 1 };
        let splits = (multiprocessors / self.groups).clamp(1, most_splits);
        let panels = self.panels.div_ceil(splits);
        let column_parts = panels.div_ceil(panels.div_ceil(parts));
        let block_groups =
            if splits > 1 { 1 } else { self.block_groups(tuning.min_block_warps / (part_warps * column_parts)) };
        let shares = block_groups * self.matrices * column_parts;
        ProductGrid {
            kernel: shape.kernel,
            grid: [row_blocks, self.groups / block_groups, splits],
            warps: shares * shape.group_warps,
            shared_bytes: shares * shape.block_rows * GROUP_SUMS_BYTES,
            block_groups,
            column_parts,
        }
    }

    /// Gives each warp a whole group, in blocks as large as still reach nearly every multiprocessor.
    fn staged(self, multiprocessor_warps: usize, tuning: &Tuning) -> ProductGrid {
        let warps = if multiprocessor_warps >= tuning.large_block_warps { 8 } else { 4 };
        let block_groups = self.block_groups(warps / self.matrices);
        ProductGrid {
            kernel: Kernel::Product64,
            grid: [self.rows.div_ceil(MAX_BLOCK_ROWS), self.groups / block_groups, 1],
            warps: block_groups * self.matrices,
            // Two stages. The sums, which take their place at the end, are smaller.
            shared_bytes: 2 * MAX_BLOCK_ROWS / PANEL_ROWS * PANEL_BYTES,
            block_groups,
            column_parts: 1,
        }
    }

    /// The largest power of two up to `wanted` that divides the groups.
    fn block_groups(self, wanted: usize) -> usize {
        1 << wanted.max(1).ilog2().min(self.groups.trailing_zeros())
    }
}

/// The most values of a head that a block of attention sums.
const STRIP: usize = 128;

/// The warps of a block of attention.
pub const ATTENTION_WARPS: usize = 8;

/// The queries of a block, if their heads are one strip.
const BLOCK_QUERIES: usize = 16 * ATTENTION_WARPS;

/// The size of a block's `Partial`s, in shared memory and in global memory.
pub const PARTIALS_BYTES: usize = 272 * BLOCK_QUERIES;

/// The launches of attention for one model on one card.
#[derive(Clone, Copy, Debug)]
pub struct AttentionGrid {
    /// The most rows whose queries for one KV head fit in a block, in every layer.
    pub tile_rows: usize,
    /// The most blocks of a launch that splits the positions.
    pub split_blocks: usize,
}

impl AttentionGrid {
    pub fn new(graph: &Graph, multiprocessors: usize) -> Result<Self> {
        let tile_rows = |heads: Heads| BLOCK_QUERIES / heads.width.div_ceil(STRIP) / heads.group();
        if let Some(heads) = graph.heads().find(|&heads| tile_rows(heads) == 0) {
            return Err(Error::Shape(format!(
                "CUDA takes up to {BLOCK_QUERIES} query heads to a KV head, or half as many if they are over {STRIP} \
                 wide, but a layer has {heads:?}; use another device"
            )));
        }
        Ok(Self {
            tile_rows: graph.heads().map(tile_rows).fold(BLOCK_QUERIES, usize::min),
            split_blocks: multiprocessors,
        })
    }

    /// Whether a layer needs what only the wide kernels have.
    pub fn is_wide(bucket: &Bucket, layer: &Attention) -> bool {
        layer.heads.width > STRIP || layer.gate.is_some() || layer.rotates && bucket.rope_width < layer.heads.width
    }

    pub fn grid(&self, bucket: &Bucket, heads: Heads, min_span: usize) -> [usize; 3] {
        let strips = heads.kv * heads.width.div_ceil(STRIP);
        let splits = self.split_blocks / (strips * bucket.tiles);
        [strips, splits.clamp(1, bucket.context.div_ceil(min_span)), bucket.tiles]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_matrix_reaches_nearly_every_multiprocessor() {
        for (outputs, rows) in [(1024, 1), (1024, 16), (2048, 1), (4096, 8)] {
            let size = ProductSize { rows, groups: outputs / 32, matrices: 1, panels: 8, may_split: true };
            assert_eq!(
                size.grid(132, &Tuning::DEFAULT).grid.iter().product::<usize>(),
                128,
                "{outputs} outputs, {rows} rows"
            );
        }
    }
}
