//! The forms in which the KV cache holds a page of keys or of values.
//!
//! The keys of a page are two tiles of 16 positions by the head's width, and its values a tile of 16 dimensions by 32
//! positions for each 16 of that width: `head_dim / 16` blocks either way. What is stored is always finite.

use bytemuck::{Pod, Zeroable, cast, cast_slice_mut};
use half::f16;

use super::floats::Columns;
use super::inputs::{Float32, Input};
use super::product::{Accumulators, Factor, prefetch};
use super::simd::{Floats, LANES, Line, Simd};

/// A form of the cache. Its two kinds of block have the same size, which is a whole number of lines.
pub trait CacheForm {
    /// What its blocks multiply. It has the size of a [`Float32`].
    type Input: Input;
    type Keys: Factor<Input = Self::Input> + Pod;
    type Values: Factor<Input = Self::Input> + Pod;

    /// Writes 32 dimensions of the key in `lane`.
    fn put_key<S: Simd>(s: S, block: &mut Self::Keys, lane: usize, key: &[Floats; 2]);
    /// Writes the value of position `slot`.
    fn put_value<S: Simd>(s: S, page: &mut [Self::Values], slot: usize, value: &[Floats]);
    /// Turns the weights of a page's positions into the input for its values.
    fn weigh<S: Simd>(s: S, page: &[Self::Values], weights: &mut Float32);
}

/// Writes the key and the value of position `slot` of a page.
#[inline(always)]
pub fn store<S: Simd, F: CacheForm>(s: S, [keys, values]: [&mut [Line]; 2], slot: usize, key: &[f32], value: &[f32]) {
    let tile = &mut cast_slice_mut(keys)[slot / LANES * key.len() / 32..];
    for (block, key) in tile.iter_mut().zip(key.as_chunks().0.as_chunks().0) {
        F::put_key(s, block, slot % LANES, key);
    }
    F::put_value(s, cast_slice_mut(values), slot, value.as_chunks().0);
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
    type Input = Float32;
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
    fn put_value<S: Simd>(s: S, page: &mut [Columns<f16>], slot: usize, value: &[Floats]) {
        for (block, value) in page.iter_mut().zip(value) {
            block.0[slot] = s.to_f16(finite(s, value));
        }
    }

    #[inline(always)]
    fn weigh<S: Simd>(_: S, _: &[Columns<f16>], _: &mut Float32) {}
}

/// Bytes, with a scale for each 32 dimensions of a key and one for a whole value. They are multiplied as 16-bit
/// integers, since turning them into floats would take longer than reading them.
pub struct Bytes;

/// 32 values as 16-bit integers with one scale. Word `i` has values `i` and `i + 16`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Shorts {
    pairs: [i32; LANES],
    scale: f32,
    unused: [u32; LANES - 1],
}

impl Input for Shorts {
    const COLS: usize = 32;

    #[inline(always)]
    fn encode<S: Simd>(s: S, values: &[f32]) -> Self {
        // Adding this rounds to an integer, and leaves that in the low bits.
        const ROUNDER: f32 = (3 << 22) as f32;
        let [low, high] = values.as_chunks().0.as_chunks().0[0];
        let scale = largest_size(s, &[low, high]) * (1.0 / f32::from(i16::MAX));
        let inverse = s.float(1.0 / scale);
        let low = s.bits(s.mul_add(s.load(&low), inverse, s.float(ROUNDER)));
        let high = s.bits(s.mul_add(s.load(&high), inverse, s.float(ROUNDER)));
        let pairs = s.or(s.and(low, s.int(0xFFFF)), s.shl(high, 16));
        Self { pairs: cast(s.to_array(s.with_bits(pairs))), scale, unused: [0; LANES - 1] }
    }
}

/// A block of bytes, with columns paired as in [`Shorts`].
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ByteColumns<const KEYS: bool> {
    /// Of each lane's key. Among a page's values, the first two blocks have those of its positions.
    scales: Floats,
    quants: [[[i8; 2]; LANES]; LANES],
}

// SAFETY: both fields are arrays of numbers and a multiple of 64 bytes long, so there is no padding.
unsafe impl<const KEYS: bool> Zeroable for ByteColumns<KEYS> {}
// SAFETY: as above.
unsafe impl<const KEYS: bool> Pod for ByteColumns<KEYS> {}

