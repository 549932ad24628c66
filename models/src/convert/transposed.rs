//! Stacked matrices of floats, each with its rows and columns exchanged.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use qwen_run_kernels::{Matrix, ReadAt};

/// A conversion's threads read from a few matrices at a time.
const KEPT: usize = 8;

/// Each matrix of `stack` has `height` rows. The result is read in whole rows.
pub(super) fn transposed(stack: Matrix, height: usize) -> Matrix {
    let (kind, rows) = (stack.kind, stack.rows / height * stack.cols);
    Matrix {
        kind,
        rows,
        cols: height,
        source: Arc::new(Transposed { stack, height, kept: Mutex::default() }),
        offset: 0,
    }
}

struct Transposed {
    stack: Matrix,
    height: usize,
    /// The stored bytes of the latest matrices, by their index.
    kept: Mutex<VecDeque<(usize, Arc<Vec<u8>>)>>,
}

impl Transposed {
    fn stored(&self, index: usize) -> io::Result<Arc<Vec<u8>>> {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, bytes)) = kept.iter().find(|it| it.0 == index) {
            return Ok(bytes.clone());
        }
        let mut bytes = Vec::new();
        self.stack.read_rows(index * self.height..(index + 1) * self.height, &mut bytes).map_err(io::Error::other)?;
        kept.truncate(KEPT - 1);
        kept.push_front((index, bytes.into()));
        Ok(kept[0].1.clone())
    }
}

impl ReadAt for Transposed {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (size, width) = (self.stack.kind.type_size(), self.stack.cols);
        for (out, row) in buffer.chunks_mut(self.height * size).zip(offset as usize / (self.height * size)..) {
            let stored = self.stored(row / width)?;
            let column = stored[row % width * size..].chunks(width * size);
            out.chunks_mut(size).zip(column).for_each(|(out, from)| out.copy_from_slice(&from[..size]));
        }
        Ok(())
    }
}
