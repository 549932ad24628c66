//! NEON with the dot product extension, and with or without i8mm: a vector is four registers.

use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};

use bytemuck::cast;
use half::f16;

use super::{Floats, LANES, Line, Simd, each, intrinsics};

/// Proof of NEON and its dot product, and of the 8-bit matrix product if `I8MM`.
#[derive(Clone, Copy, Debug)]
pub struct Arm<const I8MM: bool>(());

pub type Neon = Arm<false>;
pub type NeonI8mm = Arm<true>;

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

/// `smmla`, whose intrinsic is not stable. `a` and `b` are two rows of eight bytes each, and lane `2 * i + j` gets the
/// product of row `i` of `a` and row `j` of `b`.
#[inline]
#[target_feature(enable = "neon,i8mm")]
fn smmla(mut total: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction belongs to the enabled features, and touches only its operands.
    unsafe {
        asm!("smmla {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) total, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags));
    }
    total
}

impl<const I8MM: bool> Simd for Arm<I8MM> {
    type Int = Int;
    type Float = Float;

    const TILES: usize = 1;
    const ROWS: usize = 4;
    const SQUARE_DOT: bool = I8MM;

    fn detect() -> Option<Self> {
        let present = is_aarch64_feature_detected!("neon") && is_aarch64_feature_detected!("dotprod");
        (present && (!I8MM || is_aarch64_feature_detected!("i8mm"))).then_some(Self(()))
    }

    #[inline(always)]
    fn enter<T>(self, body: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "neon,dotprod")]
        fn enabled<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        #[target_feature(enable = "neon,dotprod,i8mm")]
        fn enabled_with_i8mm<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        // SAFETY: `self` proves that the processor has these features.
        unsafe { if const { I8MM } { enabled_with_i8mm(body) } else { enabled(body) } }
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
        fn dot_biased(total: Int, weights: Int, inputs: Int) -> Int {
            each!([0, 1, 2, 3] i => sdot(total[i], weights[i], inputs[i]))
        }
        fn zip_steps(steps: [Int; 2]) -> [Int; 2] {
            let [a, b] = steps;
            [each!([0, 1, 2, 3] i => vzip1q_s32(a[i], b[i])), each!([0, 1, 2, 3] i => vzip2q_s32(a[i], b[i]))]
        }
        fn dot_square(totals: [Int; 2], steps: [Int; 2], inputs: [[i32; 2]; 2]) -> [Int; 2] {
            assert!(I8MM, "only i8mm has this instruction");
            each!([0, 1] half => each!([0, 1, 2, 3] i => smmla(totals[half][i], steps[half][i], cast(inputs))))
        }
        fn unzip_rows(totals: [Int; 2]) -> [Int; 2] {
            let [a, b] = totals;
            [each!([0, 1, 2, 3] i => vuzp1q_s32(a[i], b[i])), each!([0, 1, 2, 3] i => vuzp2q_s32(a[i], b[i]))]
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
