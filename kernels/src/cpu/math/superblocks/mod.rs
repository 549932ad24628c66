//! The K types and IQ4_XS, whose blocks of 256 columns have integer scales and mins under two floats.
//!
//! A weight is `d * scale * quant - dmin * min`. Scales and quants multiply as whole numbers over the block,
//! and mins meet the sums of the activations, so a block costs few operations on floats.

mod expanded;
mod types;

use bytemuck::Pod;

pub use self::types::{Q2K, Q3K, Q4K, Q5K, Q6K};
use super::inputs::Int256;
use super::planes::{STEPS, partial_is_full};
use super::product::{Accumulators, Block, Factor, Rows, Sums, Tiles, are_few, prefetch, stream};
use super::simd::{LANES, Portable, Simd};

/// The groups of 32 columns in a block.
pub(super) const GROUPS: usize = 8;

/// The parts of a block, for each of its 16 rows.
pub trait Parts: Sized {
    /// The width of a quant. Those of 8 bits are signed, and have [`Simd::SIGNED_BIAS`] added. Their partial sums
    /// are too large for [`Simd::add_scaled`], so their totals are floats on every processor.
    const BITS: usize;
    /// The scales, and the mins, in each group: 1 or 2.
    const SCALES: usize;
    /// Whether the block is in the first-level cache, with each scale already a [`factor`].
    const EXPANDED: bool = false;

    /// One step of a group.
    fn quants<S: Simd>(&self, s: S, group: usize, step: usize) -> S::Int;
    /// A scale of a group.
    fn scale<S: Simd>(&self, s: S, group: usize, half: usize) -> S::Int;
    /// Mins `2 * pair` and `2 * pair + 1`, as 16-bit halves.
    fn mins<S: Simd>(&self, s: S, pair: usize) -> S::Int;
    /// `d` and `-dmin`.
    fn floats<S: Simd>(&self, s: S) -> [S::Float; 2];
}

/// A block at the size that it has in a file.
pub trait Packed: Parts + Pod + Send + Sync {
    /// Whether the type is common enough to have kernels that unpack it in registers.
    const FUSED: bool;

    /// Sets one row from its bytes in a file.
    fn put(&mut self, lane: usize, stored: &[u8]);

    /// Sets every row. The common types do that for all lanes at once.
    #[inline(always)]
    fn put_all(&mut self, rows: &[&[u8]; LANES]) {
        rows.iter().enumerate().for_each(|(lane, stored)| self.put(lane, stored));
    }
}

impl<P: Parts> Factor for P {
    type Input = Int256;

    const SPARES_REGISTERS: bool = false;

    #[inline(always)]
    fn accumulate<S: Simd, const TILES: usize, const ROWS: usize>(
        s: S,
        blocks: [&Self; TILES],
        inputs: &[Int256; ROWS],
        sums: &mut impl Accumulators<S>,
        ahead: isize,
    ) {
        let totals = if const { P::EXPANDED && S::SQUARE_DOT } {
            expanded::square_dots(s, blocks, inputs)
        } else {
            scaled_dots(s, blocks, inputs, ahead)
        };
        let mut floats = [[s.float(0.0); 2]; TILES];
        let mut mins = [[s.int(0); GROUPS]; TILES];
        for t in 0..TILES {
            floats[t] = blocks[t].floats(s);
            for pair in 0..GROUPS * P::SCALES / 2 {
                mins[t][pair] = blocks[t].mins(s, pair);
            }
        }
        unroll!(r in [0, 1, 2, 3, 4, 5, 6, 7] {
            if r < ROWS {
                let quant_sums = if P::SCALES == 2 { &inputs[r].sums16[..] } else { &inputs[r].sums32 };
                for t in 0..TILES {
                    let ([d, minus_dmin], mut min) = (floats[t], s.int(0));
                    for pair in 0..GROUPS * P::SCALES / 2 {
                        min = s.dot_pairs(min, mins[t][pair], s.int(quant_sums[pair]));
                    }
                    let total = if P::BITS == 8 { s.with_bits(totals[r][t]) } else { s.scaled_total(totals[r][t]) };
                    let product = s.mul_add(s.to_float(min), minus_dmin, s.mul(total, d));
                    sums.add_product(s, r, t, product, s.float(inputs[r].scale));
                }
            }
        });
    }
}

