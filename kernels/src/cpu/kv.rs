//! The contents of the KV cache.
//!
//! Within a block, layer by layer and head by head, lie the keys of each page and then the values of each page.

use super::blocks::Blocks;
use super::math::attention::{PAGE, Pages};
use super::math::simd::Line;
use crate::{BLOCK_POSITIONS, BlockId, Heads, KvType};

/// The pages in a block.
const PAGES: usize = BLOCK_POSITIONS / PAGE;

pub type KvCache = Blocks<Line>;

impl KvCache {
    /// Lets several threads write.
    pub fn divide(&mut self) -> KvWriter<'_> {
        KvWriter(self)
    }

    /// One head of one layer of the sequence that has the blocks in `table`.
    pub fn head<'a>(&'a self, table: &'a [BlockId], head: HeadLayout) -> HeadPages<'a> {
        HeadPages { cache: self, table, place: head }
    }
}

/// The cache, borrowed for tasks that each write pages of their own.
pub struct KvWriter<'a>(&'a KvCache);

impl KvWriter<'_> {
    /// The keys and the values of a sequence's page, which lies in `block`.
    ///
    /// # Safety
    /// Nothing else may be using the same head of the same page.
    #[expect(clippy::mut_from_ref)]
    pub unsafe fn page(&self, block: BlockId, head: HeadLayout, page: usize) -> [&mut [Line]; 2] {
        let block = &self.0[block];
        // SAFETY: the cache is borrowed mutably for this writer, and the caller keeps the page to itself.
        head.page(page).map(|start| unsafe { block.part(start, head.page_len) })
    }
}

/// Where one layer lies in every block.
#[derive(Clone, Copy)]
pub struct LayerLayout {
    pub heads: Heads,
    pub kind: KvType,
    /// In bytes.
    pub offset: usize,
}

/// Where one head of one layer lies in every block.
#[derive(Clone, Copy)]
pub struct HeadLayout {
    start: usize,
    /// The length of a page's keys, and of its values.
    page_len: usize,
}

impl HeadLayout {
    pub fn new(layer: LayerLayout, head: usize) -> Self {
        let page_len = layer.kind.bytes(PAGE * layer.heads.width) / size_of::<Line>();
        Self { start: layer.offset / size_of::<Line>() + head * 2 * PAGES * page_len, page_len }
    }

    /// Where in its block the keys and the values of a sequence's page begin.
    fn page(self, page: usize) -> [usize; 2] {
        [0, PAGES].map(|part| self.start + (part + page % PAGES) * self.page_len)
    }
}

pub struct HeadPages<'a> {
    cache: &'a KvCache,
    table: &'a [BlockId],
    place: HeadLayout,
}

impl Pages for HeadPages<'_> {
    fn page(&self, index: usize) -> [&[Line]; 2] {
        let block = self.table[(index / PAGES).min(self.table.len() - 1)];
        let block = &self.cache[block];
        self.place.page(index).map(|start| &block[start..][..self.place.page_len])
    }
}
