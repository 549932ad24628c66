//! The queue of a vision tower.

use std::sync::Arc;

use super::args::{Kernel, Launch, WARP};
use super::card::{Buffer, CudaQueue};
use crate::Result;
use crate::gpu::tower::{self, GpuEncoder, Queue, THREADS};
use crate::tower::{Encoder, Tower};

/// A tile's inputs and weights, 32 halves wide.
const SHARED_BYTES: usize = 2 * 64 * 32 * 2;

struct TowerQueue<C>(Arc<C>);

pub fn load<C: CudaQueue>(card: C, tower: &Tower) -> Result<Box<dyn Encoder>> {
    GpuEncoder::load(TowerQueue(Arc::new(card)), tower)
}

impl<C: CudaQueue> Queue for TowerQueue<C> {
    type Buffer = Buffer<C>;

    fn buffer(&mut self, bytes: usize) -> Result<Buffer<C>> {
        Buffer::new(&self.0, bytes)
    }

    fn address(buffer: &Buffer<C>) -> u64 {
        buffer.address().0
    }

    fn write(&mut self, buffer: &Buffer<C>, at: usize, bytes: &[u8]) -> Result<()> {
        buffer.write(at, bytes)
    }

    fn read(&mut self, buffer: &Buffer<C>, bytes: &mut [u8]) -> Result<()> {
        buffer.read(0, bytes)
    }

    unsafe fn launch(&mut self, launches: &[tower::Launch]) -> Result<()> {
        let launch = |&(kernel, grid, args): &tower::Launch| {
            let kernel = match kernel {
                tower::Kernel::Norm => Kernel::TowerNorm,
                tower::Kernel::Product => Kernel::TowerProduct,
                tower::Kernel::Rotate => Kernel::TowerRotate,
                tower::Kernel::Softmax => Kernel::TowerSoftmax,
            };
            Launch::new(kernel, grid, THREADS / WARP, SHARED_BYTES, args)
        };
        let recording = self.0.record(launches.iter().map(launch).collect(), false)?;
        // SAFETY: the caller's contract.
        unsafe { self.0.replay(&recording) }?;
        self.0.wait()
    }
}
