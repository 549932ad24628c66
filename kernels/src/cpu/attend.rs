//! The attention operation: keys and values into the cache, then queries over it, shared out by KV head.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::buffer::{MappedBuffer, SharedSlice, piece};
use super::encoded::Norm;
use super::kv::{HeadLayout, KvCache, LayerLayout};
use super::math::attention::{MAX_HEAD, PAGE, Partial, QUERIES, Queries, SEGMENT};
use super::math::cache::{self, Bytes, Halves};
use super::math::rows::{rms_norm, rotate_adjacent, rotate_halves};
use super::math::{Floats, LANES, Simd};
use super::pool::ThreadPool;
use crate::{KvType, MAX_ROWS, Result, Rope, RopePairs, Step};

/// The most results of single segments that wait to be merged, at a kilobyte each.
const MAX_PARTIALS: usize = 1 << 15;

/// What a row of a step is.
#[derive(Clone, Copy)]
struct RowPosition {
    run: usize,
    position: usize,
}

/// Queries of one run that attend together. They are numbered by row, and then by head among those of a KV head.
struct QueryGroup {
    run: usize,
    queries: Range<usize>,
    /// The segments that its last query sees.
    segments: usize,
}

/// What is done to a query or a key before it is used.
#[derive(Clone, Copy)]
pub struct Preparation<'a> {
    pub norm: Option<Norm<'a>>,
    pub rotates: bool,
}

/// The places and rotations of a step's rows.
struct RowPositions {
    rope: Rope,
    rows: Vec<RowPosition>,
    /// For each row, `[cos, sin]` of each pair.
    rotations: Vec<[f32; 2]>,
}

impl RowPositions {
    /// Normalizes and rotates a query or key of `row`.
    #[inline(always)]
    fn prepare<'a, S: Simd>(
        &self,
        s: S,
        row: usize,
        head: &[f32],
        Preparation { norm, rotates }: Preparation<'_>,
        room: &'a mut [f32],
    ) -> &'a [f32] {
        let (prepared, pairs) = (&mut room[..head.len()], self.rope.frequencies.len());
        match norm {
            Some(Norm { weights, eps }) => rms_norm(s, head, weights, eps, prepared),
            None => prepared.copy_from_slice(head),
        }
        match self.rope.pairs {
            _ if !rotates => {}
            RopePairs::Halves => rotate_halves(prepared, &self.rotations[row * pairs..][..pairs]),
            RopePairs::Adjacent => rotate_adjacent(prepared, &self.rotations[row * pairs..][..pairs]),
        }
        prepared
    }
}

pub struct Attender<S> {
    s: S,
    pub cache: KvCache,
    positions: RowPositions,
    /// The rows of the step that each page receives.
    pages: Vec<Range<usize>>,
    /// The rows that have queries, as rows of the step.
    query_rows: Vec<usize>,
    groups: Vec<QueryGroup>,
    /// The query heads to a KV head that `groups` were made for, unless they are out of date.
    sharing: Option<usize>,
    /// The result of each segment, when segments are shared out too.
    partials: Vec<(Partial, [Floats; MAX_HEAD / LANES])>,
    scratch: Vec<MappedBuffer<Queries>>,
}

impl<S: Simd> Attender<S> {
    pub fn new(s: S, block_bytes: usize, rope: Rope, threads: usize) -> Result<Self> {
        let rotations = Vec::with_capacity(MAX_ROWS * rope.frequencies.len());
        Ok(Self {
            s,
            cache: KvCache::new(block_bytes),
            positions: RowPositions { rope, rows: Vec::new(), rotations },
            pages: Vec::new(),
            query_rows: Vec::new(),
            groups: Vec::new(),
            sharing: None,
            partials: Vec::new(),
            scratch: (0..threads).map(|_| MappedBuffer::new(1)).collect::<Result<_>>()?,
        })
    }

    /// Prepares for a step in which every row has queries.
    pub fn begin(&mut self, step: &Step) {
        let RowPositions { rope, rows, rotations, .. } = &mut self.positions;
        rows.clear();
        rotations.clear();
        self.pages.clear();
        for (index, run) in step.runs().iter().enumerate() {
            rotations.extend(step.places(run).flat_map(|place| rope.rotation(place)));
            for (row, position) in run.rows.clone().zip(run.start..) {
                rows.push(RowPosition { run: index, position });
                if row == run.rows.start || position.is_multiple_of(PAGE) {
                    self.pages.push(row..run.rows.end.min(row + PAGE - position % PAGE));
                }
            }
        }
        self.set_query_rows(0..step.tokens().len());
    }

