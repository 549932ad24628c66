//! The graph's matrices, repacked into tiles at their stored size.
//!
//! Routed experts are most of a mixture, and a step reads few of them, so each is loaded when it is first needed. Fresh
//! memory costs more than reading and repacking do. So in its first step an expert passes through a buffer that stays in
//! the processor's cache, and it gets its own memory when it is chosen again. Those lie one after another as they come,
//! so that no huge page is cleared for a part of it. The others are loaded while there is nothing else to do.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::buffer::{MappedBuffer, SharedSlice, piece};
use super::encoded::{Group, Rounding, Roundings};
use super::math::inputs::Input;
use super::math::product::{Block, Factor, STRIP_TILES, Sums, Tiles, are_few};
use super::math::{LANES, Simd};
use super::pool::ThreadPool;
use super::repack::repack;
use crate::memory::Promise;
use crate::{Error, Experts, Graph, Layer, Matrix, MatrixId, Result, TensorType};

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

/// Roughly how much each thread loads in idle time before the caller looks for work again: a few milliseconds' worth.
const IDLE_BYTES: usize = 2 << 20;

/// How far ahead of a product with few rows its weights are prefetched: several times the latency of memory.
const PREFETCH_BYTES: usize = 6 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Residence {
    Unread,
    /// It is read from the file for each product.
    Passing,
    /// From this byte on.
    Kept(usize),
}

/// Aligned as blocks are.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u32; LANES]);

thread_local! {
    /// A strip of a passing expert, as stored and as tiles.
    static PASSING: RefCell<(Vec<u8>, Vec<CacheLine>)> = const { RefCell::new((Vec::new(), Vec::new())) };
}

enum Place {
    /// From this byte on.
    Whole(usize),
    /// Stacked experts: their source, and where each is.
    Experts(Matrix, Vec<Residence>),
}

/// Where a matrix lies. It has an even number of tiles, the last filled up with zeros.
struct PackedMatrix {
    kind: TensorType,
    tiles: usize,
    tile_bytes: usize,
    place: Place,
}

impl PackedMatrix {
    /// Of each expert, if it has any.
    fn residences(&mut self) -> &mut [Residence] {
        if let Place::Experts(_, residences) = &mut self.place { residences } else { &mut [] }
    }

    /// Where some tiles lie, or their source if they are not in memory. They must not be of several experts.
    fn find(&self, tiles: &Range<usize>) -> Result<Range<usize>, &Matrix> {
        let (start, first) = match &self.place {
            Place::Whole(start) => (*start, tiles.start),
            Place::Experts(matrix, residences) => {
                let each = self.tiles / residences.len();
                let Residence::Kept(start) = residences[tiles.start / each] else { return Err(matrix) };
                (start, tiles.start % each)
            }
        };
        Ok(start + first * self.tile_bytes..start + (first + tiles.len()) * self.tile_bytes)
    }
}

/// Some tiles of a matrix, and the byte at which they are to begin.
struct Part {
    id: MatrixId,
    matrix: Matrix,
    tiles: Range<usize>,
    start: usize,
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
    /// How many of them are taken. The others are for experts.
    used: usize,
    places: Vec<PackedMatrix>,
    /// The memory of the experts that are not kept yet.
    promise: Promise,
    /// The first read that failed, after which products mean nothing.
    failure: OnceLock<Error>,
}

impl PackedWeights {
    /// The memory that `matrices` will take.
    pub fn size(matrices: &[Matrix]) -> u64 {
        let size = |matrix| (tile_count(matrix) as u64).saturating_mul(tile_bytes(matrix) as u64);
        matrices.iter().map(size).fold(0, u64::saturating_add)
    }

