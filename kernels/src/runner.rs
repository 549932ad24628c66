//! Turns tokens for sequences into steps for a back end.

use crate::state::BlockAllocator;
use crate::tune::{Knob, Settings};
use crate::{
    BLOCK_POSITIONS, Backend, BlockKind, Device, Error, Graph, HeadRows, Inset, MAX_INSET_PLANES, MAX_OUTPUTS,
    MAX_ROWS, MAX_TOP_K, Pick, Result, Run, Selection, Sequence, StateLayout, Step, TokenId, Widths, inset,
};

/// Idle blocks are kept for reuse up to this size, or a quarter of the blocks in use if that is more.
const IDLE_BYTES: usize = 64 << 20;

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
    /// The rows of the embedding table.
    tokens: usize,
    hidden: usize,
    vocab: usize,
    layout: StateLayout,
    /// By kind.
    blocks: [BlockAllocator; 3],
    step: Step,
}

impl Runner {
    /// Loads `graph` on `device`.
    pub fn load(device: &dyn Device, graph: &Graph) -> Result<Self> {
        Ok(Self::new(device.load(graph)?, graph))
    }

    /// Takes a back end that has loaded `graph`.
    pub fn new(backend: Box<dyn Backend>, graph: &Graph) -> Self {
        Self {
            backend,
            tokens: graph[graph.embedding].rows,
            hidden: graph.hidden,
            vocab: graph.vocab,
            layout: StateLayout::new(graph),
            blocks: BlockKind::ALL.map(BlockAllocator::new),
            step: Step::default(),
        }
    }

    /// The logits in a row, padding included.
    pub fn vocab(&self) -> usize {
        self.vocab
    }

    /// The length of a token mask, at one bit a logit.
    pub fn mask_words(&self) -> usize {
        self.vocab().div_ceil(32)
    }

    /// The step widths that suit the back end.
    pub fn widths(&self) -> Widths {
        self.backend.widths()
    }

    /// The least bytes of state that a sequence of `tokens` tokens holds.
    pub fn state_bytes(&self, tokens: usize) -> u64 {
        self.bytes([tokens.div_ceil(BLOCK_POSITIONS), tokens.min(1), tokens.min(1)])
    }

    /// The bytes of one snapshot of recurrent state, or 0 if no layer has any.
    pub fn snapshot_bytes(&self) -> u64 {
        self.bytes([0, 1, 0])
    }

    /// The bytes that the state in use would grow by, at most, if `sequence` read `tokens` more.
    pub fn growth_bytes(&self, sequence: &Sequence, tokens: usize) -> u64 {
        self.bytes(sequence.blocks_wanted(tokens, self.layout.is_recurrent()))
    }

    /// The bytes that dropping `sequence` would free: what it shares with no other.
    pub fn own_bytes(&self, sequence: &Sequence) -> u64 {
        self.bytes(sequence.own_blocks())
    }

    /// The bytes of state that all sequences hold, counting what they share once.
    pub fn bytes_in_use(&self) -> u64 {
        self.bytes(self.blocks.each_ref().map(BlockAllocator::in_use))
    }

    /// The bytes by which the state in use can still grow. It asks the system or the driver, so it is not for every
    /// step, and other programs can change it.
    pub fn room(&self) -> Result<u64> {
        let (free, block) = (self.backend.free_memory()?, self.bytes([1, 0, 0]).max(1));
        Ok(self.idle_bytes().saturating_add(free - free % block))
    }

    fn idle_bytes(&self) -> u64 {
        self.bytes(self.blocks.each_ref().map(BlockAllocator::idle))
    }

    /// The size of so many blocks of each kind.
    fn bytes(&self, blocks: [usize; 3]) -> u64 {
        let bytes = |kind| (blocks[kind as usize] as u64).saturating_mul(self.layout.block_bytes(kind) as u64);
        BlockKind::ALL.map(bytes).into_iter().fold(0, u64::saturating_add)
    }

