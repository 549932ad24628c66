//! The books of state that cannot be cut.
//!
//! A recurrent layer folds each token into one state, and cannot take it out again. So a sequence holds a snapshot of
//! the state after its final tokens, and the inputs that the layers saw for each tentative token since. A step replays
//! those, which costs a small part of reading the tokens again and gives the same bits. Rolling back drops some inputs.

use std::sync::Arc;

use super::blocks::{Block, BlockAllocator};
use crate::Recurrence;

/// The most snapshots that a sequence keeps for forks, unless it expects more of them itself: the first, which most
/// others share, and the latest ones.
const MAX_KEPT: usize = 3;

/// The state after `len` tokens. That of no tokens has no block.
#[derive(Clone, Debug, Default)]
struct Snapshot {
    len: usize,
    block: Option<Arc<Block>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct RecurrentState {
    base: Snapshot,
    /// One for each token after the base.
    inputs: Vec<Arc<Block>>,
    /// Snapshots up to the base, ascending.
    kept: Vec<Snapshot>,
}

/// What a step does to a sequence.
#[derive(Clone, Copy)]
pub(super) struct Growth<'a> {
    /// The length after it.
    pub end: usize,
    /// How many tokens are then final.
    pub committed: usize,
    /// The lengths at which a snapshot is to be kept, ascending.
    pub marks: &'a [usize],
}

impl RecurrentState {
    fn len(&self) -> usize {
        self.base.len + self.inputs.len()
    }

    /// The most tokens up to `len` that the state can go back to.
    pub fn reachable(&self, len: usize) -> usize {
        if len >= self.base.len { len } else { self.kept.iter().rfind(|it| it.len <= len).map_or(0, |it| it.len) }
    }

    /// Goes back to a length that is [reachable](Self::reachable).
    pub fn go_back(&mut self, len: usize) {
        self.kept.retain(|kept| kept.len <= len);
        if len < self.base.len {
            self.base = self.kept.last().cloned().unwrap_or_default();
        }
        self.inputs.truncate(len - self.base.len);
    }

    /// Keeps the base for forks if it is at one of `marks`.
    pub fn keep_base(&mut self, marks: &[usize]) {
        if marks.contains(&self.base.len) && self.kept.last().map_or(0, |kept| kept.len) < self.base.len {
            self.kept.push(self.base.clone());
            while self.kept.len() > MAX_KEPT.max(marks.len()) {
                self.kept.remove(1);
            }
        }
    }

    /// The snapshots and the inputs that no other sequence shares.
    pub fn own_blocks(&self) -> [usize; 2] {
        let mut snapshots: Vec<_> = self.kept.iter().chain([&self.base]).flat_map(|it| &it.block).collect();
        snapshots.sort_by_key(|block| block.id);
        let own = snapshots.chunk_by(|a, b| a.id == b.id).filter(|same| Arc::strong_count(same[0]) == same.len());
        [own.count(), self.inputs.iter().filter(|block| Arc::strong_count(block) == 1).count()]
    }

    /// The snapshots and the inputs that [`grow`](Self::grow) takes.
    pub fn blocks_wanted(&self, growth: Growth<'_>) -> [usize; 2] {
        let saves = self.saves(growth).count();
        [saves - usize::from(saves > 0 && self.owns_base()), growth.end - growth.committed.max(self.len())]
    }

    fn owns_base(&self) -> bool {
        self.base.block.as_ref().is_some_and(|block| Arc::strong_count(block) == 1)
    }

    /// The lengths at which snapshots are written. The last is the new base.
    fn saves<'a>(&self, Growth { committed, marks, .. }: Growth<'a>) -> impl Iterator<Item = usize> + use<'a> {
        let base = self.base.len;
        marks.iter().copied().filter(move |&mark| mark < committed).chain([committed]).filter(move |&len| len > base)
    }

    /// Plans a step. Blocks that it reads but no longer holds go to `held`, so that no other run takes them over.
    pub fn grow(
        &mut self,
        growth: Growth<'_>,
        [snapshots, inputs]: [&BlockAllocator; 2],
        held: &mut Vec<Arc<Block>>,
    ) -> Recurrence {
        let ids = |blocks: &[Arc<Block>]| blocks.iter().map(|block| block.id).collect();
        let (first, [_, recorded]) = (self.base.len, self.blocks_wanted(growth));
        let from = self.base.block.as_ref().map(|block| block.id);
        let mut recurrence = Recurrence { from, replays: ids(&self.inputs), ..Recurrence::default() };
        let mut in_place = if self.owns_base() { self.base.block.clone() } else { None };
        for len in self.saves(growth) {
            let block = in_place.take_if(|_| len == growth.committed).unwrap_or_else(|| snapshots.take());
            recurrence.saves.push((len - first, block.id));
            held.extend(std::mem::replace(&mut self.base, Snapshot { len, block: Some(block) }).block);
            held.extend(self.kept.iter().filter_map(|kept| kept.block.clone()));
            self.keep_base(growth.marks);
        }
        held.extend(self.inputs.drain(..self.inputs.len().min(self.base.len - first)));
        self.inputs.extend((0..recorded).map(|_| inputs.take()));
        recurrence.records = ids(&self.inputs[self.inputs.len() - recorded..]);
        recurrence
    }
}
