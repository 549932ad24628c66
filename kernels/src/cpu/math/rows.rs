//! Operations along one row of activations, whose length is a multiple of 32.

use super::simd::{Floats, LANES, Simd};

#[inline(always)]
pub fn sum_of_squares<S: Simd>(s: S, values: &[f32]) -> f32 {
    let mut squares = [s.float(0.0); 2];
    for pair in values.as_chunks::<LANES>().0.as_chunks::<2>().0 {
        for i in 0..2 {
            squares[i] = s.mul_add(s.load(&pair[i]), s.load(&pair[i]), squares[i]);
        }
    }
    s.sum(s.add(squares[0], squares[1]))
}

/// Sets `normed` to `values * weights / sqrt(mean(values²) + eps)`.
#[inline(always)]
pub fn rms_norm<S: Simd>(s: S, values: &[f32], weights: &[f32], eps: f32, normed: &mut [f32]) {
    let scale = 1.0 / (sum_of_squares(s, values) / values.len() as f32 + eps).sqrt();
    for ((normed, value), weight) in normed.iter_mut().zip(values).zip(weights) {
        *normed = value * scale * weight;
    }
}

/// Sets `normed` to `(values - mean) * weights / sqrt(variance + eps) + biases`.
#[inline(always)]
pub fn layer_norm<S: Simd>(s: S, values: &[f32], [weights, biases]: [&[f32]; 2], eps: f32, normed: &mut [f32]) {
    let mut sums = s.float(0.0);
    for values in values.as_chunks().0 {
        sums = s.add(sums, s.load(values));
    }
    let mean = s.sum(sums) / values.len() as f32;
    for (normed, value) in normed.iter_mut().zip(values) {
        *normed = value - mean;
    }
    let scale = 1.0 / (sum_of_squares(s, normed) / values.len() as f32 + eps).sqrt();
    for ((normed, weight), bias) in normed.iter_mut().zip(weights).zip(biases) {
        *normed = *normed * scale * weight + bias;
    }
}

/// `numerator * sigmoid(x)`
#[inline(always)]
pub fn times_sigmoid<S: Simd>(s: S, numerator: S::Float, x: S::Float) -> S::Float {
    s.div(numerator, s.add(s.float(1.0), s.exp(s.mul(x, s.float(-1.0)))))
}

/// `silu(gate) * up`
#[inline(always)]
pub fn swiglu<S: Simd>(s: S, gate: &Floats, up: &Floats) -> Floats {
    s.to_array(s.mul(times_sigmoid(s, s.load(gate), s.load(gate)), s.load(up)))
}

/// The logistic function.
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

/// Turns each pair `(i, i + rotation.len())` by its `[cos, sin]`.
#[inline(always)]
pub fn rotate_halves(head: &mut [f32], rotation: &[[f32; 2]]) {
    let (first, second) = head.split_at_mut(rotation.len());
    for ((a, b), [cos, sin]) in first.iter_mut().zip(second).zip(rotation) {
        (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
    }
}

/// Turns each pair `(2 i, 2 i + 1)` by its `[cos, sin]`.
#[inline(always)]
pub fn rotate_adjacent(head: &mut [f32], rotation: &[[f32; 2]]) {
    for ([a, b], [cos, sin]) in head.as_chunks_mut().0.iter_mut().zip(rotation) {
        (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
    }
}
