//! Weights as a file stores them, read a few rows at a time.

use std::{fmt, io, ops::Range, sync::Arc};

use crate::{Result, TensorType};

/// Bytes that can be read at any offset, from several threads: a file, memory or a generator.
///
/// Back ends keep weights in layouts of their own, so they read through a small buffer and never hold both copies.
pub trait ReadAt: Send + Sync {
    /// Fills `buffer` with the bytes at `offset`.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
}

impl ReadAt for Vec<u8> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let bytes = self.get(offset as usize..).and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }
}

/// A weight matrix in GGML's layout: `rows` outputs, each a run of blocks that covers `cols` inputs.
#[derive(Clone)]
pub struct Matrix {
    /// The block format.
    pub kind: TensorType,
    /// Outputs.
    pub rows: usize,
    /// Inputs.
    pub cols: usize,
    /// Where the bytes are.
    pub source: Arc<dyn ReadAt>,
    /// Where in the source the first row begins.
    pub offset: u64,
}

impl Matrix {
    /// Quantizes row-major `values` into a matrix held in memory.
    pub fn quantize(kind: TensorType, rows: usize, cols: usize, values: &[f32]) -> Result<Self> {
        assert_eq!(values.len(), rows * cols, "the values of a {rows} by {cols} matrix");
        Ok(Self { kind, rows, cols, source: Arc::new(kind.encode(values)?), offset: 0 })
    }

    /// The identity, in F16.
    pub fn identity(size: usize) -> Self {
        Self { kind: TensorType::F16, rows: size, cols: size, source: Arc::new(Identity(size as u64)), offset: 0 }
    }

    /// The stored size of one row.
    pub fn row_bytes(&self) -> usize {
        self.cols / self.kind.block_size() * self.kind.type_size()
    }

    /// The stored size of the matrix.
    pub fn bytes(&self) -> u64 {
        self.rows as u64 * self.row_bytes() as u64
    }

    /// Replaces the contents of `buffer` with the stored bytes of `rows`.
    pub fn read_rows(&self, rows: Range<usize>, buffer: &mut Vec<u8>) -> Result<()> {
        assert!(rows.end <= self.rows, "rows {rows:?} of {self:?}");
        buffer.resize(rows.len() * self.row_bytes(), 0);
        Ok(self.source.read_at(self.offset + rows.start as u64 * self.row_bytes() as u64, buffer)?)
    }

    /// A matrix of the rows `row(0)` to `row(rows - 1)` of this one. Nothing is read until its own rows are.
    #[must_use]
    pub fn select_rows(&self, rows: usize, row: impl Fn(usize) -> usize + Send + Sync + 'static) -> Self {
        Self { rows, source: Arc::new(SelectedRows { from: self.clone(), row }), offset: 0, ..*self }
    }

    /// The values of `rows`, row-major.
    pub fn dequantize_rows(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        let mut bytes = Vec::new();
        self.read_rows(rows, &mut bytes)?;
        self.kind.decode(&bytes)
    }
}

struct Identity(u64);

impl ReadAt for Identity {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (one, period) = (half::f16::ONE.to_le_bytes(), 2 * (self.0 + 1));
        for (byte, at) in buffer.iter_mut().zip(offset..) {
            *byte = one.get((at % period) as usize).copied().unwrap_or(0);
        }
        Ok(())
    }
}

struct SelectedRows<F> {
    from: Matrix,
    row: F,
}

impl<F: Fn(usize) -> usize + Send + Sync> ReadAt for SelectedRows<F> {
    fn read_at(&self, offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        let row_bytes = self.from.row_bytes();
        let (mut next, mut skip) = ((offset / row_bytes as u64) as usize, (offset % row_bytes as u64) as usize);
        while !buffer.is_empty() {
            // Rows that follow each other in the source are read together.
            let (first, wanted) = ((self.row)(next), (skip + buffer.len()).div_ceil(row_bytes));
            let rows = (1..wanted).find(|&i| (self.row)(next + i) != first + i).unwrap_or(wanted);
            let (part, rest) = buffer.split_at_mut(buffer.len().min(rows * row_bytes - skip));
            self.from.source.read_at(self.from.offset + first as u64 * row_bytes as u64 + skip as u64, part)?;
            (buffer, next, skip) = (rest, next + rows, 0);
        }
        Ok(())
    }
}

impl fmt::Debug for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {} by {} {:?} matrix", self.rows, self.cols, self.kind)
    }
}
