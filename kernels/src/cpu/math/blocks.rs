//! The types with blocks of 32 columns: Q4_0, Q4_1, Q5_0, Q5_1, Q8_0 and Q8_1.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::inputs::Int32;
use super::planes::{BYTES, Planes, STEPS, Words, half, nibbles, partial_is_full, words};
use super::product::{Accumulators, Block, Factor, prefetch};
use super::simd::{LANES, Portable, Simd};

pub type Q4_0 = Small<4, 0>;
pub type Q4_1 = Small<4, 1>;
pub type Q5_0 = Small<5, 0>;
pub type Q5_1 = Small<5, 1>;
pub type Q8_0 = Small<8, 0>;

/// A weight is `scale * quant + min`. Without a min, quants of 4 or 5 bits count from the middle of their range,
/// and those of 8 bits are signed.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Small<const BITS: usize, const MINS: usize> {
    scale: [f16; LANES],
    min: [[f16; LANES]; MINS],
    quants: Planes<BITS>,
}

// SAFETY: every field is `Pod` and a multiple of 32 bytes long, so there is no padding.
unsafe impl<const BITS: usize, const MINS: usize> Zeroable for Small<BITS, MINS> {}
// SAFETY: as above.
unsafe impl<const BITS: usize, const MINS: usize> Pod for Small<BITS, MINS> {}

impl<const BITS: usize, const MINS: usize> Small<BITS, MINS> {
    /// The quant that stands for zero.
    const ZERO: i32 = if MINS == 0 && BITS < 8 { 1 << (BITS - 1) } else { 0 };
}

impl<const BITS: usize, const MINS: usize> Factor for Small<BITS, MINS> {
    type Input = Int32;

    #[inline(always)]
    fn accumulate<S: Simd, const TILES: usize, const ROWS: usize>(
        s: S,
        blocks: [&Self; TILES],
        inputs: &[Int32; ROWS],
        sums: &mut impl Accumulators<S>,
        ahead: isize,
    ) {
        let mut totals = [[s.int(0); TILES]; ROWS];
        for r in 0..ROWS {
            totals[r] = [s.int(inputs[r].correction(if BITS == 8 { S::SIGNED_BIAS } else { Self::ZERO })); TILES];
        }
        let mut partials = [[s.int(0); TILES]; ROWS];
        unroll!(step in [0, 1, 2, 3, 4, 5, 6, 7] {
            let mut weights = [s.int(0); TILES];
            for t in 0..TILES {
                prefetch::<S, Self, 1, STEPS>(s, blocks[t], ahead, 0, step);
                weights[t] = blocks[t].quants.step(s, step);
            }
            for r in 0..ROWS {
                let input = s.int(inputs[r].quants[step]);
                for t in 0..TILES {
                    if const { BITS == 8 } {
                        totals[r][t] = s.dot_signed(totals[r][t], weights[t], input);
                    } else if const { !S::NARROW_DOT } {
                        totals[r][t] = s.dot(totals[r][t], weights[t], input);
                    } else {
                        partials[r][t] = s.dot(partials[r][t], weights[t], input);
                        if partial_is_full::<S>(BITS, step) {
                            totals[r][t] = s.add_scaled(totals[r][t], partials[r][t], s.factor(s.int(1)));
                            partials[r][t] = s.int(0);
                        }
                    }
                }
            }
        });
        for t in 0..TILES {
            let scale = s.load_f16(&blocks[t].scale);
            for r in 0..ROWS {
                sums.add_product(s, r, t, s.to_float(totals[r][t]), s.mul(scale, s.float(inputs[r].scale)));
                for min in &blocks[t].min {
                    sums.add_product(s, r, t, s.load_f16(min), s.float(inputs[r].sum));
                }
            }
        }
    }
}

impl<const BITS: usize, const MINS: usize> Block for Small<BITS, MINS> {
    #[inline(always)]
    fn put(&mut self, lane: usize, stored: &[u8]) {
        self.scale[lane] = half(stored);
        for min in &mut self.min {
            min[lane] = half(&stored[2..]);
        }
        // The quants come last, after the sum that Q8_1 adds to Q8_0.
        let stored = &stored[stored.len() - 4 * BITS..];
        if BITS == 8 {
            return self.quants.put(lane, words(stored));
        }
        let ([fifth_bits], nibbles) = (words(stored), nibbles(&stored[4 * BITS - 16..]));
        let quants: Words = std::array::from_fn(|step| {
            // The product moves bit `i` of four to the bottom of byte `i`.
            let fifth = if BITS == 5 { ((fifth_bits >> (4 * step) & 15) * 0x0020_4081) & BYTES } else { 0 };
            nibbles[step] | fifth << 4
        });
        self.quants.put(lane, quants);
    }

    fn values(&self, lane: usize, values: &mut [f32]) {
        let s = Portable;
        let (scale, min) = (self.scale[lane].to_f32(), self.min.first().map_or(0.0, |min| min[lane].to_f32()));
        for step in 0..STEPS {
            for (i, quant) in self.quants.step(s, step)[lane].to_le_bytes().into_iter().enumerate() {
                values[step * 4 + i] = scale * (i32::from(quant as i8) - Self::ZERO) as f32 + min;
            }
        }
    }
}
