//! Matrices that are quantized as they are read.

use std::io;

use qwen_run_kernels::{Matrix, ReadAt, TensorType};
use rayon::prelude::*;

/// The rows that one thread quantizes at a time.
const TASK_ROWS: usize = 32;

/// A matrix in another type. It is read in whole rows.
pub(super) struct QuantizingReader {
    pub name: String,
    /// One or more of the same size, each of which lies below the one before.
    pub parts: Vec<Matrix>,
    pub kind: TensorType,
    /// The original of each column, if they are reordered.
    pub columns: Option<Vec<usize>>,
}

impl QuantizingReader {
    fn rows(&self, first: usize, count: usize, out: &mut [u8]) -> qwen_run_kernels::Result<()> {
        let Matrix { rows, cols, .. } = self.parts[0];
        let mut values = Vec::with_capacity(count * cols);
        for row in first..first + count {
            let original = self.parts[row / rows].dequantize_rows(row % rows..row % rows + 1)?;
            match &self.columns {
                Some(columns) => values.extend(columns.iter().map(|&column| original[column])),
                None => values.extend(original),
            }
        }
        if !values.iter().all(|value| value.abs() <= half::f16::MAX.to_f32()) {
            let fault = format!("{} has a value that is not a number or is past F16's range", self.name);
            return Err(io::Error::new(io::ErrorKind::InvalidData, fault).into());
        }
        Ok(Matrix::quantize(self.kind, count, cols, &values)?.source.read_at(0, out)?)
    }
}

impl ReadAt for QuantizingReader {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let row_bytes = self.parts[0].cols / self.kind.block_size() * self.kind.type_size();
        assert!(offset.is_multiple_of(row_bytes as u64) && buffer.len().is_multiple_of(row_bytes), "whole rows");
        let first = (offset / row_bytes as u64) as usize;
        let tasks = buffer.par_chunks_mut(TASK_ROWS * row_bytes).enumerate();
        let done = tasks.try_for_each(|(task, out)| self.rows(first + task * TASK_ROWS, out.len() / row_bytes, out));
        done.map_err(|error| match error {
            qwen_run_kernels::Error::Read(error) => error,
            other => io::Error::other(other.to_string()),
        })
    }
}
