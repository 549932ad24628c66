//! Rotary position embedding (RoPE).

/// Which two values of a head turn together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RopePairs {
    /// Pair `i` is `(i, i + width / 2)`.
    Halves,
    /// Pair `i` is `(2 i, 2 i + 1)`.
    Adjacent,
}

/// Rotary position embedding. It turns the first [`width`](Self::width) values of a head, and leaves any others alone.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// Which values pair up.
    pub pairs: RopePairs,
    /// Radians a position, for each pair.
    pub frequencies: Vec<f64>,
    /// A factor on every cosine and sine: 1, except under YaRN.
    pub gain: f32,
}

/// Where a row stands, as RoPE sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// That of a token, or that at which a picture begins.
    pub position: usize,
    /// The row and the column in a picture.
    pub cell: [usize; 2],
    /// So many of the pairs 1, 4, 7… turn further by the row, and so many of 2, 5, 8… by the column.
    pub sections: [usize; 2],
}

impl From<usize> for Place {
    fn from(position: usize) -> Self {
        Self { position, cell: [0; 2], sections: [0; 2] }
    }
}

impl Rope {
    /// The unscaled embedding with the given base.
    pub fn new(pairs: RopePairs, width: usize, base: f64) -> Self {
        let frequencies = (0..width / 2).map(|i| base.powf(-2.0 * i as f64 / width as f64)).collect();
        Self { pairs, frequencies, gain: 1.0 }
    }

    /// The values that it turns.
    pub fn width(&self) -> usize {
        2 * self.frequencies.len()
    }

    /// `[cos, sin]` of each pair at a place, with the gain. `(a, b)` becomes `(a cos - b sin, a sin + b cos)`.
    pub fn rotation(&self, Place { position, cell, sections }: Place) -> impl Iterator<Item = [f32; 2]> {
        self.frequencies.iter().enumerate().map(move |(pair, frequency)| {
            let axis = (pair % 3).checked_sub(1).filter(|&axis| pair / 3 < sections[axis]);
            let (sin, cos) = (frequency * (position + axis.map_or(0, |axis| cell[axis])) as f64).sin_cos();
            [cos as f32 * self.gain, sin as f32 * self.gain]
        })
    }
}
