//! One sequence's state: fork, commit and roll back.

use std::sync::Arc;

use super::blocks::{BLOCK_POSITIONS, BlockAllocator, KvBlock};
use crate::{Backend, Result, TokenId};

/// The tokens that a back end has read, and the state that they left.
///
/// A token that has been read is tentative: it can be [rolled back](Self::roll_back) until it is
/// [committed](Self::commit), however many steps later. A caller that keeps to these and to [`fork`](Self::fork) does
/// not rely on state that can be cut at any token, as keys and values can and a recurrent layer's cannot.
///
/// A clone is a fork of the whole. Forks share memory until one of them writes.
#[derive(Clone, Debug, Default)]
pub struct Sequence {
    pub(crate) tokens: Vec<TokenId>,
    pub(crate) blocks: Vec<Arc<KvBlock>>,
    committed: usize,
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

    /// The number of tokens that are final.
    pub fn committed(&self) -> usize {
        self.committed
    }

    /// Makes the first `len` tokens final, or all of them if there are fewer.
    pub fn commit(&mut self, len: usize) {
        self.committed = len.clamp(self.committed, self.len());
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
    }

    /// A sequence that starts from as many of the first `len` tokens as the state can give. Read on from its own
    /// [`len`](Self::len).
    #[must_use]
    pub fn fork(&self, len: usize) -> Self {
        let len = len.min(self.len());
        Self {
            tokens: self.tokens[..len].to_vec(),
            blocks: self.blocks[..len.div_ceil(BLOCK_POSITIONS)].to_vec(),
            committed: self.committed.min(len),
        }
    }

    /// How many of `tokens` a [`fork`](Self::fork) of this sequence can start from.
    pub fn shared_with(&self, tokens: &[TokenId]) -> usize {
        self.tokens.iter().zip(tokens).take_while(|(a, b)| a == b).count()
    }

    /// Becomes its own [`fork`](Self::fork), whatever is committed.
    pub fn truncate(&mut self, len: usize) {
        self.committed = self.committed.min(len);
        self.roll_back(len);
    }

    /// The same as [`fork`](Self::fork).
    #[must_use]
    pub fn prefix(&self, len: usize) -> Self {
        self.fork(len)
    }

    /// The blocks that no other sequence shares.
    pub(crate) fn own_blocks(&self) -> usize {
        self.blocks.iter().filter(|block| Arc::strong_count(block) == 1).count()
    }

    /// The blocks that `more` tokens would take, with the copy of a partly filled one that is shared.
    pub(crate) fn blocks_wanted(&self, more: usize) -> usize {
        let total = self.len().saturating_add(more).div_ceil(BLOCK_POSITIONS);
        total - self.blocks.len() + usize::from(more > 0 && self.shares_open_block())
    }

    /// Takes [`blocks_wanted`](Self::blocks_wanted) idle blocks, so that `more` positions are its own to write.
    pub(crate) fn grow(&mut self, more: usize, allocator: &BlockAllocator, backend: &mut dyn Backend) -> Result<()> {
        if self.shares_open_block() {
            let (copy, open) = (allocator.take(), &mut self.blocks[self.tokens.len() / BLOCK_POSITIONS]);
            backend.copy_block(open.id, copy.id)?;
            *open = copy;
        }
        self.blocks.resize_with((self.len() + more).div_ceil(BLOCK_POSITIONS), || allocator.take());
        Ok(())
    }

    fn shares_open_block(&self) -> bool {
        self.blocks.get(self.len() / BLOCK_POSITIONS).is_some_and(|block| Arc::strong_count(block) > 1)
    }
}
