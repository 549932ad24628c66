//! A pass as a list of launches.

use std::f32::consts::LOG2_E;

use super::args::{self, Finish, Kernel, Launch, WARP};
use super::card::{Address, Card};
use super::geometry::{ATTENTION_WARPS, DECODE_ROWS, MIN_SPAN, PARTIALS_BYTES, PREFETCH_CHUNKS, ProductSize};
use super::layout::GROUP;
use super::model::Model;
use crate::gpu::{Bucket, Pass, PickLayout};
use crate::{Dims, HeadRows, MatrixId, Op, QkNorm, RopePairs};

/// The warps of a block of the selection, and the tokens that it covers.
const SELECT_WARPS: usize = 8;
pub const SELECT_TOKENS: usize = 4096;

/// The warps of a block that stores keys and values, and the heads that it stores.
const STORE_WARPS: usize = 4;
const STORE_HEADS: usize = 16;

/// How much of the next product's weights a decoding step asks for early, so that memory stays busy between kernels.
const UPCOMING_BYTES: usize = 2 << 20;

impl<C: Card> Model<C> {
    pub(super) fn plan(&self, pass: Pass) -> Vec<Launch> {
        match pass {
            Pass::Forward(bucket) => self.forward(&bucket),
            Pass::Logits(layout) => self.head(&layout, HeadRows::All).into(),
            Pass::Select(layout, rows) => self.head(&layout, rows).into_iter().chain([self.select(&layout)]).collect(),
        }
    }

    /// Five launches a layer, or six when the step has more rows than a tile of attention.
    fn forward(&self, bucket: &Bucket) -> Vec<Launch> {
        let Self { memory, graph, .. } = self;
        let base = args::Product { rows: bucket.rows as u32, input: memory.normed.view, ..Default::default() };
        let mut launches = Vec::new();
        let mut inner = memory.attended.view;
        for (index, &op) in graph.ops.iter().enumerate() {
            let (upcoming, upcoming_bytes) = self.upcoming(bucket, &graph.ops[index + 1..]);
            let base = args::Product { upcoming, upcoming_bytes, ..base };
            // What writes the residual stream also applies the weights of the norm that comes next.
            let next_norm = self.weights.vector(match graph.ops.get(index + 1) {
                Some(&Op::ProjectQkv { norm, .. } | &Op::GateUp { norm, .. }) => norm,
                _ => graph.head.norm,
            });
            match op {
                Op::Embed { table } => launches.push(self.embed(bucket, table, next_norm)),
                Op::ProjectQkv { q, k, v, .. } => {
                    let args = args::Product { values: memory.qkv.address(), ..base };
                    launches.push(self.product(&[q, k, v], Finish::Store, args));
                }
                Op::Attend { layer, qk_norm, rotates } => {
                    inner = memory.attended.view;
                    launches.extend(self.attend(bucket, self.heads(bucket, layer, qk_norm, rotates)));
                }
                Op::GateUp { gate, up, .. } => {
                    inner = memory.gated.view;
                    launches.push(self.product(&[gate, up], Finish::Gate, args::Product { next: inner, ..base }));
                }
                Op::ProjectAdd { matrix } => {
                    let (values, next) = (memory.hidden.address(), memory.normed.view);
                    let args = args::Product { input: inner, values, next, next_norm, ..base };
                    launches.push(self.product(&[matrix], Finish::Add, args));
                }
            }
        }
        launches
    }

    /// The first weights that `ops` read, if the step is narrow enough to be bound by memory.
    fn upcoming(&self, bucket: &Bucket, ops: &[Op]) -> (Address, u32) {
        let first = ops.iter().find_map(|op| match *op {
            Op::ProjectQkv { q: id, .. } | Op::GateUp { gate: id, .. } | Op::ProjectAdd { matrix: id } => Some(id),
            Op::Embed { .. } | Op::Attend { .. } => None,
        });
        match first.filter(|_| bucket.rows <= DECODE_ROWS) {
            Some(id) => (self.weights.matrix(id).chunks, self.weights.tiling(id).bytes().min(UPCOMING_BYTES) as u32),
            None => (Address::NULL, 0),
        }
    }

    fn head(&self, layout: &PickLayout, rows: HeadRows) -> [Launch; 2] {
        let Self { memory, graph, .. } = self;
        let input = memory.normed.view;
        let gather = args::Gather {
            next: input,
            picks: memory.picks.address(),
            hidden: memory.hidden.address(),
            next_norm: self.weights.vector(graph.head.norm),
        };
        // A word of the masks' union covers exactly one group of outputs.
        let wanted = match rows {
            HeadRows::All => Address::NULL,
            HeadRows::Allowed => word(memory.picks.address(), layout.union_at()),
        };
        let (rows, values) = (layout.picks as u32, memory.logits.address());
        [
            Launch::new(Kernel::Gather, [input.panels_across as usize, layout.picks, 1], 2, 0, gather),
            self.product(
                &[graph.head.matrix],
                Finish::Store,
                args::Product { input, rows, values, wanted, ..Default::default() },
            ),
        ]
    }

