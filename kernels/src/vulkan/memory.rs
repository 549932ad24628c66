//! Buffers, and the choice of memory for them.

use std::{cmp::Reverse, ptr::NonNull, sync::Arc, sync::atomic::Ordering::Relaxed};

use ash::vk::{self, MemoryPropertyFlags as Flags};

use super::{context::Context, failed};
use crate::{DeviceKind, Error, Result};

/// Regions share buffers of up to this size, which every device can allocate.
const ARENA_BYTES: u64 = 1 << 30;
const ALIGNMENT: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// Where kernels read fastest.
    Device,
    /// The same, and mapped too if that costs nothing, as where a GPU shares the processor's memory.
    Weights,
    /// Mapped, for the processor to write and read.
    Host,
}

/// A part of a [`Buffer`]. It does not keep the buffer alive.
#[derive(Clone, Copy, Debug, Default)]
pub struct Region {
    pub buffer: vk::Buffer,
    pub offset: u64,
    pub bytes: u64,
    /// The device address of the region's start.
    pub address: u64,
}

impl Region {
    pub fn part(self, offset: u64, bytes: u64) -> Self {
        assert!(offset + bytes <= self.bytes, "{bytes} bytes at {offset} of {self:?}");
        Self { offset: self.offset + offset, bytes, address: self.address + offset, ..self }
    }
}

/// A buffer with an allocation of its own. Dropping it waits for the device.
pub struct Buffer {
    context: Arc<Context>,
    all: Region,
    memory: vk::DeviceMemory,
    mapping: Option<NonNull<u8>>,
}

// SAFETY: the mapping belongs to this buffer alone, and is valid on any thread.
unsafe impl Send for Buffer {}

impl Buffer {
    pub fn new(context: &Arc<Context>, bytes: u64, place: MemoryKind) -> Result<Self> {
        use vk::BufferUsageFlags as Usage;
        let Context { adapter, device, .. } = &**context;
        if bytes > adapter.max_buffer {
            return Err(Error::Shape(format!(
                "{} allocates at most {} MiB at once, but a matrix or a block of the cache needs {} MiB; \
                 use a smaller model or context, or another device",
                adapter.info.id,
                adapter.max_buffer >> 20,
                bytes.div_ceil(1 << 20),
            )));
        }
        if context.buffers.load(Relaxed) >= adapter.max_allocations {
            return Err(Error::OutOfMemory { device: adapter.info.id.clone(), needed: bytes, available: 0 });
        }
        let usage = Usage::STORAGE_BUFFER | Usage::SHADER_DEVICE_ADDRESS | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        let info = vk::BufferCreateInfo::default().size(bytes).usage(usage);
        // SAFETY: the size is within the limit. From here on, `Drop` destroys whatever has been made.
        let raw = unsafe { device.create_buffer(&info, None) }.map_err(failed("making a buffer"))?;
        let all = Region { buffer: raw, offset: 0, bytes, address: 0 };
        let mut buffer = Self { context: context.clone(), all, memory: vk::DeviceMemory::null(), mapping: None };
        context.allocated.fetch_add(bytes, Relaxed);
        context.buffers.fetch_add(1, Relaxed);
        // SAFETY: the memory meets the buffer's requirements, has an address, and is host-visible if it is mapped.
        unsafe {
            let is_mapped;
            (buffer.memory, is_mapped) = allocate(context, device.get_buffer_memory_requirements(raw), place)?;
            device.bind_buffer_memory(raw, buffer.memory, 0).map_err(failed("binding memory"))?;
            buffer.all.address = device.get_buffer_device_address(&vk::BufferDeviceAddressInfo::default().buffer(raw));
            if is_mapped {
                let mapping = device.map_memory(buffer.memory, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty());
                buffer.mapping = NonNull::new(mapping.map_err(failed("mapping memory"))?.cast());
            }
        }
        Ok(buffer)
    }

    pub fn all(&self) -> Region {
        self.all
    }

    /// The contents of a mapped buffer, whose size must be a multiple of `T`'s.
    ///
    /// # Safety
    /// No submission that uses the buffer may be pending while the slice lives.
    pub unsafe fn contents<T: bytemuck::Pod>(&mut self) -> &mut [T] {
        let mapping = self.mapping.expect("a host buffer is mapped");
        // SAFETY: the coherent mapping covers the buffer, and the caller keeps the device away from it.
        bytemuck::cast_slice_mut(unsafe { std::slice::from_raw_parts_mut(mapping.as_ptr(), self.all.bytes as usize) })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.context.settle();
        self.context.allocated.fetch_sub(self.all.bytes, Relaxed);
        self.context.buffers.fetch_sub(1, Relaxed);
        // SAFETY: the device is idle. Freeing memory unmaps it, and freeing none is allowed.
        unsafe {
            self.context.device.destroy_buffer(self.all.buffer, None);
            self.context.device.free_memory(self.memory, None);
        }
    }
}

