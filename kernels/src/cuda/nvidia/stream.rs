//! A queue on a real card. Recordings are CUDA graphs.

use std::sync::{Arc, Mutex, PoisonError};
use std::{ffi::c_void, ptr};

use cudarc::driver::{DriverError, result, sys};

use super::context::Context;
use super::pinned::{PIECE_BYTES, Pinned};
use crate::cuda::args::Launch;
use crate::cuda::card::{Address, CudaQueue};
use crate::{Error, Result};

pub struct Stream {
    context: Arc<Context>,
    handle: sys::CUstream,
    /// Every copy to or from the host passes through it.
    pinned: Mutex<Pinned>,
}

pub struct Recording {
    context: Arc<Context>,
    handle: sys::CUgraphExec,
}

// SAFETY: the driver's handles belong to no thread.
unsafe impl Send for Stream {}
// SAFETY: the driver lets several threads queue work on one stream.
unsafe impl Sync for Stream {}
// SAFETY: the driver's handles belong to no thread.
unsafe impl Send for Recording {}

impl Stream {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        let pinned = Mutex::new(Pinned::new(context.clone())?);
        let handle =
            context.call("make a stream", || result::stream::create(result::stream::StreamKind::NonBlocking))?;
        Ok(Self { context, handle, pinned })
    }

    /// Adds a launch to the capture. One that is `dependent` may start before the launch ahead of it ends.
    ///
    /// # Safety
    ///
    /// The stream must be capturing, so that nothing runs.
    unsafe fn capture(&self, launch: &Launch, dependent: bool) -> Result<(), DriverError> {
        let mut attribute = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let config = sys::CUlaunchConfig {
            gridDimX: launch.grid[0],
            gridDimY: launch.grid[1],
            gridDimZ: launch.grid[2],
            blockDimX: launch.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: launch.shared_bytes,
            hStream: self.handle,
            attrs: &mut attribute,
            numAttrs: dependent.into(),
        };
        let mut args = [launch.args.as_ptr().cast::<c_void>().cast_mut()];
        // SAFETY: the kernel takes one argument, of these bytes, which the driver copies now.
        unsafe {
            sys::cuLaunchKernelEx(&config, self.context.function(launch.kernel), args.as_mut_ptr(), ptr::null_mut())
        }
        .result()
    }
}

impl CudaQueue for Stream {
    type Recording = Recording;

    fn id(&self) -> String {
        self.context.properties.info.id.clone()
    }

    fn multiprocessors(&self) -> usize {
        self.context.properties.multiprocessors
    }

    fn free_bytes(&self) -> Result<u64> {
        Ok(self.context.call("report its memory", result::mem_get_info)?.0 as u64)
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        // SAFETY: the memory is only ever addressed as a number.
        let found = self.context.call("allocate memory", || match unsafe { result::malloc_sync(bytes) } {
            Err(DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Ok(None),
            other => other.map(Some),
        })?;
        match found {
            Some(address) => Ok(Address(address)),
            None => Err(Error::OutOfMemory { device: self.id(), needed: bytes as u64, available: self.free_bytes()? }),
        }
    }

    unsafe fn free(&self, address: Address) {
        // These fail only on a lost card, which runs nothing any more.
        let _ = self.wait();
        // SAFETY: the caller's contract, and the queue is empty.
        let _ = self.context.call("free memory", || unsafe { result::free_sync(address.0) });
    }

    unsafe fn zero(&self, to: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        self.context.call("clear memory", || unsafe { result::memset_d8_async(to.0, 0, bytes, self.handle) })
    }

    unsafe fn upload(&self, to: Address, bytes: &[u8]) -> Result<()> {
        for (index, bytes) in bytes.chunks(PIECE_BYTES).enumerate() {
            let (mut pinned, to) =
                (self.pinned.lock().unwrap_or_else(PoisonError::into_inner), to.plus(index * PIECE_BYTES));
            // SAFETY: every copy of a piece is queued on this stream before the lock is given back.
            let piece = unsafe { pinned.piece(bytes.len(), || self.wait()) }?;
            piece.copy_from_slice(bytes);
            // SAFETY: the caller's contract, and the piece stays as it is until the stream has been waited for.
            self.context.call("take data", || unsafe { result::memcpy_htod_async(to.0, piece, self.handle) })?;
        }
        Ok(())
    }

    unsafe fn download(&self, from: Address, bytes: &mut [u8]) -> Result<()> {
        let mut pinned = self.pinned.lock().unwrap_or_else(PoisonError::into_inner);
        for (index, bytes) in bytes.chunks_mut(PIECE_BYTES).enumerate() {
            // SAFETY: as in `upload`.
            let piece = unsafe { pinned.piece(bytes.len(), || self.wait()) }?;
            // SAFETY: the caller's contract, and the copy ends before the piece is read.
            self.context.call("run a step", || unsafe {
                result::memcpy_dtoh_async(piece, from.plus(index * PIECE_BYTES).0, self.handle)?;
                result::stream::synchronize(self.handle)
            })?;
            bytes.copy_from_slice(piece);
        }
        Ok(())
    }

    unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        self.context.call("copy memory", || unsafe { result::memcpy_dtod_async(to.0, from.0, bytes, self.handle) })
    }

    fn record(&self, launches: Vec<Launch>, overlap: bool) -> Result<Recording> {
        let dependent = overlap && self.context.dependent_launch;
        // SAFETY: the launches fall within the capture, which ends even if one fails. An executable graph does not
        // need the graph that it was made from.
        let handle = self.context.call("record a step", || unsafe {
            // A relaxed capture lets other models in the process allocate meanwhile.
            result::stream::begin_capture(self.handle, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
            let captured =
                launches.iter().enumerate().try_for_each(|(i, launch)| self.capture(launch, dependent && i > 0));
            let graph = result::stream::end_capture(self.handle).map_err(|error| captured.err().unwrap_or(error))?;
            let handle = captured.and_then(|()| result::graph::instantiate(graph, sys::CUgraphInstantiate_flags(0)));
            result::graph::destroy(graph).and(handle)
        })?;
        Ok(Recording { context: self.context.clone(), handle })
    }

    unsafe fn replay(&self, recording: &Recording) -> Result<()> {
        // SAFETY: the caller's contract.
        self.context.call("start a step", || unsafe { result::graph::launch(recording.handle, self.handle) })
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the stream lives until `drop`.
        self.context.call("run a step", || unsafe { result::stream::synchronize(self.handle) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // Queued copies read the pinned memory, which is freed next.
        let _ = self.wait();
        // SAFETY: this is the handle's last use.
        let _ = self.context.call("end a stream", || unsafe { result::stream::destroy(self.handle) });
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use. The driver finishes a graph that is running.
        let _ = self.context.call("drop a recording", || unsafe { result::graph::exec_destroy(self.handle) });
    }
}
