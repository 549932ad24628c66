//! AVX-512 with VNNI: a vector is one register.

use std::arch::{asm, x86_64::*};

use bytemuck::cast;
use half::f16;

use super::avx2::sum_bytes;
use super::{Floats, LANES, Line, Simd, intrinsics};

/// Proof of AVX-512 F, BW, DQ, VL and VNNI.
#[derive(Clone, Copy, Debug)]
pub struct Avx512(());

/// Registers and arrays of one size, of which every bit pattern is valid.
macro_rules! same_bits {
    ($value:expr, $from:ty => $to:ty) => {
        std::mem::transmute::<$from, $to>($value)
    };
}

/// `_mm512_dpwssd_epi32`, which LLVM would split into two instructions and then reorder until they spill.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn dot_pairs(mut total: __m512i, a: __m512i, b: __m512i) -> __m512i {
    // SAFETY: this function has the instruction's feature, and the instruction touches only these registers.
    unsafe {
        asm!("vpdpwssd {}, {}, {}", inout(zmm_reg) total, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack));
    }
    total
}

impl Simd for Avx512 {
    type Int = __m512i;
    type Float = __m512;

    const TILES: usize = 2;
    const ROWS: usize = 6;
    const STREAM_ROWS: usize = 8;
    const ROW_COST: f32 = 0.07;
    const SIGNED_BIAS: i32 = 128;

    fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        present.then_some(Self(()))
    }

    #[inline(always)]
    fn enter<T>(self, body: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn enabled<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        // SAFETY: `self` proves that the processor has these features.
        unsafe { enabled(body) }
    }

    intrinsics! {
        fn prefetch(address: *const u8) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }

        fn int(value: i32) -> __m512i { _mm512_set1_epi32(value) }
        fn load_int(line: &Line) -> __m512i { same_bits!(*line, Line => __m512i) }
        fn load_pairs(pairs: &[[i8; 2]; LANES]) -> __m512i { _mm512_cvtepi8_epi16(cast(*pairs)) }
        fn and(a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn or(a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn xor(a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn shl(a: __m512i, bits: usize) -> __m512i { _mm512_sllv_epi32(a, _mm512_set1_epi32(bits as i32)) }
        fn shr(a: __m512i, bits: usize) -> __m512i { _mm512_srlv_epi32(a, _mm512_set1_epi32(bits as i32)) }
        fn shr_signed(a: __m512i, bits: usize) -> __m512i { _mm512_srav_epi32(a, _mm512_set1_epi32(bits as i32)) }
        fn look_up(table: [u8; 16], indices: __m512i) -> __m512i {
            _mm512_shuffle_epi8(_mm512_broadcast_i32x4(cast(table)), indices)
        }

        fn dot(partial: __m512i, weights: __m512i, inputs: __m512i) -> __m512i {
            _mm512_dpbusd_epi32(partial, weights, inputs)
        }
        // Totals are floats: Intel's cores take twice as long to multiply integers.
        fn factor(scale: __m512i) -> __m512i { _mm512_castps_si512(_mm512_cvtepi32_ps(scale)) }
        fn add_scaled(total: __m512i, partial: __m512i, factor: __m512i) -> __m512i {
            let (total, factor) = (_mm512_castsi512_ps(total), _mm512_castsi512_ps(factor));
            _mm512_castps_si512(_mm512_fmadd_ps(_mm512_cvtepi32_ps(partial), factor, total))
        }
        fn scaled_total(total: __m512i) -> __m512 { _mm512_castsi512_ps(total) }
        fn dot_biased(total: __m512i, weights: __m512i, inputs: __m512i) -> __m512i {
            _mm512_dpbusd_epi32(total, weights, inputs)
        }
        fn dot_pairs(total: __m512i, a: __m512i, b: __m512i) -> __m512i { dot_pairs(total, a, b) }
        fn sum_bytes(bytes: [i8; LANES]) -> i32 { sum_bytes(bytes) }

        fn float(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn load(values: &Floats) -> __m512 { same_bits!(*values, Floats => __m512) }
        fn load_f16(values: &[f16; LANES]) -> __m512 { _mm512_cvtph_ps(cast(*values)) }
        fn to_array(a: __m512) -> Floats { same_bits!(a, __m512 => Floats) }
        fn to_f16(a: __m512) -> [f16; LANES] { cast(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a)) }
        fn to_bytes(a: __m512) -> [i8; LANES] { cast(_mm512_cvtepi32_epi8(_mm512_cvtps_epi32(a))) }
        fn to_float(a: __m512i) -> __m512 { _mm512_cvtepi32_ps(a) }
        fn bits(a: __m512) -> __m512i { _mm512_castps_si512(a) }
        fn with_bits(a: __m512i) -> __m512 { _mm512_castsi512_ps(a) }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn max(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn min(a: __m512, b: __m512) -> __m512 { _mm512_min_ps(a, b) }
    }
}
