//! How each K type lies in a file and in a tile.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::super::planes::{BYTES, Planes, Words, half, transposed, words};
use super::super::simd::{LANES, Line, Simd};
use super::{GROUPS, Packed, Parts};

pub type Q3K = Centered<3>;
pub type Q4K = Shifted<4>;
pub type Q5K = Shifted<5>;
pub type Q6K = Centered<6>;

/// `width` bits of each of the first 32 bytes, from bit `from`, moved to bit `to`.
#[inline(always)]
fn field(bytes: &[u8], from: usize, width: usize, to: usize) -> Words {
    let words: Words = words(bytes);
    from_fn(|i| (words[i] >> from & (BYTES * ((1 << width) - 1))) << to)
}

/// The same from one lane of the first eight lines.
#[inline(always)]
fn lane_field(lines: &[Line], lane: usize, from: usize, width: usize, to: usize) -> Words {
    from_fn(|i| (lines[i][lane] >> from & (BYTES * ((1 << width) - 1))) << to)
}

#[inline(always)]
fn join(low: Words, high: Words) -> Words {
    from_fn(|i| low[i] | high[i])
}

#[inline(always)]
fn masked<S: Simd>(s: S, vector: S::Int, mask: u32) -> S::Int {
    s.and(vector, s.int(mask as i32))
}

/// A scale and a min of 6 bits for each 32 columns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Shifted<const BITS: usize> {
    d: [f16; LANES],
    minus_dmin: [f16; LANES],
    /// The low 6 bits of the bytes are scales 0 to 7, then mins 0, 2, 1, 3. The top 2 bits of the three lines make
    /// mins 4, 6, 5, 7.
    scales: [Line; 3],
    quants: [Planes<BITS>; GROUPS],
}

// SAFETY: every field is `Pod` and a multiple of 32 bytes long, so there is no padding.
unsafe impl<const BITS: usize> Zeroable for Shifted<BITS> {}
// SAFETY: as above.
unsafe impl<const BITS: usize> Pod for Shifted<BITS> {}

impl<const BITS: usize> Parts for Shifted<BITS> {
    const BITS: usize = BITS;
    const SCALES: usize = 1;

    #[inline(always)]
    fn quants<S: Simd>(&self, s: S, group: usize, step: usize) -> S::Int {
        self.quants[group].step(s, step)
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, group: usize, _: usize) -> S::Int {
        masked(s, s.shr(s.load_int(&self.scales[group / 4]), group % 4 * 8), 63)
    }

    #[inline(always)]
    fn mins<S: Simd>(&self, s: S, pair: usize) -> S::Int {
        let mut four = s.load_int(&self.scales[2]);
        if pair >= 2 {
            four = s.int(0);
            for line in 0..3 {
                let bits = s.shr(s.load_int(&self.scales[line]), 6 - 2 * line);
                four = s.or(four, masked(s, bits, (3 * BYTES) << (2 * line)));
            }
        }
        masked(s, s.shr(four, pair % 2 * 8), 0x003F_003F)
    }

    #[inline(always)]
    fn floats<S: Simd>(&self, s: S) -> [S::Float; 2] {
        [s.load_f16(&self.d), s.load_f16(&self.minus_dmin)]
    }
}

impl<const BITS: usize> Shifted<BITS> {
    #[inline(always)]
    fn put_header(&mut self, lane: usize, [floats, scales, mins, nibbles]: [u32; 4]) {
        (self.d[lane], self.minus_dmin[lane]) = (f16::from_bits(floats as u16), -f16::from_bits((floats >> 16) as u16));
        // The first four scales and mins are whole. The last four have their top 2 bits above those.
        let late = |nibbles: u32, early: u32| nibbles & (15 * BYTES) | (early >> 2) & (48 * BYTES);
        let paired = |mins: u32| mins & 0xFF00_00FF | mins << 8 & 0x00FF_0000 | mins >> 8 & 0x0000_FF00;
        let late_mins = paired(late(nibbles >> 4, mins));
        for (line, low) in [scales, late(nibbles, scales), paired(mins)].into_iter().enumerate() {
            self.scales[line][lane] = low & (63 * BYTES) | (late_mins >> (2 * line) & (3 * BYTES)) << 6;
        }
    }
}

impl<const BITS: usize> Packed for Shifted<BITS> {
    const FUSED: bool = true;

    #[inline(always)]
    fn put(&mut self, lane: usize, stored: &[u8]) {
        self.put_header(lane, words(stored));
        let (fifth_bits, nibbles) = stored[16..].split_at(32 * (BITS - 4));
        for group in 0..GROUPS {
            let low = field(&nibbles[group / 2 * 32..], group % 2 * 4, 4, 0);
            self.quants[group].put(lane, if BITS == 5 { join(low, field(fifth_bits, group, 1, 4)) } else { low });
        }
    }

    #[inline(always)]
    fn put_all(&mut self, rows: &[&[u8]; LANES]) {
        let (header, nibbles) = (transposed::<4>(rows, 0), transposed::<32>(rows, 16 + 32 * (BITS - 4)));
        let fifth_bits = if BITS == 5 { transposed::<8>(rows, 16) } else { [[0; LANES]; 8] };
        (0..LANES).for_each(|lane| self.put_header(lane, from_fn(|i| header[i][lane])));
        for (group, quants) in self.quants.iter_mut().enumerate() {
            for lane in 0..LANES {
                let low = lane_field(&nibbles[group / 2 * 8..], lane, group % 2 * 4, 4, 0);
                quants.put(lane, join(low, lane_field(&fifth_bits, lane, group, 1, 4)));
            }
        }
    }
}

