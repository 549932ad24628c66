//! A command buffer in which every command sees the effects of all before it, in this submission or an earlier one.

use std::sync::Arc;

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};

use super::context::{Context, Ticket};
use super::kernel::{Dispatch, Pipelines};
use super::{failed, memory::Region};
use crate::{Error, Result};

/// The buffers and pipelines that it names must be alive whenever it is submitted. Each of them waits for the device
/// before it is destroyed, as this does.
pub struct Commands {
    context: Arc<Context>,
    pool: vk::CommandPool,
    raw: vk::CommandBuffer,
    /// The stages that the next command must wait for.
    busy: Stage,
    ticket: Ticket,
}

impl Commands {
    pub fn begin(context: &Arc<Context>) -> Result<Self> {
        let (device, failed) = (&context.device, failed("recording"));
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(context.queue_family);
        // SAFETY: the pool is this value's alone, and `Drop` destroys it with its buffer.
        unsafe {
            let pool = device.create_command_pool(&info, None).map_err(&failed)?;
            let busy = Stage::COMPUTE_SHADER | Stage::TRANSFER;
            let mut commands =
                Self { context: context.clone(), pool, raw: <_>::default(), busy, ticket: <_>::default() };
            let info = vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
            commands.raw = device.allocate_command_buffers(&info).map_err(&failed)?[0];
            device.begin_command_buffer(commands.raw, &vk::CommandBufferBeginInfo::default()).map_err(&failed)?;
            Ok(commands)
        }
    }

    /// Records commands, runs them and waits.
    pub fn run(context: &Arc<Context>, record: impl FnOnce(&mut Self)) -> Result<()> {
        let mut commands = Self::begin(context)?;
        record(&mut commands);
        commands.end()?;
        context.wait(commands.submit()?)
    }

    fn barrier(&mut self, next: Stage) {
        // What each stage writes, and what it reads.
        let accesses = [
            (Stage::COMPUTE_SHADER, Access::SHADER_WRITE, Access::SHADER_READ),
            (Stage::TRANSFER, Access::TRANSFER_WRITE, Access::TRANSFER_READ),
            (Stage::HOST, Access::empty(), Access::HOST_READ),
        ];
        let mut barrier = vk::MemoryBarrier::default();
        for (stage, writes, reads) in accesses {
            if self.busy.contains(stage) {
                barrier.src_access_mask |= writes;
            }
            if next.contains(stage) {
                barrier.dst_access_mask |= writes | reads;
            }
        }
        // SAFETY: the buffer is recording, and each access belongs to its stage.
        unsafe {
            self.context.device.cmd_pipeline_barrier(self.raw, self.busy, next, <_>::default(), &[barrier], &[], &[])
        };
        self.busy = next;
    }

    /// Copies all of `from` to the start of `to`. They do not overlap.
    pub fn copy(&mut self, from: Region, to: Region) {
        self.copy_each([(from, to)]);
    }

    /// Makes copies that do not depend on each other.
    pub fn copy_each(&mut self, copies: impl IntoIterator<Item = (Region, Region)>) {
        self.barrier(Stage::TRANSFER);
        for (from, to) in copies.into_iter().filter(|(from, _)| from.bytes > 0) {
            let copy =
                vk::BufferCopy { src_offset: from.offset, dst_offset: to.part(0, from.bytes).offset, size: from.bytes };
            // SAFETY: the buffer is recording, and both ranges lie within their buffers.
            unsafe { self.context.device.cmd_copy_buffer(self.raw, from.buffer, to.buffer, &[copy]) };
        }
    }

    /// Fills a region of whole words, at least one.
    pub fn fill(&mut self, region: Region, word: u32) {
        self.barrier(Stage::TRANSFER);
        // SAFETY: the buffer is recording, and the range lies within its buffer.
        unsafe { self.context.device.cmd_fill_buffer(self.raw, region.buffer, region.offset, region.bytes, word) };
    }

    pub fn dispatch(&mut self, pipelines: &Pipelines, dispatch: &Dispatch) -> Result<()> {
        let adapter = &self.context.adapter;
        if dispatch.groups.iter().zip(adapter.max_groups).any(|(&groups, most)| groups > most as usize) {
            return Err(Error::Shape(format!(
                "a matrix has too many rows for {}; use another device",
                adapter.info.id
            )));
        }
        let pipeline = pipelines.get(dispatch);
        self.barrier(Stage::COMPUTE_SHADER);
        let (device, [x, y, z]) = (&self.context.device, dispatch.groups.map(|groups| groups as u32));
        let parameters = bytemuck::cast_slice(&dispatch.parameters);
        // SAFETY: the buffer is recording and the grid is within the limits. That kernels keep inside their buffers
        // rests on `Graph::validate`, the promises of `Step`, and the sizes in `plan`.
        unsafe {
            device.cmd_bind_pipeline(self.raw, vk::PipelineBindPoint::COMPUTE, pipeline);
            device.cmd_push_constants(self.raw, pipelines.layout, vk::ShaderStageFlags::COMPUTE, 0, parameters);
            device.cmd_dispatch(self.raw, x, y, z);
        }
        Ok(())
    }

    /// Ends the recording, so that the processor can read what it writes.
    pub fn end(&mut self) -> Result<()> {
        self.barrier(Stage::HOST);
        // SAFETY: the buffer is recording.
        unsafe { self.context.device.end_command_buffer(self.raw) }.map_err(failed("recording"))
    }

    /// Waits until its last submission has run.
    pub fn wait(&self) -> Result<()> {
        self.context.wait(self.ticket)
    }

    /// Submits the ended recording, once its last submission has run.
    pub fn submit(&mut self) -> Result<Ticket> {
        self.wait()?;
        // SAFETY: the buffer is not pending, and see the type's own note.
        self.ticket = unsafe { self.context.submit(self.raw) }?;
        Ok(self.ticket)
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        self.context.settle();
        // SAFETY: the device is idle.
        unsafe { self.context.device.destroy_command_pool(self.pool, None) };
    }
}
