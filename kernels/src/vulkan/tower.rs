//! The queue of a vision tower.

use std::sync::Arc;

use super::adapter::DeviceLimits;
use super::kernel::{Dispatch, Kernel, Pipelines};
use super::memory::{Buffer, MemoryKind};
use super::{commands::Commands, context::Context};
use crate::Result;
use crate::gpu::tower::{self, Launch, Queue, THREADS};

/// Bytes pass through a host buffer of this size.
const STAGING_BYTES: usize = 8 << 20;
/// The dispatches in one submission: few enough not to alarm the driver's watchdog.
const AT_ONCE: usize = 12;

pub struct TowerQueue {
    context: Arc<Context>,
    pipelines: Pipelines,
    staging: Buffer,
}

impl TowerQueue {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        let staging = Buffer::new(&context, STAGING_BYTES as u64, MemoryKind::Host)?;
        Ok(Self { pipelines: Pipelines::new(&context)?, staging, context })
    }
}

pub fn dispatch(&(kernel, groups, args): &Launch, limits: DeviceLimits) -> Dispatch {
    let (kernel, threads) = match (kernel, limits.matrix_side) {
        // Four subgroups have a fragment's width of the tile each, or two.
        (tower::Kernel::Product, Some(_)) => (Kernel::TowerProduct { cooperative: true }, 4 * limits.subgroup),
        (tower::Kernel::Product, None) => (Kernel::TowerProduct { cooperative: false }, THREADS),
        _ => (Kernel::TowerRows(kernel), THREADS),
    };
    Dispatch { parameters: bytemuck::cast_slice(&[args]).into(), ..Dispatch::new(kernel, threads, groups) }
}

impl Queue for TowerQueue {
    type Buffer = Buffer;

    fn buffer(&mut self, bytes: usize) -> Result<Buffer> {
        Buffer::new(&self.context, bytes as u64, MemoryKind::Device)
    }

    fn address(buffer: &Buffer) -> u64 {
        buffer.all().address
    }

    fn write(&mut self, buffer: &Buffer, at: usize, bytes: &[u8]) -> Result<()> {
        for (piece, at) in bytes.chunks(STAGING_BYTES).zip((at as u64..).step_by(STAGING_BYTES)) {
            // SAFETY: every submission of this queue is waited for.
            (unsafe { self.staging.contents() })[..piece.len()].copy_from_slice(piece);
            let len = piece.len() as u64;
            Commands::run(&self.context, |it| it.copy(self.staging.all().part(0, len), buffer.all().part(at, len)))?;
        }
        Ok(())
    }

    fn read(&mut self, buffer: &Buffer, bytes: &mut [u8]) -> Result<()> {
        for (piece, at) in bytes.chunks_mut(STAGING_BYTES).zip((0..).step_by(STAGING_BYTES)) {
            Commands::run(&self.context, |it| it.copy(buffer.all().part(at, piece.len() as u64), self.staging.all()))?;
            // SAFETY: that submission has been waited for.
            piece.copy_from_slice(&unsafe { self.staging.contents() }[..piece.len()]);
        }
        Ok(())
    }

    unsafe fn launch(&mut self, launches: &[Launch]) -> Result<()> {
        let plan: Vec<_> = launches.iter().map(|it| dispatch(it, self.context.adapter.limits)).collect();
        self.pipelines.prepare(&plan)?;
        for dispatches in plan.chunks(AT_ONCE) {
            let mut commands = Commands::begin(&self.context)?;
            dispatches.iter().try_for_each(|it| commands.dispatch(&self.pipelines, it))?;
            commands.end()?;
            self.context.wait(commands.submit()?)?;
        }
        Ok(())
    }
}
