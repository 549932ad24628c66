//! Attention of some queries to one KV head, as two products of tiles.
//!
//! Positions are taken in *segments* at fixed boundaries. Each gives a [`Partial`], and those merge in order, so it
//! makes no difference which thread takes which segment. A position that a query may not see gets a weight of
//! exactly zero, and the cache holds only finite values, so what lies there makes no difference either.

use bytemuck::{Pod, Zeroable, cast, cast_slice};

use super::cache::CacheForm;
use super::inputs::{Float32, Input};
use super::product::{Rows, Sums, Tiles, multiply};
use super::simd::{Floats, LANES, Line, Simd};

/// The positions in a page.
pub const PAGE: usize = 32;

/// The positions in a segment.
pub const SEGMENT: usize = 256;

/// The most queries that attend together.
pub const QUERIES: usize = 24;

/// The widest head.
pub const MAX_HEAD: usize = 256;

/// One query's attention to some positions, before division by the total weight.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Partial {
    /// The score that has weight 1.
    largest: f32,
    total: f32,
}

impl Partial {
    /// Attention to no position. Its values are zero.
    pub const EMPTY: Self = Self { largest: f32::NEG_INFINITY, total: 0.0 };

    /// Takes in the next segment.
    #[inline(always)]
    pub fn merge<S: Simd>(&mut self, s: S, values: &mut [Floats], next: Self, next_values: &[Floats]) {
        let largest = self.largest.max(next.largest);
        let (old, new) = (s.exp(s.float(self.largest - largest)), s.exp(s.float(next.largest - largest)));
        *self = Self { largest, total: self.total * s.to_array(old)[0] + next.total * s.to_array(new)[0] };
        for (values, next) in values.iter_mut().zip(next_values) {
            *values = s.to_array(s.mul_add(s.load(values), old, s.mul(s.load(next), new)));
        }
    }

    /// Turns the weighted sum of values into their weighted mean.
    #[inline(always)]
    pub fn finish(self, values: &mut [Floats]) {
        let inverse = 1.0 / self.total;
        for value in values.as_flattened_mut() {
            *value *= inverse;
        }
    }
}

/// The keys and values of one head of a sequence.
pub trait Pages {
    /// The keys and the values of a page. An index past the last page gives any page.
    fn page(&self, index: usize) -> [&[Line]; 2];
}

/// Some queries, and room for their attention to one segment.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Queries {
    /// These and `weights` hold the bits of a cache form's input.
    queries: [[Float32; QUERIES]; MAX_HEAD / 32],
    scores: [[Floats; SEGMENT / LANES]; QUERIES],
    weights: [[Float32; QUERIES]; SEGMENT / PAGE],
    values: [[Floats; MAX_HEAD / LANES]; QUERIES],
    partials: [Partial; QUERIES],
}

impl Queries {
    /// Sets a query, scaling it by `1 / sqrt(head_dim)`.
    #[inline(always)]
    pub fn set<S: Simd, F: CacheForm>(&mut self, s: S, index: usize, query: &[f32]) {
        let scale = s.float(1.0 / (query.len() as f32).sqrt());
        for (block, [low, high]) in self.queries.iter_mut().zip(query.as_chunks().0.as_chunks().0) {
            let scaled = [s.to_array(s.mul(s.load(low), scale)), s.to_array(s.mul(s.load(high), scale))];
            block[index] = cast(F::Input::encode(s, scaled.as_flattened()));
        }
    }

    /// What the last segment gave a query that sees into it.
    #[inline(always)]
    pub fn partial(&self, index: usize) -> (Partial, &[Floats]) {
        (self.partials[index], &self.values[index])
    }

    /// Attends to one segment. Query `i` sees the first `lengths[i]` positions of the sequence; lengths ascend, and
    /// the last reaches into the segment.
    #[inline(always)]
    pub fn attend<S: Simd, F: CacheForm>(
        &mut self,
        s: S,
        pages: &impl Pages,
        head_dim: usize,
        lengths: &[usize],
        segment: usize,
    ) {
        let (start, count) = (segment * SEGMENT, lengths.len());
        let used = (lengths[count - 1] - start).min(SEGMENT).div_ceil(PAGE);
        // The pages in the order of their use, keys and then values, and how far off the next but one is.
        let source = |turn: usize| pages.page(start / PAGE + turn % used + turn / (2 * used) * used)[turn / used % 2];
        let ahead =
            |turn: usize| (source(turn + 2).as_ptr().addr()).wrapping_sub(source(turn).as_ptr().addr()) as isize;

        for query in 0..count {
            self.scores[query][..2 * used].fill([0.0; LANES]);
            self.values[query][..head_dim / LANES].fill([0.0; LANES]);
        }
        for page in 0..used {
            let depth = head_dim / 32;
            let keys = Tiles {
                blocks: cast_slice::<_, F::Keys>(source(page)),
                count: 2,
                depth,
                stride: depth,
                ahead: ahead(page),
            };
            let queries = Rows { blocks: cast_slice(self.queries.as_flattened()), count, stride: QUERIES };
            let scores = Sums { vectors: &mut self.scores.as_flattened_mut()[2 * page..], stride: SEGMENT / LANES };
            multiply(s, keys, queries, scores);
        }
        for query in 0..count {
            self.weigh(s, query, lengths[query].saturating_sub(start), used);
        }
        for page in 0..used {
            let turn = used + page;
            let blocks = cast_slice::<_, F::Values>(source(turn));
            let values = Tiles { blocks, count: head_dim / LANES, depth: 1, stride: 1, ahead: ahead(turn) };
            for weights in &mut self.weights[page][..count] {
                F::weigh(s, blocks, weights);
            }
            let weights = Rows { blocks: cast_slice(&self.weights[page]), count, stride: QUERIES };
            multiply(s, values, weights, Sums { vectors: self.values.as_flattened_mut(), stride: MAX_HEAD / LANES });
        }
    }

    /// Turns a query's first `seen` scores into weights, and gives the rest of `pages` pages none.
    #[inline(always)]
    fn weigh<S: Simd>(&mut self, s: S, query: usize, seen: usize, pages: usize) {
        let scores = &mut self.scores[query][..2 * pages];
        scores.as_flattened_mut()[seen.min(pages * PAGE)..].fill(f32::NEG_INFINITY);
        let mut largest = s.float(f32::MIN);
        for scores in &*scores {
            largest = s.max(s.load(scores), largest);
        }
        let largest = s.largest(largest);
        let mut total = s.float(0.0);
        for (i, scores) in scores.iter().enumerate() {
            let weights = s.exp(s.add(s.load(scores), s.float(-largest)));
            self.weights[i / 2][query].as_chunks_mut().0[i % 2] = s.to_array(weights);
            total = s.add(total, weights);
        }
        self.partials[query] = Partial { largest, total: s.sum(total) };
    }
}