    /// Loads every matrix but the routed experts'.
    pub fn load(graph: &Graph, pool: &mut ThreadPool) -> Result<Self> {
        let mut counts = vec![None; graph.matrices.len()];
        for &Experts { stacked, count, .. } in graph.layers.iter().filter_map(Layer::experts) {
            [stacked.gate, stacked.up, stacked.down].iter().for_each(|id| counts[id.0] = Some(count));
        }
        Self::of_matrices(&graph.matrices, counts, pool)
    }

    /// The same, given how many experts each matrix has, if it has any.
    pub fn of_matrices(matrices: &[Matrix], counts: Vec<Option<usize>>, pool: &mut ThreadPool) -> Result<Self> {
        let (mut places, mut parts, mut used, mut promised) = (Vec::new(), Vec::new(), 0, 0);
        for (index, (matrix, count)) in matrices.iter().cloned().zip(counts).enumerate() {
            let (kind, tiles, tile_bytes) = (matrix.kind, tile_count(&matrix), tile_bytes(&matrix));
            let place = if let Some(count) = count {
                promised += tiles * tile_bytes;
                Place::Experts(matrix, vec![Residence::Unread; count])
            } else {
                let start = used;
                parts.push(Part { id: MatrixId(index), tiles: 0..matrix.rows.div_ceil(LANES), matrix, start });
                used += tiles * tile_bytes;
                Place::Whole(start)
            };
            places.push(PackedMatrix { kind, tiles, tile_bytes, place });
        }
        let (bytes, promise) = (MappedBuffer::huge(used + promised)?, Promise::new(promised as u64));
        let mut weights = Self { bytes, used, places, promise, failure: OnceLock::new() };
        weights.fill(pool, &parts);
        weights.take_failure().map(|()| weights)
    }

    /// Reads parts that do not overlap in memory.
    fn fill(&mut self, pool: &mut ThreadPool, parts: &[Part]) {
        let Self { bytes, places, failure, .. } = self;
        let mut tasks = Vec::new();
        for part in parts {
            let (size, count) = (LOAD_BYTES.div_ceil(places[part.id.0].tile_bytes), part.tiles.len());
            tasks.extend((0..count.div_ceil(size)).map(|task| (part, piece(task, size, count))));
        }
        let bytes = SharedSlice::new(bytes);
        pool.run(&mut vec![Vec::new(); pool.threads()], tasks.len(), |stored, task| {
            let (Part { id, matrix, tiles, start }, own) = &tasks[task];
            let tile_bytes = places[id.0].tile_bytes;
            // SAFETY: each task has tiles of its own, in a part that no other overlaps.
            let bytes = unsafe { bytes.part(start + own.start * tile_bytes, own.len() * tile_bytes) };
            read(matrix, &(tiles.start + own.start..tiles.start + own.end), stored, bytes, failure);
        });
    }

    /// Readies the experts that a step has chosen.
    pub fn admit(&mut self, pool: &mut ThreadPool, experts: &Experts, chosen: impl Iterator<Item = usize>) {
        let ids = [experts.stacked.gate, experts.stacked.up, experts.stacked.down];
        let mut again = Vec::new();
        for (expert, id) in chosen.flat_map(|expert| ids.map(|id| (expert, id))) {
            match self.places[id.0].residences().get_mut(expert) {
                Some(residence @ Residence::Unread) => *residence = Residence::Passing,
                Some(Residence::Passing) => again.push((id, expert)),
                Some(Residence::Kept(_)) | None => {}
            }
        }
        self.keep(pool, &again);
    }

    /// Loads a few of the experts that are not in memory, and says whether there were any.
    pub fn load_more(&mut self, pool: &mut ThreadPool) -> Result<bool> {
        let (mut some, mut room) = (Vec::new(), IDLE_BYTES * pool.threads());
        for (index, place) in self.places.iter_mut().enumerate() {
            let (bytes, residences) = (place.tiles * place.tile_bytes, place.residences());
            for (expert, residence) in residences.iter().enumerate() {
                if room > 0 && !matches!(residence, Residence::Kept(_)) {
                    some.push((MatrixId(index), expert));
                    room = room.saturating_sub(bytes / residences.len());
                }
            }
        }
        self.keep(pool, &some);
        self.take_failure().map(|()| !some.is_empty())
    }

