//! The graph's matrices, repacked into tiles at their stored size.

use std::ops::Range;
use std::sync::OnceLock;

use bytemuck::{cast_slice, cast_slice_mut};

use super::buffer::{MappedBuffer, SharedSlice, piece};
use super::encoded::{Group, Rounding, Roundings};
use super::math::inputs::Input;
use super::math::product::{Block, Factor, STRIP_TILES, Sums, Tiles, are_few};
use super::math::{LANES, Simd};
use super::pool::ThreadPool;
use crate::{Matrix, MatrixId, Result, TensorType};

/// Evaluates `$body` with `$block` the type of block that holds `$kind`.
macro_rules! with_block {
    ($kind:expr, $block:ident => $body:expr) => {{
        use $crate::cpu::math::{blocks::*, floats::Columns, nonlinear::*, superblocks::*};
        with_block!($kind, $block => $body;
            Q2K => Q2K, Q3K => Q3K, Q4K => Q4K, Q5K => Q5K, Q6K => Q6K,
            Q4_0 => Q4_0, Q4_1 => Q4_1, Q5_0 => Q5_0, Q5_1 => Q5_1, Iq4Nl => Iq4Nl, Iq4Xs => Iq4Xs, MxFp4 => MxFp4,
            Q8_0 | Q8_1 | Iq3S | Iq3Xxs | Iq2S | Iq2Xs | Iq2Xxs | Iq1M | Iq1S => Q8_0,
            F16 => Columns<half::f16>, BF16 => Columns<half::bf16>, F32 | Q8K => Columns<f32>)
    }};
    ($kind:expr, $block:ident => $body:expr; $($($name:ident)|+ => $type:ty),*) => {
        match $kind {
            $($(TensorType::$name)|+ => {
                type $block = $type;
                $body
            })*
        }
    };
}

/// Roughly how much a thread reads and repacks at a time: little enough to stay in its cache.
const LOAD_BYTES: usize = 256 << 10;

/// How far ahead of a product with few rows its weights are prefetched: several times the latency of memory.
const PREFETCH_BYTES: usize = 6 << 10;

/// Where a matrix lies. It has an even number of tiles, the last filled up with zeros.
struct PackedMatrix {
    kind: TensorType,
    tiles: usize,
    tile_bytes: usize,
    start: usize,
}

impl PackedMatrix {
    fn bytes(&self, tiles: &Range<usize>) -> Range<usize> {
        self.start + tiles.start * self.tile_bytes..self.start + tiles.end * self.tile_bytes
    }
}

fn tile_bytes(matrix: &Matrix) -> usize {
    with_block!(matrix.kind, B => matrix.cols / <B as Factor>::Input::COLS * size_of::<B>())
}

fn tile_count(matrix: &Matrix) -> usize {
    matrix.rows.div_ceil(2 * LANES) * 2
}

/// Every matrix, in one buffer.
pub struct PackedWeights {
    bytes: MappedBuffer<u8>,
    places: Vec<PackedMatrix>,
}

impl PackedWeights {
    /// The memory that `matrices` will take.
    pub fn size(matrices: &[Matrix]) -> u64 {
        let size = |matrix| (tile_count(matrix) as u64).saturating_mul(tile_bytes(matrix) as u64);
        matrices.iter().map(size).fold(0, u64::saturating_add)
    }

