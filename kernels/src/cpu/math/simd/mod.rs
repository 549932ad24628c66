//! A vector of sixteen 32-bit lanes, however many registers that takes, so that one layout serves every processor.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

use half::f16;

#[cfg(target_arch = "aarch64")]
pub use self::neon::{Neon, NeonI8mm};
pub use self::portable::Portable;
#[cfg(target_arch = "x86_64")]
pub use self::{
    avx2::{Avx2, AvxVnni},
    avx512::Avx512,
};

/// The lanes of a vector, and the rows of a tile.
pub const LANES: usize = 16;

/// A vector of integers in memory: one cache line.
pub type Line = [u32; LANES];

/// A vector of floats in memory.
pub type Floats = [f32; LANES];

/// An instruction set. A value of the type proves that the processor has it.
pub trait Simd: Copy + Send + Sync + 'static {
    /// Sixteen 32-bit integers, or four bytes or two 16-bit integers in each lane.
    type Int: Copy;
    /// Sixteen floats.
    type Float: Copy;

    /// The tiles that a product keeps in registers: 1 or 2.
    const TILES: usize;
    /// The most input rows that a product keeps in registers: 1 to 8.
    const ROWS: usize;
    /// The most input rows that it keeps there beside a single tile: 1 to 8.
    const STREAM_ROWS: usize = Self::ROWS;
    /// Roughly what a further row adds to a decoding step, as a share of one row's time.
    const ROW_COST: f32 = 0.3;
    /// Whether [`dot`](Self::dot) sums into the two 16-bit halves of a lane, two products to each.
    const NARROW_DOT: bool = false;
    /// Whether [`dot_square`](Self::dot_square) takes fewer instructions than its four dots.
    const SQUARE_DOT: bool = false;
    /// What [`dot_signed`](Self::dot_signed) adds to each weight: 0 or 128.
    const SIGNED_BIAS: i32 = 0;

    /// The proof, if this processor has the instructions.
    fn detect() -> Option<Self>;
    /// Calls an `#[inline(always)]` closure in a function compiled with the instructions.
    fn enter<T>(self, body: impl FnOnce() -> T) -> T;
    /// Hints that `address`, which need not be valid, will soon be read.
    fn prefetch(self, address: *const u8);

    fn int(self, value: i32) -> Self::Int;
    fn load_int(self, line: &Line) -> Self::Int;
    /// Extends the sign of each byte to 16 bits.
    fn load_pairs(self, pairs: &[[i8; 2]; LANES]) -> Self::Int;
    fn and(self, a: Self::Int, b: Self::Int) -> Self::Int;
    fn or(self, a: Self::Int, b: Self::Int) -> Self::Int;
    fn xor(self, a: Self::Int, b: Self::Int) -> Self::Int;
    fn shl(self, a: Self::Int, bits: usize) -> Self::Int;
    fn shr(self, a: Self::Int, bits: usize) -> Self::Int;
    fn shr_signed(self, a: Self::Int, bits: usize) -> Self::Int;
    /// Replaces each byte, which is below 16, by that entry of `table`.
    fn look_up(self, table: [u8; 16], indices: Self::Int) -> Self::Int;

    /// Adds the four products of `weights` (0 to 63) and `inputs` (-127 to 127) in each lane to a partial sum.
    fn dot(self, partial: Self::Int, weights: Self::Int, inputs: Self::Int) -> Self::Int;
    /// Prepares a 16-bit scale for [`add_scaled`](Self::add_scaled).
    #[inline(always)]
    fn factor(self, scale: Self::Int) -> Self::Int {
        scale
    }
    /// `total + partial * factor`, where `partial` comes from [`dot`](Self::dot). A total starts as all zero bits,
    /// and is an integer where dots are narrow. Otherwise only [`scaled_total`](Self::scaled_total) can read it.
    fn add_scaled(self, total: Self::Int, partial: Self::Int, factor: Self::Int) -> Self::Int;
    #[inline(always)]
    fn scaled_total(self, total: Self::Int) -> Self::Float {
        self.to_float(total)
    }
    /// Adds the four products of signed `weights`, each plus [`SIGNED_BIAS`](Self::SIGNED_BIAS), and `inputs`.
    #[inline(always)]
    fn dot_signed(self, total: Self::Int, weights: Self::Int, inputs: Self::Int) -> Self::Int {
        self.dot_biased(total, self.xor(weights, self.int(Self::SIGNED_BIAS.wrapping_mul(0x0101_0101))), inputs)
    }
    /// The same for `weights` that already have the bias.
    fn dot_biased(self, total: Self::Int, weights: Self::Int, inputs: Self::Int) -> Self::Int;
    /// Arranges the weights of two steps for [`dot_square`](Self::dot_square).
    #[inline(always)]
    fn zip_steps(self, steps: [Self::Int; 2]) -> [Self::Int; 2] {
        steps
    }
    /// [`dot_biased`](Self::dot_biased) of two steps and two rows, whose inputs are `inputs[row][step]`. The totals
    /// start as zero, and only [`unzip_rows`](Self::unzip_rows) can read them.
    #[inline(always)]
    fn dot_square(self, mut totals: [Self::Int; 2], steps: [Self::Int; 2], inputs: [[i32; 2]; 2]) -> [Self::Int; 2] {
        for row in 0..2 {
            for step in 0..2 {
                totals[row] = self.dot_biased(totals[row], steps[step], self.int(inputs[row][step]));
            }
        }
        totals
    }
    #[inline(always)]
    fn unzip_rows(self, totals: [Self::Int; 2]) -> [Self::Int; 2] {
        totals
    }
    /// Adds the two products of signed 16-bit halves.
    fn dot_pairs(self, total: Self::Int, a: Self::Int, b: Self::Int) -> Self::Int;
    fn sum_bytes(self, bytes: [i8; LANES]) -> i32;

    fn float(self, value: f32) -> Self::Float;
    fn load(self, values: &Floats) -> Self::Float;
    fn load_f16(self, values: &[f16; LANES]) -> Self::Float;
    fn to_array(self, a: Self::Float) -> Floats;
    fn to_f16(self, a: Self::Float) -> [f16; LANES];
    /// Rounds values within -127 to 127 to the nearest integer, ties to even.
    fn to_bytes(self, a: Self::Float) -> [i8; LANES];
    fn to_float(self, a: Self::Int) -> Self::Float;
    fn bits(self, a: Self::Float) -> Self::Int;
    fn with_bits(self, a: Self::Int) -> Self::Float;
    fn add(self, a: Self::Float, b: Self::Float) -> Self::Float;
    fn mul(self, a: Self::Float, b: Self::Float) -> Self::Float;
    fn div(self, a: Self::Float, b: Self::Float) -> Self::Float;
    /// `a * b + c`
    fn mul_add(self, a: Self::Float, b: Self::Float, c: Self::Float) -> Self::Float;
    /// `if a > b { a } else { b }`, so `b` where either is NaN.
    fn max(self, a: Self::Float, b: Self::Float) -> Self::Float;
    /// `if a < b { a } else { b }`, so `b` where either is NaN.
    fn min(self, a: Self::Float, b: Self::Float) -> Self::Float;

    /// The sum of the lanes, by halves.
    #[inline(always)]
    fn sum(self, a: Self::Float) -> f32 {
        let mut lanes = self.to_array(a);
        unroll!(half in [8, 4, 2, 1] {
            for i in 0..half {
                lanes[i] += lanes[i + half];
            }
        });
        lanes[0]
    }

    /// The largest lane.
    #[inline(always)]
    fn largest(self, a: Self::Float) -> f32 {
        let mut lanes = self.to_array(a);
        unroll!(half in [8, 4, 2, 1] {
            for i in 0..half {
                lanes[i] = if lanes[i] > lanes[i + half] { lanes[i] } else { lanes[i + half] };
            }
        });
        lanes[0]
    }

    /// `e` to the power of `x`: exactly 0 from -88 down, and finite however large `x` is.
    #[inline(always)]
    fn exp(self, x: Self::Float) -> Self::Float {
        // Adding this rounds to an integer, and leaves that plus the exponent's bias in the low bits.
        const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
        const LN_2_HIGH: f32 = 355.0 / 512.0;
        const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
        let x = self.min(self.float(88.0), self.max(self.float(-88.0), x));
        let rounded = self.mul_add(x, self.float(std::f32::consts::LOG2_E), self.float(ROUNDER));
        let twos = self.add(rounded, self.float(-ROUNDER));
        let rest = self.mul_add(twos, self.float(-LN_2_LOW), self.mul_add(twos, self.float(-LN_2_HIGH), x));
        let mut series = self.float(1.0 / 720.0);
        for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
            series = self.mul_add(series, rest, self.float(coefficient));
        }
        self.mul(series, self.with_bits(self.shl(self.bits(rounded), 23)))
    }
}

/// Implements methods of [`Simd`] by intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {
        $(
            #[inline(always)]
            #[allow(unused_unsafe)]
            fn $name(self, $($argument: $type),*) $(-> $result)? {
                // SAFETY: `self` proves that the processor has the instructions, and no body reads through a pointer.
                unsafe { $body }
            }
        )*
    };
}

/// Applies an expression to each register of vectors that take several.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! each {
    ([$($part:literal),*] $index:ident => $body:expr) => {
        [$({
            let $index: usize = $part;
            $body
        }),*]
    };
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use {each, intrinsics};
