//! Attention among all patches of a picture. Heads are padded with zeros to a multiple of 32.

use crate::cpu::buffer::{MappedBuffer, SharedSlice, piece};
use crate::cpu::math::attention::{MAX_HEAD, PAGE, Pages, Partial, QUERIES, Queries, SEGMENT};
use crate::cpu::math::cache::{self, Halves};
use crate::cpu::math::rows::rotate_halves;
use crate::cpu::math::simd::Line;
use crate::cpu::math::{LANES, Simd};
use crate::cpu::pool::ThreadPool;
use crate::tower::Tower;
use crate::{KvType, Result};

pub struct Attention {
    /// See [`Patches::rotations`](crate::tower::Patches::rotations).
    pub rotations: Vec<[f32; 2]>,
    sizes: Sizes,
    /// Head by head, the keys of each page and then the values of each page.
    cache: MappedBuffer<Line>,
    scratch: Vec<MappedBuffer<Queries>>,
}

#[derive(Clone, Copy)]
struct Sizes {
    patches: usize,
    pages: usize,
    heads: usize,
    head: usize,
    padded: usize,
    /// The lines of a page's keys, and of its values.
    page_len: usize,
}

impl Sizes {
    fn starts(self, head: usize, page: usize) -> [usize; 2] {
        [0, 1].map(|part| ((2 * head + part) * self.pages + page.min(self.pages - 1)) * self.page_len)
    }

    /// One head of a patch's queries (0), keys (1) or values (2).
    #[inline(always)]
    fn fetch(self, qkv: &[f32], patch: usize, part: usize, head: usize, room: &mut [f32]) {
        room[..self.head].copy_from_slice(&qkv[((3 * patch + part) * self.heads + head) * self.head..][..self.head]);
    }
}

struct HeadPages<'a>(&'a [Line], Sizes, usize);

impl Pages for HeadPages<'_> {
    fn page(&self, index: usize) -> [&[Line]; 2] {
        self.1.starts(self.2, index).map(|start| &self.0[start..][..self.1.page_len])
    }
}

impl Attention {
    pub fn new(tower: &Tower, patches: usize, threads: usize) -> Result<Self> {
        let (heads, head, pages) = (tower.heads, tower.head_width(), patches.div_ceil(PAGE));
        let padded = head.next_multiple_of(32);
        let page_len = KvType::F16.bytes(PAGE * padded) / size_of::<Line>();
        Ok(Self {
            rotations: Vec::new(),
            sizes: Sizes { patches, pages, heads, head, padded, page_len },
            cache: MappedBuffer::huge(2 * heads * pages * page_len)?,
            scratch: (0..threads).map(|_| MappedBuffer::new(1)).collect::<Result<_>>()?,
        })
    }

    pub fn run<S: Simd>(&mut self, s: S, pool: &mut ThreadPool, qkv: &[f32], out: &mut [f32]) {
        let Self { rotations, sizes, cache, scratch } = self;
        let (sizes @ Sizes { patches, pages, heads, head: width, padded, page_len }, rotations) = (*sizes, &*rotations);
        let rotation = |patch: usize| &rotations[patch * width / 2..][..width / 2];
        let lines = SharedSlice::new(cache);
        pool.run(scratch, pages * heads, |_, task| {
            let (page, head) = (task / heads, task % heads);
            // SAFETY: each task has one head of one page.
            let [keys, values] = sizes.starts(head, page).map(|start| unsafe { lines.part(start, page_len) });
            s.enter(
                #[inline(always)]
                || {
                    let (mut key, mut value) = ([0.0; MAX_HEAD], [0.0; MAX_HEAD]);
                    for patch in piece(page, PAGE, patches) {
                        sizes.fetch(qkv, patch, 1, head, &mut key);
                        sizes.fetch(qkv, patch, 2, head, &mut value);
                        rotate_halves(&mut key, rotation(patch));
                        cache::store::<S, Halves>(s, [keys, values], patch % PAGE, &key[..padded], &value[..padded]);
                    }
                },
            );
        });

        // A query is scaled for its padded width.
        let (out, groups, gain) =
            (SharedSlice::new(out), patches.div_ceil(QUERIES), (padded as f32 / width as f32).sqrt());
        pool.run(scratch, heads * groups, |scratch, task| {
            let (head, group, queries) = (task / groups, piece(task % groups, QUERIES, patches), &mut scratch[0]);
            s.enter(
                #[inline(always)]
                || {
                    let mut query = [0.0; MAX_HEAD];
                    for (index, patch) in group.clone().enumerate() {
                        sizes.fetch(qkv, patch, 0, head, &mut query);
                        rotate_halves(&mut query, rotation(patch));
                        query[..width].iter_mut().for_each(|value| *value *= gain);
                        queries.set::<S, Halves>(s, index, &query[..padded]);
                    }
                    let mut merged = [(Partial::EMPTY, [[0.0; LANES]; MAX_HEAD / LANES]); QUERIES];
                    for segment in 0..patches.div_ceil(SEGMENT) {
                        let lengths = &[patches; QUERIES][..group.len()];
                        queries.attend::<S, Halves>(s, &HeadPages(cache, sizes, head), padded, lengths, segment);
                        for (index, (all, sums)) in merged[..group.len()].iter_mut().enumerate() {
                            let (partial, values) = queries.partial(index);
                            all.merge(s, &mut sums[..padded / LANES], partial, values);
                        }
                    }
                    for (patch, (all, sums)) in group.zip(&mut merged) {
                        all.finish(&mut sums[..padded / LANES]);
                        // SAFETY: each task has one head of patches of its own.
                        let out = unsafe { out.part((patch * heads + head) * width, width) };
                        out.copy_from_slice(&sums.as_flattened()[..width]);
                    }
                },
            );
        });
    }
}
