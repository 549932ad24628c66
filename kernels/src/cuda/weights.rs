//! A graph's weights on a card.

use std::sync::Arc;

use rayon::prelude::*;

use super::args;
use super::card::{Address, Buffer, CudaQueue};
use super::layout::{GROUP, MatrixLayout};
use crate::{Graph, Matrix, MatrixId, Result, VectorId};

/// About how much of a matrix one thread holds at a time.
const PIECE_BYTES: usize = 1 << 20;

/// A cache line, on which every matrix and vector begins.
const ALIGNMENT: usize = 128;

/// Every matrix and vector, in one allocation so that none is rounded up to the driver's large pages.
pub struct CudaWeights<C: CudaQueue> {
    buffer: Buffer<C>,
    matrices: Vec<(usize, MatrixLayout)>,
    vectors: Vec<usize>,
}

impl<C: CudaQueue> CudaWeights<C> {
    /// Room for the weights of a converted graph.
    pub fn new(card: &Arc<C>, graph: &Graph) -> Result<Self> {
        let mut end = 0usize;
        let mut place = |bytes: usize| {
            let at = end.next_multiple_of(ALIGNMENT);
            end = at + bytes;
            at
        };
        let vectors: Vec<_> = graph.vectors.iter().map(|vector| place(size_of_val(vector.as_slice()))).collect();
        let matrices =
            graph.matrices.iter().map(MatrixLayout::of).map(|tiling| (place(tiling.bytes()), tiling)).collect();
        Ok(Self { buffer: Buffer::new(card, end)?, matrices, vectors })
    }

    /// Sends the weights of that graph, or of one with its shapes.
    pub fn fill(&self, graph: &Graph) -> Result<()> {
        crate::threads::start_rayon()?;
        graph.vectors.iter().zip(&self.vectors).try_for_each(|(vector, &at)| self.buffer.write(at, vector))?;
        graph
            .matrices
            .par_iter()
            .zip(&self.matrices)
            .try_for_each(|(matrix, &(at, tiling))| self.upload(matrix, at, tiling))
    }

    fn upload(&self, matrix: &Matrix, at: usize, tiling: MatrixLayout) -> Result<()> {
        let piece_groups = PIECE_BYTES.div_ceil(tiling.group_bytes());
        let firsts = (0..tiling.groups).into_par_iter().step_by(piece_groups);
        firsts.try_for_each_init(<(Vec<u8>, Vec<u8>)>::default, |(stored, tiled), first| {
            let groups = first..tiling.groups.min(first + piece_groups);
            let first_row = |group: usize| matrix.rows.min(group * GROUP);
            matrix.read_rows(first_row(groups.start)..first_row(groups.end), stored)?;
            let mut rows = stored.chunks(matrix.row_bytes());
            tiled.clear();
            groups.for_each(|_| tiling.append_group(std::array::from_fn(|_| rows.next().unwrap_or_default()), tiled));
            self.buffer.write(at + first * tiling.group_bytes(), tiled)
        })
    }

    pub fn tiling(&self, id: MatrixId) -> MatrixLayout {
        self.matrices[id.0].1
    }

    pub fn matrix(&self, id: MatrixId) -> args::Matrix {
        let (at, MatrixLayout { format, chunks_across, .. }) = self.matrices[id.0];
        args::Matrix {
            chunks: self.buffer.address().plus(at),
            kind: format as u32,
            chunks_across: chunks_across as u32,
        }
    }

    pub fn vector(&self, id: VectorId) -> Address {
        self.buffer.address().plus(self.vectors[id.0])
    }
}
