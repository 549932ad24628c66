//! How products and attention divide their work among blocks and warps. The constants were tuned on an H100.

use super::args::Kernel;
use crate::gpu::Bucket;
use crate::{Dims, Error, Result};

/// The rows and columns of a panel of activations, and its size.
pub const PANEL_ROWS: usize = 8;
pub const PANEL_COLS: usize = 256;
pub const PANEL_BYTES: usize = 2816;

/// The most rows that a block of a product reads, whether the step has them or not.
pub const MAX_BLOCK_ROWS: usize = 64;

/// The size of the kernels' `GroupSums`, and the most rows of them that a warp shares at a time.
const GROUP_SUMS_BYTES: usize = 144;
const ROUND_ROWS: usize = 32;

const T_USE_16: usize = 0;
const T_WARPS_8: usize = 24;
const T_WARPS_16: usize = 16;
const T_WARPS_32: usize = 8;
const T_MAX_8: usize = 16;
const T_MAX_16: usize = 16;
const T_TILES_8: usize = 1;
const T_TILES_16: usize = 1;
const T_MIN_BLOCK: usize = 4;
const T_WIDE_FROM: usize = 3;
const T_WIDE_WARPS: usize = 8;
const T_PREFETCH: usize = 2;
const T_PREFETCH_WIDE: usize = 2;
const T_ATT_WARPS: usize = 8;
const T_ATT_SPAN: usize = 256;
const T_ATT_BLOCKS: usize = 1;
const T_ATT_QUERIES: usize = 128;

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
    pub prefetch_chunks: usize,
}

impl ProductSize {
    pub fn grid(self, multiprocessors: usize) -> ProductGrid {
        let whole_row_warps = self.groups * self.matrices * self.rows.div_ceil(MAX_BLOCK_ROWS);
        match self.rows {
            ..=8 => self.divided(Kernel::Product8, 8, 2 / T_TILES_8, T_MAX_8, T_WARPS_8 * multiprocessors),
            9..=16 => self.divided(Kernel::Product16, 16, 2 / T_TILES_16, T_MAX_16, T_WARPS_16 * multiprocessors),
            33.. if self.panels <= 2 || whole_row_warps >= T_WIDE_FROM * multiprocessors => {
                self.staged(whole_row_warps, multiprocessors)
            }
            _ if T_USE_16 == 1 => {
                self.divided(Kernel::Product16, 16, 2 / T_TILES_16, T_MAX_16, T_WARPS_16 * multiprocessors)
            }
            _ => self.divided(Kernel::Product32, 32, 1, 8, T_WARPS_32 * multiprocessors),
        }
    }

    /// Divides the columns among a block's warps, until the card has about `wanted_warps`.
    fn divided(
        self,
        kernel: Kernel,
        block_rows: usize,
        group_warps: usize,
        max_warps: usize,
        wanted_warps: usize,
    ) -> ProductGrid {
        let row_blocks = self.rows.div_ceil(block_rows);
        let part_warps = group_warps * self.matrices;
        let parts = (wanted_warps / (self.groups * part_warps * row_blocks)).clamp(1, max_warps / part_warps);
        let column_parts = self.panels.div_ceil(self.panels.div_ceil(parts));
        let block_groups = self.block_groups(T_MIN_BLOCK / (part_warps * column_parts));
        let shares = block_groups * self.matrices * column_parts;
        ProductGrid {
            kernel,
            grid: [row_blocks, self.groups / block_groups, 1],
            warps: shares * group_warps,
            shared_bytes: shares * block_rows * GROUP_SUMS_BYTES,
            block_groups,
            column_parts,
            prefetch_chunks: T_PREFETCH,
        }
    }

    /// Gives each warp a whole group, in blocks as large as still reach every multiprocessor.
    fn staged(self, all_warps: usize, multiprocessors: usize) -> ProductGrid {
        let warps = if all_warps >= 7 * multiprocessors { T_WIDE_WARPS } else { 4 };
        let block_groups = self.block_groups(warps / self.matrices);
        let warps = block_groups * self.matrices;
        let stages = 2 * MAX_BLOCK_ROWS / PANEL_ROWS * PANEL_BYTES;
        ProductGrid {
            kernel: Kernel::Product64,
            grid: [self.rows.div_ceil(MAX_BLOCK_ROWS), self.groups / block_groups, 1],
            warps,
            shared_bytes: stages.max(warps * ROUND_ROWS * GROUP_SUMS_BYTES),
            block_groups,
            column_parts: 1,
            prefetch_chunks: T_PREFETCH_WIDE,
        }
    }

    /// The largest power of two up to `wanted` that divides the groups.
    fn block_groups(self, wanted: usize) -> usize {
        1 << wanted.max(1).ilog2().min(self.groups.trailing_zeros())
    }
}

/// The widest head that attention takes.
const MAX_HEAD: usize = 128;

/// The queries of a warp.
const WARP_QUERIES: usize = 16;

/// The size of the kernels' `Partial`.
const PARTIAL_BYTES: usize = 272;

/// The launches of attention for one model on one card.
#[derive(Clone, Copy, Debug)]
pub struct AttentionGrid {
    kv_heads: usize,
    /// Query heads for each KV head.
    group: usize,
    multiprocessors: usize,
}

impl AttentionGrid {
    pub fn new(dims: &Dims, multiprocessors: usize) -> Result<Self> {
        let group = dims.heads / dims.kv_heads;
        if dims.head_dim > MAX_HEAD || group > 64 {
            return Err(Error::Shape(format!(
                "CUDA takes heads up to {MAX_HEAD} wide, up to 64 of them to a KV head, but the model has {dims:?}; use another device"
            )));
        }
        Ok(Self { kv_heads: dims.kv_heads, group, multiprocessors })
    }

    pub fn warps(&self, rows: usize) -> usize {
        if rows * self.group <= 16 { T_ATT_WARPS } else { 8 }
    }

    pub fn min_span(&self) -> usize {
        T_ATT_SPAN
    }

    pub fn tile_rows(&self) -> usize {
        T_ATT_QUERIES / self.group
    }

    /// The size of a block's partials, in shared memory and in global memory.
    pub fn block_bytes(&self, rows: usize) -> usize {
        self.warps(rows) * WARP_QUERIES * PARTIAL_BYTES
    }

    /// The most blocks of a launch that splits the positions.
    pub fn max_split_blocks(&self) -> usize {
        4 * self.multiprocessors
    }

    pub fn grid(&self, bucket: &Bucket) -> [usize; 3] {
        let splits = T_ATT_BLOCKS * self.multiprocessors / (self.kv_heads * bucket.tiles);
        [self.kv_heads, splits.clamp(1, bucket.context.div_ceil(T_ATT_SPAN)), bucket.tiles]
    }
}