    pub fn load(matrices: &[Matrix], pool: &mut ThreadPool) -> Result<Self> {
        let (mut places, mut tasks, mut end) = (Vec::new(), Vec::new(), 0);
        for (index, matrix) in matrices.iter().enumerate() {
            let place = PackedMatrix {
                kind: matrix.kind,
                tiles: tile_count(matrix),
                tile_bytes: tile_bytes(matrix),
                start: end,
            };
            let (filled, size) = (matrix.rows.div_ceil(LANES), LOAD_BYTES.div_ceil(place.tile_bytes));
            tasks.extend((0..filled.div_ceil(size)).map(|task| (index, piece(task, size, filled))));
            end += place.tiles * place.tile_bytes;
            places.push(place);
        }
        let mut bytes = MappedBuffer::huge(end)?;
        let (parts, failure) = (SharedSlice::new(&mut bytes), OnceLock::new());
        pool.run(&mut vec![Vec::new(); pool.threads()], tasks.len(), |stored, task| {
            let (index, tiles) = &tasks[task];
            let (matrix, range) = (&matrices[*index], places[*index].bytes(tiles));
            // SAFETY: each task has tiles of its own.
            let part = unsafe { parts.part(range.start, range.len()) };
            let rows = tiles.start * LANES..matrix.rows.min(tiles.end * LANES);
            if failure.get().is_none()
                && let Err(error) =
                    with_block!(matrix.kind, B => repack::<B>(matrix, rows, stored, cast_slice_mut(part)))
            {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(Self { bytes, places }), Err)
    }

    pub fn tiles(&self, id: MatrixId) -> usize {
        self.places[id.0].tiles
    }

    pub fn tile_bytes(&self, id: MatrixId) -> usize {
        self.places[id.0].tile_bytes
    }

    /// The forms of activations that `matrices` take.
    pub fn forms(&self, matrices: &[MatrixId]) -> Roundings {
        let mut wanted = Roundings::default();
        for id in matrices {
            wanted[with_block!(self.places[id.0].kind, B => Rounding::of::<<B as Factor>::Input>()) as usize] = true;
        }
        wanted
    }

    /// The values of one row.
    pub fn row(&self, id: MatrixId, row: usize, values: &mut [f32]) {
        let place = &self.places[id.0];
        let tile = &self.bytes[place.bytes(&(row / LANES..row / LANES + 1))];
        with_block!(place.kind, B => {
            for (block, values) in cast_slice::<u8, B>(tile).iter().zip(values.chunks_mut(<B as Factor>::Input::COLS)) {
                block.values(row % LANES, values);
            }
        });
    }

    /// Adds the product of a strip of tiles and `inputs` to `sums`.
    pub fn multiply<S: Simd>(&self, s: S, id: MatrixId, strip: Range<usize>, inputs: &Group<'_>, sums: Sums<'_>) {
        let place = &self.places[id.0];
        let bytes = &self.bytes[place.bytes(&strip)];
        // Many rows take long enough over a strip to fetch the whole of the next.
        let ahead = if are_few::<S>(inputs.count) { PREFETCH_BYTES } else { STRIP_TILES * place.tile_bytes } as isize;
        with_block!(place.kind, B => {
            let depth = place.tile_bytes / size_of::<B>();
            let tiles = Tiles { blocks: cast_slice(bytes), count: strip.len(), depth, stride: depth, ahead };
            B::multiply(s, tiles, inputs.rows(), sums);
        });
    }
}

/// What a type that has no block of its own is converted to.
pub(super) fn widened(kind: TensorType) -> Option<TensorType> {
    match kind {
        // It has a scale of 32 bits, which only floats hold without loss.
        TensorType::Q8K => Some(TensorType::F32),
        TensorType::Iq4Nl | TensorType::Iq4Xs | TensorType::MxFp4 => None,
        _ => kind.in_candle().is_none().then_some(TensorType::Q8_0),
    }
}

/// Reads `rows` through the buffer `stored` into their tiles.
fn repack<B: Block>(matrix: &Matrix, rows: Range<usize>, stored: &mut Vec<u8>, tiles: &mut [B]) -> Result<()> {
    let count = rows.len();
    match widened(matrix.kind) {
        Some(kind) => *stored = kind.encode(&matrix.dequantize_rows(rows)?)?,
        None => matrix.read_rows(rows, stored)?,
    }
    let (depth, row_bytes) = (matrix.cols / B::Input::COLS, stored.len() / count);
    let block_bytes = row_bytes / depth;
    for (tile, stored) in tiles.chunks_mut(depth).zip(stored.chunks(LANES * row_bytes)) {
        for (index, block) in tile.iter_mut().enumerate() {
            let part = |lane: usize| &stored[lane * row_bytes + index * block_bytes..][..block_bytes];
            match stored.len() / row_bytes {
                LANES => block.put_all(&std::array::from_fn(part)),
                lanes => (0..lanes).for_each(|lane| block.put(lane, part(lane))),
            }
        }
    }
    Ok(())
}
