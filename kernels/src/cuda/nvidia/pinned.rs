//! Host memory that a card reaches by itself, so that a copy runs at the bus's speed and the host need not wait for it.

use std::{ops::Range, ptr::NonNull, sync::Arc};

use cudarc::driver::result;

use super::context::Context;
use crate::Result;

/// The most that one copy takes. The host fills the next piece while the card reads this one.
pub const PIECE_BYTES: usize = 1 << 20;

const BYTES: usize = 32 * PIECE_BYTES;

/// Where pieces begin, as the card reads them best.
const ALIGNMENT: usize = 256;

/// Hands out the parts of a buffer in turn.
#[derive(Default)]
struct Ring {
    used: usize,
}

impl Ring {
    /// The next `len` bytes, and whether copies that are still queued may be using them.
    fn take(&mut self, len: usize) -> (Range<usize>, bool) {
        let wraps = self.used + len > BYTES;
        let start = if wraps { 0 } else { self.used };
        self.used = (start + len).next_multiple_of(ALIGNMENT);
        (start..start + len, wraps)
    }
}

pub struct Pinned {
    context: Arc<Context>,
    start: NonNull<u8>,
    ring: Ring,
}

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Pinned {}

impl Pinned {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        // SAFETY: the driver gives this many bytes, which are cleared before anything refers to them.
        let start = context.call("pin memory", || unsafe {
            let start = result::malloc_host(BYTES, 0)?.cast::<u8>();
            start.write_bytes(0, BYTES);
            Ok(NonNull::new_unchecked(start))
        })?;
        Ok(Self { context, start, ring: Ring::default() })
    }

    /// Room for a copy of up to [`PIECE_BYTES`].
    ///
    /// # Safety
    ///
    /// `wait` must return only when the copies from and to earlier pieces have ended.
    pub unsafe fn piece(&mut self, len: usize, wait: impl FnOnce() -> Result<()>) -> Result<&mut [u8]> {
        assert!(len <= PIECE_BYTES);
        let (range, is_busy) = self.ring.take(len);
        if is_busy {
            wait()?;
        }
        // SAFETY: the range is within the memory, and no copy uses it.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr().add(range.start), len) })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: this is the memory's last use, and its stream has been waited for.
        let _ = self.context.call("unpin memory", || unsafe { result::free_host(self.start.as_ptr().cast()) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_piece_is_given_again_without_a_wait() {
        let (mut ring, mut rng, mut end, mut waits) = (Ring::default(), fastrand::Rng::with_seed(1), 0, 0);
        for _ in 0..1000 {
            let (range, is_busy) = ring.take(rng.usize(1..=PIECE_BYTES));
            assert!(range.end <= BYTES && range.start.is_multiple_of(ALIGNMENT) && is_busy == (range.start < end));
            (end, waits) = (range.end, waits + usize::from(is_busy));
        }
        assert!((10..20).contains(&waits), "{waits}");
    }
}
