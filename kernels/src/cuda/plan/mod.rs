//! From operations to launches of our kernels.

mod delta_net;
mod experts;

use std::f32::consts::LOG2_E;

use super::args::{self, Finish, Kernel, Launch, WARP};
use super::card::{Address, CudaQueue};
use super::driver::CudaDriver;
use super::geometry::{ATTENTION_WARPS, AttentionGrid, DECODE_ROWS, PARTIALS_BYTES, ProductSize};
use crate::gpu::{Bucket, NextNorm, Op, PickLayout, Round, Target};
use crate::{Attention, KvType, MatrixId, RopePairs, VectorId};

/// The warps of a block of the selection, and the shared memory of each.
const SELECT_WARPS: usize = 8;
const SELECT_WARP_BYTES: usize = 20;

/// The warps of a block that stores keys and values, and the heads that it stores.
const STORE_WARPS: usize = 4;
const STORE_HEADS: usize = 16;

/// For a product whose matrices are those of several experts.
#[derive(Clone, Copy)]
struct Routing {
    experts: usize,
    tile_rows: usize,
}

impl<C: CudaQueue> CudaDriver<C> {
    /// A dense layer takes one launch for each operation, and one more for attention in a step wider than a tile.
    pub(super) fn plan(&self, ops: &[Op]) -> Vec<Launch> {
        let mut launches = Vec::new();
        for (index, op) in ops.iter().enumerate() {
            match *op {
                Op::Embed { rows, table, next } => launches.push(self.embed(rows, table, next)),
                Op::Given { rows, next } => launches.push(self.gather(Address::NULL, rows, next.weights)),
                Op::Product { rows, ref matrices, target } => {
                    let (upcoming, upcoming_bytes) = self.upcoming(rows, &ops[index + 1..]);
                    let (finish, args) = self.operands(target);
                    let args = args::Product { rows: rows as u32, upcoming, upcoming_bytes, ..args };
                    launches.push(self.product(matrices, finish, args, None));
                }
                Op::Attend { bucket, attention, kv_offset } => {
                    launches.extend(self.attend(&bucket, &attention, kv_offset))
                }
                Op::Recur { bucket, net, snapshot_offset, input_offset } => {
                    launches.extend(self.recur(&bucket, &net, [snapshot_offset, input_offset]))
                }
                Op::Experts { rows, experts, next } => launches.extend(self.experts(rows, &experts, next)),
                Op::Gather { picks, norm } => {
                    launches.push(self.gather(self.memory.picks.address(), picks.picks, norm))
                }
                Op::Select(picks) => launches.extend(self.select(&picks)),
            }
        }
        launches
    }

    /// What a product reads and writes.
    fn operands(&self, target: Target) -> (Finish, args::Product) {
        let memory = &self.memory;
        let base = args::Product { input: memory.normed.view, norm_eps: self.norm_eps, ..Default::default() };
        match target {
            Target::Qkv => (Finish::Store, args::Product { values: memory.qkv.address(), ..base }),
            Target::Side => (Finish::Store, args::Product { values: memory.side.address(), ..base }),
            Target::Shared { width } => (Finish::Store, store_gated(memory.inner[&width].view, memory.side.address())),
            Target::Gated { width } => (Finish::Gate, args::Product { next: memory.inner[&width].view, ..base }),
            Target::Residual { width, next } => {
                let (input, values) = (memory.inner[&width].view, memory.hidden.address());
                let next_norm = self.weights.vector(next.weights);
                (Finish::Add, args::Product { input, values, next: memory.normed.view, next_norm, ..base })
            }
            Target::Logits { wanted_at } => {
                // A word of the masks' union covers exactly one group of outputs.
                let wanted = wanted_at.map_or(Address::NULL, |at| word(memory.picks.address(), at));
                (Finish::Store, args::Product { values: memory.logits.address(), wanted, ..base })
            }
        }
    }

