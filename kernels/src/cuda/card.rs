//! What the back end needs of a card: memory, and one queue of copies and launches.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::args::Launch;
use crate::Result;

/// A place in a card's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    pub const NULL: Self = Self(0);

    pub fn plus(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

/// One queue on a card. Calls take effect in order.
///
/// # Safety
///
/// Every range given to an `unsafe` method, and all that a launch's kernel touches given its grid and arguments, must
/// lie in memory from [`allocate`](Self::allocate) that stays allocated until the work is done.
pub trait CudaQueue: Send + Sync + 'static {
    /// Launches, ready to replay.
    type Recording: Send;

    /// What `--device` calls it.
    fn id(&self) -> String;

    fn multiprocessors(&self) -> usize;

    fn free_bytes(&self) -> Result<u64>;

    /// Memory that holds anything, aligned to at least 16 bytes.
    fn allocate(&self, bytes: usize) -> Result<Address>;

    /// Waits for the queue, then gives back what `allocate` returned.
    unsafe fn free(&self, address: Address);

    unsafe fn zero(&self, to: Address, bytes: usize) -> Result<()>;

    /// `bytes` may be reused as soon as this returns.
    unsafe fn upload(&self, to: Address, bytes: &[u8]) -> Result<()>;

    /// Waits for the queue.
    unsafe fn download(&self, from: Address, bytes: &mut [u8]) -> Result<()>;

    unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()>;

    /// Nothing runs yet. Each launch awaits the one before it by itself, and may start early if they `overlap`.
    fn record(&self, launches: Vec<Launch>, overlap: bool) -> Result<Self::Recording>;

    unsafe fn replay(&self, recording: &Self::Recording) -> Result<()>;

    fn wait(&self) -> Result<()>;
}

/// An allocation, whose methods check their ranges.
pub struct Buffer<C: CudaQueue> {
    card: Arc<C>,
    address: Address,
    bytes: usize,
}

impl<C: CudaQueue> Buffer<C> {
    /// A buffer that holds anything.
    pub fn new(card: &Arc<C>, bytes: usize) -> Result<Self> {
        Ok(Self { card: card.clone(), address: card.allocate(bytes.max(1))?, bytes })
    }

    pub fn zeroed(card: &Arc<C>, bytes: usize) -> Result<Self> {
        let buffer = Self::new(card, bytes)?;
        // SAFETY: the range is the allocation, which has at least one byte.
        unsafe { card.zero(buffer.address, bytes.max(1)) }?;
        Ok(buffer)
    }

    pub fn address(&self) -> Address {
        self.address
    }

    pub fn write<T: Pod>(&self, at: usize, values: &[T]) -> Result<()> {
        // SAFETY: `range` checks the range, and dropping a buffer waits for the queue.
        unsafe { self.card.upload(self.range(at, size_of_val(values)), bytemuck::cast_slice(values)) }
    }

    pub fn read<T: Pod>(&self, at: usize, values: &mut [T]) -> Result<()> {
        // SAFETY: `range` checks the range.
        unsafe { self.card.download(self.range(at, size_of_val(values)), bytemuck::cast_slice_mut(values)) }
    }

    /// Copies `bytes` at `from` in `source` to `to` in this buffer.
    pub fn copy(&self, to: usize, source: &Self, from: usize, bytes: usize) -> Result<()> {
        // SAFETY: `range` checks both ranges, and dropping a buffer waits for the queue.
        unsafe { self.card.copy(source.range(from, bytes), self.range(to, bytes), bytes) }
    }

    fn range(&self, at: usize, bytes: usize) -> Address {
        assert!(at + bytes <= self.bytes, "{bytes} bytes at {at} of a buffer of {}", self.bytes);
        self.address.plus(at)
    }
}

impl<C: CudaQueue> Drop for Buffer<C> {
    fn drop(&mut self) {
        // SAFETY: the address is from `allocate`, and is freed only here.
        unsafe { self.card.free(self.address) }
    }
}
