//! The KV cache on a GPU: slabs of a few blocks each, allocated and freed one by one. Nothing ever moves, and kernels
//! get each block's address with the step, so recordings outlive any change here.

use super::Driver;
use crate::{BlockId, Result};

/// A slab is small enough to leave little memory unused, and large enough for Vulkan's 4,096 allocations to fill a card.
const SLAB_BYTES: usize = 64 << 20;
const MAX_SLAB_BLOCKS: usize = 16;

/// What the cache leaves free for the driver's own use: recordings, pipelines and staging.
const HEADROOM: u64 = 64 << 20;

/// Block `i` lies in slab `i / slab_blocks`.
pub(super) struct Slabs<D: Driver> {
    block_bytes: usize,
    slab_blocks: usize,
    /// Each slab that exists, and how many of its blocks are allocated.
    slabs: Vec<Option<(D::Slab, usize)>>,
}

/// The blocks in each slab.
fn slab_blocks(block_bytes: usize) -> usize {
    (SLAB_BYTES / block_bytes.max(1)).clamp(1, MAX_SLAB_BLOCKS)
}

/// The free memory that the first block of a cache takes.
pub(super) fn least_bytes(block_bytes: usize) -> u64 {
    (slab_blocks(block_bytes) * block_bytes) as u64 + HEADROOM
}

impl<D: Driver> Slabs<D> {
    pub fn new(block_bytes: usize) -> Self {
        // A graph without attention has empty blocks, but no driver allocates nothing.
        Self { block_bytes: block_bytes.max(4), slab_blocks: slab_blocks(block_bytes), slabs: Vec::new() }
    }

    fn slab_bytes(&self) -> usize {
        self.slab_blocks * self.block_bytes
    }

    /// The bytes of the blocks that could still be allocated.
    pub fn free_memory(&self, driver: &D) -> Result<u64> {
        let vacant: usize = self.slabs.iter().flatten().map(|(_, used)| self.slab_blocks - used).sum();
        let (free, slab_bytes) = (driver.free_memory()?.saturating_sub(HEADROOM), self.slab_bytes() as u64);
        Ok((vacant * self.block_bytes) as u64 + free / slab_bytes * slab_bytes)
    }

    pub fn allocate(&mut self, driver: &mut D, block: BlockId) -> Result<()> {
        let (index, needed) = (block.index() / self.slab_blocks, self.slab_bytes());
        self.slabs.resize_with(self.slabs.len().max(index + 1), || None);
        match &mut self.slabs[index] {
            Some((_, used)) => *used += 1,
            none => {
                let available = driver.free_memory()?.saturating_sub(HEADROOM);
                if needed as u64 > available {
                    return Err(crate::Error::OutOfMemory { device: driver.id(), needed: needed as u64, available });
                }
                *none = Some((driver.allocate_slab(needed)?, 1));
            }
        }
        Ok(())
    }

    pub fn free(&mut self, block: BlockId) {
        let slab = &mut self.slabs[block.index() / self.slab_blocks];
        slab.take_if(|(_, used)| {
            *used -= 1;
            *used == 0
        });
    }

    /// The slab of an allocated block, and the block's offset in it.
    fn locate(&self, block: BlockId) -> (&D::Slab, usize) {
        let (slab, _) = self.slabs[block.index() / self.slab_blocks].as_ref().expect("the block is allocated");
        (slab, block.index() % self.slab_blocks * self.block_bytes)
    }

    pub fn address(&self, block: BlockId) -> u64 {
        let (slab, offset) = self.locate(block);
        D::address(slab) + offset as u64
    }

    pub fn copy(&self, driver: &mut D, from: BlockId, to: BlockId) -> Result<()> {
        driver.copy(self.locate(from), self.locate(to), self.block_bytes)
    }
}