/// Tries each suitable memory type, the best first, whose heap has room. Also says whether to map the memory.
fn allocate(context: &Context, needs: vk::MemoryRequirements, place: MemoryKind) -> Result<(vk::DeviceMemory, bool)> {
    let adapter = &context.adapter;
    let plain = Flags::DEVICE_LOCAL | Flags::HOST_VISIBLE | Flags::HOST_COHERENT | Flags::HOST_CACHED;
    let room = adapter.room();
    let wants_map =
        place == MemoryKind::Host || place == MemoryKind::Weights && adapter.info.kind != DeviceKind::Discrete;
    let maps =
        |kind: &vk::MemoryType| wants_map && kind.property_flags.contains(Flags::HOST_VISIBLE | Flags::HOST_COHERENT);
    let suits = |kind: &vk::MemoryType| match place {
        MemoryKind::Device | MemoryKind::Weights => adapter.heaps().any(|heap| heap == kind.heap_index as usize),
        MemoryKind::Host => maps(kind),
    };
    let mut types: Vec<_> = (adapter.memory.memory_types_as_slice().iter().zip(0..))
        .filter(|(kind, i)| needs.memory_type_bits >> i & 1 == 1 && plain.contains(kind.property_flags) && suits(kind))
        .collect();
    let available = types.iter().map(|(kind, _)| room[kind.heap_index as usize]).max().unwrap_or(0);
    let preferred = if place == MemoryKind::Host { Flags::HOST_CACHED } else { Flags::DEVICE_LOCAL };
    // Among equals, a driver lists the faster type first.
    types.sort_by_key(|(kind, _)| Reverse((kind.property_flags.contains(preferred), maps(kind))));
    for (kind, index) in types.into_iter().filter(|(kind, _)| room[kind.heap_index as usize] >= needs.size) {
        let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(index);
        // SAFETY: the type exists and needs no feature, and its heap is large enough.
        match unsafe { context.device.allocate_memory(&info.push_next(&mut flags), None) } {
            Err(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_OUT_OF_HOST_MEMORY) => {}
            other => return other.map(|memory| (memory, maps(kind))).map_err(failed("allocating memory")),
        }
    }
    Err(Error::OutOfMemory { device: adapter.info.id.clone(), needed: needs.size, available })
}

/// Regions of device memory packed into few buffers, since a device may allow only 4,096 allocations.
pub struct Arena {
    pub regions: Vec<Region>,
    buffers: Vec<Buffer>,
}

impl Arena {
    /// One region for each of `sizes`, which are not zero.
    pub fn new(context: &Arc<Context>, sizes: &[u64], kind: MemoryKind) -> Result<Self> {
        let (needed, available) = (sizes.iter().sum(), context.free_memory());
        if needed > available {
            return Err(Error::OutOfMemory { device: context.adapter.info.id.clone(), needed, available });
        }
        let (mut regions, mut buffers) = (Vec::new(), Vec::new());
        while regions.len() < sizes.len() {
            let (mut parts, mut end) = (Vec::new(), 0);
            for &size in &sizes[regions.len()..] {
                if end > 0 && end + size > ARENA_BYTES {
                    break;
                }
                parts.push((end, size));
                end += size.next_multiple_of(ALIGNMENT);
            }
            let buffer = Buffer::new(context, end, kind)?;
            regions.extend(parts.into_iter().map(|(offset, size)| buffer.all().part(offset, size)));
            buffers.push(buffer);
        }
        Ok(Self { regions, buffers })
    }

    /// The contents of a region, if the processor can write them.
    ///
    /// # Safety
    /// As for [`Buffer::contents`].
    pub unsafe fn mapped(&mut self, region: Region) -> Option<&mut [u8]> {
        let buffer = self.buffers.iter_mut().find(|it| it.all.buffer == region.buffer && it.mapping.is_some())?;
        // SAFETY: the caller's contract.
        Some(&mut unsafe { buffer.contents() }[region.offset as usize..][..region.bytes as usize])
    }
}
