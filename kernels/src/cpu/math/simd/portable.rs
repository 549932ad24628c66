//! Plain Rust on arrays, for every other processor.

use std::array::from_fn;

use bytemuck::cast;
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::{Floats, LANES, Line, Simd};

/// Needs no proof.
#[derive(Clone, Copy, Debug)]
pub struct Portable;

type Int = [i32; LANES];

/// Implements methods of [`Simd`] by their value in lane `$lane`.
macro_rules! lanewise {
    ($lane:ident; $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {
        $(
            #[inline]
            fn $name(self, $($argument: $type),*) -> $result {
                from_fn(|$lane| $body)
            }
        )*
    };
}

impl Simd for Portable {
    type Int = Int;
    type Float = Floats;

    const TILES: usize = 1;
    const ROWS: usize = 1;
    const ROW_COST: f32 = 0.9;

    fn detect() -> Option<Self> {
        Some(Self)
    }

    #[inline(never)]
    fn enter<T>(self, body: impl FnOnce() -> T) -> T {
        body()
    }

    #[inline]
    fn prefetch(self, _: *const u8) {}

    #[inline]
    fn int(self, value: i32) -> Int {
        [value; LANES]
    }

    #[inline]
    fn float(self, value: f32) -> Floats {
        [value; LANES]
    }

    #[inline]
    fn dot(self, partial: Int, weights: Int, inputs: Int) -> Int {
        self.dot_biased(partial, weights, inputs)
    }

    #[inline(never)]
    fn dot_biased(self, total: Int, weights: Int, inputs: Int) -> Int {
        // Bytes are taken apart in 16-bit lanes, which every vector unit can multiply.
        let (weights, inputs): ([i16; 2 * LANES], [i16; 2 * LANES]) = (cast(weights), cast(inputs));
        let pairs: [i16; 2 * LANES] =
            from_fn(|i| (weights[i] << 8 >> 8) * (inputs[i] << 8 >> 8) + (weights[i] >> 8) * (inputs[i] >> 8));
        let pairs: Int = cast(pairs);
        from_fn(|i| total[i] + (pairs[i] << 16 >> 16) + (pairs[i] >> 16))
    }

    #[inline]
    fn sum_bytes(self, bytes: [i8; LANES]) -> i32 {
        bytes.into_iter().map(i32::from).sum()
    }

    #[inline(never)]
    fn load_f16(self, values: &[f16; LANES]) -> Floats {
        let mut floats = [0.0; LANES];
        values.convert_to_f32_slice(&mut floats);
        floats
    }

    lanewise! { i;
        fn load_int(line: &Line) -> Int { line[i] as i32 }
        fn load_pairs(pairs: &[[i8; 2]; LANES]) -> Int { i32::from(pairs[i][0]) & 0xFFFF | i32::from(pairs[i][1]) << 16 }
        fn and(a: Int, b: Int) -> Int { a[i] & b[i] }
        fn or(a: Int, b: Int) -> Int { a[i] | b[i] }
        fn xor(a: Int, b: Int) -> Int { a[i] ^ b[i] }
        fn shl(a: Int, bits: usize) -> Int { a[i] << bits }
        fn shr(a: Int, bits: usize) -> Int { (a[i] as u32 >> bits) as i32 }
        fn shr_signed(a: Int, bits: usize) -> Int { a[i] >> bits }
        fn look_up(table: [u8; 16], indices: Int) -> Int {
            i32::from_le_bytes(indices[i].to_le_bytes().map(|index| table[usize::from(index & 15)]))
        }
        fn add_scaled(total: Int, partial: Int, factor: Int) -> Int { total[i] + partial[i] * factor[i] }
        fn dot_pairs(total: Int, a: Int, b: Int) -> Int {
            total[i] + (a[i] << 16 >> 16) * (b[i] << 16 >> 16) + (a[i] >> 16) * (b[i] >> 16)
        }

        fn load(values: &Floats) -> Floats { values[i] }
        fn to_array(a: Floats) -> Floats { a[i] }
        fn to_f16(a: Floats) -> [f16; LANES] { f16::from_f32(a[i]) }
        fn to_bytes(a: Floats) -> [i8; LANES] { a[i].round_ties_even() as i8 }
        fn to_float(a: Int) -> Floats { a[i] as f32 }
        fn bits(a: Floats) -> Int { a[i].to_bits() as i32 }
        fn with_bits(a: Int) -> Floats { f32::from_bits(a[i] as u32) }
        fn add(a: Floats, b: Floats) -> Floats { a[i] + b[i] }
        fn mul(a: Floats, b: Floats) -> Floats { a[i] * b[i] }
        fn div(a: Floats, b: Floats) -> Floats { a[i] / b[i] }
        fn mul_add(a: Floats, b: Floats, c: Floats) -> Floats { a[i] * b[i] + c[i] }
        fn max(a: Floats, b: Floats) -> Floats { if a[i] > b[i] { a[i] } else { b[i] } }
        fn min(a: Floats, b: Floats) -> Floats { if a[i] < b[i] { a[i] } else { b[i] } }
    }
}
