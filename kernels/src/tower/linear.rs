//! A matrix with a bias, of any size and type.

use std::{io, sync::Arc};

use crate::{Matrix, ReadAt, TensorType};

/// A linear layer. Back ends pad both its sides with zeros to a multiple of 32.
#[derive(Clone, Debug)]
pub struct Linear {
    /// One or more matrices of the same size, each below the one before.
    pub parts: Vec<Matrix>,
    /// One for each of their rows.
    pub bias: Vec<f32>,
}

impl Linear {
    /// Its true outputs and inputs, if its pieces fit together.
    pub(super) fn shape(&self) -> Option<[usize; 2]> {
        let &Matrix { rows, cols, .. } = self.parts.first().filter(|it| it.rows > 0 && it.cols > 0)?;
        let fits = |it: &Matrix| (it.rows, it.cols) == (rows, cols) && cols.is_multiple_of(it.kind.block_size());
        (self.parts.iter().all(fits) && self.bias.len() == self.parts.len() * rows).then_some([self.bias.len(), cols])
    }

    /// Its outputs, padding included.
    pub fn outputs(&self) -> usize {
        self.bias.len().next_multiple_of(32)
    }

    /// Its inputs, likewise.
    pub fn inputs(&self) -> usize {
        self.parts[0].cols.next_multiple_of(32)
    }

    pub(crate) fn padded_bias(&self) -> Vec<f32> {
        self.bias.iter().copied().chain(std::iter::repeat(0.0)).take(self.outputs()).collect()
    }

    /// The padded matrix in a type that can be written. Nothing is read until its rows are.
    pub(crate) fn matrix(&self, kind: TensorType) -> Matrix {
        let (rows, cols) = (self.outputs(), self.inputs());
        match &self.parts[..] {
            [only] if (only.kind, only.rows, only.cols) == (kind, rows, cols) => only.clone(),
            parts => {
                Matrix { kind, rows, cols, source: Arc::new(Recoded { parts: parts.into(), kind, cols }), offset: 0 }
            }
        }
    }
}

/// It is read in whole rows.
struct Recoded {
    parts: Vec<Matrix>,
    kind: TensorType,
    cols: usize,
}

impl ReadAt for Recoded {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let row_bytes = self.cols / self.kind.block_size() * self.kind.type_size();
        let (first, count) = (offset as usize / row_bytes, buffer.len() / row_bytes);
        let mut values = vec![0.0; count * self.cols];
        for (part, start) in self.parts.iter().zip((0..).step_by(self.parts[0].rows)) {
            let rows = first.max(start)..(first + count).min(start + part.rows);
            if !rows.is_empty() {
                let stored = part.dequantize_rows(rows.start - start..rows.end - start).map_err(io::Error::other)?;
                let padded = values[(rows.start - first) * self.cols..].chunks_mut(self.cols);
                padded.zip(stored.chunks(part.cols)).for_each(|(to, from)| to[..from.len()].copy_from_slice(from));
            }
        }
        buffer.copy_from_slice(&self.kind.encode(&values).map_err(io::Error::other)?);
        Ok(())
    }
}
