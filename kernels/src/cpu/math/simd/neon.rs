//! NEON with the dot product extension: a vector is four registers.

use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};

use bytemuck::cast;
use half::f16;

use super::{Floats, LANES, Line, Simd, each, intrinsics};

/// Proof of NEON and its dot product.
#[derive(Clone, Copy, Debug)]
pub struct Neon(());

type Int = [int32x4_t; 4];
type Float = [float32x4_t; 4];

/// `sdot`, whose intrinsic is not stable.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot(mut total: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction belongs to the enabled features, and touches only its operands.
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) total, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags));
    }
    total
}

impl Simd for Neon {
    type Int = Int;
    type Float = Float;

    const TILES: usize = 1;
    const ROWS: usize = 4;

    fn detect() -> Option<Self> {
        (is_aarch64_feature_detected!("neon") && is_aarch64_feature_detected!("dotprod")).then_some(Self(()))
    }

    #[inline(always)]
    fn enter<T>(self, body: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "neon,dotprod")]
        fn enabled<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        // SAFETY: `self` proves that the processor has these features.
        unsafe { enabled(body) }
    }

    intrinsics! {
        fn prefetch(address: *const u8) {
            asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
        }

        fn int(value: i32) -> Int { [vdupq_n_s32(value); 4] }
        fn load_int(line: &Line) -> Int { cast(*line) }
        fn load_pairs(pairs: &[[i8; 2]; LANES]) -> Int {
            cast(each!([0, 1, 2, 3] i => vmovl_s8(cast::<_, [int8x8_t; 4]>(*pairs)[i])))
        }
        fn and(a: Int, b: Int) -> Int { each!([0, 1, 2, 3] i => vandq_s32(a[i], b[i])) }
        fn or(a: Int, b: Int) -> Int { each!([0, 1, 2, 3] i => vorrq_s32(a[i], b[i])) }
        fn xor(a: Int, b: Int) -> Int { each!([0, 1, 2, 3] i => veorq_s32(a[i], b[i])) }
        fn shl(a: Int, bits: usize) -> Int { each!([0, 1, 2, 3] i => vshlq_s32(a[i], vdupq_n_s32(bits as i32))) }
        fn shr(a: Int, bits: usize) -> Int {
            cast(each!([0, 1, 2, 3] i => vshlq_u32(vreinterpretq_u32_s32(a[i]), vdupq_n_s32(-(bits as i32)))))
        }
        fn shr_signed(a: Int, bits: usize) -> Int {
            each!([0, 1, 2, 3] i => vshlq_s32(a[i], vdupq_n_s32(-(bits as i32))))
        }
        fn look_up(table: [u8; 16], indices: Int) -> Int {
            cast(each!([0, 1, 2, 3] i => vqtbl1q_u8(cast(table), vreinterpretq_u8_s32(indices[i]))))
        }

        fn dot(partial: Int, weights: Int, inputs: Int) -> Int {
            each!([0, 1, 2, 3] i => sdot(partial[i], weights[i], inputs[i]))
        }
        fn add_scaled(total: Int, partial: Int, factor: Int) -> Int {
            each!([0, 1, 2, 3] i => vmlaq_s32(total[i], partial[i], factor[i]))
        }
        fn dot_signed(total: Int, weights: Int, inputs: Int) -> Int {
            each!([0, 1, 2, 3] i => sdot(total[i], weights[i], inputs[i]))
        }
        fn dot_pairs(total: Int, a: Int, b: Int) -> Int {
            each!([0, 1, 2, 3] i => {
                let (a, b) = (vreinterpretq_s16_s32(a[i]), vreinterpretq_s16_s32(b[i]));
                vaddq_s32(total[i], vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)))
            })
        }
        fn sum_bytes(bytes: [i8; LANES]) -> i32 { vaddlvq_s8(cast(bytes)).into() }

        fn float(value: f32) -> Float { [vdupq_n_f32(value); 4] }
        fn load(values: &Floats) -> Float { cast(*values) }
        fn load_f16(values: &[f16; LANES]) -> Float {
            each!([0, 1, 2, 3] i => vcvt_f32_f16(vreinterpret_f16_u16(cast::<_, [uint16x4_t; 4]>(*values)[i])))
        }
        fn to_array(a: Float) -> Floats { cast(a) }
        fn to_f16(a: Float) -> [f16; LANES] { cast(each!([0, 1, 2, 3] i => vreinterpret_u16_f16(vcvt_f16_f32(a[i])))) }
        fn to_bytes(a: Float) -> [i8; LANES] {
            let [a, b, c, d] = each!([0, 1, 2, 3] i => vmovn_s32(vcvtnq_s32_f32(a[i])));
            cast([vmovn_s16(vcombine_s16(a, b)), vmovn_s16(vcombine_s16(c, d))])
        }
        fn to_float(a: Int) -> Float { each!([0, 1, 2, 3] i => vcvtq_f32_s32(a[i])) }
        fn bits(a: Float) -> Int { each!([0, 1, 2, 3] i => vreinterpretq_s32_f32(a[i])) }
        fn with_bits(a: Int) -> Float { each!([0, 1, 2, 3] i => vreinterpretq_f32_s32(a[i])) }
        fn add(a: Float, b: Float) -> Float { each!([0, 1, 2, 3] i => vaddq_f32(a[i], b[i])) }
        fn mul(a: Float, b: Float) -> Float { each!([0, 1, 2, 3] i => vmulq_f32(a[i], b[i])) }
        fn div(a: Float, b: Float) -> Float { each!([0, 1, 2, 3] i => vdivq_f32(a[i], b[i])) }
        fn mul_add(a: Float, b: Float, c: Float) -> Float { each!([0, 1, 2, 3] i => vfmaq_f32(c[i], a[i], b[i])) }
        fn max(a: Float, b: Float) -> Float { each!([0, 1, 2, 3] i => vbslq_f32(vcgtq_f32(a[i], b[i]), a[i], b[i])) }
        fn min(a: Float, b: Float) -> Float { each!([0, 1, 2, 3] i => vbslq_f32(vcltq_f32(a[i], b[i]), a[i], b[i])) }
    }
}
