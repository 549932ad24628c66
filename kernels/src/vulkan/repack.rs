//! GGML's blocks rearranged, at their stored size, so that 32 threads with a row each read consecutive memory.
//!
//! A matrix is tiles of 32 rows, the last padded with zeros. A tile has a group for each GGML block of a row (for F16,
//! each 32 columns), and a group is planes: 16 bytes of every row. Some end with the scales of every row.
//!
//! | Type | Planes of a group |
//! |---|---|
//! | Q4_K | GGML's header; 8 of nibbles |
//! | Q5_K | the same; 2 of fifth bits, a word for each 32 columns |
//! | Q6_K | the 16 scales; 8 of nibbles; 4 of top bits, a word for each 16 columns; then the f16 scales |
//! | Q8_0 | 2 of bytes; then the f16 scales |
//! | Q4_0, IQ4_NL | 1 of nibbles; then the f16 scales |
//! | MXFP4 | 1 of nibbles; then the exponents, a byte each |
//! | IQ4_XS | 8 of nibbles; then GGML's headers, 8 bytes each |
//! | F16 | 4 of values, each four in the order 0, 2, 1, 3 |
//!
//! A plane of nibbles covers 32 columns, with column `i` in the low half of byte `i` and column `16 + i` in the high
//! half. `shaders/weights.glsl` reads all this.
//!
//! F32 is for routers alone, and keeps its rows as they are.

use std::array::from_fn;

use crate::{Error, Result, TensorType};

pub const TILE_ROWS: usize = 32;

/// Four words, each with four columns, a byte apiece.
type Plane = [u32; 4];

const NIBBLES: u32 = 0x0f0f_0f0f;

/// A tensor type that has kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TileType {
    Q4K,
    Q5K,
    Q6K,
    Q8_0,
    F16,
    Q4_0,
    Iq4Nl,
    Iq4Xs,
    MxFp4,
    F32,
}

impl TileType {
    pub fn of(kind: TensorType) -> Result<Self> {
        Ok(match kind {
            TensorType::Q4K => Self::Q4K,
            TensorType::Q5K => Self::Q5K,
            TensorType::Q6K => Self::Q6K,
            TensorType::Q8_0 => Self::Q8_0,
            TensorType::F16 => Self::F16,
            TensorType::Q4_0 => Self::Q4_0,
            TensorType::Iq4Nl => Self::Iq4Nl,
            TensorType::Iq4Xs => Self::Iq4Xs,
            TensorType::MxFp4 => Self::MxFp4,
            TensorType::F32 => Self::F32,
            _ => return Err(Error::Shape(format!("Vulkan has no kernel for {kind:?}"))),
        })
    }

    /// What the shaders call it.
    pub fn bit(self) -> usize {
        1 << self as usize
    }

    /// Rearranges up to 32 `rows` into `tile`, which has the size of 32.
    pub fn repack(self, rows: &[u8], tile: &mut [u8]) {
        if rows.len() < tile.len() {
            tile.fill(0);
        }
        match self {
            Self::Q4K => scatter(rows, tile, |block: &[u8; 144]| (k_planes::<9>(block, &block[16..]), [])),
            Self::Q5K => scatter(rows, tile, |block| (q5_k(block), [])),
            Self::Q6K => scatter(rows, tile, |block| (q6_k(block), [block[208], block[209]])),
            Self::Q8_0 => scatter(rows, tile, |block: &[u8; 34]| {
                ([plane(&block[2..]), plane(&block[18..])], [block[0], block[1]])
            }),
            Self::F16 => scatter(rows, tile, |block: &[u8; 64]| {
                let swap = |a: u32, b: u32| [a & 0xffff | b << 16, a >> 16 | b & 0xffff_0000];
                let shuffle = |[a, b, c, d]: Plane| bytemuck::cast([swap(a, b), swap(c, d)]);
                (from_fn::<_, 4, _>(|i| shuffle(plane(&block[16 * i..]))), [])
            }),
            Self::Q4_0 | Self::Iq4Nl => scatter(rows, tile, scales_and_nibbles::<18, 1, 2>),
            Self::Iq4Xs => scatter(rows, tile, scales_and_nibbles::<136, 8, 8>),
            Self::MxFp4 => scatter(rows, tile, scales_and_nibbles::<17, 1, 1>),
            Self::F32 => tile[..rows.len()].copy_from_slice(rows),
        }
    }
}

