//! One sequence's state: fork, commit and roll back.

use std::sync::Arc;

use super::blocks::{BLOCK_POSITIONS, Block, BlockAllocator};
use super::recurrent::{Growth, RecurrentState};
use crate::{Backend, Inset, Recurrence, Result, TokenId};

/// The tokens that a back end has read, and the state that they left.
///
/// A token that has been read is tentative: it can be [rolled back](Self::roll_back) until it is
/// [committed](Self::commit), however many steps later. Recurrent layers take memory and time for each tentative token,
/// so commit early, and commit a prompt [ahead](Self::commit_ahead).
///
/// A clone is a fork of the whole. Forks share memory until one of them writes.
#[derive(Clone, Debug, Default)]
pub struct Sequence {
    pub(crate) tokens: Vec<TokenId>,
    pub(crate) blocks: Vec<Arc<Block>>,
    /// Once a graph with recurrent layers has read something.
    recurrent: Option<RecurrentState>,
    committed: usize,
    /// Tokens below this length are committed as they are read.
    ahead: usize,
    /// The lengths that forks will want, ascending.
    marks: Vec<usize>,
    pub(crate) insets: Vec<Inset>,
}

impl Sequence {
    /// The tokens that have been read, tentative ones included.
    pub fn tokens(&self) -> &[TokenId] {
        &self.tokens
    }

    /// The number of tokens that have been read.
    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    /// Whether nothing has been read.
    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty()
    }

    /// Names the insets among the tokens that it has read and those that it will read, in order.
    pub fn set_insets(&mut self, insets: Vec<Inset>) {
        self.insets = insets;
    }

    /// The inset that has the token at `index`.
    pub(crate) fn inset_at(&self, index: usize) -> Option<&Inset> {
        self.insets.iter().find(|it| it.tokens.contains(&index))
    }

    /// The number of tokens that are final.
    pub fn committed(&self) -> usize {
        self.committed
    }

    /// Makes the first `len` tokens final, or all of them if there are fewer.
    pub fn commit(&mut self, len: usize) {
        self.committed = len.clamp(self.committed, self.len());
    }

    /// Makes the first `len` tokens final: those that have been read now, and the others as they are read.
    pub fn commit_ahead(&mut self, len: usize) {
        self.commit(len);
        self.ahead = self.ahead.max(len);
    }

    /// Says that a [`fork`](Self::fork) will want the first `len` tokens, before they are committed. Recurrent layers
    /// then keep a snapshot of their state there.
    pub fn expect_fork(&mut self, len: usize) {
        if let Err(at) = self.marks.binary_search(&len) {
            self.marks.insert(at, len);
        }
        self.recurrent.iter_mut().for_each(|state| state.keep_base(&self.marks));
    }

    /// Forgets the tokens after the first `len`.
    ///
    /// # Panics
    /// If one of them is committed.
    #[track_caller]
    pub fn roll_back(&mut self, len: usize) {
        assert!(len >= self.committed, "cannot roll back to {len} tokens when {} are committed", self.committed);
        self.tokens.truncate(len);
        self.blocks.truncate(len.div_ceil(BLOCK_POSITIONS));
        self.recurrent.iter_mut().for_each(|state| state.go_back(len));
    }

    /// A sequence that starts from as many of the first `len` tokens as the state can give. Read on from its own
    /// [`len`](Self::len). Recurrent state can give any tentative token, and each that was
    /// [expected](Self::expect_fork).
    #[must_use]
    pub fn fork(&self, len: usize) -> Self {
        let mut fork = self.clone();
        fork.truncate(len);
        fork
    }

    /// How many of `tokens` a [`fork`](Self::fork) of this sequence can start from.
    pub fn shared_with(&self, tokens: &[TokenId]) -> usize {
        self.reachable(self.tokens.iter().zip(tokens).take_while(|(a, b)| a == b).count())
    }

    fn reachable(&self, len: usize) -> usize {
        self.recurrent.as_ref().map_or(len, |state| state.reachable(len)).min(self.len())
    }

    /// Becomes its own [`fork`](Self::fork), whatever is committed or expected.
    pub fn truncate(&mut self, len: usize) {
        let len = self.reachable(len);
        (self.committed, self.ahead, self.marks) = (self.committed.min(len), 0, Vec::new());
        self.roll_back(len);
    }

    /// The same as [`fork`](Self::fork).
    #[must_use]
    pub fn prefix(&self, len: usize) -> Self {
        self.fork(len)
    }

    /// By kind, the blocks that no other sequence shares.
    pub(crate) fn own_blocks(&self) -> [usize; 3] {
        let [snapshots, inputs] = self.recurrent.as_ref().map_or([0; 2], RecurrentState::own_blocks);
        [self.blocks.iter().filter(|block| Arc::strong_count(block) == 1).count(), snapshots, inputs]
    }

    /// By kind, the blocks that `more` tokens would take, with the copy of a partly filled one that is shared.
    pub(crate) fn blocks_wanted(&self, more: usize, is_recurrent: bool) -> [usize; 3] {
        let total = self.len().saturating_add(more).div_ceil(BLOCK_POSITIONS);
        let [snapshots, inputs] = match is_recurrent && more > 0 {
            true => self.recurrent.as_ref().unwrap_or(&RecurrentState::default()).blocks_wanted(self.growth(more)),
            false => [0; 2],
        };
        [total - self.blocks.len() + usize::from(more > 0 && self.shares_open_block()), snapshots, inputs]
    }

    fn growth(&self, more: usize) -> Growth<'_> {
        let end = self.len().saturating_add(more);
        Growth { end, committed: self.ahead.clamp(self.committed, end), marks: &self.marks }
    }

    /// Takes the idle blocks of the KV cache that it [wants](Self::blocks_wanted), so that `more` positions are its own
    /// to write.
    pub(crate) fn grow(&mut self, more: usize, allocator: &BlockAllocator, backend: &mut dyn Backend) -> Result<()> {
        if self.shares_open_block() {
            let (copy, open) = (allocator.take(), &mut self.blocks[self.tokens.len() / BLOCK_POSITIONS]);
            backend.copy_block(open.id, copy.id)?;
            *open = copy;
        }
        self.blocks.resize_with((self.len() + more).div_ceil(BLOCK_POSITIONS), || allocator.take());
        Ok(())
    }

    /// The same for snapshots and inputs. `held` must live until every run of the step is planned.
    pub(crate) fn grow_recurrent(
        &mut self,
        more: usize,
        allocators: [&BlockAllocator; 2],
        held: &mut Vec<Arc<Block>>,
    ) -> Recurrence {
        let mut state = self.recurrent.take().unwrap_or_default();
        let recurrence = state.grow(self.growth(more), allocators, held);
        self.recurrent = Some(state);
        recurrence
    }

    /// Takes the tokens of a step that has started.
    pub(crate) fn extend(&mut self, tokens: &[TokenId]) {
        self.tokens.extend(tokens);
        self.commit(self.ahead);
    }

    /// Gives back what it has grown by for a step that failed. That may have overwritten recurrent state.
    pub(crate) fn abandon_step(&mut self) {
        match self.recurrent {
            Some(_) => *self = Self { insets: std::mem::take(&mut self.insets), ..Self::default() },
            None => self.roll_back(self.len()),
        }
    }

    fn shares_open_block(&self) -> bool {
        self.blocks.get(self.len() / BLOCK_POSITIONS).is_some_and(|block| Arc::strong_count(block) > 1)
    }
}
