//! The shapes of workgroups. They change the speed, and the results only by rounding.

use std::ops::RangeInclusive;

use super::adapter::{Adapter, DeviceLimits};
use super::kernel::{Cache, Kernel, Tiling};
use crate::gpu::{Bucket, Grouping};
use crate::tune::{Knob, Settings, Workload};
use crate::{DeviceKind, MAX_ROWS, Widths};

/// The most rows that an integer product takes together.
pub const DECODE_ROWS: usize = 16;

/// The most workgroups that a product with splits has.
pub const SPLIT_GROUPS: usize = 256;

const GROUPS: &[usize] = &[32, 64, 128, 256, 512, 1024, 2048];

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub limits: DeviceLimits,
    row_cost: f32,
    /// Roughly how many workgroups of 256 threads keep the device busy with an integer product. Vulkan does not tell.
    product_groups: usize,
    /// The blocks that a thread of it loads ahead. Without latency to hide, unrolled code only slows the compiler down.
    product_depth: usize,
    /// Up to how many workgroups a decoding step's product with few outputs is split.
    split_groups: usize,
    /// How many workgroups keep the device busy with attention.
    attention_groups: usize,
    /// Whether a decoding step's attention is one dispatch, as 0 or 1.
    fused_attention: usize,
    /// The most rows whose experts are routed, chosen and grouped in one dispatch. One workgroup then takes them in turn.
    pub fused_routing_rows: usize,
    /// Whether a prompt's integer products stage their weights in shared memory, as 0 or 1.
    staged_products: usize,
    /// Up to how many workgroups the heads of a prompt's delta net are sliced.
    recurrence_groups: usize,
    /// Whether prompts use the device's cooperative matrices, as 0 or 1.
    cooperative: usize,
    /// The workgroups from which a cooperative product takes large tiles.
    large_tile_groups: usize,
    /// The blocks that it takes at a time.
    tile_depth: usize,
    /// The multiply-adds in one submission: under a second on the slowest integrated GPUs, whereas a driver's
    /// watchdog fires after two.
    pub submission_work: u64,
}

impl Tuning {
    pub fn new(adapter: &Adapter) -> Self {
        Self::for_kind(adapter.info.kind, adapter.limits)
    }

    pub fn for_kind(kind: DeviceKind, limits: DeviceLimits) -> Self {
        let (groups, depth, row_cost) = match kind {
            DeviceKind::Discrete => (256, 8, 0.1),
            DeviceKind::Integrated => (128, 8, 0.1),
            DeviceKind::Software | DeviceKind::Cpu => (1, 1, 0.5),
        };
        Self {
            limits,
            row_cost,
            product_groups: groups,
            product_depth: depth,
            split_groups: groups / 2,
            attention_groups: groups,
            fused_attention: 1,
            fused_routing_rows: 2,
            staged_products: 1,
            recurrence_groups: groups / 2,
            cooperative: 1,
            large_tile_groups: groups / 2,
            tile_depth: depth.min(2),
            submission_work: 1 << 37,
        }
    }

    /// Each knob that this device has, and where its value is.
    fn fields(&mut self) -> Vec<(Knob, &mut usize)> {
        use Workload::{Batch, Decode, Deep, Prompt};
        let mut fields = vec![
            Knob::of("product_groups", GROUPS, &[Decode, Batch], &mut self.product_groups),
            Knob::of("product_depth", &[1, 2, 4, 8], &[Decode, Batch], &mut self.product_depth),
            Knob::of("split_groups", &[0, 64, 128, SPLIT_GROUPS], &[Decode, Batch], &mut self.split_groups),
            Knob::of("attention_groups", GROUPS, &[Deep], &mut self.attention_groups),
            Knob::of("fused_attention", &[0, 1], &[Decode, Batch, Deep], &mut self.fused_attention),
            Knob::of("fused_routing_rows", &[0, 2, 8], &[Decode, Batch], &mut self.fused_routing_rows),
            Knob::of("staged_products", &[0, 1], &[Prompt], &mut self.staged_products),
            Knob::of("recurrence_groups", &[0, 64, 128, 256], &[Prompt], &mut self.recurrence_groups),
        ];
        if self.limits.matrix_side.is_some() {
            fields.push(Knob::of("tile_depth", &[1, 2], &[Prompt], &mut self.tile_depth));
            if self.limits.matrix_side == Some(16) {
                fields.push(Knob::of("large_tile_groups", &GROUPS[..5], &[Prompt], &mut self.large_tile_groups));
            }
            fields.push(Knob::of("cooperative", &[0, 1], &[Prompt], &mut self.cooperative));
        }
        fields
    }

    pub fn knobs(mut self) -> Vec<Knob> {
        self.fields().into_iter().map(|(knob, _)| knob).collect()
    }

