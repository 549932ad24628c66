//! The forms in which the KV cache holds a page of keys or of values.
//!
//! The keys of a page are two tiles of 16 positions by the head's width, and its values a tile of 16 dimensions by 32
//! positions for each 16 of that width: `head_dim / 16` blocks either way. What is stored is always finite.

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use half::f16;

use super::floats::{Columns, FloatTile, accumulate_columns};
use super::inputs::Float32;
use super::product::{Accumulators, Factor};
use super::simd::{Floats, LANES, Line, Simd};

/// A form of the cache. Its two kinds of block have the same size, which is a whole number of lines.
pub trait CacheForm {
    type Keys: Factor<Input = Float32> + Pod;
    type Values: Factor<Input = Float32> + Pod;

    /// Writes 32 dimensions of the key in `lane`.
    fn put_key<S: Simd>(s: S, block: &mut Self::Keys, lane: usize, key: &[Floats; 2]);
    /// Writes 16 dimensions of the value of position `slot`.
    fn put_value<S: Simd>(s: S, block: &mut Self::Values, slot: usize, value: &Floats);
}

/// Writes the key and the value of position `slot` of a page.
#[inline(always)]
pub fn store<S: Simd, F: CacheForm>(s: S, [keys, values]: [&mut [Line]; 2], slot: usize, key: &[f32], value: &[f32]) {
    let tile = &mut cast_slice_mut(keys)[slot / LANES * key.len() / 32..];
    for (block, key) in tile.iter_mut().zip(key.as_chunks().0.as_chunks().0) {
        F::put_key(s, block, slot % LANES, key);
    }
    for (block, value) in cast_slice_mut(values).iter_mut().zip(value.as_chunks().0) {
        F::put_value(s, block, slot, value);
    }
}

/// Limits values to the range of f16, and makes a NaN its least.
#[inline(always)]
fn finite<S: Simd>(s: S, values: &Floats) -> S::Float {
    let limit = f16::MAX.to_f32_const();
    s.min(s.max(s.load(values), s.float(-limit)), s.float(limit))
}

/// Half-precision floats.
pub struct Halves;

impl CacheForm for Halves {
    type Keys = Columns<f16>;
    type Values = Columns<f16>;

    #[inline(always)]
    fn put_key<S: Simd>(s: S, block: &mut Columns<f16>, lane: usize, key: &[Floats; 2]) {
        for (columns, key) in block.0.chunks_exact_mut(LANES).zip(key) {
            for (column, value) in columns.iter_mut().zip(s.to_f16(finite(s, key))) {
                column[lane] = value;
            }
        }
    }

    #[inline(always)]
    fn put_value<S: Simd>(s: S, block: &mut Columns<f16>, slot: usize, value: &Floats) {
        block.0[slot] = s.to_f16(finite(s, value));
    }
}

/// Bytes, with a scale for each 32 dimensions of a key and each 16 of a value.
pub struct Bytes;

/// A block of bytes. Keys have an f32 scale for each lane, and values a bf16 scale for each column.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ByteColumns<const KEYS: bool> {
    scales: Line,
    quants: [[i8; LANES]; 32],
}

// SAFETY: both fields are arrays of integers and a multiple of 64 bytes long, so there is no padding.
unsafe impl<const KEYS: bool> Zeroable for ByteColumns<KEYS> {}
// SAFETY: as above.
unsafe impl<const KEYS: bool> Pod for ByteColumns<KEYS> {}

/// The bits of an f32 that a bf16 has.
const BF16: u32 = 0xFFFF_0000;

impl<const KEYS: bool> FloatTile for ByteColumns<KEYS> {
    #[inline(always)]
    fn column<S: Simd>(&self, s: S, column: usize) -> S::Float {
        let scale = if KEYS {
            s.load_int(&self.scales)
        } else if column.is_multiple_of(2) {
            s.and(s.int(self.scales[column / 2] as i32), s.int(BF16 as i32))
        } else {
            s.shl(s.int(self.scales[column / 2] as i32), 16)
        };
        s.mul(s.to_float(s.load_bytes(&self.quants[column])), s.with_bits(scale))
    }
}

impl<const KEYS: bool> Factor for ByteColumns<KEYS> {
    type Input = Float32;

    #[inline(always)]
    fn accumulate<S: Simd, const TILES: usize, const ROWS: usize>(
        s: S,
        blocks: [&Self; TILES],
        inputs: &[Float32; ROWS],
        sums: &mut impl Accumulators<S>,
        ahead: isize,
    ) {
        accumulate_columns(s, blocks, inputs, sums, ahead);
    }
}

/// Bytes from -127 to 127, and the bits of their scale, which is rounded up to a bf16.
#[inline(always)]
fn quantize<S: Simd, const VECTORS: usize>(s: S, values: &[Floats; VECTORS]) -> ([[i8; LANES]; VECTORS], u32) {
    let mut largest = s.float(127.0 * f32::MIN_POSITIVE);
    for values in values {
        largest = s.max(largest, s.with_bits(s.and(s.bits(finite(s, values)), s.int(i32::MAX))));
    }
    let scale = ((s.largest(largest) / 127.0).to_bits() + !BF16) & BF16;
    let mut quants = [[0; LANES]; VECTORS];
    for i in 0..VECTORS {
        quants[i] = s.to_bytes(s.div(finite(s, &values[i]), s.float(f32::from_bits(scale))));
    }
    (quants, scale)
}

impl CacheForm for Bytes {
    type Keys = ByteColumns<true>;
    type Values = ByteColumns<false>;

    #[inline(always)]
    fn put_key<S: Simd>(s: S, block: &mut Self::Keys, lane: usize, key: &[Floats; 2]) {
        let (quants, scale) = quantize(s, key);
        block.scales[lane] = scale;
        for (column, &quant) in block.quants.iter_mut().zip(quants.as_flattened()) {
            column[lane] = quant;
        }
    }

    #[inline(always)]
    fn put_value<S: Simd>(s: S, block: &mut Self::Values, slot: usize, value: &Floats) {
        let ([quants], scale) = quantize(s, &[*value]);
        let (pair, shift) = (&mut block.scales[slot / 2], slot % 2 * 16);
        *pair = *pair & !(BF16 >> shift) | scale >> shift;
        block.quants[slot] = quants;
    }
}
