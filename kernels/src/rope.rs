//! Rotary position embedding (RoPE).

/// Which two values of a head turn together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RopePairs {
    /// Pair `i` is `(i, i + head_dim / 2)`.
    Halves,
    /// Pair `i` is `(2 i, 2 i + 1)`.
    Adjacent,
}

/// Rotary position embedding.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// Which values pair up.
    pub pairs: RopePairs,
    /// Radians a position, for each of the `head_dim / 2` pairs.
    pub frequencies: Vec<f64>,
    /// A factor on every cosine and sine: 1, except under YaRN.
    pub gain: f32,
}

impl Rope {
    /// The unscaled embedding with the given base.
    pub fn new(pairs: RopePairs, head_dim: usize, base: f64) -> Self {
        let frequencies = (0..head_dim / 2).map(|i| base.powf(-2.0 * i as f64 / head_dim as f64)).collect();
        Self { pairs, frequencies, gain: 1.0 }
    }

    /// `[cos, sin]` of each pair at `position`, with the gain. `(a, b)` becomes `(a cos - b sin, a sin + b cos)`.
    pub fn rotation(&self, position: usize) -> impl Iterator<Item = [f32; 2]> {
        self.frequencies.iter().map(move |frequency| {
            let (sin, cos) = (frequency * position as f64).sin_cos();
            [cos as f32 * self.gain, sin as f32 * self.gain]
        })
    }
}
