//! A step as words in a device buffer.

use crate::{BLOCK_POSITIONS, BlockId, BlockKind, Error, Recurrence, Result, Rope, Step};

/// The most entries in the block tables of one step: 16 sequences of 262,144 positions.
const MAX_TABLE_BLOCKS: usize = 1 << 16;

/// The most words in the recurrences of one step, at two for each tentative token.
const MAX_RECURRENCE_WORDS: usize = 1 << 18;

/// Every recording of a recurrent graph has room for this many, so that few steps need another.
const MIN_RECURRENCE_WORDS: usize = 1 << 11;

/// The shortest context that has recordings of its own.
const MIN_CONTEXT: usize = 256;

/// The steps that one recording serves. Kernels are launched for the bucket's sizes and read the true ones from
/// these words, in which every section begins on a multiple of four:
///
/// | At | Words |
/// |---|---|
/// | 0 | `[rows, tiles, longest context, recurrences]` |
/// | [`ROWS_AT`](Self::ROWS_AT) | for each row, its token, its position, and the address of the block that it writes |
/// | [`tiles_at`](Self::tiles_at) | for each tile, `[first row, rows, first position, table]` |
/// | [`rotations_at`](Self::rotations_at) | for each row, `rope_width / 2` times the f32 bits of RoPE's `[cos, sin]` |
/// | [`recurrences_at`](Self::recurrences_at) | for each [`Recurrence`], `[first row, rows]`, the address of `from` or zero, and `[saves, replays, records, lists]`; then their lists |
/// | [`tables_at`](Self::tables_at) | the addresses of blocks |
///
/// An address is two words, the low one first. A tile is some consecutive rows of one sequence, and `table` is the index
/// of the word where that sequence's block table begins. Rows and tiles past the true counts are all zero, and **such a
/// row must not write to the cache**.
///
/// There are no more recurrences than tiles. `lists` is the index of a word, a multiple of four, that begins
/// `[tokens, 0]` and an address for each save, and then the addresses of the replays and of the records.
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
    /// The most words of recurrences: a power of two, or none if the graph has no recurrent layer.
    pub recurrence_words: usize,
}

impl Bucket {
    /// Where the rows begin.
    pub const ROWS_AT: usize = 4;

    /// Whether it is wider than a step that decodes or checks drafts.
    pub fn is_prompt(&self) -> bool {
        self.rows > 32
    }

    /// The rows of the bucket that serves a step of `rows`.
    pub fn round_rows(rows: usize) -> usize {
        [1, 2, 3, 4, 6, 8, 12, 16, 32].into_iter().find(|&width| width >= rows).unwrap_or(rows.next_multiple_of(64))
    }

    /// The bucket of one sequence's first step, for planning.
    pub(super) fn first(rows: usize, tile_rows: usize, rope_width: usize) -> Self {
        let (tiles, context) = (rows.div_ceil(tile_rows), rows.next_power_of_two().max(MIN_CONTEXT));
        Self { rows, tiles, context, rope_width, recurrence_words: 0 }
    }

    /// A bound on the words of any step.
    pub fn max_words(rope_width: usize, is_recurrent: bool) -> usize {
        let recurrences = if is_recurrent { MAX_RECURRENCE_WORDS } else { 0 };
        Self::ROWS_AT + crate::MAX_ROWS * (8 + rope_width) + recurrences + 2 * MAX_TABLE_BLOCKS
    }

    /// Where the tiles begin.
    pub fn tiles_at(&self) -> usize {
        Self::ROWS_AT + 4 * self.rows
    }

    /// Where the rotations begin.
    pub fn rotations_at(&self) -> usize {
        self.tiles_at() + 4 * self.tiles
    }

    /// Where the recurrences begin.
    pub fn recurrences_at(&self) -> usize {
        self.rotations_at() + self.rows * self.rope_width
    }