    pub fn with(mut self, settings: &Settings) -> Self {
        settings.apply(self.fields());
        self
    }

    pub fn widths(&self) -> Widths {
        Widths { prompt: MAX_ROWS, decode: DECODE_ROWS, row_cost: self.row_cost }
    }

    /// Whether a bucket of `rows` runs on cooperative matrices.
    pub fn is_cooperative(&self, rows: usize) -> bool {
        self.limits.matrix_side.is_some() && self.cooperative == 1 && rows > DECODE_ROWS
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
        let depth = if tokens <= 4 { self.product_depth } else { self.product_depth.min(2) };
        // A slice keeps 132 bytes of each token in shared memory, and four tokens are finished by one slice.
        let most = (self.limits.threads / 32).min(self.limits.shared_bytes / (132 * tokens)).min(16);
        let least = tokens.div_ceil(4).next_power_of_two().max(2);
        let wanted = (8 * self.product_groups).div_ceil(groups).min(sharers * blocks.div_ceil(depth));
        (wanted.next_power_of_two().min(1 << most.ilog2()).max(least), depth)
    }

    /// The rows that a workgroup of a staged product takes, if one serves `rows`. Each 16 have a slice for each matrix.
    pub fn staged_rows(&self, rows: usize, sharers: usize) -> Option<usize> {
        let most = (self.limits.threads / 32).min(8) / sharers * DECODE_ROWS;
        [128, 64].into_iter().find(|&it| it <= most && rows.is_multiple_of(it) && self.staged_products == 1)
    }

    /// The workgroups that share each of a delta net's `heads`.
    pub fn recurrence_slices(&self, bucket: &Bucket, heads: usize) -> usize {
        if bucket.is_prompt() && 4 * heads <= self.recurrence_groups { 4 } else { 1 }
    }

    /// Among how many workgroups to divide the `slices` of each of `tiles`, in a bucket of `rows`.
    pub fn product_splits(&self, rows: usize, tiles: usize, slices: usize) -> usize {
        let least_slices = rows.div_ceil(4).next_power_of_two().max(4);
        let most = if rows <= DECODE_ROWS { (self.split_groups / tiles).min(slices / least_slices) } else { 1 };
        1 << most.max(1).ilog2()
    }

    /// The threads and the tiling of a cooperative product of `rows` by `outputs`.
    pub fn tiling(&self, rows: usize, outputs: usize, blocks: usize) -> (usize, Tiling) {
        let DeviceLimits { subgroup, shared_bytes, .. } = self.limits;
        let large = rows.is_multiple_of(128) && rows / 128 * outputs / 128 >= self.large_tile_groups;
        let depth = self.tile_depth;
        let (threads, mut tiling) = match self.limits.matrix_side {
            Some(16) if large => (256, Tiling { rows: 128, chunk: 128, across: (128 / subgroup).min(4), depth }),
            Some(16) => (4 * subgroup, Tiling { rows: 64, chunk: rows.min(64), across: 2, depth }),
            _ => (64.max(2 * subgroup), Tiling { rows: 64, chunk: 32, across: 2, depth }),
        };
        let bytes = |tiling: Tiling| (tiling.rows + tiling.chunk) * (4 * tiling.depth + 1) * 16;
        while !blocks.is_multiple_of(tiling.depth) || bytes(tiling) > shared_bytes {
            tiling.depth /= 2;
        }
        (threads, tiling)
    }

    /// The side of the cooperative matrices that attention uses. A head is one strip, or two whole ones.
    fn attention_side(&self, rows: usize, head_dim: usize) -> Option<usize> {
        self.limits.matrix_side.filter(|_| self.is_cooperative(rows) && (head_dim <= 128 || head_dim == 256))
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
    pub fn attention(&self, rows: usize, queries: usize, cache: Cache) -> (Kernel, usize, usize) {
        let head_dim = cache.head_dim;
        let queries = queries.min(self.most_queries(rows, head_dim));
        match self.attention_side(rows, head_dim) {
            Some(side) => {
                let subgroups = queries.div_ceil(side);
                (Kernel::CooperativeAttend { cache }, subgroups * self.limits.subgroup, subgroups * side)
            }
            _ => {
                let teams = queries.min(4);
                let each = queries.div_ceil(teams);
                (Kernel::Attend { cache, each, prepares: None, merges: None }, 64 * teams, teams * each)
            }
        }
    }

    /// Whether attention in a bucket of `rows` merges its own splits, and prepares its own heads where it can.
    pub fn fuses_attention(&self, rows: usize) -> bool {
        self.fused_attention == 1 && rows <= DECODE_ROWS
    }

    /// Into how many parts to split the context, when attention would otherwise have `groups` workgroups.
    pub fn splits(&self, groups: usize) -> usize {
        self.attention_groups.div_ceil(groups)
    }
}
