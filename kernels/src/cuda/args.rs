//! The kernels and their arguments. Each struct has a twin in `device/`, where its fields are described.

use std::ffi::CStr;

use bytemuck::{Pod, Zeroable};

use super::card::Address;

/// The threads of a warp.
pub const WARP: usize = 32;

/// The entry points of `device/kernels.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Embed,
    Gather,
    StoreCache,
    StoreCacheWide,
    Attend,
    AttendWide,
    AttendBytes,
    AttendWideBytes,
    Recur,
    RecurSlices,
    GateHeads,
    Remember,
    Route,
    Choose,
    GroupRows,
    Combine,
    SelectBest,
    SelectAmong,
    Product8,
    Product16,
    Product32,
    Product64,
    Scan,
    TowerNorm,
    TowerProduct,
    TowerRotate,
    TowerSoftmax,
}

impl Kernel {
    /// In the order of the variants.
    pub const NAMES: [&CStr; 27] = [
        c"embed",
        c"gather",
        c"store_cache",
        c"store_cache_wide",
        c"attend",
        c"attend_wide",
        c"attend_bytes",
        c"attend_wide_bytes",
        c"recur",
        c"recur_slices",
        c"gate_heads",
        c"remember",
        c"route",
        c"choose",
        c"group_rows",
        c"combine",
        c"select_best",
        c"select_among",
        c"product_8",
        c"product_16",
        c"product_32",
        c"product_64",
        c"scan",
        c"tower_norm",
        c"tower_product",
        c"tower_rotate",
        c"tower_softmax",
    ];
}

/// A kernel with its grid and the bytes of its one argument.
#[derive(Debug)]
pub struct Launch {
    pub kernel: Kernel,
    pub grid: [u32; 3],
    pub threads: u32,
    pub shared_bytes: u32,
    pub args: Vec<u8>,
}

impl Launch {
    pub fn new(kernel: Kernel, grid: [usize; 3], warps: usize, shared_bytes: usize, args: impl Pod) -> Self {
        Self {
            kernel,
            grid: grid.map(|blocks| blocks as u32),
            threads: (warps * WARP) as u32,
            shared_bytes: shared_bytes as u32,
            args: bytemuck::bytes_of(&args).to_vec(),
        }
    }

    /// Whether every card takes it, without an opt-in to more shared memory.
    pub fn is_within_limits(&self) -> bool {
        self.grid[1].max(self.grid[2]) <= 65_535 && self.threads <= 1024 && self.shared_bytes <= 48 << 10
    }
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Activations {
    pub panels: Address,
    pub panels_across: u32,
    pub width: u32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Matrix {
    pub chunks: Address,
    pub kind: u32,
    pub chunks_across: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    Store,
    Gate,
    Add,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Product {
    pub input: Activations,
    pub next: Activations,
    pub matrices: [Matrix; 3],
    pub values: Address,
    pub next_norm: Address,
    pub wanted: Address,
    pub routes: Address,
    pub upcoming: Address,
    pub split_sums: Address,
    pub arrivals: Address,
    pub ends: [u32; 3],
    pub rows: u32,
    pub finish: u32,
    pub norm_eps: f32,
    pub block_groups: u32,
    pub column_parts: u32,
    pub prefetch_chunks: u32,
    pub upcoming_bytes: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Embed {
    pub table: Matrix,
    pub next: Activations,
    pub rows: Address,
    pub hidden: Address,
    pub next_norm: Address,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Gather {
    pub next: Activations,
    pub picks: Address,
    pub hidden: Address,
    pub next_norm: Address,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Heads {
    pub step: Address,
    pub rows: Address,
    pub rotations: Address,
    pub qkv: Address,
    pub query_norm: Address,
    pub key_norm: Address,
    pub layer_offset: u64,
    pub heads: u32,
    pub kv_heads: u32,
    pub width: u32,
    pub rope_width: u32,
    pub adjacent_pairs: u32,
    pub norm_eps: f32,
    pub query_gain: f32,
    pub in_bytes: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Attention {
    pub heads: Heads,
    pub next: Activations,
    pub tiles: Address,
    pub gates: Address,
    pub partials: Address,
    pub arrivals: Address,
    pub stores_cache: u32,
    pub min_span: u32,
    pub stages: u32,
    pub unused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DeltaNet {
    pub next: Activations,
    pub step: Address,
    pub recurrences: Address,
    pub qkv: Address,
    pub rates: Address,
    pub results: Address,
    pub convolution: Address,
    pub decay: Address,
    pub alpha_bias: Address,
    pub head_norm: Address,
    pub snapshot_offset: u64,
    pub input_offset: u64,
    pub key_heads: u32,
    pub value_heads: u32,
    pub width: u32,
    pub norm_eps: f32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Experts {
    pub next: Activations,
    pub norm: Address,
    pub step: Address,
    pub hidden: Address,
    pub results: Address,
    pub shared_results: Address,
    pub router: Address,
    pub shared_router: Address,
    pub logits: Address,
    pub choices: Address,
    pub places: Address,
    pub tiles: Address,
    pub arrivals: Address,
    pub experts: u32,
    pub used: u32,
    pub tile_rows: u32,
    pub tile_count: u32,
    pub norm_eps: f32,
    pub unused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Select {
    pub picks: Address,
    pub masks: Address,
    pub source: Address,
    pub parts: Address,
    pub mask_words: u32,
    pub count: u32,
    pub stride: u32,
    pub unused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Scan {
    pub words: Address,
    pub found: Address,
}