/// A signed scale for each 16 columns, and quants that count from the middle of their range.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Centered<const BITS: usize> {
    d: [f16; LANES],
    scales: [[[i8; 2]; LANES]; GROUPS],
    quants: [Planes<BITS>; GROUPS],
}

// SAFETY: every field is `Pod` and a multiple of 32 bytes long, so there is no padding.
unsafe impl<const BITS: usize> Zeroable for Centered<BITS> {}
// SAFETY: as above.
unsafe impl<const BITS: usize> Pod for Centered<BITS> {}

impl<const BITS: usize> Parts for Centered<BITS> {
    const BITS: usize = BITS;
    const SCALES: usize = 2;

    #[inline(always)]
    fn quants<S: Simd>(&self, s: S, group: usize, step: usize) -> S::Int {
        self.quants[group].step(s, step)
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, group: usize, half: usize) -> S::Int {
        s.shr_signed(s.shl(s.load_pairs(&self.scales[group]), 16 - 16 * half), 16)
    }

    /// The scales again, with `dmin` as `d` times the quant that stands for zero.
    #[inline(always)]
    fn mins<S: Simd>(&self, s: S, pair: usize) -> S::Int {
        s.load_pairs(&self.scales[pair])
    }

    #[inline(always)]
    fn floats<S: Simd>(&self, s: S) -> [S::Float; 2] {
        let d = s.load_f16(&self.d);
        [d, s.mul(d, s.float(-(1 << (BITS - 1)) as f32))]
    }
}

impl Packed for Q6K {
    const FUSED: bool = true;

    #[inline(always)]
    fn put(&mut self, lane: usize, stored: &[u8]) {
        self.d[lane] = half(&stored[208..]);
        for group in 0..GROUPS {
            self.scales[group][lane] = from_fn(|half| stored[192 + 2 * group + half] as i8);
            let low = field(&stored[group / 4 * 64 + group % 2 * 32..], group % 4 / 2 * 4, 4, 0);
            self.quants[group].put(lane, join(low, field(&stored[128 + group / 4 * 32..], group % 4 * 2, 2, 4)));
        }
    }

    #[inline(always)]
    fn put_all(&mut self, rows: &[&[u8]; LANES]) {
        let lines = transposed::<52>(rows, 0);
        self.d = rows.map(|stored| half(&stored[208..]));
        for (group, (scales, quants)) in self.scales.iter_mut().zip(&mut self.quants).enumerate() {
            *scales = bytemuck::cast(lines[48 + group / 2].map(|word| ((word >> (group % 2 * 16)) as u16).to_le()));
            for lane in 0..LANES {
                let low = lane_field(&lines[group / 4 * 16 + group % 2 * 8..], lane, group % 4 / 2 * 4, 4, 0);
                quants.put(lane, join(low, lane_field(&lines[32 + group / 4 * 8..], lane, group % 4 * 2, 2, 4)));
            }
        }
    }
}

impl Packed for Q3K {
    const FUSED: bool = false;

    #[inline(always)]
    fn put(&mut self, lane: usize, stored: &[u8]) {
        self.d[lane] = half(&stored[108..]);
        let scale = |i: usize| stored[96 + i % 8] >> (i / 8 * 4) & 15 | (stored[104 + i % 4] >> (i / 4 * 2) & 3) << 4;
        for group in 0..GROUPS {
            self.scales[group][lane] = from_fn(|half| scale(2 * group + half) as i8 - 32);
            let low = field(&stored[32 + group / 4 * 32..], group % 4 * 2, 2, 0);
            self.quants[group].put(lane, join(low, field(stored, group, 1, 2)));
        }
    }
}

/// A byte for each 16 columns, with the scale in its low 4 bits and the min above.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Q2K {
    d: [f16; LANES],
    minus_dmin: [f16; LANES],
    scales: [[[i8; 2]; LANES]; GROUPS],
    quants: [Planes<2>; GROUPS],
}

impl Parts for Q2K {
    const BITS: usize = 2;
    const SCALES: usize = 2;

    #[inline(always)]
    fn quants<S: Simd>(&self, s: S, group: usize, step: usize) -> S::Int {
        self.quants[group].step(s, step)
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, group: usize, half: usize) -> S::Int {
        masked(s, s.shr(s.load_pairs(&self.scales[group]), 16 * half), 15)
    }

    #[inline(always)]
    fn mins<S: Simd>(&self, s: S, pair: usize) -> S::Int {
        masked(s, s.shr(s.load_pairs(&self.scales[pair]), 4), 0x000F_000F)
    }

    #[inline(always)]
    fn floats<S: Simd>(&self, s: S) -> [S::Float; 2] {
        [s.load_f16(&self.d), s.load_f16(&self.minus_dmin)]
    }
}

impl Packed for Q2K {
    const FUSED: bool = false;

    #[inline(always)]
    fn put(&mut self, lane: usize, stored: &[u8]) {
        (self.d[lane], self.minus_dmin[lane]) = (half(&stored[80..]), -half(&stored[82..]));
        for group in 0..GROUPS {
            self.scales[group][lane] = from_fn(|half| stored[2 * group + half] as i8);
            self.quants[group].put(lane, field(&stored[16 + group / 4 * 32..], group % 4 * 2, 2, 0));
        }
    }
}
