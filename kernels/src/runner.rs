//! Turns tokens for sequences into steps for a back end.

use std::sync::Arc;

use crate::cache::Pool;
use crate::{
    BLOCK_POSITIONS, Backend, Candidate, Device, Dims, Error, Graph, HeadRows, MAX_OUTPUTS, MAX_ROWS, MAX_TOP_K, Pick,
    Result, Run, Sequence, Step, TokenId, Widths,
};

/// Tokens for one sequence to read in a step.
#[derive(Debug)]
pub struct Feed<'a> {
    /// The sequence, which grows by the tokens.
    pub sequence: &'a mut Sequence,
    /// At least one token.
    pub tokens: &'a [TokenId],
    /// How many of the last tokens want logits.
    pub outputs: usize,
}

/// A back end with the books of its cache.
pub struct Runner {
    backend: Box<dyn Backend>,
    dims: Dims,
    pool: Pool,
    /// The blocks that the back end has.
    capacity: usize,
    step: Step,
}

impl Runner {
    /// Loads `graph` on `device`.
    pub fn load(device: &dyn Device, graph: &Graph) -> Result<Self> {
        let backend = device.load(graph)?;
        Ok(Self { backend, dims: graph.dims, pool: Pool::default(), capacity: 0, step: Step::default() })
    }

    /// The graph's sizes.
    pub fn dims(&self) -> Dims {
        self.dims
    }

    /// The step widths that suit the back end.
    pub fn widths(&self) -> Widths {
        self.backend.widths()
    }

    /// The blocks that sequences hold, counting a shared one once.
    pub fn blocks_in_use(&self) -> usize {
        self.pool.in_use()
    }

    /// Starts one step. Its outputs are numbered in the order of the feeds. On an error no sequence has changed.
    pub fn submit(&mut self, feeds: &mut [Feed<'_>]) -> Result<()> {
        self.step.clear();
        self.validate(feeds)?;
        if let Err(error) = self.plan(feeds).and_then(|()| self.backend.submit(&self.step)) {
            self.step.clear();
            feeds.iter_mut().for_each(|feed| feed.sequence.truncate(feed.sequence.len()));
            return Err(error);
        }
        feeds.iter_mut().for_each(|feed| feed.sequence.tokens.extend(feed.tokens));
        Ok(())
    }

    /// Reads `tokens` in prompt chunks, leaving one output: that of the last token.
    pub fn read(&mut self, sequence: &mut Sequence, tokens: &[TokenId]) -> Result<()> {
        let mut chunks = tokens.chunks(self.widths().prompt).peekable();
        while let Some(tokens) = chunks.next() {
            self.submit(&mut [Feed { sequence, tokens, outputs: usize::from(chunks.peek().is_none()) }])?;
        }
        Ok(())
    }

    /// The best allowed tokens for each pick, on outputs of the last step. Picks name ascending outputs.
    pub fn select(&mut self, picks: &[Pick<'_>], head: HeadRows) -> Result<Vec<Vec<Candidate>>> {
        let Dims { vocab, .. } = self.dims;
        let sound = |pick: &Pick<'_>| {
            pick.output < self.step.outputs.len()
                && pick.k > 0
                && pick.mask.len() == self.dims.mask_words()
                && (vocab.is_multiple_of(32) || pick.mask[vocab / 32] >> (vocab % 32) == 0)
                && pick.penalized.is_sorted_by(|a, b| a < b)
                && pick.penalized.last().is_none_or(|token| token.index() < vocab)
        };
        if !picks.iter().all(sound) || !picks.is_sorted_by(|a, b| a.output < b.output) {
            return Err(Error::Shape("a pick does not fit the last step or the vocabulary".into()));
        }
        if picks.is_empty() {
            return Ok(Vec::new());
        }
        if picks.iter().all(|pick| pick.k <= MAX_TOP_K) {
            return self.backend.select(picks, head);
        }
        let logits = self.backend.logits()?;
        Ok(picks.iter().map(|pick| pick.apply(&logits[pick.output * vocab..][..vocab])).collect())
    }

    /// Every logit of every output of the last step, row after row.
    pub fn logits(&mut self) -> Result<&[f32]> {
        if self.step.outputs.is_empty() { Ok(&[]) } else { self.backend.logits() }
    }

    /// Waits until the last step has run.
    pub fn wait(&mut self) -> Result<()> {
        self.backend.wait()
    }

    /// Gives back the cache memory beyond the last block in use.
    pub fn shrink_cache(&mut self) -> Result<()> {
        self.resize_cache(self.pool.end())
    }

    fn resize_cache(&mut self, blocks: usize) -> Result<()> {
        if blocks != self.capacity {
            self.backend.resize_cache(blocks)?;
            self.capacity = blocks;
        }
        Ok(())
    }

    fn validate(&self, feeds: &[Feed<'_>]) -> Result<()> {
        let rows: usize = feeds.iter().map(|feed| feed.tokens.len()).sum();
        let sound = |feed: &Feed<'_>| {
            feed.tokens.len() >= feed.outputs.max(1)
                && feed.tokens.iter().all(|token| token.index() < self.dims.vocab)
                && feed.sequence.blocks.first().is_none_or(|block| self.pool.owns(block))
        };
        if !(1..=MAX_ROWS).contains(&rows) || !feeds.iter().all(sound) {
            return Err(Error::Shape(format!("a step needs 1 to {MAX_ROWS} known tokens, for its own sequences")));
        }
        if feeds.iter().map(|feed| feed.outputs).sum::<usize>() > MAX_OUTPUTS {
            return Err(Error::Shape(format!("a step has at most {MAX_OUTPUTS} outputs")));
        }
        Ok(())
    }

    fn plan(&mut self, feeds: &mut [Feed<'_>]) -> Result<()> {
        for Feed { sequence, tokens, outputs } in feeds {
            self.make_room(sequence, tokens.len())?;
            let step = &mut self.step;
            let rows = step.tokens.len()..step.tokens.len() + tokens.len();
            let blocks = step.blocks.len()..step.blocks.len() + sequence.blocks.len();
            step.tokens.extend(*tokens);
            step.blocks.extend(sequence.blocks.iter().map(|block| block.id));
            step.outputs.extend(rows.end - *outputs..rows.end);
            step.runs.push(Run { rows, start: sequence.len(), blocks });
        }
        Ok(())
    }

    /// Gives `sequence` blocks of its own for `more` positions, copying a partly filled one that it shares.
    fn make_room(&mut self, sequence: &mut Sequence, more: usize) -> Result<()> {
        let len = sequence.len();
        let shared = sequence.blocks.get(len / BLOCK_POSITIONS).is_some_and(|block| Arc::strong_count(block) > 1);
        let copy = shared.then(|| self.pool.take());
        sequence.blocks.resize_with((len + more).div_ceil(BLOCK_POSITIONS), || self.pool.take());
        self.resize_cache(self.capacity.max(self.pool.end()))?;
        if let Some(copy) = copy {
            let block = &mut sequence.blocks[len / BLOCK_POSITIONS];
            self.backend.copy_block(block.id, copy.id)?;
            *block = copy;
        }
        Ok(())
    }
}
