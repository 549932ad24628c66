//! GGML's blocks, rearranged into the tiles that `device/formats.cuh` describes. No bit changes.

use std::ops::Range;

use crate::{Matrix, TensorType};

/// The rows of a tile.
const TILE_ROWS: usize = 16;

/// The outputs that a block of a product owns together. Rows are padded with zeros to a multiple of this.
pub const GROUP: usize = 32;

/// The types of [`NATIVE_TYPES`](crate::gpu::NATIVE_TYPES), numbered as the kernels' `Kind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    Q4K,
    Q5K,
    Q6K,
    Q8_0,
    F16,
    Q4_0,
    Iq4Nl,
    Iq4Xs,
    MxFp4,
    /// For routers alone. It keeps its rows as they are.
    F32,
}

/// The shape of a matrix on the card.
#[derive(Clone, Copy, Debug)]
pub struct MatrixLayout {
    pub format: Packing,
    pub groups: usize,
    /// The chunks of a tile. The last is padded with zeros.
    pub chunks_across: usize,
}

impl MatrixLayout {
    /// For a matrix of a [converted](crate::gpu::convert) graph.
    pub fn of(matrix: &Matrix) -> Self {
        let (format, chunk_cols) = match matrix.kind {
            TensorType::Q4K => (Packing::Q4K, 256),
            TensorType::Q5K => (Packing::Q5K, 256),
            TensorType::Q6K => (Packing::Q6K, 128),
            TensorType::Q8_0 => (Packing::Q8_0, 128),
            TensorType::F16 => (Packing::F16, 64),
            TensorType::Q4_0 => (Packing::Q4_0, 256),
            TensorType::Iq4Nl => (Packing::Iq4Nl, 256),
            TensorType::Iq4Xs => (Packing::Iq4Xs, 256),
            TensorType::MxFp4 => (Packing::MxFp4, 256),
            TensorType::F32 => (Packing::F32, 32),
            kind => unreachable!("{kind:?} is converted before it is loaded"),
        };
        Self { format, groups: matrix.rows.div_ceil(GROUP), chunks_across: matrix.cols.div_ceil(chunk_cols) }
    }

    pub fn group_bytes(&self) -> usize {
        let chunk_bytes = match self.format {
            Packing::Q4K | Packing::Q4_0 | Packing::Iq4Nl => 2304,
            Packing::Q5K => 2816,
            Packing::Q6K => 1696,
            Packing::Q8_0 | Packing::Iq4Xs | Packing::MxFp4 => 2176,
            Packing::F16 | Packing::F32 => 2048,
        };
        self.chunks_across * chunk_bytes * (GROUP / TILE_ROWS)
    }

    pub fn bytes(&self) -> usize {
        self.groups * self.group_bytes()
    }

    /// Appends the group of `rows`, which are as GGML stores them. Padding rows are empty.
    pub fn append_group(&self, rows: [&[u8]; GROUP], to: &mut Vec<u8>) {
        if self.format == Packing::F32 {
            let end = to.len() + self.group_bytes();
            rows.iter().for_each(|row| to.extend_from_slice(row));
            return to.resize(end, 0);
        }
        let tiles = rows.as_chunks().0;
        for (chunk, rows) in (0..self.chunks_across).flat_map(|chunk| tiles.iter().map(move |rows| (chunk, rows))) {
            let mut tile = Tile { rows, to };
            match self.format {
                Packing::Q4K => tile.with_minima(144 * chunk, &[16, 48, 80, 112]),
                Packing::Q5K => tile.with_minima(176 * chunk, &[48, 80, 112, 144, 16]),
                Packing::Q6K => tile.half_of_q6_k(210 * (chunk / 2), chunk % 2),
                Packing::Q8_0 => tile.q8_0([0, 1, 2, 3].map(|i| 34 * (4 * chunk + i))),
                Packing::F16 => (0..4).for_each(|i| tile.run(32 * (4 * chunk + i), |t| [2 * t, 2 * t + 1])),
                Packing::Q4_0 | Packing::Iq4Nl => tile.small_blocks::<2>(chunk),
                Packing::MxFp4 => tile.small_blocks::<1>(chunk),
                Packing::Iq4Xs => tile.iq4_xs(136 * chunk),
                Packing::F32 => unreachable!("it has no tiles"),
            }
        }
    }
}

