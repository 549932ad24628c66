//! A step as words in a device buffer.

use crate::{BLOCK_POSITIONS, BlockId, Error, Result, Rope, Step};

/// The most entries in the block tables of one step: 16 sequences of 262,144 positions.
const MAX_TABLE_BLOCKS: usize = 1 << 16;

/// The shortest context that has recordings of its own.
const MIN_CONTEXT: usize = 256;

/// The steps that one recording serves. Kernels are launched for the bucket's sizes and read the true ones from
/// these words, in which every section begins on a multiple of four:
///
/// | At | Words |
/// |---|---|
/// | 0 | `[rows, tiles, longest context, 0]` |
/// | [`ROWS_AT`](Self::ROWS_AT) | for each row, its token, its position, and the address of the block that it writes |
/// | [`tiles_at`](Self::tiles_at) | for each tile, `[first row, rows, first position, table]` |
/// | [`rotations_at`](Self::rotations_at) | for each row, `rope_width / 2` times the f32 bits of RoPE's `[cos, sin]` |
/// | [`tables_at`](Self::tables_at) | the addresses of blocks |
///
/// An address is two words, the low one first. A tile is some consecutive rows of one sequence, and `table` is the index
/// of the word where that sequence's block table begins. Rows and tiles past the true counts are all zero, and **such a
/// row must not write to the cache**.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucket {
    /// The most rows: 1, 2, 3, 4, 6, 8, 12, 16, 32 or a multiple of 64.
    pub rows: usize,
    /// The most tiles.
    pub tiles: usize,
    /// The most positions that a row attends to: a power of two.
    pub context: usize,
    /// The values of a head that RoPE turns.
    pub rope_width: usize,
}

impl Bucket {
    /// Where the rows begin.
    pub const ROWS_AT: usize = 4;

    /// The rows of the bucket that serves a step of `rows`.
    pub fn round_rows(rows: usize) -> usize {
        [1, 2, 3, 4, 6, 8, 12, 16, 32].into_iter().find(|&width| width >= rows).unwrap_or(rows.next_multiple_of(64))
    }

    /// A bound on the words of any step.
    pub fn max_words(rope_width: usize) -> usize {
        Self::ROWS_AT + crate::MAX_ROWS * (8 + rope_width) + 2 * MAX_TABLE_BLOCKS
    }

    /// Where the tiles begin.
    pub fn tiles_at(&self) -> usize {
        Self::ROWS_AT + 4 * self.rows
    }

    /// Where the rotations begin.
    pub fn rotations_at(&self) -> usize {
        self.tiles_at() + 4 * self.tiles
    }

    /// Where the block tables begin.
    pub fn tables_at(&self) -> usize {
        self.rotations_at() + self.rows * self.rope_width
    }

    /// The most words that a step in this bucket has.
    pub fn words(&self) -> usize {
        self.tables_at() + 2 * (self.tiles * self.context / BLOCK_POSITIONS).min(MAX_TABLE_BLOCKS)
    }
}

/// Replaces `words` with `step`, cut into tiles of at most `tile_rows`. Rotations travel with the step, computed in
/// f64, so the device needs neither a table that grows with the context nor accurate sines.
pub(super) fn encode(
    step: &Step,
    rope: &Rope,
    tile_rows: usize,
    address: impl Fn(BlockId) -> u64,
    words: &mut Vec<u32>,
) -> Result<Bucket> {
    if step.blocks().len() > MAX_TABLE_BLOCKS {
        let limit = MAX_TABLE_BLOCKS * BLOCK_POSITIONS;
        return Err(Error::Shape(format!("the sequences of a step may hold {limit} tokens in all; run fewer at once")));
    }
    let tiles: usize = step.runs().iter().map(|run| run.rows.len().div_ceil(tile_rows)).sum();
    let longest = step.runs().iter().map(|run| run.end()).max().unwrap_or(0);
    let rows = Bucket::round_rows(step.tokens().len());
    let bucket = Bucket {
        rows,
        tiles: tiles.max(rows.div_ceil(tile_rows)).next_power_of_two().min(rows),
        context: longest.next_power_of_two().max(MIN_CONTEXT),
        rope_width: rope.width(),
    };
    let record = |fields: [usize; 4]| fields.map(|field| field as u32);
    let address = |block| bytemuck::cast::<_, [u32; 2]>(address(block).to_le_bytes());

    words.clear();
    words.extend(record([step.tokens().len(), tiles, longest, 0]));
    for run in step.runs() {
        for (token, position) in step.tokens()[run.rows.clone()].iter().zip(run.start..) {
            let [low, high] = address(step.slot(run, position).0);
            words.extend([token.0, position as u32, low, high]);
        }
    }
    words.resize(bucket.tiles_at(), 0);
    for run in step.runs() {
        for done in (0..run.rows.len()).step_by(tile_rows) {
            let (rows, table) = (tile_rows.min(run.rows.len() - done), bucket.tables_at() + 2 * run.blocks.start);
            words.extend(record([run.rows.start + done, rows, run.start + done, table]));
        }
    }
    words.resize(bucket.rotations_at(), 0);
    for position in step.runs().iter().flat_map(|run| run.start..run.end()) {
        words.extend(rope.rotation(position).flatten().map(f32::to_bits));
    }
    words.resize(bucket.tables_at(), 0);
    words.extend(step.blocks().iter().flat_map(|&block| address(block)));
    Ok(bucket)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{RopePairs, Run, TokenId};

    #[test]
    fn two_sequences_are_laid_out_as_documented() {
        let step = Step {
            tokens: (10..15).map(TokenId).collect(),
            runs: vec![Run { rows: 0..3, start: 63, blocks: 0..2 }, Run { rows: 3..5, start: 0, blocks: 2..3 }],
            blocks: [7, 2, 5].map(BlockId).into(),
            ..Step::default()
        };
        let (mut words, address) = (vec![9; 3], |block: BlockId| 1 << 32 | u64::from(block.0) << 8);
        let bucket = encode(&step, &Rope::new(RopePairs::Halves, 4, 100.0), 2, address, &mut words).unwrap();
        assert_eq!(bucket, Bucket { rows: 6, tiles: 4, context: 256, rope_width: 4 });
        let table = bucket.tables_at() as u32;
        let records = words.as_chunks::<4>().0;
        assert_eq!(records[..3], [[5, 3, 66, 0], [10, 63, 0x700, 1], [11, 64, 0x200, 1]]);
        assert_eq!(records[5..7], [[14, 1, 0x500, 1], [0; 4]]);
        assert_eq!(records[7..11], [[0, 2, 63, table], [2, 1, 65, table], [3, 2, 0, table + 4], [0; 4]]);
        assert_eq!(records[11 + 3].map(f32::from_bits), [1.0, 0.0, 1.0, 0.0]);
        assert_eq!(words[bucket.tables_at()..], [0x700, 1, 0x200, 1, 0x500, 1]);
    }
}
