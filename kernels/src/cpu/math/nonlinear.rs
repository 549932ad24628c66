//! IQ4_NL and IQ4_XS, whose quants of 4 bits each choose one of 16 unevenly spaced levels.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::inputs::Int32;
use super::planes::{Planes, STEPS, half, nibbles};
use super::product::{Accumulators, Block, Factor, prefetch};
use super::simd::{LANES, Portable, Simd};
use super::superblocks::{GROUPS, Packed, Parts};

/// The levels, which the formats define.
const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// One step's levels, as [`Simd::dot_biased`] takes them.
#[inline(always)]
fn levels<S: Simd>(s: S, quants: &Planes<4>, step: usize) -> S::Int {
    let table = const {
        let (mut table, mut i) = ([0; 16], 0);
        while i < 16 {
            table[i] = (LEVELS[i] as i32 + S::SIGNED_BIAS) as u8;
            i += 1;
        }
        table
    };
    s.look_up(table, quants.step(s, step))
}

/// 32 columns under one float.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Iq4Nl {
    scale: [f16; LANES],
    quants: Planes<4>,
}

impl Factor for Iq4Nl {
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
            totals[r] = [s.int(inputs[r].correction(S::SIGNED_BIAS)); TILES];
        }
        unroll!(step in [0, 1, 2, 3, 4, 5, 6, 7] {
            let mut weights = [s.int(0); TILES];
            for t in 0..TILES {
                prefetch::<S, Self, 1, STEPS>(s, blocks[t], ahead, 0, step);
                weights[t] = levels(s, &blocks[t].quants, step);
            }
            for r in 0..ROWS {
                let input = s.int(inputs[r].quants[step]);
                for t in 0..TILES {
                    totals[r][t] = s.dot_biased(totals[r][t], weights[t], input);
                }
            }
        });
        for t in 0..TILES {
            let scale = s.load_f16(&blocks[t].scale);
            for r in 0..ROWS {
                sums.add_product(s, r, t, s.to_float(totals[r][t]), s.mul(scale, s.float(inputs[r].scale)));
            }
        }
    }
}

impl Block for Iq4Nl {
    #[inline(always)]
    fn put(&mut self, lane: usize, stored: &[u8]) {
        self.scale[lane] = half(stored);
        self.quants.put(lane, nibbles(&stored[2..]));
    }

    fn values(&self, lane: usize, values: &mut [f32]) {
        for (step, values) in values.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            let levels = levels(Portable, &self.quants, step)[lane].to_le_bytes();
            *values = levels.map(|level| self.scale[lane].to_f32() * f32::from(level as i8));
        }
    }
}

/// 256 columns, with a signed scale for each 32 under one float.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Iq4Xs {
    d: [f16; LANES],
    scales: [[[i8; 2]; LANES]; GROUPS / 2],
    quants: [Planes<4>; GROUPS],
}

impl Parts for Iq4Xs {
    const BITS: usize = 8;
    const SCALES: usize = 1;

    #[inline(always)]
    fn quants<S: Simd>(&self, s: S, group: usize, step: usize) -> S::Int {
        levels(s, &self.quants[group], step)
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, group: usize, _: usize) -> S::Int {
        s.shr_signed(s.shl(s.load_pairs(&self.scales[group / 2]), 16 - group % 2 * 16), 16)
    }

    /// The scales again, with `dmin` as `d` times the bias of the levels.
    #[inline(always)]
    fn mins<S: Simd>(&self, s: S, pair: usize) -> S::Int {
        s.load_pairs(&self.scales[pair])
    }

    #[inline(always)]
    fn floats<S: Simd>(&self, s: S) -> [S::Float; 2] {
        let d = s.load_f16(&self.d);
        [d, s.mul(d, s.float(-S::SIGNED_BIAS as f32))]
    }
}

impl Packed for Iq4Xs {
    const FUSED: bool = true;

    #[inline(always)]
    fn put(&mut self, lane: usize, stored: &[u8]) {
        self.d[lane] = half(stored);
        for group in 0..GROUPS {
            let (low, high) = (stored[4 + group / 2] >> (group % 2 * 4), stored[2 + group / 4] >> (group % 4 * 2));
            self.scales[group / 2][lane][group % 2] = (low & 15 | (high & 3) << 4) as i8 - 32;
            self.quants[group].put(lane, nibbles(&stored[8 + 16 * group..]));
        }
    }
}
