//! Blocks of floats: F32, F16 and BF16 weights, and the keys and values of the cache.

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

use super::inputs::Float32;
use super::product::{Accumulators, Block, Factor, prefetch};
use super::simd::{LANES, Portable, Simd};

/// A stored float.
pub trait Element: Pod + Send + Sync {
    fn load<S: Simd>(s: S, column: &[Self; LANES]) -> S::Float;
}

impl Element for f32 {
    #[inline(always)]
    fn load<S: Simd>(s: S, column: &[Self; LANES]) -> S::Float {
        s.load(column)
    }
}

impl Element for f16 {
    #[inline(always)]
    fn load<S: Simd>(s: S, column: &[Self; LANES]) -> S::Float {
        s.load_f16(column)
    }
}

impl Element for bf16 {
    #[inline(always)]
    fn load<S: Simd>(s: S, column: &[Self; LANES]) -> S::Float {
        let mut line = [0; LANES];
        for lane in 0..LANES {
            line[lane] = u32::from(column[lane].to_bits()) << 16;
        }
        s.with_bits(s.load_int(&line))
    }
}

/// 32 columns of a tile.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Columns<E>(pub [[E; LANES]; 32]);

impl<E: Element> Factor for Columns<E> {
    type Input = Float32;

    #[inline(always)]
    fn accumulate<S: Simd, const TILES: usize, const ROWS: usize>(
        s: S,
        blocks: [&Self; TILES],
        inputs: &[Float32; ROWS],
        sums: &mut impl Accumulators<S>,
        ahead: isize,
    ) {
        for part in 0..8 {
            unroll!(step in [0, 1, 2, 3] {
                let column = part * 4 + step;
                let mut weights = [s.float(0.0); TILES];
                for t in 0..TILES {
                    prefetch::<S, Self, 8, 4>(s, blocks[t], ahead, part, step);
                    weights[t] = E::load(s, &blocks[t].0[column]);
                }
                for r in 0..ROWS {
                    let input = s.float(inputs[r][column]);
                    for t in 0..TILES {
                        sums.add_product(s, r, t, weights[t], input);
                    }
                }
            });
        }
    }
}

impl<E: Element> Block for Columns<E> {
    #[inline(always)]
    fn put(&mut self, lane: usize, stored: &[u8]) {
        for (column, bytes) in self.0.iter_mut().zip(stored.chunks_exact(size_of::<E>())) {
            column[lane] = bytemuck::pod_read_unaligned(bytes);
        }
    }

    fn values(&self, lane: usize, values: &mut [f32]) {
        let s = Portable;
        for (column, value) in self.0.iter().zip(values) {
            *value = E::load(s, column)[lane];
        }
    }
}
