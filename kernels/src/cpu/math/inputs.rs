//! Activations in the forms that products read.

use bytemuck::{Pod, Zeroable, cast};

use super::simd::{LANES, Simd};

/// Some columns of one row of activations.
pub trait Input: Pod + Send + Sync {
    /// How many.
    const COLS: usize;

    /// Converts `COLS` values.
    fn encode<S: Simd>(s: S, values: &[f32]) -> Self;
}

/// Values as they are.
pub type Float32 = [f32; 32];

impl Input for Float32 {
    const COLS: usize = 32;

    #[inline(always)]
    fn encode<S: Simd>(_: S, values: &[f32]) -> Self {
        values.as_chunks().0[0]
    }
}

/// 32 values as bytes with one scale.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Int32 {
    /// Four signed bytes to a word.
    pub quants: [i32; 8],
    pub scale: f32,
    /// The sum of the values, after rounding.
    pub sum: f32,
    /// The sum of the quants times -8, -16 and -128, which undoes such an offset in the weights.
    offsets: [i32; 3],
}

impl Int32 {
    /// What to add to a dot product whose weights were each too large by `offset`.
    #[inline(always)]
    pub fn correction(&self, offset: i32) -> i32 {
        match offset {
            0 => 0,
            8 => self.offsets[0],
            16 => self.offsets[1],
            128 => self.offsets[2],
            _ => unreachable!("no block has weights offset by {offset}"),
        }
    }
}

impl Input for Int32 {
    const COLS: usize = 32;

    #[inline(always)]
    fn encode<S: Simd>(s: S, values: &[f32]) -> Self {
        let (quants, scale) = quantize::<S, 2>(s, values);
        let sum = s.sum_bytes(quants[0]) + s.sum_bytes(quants[1]);
        Self { quants: cast(quants), scale, sum: scale * sum as f32, offsets: [-8 * sum, -16 * sum, -128 * sum] }
    }
}

/// 256 values as bytes with one scale.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Int256 {
    /// Four signed bytes to a word.
    pub quants: [[i32; 8]; 8],
    /// The sum of each 16 quants, two to a word.
    pub sums16: [i32; 8],
    /// The sum of each 32 quants, two to a word.
    pub sums32: [i32; 4],
    pub scale: f32,
}

impl Input for Int256 {
    const COLS: usize = 256;

    #[inline(always)]
    fn encode<S: Simd>(s: S, values: &[f32]) -> Self {
        let (quants, scale) = quantize::<S, 16>(s, values);
        let mut block = Self { quants: cast(quants), scale, ..Self::zeroed() };
        for group in 0..8 {
            let (low, high) = (s.sum_bytes(quants[2 * group]), s.sum_bytes(quants[2 * group + 1]));
            block.sums16[group] = low & 0xFFFF | high << 16;
            block.sums32[group / 2] |= ((low + high) & 0xFFFF) << (group % 2 * 16);
        }
        block
    }
}

/// Bytes from -127 to 127, and their scale.
#[inline(always)]
fn quantize<S: Simd, const VECTORS: usize>(s: S, values: &[f32]) -> ([[i8; LANES]; VECTORS], f32) {
    let values = &values.as_chunks().0[..VECTORS];
    let mut largest = s.float(0.0);
    for values in values {
        largest = s.max(largest, s.with_bits(s.and(s.bits(s.load(values)), s.int(i32::MAX))));
    }
    let scale = s.largest(largest) / 127.0;
    let mut quants = [[0; LANES]; VECTORS];
    if scale.is_normal() {
        let (inverse, floor) = (s.float(1.0 / scale), s.float(-127.0));
        for i in 0..VECTORS {
            // The floor stands in for a NaN, which would convert to anything.
            quants[i] = s.to_bytes(s.max(s.mul(s.load(&values[i]), inverse), floor));
        }
    }
    (quants, scale)
}
