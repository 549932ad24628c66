//! For many rows, a block is unpacked once into the first-level cache. The sums are those of the packed block.

use std::marker::PhantomData;

use super::super::inputs::Int256;
use super::super::planes::STEPS;
use super::super::product::{self, Rows, STRIP_TILES, Sums, Tiles, prefetch};
use super::super::simd::{Floats, LANES, Simd};
use super::{GROUPS, Parts, add_scaled, factor};

/// Every part of a `P`, as the bits of a vector. Under [`Simd::SQUARE_DOT`], each two steps are zipped.
#[repr(C, align(64))]
struct Expanded<P> {
    quants: [[Floats; STEPS]; GROUPS],
    scales: [[Floats; 2]; GROUPS],
    mins: [Floats; GROUPS],
    floats: [Floats; 2],
    of: PhantomData<P>,
}

impl<P: Parts> Expanded<P> {
    const ZERO: Self = Self {
        quants: [[[0.0; LANES]; STEPS]; GROUPS],
        scales: [[[0.0; LANES]; 2]; GROUPS],
        mins: [[0.0; LANES]; GROUPS],
        floats: [[0.0; LANES]; 2],
        of: PhantomData,
    };

    #[inline(always)]
    fn fill<S: Simd>(&mut self, s: S, block: &P, in_order: &P, ahead: isize) {
        for group in 0..GROUPS {
            unroll!(step in [0, 1, 2, 3, 4, 5, 6, 7] {
                prefetch::<S, P, GROUPS, STEPS>(s, in_order, ahead, group, step);
                self.quants[group][step] = s.to_array(s.with_bits(block.quants(s, group, step)));
            });
            if const { S::SQUARE_DOT } {
                for pair in self.quants[group].as_chunks_mut::<2>().0 {
                    let [first, second] = s.zip_steps([s.bits(s.load(&pair[0])), s.bits(s.load(&pair[1]))]);
                    *pair = [s.to_array(s.with_bits(first)), s.to_array(s.with_bits(second))];
                }
            }
            for half in 0..P::SCALES {
                self.scales[group][half] = s.to_array(s.with_bits(factor::<S, P>(s, block.scale(s, group, half))));
            }
        }
        for pair in 0..GROUPS * P::SCALES / 2 {
            self.mins[pair] = s.to_array(s.with_bits(block.mins(s, pair)));
        }
        let [d, minus_dmin] = block.floats(s);
        self.floats = [s.to_array(d), s.to_array(minus_dmin)];
    }
}

impl<P: Parts> Parts for Expanded<P> {
    const BITS: usize = P::BITS;
    const SCALES: usize = P::SCALES;
    const EXPANDED: bool = true;

    #[inline(always)]
    fn quants<S: Simd>(&self, s: S, group: usize, step: usize) -> S::Int {
        s.bits(s.load(&self.quants[group][step]))
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, s: S, group: usize, half: usize) -> S::Int {
        s.bits(s.load(&self.scales[group][half]))
    }

    #[inline(always)]
    fn mins<S: Simd>(&self, s: S, pair: usize) -> S::Int {
        s.bits(s.load(&self.mins[pair]))
    }

    #[inline(always)]
    fn floats<S: Simd>(&self, s: S) -> [S::Float; 2] {
        [s.load(&self.floats[0]), s.load(&self.floats[1])]
    }
}

/// [`scaled_dots`](super::scaled_dots) for expanded blocks whose steps are zipped. An odd row is paired with itself.
#[inline(always)]
pub fn square_dots<S: Simd, P: Parts, const TILES: usize, const ROWS: usize>(
    s: S,
    blocks: [&P; TILES],
    inputs: &[Int256; ROWS],
) -> [[S::Int; TILES]; ROWS] {
    let mut totals = [[s.int(0); TILES]; ROWS];
    for t in 0..TILES {
        for part in 0..GROUPS * P::SCALES {
            let (group, half) = (part / P::SCALES, part % P::SCALES);
            // Only the entry of each pair's first row is used.
            let mut partials = [[s.int(0); 2]; ROWS];
            unroll!(pair in [0, 1, 2, 3] {
                if 2 * pair < STEPS / P::SCALES {
                    let step = half * STEPS / P::SCALES + 2 * pair;
                    let steps = [blocks[t].quants(s, group, step), blocks[t].quants(s, group, step + 1)];
                    for r in (0..ROWS).step_by(2) {
                        let [a, b] = [&inputs[r].quants[group], &inputs[(r + 1).min(ROWS - 1)].quants[group]];
                        partials[r] = s.dot_square(partials[r], steps, [[a[step], a[step + 1]], [b[step], b[step + 1]]]);
                    }
                }
            });
            let scale = blocks[t].scale(s, group, half);
            for r in 0..ROWS {
                totals[r][t] = add_scaled::<S, P>(s, totals[r][t], s.unzip_rows(partials[r - r % 2])[r % 2], scale);
            }
        }
    }
    totals
}

/// [`product::multiply`] on a strip, one column of blocks at a time.
pub fn multiply<S: Simd, P: Parts>(s: S, tiles: Tiles<'_, P>, rows: Rows<'_, Int256>, sums: Sums<'_>) {
    let mut column = [Expanded::<P>::ZERO; STRIP_TILES];
    for block in 0..tiles.depth {
        s.enter(
            #[inline(always)]
            || {
                for tile in 0..tiles.count {
                    // What lies ahead of the strip is prefetched in its own order, as one stream.
                    let in_order = &tiles.blocks[block * tiles.count + tile];
                    column[tile].fill(s, &tiles.blocks[tile * tiles.stride + block], in_order, tiles.ahead);
                }
            },
        );
        let column = Tiles { blocks: &column, count: tiles.count, depth: 1, stride: 1, ahead: 0 };
        product::multiply(s, column, rows.skip_blocks(block), Sums { vectors: sums.vectors, ..sums });
    }
}