    /// From now on only these rows of the step have queries, which lie one after another.
    pub fn set_query_rows(&mut self, rows: impl Iterator<Item = usize>) {
        self.query_rows.clear();
        self.query_rows.extend(rows);
        self.sharing = None;
    }

    fn make_groups(&mut self, sharing: usize) {
        if self.sharing.replace(sharing) == Some(sharing) {
            return;
        }
        let (places, mut first) = (&self.positions.rows, 0);
        self.groups.clear();
        for rows in self.query_rows.chunk_by(|&a, &b| places[a].run == places[b].run) {
            let count = rows.len() * sharing;
            for queries in (0..count.div_ceil(QUERIES)).map(|index| piece(index, QUERIES, count)) {
                let RowPosition { run, position } = places[rows[(queries.end - 1) / sharing]];
                let queries = first + queries.start..first + queries.end;
                self.groups.push(QueryGroup { run, queries, segments: position / SEGMENT + 1 });
            }
            first += count;
        }
    }

    /// Writes every row's keys and values into the cache.
    pub fn store(
        &mut self,
        pool: &mut ThreadPool,
        step: &Step,
        layer: LayerLayout,
        [keys, values]: [&[f32]; 2],
        preparation: Preparation<'_>,
    ) {
        let Self { s, cache, positions, pages, scratch, .. } = self;
        let (s, heads, blocks) = (*s, layer.heads, cache.divide());
        pool.run(scratch, heads.kv * pages.len(), |_, task| {
            let (head, rows) = (task / pages.len(), pages[task % pages.len()].clone());
            let (RowPosition { run, position }, place) = (positions.rows[rows.start], HeadLayout::new(layer, head));
            let (block, _) = step.slot(&step.runs()[run], position);
            // SAFETY: each task has one head of one page, and no two runs write the same block.
            let [key_page, value_page] = unsafe { blocks.page(block, place, position / PAGE) };
            s.enter(
                #[inline(always)]
                || {
                    let mut room = [0.0; MAX_HEAD];
                    for (row, slot) in rows.zip(position % PAGE..) {
                        let range = piece(row * heads.kv + head, heads.width, usize::MAX);
                        let key = positions.prepare(s, row, &keys[range.clone()], preparation, &mut room);
                        let page = [&mut *key_page, &mut *value_page];
                        match layer.kind {
                            KvType::F16 => cache::store::<S, Halves>(s, page, slot, key, &values[range]),
                            KvType::Q8 => cache::store::<S, Bytes>(s, page, slot, key, &values[range]),
                        }
                    }
                },
            );
        });
    }

    /// Sets `out` to the attention of `queries`.
    pub fn attend(
        &mut self,
        pool: &mut ThreadPool,
        step: &Step,
        layer: LayerLayout,
        queries: &[f32],
        preparation: Preparation<'_>,
        out: &mut [f32],
    ) {
        self.make_groups(layer.heads.group());
        let Self { s, cache, positions, query_rows, groups, partials, scratch, .. } = self;
        let work = AttentionTasks { s: *s, cache, positions, query_rows, step, layer, queries, preparation };
        let (kv_heads, out) = (layer.heads.kv, SharedSlice::new(cast_slice_mut(out)));
        let whole_tasks = kv_heads * groups.len();
        let segments = groups.iter().map(|group| group.segments).max().unwrap_or(0);
        let widest = groups.iter().map(|group| group.queries.len()).max().unwrap_or(0);
        let task_at = |task: usize| (task / groups.len(), &groups[task % groups.len()]);

        let balanced = segments == 1 || pool.threads() == 1 || whole_tasks >= 8 * pool.threads();
        // Both ways give the same bits, so a lack of memory for the second costs only speed.
        let count = whole_tasks * segments * widest;
        if balanced || count > MAX_PARTIALS || partials.try_reserve(count.saturating_sub(partials.len())).is_err() {
            return pool.run(scratch, whole_tasks, |scratch, task| {
                let (head, group) = task_at(task);
                let (scratch, mut merged) = (&mut scratch[0], [Partial::EMPTY; QUERIES]);
                work.set_queries(scratch, head, group);
                for segment in 0..group.segments {
                    work.attend(scratch, head, group, segment);
                    // SAFETY: each task has one head of one group.
                    unsafe { work.merge(head, group, segment, &mut merged, &out, |query| scratch.partial(query)) };
                }
            });
        }

        // Too few heads to keep every thread busy: share out their segments, and merge afterwards.
        partials.resize(count, (Partial::EMPTY, [[0.0; LANES]; MAX_HEAD / LANES]));
        let (results, vectors) = (SharedSlice::new(partials), layer.heads.width / LANES);
        pool.run(scratch, whole_tasks * segments, |scratch, task| {
            let ((head, group), segment, scratch) = (task_at(task / segments), task % segments, &mut scratch[0]);
            if segment < group.segments {
                work.set_queries(scratch, head, group);
                work.attend(scratch, head, group, segment);
                // SAFETY: each task has results of its own.
                let results = unsafe { results.part(task * widest, group.queries.len()) };
                for (query, result) in results.iter_mut().enumerate() {
                    let (partial, values) = scratch.partial(query);
                    result.0 = partial;
                    result.1[..vectors].copy_from_slice(&values[..vectors]);
                }
            }
        });
        pool.run(scratch, whole_tasks, |_, task| {
            let ((head, group), mut merged) = (task_at(task), [Partial::EMPTY; QUERIES]);
            for segment in 0..group.segments {
                let results = &partials[(task * segments + segment) * widest..];
                // SAFETY: each task has one head of one group.
                unsafe { work.merge(head, group, segment, &mut merged, &out, |i| (results[i].0, &results[i].1[..])) };
            }
        });
    }
}