    /// Starts one step. Its outputs are numbered in the order of the feeds.
    ///
    /// On an error no sequence has changed, except that a back end which fails in the step empties each sequence with
    /// recurrent state.
    pub fn submit(&mut self, feeds: &mut [Feed<'_>]) -> Result<()> {
        self.start(feeds, &[])
    }

    /// Starts a step of one sequence, whose residual stream begins as `rows` and not as embeddings.
    pub fn submit_given(&mut self, sequence: &mut Sequence, rows: &[f32], outputs: usize) -> Result<()> {
        if !rows.len().is_multiple_of(self.hidden) {
            return Err(Error::Shape(format!("the rows of a step must be {} wide", self.hidden)));
        }
        let tokens: Vec<_> = (0..(rows.len() / self.hidden) as u32).map(TokenId).collect();
        self.start(&mut [Feed { sequence, tokens: &tokens, outputs }], rows)
    }

    fn start(&mut self, feeds: &mut [Feed<'_>], given: &[f32]) -> Result<()> {
        self.step.clear();
        self.validate(feeds)?;
        self.allocate(feeds)?;
        self.step.given.extend(given);
        if let Err(error) = self.plan(feeds).and_then(|()| self.backend.submit(&self.step)) {
            self.step.clear();
            feeds.iter_mut().for_each(|feed| feed.sequence.abandon_step());
            return Err(error);
        }
        feeds.iter_mut().for_each(|feed| feed.sequence.extend(feed.tokens));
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
    pub fn select(&mut self, picks: &[Pick<'_>], head: HeadRows) -> Result<Vec<Selection>> {
        let vocab = self.vocab;
        let sound = |pick: &Pick<'_>| {
            pick.output < self.step.outputs.len()
                && pick.k > 0
                && pick.mask.len() == self.mask_words()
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
        if picks.iter().all(|pick| pick.k.max(pick.survey) <= MAX_TOP_K) {
            return self.backend.select(picks, head);
        }
        let logits = self.backend.logits()?;
        Ok(picks.iter().map(|pick| pick.select(&logits[pick.output * vocab..][..vocab])).collect())
    }

    /// Every logit of every output of the last step, row after row.
    pub fn logits(&mut self) -> Result<&[f32]> {
        if self.step.outputs.is_empty() { Ok(&[]) } else { self.backend.logits() }
    }

    /// The residual stream of every output of the last step, before the head's norm.
    pub fn residuals(&mut self) -> Result<Vec<f32>> {
        if self.step.outputs.is_empty() { Ok(Vec::new()) } else { self.backend.residuals() }
    }

    /// See [`Backend::knobs`].
    pub fn knobs(&self) -> Vec<Knob> {
        self.backend.knobs()
    }

    /// Gives each knob that `settings` names its value there, and every other its default. Sequences stay valid.
    pub fn tune(&mut self, settings: &Settings) -> Result<()> {
        settings.check(&self.knobs())?;
        self.backend.tune(settings)
    }

    /// See [`Backend::distinct_widths`].
    pub fn distinct_widths(&self) -> Vec<usize> {
        self.backend.distinct_widths()
    }

    /// Waits until the last step has run.
    pub fn wait(&mut self) -> Result<()> {
        self.backend.wait()
    }

    /// See [`Backend::load_more`].
    pub fn load_more(&mut self) -> Result<bool> {
        self.backend.load_more()
    }

    /// Gives back the memory of all state that has been dropped. A step does so too, but keeps a little for reuse.
    pub fn shrink_cache(&mut self) -> Result<()> {
        self.blocks.iter().for_each(|blocks| blocks.drain(&mut *self.backend, 0));
        Ok(())
    }

    fn validate(&self, feeds: &[Feed<'_>]) -> Result<()> {
        let rows: usize = feeds.iter().map(|feed| feed.tokens.len()).sum();
        let is_ready = |Inset { tokens, grid, values }: &Inset| {
            let has_planes =
                |it: &Vec<f32>| (1..=MAX_INSET_PLANES).any(|planes| it.len() == planes * tokens.len() * self.hidden);
            values.get().is_some_and(has_planes) && grid.is_none_or(|it| tokens.len().is_multiple_of(it.columns))
        };
        let sound = |feed: &Feed<'_>| {
            let is_known =
                |(token, at): (&TokenId, _)| feed.sequence.inset_at(at).map_or(token.index() < self.tokens, is_ready);
            feed.tokens.len() >= feed.outputs.max(1)
                && feed.tokens.iter().zip(feed.sequence.len()..).all(is_known)
                && feed.sequence.blocks.first().is_none_or(|block| self.blocks[BlockKind::Kv as usize].owns(block))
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
        let ([kv, snapshots, inputs], mut held) = (&self.blocks, Vec::new());
        for Feed { sequence, tokens, outputs } in feeds {
            sequence.grow(tokens.len(), kv, &mut *self.backend)?;
            let step = &mut self.step;
            if self.layout.is_recurrent() {
                step.recurrences.push(sequence.grow_recurrent(tokens.len(), [snapshots, inputs], &mut held));
            }
            let rows = step.tokens.len()..step.tokens.len() + tokens.len();
            let blocks = step.blocks.len()..step.blocks.len() + sequence.blocks.len();
            step.tokens.extend(*tokens);
            for (row, index) in rows.clone().zip(sequence.len()..).filter(|_| !sequence.insets.is_empty()) {
                step.places.resize(row, None);
                step.places.push(Some(inset::place(&sequence.insets, index)));
                if let Some(inset) = sequence.inset_at(index) {
                    step.tokens[row] = TokenId(0);
                    step.insets.push(row, inset, index, self.hidden);
                }
            }
            step.blocks.extend(sequence.blocks.iter().map(|block| block.id));
            step.outputs.extend(rows.end - *outputs..rows.end);
            step.runs.push(Run { rows, start: sequence.len(), blocks });
        }
        Ok(())
    }

    /// Makes sure that the blocks which `feeds` want are idle, and not many more.
    fn allocate(&mut self, feeds: &[Feed<'_>]) -> Result<()> {
        let each = feeds.iter().map(|feed| feed.sequence.blocks_wanted(feed.tokens.len(), self.layout.is_recurrent()));
        let wanted = each.fold([0; 3], |sums, more| std::array::from_fn(|kind| sums[kind] + more[kind]));
        for (kind, blocks) in BlockKind::ALL.into_iter().zip(&self.blocks) {
            let spare = (IDLE_BYTES / self.layout.block_bytes(kind).max(1)).max(blocks.in_use() / 4);
            blocks.drain(&mut *self.backend, wanted[kind as usize] + spare);
        }
        let filled =
            self.blocks.iter().zip(wanted).try_for_each(|(blocks, count)| blocks.fill(&mut *self.backend, count));
        filled.map_err(|error| match error {
            Error::OutOfMemory { device, .. } => {
                let at_hand = std::array::from_fn(|kind| wanted[kind].min(self.blocks[kind].idle()));
                Error::OutOfMemory { device, needed: self.bytes(wanted), available: self.bytes(at_hand) }
            }
            other => other,
        })
    }
}
