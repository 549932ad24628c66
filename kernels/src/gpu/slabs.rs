//! One kind of state on a GPU: slabs of a few blocks each, allocated and freed one by one. Nothing ever moves, and
//! kernels get each block's address with the step, so recordings outlive any change here.

use std::{collections::BTreeSet, ops::Range};

use super::Driver;
use crate::{BlockId, Error, Result};

/// A slab is small enough to leave little memory unused, and large enough for Vulkan's 4,096 allocations to fill a card.
const SLAB_BYTES: usize = 64 << 20;
const MAX_SLAB_BLOCKS: usize = 16;

/// What the cache leaves free for the driver's own use: recordings, pipelines and staging.
const HEADROOM: u64 = 64 << 20;

pub(super) struct Slabs<D: Driver> {
    block_bytes: usize,
    slab_blocks: usize,
    /// Slot `i` lies in slab `i / slab_blocks`. A slab whose slots are all vacant is freed.
    slabs: Vec<Option<D::Slab>>,
    /// The slots of existing slabs that hold no block.
    vacant: BTreeSet<usize>,
    /// By block, the slot of each that is allocated.
    slots: Vec<usize>,
}

/// The blocks in each slab.
fn slab_blocks(block_bytes: usize) -> usize {
    // Blocks without state take no memory, and so many can share a slab.
    SLAB_BYTES.checked_div(block_bytes).map_or(1 << 10, |blocks| blocks.clamp(1, MAX_SLAB_BLOCKS))
}

/// The free memory that the first block of each kind takes.
pub(super) fn least_bytes(block_bytes: [usize; 3]) -> u64 {
    block_bytes.iter().map(|&bytes| (slab_blocks(bytes) * bytes) as u64).sum::<u64>() + HEADROOM
}

impl<D: Driver> Slabs<D> {
    pub fn new(block_bytes: usize) -> Self {
        Self {
            block_bytes,
            slab_blocks: slab_blocks(block_bytes),
            slabs: Vec::new(),
            vacant: BTreeSet::new(),
            slots: Vec::new(),
        }
    }

    fn slab_bytes(&self) -> usize {
        // A graph without attention has empty blocks, but no driver allocates nothing.
        (self.slab_blocks * self.block_bytes).max(4)
    }

    /// The most free memory that further blocks could take beyond their own size, since they come in whole slabs.
    pub fn slack(&self) -> u64 {
        ((self.slab_blocks - 1).saturating_sub(self.vacant.len()) * self.block_bytes) as u64
    }

    /// The bytes of the blocks that could still be allocated, if `kept` bytes of the device are left alone.
    pub fn free_memory(&self, driver: &D, kept: u64) -> Result<u64> {
        let (free, slab_bytes) = (driver.free_memory()?.saturating_sub(HEADROOM + kept), self.slab_bytes() as u64);
        Ok((self.vacant.len() * self.block_bytes) as u64 + free / slab_bytes * slab_bytes)
    }

    pub fn allocate(&mut self, driver: &mut D, block: BlockId) -> Result<()> {
        let slot = self.vacant.pop_first().map_or_else(|| self.add_slab(driver), Ok)?;
        self.slots.resize(self.slots.len().max(block.index() + 1), 0);
        self.slots[block.index()] = slot;
        Ok(())
    }

    /// Returns the new slab's first slot. The rest are vacant.
    fn add_slab(&mut self, driver: &mut D) -> Result<usize> {
        let (needed, available) = (self.slab_bytes() as u64, driver.free_memory()?.saturating_sub(HEADROOM));
        if needed > available {
            return Err(Error::OutOfMemory { device: driver.id(), needed, available });
        }
        let index = self.slabs.iter().position(Option::is_none).unwrap_or(self.slabs.len());
        self.slabs.resize_with(self.slabs.len().max(index + 1), || None);
        self.slabs[index] = Some(driver.allocate_slab(self.slab_bytes())?);
        self.vacant.extend(self.slots_of(index).skip(1));
        Ok(self.slots_of(index).start)
    }

    pub fn free(&mut self, block: BlockId) {
        let slot = self.slots[block.index()];
        let index = slot / self.slab_blocks;
        self.vacant.insert(slot);
        if self.vacant.range(self.slots_of(index)).count() == self.slab_blocks {
            self.slots_of(index).for_each(|slot| _ = self.vacant.remove(&slot));
            self.slabs[index] = None;
        }
    }

    fn slots_of(&self, slab: usize) -> Range<usize> {
        slab * self.slab_blocks..(slab + 1) * self.slab_blocks
    }

    /// The slab of an allocated block, and the block's offset in it.
    fn locate(&self, block: BlockId) -> (&D::Slab, usize) {
        let slot = self.slots[block.index()];
        let slab = self.slabs[slot / self.slab_blocks].as_ref().expect("the block is allocated");
        (slab, slot % self.slab_blocks * self.block_bytes)
    }

    pub fn address(&self, block: BlockId) -> u64 {
        let (slab, offset) = self.locate(block);
        D::address(slab) + offset as u64
    }

    pub fn copy(&self, driver: &mut D, from: BlockId, to: BlockId) -> Result<()> {
        if self.block_bytes == 0 { Ok(()) } else { driver.copy(self.locate(from), self.locate(to), self.block_bytes) }
    }
}
