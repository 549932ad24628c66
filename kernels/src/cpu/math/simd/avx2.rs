//! AVX2 with FMA and F16C, and with or without AVX-VNNI: a vector is two registers.

use std::arch::x86_64::*;

use bytemuck::cast;
use half::f16;

use super::{Floats, LANES, Line, Simd, each, intrinsics};

/// Proof of AVX2, FMA and F16C, and of AVX-VNNI if `VNNI`.
#[derive(Clone, Copy, Debug)]
pub struct Avx<const VNNI: bool>(());

pub type Avx2 = Avx<false>;
pub type AvxVnni = Avx<true>;

type Int = [__m256i; 2];
type Float = [__m256; 2];

#[inline]
#[target_feature(enable = "sse2")]
pub(super) fn sum_bytes(bytes: [i8; LANES]) -> i32 {
    let halves = _mm_sad_epu8(_mm_xor_si128(cast(bytes), _mm_set1_epi8(i8::MIN)), _mm_setzero_si128());
    _mm_cvtsi128_si32(_mm_add_epi32(halves, _mm_unpackhi_epi64(halves, halves))) - 128 * LANES as i32
}

impl<const VNNI: bool> Simd for Avx<VNNI> {
    type Int = Int;
    type Float = Float;

    const TILES: usize = 1;
    const ROWS: usize = if VNNI { 6 } else { 4 };
    const ROW_COST: f32 = if VNNI { 0.2 } else { 0.3 };
    const NARROW_DOT: bool = !VNNI;
    const SIGNED_BIAS: i32 = if VNNI { 128 } else { 0 };

    fn detect() -> Option<Self> {
        let present =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        (present && (!VNNI || is_x86_feature_detected!("avxvnni"))).then_some(Self(()))
    }

    #[inline(always)]
    fn enter<T>(self, body: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn enabled_with_vnni<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        // SAFETY: `self` proves that the processor has these features.
        unsafe { if const { VNNI } { enabled_with_vnni(body) } else { enabled(body) } }
    }

    intrinsics! {
        fn prefetch(address: *const u8) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }

        fn int(value: i32) -> Int { [_mm256_set1_epi32(value); 2] }
        fn load_int(line: &Line) -> Int { cast(*line) }
        fn load_pairs(pairs: &[[i8; 2]; LANES]) -> Int {
            each!([0, 1] i => _mm256_cvtepi8_epi16(cast::<_, [__m128i; 2]>(*pairs)[i]))
        }
        fn and(a: Int, b: Int) -> Int { each!([0, 1] i => _mm256_and_si256(a[i], b[i])) }
        fn or(a: Int, b: Int) -> Int { each!([0, 1] i => _mm256_or_si256(a[i], b[i])) }
        fn xor(a: Int, b: Int) -> Int { each!([0, 1] i => _mm256_xor_si256(a[i], b[i])) }
        fn shl(a: Int, bits: usize) -> Int {
            each!([0, 1] i => _mm256_sllv_epi32(a[i], _mm256_set1_epi32(bits as i32)))
        }
        fn shr(a: Int, bits: usize) -> Int {
            each!([0, 1] i => _mm256_srlv_epi32(a[i], _mm256_set1_epi32(bits as i32)))
        }
        fn shr_signed(a: Int, bits: usize) -> Int {
            each!([0, 1] i => _mm256_srav_epi32(a[i], _mm256_set1_epi32(bits as i32)))
        }
        fn look_up(table: [u8; 16], indices: Int) -> Int {
            each!([0, 1] i => _mm256_shuffle_epi8(cast([table; 2]), indices[i]))
        }

