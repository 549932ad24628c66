//! One head of a gated delta net.
//!
//! The columns of its matrix do not affect each other. So a strip of them stays in the first-level cache for many
//! tokens, and each token makes one pass over it, which also recalls the next token's key. The chunked form of this
//! layer would make fewer passes, but a token's bits would then depend on where its chunk began.

use bytemuck::{Pod, Zeroable};

use super::rows::{sum_of_squares, times_sigmoid};
use super::simd::{Floats, LANES, Simd};

/// The widest head.
pub const MAX_WIDTH: usize = 128;

/// One row of a strip. A matrix is stored a strip after another.
pub type StripRow = [Floats; 2];

/// What one token does to one head.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Token {
    pub query: [f32; MAX_WIDTH],
    pub key: [f32; MAX_WIDTH],
    /// The value, and afterwards the result.
    pub value: [f32; MAX_WIDTH],
    /// What the matrix is multiplied by.
    pub decay: f32,
    /// How strongly the value is written.
    pub beta: f32,
    /// Up to a whole cache line.
    _padding: [f32; 14],
}

/// Sets `out` to the SiLU of the sum of each input times its weights.
#[inline(always)]
pub fn convolve<S: Simd, const TAPS: usize>(s: S, inputs: [&[f32]; TAPS], weights: [&[f32]; TAPS], out: &mut [f32]) {
    for (i, out) in out.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
        let mut sum = s.float(0.0);
        for tap in 0..TAPS {
            sum = s.mul_add(s.load(&inputs[tap].as_chunks().0[i]), s.load(&weights[tap].as_chunks().0[i]), sum);
        }
        *out = s.to_array(times_sigmoid(s, sum, sum));
    }
}

/// Scales `values` to a length of `length`.
#[inline(always)]
pub fn normalize<S: Simd>(s: S, values: &mut [f32], length: f32, eps: f32) {
    let scale = length / (sum_of_squares(s, values) + eps).sqrt();
    for value in values {
        *value *= scale;
    }
}

/// Advances the square `matrix`, which is `width` wide, by each of at least one token.
#[inline(always)]
pub fn advance<S: Simd>(s: S, matrix: &mut [StripRow], width: usize, tokens: &mut [Token]) {
    for (index, strip) in matrix.chunks_exact_mut(width).enumerate() {
        let mut recalled = [s.float(0.0); 2];
        for (row, &key) in strip.iter().zip(&tokens[0].key) {
            for j in 0..2 {
                recalled[j] = s.mul_add(s.load(&row[j]), s.float(key), recalled[j]);
            }
        }
        for at in 0..tokens.len() {
            let (token, next) = (&tokens[at], &tokens[(at + 1).min(tokens.len() - 1)]);
            let (decay, mut change) = (s.float(token.decay), [s.float(0.0); 2]);
            for j in 0..2 {
                let value = s.load(&token.value.as_chunks().0[2 * index + j]);
                change[j] = s.mul(s.mul_add(recalled[j], s.float(-token.decay), value), s.float(token.beta));
            }
            let mut result = [s.float(0.0); 2];
            recalled = result;
            for (((row, &key), &query), &next_key) in strip.iter_mut().zip(&token.key).zip(&token.query).zip(&next.key)
            {
                for j in 0..2 {
                    let new = s.mul_add(s.float(key), change[j], s.mul(decay, s.load(&row[j])));
                    row[j] = s.to_array(new);
                    result[j] = s.mul_add(new, s.float(query), result[j]);
                    recalled[j] = s.mul_add(new, s.float(next_key), recalled[j]);
                }
            }
            for j in 0..2 {
                tokens[at].value.as_chunks_mut().0[2 * index + j] = s.to_array(result[j]);
            }
        }
    }
}
