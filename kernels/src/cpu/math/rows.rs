//! Operations along one row of activations, whose length is a multiple of 32.

use super::simd::{Floats, LANES, Simd};

/// Sets `normed` to `values * weights / sqrt(mean(values²) + eps)`.
#[inline(always)]
pub fn rms_norm<S: Simd>(s: S, values: &[f32], weights: &[f32], eps: f32, normed: &mut [f32]) {
    let mut squares = [s.float(0.0); 2];
    for pair in values.as_chunks::<LANES>().0.as_chunks::<2>().0 {
        for i in 0..2 {
            squares[i] = s.mul_add(s.load(&pair[i]), s.load(&pair[i]), squares[i]);
        }
    }
    let scale = 1.0 / (s.sum(s.add(squares[0], squares[1])) / values.len() as f32 + eps).sqrt();
    for ((normed, value), weight) in normed.iter_mut().zip(values).zip(weights) {
        *normed = value * scale * weight;
    }
}

/// `silu(gate) * up`
#[inline(always)]
pub fn swiglu<S: Simd>(s: S, gate: &Floats, up: &Floats) -> Floats {
    let gate = s.load(gate);
    let denominator = s.add(s.float(1.0), s.exp(s.mul(gate, s.float(-1.0))));
    s.to_array(s.mul(s.div(gate, denominator), s.load(up)))
}

/// Turns each pair `(i, i + len / 2)` by its `[cos, sin]`.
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