struct Tile<'a> {
    rows: &'a [&'a [u8]; TILE_ROWS],
    to: &'a mut Vec<u8>,
}

impl Tile<'_> {
    fn with_minima(&mut self, block: usize, runs: &[usize]) {
        runs.iter().for_each(|run| self.run_of_bytes(block + run));
        (0..TILE_ROWS).for_each(|row| self.put::<16>(row, block));
    }

    fn half_of_q6_k(&mut self, block: usize, half: usize) {
        [64 * half, 64 * half + 32, 128 + 32 * half].iter().for_each(|run| self.run_of_bytes(block + run));
        Self::TOP_ROWS.for_each(|g| self.put_pair::<8>(g, block + 192 + 8 * half));
        Self::TOP_ROWS.for_each(|g| self.put_pair::<2>(g, block + 208));
    }

    fn q8_0(&mut self, blocks: [usize; 4]) {
        blocks.iter().for_each(|block| self.run_of_bytes(block + 2));
        Self::TOP_ROWS.for_each(|g| blocks.iter().for_each(|&block| self.put_pair::<2>(g, block)));
    }

    /// Eight blocks, each a scale of `N` bytes and 16 of nibbles.
    fn small_blocks<const N: usize>(&mut self, chunk: usize) {
        let blocks: [usize; 8] = std::array::from_fn(|i| (N + 16) * (8 * chunk + i));
        blocks.as_chunks::<2>().0.iter().for_each(|pair| self.run_of_halves(pair.map(|at| at + N), |t| [t, 4 + t]));
        for index in 0..TILE_ROWS {
            let row = if N == 1 { index / 2 + index % 2 * 8 } else { index };
            blocks.iter().for_each(|&block| self.put::<N>(row, block));
        }
    }

    fn iq4_xs(&mut self, block: usize) {
        (0..4).for_each(|run| self.run_of_bytes(block + 8 + 32 * run));
        Self::TOP_ROWS.for_each(|g| self.put_pair::<8>(g, block));
    }

    /// The rows `g`, each of which shares its lanes with row `g + 8`.
    const TOP_ROWS: Range<usize> = 0..8;

    fn run_of_bytes(&mut self, at: usize) {
        self.run(at, |t| [t, 4 + t]);
    }

    /// The 32 bytes `at` in every row, with lane `(g, t)` taking `words(t)`.
    fn run(&mut self, at: usize, words: impl Fn(usize) -> [usize; 2]) {
        self.run_of_halves([at, at + 16], words);
    }

    /// The same for twice 16 bytes.
    fn run_of_halves(&mut self, halves: [usize; 2], words: impl Fn(usize) -> [usize; 2]) {
        for g in Self::TOP_ROWS {
            let [top, bottom]: [[u32; 8]; 2] =
                [g, g + 8].map(|row| bytemuck::cast(halves.map(|at| self.get::<16>(row, at))));
            let lanes = [0, 1, 2, 3].map(|t| words(t).map(|word| [top[word], bottom[word]]));
            self.to.extend_from_slice(bytemuck::bytes_of(&lanes));
        }
    }

    fn put_pair<const N: usize>(&mut self, g: usize, at: usize) {
        self.put::<N>(g, at);
        self.put::<N>(g + 8, at);
    }

    fn put<const N: usize>(&mut self, row: usize, at: usize) {
        self.to.extend_from_slice(&self.get::<N>(row, at));
    }

    fn get<const N: usize>(&self, row: usize, at: usize) -> [u8; N] {
        self.rows[row].get(at..).and_then(|rest| rest.first_chunk()).copied().unwrap_or([0; N])
    }
}