    /// The first weights that `ops` read, if they are known and the step is narrow enough to be bound by memory.
    fn upcoming(&self, rows: usize, ops: &[Op]) -> (Address, u32) {
        let mut known = ops.iter().take_while(|op| !matches!(op, Op::Experts { .. }));
        let first = known.find_map(|op| if let Op::Product { matrices, .. } = op { Some(matrices[0]) } else { None });
        match first.filter(|_| rows <= DECODE_ROWS) {
            Some(id) => (
                self.weights.matrix(id).chunks,
                self.weights.tiling(id).bytes().min(self.tuning.upcoming_kib << 10) as u32,
            ),
            None => (Address::NULL, 0),
        }
    }

    /// Normalizes the `rows` rows that the records at `picks` name, or the first ones if that is null.
    fn gather(&self, picks: Address, rows: usize, norm: VectorId) -> Launch {
        let args = args::Gather {
            next: self.memory.normed.view,
            picks,
            hidden: self.memory.hidden.address(),
            next_norm: self.weights.vector(norm),
        };
        Launch::new(Kernel::Gather, [args.next.panels_across as usize, rows, 1], 2, 0, args)
    }

    fn embed(&self, rows: usize, table: MatrixId, next: NextNorm) -> Launch {
        let args = args::Embed {
            table: self.weights.matrix(table),
            next: self.memory.normed.view,
            rows: word(self.memory.step.address(), Bucket::ROWS_AT),
            hidden: self.memory.hidden.address(),
            next_norm: self.weights.vector(next.weights),
        };
        let grid = [args.next.panels_across as usize, rows, 1];
        Launch::new(Kernel::Embed, grid, 2, 2 * WARP * size_of::<[f32; 4]>(), args)
    }

    /// Completes `args`, which has the inputs and outputs, with the matrices and the division of the work.
    fn product(
        &self,
        matrices: &[MatrixId],
        finish: Finish,
        mut args: args::Product,
        routing: Option<Routing>,
    ) -> Launch {
        let (mut groups, experts) = (0, routing.map_or(1, |it| it.experts));
        for (i, &id) in matrices.iter().enumerate() {
            groups = self.weights.tiling(id).groups / experts + if finish == Finish::Gate { 0 } else { groups };
            args.matrices[i] = self.weights.matrix(id);
            args.ends[i..].fill(groups as u32);
        }
        let size = ProductSize {
            rows: args.rows as usize,
            groups,
            matrices: if finish == Finish::Gate { 2 } else { 1 },
            panels: args.input.panels_across as usize,
            may_split: finish == Finish::Add,
        };
        let (multiprocessors, tuning) = (self.card.multiprocessors(), &self.tuning);
        let grid = match routing {
            Some(routing) => size.routed_grid(routing.tile_rows, multiprocessors, tuning),
            None => size.grid(multiprocessors, tuning),
        };
        let args = args::Product {
            finish: finish as u32,
            block_groups: grid.block_groups as u32,
            column_parts: grid.column_parts as u32,
            prefetch_chunks: tuning.prefetch_chunks as u32,
            // Each block takes an equal share, in whole cache lines.
            upcoming_bytes: args.upcoming_bytes / (grid.grid[1] * grid.grid[2]) as u32 / 128 * 128,
            split_sums: self.memory.partials.address(),
            arrivals: self.memory.arrivals.address(),
            ..args
        };
        Launch::new(grid.kernel, grid.grid, grid.warps, grid.shared_bytes, args)
    }