    /// Where the block tables begin.
    pub fn tables_at(&self) -> usize {
        self.recurrences_at() + self.recurrence_words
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
    is_recurrent: bool,
    rope: &Rope,
    tile_rows: usize,
    address: impl Fn(BlockKind, BlockId) -> u64,
    words: &mut Vec<u32>,
) -> Result<Bucket> {
    if step.blocks().len() > MAX_TABLE_BLOCKS {
        let limit = MAX_TABLE_BLOCKS * BLOCK_POSITIONS;
        return Err(Error::Shape(format!("the sequences of a step may hold {limit} tokens in all; run fewer at once")));
    }
    // In a split model, the recurrent layers may all be elsewhere.
    let recurrences = if is_recurrent { step.recurrences() } else { &[] };
    let tiles: usize = step.runs().iter().map(|run| run.rows.len().div_ceil(tile_rows)).sum();
    let longest = step.runs().iter().map(|run| run.end()).max().unwrap_or(0);
    let rows = Bucket::round_rows(step.tokens().len());
    let bucket = Bucket {
        rows,
        tiles: tiles.max(rows.div_ceil(tile_rows)).next_power_of_two().min(rows),
        context: longest.next_power_of_two().max(MIN_CONTEXT),
        rope_width: rope.width(),
        recurrence_words: recurrence_words(recurrences)?,
    };
    let address = |kind, block| bytemuck::cast::<_, [u32; 2]>(address(kind, block).to_le_bytes());

    words.clear();
    words.extend(record([step.tokens().len(), tiles, longest, recurrences.len()]));
    for run in step.runs() {
        for (token, position) in step.tokens()[run.rows.clone()].iter().zip(run.start..) {
            let [low, high] = address(BlockKind::Kv, step.slot(run, position).0);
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
    for place in step.runs().iter().flat_map(|run| step.places(run)) {
        words.extend(rope.rotation(place).flatten().map(f32::to_bits));
    }
    words.resize(bucket.recurrences_at(), 0);
    if is_recurrent {
        encode_recurrences(step, address, words);
    }
    words.resize(bucket.tables_at(), 0);
    words.extend(step.blocks().iter().flat_map(|&block| address(BlockKind::Kv, block)));
    Ok(bucket)
}

fn record(fields: [usize; 4]) -> [u32; 4] {
    fields.map(|field| field as u32)
}

fn list_words(Recurrence { replays, saves, records, .. }: &Recurrence) -> usize {
    (4 * saves.len() + 2 * (replays.len() + records.len())).next_multiple_of(4)
}

/// The room for these in a bucket.
fn recurrence_words(recurrences: &[Recurrence]) -> Result<usize> {
    match recurrences.iter().map(|recurrence| 8 + list_words(recurrence)).sum::<usize>() {
        0 => Ok(0),
        words @ ..=MAX_RECURRENCE_WORDS => Ok(words.next_power_of_two().max(MIN_RECURRENCE_WORDS)),
        _ => Err(Error::Shape(format!(
            "the sequences of a step may hold about {} tentative tokens in all; commit them sooner",
            MAX_RECURRENCE_WORDS / 2
        ))),
    }
}

fn encode_recurrences(step: &Step, address: impl Fn(BlockKind, BlockId) -> [u32; 2], words: &mut Vec<u32>) {
    let mut lists = words.len() + 8 * step.recurrences().len();
    for (run, recurrence @ Recurrence { from, replays, saves, records }) in step.runs().iter().zip(step.recurrences()) {
        words.extend([run.rows.start as u32, run.rows.len() as u32]);
        words.extend(from.map_or([0; 2], |block| address(BlockKind::Snapshot, block)));
        words.extend(record([saves.len(), replays.len(), records.len(), lists]));
        lists += list_words(recurrence);
    }
    for Recurrence { replays, saves, records, .. } in step.recurrences() {
        for &(tokens, block) in saves {
            words.extend([[tokens as u32, 0], address(BlockKind::Snapshot, block)].as_flattened());
        }
        words.extend(replays.iter().chain(records).flat_map(|&block| address(BlockKind::Input, block)));
        words.resize(words.len().next_multiple_of(4), 0);
    }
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
        let (mut words, address) = (vec![9; 3], |_, block: BlockId| 1 << 32 | u64::from(block.0) << 8);
        let bucket = encode(&step, true, &Rope::new(RopePairs::Halves, 4, 100.0), 2, address, &mut words).unwrap();
        assert_eq!(bucket, Bucket { rows: 6, tiles: 4, context: 256, rope_width: 4, recurrence_words: 0 });
        let table = bucket.tables_at() as u32;
        let records = words.as_chunks::<4>().0;
        assert_eq!(records[..3], [[5, 3, 66, 0], [10, 63, 0x700, 1], [11, 64, 0x200, 1]]);
        assert_eq!(records[5..7], [[14, 1, 0x500, 1], [0; 4]]);
        assert_eq!(records[7..11], [[0, 2, 63, table], [2, 1, 65, table], [3, 2, 0, table + 4], [0; 4]]);
        assert_eq!(records[11 + 3].map(f32::from_bits), [1.0, 0.0, 1.0, 0.0]);
        assert_eq!(words[bucket.tables_at()..], [0x700, 1, 0x200, 1, 0x500, 1]);
    }

    #[test]
    fn recurrences_are_laid_out_as_documented_and_too_many_are_refused() {
        let first = Recurrence {
            from: Some(BlockId(3)),
            replays: vec![BlockId(4)],
            saves: vec![(2, BlockId(5))],
            records: vec![BlockId(6), BlockId(7)],
        };
        let mut step = Step {
            tokens: (10..14).map(TokenId).collect(),
            runs: vec![Run { rows: 0..3, start: 9, blocks: 0..1 }, Run { rows: 3..4, start: 0, blocks: 1..2 }],
            blocks: [1, 2].map(BlockId).into(),
            recurrences: vec![first, Recurrence { records: vec![BlockId(8)], ..Recurrence::default() }],
            ..Step::default()
        };
        let address = |kind, block: BlockId| (kind as u64) << 32 | u64::from(block.0);
        let (mut words, rope) = (Vec::new(), Rope::new(RopePairs::Halves, 4, 100.0));
        let bucket = encode(&step, true, &rope, 2, address, &mut words).unwrap();
        let (records, lists) =
            (words[bucket.recurrences_at()..].as_chunks::<4>().0, bucket.recurrences_at() as u32 + 16);
        assert_eq!(words[3], 2);
        assert_eq!(records[..4], [[0, 3, 3, 1], [1, 1, 2, lists], [3, 1, 0, 0], [0, 0, 1, lists + 12]]);
        assert_eq!(records[4..8], [[2, 0, 5, 1], [4, 2, 6, 2], [7, 2, 0, 0], [8, 2, 0, 0]]);
        assert_eq!(words[bucket.tables_at()..], [1, 0, 2, 0]);

        step.recurrences[0].replays = vec![BlockId(4); MAX_RECURRENCE_WORDS / 2];
        assert!(encode(&step, true, &rope, 2, address, &mut words).unwrap_err().to_string().contains("tentative"));
    }
}