/// What the tasks of one attention operation read.
struct AttentionTasks<'a, S> {
    s: S,
    cache: &'a KvCache,
    positions: &'a RowPositions,
    query_rows: &'a [usize],
    step: &'a Step,
    layer: LayerLayout,
    queries: &'a [f32],
    preparation: Preparation<'a>,
}

impl<S: Simd> AttentionTasks<'_, S> {
    /// A query's row in the step, and its index among all heads of all rows that ask.
    #[inline(always)]
    fn locate(&self, kv_head: usize, query: usize) -> (usize, usize) {
        let (heads, sharing) = (self.layer.heads.queries, self.layer.heads.group());
        (self.query_rows[query / sharing], query / sharing * heads + kv_head * sharing + query % sharing)
    }

    fn set_queries(&self, scratch: &mut Queries, kv_head: usize, group: &QueryGroup) {
        self.s.enter(
            #[inline(always)]
            || {
                let (head_dim, mut room) = (self.layer.heads.width, [0.0; MAX_HEAD]);
                for (i, query) in group.queries.clone().enumerate() {
                    let (row, index) = self.locate(kv_head, query);
                    let query = &self.queries[index * head_dim..][..head_dim];
                    let query = self.positions.prepare(self.s, row, query, self.preparation, &mut room);
                    match self.layer.kind {
                        KvType::F16 => scratch.set::<S, Halves>(self.s, i, query),
                        KvType::Q8 => scratch.set::<S, Bytes>(self.s, i, query),
                    }
                }
            },
        );
    }

    fn attend(&self, scratch: &mut Queries, kv_head: usize, group: &QueryGroup, segment: usize) {
        let rows = &self.positions.rows;
        let table = self.step.table(&self.step.runs()[group.run]);
        let pages = self.cache.head(table, HeadLayout::new(self.layer, kv_head));
        let mut lengths = [0; QUERIES];
        for (length, query) in lengths.iter_mut().zip(group.queries.clone()) {
            *length = rows[self.locate(kv_head, query).0].position + 1;
        }
        let lengths = &lengths[..group.queries.len()];
        self.s.enter(
            #[inline(always)]
            || match self.layer.kind {
                KvType::F16 => scratch.attend::<S, Halves>(self.s, &pages, self.layer.heads.width, lengths, segment),
                KvType::Q8 => scratch.attend::<S, Bytes>(self.s, &pages, self.layer.heads.width, lengths, segment),
            },
        );
    }

    /// Merges each query's result for `segment` into `merged` and `out`, and finishes those for which it is the last.
    ///
    /// # Safety
    /// No other thread may be merging the same head of the same group.
    unsafe fn merge<'a>(
        &self,
        kv_head: usize,
        group: &QueryGroup,
        segment: usize,
        merged: &mut [Partial; QUERIES],
        out: &SharedSlice<'_, Floats>,
        result: impl Fn(usize) -> (Partial, &'a [Floats]),
    ) {
        self.s.enter(
            #[inline(always)]
            || {
                let vectors = self.layer.heads.width / LANES;
                for (i, query) in group.queries.clone().enumerate() {
                    let (row, index) = self.locate(kv_head, query);
                    let last = self.positions.rows[row].position / SEGMENT;
                    // SAFETY: the query belongs to the caller's head and group.
                    let out = unsafe { out.part(index * vectors, vectors) };
                    if segment == 0 {
                        out.fill([0.0; LANES]);
                    }
                    if segment <= last {
                        let (partial, values) = result(i);
                        merged[i].merge(self.s, out, partial, values);
                    }
                    if segment == last {
                        merged[i].finish(out);
                    }
                }
            },
        );
    }
}
