//! Tiles of weights times rows of activations.
//!
//! A *tile* is 16 rows of a matrix, one to a lane, so a product needs no sum across lanes. It is stored as a run of
//! *blocks*, each covering the columns of one GGML block.

use bytemuck::Pod;

use super::inputs::Input;
use super::simd::{Floats, LANES, Line, Simd};

/// The most tiles in one call of [`Block::multiply`].
pub const STRIP_TILES: usize = 4;

/// Whether `rows` are so few that reading the weights must overlap with multiplying them.
pub fn are_few<S: Simd>(rows: usize) -> bool {
    rows <= 8 * S::STREAM_ROWS
}

/// Sixteen rows by `Input::COLS` columns of weights, in a form that multiplies.
pub trait Factor: Sized {
    /// The activations that it takes.
    type Input: Input;

    /// Whether it leaves registers for the sums to stay in from block to block.
    const SPARES_REGISTERS: bool = true;

    /// Adds the product of each input and each block to `sums`, and prefetches the memory that lies
    /// `ahead` bytes after each block.
    fn accumulate<S: Simd, const TILES: usize, const ROWS: usize>(
        s: S,
        blocks: [&Self; TILES],
        inputs: &[Self::Input; ROWS],
        sums: &mut impl Accumulators<S>,
        ahead: isize,
    );
}

/// A [`Factor`] that holds one of GGML's types without loss.
pub trait Block: Factor + Pod + Send + Sync {
    /// Sets one row from exactly its bytes in a file.
    fn put(&mut self, lane: usize, stored: &[u8]);

    /// Sets every row.
    #[inline(always)]
    fn put_all(&mut self, rows: &[&[u8]; LANES]) {
        rows.iter().enumerate().for_each(|(lane, stored)| self.put(lane, stored));
    }

    /// The weights of one row.
    fn values(&self, lane: usize, values: &mut [f32]);

    /// Adds the product of a strip of at most [`STRIP_TILES`] tiles and `rows` to `sums`.
    fn multiply<S: Simd>(s: S, tiles: Tiles<'_, Self>, rows: Rows<'_, Self::Input>, sums: Sums<'_>) {
        if are_few::<S>(rows.count) {
            return stream(s, tiles, rows, sums);
        }
        // Every row passes over a slice of the strip that stays in the first-level cache.
        let slice = (16 << 10) / (STRIP_TILES * size_of::<Self>());
        for first in (0..tiles.depth).step_by(slice) {
            let tiles = Tiles { blocks: &tiles.blocks[first..], depth: slice.min(tiles.depth - first), ..tiles };
            multiply(s, tiles, rows.skip_blocks(first), Sums { vectors: sums.vectors, ..sums });
        }
    }
}

/// Tiles, in pairs unless they are [streamed](stream): block `b` of tile `t` is `blocks[t * stride + b]`.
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

/// Sums, in memory or in registers.
pub trait Accumulators<S: Simd> {
    /// Adds `a * b` to the sum of a row and a tile.
    fn add_product(&mut self, s: S, row: usize, tile: usize, a: S::Float, b: S::Float);
}

impl<S: Simd> Accumulators<S> for Sums<'_> {
    #[inline(always)]
    fn add_product(&mut self, s: S, row: usize, tile: usize, a: S::Float, b: S::Float) {
        let sum = &mut self.vectors[row * self.stride + tile];
        *sum = s.to_array(s.mul_add(a, b, s.load(sum)));
    }
}

impl<S: Simd, const TILES: usize, const ROWS: usize> Accumulators<S> for [[S::Float; TILES]; ROWS] {
    #[inline(always)]
    fn add_product(&mut self, s: S, row: usize, tile: usize, a: S::Float, b: S::Float) {
        self[row][tile] = s.mul_add(a, b, self[row][tile]);
    }
}

/// Adds the product of every tile and every row to `sums`, for tiles that are in a cache.
pub fn multiply<S: Simd, B: Factor>(s: S, tiles: Tiles<'_, B>, rows: Rows<'_, B::Input>, sums: Sums<'_>) {
    in_groups::<S, B, false>(s, tiles, rows, sums);
}

