//! The books of the KV cache: which sequence holds which block. The back end holds the contents.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::TokenId;

/// The positions in one cache block.
pub const BLOCK_POSITIONS: usize = 64;

/// A block of a back end's cache: keys and values of every layer for [`BLOCK_POSITIONS`] positions.
///
/// Slots past the end of a sequence hold anything, NaN included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct BlockId(pub u32);

impl BlockId {
    /// The id as an index.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The blocks in use. The lowest free id goes out first, so that the cache can shrink from its end.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pool(Arc<Mutex<Ids>>);

#[derive(Debug, Default)]
struct Ids {
    /// One past the highest id in use.
    end: u32,
    free: BTreeSet<u32>,
}

impl Pool {
    fn ids(&self) -> MutexGuard<'_, Ids> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take(&self) -> Arc<Block> {
        let mut ids = self.ids();
        let id = ids.free.pop_first().unwrap_or(ids.end);
        ids.end = ids.end.max(id + 1);
        Arc::new(Block { id: BlockId(id), pool: self.clone() })
    }

    pub fn end(&self) -> usize {
        self.ids().end as usize
    }

    pub fn in_use(&self) -> usize {
        let ids = self.ids();
        ids.end as usize - ids.free.len()
    }

    pub fn owns(&self, block: &Block) -> bool {
        Arc::ptr_eq(&self.0, &block.pool.0)
    }
}

/// A claim on a block, given back when the last sequence that shares it lets go.
#[derive(Debug)]
pub(crate) struct Block {
    pub id: BlockId,
    pool: Pool,
}

impl Drop for Block {
    fn drop(&mut self) {
        let ids = &mut *self.pool.ids();
        ids.free.insert(self.id.0);
        while ids.end > 0 && ids.free.remove(&(ids.end - 1)) {
            ids.end -= 1;
        }
    }
}

/// The tokens that a back end has read, and their cache. Copies share blocks until one of them writes.
#[derive(Clone, Debug, Default)]
pub struct Sequence {
    pub(crate) tokens: Vec<TokenId>,
    pub(crate) blocks: Vec<Arc<Block>>,
}

impl Sequence {
    /// The tokens in the cache.
    pub fn tokens(&self) -> &[TokenId] {
        &self.tokens
    }

    /// The number of tokens in the cache.
    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    /// Whether nothing has been read.
    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty()
    }

    /// Cuts the cache back to at most `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        self.tokens.truncate(len);
        self.blocks.truncate(len.div_ceil(BLOCK_POSITIONS));
    }

    /// A sequence that shares the first `len` tokens of this one.
    pub fn prefix(&self, len: usize) -> Self {
        Self { tokens: self.tokens[..len].to_vec(), blocks: self.blocks[..len.div_ceil(BLOCK_POSITIONS)].to_vec() }
    }

    /// How many of `tokens` this sequence begins with.
    pub fn shared_with(&self, tokens: &[TokenId]) -> usize {
        self.tokens.iter().zip(tokens).take_while(|(a, b)| a == b).count()
    }
}
