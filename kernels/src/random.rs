//! Seeded random weights of any type and size, for tests and benchmarks.

use std::{io, sync::Arc};

use crate::{Matrix, ReadAt, Result, TensorType};

/// The values in a piece: one block of the widest types.
const PIECE_VALUES: usize = 256;
/// The distinct pieces that a matrix is drawn from.
const PIECES: usize = 64;

/// A matrix with mean 0 and deviation `1 / sqrt(cols)`, so that a product keeps the size of its input.
///
/// Quantizing billions of values would take minutes, so the matrix is a random string of a few quantized pieces,
/// made as it is read.
pub fn matrix(kind: TensorType, rows: usize, cols: usize, rng: &mut fastrand::Rng) -> Result<Matrix> {
    let deviation = 1.0 / (cols as f32).sqrt();
    let pieces = match kind.in_candle() {
        Some(_) => quantized_pieces(kind, deviation, rng)?,
        None => arbitrary_pieces(kind, deviation, rng)?,
    };
    // A narrow block is drawn by itself, which keeps short rows distinct.
    let unit = kind.type_size() * (32 / kind.block_size()).max(1);
    Ok(Matrix { kind, rows, cols, source: Arc::new(Drawn { pieces, unit, seed: rng.u64(..) }), offset: 0 })
}

fn quantized_pieces(kind: TensorType, deviation: f32, rng: &mut fastrand::Rng) -> Result<Vec<u8>> {
    let mut values = Vec::with_capacity(PIECES * PIECE_VALUES);
    for _ in 0..PIECES / 2 {
        let scale = 2.0 * deviation * (0.7 + 0.6 * rng.f32());
        let piece: Vec<f32> = (0..PIECE_VALUES).map(|_| scale * (rng.f32() + rng.f32() + rng.f32() - 1.5)).collect();
        values.extend(&piece);
        values.extend(piece.iter().rev().map(|v| -v));
    }
    kind.encode(&values)
}

/// For types that cannot be encoded: random bytes, of which those blocks are kept whose values have about the right size.
fn arbitrary_pieces(kind: TensorType, deviation: f32, rng: &mut fastrand::Rng) -> Result<Vec<u8>> {
    let (mut pieces, mut block) = (Vec::new(), vec![0; kind.type_size()]);
    while pieces.len() < PIECES * PIECE_VALUES / kind.block_size() * block.len() {
        rng.fill(&mut block);
        let squares: f32 = kind.decode(&block)?.iter().map(|value| value * value).sum();
        if (0.6..1.5).contains(&((squares / kind.block_size() as f32).sqrt() / deviation)) {
            pieces.extend(&block);
        }
    }
    Ok(pieces)
}

/// Weights for a norm, near `gain`.
pub fn norm(len: usize, gain: f32, rng: &mut fastrand::Rng) -> Vec<f32> {
    (0..len).map(|_| gain * (0.7 + 0.6 * rng.f32())).collect()
}

/// An endless string of `unit`-byte parts of `pieces`.
struct Drawn {
    pieces: Vec<u8>,
    unit: usize,
    seed: u64,
}

impl ReadAt for Drawn {
    fn read_at(&self, offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        let units = self.pieces.len() / self.unit;
        let (mut index, mut skip) = (offset / self.unit as u64, (offset % self.unit as u64) as usize);
        while !buffer.is_empty() {
            let drawn = fastrand::Rng::with_seed(self.seed ^ index.wrapping_mul(0x9e37_79b9_7f4a_7c15)).usize(..units);
            let (part, rest) = buffer.split_at_mut(buffer.len().min(self.unit - skip));
            part.copy_from_slice(&self.pieces[drawn * self.unit + skip..][..part.len()]);
            (buffer, index, skip) = (rest, index + 1, 0);
        }
        Ok(())
    }
}