/// The same for few rows, reading the tiles from main memory. Processors read one ascending stream fastest.
pub fn stream<S: Simd, B: Factor>(s: S, tiles: Tiles<'_, B>, rows: Rows<'_, B::Input>, sums: Sums<'_>) {
    if rows.count <= S::STREAM_ROWS {
        return in_groups::<S, B, true>(s, tiles, rows, sums);
    }
    // Groups of rows take turns on short slices, so that memory is never long idle.
    let slice = (4usize << 10).div_ceil(size_of::<B>());
    for tile in 0..tiles.count {
        for first in (0..tiles.depth).step_by(slice) {
            let (blocks, depth) = (&tiles.blocks[tile * tiles.stride + first..], slice.min(tiles.depth - first));
            let sums = Sums { vectors: &mut sums.vectors[tile..], ..sums };
            in_groups::<S, B, true>(s, Tiles { blocks, count: 1, depth, ..tiles }, rows.skip_blocks(first), sums);
        }
    }
}

/// Divides the rows into groups that fit the registers, and differ in size by one at most.
fn in_groups<S: Simd, B: Factor, const STREAM: bool>(
    s: S,
    tiles: Tiles<'_, B>,
    rows: Rows<'_, B::Input>,
    sums: Sums<'_>,
) {
    let groups = rows.count.div_ceil(if STREAM { S::STREAM_ROWS } else { S::ROWS });
    let (size, larger) = (rows.count / groups, rows.count % groups);
    let split = larger * (size + 1);
    for (first, count, size) in [(0, split, size + 1), (split, rows.count - split, size)] {
        let rows = Rows { blocks: &rows.blocks[first..], count, ..rows };
        let sums = Sums { vectors: &mut sums.vectors[first * sums.stride..], ..sums };
        macro_rules! by_size {
            ($($size:literal)*) => {$(
                if const { $size <= if STREAM { S::STREAM_ROWS } else { S::ROWS } } && size == $size && count > 0 {
                    if const { S::TILES == 2 && !STREAM } {
                        multiply_groups::<S, B, 2, $size>(s, tiles, rows, sums);
                    } else {
                        multiply_groups::<S, B, 1, $size>(s, tiles, rows, sums);
                    }
                    continue;
                }
            )*};
        }
        by_size!(1 2 3 4 5 6 7 8);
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
                    let tiles = Tiles { blocks: &tiles.blocks[tile * tiles.stride..], ..tiles };
                    let rows = Rows { blocks: &rows.blocks[row..], ..rows };
                    let vectors = &mut vectors[row * stride + tile..];
                    if const { !B::SPARES_REGISTERS } {
                        multiply_group::<S, B, TILES, ROWS>(s, tiles, rows, &mut Sums { vectors, stride });
                        continue;
                    }
                    let mut sums = [[s.float(0.0); TILES]; ROWS];
                    for r in 0..ROWS {
                        for t in 0..TILES {
                            sums[r][t] = s.load(&vectors[r * stride..][..TILES][t]);
                        }
                    }
                    multiply_group::<S, B, TILES, ROWS>(s, tiles, rows, &mut sums);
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

/// The first `TILES` tiles by the first `ROWS` rows.
#[inline(always)]
fn multiply_group<S: Simd, B: Factor, const TILES: usize, const ROWS: usize>(
    s: S,
    tiles: Tiles<'_, B>,
    rows: Rows<'_, B::Input>,
    sums: &mut impl Accumulators<S>,
) {
    for block in 0..tiles.depth {
        let mut blocks = [&tiles.blocks[block]; TILES];
        for t in 1..TILES {
            blocks[t] = &tiles.blocks[t * tiles.stride + block];
        }
        let inputs = &rows.blocks[block * rows.stride..][..ROWS].as_chunks().0[0];
        B::accumulate::<S, TILES, ROWS>(s, blocks, inputs, sums, tiles.ahead);
    }
}

/// Prefetches from the memory `ahead` bytes after `block`: of its `PARTS` parts, that of `part` which is due at `step`
/// of `STEPS`. Prefetches that come in bursts are dropped, so kernels spread them among their loads.
#[inline(always)]
pub fn prefetch<S: Simd, B, const PARTS: usize, const STEPS: usize>(
    s: S,
    block: &B,
    ahead: isize,
    part: usize,
    step: usize,
) {
    let bytes = size_of::<B>() / PARTS;
    let lines = bytes.div_ceil(size_of::<Line>());
    let start = std::ptr::from_ref(block).cast::<Line>().wrapping_byte_offset(ahead).wrapping_byte_add(part * bytes);
    for line in step * lines / STEPS..(step + 1) * lines / STEPS {
        s.prefetch(start.wrapping_add(line).cast());
    }
}
