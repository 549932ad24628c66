//! From rows as a file stores them to tiles.

use std::ops::Range;

use super::math::LANES;
use super::math::inputs::Input;
use super::math::product::Block;
use crate::{Matrix, Result, TensorType};

/// What a type that has no block of its own is converted to.
pub fn widened(kind: TensorType) -> Option<TensorType> {
    match kind {
        // It has a scale of 32 bits, which only floats hold without loss.
        TensorType::Q8K => Some(TensorType::F32),
        TensorType::Iq4Nl | TensorType::Iq4Xs | TensorType::MxFp4 => None,
        _ => kind.in_candle().is_none().then_some(TensorType::Q8_0),
    }
}

/// Reads `rows` through the buffer `stored` into their tiles.
pub fn repack<B: Block>(matrix: &Matrix, rows: Range<usize>, stored: &mut Vec<u8>, tiles: &mut [B]) -> Result<()> {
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
