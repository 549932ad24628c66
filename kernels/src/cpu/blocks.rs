//! The blocks of state of one kind. Each is a buffer of its own, so growing moves nothing and shrinking frees at once.

use std::ops::Index;

use bytemuck::Pod;

use super::buffer::MappedBuffer;
use crate::{BlockId, Result};

const ALLOCATED: &str = "the runner names only blocks that it has allocated";

pub struct Blocks<T> {
    block_bytes: usize,
    blocks: Vec<Option<MappedBuffer<T>>>,
}

impl<T: Pod> Blocks<T> {
    pub fn new(block_bytes: usize) -> Self {
        Self { block_bytes, blocks: Vec::new() }
    }

    pub fn allocate(&mut self, block: BlockId) -> Result<()> {
        crate::memory::require(super::ID, self.block_bytes as u64)?;
        self.blocks.resize_with(self.blocks.len().max(block.index() + 1), || None);
        self.blocks[block.index()] = Some(MappedBuffer::huge(self.block_bytes / size_of::<T>())?);
        Ok(())
    }

    pub fn free(&mut self, block: BlockId) {
        self.blocks[block.index()] = None;
    }

    pub fn copy(&mut self, from: BlockId, to: BlockId) {
        if from != to {
            let [from, to] = self.blocks.get_disjoint_mut([from.index(), to.index()]).expect("both blocks exist");
            to.as_mut().expect(ALLOCATED).copy_from_slice(from.as_ref().expect(ALLOCATED));
        }
    }
}

impl<T> Index<BlockId> for Blocks<T> {
    type Output = MappedBuffer<T>;

    fn index(&self, block: BlockId) -> &MappedBuffer<T> {
        self.blocks[block.index()].as_ref().expect(ALLOCATED)
    }
}