/// Cuts each block into planes and a tail, and puts them in their row's lane.
fn scatter<const BYTES: usize, const PLANES: usize, const TAIL: usize>(
    rows: &[u8],
    tile: &mut [u8],
    cut: impl Fn(&[u8; BYTES]) -> ([Plane; PLANES], [u8; TAIL]),
) {
    let (blocks, groups) = (rows.as_chunks::<BYTES>().0, tile.len() / (TILE_ROWS * BYTES));
    for (index, group) in tile.chunks_exact_mut(TILE_ROWS * BYTES).enumerate() {
        for (lane, block) in blocks.iter().skip(index).step_by(groups).enumerate() {
            let (planes, tail) = cut(block);
            for (i, plane) in planes.iter().enumerate() {
                group[16 * (i * TILE_ROWS + lane)..][..16].copy_from_slice(bytemuck::bytes_of(plane));
            }
            group[16 * PLANES * TILE_ROWS + TAIL * lane..][..TAIL].copy_from_slice(&tail);
        }
    }
}

/// For the types whose nibbles GGML already has as planes do.
fn scales_and_nibbles<const BYTES: usize, const PLANES: usize, const TAIL: usize>(
    block: &[u8; BYTES],
) -> ([Plane; PLANES], [u8; TAIL]) {
    (from_fn(|i| plane(&block[TAIL + 16 * i..])), from_fn(|i| block[i]))
}

fn plane(bytes: &[u8]) -> Plane {
    bytemuck::pod_read_unaligned(&bytes[..16])
}

/// The plane for the low (`half` 0) or high nibbles of 32 bytes.
fn nibbles(bytes: &[u8], half: usize) -> Plane {
    let (front, back) = (plane(bytes), plane(&bytes[16..]));
    from_fn(|i| front[i] >> (4 * half) & NIBBLES | (back[i] >> (4 * half) & NIBBLES) << 4)
}

/// The header and the nibbles of Q4_K or Q5_K. GGML has each 64 columns in 32 bytes, low nibbles first.
fn k_planes<const PLANES: usize>(header: &[u8], quants: &[u8]) -> [Plane; PLANES] {
    from_fn(|i| match i {
        0 => plane(header),
        1..=8 => nibbles(&quants[(i - 1) / 2 * 32..], (i - 1) % 2),
        _ => [0; 4],
    })
}

/// The fifth bit of column `4 q + j` goes to bit `q` of byte `j`. GGML has column `32 s + i` in bit `s` of byte `i`.
fn q5_k(block: &[u8; 176]) -> [Plane; 11] {
    let mut planes = k_planes(block, &block[48..]);
    let fifths: [u32; 8] = bytemuck::pod_read_unaligned(&block[16..48]);
    for sub in 0..8 {
        planes[9 + sub / 4][sub % 4] = (0..8).fold(0, |word, quad| word | (fifths[quad] >> sub & 0x0101_0101) << quad);
    }
    planes
}

/// The top bits of column `4 q + j` of a sixteen go to bits `6 - 2 q` onward of byte `j`. The highest is flipped,
/// which turns GGML's offset of 32 into two's complement.
fn q6_k(block: &[u8; 210]) -> [Plane; 13] {
    let mut planes = [plane(&block[192..]); 13];
    for sub in 0..8 {
        let (half, quarter) = (sub / 4, sub % 4);
        planes[1 + sub] = nibbles(&block[64 * half + quarter % 2 * 32..], quarter / 2);
        for side in 0..2 {
            let tops = plane(&block[128 + 32 * half + 16 * side..]);
            let word =
                (0..4).fold(0, |word, quad| word | (tops[quad] >> (2 * quarter) & 0x0303_0303) << (6 - 2 * quad));
            planes[9 + sub / 2][sub % 2 * 2 + side] = word ^ 0xaaaa_aaaa;
        }
    }
    planes
}