    fn heads(&self, bucket: &Bucket, attention: &Attention, kv_offset: usize) -> args::Heads {
        let &Attention { heads, qk_norm, rotates, .. } = attention;
        let step = self.memory.step.address();
        args::Heads {
            step,
            rows: word(step, Bucket::ROWS_AT),
            rotations: if rotates { word(step, bucket.rotations_at()) } else { Address::NULL },
            qkv: self.memory.qkv.address(),
            query_norm: qk_norm.map_or(Address::NULL, |norm| self.weights.vector(norm.q)),
            key_norm: qk_norm.map_or(Address::NULL, |norm| self.weights.vector(norm.k)),
            layer_offset: (kv_offset / 2) as u64,
            heads: heads.queries as u32,
            kv_heads: heads.kv as u32,
            width: heads.width as u32,
            rope_width: if rotates { bucket.rope_width } else { heads.width } as u32,
            adjacent_pairs: (self.pairs == RopePairs::Adjacent).into(),
            norm_eps: self.norm_eps,
            query_gain: LOG2_E / (heads.width as f32).sqrt(),
            in_bytes: (self.kv == KvType::Q8).into(),
        }
    }

    fn attend(&self, bucket: &Bucket, layer: &Attention, kv_offset: usize) -> impl Iterator<Item = Launch> {
        let Self { memory, attention, .. } = self;
        let heads = self.heads(bucket, layer, kv_offset);
        let is_wide = AttentionGrid::is_wide(bucket, layer);
        let store = if is_wide { Kernel::StoreCacheWide } else { Kernel::StoreCache };
        let attend = match (is_wide, self.kv) {
            (false, KvType::F16) => Kernel::Attend,
            (true, KvType::F16) => Kernel::AttendWide,
            (false, KvType::Q8) => Kernel::AttendBytes,
            (true, KvType::Q8) => Kernel::AttendWideBytes,
        };
        // The blocks for the strips of a wide head would each store its keys.
        let stores_cache = bucket.rows <= attention.tile_rows && !is_wide;
        let store_blocks = (bucket.rows * 2 * layer.heads.kv).div_ceil(STORE_HEADS);
        let store = Launch::new(store, [store_blocks, 1, 1], STORE_WARPS, 0, heads);
        let args = args::Attention {
            heads,
            next: memory.inner[&layer.heads.q_width()].view,
            tiles: word(heads.step, bucket.tiles_at()),
            gates: layer.gate.map_or(Address::NULL, |_| memory.side.address()),
            partials: memory.partials.address(),
            arrivals: memory.arrivals.address(),
            stores_cache: stores_cache.into(),
            min_span: self.tuning.min_span as u32,
            stages: self.tuning.staged_attention as u32,
            unused: 0,
        };
        let grid = attention.grid(bucket, layer.heads, self.tuning.min_span);
        let attend = Launch::new(attend, grid, ATTENTION_WARPS, PARTIALS_BYTES, args);
        (!stores_cache).then_some(store).into_iter().chain([attend])
    }

    fn select(&self, layout: &PickLayout) -> Vec<Launch> {
        let memory = &self.memory;
        let (mut source, mut spare) = (memory.logits.address(), memory.parts.address());
        let launch = |(index, Round { count, stride, parts })| {
            let args = args::Select {
                picks: memory.picks.address(),
                masks: word(memory.picks.address(), layout.masks_at()),
                source,
                parts: if parts == 1 { memory.rankings.address() } else { spare },
                mask_words: layout.mask_words as u32,
                count: count as u32,
                stride: stride as u32,
                unused: 0,
            };
            (source, spare) = (spare, spare.plus(layout.ranking_bytes(parts)));
            let kernel = if index == 0 { Kernel::SelectBest } else { Kernel::SelectAmong };
            Launch::new(kernel, [parts, 2 * layout.picks, 1], SELECT_WARPS, SELECT_WARPS * SELECT_WARP_BYTES, args)
        };
        layout.rounds(self.vocab).into_iter().enumerate().map(launch).collect()
    }
}

/// For a product that stores its sums of gated values, which have no norm. Their squares are stored as zero, so this
/// epsilon makes its factor one.
fn store_gated(input: args::Activations, values: Address) -> args::Product {
    args::Product { input, values, norm_eps: 1.0, ..Default::default() }
}

fn word(words: Address, index: usize) -> Address {
    words.plus(index * size_of::<u32>())
}