    fn embed(&self, bucket: &Bucket, table: MatrixId, next_norm: Address) -> Launch {
        let args = args::Embed {
            table: self.weights.matrix(table),
            next: self.memory.normed.view,
            rows: word(self.memory.step.address(), Bucket::ROWS_AT),
            hidden: self.memory.hidden.address(),
            next_norm,
        };
        let grid = [args.next.panels_across as usize, bucket.rows, 1];
        Launch::new(Kernel::Embed, grid, 2, 2 * WARP * size_of::<[f32; 4]>(), args)
    }

    /// Completes `args`, which has the inputs and outputs, with the matrices and the division of the work.
    fn product(&self, matrices: &[MatrixId], finish: Finish, mut args: args::Product) -> Launch {
        let mut groups = 0;
        for (i, &id) in matrices.iter().enumerate() {
            groups = self.weights.tiling(id).groups + if finish == Finish::Gate { 0 } else { groups };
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
        let grid = size.grid(self.card.multiprocessors());
        let args = args::Product {
            finish: finish as u32,
            norm_eps: self.graph.norm_eps,
            block_groups: grid.block_groups as u32,
            column_parts: grid.column_parts as u32,
            prefetch_chunks: PREFETCH_CHUNKS as u32,
            // Each block takes an equal share, in whole cache lines.
            upcoming_bytes: args.upcoming_bytes / (grid.grid[1] * grid.grid[2]) as u32 / 128 * 128,
            split_sums: self.memory.partials.address(),
            arrivals: self.memory.arrivals.address(),
            ..args
        };
        Launch::new(grid.kernel, grid.grid, grid.warps, grid.shared_bytes, args)
    }

    fn heads(&self, bucket: &Bucket, layer: usize, qk_norm: Option<QkNorm>, rotates: bool) -> args::Heads {
        let dims @ Dims { layers, heads, kv_heads, head_dim, .. } = self.graph.dims;
        let step = self.memory.step.address();
        args::Heads {
            step,
            rows: word(step, Bucket::ROWS_AT),
            rotations: if rotates { word(step, bucket.rotations_at()) } else { Address::NULL },
            qkv: self.memory.qkv.address(),
            query_norm: qk_norm.map_or(Address::NULL, |norm| self.weights.vector(norm.q)),
            key_norm: qk_norm.map_or(Address::NULL, |norm| self.weights.vector(norm.k)),
            layer_offset: (dims.block_bytes() / layers * layer / 2) as u64,
            heads: heads as u32,
            kv_heads: kv_heads as u32,
            width: head_dim as u32,
            adjacent_pairs: (self.graph.rope.pairs == RopePairs::Adjacent).into(),
            norm_eps: self.graph.norm_eps,
            query_gain: LOG2_E / (head_dim as f32).sqrt(),
        }
    }

    fn attend(&self, bucket: &Bucket, heads: args::Heads) -> impl Iterator<Item = Launch> {
        let Self { memory, attention, .. } = self;
        let stores_cache = bucket.rows <= attention.tile_rows;
        let store_blocks = (bucket.rows * 2 * self.graph.dims.kv_heads).div_ceil(STORE_HEADS);
        let store = Launch::new(Kernel::StoreCache, [store_blocks, 1, 1], STORE_WARPS, 0, heads);
        let args = args::Attention {
            heads,
            next: memory.attended.view,
            tiles: word(heads.step, bucket.tiles_at()),
            partials: memory.partials.address(),
            arrivals: memory.arrivals.address(),
            stores_cache: stores_cache.into(),
            min_span: MIN_SPAN as u32,
        };
        let attend = Launch::new(Kernel::Attend, attention.grid(bucket), ATTENTION_WARPS, PARTIALS_BYTES, args);
        (!stores_cache).then_some(store).into_iter().chain([attend])
    }

    fn select(&self, layout: &PickLayout) -> Launch {
        let Self { memory, graph, .. } = self;
        let args = args::Select {
            picks: memory.picks.address(),
            masks: word(memory.picks.address(), layout.masks_at()),
            logits: memory.logits.address(),
            candidates: memory.candidates.address(),
            mask_words: layout.mask_words as u32,
            logits_across: graph.dims.vocab.next_multiple_of(GROUP) as u32,
        };
        let grid = [graph.dims.vocab.div_ceil(SELECT_TOKENS), layout.picks, 1];
        Launch::new(Kernel::SelectBest, grid, SELECT_WARPS, 2 * SELECT_WARPS * size_of::<u64>(), args)
    }
}

fn word(words: Address, index: usize) -> Address {
    words.plus(index * size_of::<u32>())
}