    /// Gives some experts memory of their own, unless a read fails.
    fn keep(&mut self, pool: &mut ThreadPool, experts: &[(MatrixId, usize)]) {
        let (mut parts, mut end) = (Vec::new(), self.used);
        for &(id, expert) in experts {
            if let PackedMatrix { tiles, tile_bytes, place: Place::Experts(matrix, all), .. } = &self.places[id.0] {
                let each = tiles / all.len();
                parts.push(Part { id, matrix: matrix.clone(), tiles: piece(expert, each, *tiles), start: end });
                end += each * tile_bytes;
            }
        }
        if parts.is_empty() {
            return;
        }
        self.fill(pool, &parts);
        if self.failure.get().is_some() {
            return;
        }
        self.promise.redeem((end - self.used) as u64);
        self.used = end;
        for (&(id, expert), part) in experts.iter().zip(parts) {
            self.places[id.0].residences()[expert] = Residence::Kept(part.start);
        }
    }

    /// Whether every read since the last call has worked.
    pub fn take_failure(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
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
        let Ok(bytes) = place.find(&(row / LANES..row / LANES + 1)) else {
            unreachable!("no row of an expert is looked up")
        };
        let tile = &self.bytes[bytes];
        with_block!(place.kind, B => {
            for (block, values) in cast_slice::<u8, B>(tile).iter().zip(values.chunks_mut(<B as Factor>::Input::COLS)) {
                block.values(row % LANES, values);
            }
        });
    }

    /// Adds the product of a strip of tiles and `inputs` to `sums`.
    pub fn multiply<S: Simd>(&self, s: S, id: MatrixId, strip: Range<usize>, inputs: &Group<'_>, sums: Sums<'_>) {
        let place = &self.places[id.0];
        let matrix = match place.find(&strip) {
            Ok(bytes) => {
                // Many rows take long enough over a strip to fetch the whole of the next.
                let ahead = if are_few::<S>(inputs.count) { PREFETCH_BYTES } else { STRIP_TILES * place.tile_bytes };
                return multiply(s, place, &self.bytes[bytes], ahead, inputs, sums);
            }
            Err(matrix) => matrix,
        };
        PASSING.with_borrow_mut(|(stored, lines)| {
            let len = strip.len() * place.tile_bytes;
            lines.clear();
            lines.resize(len.div_ceil(size_of::<CacheLine>()), CacheLine::zeroed());
            let bytes = &mut cast_slice_mut(lines)[..len];
            read(matrix, &strip, stored, bytes, &self.failure);
            multiply(s, place, bytes, 0, inputs, sums);
        });
    }
}

/// `bytes` are some tiles of a matrix.
fn multiply<S: Simd>(s: S, place: &PackedMatrix, bytes: &[u8], ahead: usize, inputs: &Group<'_>, sums: Sums<'_>) {
    with_block!(place.kind, B => {
        let (depth, count) = (place.tile_bytes / size_of::<B>(), bytes.len() / place.tile_bytes);
        let tiles = Tiles { blocks: cast_slice(bytes), count, depth, stride: depth, ahead: ahead as isize };
        B::multiply(s, tiles, inputs.rows(), sums);
    });
}

/// Repacks `tiles` into `bytes` through the buffer `stored`, unless a read has failed.
fn read(matrix: &Matrix, tiles: &Range<usize>, stored: &mut Vec<u8>, bytes: &mut [u8], failure: &OnceLock<Error>) {
    let rows = tiles.start * LANES..matrix.rows.min(tiles.end * LANES);
    if failure.get().is_none()
        && let Err(error) = with_block!(matrix.kind, B => repack::<B>(matrix, rows, stored, cast_slice_mut(bytes)))
    {
        failure.get_or_init(|| error);
    }
}