/// Prepares a scale to multiply partial sums.
#[inline(always)]
fn factor<S: Simd, P: Parts>(s: S, scale: S::Int) -> S::Int {
    if const { P::BITS == 8 } { s.bits(s.to_float(scale)) } else { s.factor(scale) }
}

/// `total + partial * factor`
#[inline(always)]
fn add_scaled<S: Simd, P: Parts>(s: S, total: S::Int, partial: S::Int, factor: S::Int) -> S::Int {
    if const { P::BITS == 8 } {
        s.bits(s.mul_add(s.to_float(partial), s.with_bits(factor), s.with_bits(total)))
    } else {
        s.add_scaled(total, partial, factor)
    }
}

/// The sum of `scale * quant * input` over a block.
#[inline(always)]
fn scaled_dots<S: Simd, P: Parts, const TILES: usize, const ROWS: usize>(
    s: S,
    blocks: [&P; TILES],
    inputs: &[Int256; ROWS],
    ahead: isize,
) -> [[S::Int; TILES]; ROWS] {
    if !P::EXPANDED {
        // Where pages are small, this has their addresses translated before the stream gets there.
        s.prefetch(std::ptr::from_ref(blocks[0]).wrapping_byte_offset(4 * ahead).cast());
    }
    let mut totals = [[s.int(0); TILES]; ROWS];
    for group in 0..GROUPS {
        let mut partials = [[s.int(0); TILES]; ROWS];
        unroll!(step in [0, 1, 2, 3, 4, 5, 6, 7] {
            let mut weights = [s.int(0); TILES];
            for t in 0..TILES {
                if !P::EXPANDED {
                    prefetch::<S, P, GROUPS, STEPS>(s, blocks[t], ahead, group, step);
                }
                weights[t] = blocks[t].quants(s, group, step);
            }
            for r in 0..ROWS {
                let input = s.int(inputs[r].quants[group][step]);
                for t in 0..TILES {
                    partials[r][t] = if const { P::BITS == 8 } {
                        s.dot_biased(partials[r][t], weights[t], input)
                    } else {
                        s.dot(partials[r][t], weights[t], input)
                    };
                }
            }
            if (step + 1).is_multiple_of(STEPS / P::SCALES) || (P::BITS < 8 && partial_is_full::<S>(P::BITS, step)) {
                for t in 0..TILES {
                    let scale = blocks[t].scale(s, group, step * P::SCALES / STEPS);
                    let scale = if P::EXPANDED { scale } else { factor::<S, P>(s, scale) };
                    for r in 0..ROWS {
                        totals[r][t] = add_scaled::<S, P>(s, totals[r][t], partials[r][t], scale);
                        partials[r][t] = s.int(0);
                    }
                }
            }
        });
    }
    totals
}

impl<P: Packed> Block for P {
    #[inline(always)]
    fn put(&mut self, lane: usize, stored: &[u8]) {
        Packed::put(self, lane, stored);
    }

    #[inline(always)]
    fn put_all(&mut self, rows: &[&[u8]; LANES]) {
        Packed::put_all(self, rows);
    }

    fn values(&self, lane: usize, values: &mut [f32]) {
        let s = Portable;
        let [d, minus_dmin] = self.floats(s).map(|floats| floats[lane]);
        for (index, values) in values.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            let (group, step, part) = (index / STEPS, index % STEPS, index * P::SCALES / STEPS);
            let scale = d * self.scale(s, group, part % P::SCALES)[lane] as f32;
            let min = minus_dmin * f32::from((self.mins(s, part / 2)[lane] >> (part % 2 * 16)) as i16);
            let quants = self.quants(s, group, step)[lane].to_le_bytes();
            for i in 0..4 {
                values[i] = scale * f32::from(quants[i] as i8) + min;
            }
        }
    }

    fn multiply<S: Simd>(s: S, tiles: Tiles<'_, Self>, rows: Rows<'_, Int256>, sums: Sums<'_>) {
        if const { P::FUSED } && are_few::<S>(rows.count) {
            stream(s, tiles, rows, sums);
        } else {
            expanded::multiply(s, tiles, rows, sums);
        }
    }
}
