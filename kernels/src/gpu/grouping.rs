//! How the rows of a step are grouped by expert, on the device.

use std::ops::RangeInclusive;

use crate::Experts;

/// The groups of one layer of experts in one bucket.
///
/// Each row is copied to one *place* for each expert that it chose. The places of an expert lie together, in the order
/// of their rows, and are padded to whole *tiles*. So a product can take a tile as it takes any rows, with that expert's
/// weights. It is launched for the most tiles that any choices can fill, and skips the empty ones.
///
/// The kernels keep their books in these words, in which every section begins on a multiple of four:
///
/// | At | Words |
/// |---|---|
/// | 0 | for each row, the logit of each expert, that of the shared one, and the RMS norm's factor |
/// | [`choices_at`](Self::choices_at) | for each row and choice, the best first, `[expert, weight]` |
/// | [`places_at`](Self::places_at) | for each row and choice, its place |
/// | [`tiles_at`](Self::tiles_at) | for each tile, `[expert, rows]`, which are zero in an empty one |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grouping {
    /// The places in a tile: a power of two.
    pub tile_rows: usize,
    /// The most tiles.
    pub tiles: usize,
    logits: usize,
    choices: usize,
}

impl Grouping {
    /// The most places in a tile.
    pub const MAX_TILE_ROWS: usize = 32;

    /// For a bucket of `rows`, on kernels whose tiles can have any power of two in `sizes`. A tile has room for twice
    /// an expert's even share, so that most experts are read once.
    pub fn new(rows: usize, &Experts { count, used, .. }: &Experts, sizes: RangeInclusive<usize>) -> Self {
        let choices = rows * used;
        let wanted = (2 * choices).div_ceil(count).max(2).min(rows).next_power_of_two();
        let tile_rows = wanted.clamp(*sizes.start(), *sizes.end());
        let tiles = (choices + count.min(choices) * (tile_rows - 1)) / tile_rows;
        Self { tile_rows, tiles, logits: rows * (count + 2), choices }
    }

    /// A bound on the [`places`](Self::places) of any bucket of up to `rows`.
    pub fn max_places(rows: usize, experts: &Experts) -> usize {
        rows * experts.used + experts.count * (Self::MAX_TILE_ROWS - 1)
    }

    /// A bound on the words of any bucket of up to `rows`. Tiles of one place are the most numerous.
    pub fn max_words(rows: usize, experts: &Experts) -> usize {
        let finest = Self::new(rows, experts, 1..=1);
        finest.tiles_at() + 2 * finest.tiles
    }

    /// The places in all tiles.
    pub fn places(&self) -> usize {
        self.tiles * self.tile_rows
    }

    /// Where the choices begin.
    pub fn choices_at(&self) -> usize {
        self.logits.next_multiple_of(4)
    }

    /// Where the places begin.
    pub fn places_at(&self) -> usize {
        self.choices_at() + (2 * self.choices).next_multiple_of(4)
    }

    /// Where the tiles begin.
    pub fn tiles_at(&self) -> usize {
        self.places_at() + self.choices.next_multiple_of(4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MAX_ROWS, RopePairs, TensorType::F16, check::Sample};

    #[test]
    fn any_choices_fit_the_tiles_and_any_tiles_the_memory() {
        let mut rng = fastrand::Rng::with_seed(1);
        for [used, count] in [[1, 1], [2, 5], [8, 256], [16, 1024]] {
            let sample = Sample::new(F16, 32, 32, [1, 1, 32], RopePairs::Halves).unwrap();
            let graph = sample.experts(F16, F16, [used, count], false).unwrap().graph;
            let experts = graph.layers[0].experts().unwrap();
            for (rows, least) in [1, 3, 16, 64, MAX_ROWS].into_iter().flat_map(|rows| [1, 8, 32].map(|n| (rows, n))) {
                let grouping = Grouping::new(rows, experts, least..=Grouping::MAX_TILE_ROWS);
                assert!(grouping.places() <= Grouping::max_places(MAX_ROWS, experts));
                assert!(grouping.tiles_at() + 2 * grouping.tiles <= Grouping::max_words(MAX_ROWS, experts));
                for popular in [used, count.div_ceil(2), count] {
                    let mut chosen = vec![0usize; count];
                    (0..rows).flat_map(|_| rng.choose_multiple(0..popular, used)).for_each(|it| chosen[it] += 1);
                    let tiles: usize = chosen.iter().map(|rows| rows.div_ceil(grouping.tile_rows)).sum();
                    assert!(tiles <= grouping.tiles, "{tiles} tiles in {grouping:?}");
                }
            }
        }
    }
}