impl<const KEYS: bool> Factor for ByteColumns<KEYS> {
    type Input = Shorts;

    const SPARES_REGISTERS: bool = false;

    #[inline(always)]
    fn accumulate<S: Simd, const TILES: usize, const ROWS: usize>(
        s: S,
        blocks: [&Self; TILES],
        inputs: &[Shorts; ROWS],
        sums: &mut impl Accumulators<S>,
        ahead: isize,
    ) {
        let mut totals = [[s.int(0); TILES]; ROWS];
        for block in blocks {
            prefetch::<S, Floats, 1, 1>(s, &block.scales, ahead, 0, 0);
        }
        // Unrolled whole, the sums would be reordered until they spill.
        for line in 0..std::hint::black_box(8).min(8) {
            unroll!(half in [0, 1] {
                let (pair, mut weights) = (2 * line + half, [s.int(0); TILES]);
                for t in 0..TILES {
                    prefetch::<S, _, 8, 2>(s, &blocks[t].quants, ahead, line, half);
                    weights[t] = s.load_pairs(&blocks[t].quants[pair]);
                }
                for r in 0..ROWS {
                    let input = s.int(inputs[r].pairs[pair]);
                    for t in 0..TILES {
                        totals[r][t] = s.dot_pairs(totals[r][t], weights[t], input);
                    }
                }
            });
        }
        for r in 0..ROWS {
            for t in 0..TILES {
                let (total, scale) = (s.to_float(totals[r][t]), s.float(inputs[r].scale));
                sums.add_product(s, r, t, total, if KEYS { s.mul(scale, s.load(&blocks[t].scales)) } else { scale });
            }
        }
    }
}

/// The largest absolute value, NaNs aside. It is never so small that a scale made from it would be subnormal.
#[inline(always)]
fn largest_size<S: Simd>(s: S, values: &[Floats]) -> f32 {
    let mut largest = s.float(1e-15);
    for values in values {
        largest = s.max(s.with_bits(s.and(s.bits(s.load(values)), s.int(i32::MAX))), largest);
    }
    s.largest(largest)
}

/// The scale that makes `values` bytes from -127 to 127.
#[inline(always)]
fn byte_scale<S: Simd>(s: S, values: &[Floats]) -> f32 {
    largest_size(s, values).min(f16::MAX.to_f32_const()) / 127.0
}

#[inline(always)]
fn quantize<S: Simd>(s: S, values: &Floats, scale: f32) -> [i8; LANES] {
    s.to_bytes(s.max(s.div(finite(s, values), s.float(scale)), s.float(-127.0)))
}

impl CacheForm for Bytes {
    type Input = Shorts;
    type Keys = ByteColumns<true>;
    type Values = ByteColumns<false>;

    #[inline(always)]
    fn put_key<S: Simd>(s: S, block: &mut Self::Keys, lane: usize, key: &[Floats; 2]) {
        let scale = byte_scale(s, key);
        let (low, high) = (quantize(s, &key[0], scale), quantize(s, &key[1], scale));
        block.scales[lane] = scale;
        for pair in 0..LANES {
            block.quants[pair][lane] = [low[pair], high[pair]];
        }
    }

    #[inline(always)]
    fn put_value<S: Simd>(s: S, page: &mut [Self::Values], slot: usize, value: &[Floats]) {
        let (scale, half, pair) = (byte_scale(s, value), slot / LANES, slot % LANES);
        page[half].scales[pair] = scale;
        for (block, value) in page.iter_mut().zip(value) {
            for (pairs, quant) in block.quants[pair].iter_mut().zip(quantize(s, value, scale)) {
                pairs[half] = quant;
            }
        }
    }

    #[inline(always)]
    fn weigh<S: Simd>(s: S, page: &[Self::Values], weights: &mut Float32) {
        for (weights, block) in weights.as_chunks_mut().0.iter_mut().zip(&page[..2]) {
            *weights = s.to_array(s.mul(s.load(weights), s.load(&block.scales)));
        }
        *weights = cast(Shorts::encode(s, weights));
    }
}
