//! The blocks of memory that hold state, and which of them are in use.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Backend, Result};

/// The positions in one cache block.
pub const BLOCK_POSITIONS: usize = 64;

/// What a block holds, for every layer that has such state. [`StateLayout`](crate::StateLayout) gives the sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockKind {
    /// Keys and values for [`BLOCK_POSITIONS`] positions. Slots past the end of a sequence hold anything, NaN included.
    Kv,
    /// The state of the recurrent layers after some token.
    Snapshot,
    /// What the recurrent layers read of one token that may yet be rolled back.
    Input,
}

impl BlockKind {
    /// Every kind, each at the index `kind as usize`.
    pub const ALL: [Self; 3] = [Self::Kv, Self::Snapshot, Self::Input];
}

/// A block of a back end's memory. Each [`BlockKind`] has ids of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct BlockId(pub u32);

impl BlockId {
    /// The id as an index.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Hands out blocks. The lowest id goes out first, so that the blocks in use gather in few of a GPU's slabs.
#[derive(Clone, Debug)]
pub(crate) struct BlockAllocator {
    kind: BlockKind,
    ids: Arc<Mutex<Ids>>,
}

#[derive(Debug, Default)]
struct Ids {
    /// One past the highest id that has been given out.
    end: u32,
    /// Blocks that the back end has, and that no sequence uses.
    idle: BTreeSet<BlockId>,
    /// Blocks below `end` that the back end has given back.
    freed: BTreeSet<BlockId>,
}

impl BlockAllocator {
    pub fn new(kind: BlockKind) -> Self {
        Self { kind, ids: Arc::default() }
    }

    fn ids(&self) -> MutexGuard<'_, Ids> {
        self.ids.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn in_use(&self) -> usize {
        let ids = self.ids();
        ids.end as usize - ids.idle.len() - ids.freed.len()
    }

    pub fn idle(&self) -> usize {
        self.ids().idle.len()
    }

    /// Has the back end allocate blocks until `count` are idle. Those that it did allocate stay, even on an error.
    pub fn fill(&self, backend: &mut dyn Backend, count: usize) -> Result<()> {
        let mut ids = self.ids();
        while ids.idle.len() < count {
            let id = ids.freed.first().copied().unwrap_or(BlockId(ids.end));
            backend.allocate_block(self.kind, id)?;
            ids.freed.remove(&id);
            ids.end = ids.end.max(id.0 + 1);
            ids.idle.insert(id);
        }
        Ok(())
    }

    /// Has the back end free idle blocks until at most `count` are left.
    pub fn drain(&self, backend: &mut dyn Backend, count: usize) {
        let mut ids = self.ids();
        while ids.idle.len() > count
            && let Some(id) = ids.idle.pop_last()
        {
            backend.free_block(self.kind, id);
            ids.freed.insert(id);
        }
    }

    /// One of the idle blocks that [`fill`](Self::fill) has provided.
    pub fn take(&self) -> Arc<Block> {
        let id = self.ids().idle.pop_first().expect("enough blocks were allocated");
        Arc::new(Block { id, allocator: self.clone() })
    }

    pub fn owns(&self, block: &Block) -> bool {
        Arc::ptr_eq(&self.ids, &block.allocator.ids)
    }
}

/// A claim on a block, which becomes idle when the last sequence that shares it lets go.
#[derive(Debug)]
pub(crate) struct Block {
    pub id: BlockId,
    allocator: BlockAllocator,
}

impl Drop for Block {
    fn drop(&mut self) {
        self.allocator.ids().idle.insert(self.id);
    }
}
