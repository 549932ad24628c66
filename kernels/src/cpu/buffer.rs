//! Large buffers, and sharing one among threads.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use bytemuck::Pod;
use memmap2::{MmapMut, MmapRaw};

use crate::{Result, memory};

/// Zeroed values straight from the system: aligned to a page, taking memory once written, given back on drop.
pub struct MappedBuffer<T> {
    map: MmapRaw,
    values: PhantomData<T>,
}

impl<T: Pod> MappedBuffer<T> {
    pub fn new(len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        let map = MmapMut::map_anon(bytes).map_err(|_| memory::refused(super::ID, bytes))?;
        Ok(Self { map: map.into(), values: PhantomData })
    }

    /// A large buffer that is used from its start: huge pages spare it most page faults and TLB misses.
    pub fn huge(len: usize) -> Result<Self> {
        let buffer = Self::new(len)?;
        #[cfg(target_os = "linux")]
        buffer.map.advise(memmap2::Advice::HugePage).ok();
        Ok(buffer)
    }

    fn raw(&self) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(self.map.as_mut_ptr().cast(), self.map.len() / size_of::<T>())
    }

    /// A part to change, for buffers too many to be [`SharedSlice`] one by one.
    ///
    /// # Safety
    /// While the part is alive, nothing else may refer to its values.
    #[expect(clippy::mut_from_ref)]
    pub unsafe fn part(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start + len <= self.raw().len());
        // SAFETY: the part is within the map, and the caller keeps it to itself.
        unsafe { std::slice::from_raw_parts_mut(self.raw().cast::<T>().add(start), len) }
    }

    /// A part to read, while other threads may be changing other [parts](Self::part).
    pub fn view(&self, start: usize, len: usize) -> &[T] {
        assert!(start + len <= self.raw().len());
        // SAFETY: the part is within the map, and whoever calls `part` ensures that nothing else refers to its values.
        unsafe { std::slice::from_raw_parts(self.raw().cast::<T>().add(start), len) }
    }
}

impl<T: Pod> Deref for MappedBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the map is private and aligned to a page, and any bytes are a `T`.
        unsafe { &*self.raw() }
    }
}

impl<T: Pod> DerefMut for MappedBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and `self` is borrowed mutably.
        unsafe { &mut *self.raw() }
    }
}

/// A slice of which each task of a job changes parts of its own.
pub struct SharedSlice<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: `part` hands each value to one thread at a time, which is sending it.
unsafe impl<T: Send> Sync for SharedSlice<'_, T> {}

impl<'a, T> SharedSlice<'a, T> {
    pub fn new(values: &'a mut [T]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), borrow: PhantomData }
    }

    /// # Safety
    /// Parts that are alive at the same time must not overlap.
    #[inline(always)]
    #[expect(clippy::mut_from_ref)]
    pub unsafe fn part(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the part is within the borrowed slice, and the caller keeps it to itself.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}

/// Piece `index` of `0..len` cut into pieces of `size`.
pub fn piece(index: usize, size: usize, len: usize) -> Range<usize> {
    index * size..len.min((index + 1) * size)
}
