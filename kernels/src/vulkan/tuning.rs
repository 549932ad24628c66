//! The shapes of workgroups. They change the speed, and the results only by rounding.

use std::ops::RangeInclusive;

use super::adapter::{Adapter, Limits};
use super::kernel::{Kernel, Tiling};
use crate::{DeviceKind, MAX_ROWS, Widths, gpu::Grouping};

/// The most rows that an integer product takes together.
const DECODE_ROWS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub limits: Limits,
    /// Roughly how many workgroups of 256 threads keep the device busy. Vulkan does not tell.
    pub busy_groups: usize,
    /// The blocks that a thread loads ahead. Without latency to hide, unrolled code only slows the compiler down.
    pub depth: usize,
    /// The multiply-adds in one submission: under a second on the slowest integrated GPUs, whereas a driver's
    /// watchdog fires after two.
    pub submission_work: u64,
}

impl Tuning {
    pub fn new(adapter: &Adapter) -> Self {
        Self::for_kind(adapter.info.kind, adapter.limits)
    }

    pub fn for_kind(kind: DeviceKind, limits: Limits) -> Self {
        let (busy_groups, depth) = match kind {
            DeviceKind::Discrete => (256, 8),
            DeviceKind::Integrated => (128, 8),
            DeviceKind::Software | DeviceKind::Cpu => (1, 1),
        };
        Self { limits, busy_groups, depth, submission_work: 1 << 37 }
    }

    pub fn widths(&self) -> Widths {
        Widths { prompt: MAX_ROWS, decode: DECODE_ROWS, row_cost: if self.depth == 1 { 0.5 } else { 0.1 } }
    }

    /// Whether a bucket of `rows` runs on cooperative matrices.
    pub fn is_cooperative(&self, rows: usize) -> bool {
        self.limits.matrix_side.is_some() && rows > DECODE_ROWS
    }

    /// The rows that an integer product takes together. It divides `rows`.
    pub fn tokens(&self, rows: usize) -> usize {
        rows.min(DECODE_ROWS)
    }

    /// The rows that a product can take as one expert's tile, in a bucket of `rows`.
    pub fn expert_tile_rows(&self, rows: usize) -> RangeInclusive<usize> {
        if self.is_cooperative(rows) { Grouping::MAX_TILE_ROWS..=Grouping::MAX_TILE_ROWS } else { 1..=DECODE_ROWS }
    }

    /// The slices and the depth of an integer product with `groups` workgroups.
    pub fn slicing(&self, tokens: usize, groups: usize, blocks: usize, sharers: usize) -> (usize, usize) {
        let depth = if tokens <= 4 { self.depth } else { self.depth.min(2) };
        // A slice keeps 132 bytes of each token in shared memory, and four tokens are finished by one slice.
        let most = (self.limits.threads / 32).min(self.limits.shared_bytes / (132 * tokens)).min(16);
        let least = tokens.div_ceil(4).next_power_of_two().max(2);
        let wanted = (8 * self.busy_groups).div_ceil(groups).min(sharers * blocks.div_ceil(depth));
        (wanted.next_power_of_two().min(1 << most.ilog2()).max(least), depth)
    }

    /// The threads and the tiling of a cooperative product of `rows` by `outputs`.
    pub fn tiling(&self, rows: usize, outputs: usize, blocks: usize) -> (usize, Tiling) {
        let Limits { subgroup, shared_bytes, .. } = self.limits;
        let large = rows.is_multiple_of(128) && rows / 128 * outputs / 128 >= self.busy_groups / 2;
        let (threads, mut tiling) = match self.limits.matrix_side {
            Some(16) if large => (256, Tiling { rows: 128, chunk: 128, across: (128 / subgroup).min(4), depth: 2 }),
            Some(16) => (4 * subgroup, Tiling { rows: 64, chunk: rows.min(64), across: 2, depth: 2 }),
            _ => (64.max(2 * subgroup), Tiling { rows: 64, chunk: 32, across: 2, depth: self.depth.min(2) }),
        };
        let bytes = |tiling: Tiling| (tiling.rows + tiling.chunk) * (4 * tiling.depth + 1) * 16;
        while !blocks.is_multiple_of(tiling.depth) || bytes(tiling) > shared_bytes {
            tiling.depth /= 2;
        }
        (threads, tiling)
    }

    /// The side of the cooperative matrices that attention uses. Wider heads would not fit registers or shared memory.
    fn attention_side(&self, rows: usize, head_dim: usize) -> Option<usize> {
        self.limits.matrix_side.filter(|_| rows > DECODE_ROWS && head_dim <= 128)
    }

    /// The most queries in a workgroup of attention.
    pub fn most_queries(&self, rows: usize, head_dim: usize) -> usize {
        match self.attention_side(rows, head_dim) {
            Some(side) => 4 * side,
            _ if rows <= DECODE_ROWS || head_dim > 128 => 16,
            _ => 32,
        }
    }

    /// The kernel for tiles of `queries`, its threads, and the queries that a workgroup takes.
    pub fn attention(&self, rows: usize, queries: usize, head_dim: usize) -> (Kernel, usize, usize) {
        let queries = queries.min(self.most_queries(rows, head_dim));
        match self.attention_side(rows, head_dim) {
            Some(side) => {
                let subgroups = queries.div_ceil(side);
                (Kernel::CooperativeAttend { head_dim }, subgroups * self.limits.subgroup, subgroups * side)
            }
            _ => {
                let teams = queries.min(4);
                let each = queries.div_ceil(teams);
                (Kernel::Attend { head_dim, each }, 64 * teams, teams * each)
            }
        }
    }

    /// Into how many parts to split the context, when attention would otherwise have `groups` workgroups.
    pub fn splits(&self, groups: usize) -> usize {
        self.busy_groups.div_ceil(groups)
    }
}
