//! The quants of 16 rows by 32 columns, in as many lines as a quant has bits.
//!
//! A *step* is four columns: one byte each in a row's lane. The bits of a quant are split, from the lowest, among
//! planes of 8, 4, 2 or 1 bits, and a plane of `width` bits takes `width` lines with `8 / width` steps in each.
//!
//! Six bits are common enough for a cheaper scheme. Three lines hold three steps in the low bits of their bytes, and
//! their top bits are chosen so that `a >> 6 ^ b >> 4 ^ c >> 2` holds a fourth.

use bytemuck::{Pod, Zeroable};

use super::simd::{LANES, Line, Simd};

/// The steps in 32 columns.
pub const STEPS: usize = 8;

/// One row's 32 quants, four to a word.
pub type Words = [u32; STEPS];

/// A 1 in each byte.
pub const BYTES: u32 = 0x0101_0101;

/// Quants of `BITS` bits.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Planes<const BITS: usize>([Line; BITS]);

// SAFETY: it is an array of integers.
unsafe impl<const BITS: usize> Zeroable for Planes<BITS> {}
// SAFETY: as above.
unsafe impl<const BITS: usize> Pod for Planes<BITS> {}

impl<const BITS: usize> Planes<BITS> {
    /// The first bit, and so the first line, of the plane that is `width` bits wide.
    #[inline(always)]
    const fn start(width: usize) -> usize {
        BITS & !(2 * width - 1)
    }

    #[inline(always)]
    const fn mask(width: usize) -> u32 {
        BYTES * ((1 << width) - 1)
    }

    /// Stores the quants of one row.
    #[inline(always)]
    pub fn put(&mut self, lane: usize, words: Words) {
        if BITS == 6 {
            for (lines, &[a, b, c, last]) in self.0.as_chunks_mut::<3>().0.iter_mut().zip(words.as_chunks().0) {
                let missing = last ^ a >> 6 ^ b >> 4 ^ c >> 2;
                for (line, low) in [a, b, c].into_iter().enumerate() {
                    lines[line][lane] = low | (missing << (6 - 2 * line)) & (0xC0 * BYTES);
                }
            }
            return;
        }
        unroll!(width in [8, 4, 2, 1] {
            if BITS & width != 0 {
                let (start, steps) = (Self::start(width), STEPS / width);
                for line in 0..width {
                    let mut packed = 0;
                    for step in 0..steps {
                        packed |= (words[line * steps + step] >> start & Self::mask(width)) << (step * width);
                    }
                    self.0[start + line][lane] = packed;
                }
            }
        });
    }

    /// The quants of one step, a byte each.
    #[inline(always)]
    pub fn step<S: Simd>(&self, s: S, step: usize) -> S::Int {
        if BITS == 6 {
            let lines = &self.0[step / 4 * 3..];
            let mut quants = s.int(0);
            for line in 0..3 {
                if step % 4 == 3 {
                    quants = s.xor(quants, s.shr(s.load_int(&lines[line]), 6 - 2 * line));
                } else if step % 4 == line {
                    quants = s.load_int(&lines[line]);
                }
            }
            return s.and(quants, s.int(Self::mask(6) as i32));
        }
        let mut quants = s.int(0);
        unroll!(width in [8, 4, 2, 1] {
            if BITS & width != 0 {
                let (start, steps) = (Self::start(width), STEPS / width);
                let (line, found) = (s.load_int(&self.0[start + step / steps]), step % steps * width);
                let moved = if found >= start { s.shr(line, found - start) } else { s.shl(line, start - found) };
                quants = s.or(quants, s.and(moved, s.int((Self::mask(width) << start) as i32)));
            }
        });
        quants
    }
}

/// Whether a partial sum of products with `bits`-bit weights must be widened after `step`, before the next one.
#[inline(always)]
pub const fn partial_is_full<S: Simd>(bits: usize, step: usize) -> bool {
    S::NARROW_DOT && (step + 1).is_multiple_of(128 >> bits)
}

/// The little-endian words at the start of `bytes`.
#[inline(always)]
pub fn words<const N: usize>(bytes: &[u8]) -> [u32; N] {
    let bytes = &bytes.as_chunks().0[..N];
    std::array::from_fn(|i| u32::from_le_bytes(bytes[i]))
}

/// `N` words from byte `at` on in each row, a row to a lane. `N` is a multiple of four.
#[inline(always)]
pub fn transposed<const N: usize>(rows: &[&[u8]; LANES], at: usize) -> [Line; N] {
    let mut lines = [[0; LANES]; N];
    for (first, rows) in (0..LANES).step_by(4).zip(rows.as_chunks::<4>().0) {
        let [a, b, c, d] = rows.map(|row| row[at..][..4 * N].as_chunks::<16>().0);
        for (index, lines) in lines.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            let square = [a, b, c, d].map(|row| wide::u32x4::from_array(words(&row[index])));
            for (line, column) in lines.iter_mut().zip(wide::i32x4::transpose(bytemuck::cast(square))) {
                line[first..first + 4].copy_from_slice(&bytemuck::cast::<_, [u32; 4]>(column));
            }
        }
    }
    lines
}

/// The quants in the first 16 bytes: the low nibbles, and then the high ones.
#[inline(always)]
pub fn nibbles(bytes: &[u8]) -> Words {
    let words: [u32; 4] = words(bytes);
    std::array::from_fn(|step| (words[step % 4] >> (step / 4 * 4)) & (15 * BYTES))
}

/// The little-endian half at the start of `bytes`.
#[inline(always)]
pub fn half(bytes: &[u8]) -> half::f16 {
    half::f16::from_le_bytes([bytes[0], bytes[1]])
}
