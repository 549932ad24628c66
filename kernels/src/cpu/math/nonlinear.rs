//! IQ4_NL, IQ4_XS and MXFP4, whose quants of 4 bits each choose one of 16 unevenly spaced levels.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::inputs::Int32;
use super::planes::{Planes, STEPS, half, nibbles};
use super::product::{Accumulators, Block, Factor, prefetch};
use super::simd::{LANES, Portable, Simd};
use super::superblocks::{GROUPS, Packed, Parts};

/// What tells IQ4_NL from MXFP4: the levels, which the formats define, and the scale of a block.
pub trait Scale: Pod + Send + Sync {
    const LEVELS: [i8; 16];

    fn load<S: Simd>(s: S, scales: &[Self; LANES]) -> S::Float;
}

impl Scale for f16 {
    const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

    #[inline(always)]
    fn load<S: Simd>(s: S, scales: &[Self; LANES]) -> S::Float {
        s.load_f16(scales)
    }
}

/// A biased exponent. The levels are twice the format's, so as to be whole, and the scale is half.
impl Scale for u8 {
    const LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

    #[inline(always)]
    fn load<S: Simd>(s: S, scales: &[Self; LANES]) -> S::Float {
        let mut powers = [0.0; LANES];
        for lane in 0..LANES {
            powers[lane] = f32::from_bits(u32::from(scales[lane]) << 23);
        }
        s.mul(s.load(&powers), s.float(0.5))
    }
}

/// One step's levels, as [`Simd::dot_biased`] takes them.
#[inline(always)]
fn levels<S: Simd, T: Scale>(s: S, quants: &Planes<4>, step: usize) -> S::Int {
    let table = const {
        let (mut table, mut i) = ([0; 16], 0);
        while i < 16 {
            table[i] = (T::LEVELS[i] as i32 + S::SIGNED_BIAS) as u8;
            i += 1;
        }
        table
    };
    s.look_up(table, quants.step(s, step))
}

pub type Iq4Nl = Leveled<f16>;
pub type MxFp4 = Leveled<u8>;

/// 32 columns under one scale.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Leveled<T> {
    scale: [T; LANES],
    quants: Planes<4>,
}

// SAFETY: every field is `Pod` and a multiple of 16 bytes long, and none is aligned to more, so there is no padding.
unsafe impl<T: Scale> Zeroable for Leveled<T> {}
// SAFETY: as above.
unsafe impl<T: Scale> Pod for Leveled<T> {}
const _: () = assert!(size_of::<MxFp4>() == 17 * LANES && size_of::<Iq4Nl>() == 18 * LANES);

impl<T: Scale> Factor for Leveled<T> {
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
                weights[t] = levels::<S, T>(s, &blocks[t].quants, step);
            }
            for r in 0..ROWS {
                let input = s.int(inputs[r].quants[step]);
                for t in 0..TILES {
                    totals[r][t] = s.dot_biased(totals[r][t], weights[t], input);
                }
            }
        });
        for t in 0..TILES {
            let scale = T::load(s, &blocks[t].scale);
            for r in 0..ROWS {
                sums.add_product(s, r, t, s.to_float(totals[r][t]), s.mul(scale, s.float(inputs[r].scale)));
            }
        }
    }
}

impl<T: Scale> Block for Leveled<T> {
    #[inline(always)]
    fn put(&mut self, lane: usize, stored: &[u8]) {
        let (scale, quants) = stored.split_at(size_of::<T>());
        self.scale[lane] = bytemuck::pod_read_unaligned(scale);
        self.quants.put(lane, nibbles(quants));
    }

    fn values(&self, lane: usize, values: &mut [f32]) {
        let scale = Portable.to_array(T::load(Portable, &self.scale))[lane];
        for (step, values) in values.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            let levels = levels::<_, T>(Portable, &self.quants, step)[lane].to_le_bytes();
            *values = levels.map(|level| scale * f32::from(level as i8));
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
        levels::<S, f16>(s, &self.quants[group], step)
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