        fn dot(partial: Int, weights: Int, inputs: Int) -> Int {
            each!([0, 1] i => if const { VNNI } {
                _mm256_dpbusd_avx_epi32(partial[i], weights[i], inputs[i])
            } else {
                _mm256_add_epi16(partial[i], _mm256_maddubs_epi16(weights[i], inputs[i]))
            })
        }
        // With VNNI, totals are floats: Intel's cores take twice as long to multiply 32-bit integers.
        fn factor(scale: Int) -> Int {
            each!([0, 1] i => if const { VNNI } {
                _mm256_castps_si256(_mm256_cvtepi32_ps(scale[i]))
            } else {
                _mm256_blend_epi16::<0xAA>(scale[i], _mm256_slli_epi32::<16>(scale[i]))
            })
        }
        fn add_scaled(total: Int, partial: Int, factor: Int) -> Int {
            each!([0, 1] i => if const { VNNI } {
                let (total, factor) = (_mm256_castsi256_ps(total[i]), _mm256_castsi256_ps(factor[i]));
                _mm256_castps_si256(_mm256_fmadd_ps(_mm256_cvtepi32_ps(partial[i]), factor, total))
            } else {
                _mm256_add_epi32(total[i], _mm256_madd_epi16(partial[i], factor[i]))
            })
        }
        fn scaled_total(total: Int) -> Float {
            each!([0, 1] i => if const { VNNI } { _mm256_castsi256_ps(total[i]) } else { _mm256_cvtepi32_ps(total[i]) })
        }
        fn dot_biased(total: Int, weights: Int, inputs: Int) -> Int {
            each!([0, 1] i => if const { VNNI } {
                _mm256_dpbusd_avx_epi32(total[i], weights[i], inputs[i])
            } else {
                let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights[i]), _mm256_sign_epi8(inputs[i], weights[i]));
                _mm256_add_epi32(total[i], _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
            })
        }
        fn dot_pairs(total: Int, a: Int, b: Int) -> Int {
            each!([0, 1] i => if const { VNNI } {
                _mm256_dpwssd_avx_epi32(total[i], a[i], b[i])
            } else {
                _mm256_add_epi32(total[i], _mm256_madd_epi16(a[i], b[i]))
            })
        }
        fn sum_bytes(bytes: [i8; LANES]) -> i32 { sum_bytes(bytes) }

        fn float(value: f32) -> Float { [_mm256_set1_ps(value); 2] }
        fn load(values: &Floats) -> Float { cast(*values) }
        fn load_f16(values: &[f16; LANES]) -> Float {
            each!([0, 1] i => _mm256_cvtph_ps(cast::<_, [__m128i; 2]>(*values)[i]))
        }
        fn to_array(a: Float) -> Floats { cast(a) }
        fn to_f16(a: Float) -> [f16; LANES] {
            cast(each!([0, 1] i => _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a[i])))
        }
        fn to_bytes(a: Float) -> [i8; LANES] {
            let [a, b, c, d]: [__m128i; 4] = cast(each!([0, 1] i => _mm256_cvtps_epi32(a[i])));
            cast(_mm_packs_epi16(_mm_packs_epi32(a, b), _mm_packs_epi32(c, d)))
        }
        fn to_float(a: Int) -> Float { each!([0, 1] i => _mm256_cvtepi32_ps(a[i])) }
        fn bits(a: Float) -> Int { each!([0, 1] i => _mm256_castps_si256(a[i])) }
        fn with_bits(a: Int) -> Float { each!([0, 1] i => _mm256_castsi256_ps(a[i])) }
        fn add(a: Float, b: Float) -> Float { each!([0, 1] i => _mm256_add_ps(a[i], b[i])) }
        fn mul(a: Float, b: Float) -> Float { each!([0, 1] i => _mm256_mul_ps(a[i], b[i])) }
        fn div(a: Float, b: Float) -> Float { each!([0, 1] i => _mm256_div_ps(a[i], b[i])) }
        fn mul_add(a: Float, b: Float, c: Float) -> Float { each!([0, 1] i => _mm256_fmadd_ps(a[i], b[i], c[i])) }
        fn max(a: Float, b: Float) -> Float { each!([0, 1] i => _mm256_max_ps(a[i], b[i])) }
        fn min(a: Float, b: Float) -> Float { each!([0, 1] i => _mm256_min_ps(a[i], b[i])) }
    }
}
