//! The unit of work: some rows, each a token at a position of a sequence.

use std::ops::Range;

use crate::inset::InsetRows;
use crate::{BLOCK_POSITIONS, BlockId, Place};

/// The most rows in a step.
pub const MAX_ROWS: usize = 512;

/// The most rows of a step that want logits.
pub const MAX_OUTPUTS: usize = 32;

/// An index into the vocabulary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct TokenId(pub u32);

impl TokenId {
    /// The id as an index into a row of logits.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// An id beyond every vocabulary, for the rows of the picture with this number. So sequences that have the same
    /// tokens have the same pictures too.
    pub fn standing_in(picture: u32) -> Self {
        Self(picture | 1 << 31)
    }

    /// Whether it is such an id.
    pub fn stands_in(self) -> bool {
        self.0 >> 31 == 1
    }
}

/// Consecutive rows of a step that continue one sequence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// The rows, never empty.
    pub rows: Range<usize>,
    /// The position of the first row. The cache holds every position before it.
    pub start: usize,
    /// The sequence's block table, as a range of [`Step::blocks`].
    pub blocks: Range<usize>,
}

impl Run {
    /// The sequence's length after this run.
    pub fn end(&self) -> usize {
        self.start + self.rows.len()
    }
}

/// What a run does with the state of the recurrent layers.
///
/// The state starts from a snapshot, and advances through the replayed tokens and then through the run's rows. No block
/// that is written is read or written by another run. Only the last of `saves` may be the block `from`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recurrence {
    /// The snapshot to start from. Without one, the state is all zeros.
    pub from: Option<BlockId>,
    /// The recorded inputs of the tokens between that snapshot and the run.
    pub replays: Vec<BlockId>,
    /// The snapshots to write, each after so many tokens, replayed ones included. The counts ascend from at least 1.
    pub saves: Vec<(usize, BlockId)>,
    /// Where to record the inputs of as many of the run's last rows.
    pub records: Vec<BlockId>,
}

/// A prompt chunk, a decoded token, a draft to verify, or those of several sequences at once.
///
/// Only a [`Runner`](crate::Runner) makes one, so a back end may rely on this: there are 1 to [`MAX_ROWS`] rows, which
/// the runs cover in order; tokens are rows of the embedding table; a run's table covers exactly its positions with
/// blocks that the cache has; and no other run reads a block that a run writes.
#[derive(Debug, Default)]
pub struct Step {
    pub(crate) tokens: Vec<TokenId>,
    pub(crate) runs: Vec<Run>,
    pub(crate) blocks: Vec<BlockId>,
    pub(crate) recurrences: Vec<Recurrence>,
    pub(crate) outputs: Vec<usize>,
    pub(crate) given: Vec<f32>,
    pub(crate) insets: InsetRows,
    /// For each row up to the last whose sequence has insets.
    pub(crate) places: Vec<Option<Place>>,
}

impl Step {
    /// Each row's token.
    pub fn tokens(&self) -> &[TokenId] {
        &self.tokens
    }

    /// The rows that begin the residual stream in place of the tokens' embeddings, or none.
    pub fn given(&self) -> &[f32] {
        &self.given
    }

    /// The rows, grouped by sequence.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// Where each row of a run stands.
    pub fn places(&self, run: &Run) -> impl Iterator<Item = Place> {
        let place = |(row, index): (usize, usize)| self.places.get(row).copied().flatten().unwrap_or(index.into());
        run.rows.clone().zip(run.start..).map(place)
    }

    /// One for each run if the graph has recurrent layers, and none otherwise.
    pub fn recurrences(&self) -> &[Recurrence] {
        &self.recurrences
    }

    /// The block tables of all runs, end to end.
    pub fn blocks(&self) -> &[BlockId] {
        &self.blocks
    }

    /// The rows that want logits, ascending: none to [`MAX_OUTPUTS`].
    pub fn outputs(&self) -> &[usize] {
        &self.outputs
    }

    /// The blocks of a run's sequence, in order.
    pub fn table(&self, run: &Run) -> &[BlockId] {
        &self.blocks[run.blocks.clone()]
    }

    /// The block that holds `position` of a run's sequence, and the slot within it.
    pub fn slot(&self, run: &Run, position: usize) -> (BlockId, usize) {
        (self.table(run)[position / BLOCK_POSITIONS], position % BLOCK_POSITIONS)
    }

    pub(crate) fn clear(&mut self) {
        self.tokens.clear();
        self.runs.clear();
        self.blocks.clear();
        self.recurrences.clear();
        self.outputs.clear();
        self.given.clear();
        self.places.clear();
        self.insets = InsetRows::default();
    }
}
