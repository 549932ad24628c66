//! Tiles of weights times rows of activations.
//!
//! A *tile* is 16 rows of a matrix, one to a lane, so a product needs no sum across lanes. It is stored as a run of
//! *blocks*, each covering the columns of one GGML block.

use bytemuck::Pod;

use super::inputs::Input;
use super::simd::{Floats, Simd};

/// The most tiles in one call of [`Block::multiply`].
pub const STRIP_TILES: usize = 4;

/// Sixteen rows by `Input::COLS` columns of weights, in a form that multiplies.
pub trait Factor: Sized {
    /// The activations that it takes.
    type Input: Input;

    /// Adds the product of each block and each input to `sums[input][block]`, and prefetches the memory that lies
    /// `ahead` bytes after each block.
    fn accumulate<S: Simd, const TILES: usize, const ROWS: usize>(
        s: S,
        blocks: [&Self; TILES],
        inputs: &[Self::Input; ROWS],
        sums: &mut [[S::Float; TILES]; ROWS],
        ahead: isize,
    );
}

/// A [`Factor`] that holds one of GGML's types without loss.
pub trait Block: Factor + Pod + Send + Sync {
    /// Sets one row from its bytes in a file.
    fn put(&mut self, lane: usize, stored: &[u8]);

    /// The weights of one row.
    fn values<S: Simd>(&self, s: S, lane: usize, values: &mut [f32]);

    /// [`multiply`] on a strip of at most [`STRIP_TILES`] tiles, in the order that suits the number of rows.
    fn multiply<S: Simd>(s: S, tiles: Tiles<'_, Self>, rows: Rows<'_, Self::Input>, sums: Sums<'_>) {
        if rows.count <= 2 * S::ROWS {
            return multiply(s, tiles, rows, sums);
        }
        // Every row passes over a slice of the strip that stays in the first-level cache.
        let slice = (16 << 10) / (STRIP_TILES * size_of::<Self>());
        for first in (0..tiles.depth).step_by(slice) {
            let tiles = Tiles { blocks: &tiles.blocks[first..], depth: slice.min(tiles.depth - first), ..tiles };
            multiply(s, tiles, rows.skip_blocks(first), Sums { vectors: sums.vectors, ..sums });
        }
    }
}

/// An even number of tiles: block `b` of tile `t` is `blocks[t * stride + b]`.
pub struct Tiles<'a, B> {
    pub blocks: &'a [B],
    pub count: usize,
    /// The blocks of each tile to multiply.
    pub depth: usize,
    pub stride: usize,
    /// How many bytes after a block lies one that will be wanted soon.
    pub ahead: isize,
}

impl<B> Clone for Tiles<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B> Copy for Tiles<'_, B> {}

/// Rows of activations: block `b` of row `r` is `blocks[b * stride + r]`.
#[derive(Clone, Copy)]
pub struct Rows<'a, I> {
    pub blocks: &'a [I],
    pub count: usize,
    pub stride: usize,
}

impl<I> Rows<'_, I> {
    /// The same rows without their first `blocks` blocks.
    pub fn skip_blocks(self, blocks: usize) -> Self {
        Self { blocks: &self.blocks[blocks * self.stride..], ..self }
    }
}

/// Where products add up: that of row `r` and tile `t` in `vectors[r * stride + t]`.
pub struct Sums<'a> {
    pub vectors: &'a mut [Floats],
    pub stride: usize,
}

/// Adds the product of every tile and every row to `sums`, block by block in order.
pub fn multiply<S: Simd, B: Factor>(s: S, tiles: Tiles<'_, B>, rows: Rows<'_, B::Input>, sums: Sums<'_>) {
    // Groups of rows differ in size by one at most: 8 rows go as 4 and 4, not as 6 and 2.
    let groups = rows.count.div_ceil(S::ROWS);
    let (size, larger) = (rows.count / groups, rows.count % groups);
    let split = larger * (size + 1);
    for (first, count, size) in [(0, split, size + 1), (split, rows.count - split, size)] {
        let rows = Rows { blocks: &rows.blocks[first..], count, ..rows };
        let sums = Sums { vectors: &mut sums.vectors[first * sums.stride..], ..sums };
        macro_rules! by_size {
            ($($size:literal)*) => {$(
                if const { $size <= S::ROWS } && size == $size && count > 0 {
                    if const { S::TILES == 2 } {
                        multiply_groups::<S, B, 2, $size>(s, tiles, rows, sums);
                    } else {
                        multiply_groups::<S, B, 1, $size>(s, tiles, rows, sums);
                    }
                    continue;
                }
            )*};
        }
        by_size!(1 2 3 4 5 6);
    }
}

/// Works through `TILES` tiles by `ROWS` rows at a time.
#[inline(never)]
fn multiply_groups<S: Simd, B: Factor, const TILES: usize, const ROWS: usize>(
    s: S,
    tiles: Tiles<'_, B>,
    rows: Rows<'_, B::Input>,
    sums: Sums<'_>,
) {
    let Sums { vectors, stride } = sums;
    s.enter(
        #[inline(always)]
        move || {
            for group in 0..rows.count / ROWS {
                for tile in 0..tiles.count / TILES {
                    let (row, tile) = (group * ROWS, tile * TILES);
                    let vectors = &mut vectors[row * stride + tile..];
                    let mut sums = [[s.float(0.0); TILES]; ROWS];
                    for r in 0..ROWS {
                        for t in 0..TILES {
                            sums[r][t] = s.load(&vectors[r * stride..][..TILES][t]);
                        }
                    }
                    for block in 0..tiles.depth {
                        let mut blocks = [&tiles.blocks[tile * tiles.stride + block]; TILES];
                        for t in 1..TILES {
                            blocks[t] = &tiles.blocks[(tile + t) * tiles.stride + block];
                        }
                        let inputs = &rows.blocks[block * rows.stride + row..].as_chunks().0[0];
                        B::accumulate::<S, TILES, ROWS>(s, blocks, inputs, &mut sums, tiles.ahead);
                    }
                    for r in 0..ROWS {
                        for t in 0..TILES {
                            vectors[r * stride..][..TILES][t] = s.to_array(sums[r][t]);
                        }
                    }
                }
            }
        },
    );
}

/// Prefetches part `part` of `PARTS` of the memory that lies `ahead` bytes after `block`.
#[inline(always)]
pub fn prefetch<S: Simd, B, const PARTS: usize>(s: S, block: &B, ahead: isize, part: usize) {
    let bytes = size_of::<B>() / PARTS;
    let start = std::ptr::from_ref(block).cast::<u8>().wrapping_offset(ahead).wrapping_add(part * bytes);
    for line in 0..bytes.div_ceil(64) {
        s.prefetch(start.wrapping_add(line * 64));
    }
}
