//! A back end that records each kind of pass once and replays it.

use super::{Bucket, Driver, Pass, PickLayout, memory, picks, step};
use crate::{Backend, BlockId, Candidate, Dims, Error, Graph, HeadRows, Pick, Result, Rope, Step, Widths};

/// The most recordings kept. The one used longest ago makes way.
const MAX_RECORDINGS: usize = 64;

/// A [`Backend`] over a [`Driver`].
pub struct Replay<D: Driver> {
    /// The most recently used come last. Declared before the driver, so as to be dropped before it.
    recordings: Vec<(Pass, D::Recording)>,
    driver: D,
    dims: Dims,
    rope: Rope,
    /// The cache blocks that the caller uses.
    blocks: usize,
    /// The cache blocks that the driver has.
    capacity: usize,
    /// The rows of the last step that want logits.
    outputs: Vec<usize>,
    words: Vec<u32>,
    /// The last step's logits, or empty until they are asked for.
    logits: Vec<f32>,
}

impl<D: Driver> Replay<D> {
    /// Wraps a driver that has loaded `graph` and has no cache yet.
    pub fn new(driver: D, graph: &Graph) -> Self {
        Self {
            recordings: Vec::new(),
            driver,
            dims: graph.dims,
            rope: graph.rope.clone(),
            blocks: 0,
            capacity: 0,
            outputs: Vec::new(),
            words: Vec::new(),
            logits: Vec::new(),
        }
    }

    /// Starts `pass` on `self.words`, recording it first if need be.
    fn launch(&mut self, pass: Pass) -> Result<()> {
        let mut recording = match self.recordings.iter().rposition(|(recorded, _)| *recorded == pass) {
            Some(index) => self.recordings.remove(index).1,
            None => {
                if self.recordings.len() == MAX_RECORDINGS {
                    self.driver.wait()?;
                    self.recordings.remove(0);
                }
                self.driver.record(pass)?
            }
        };
        let launched = self.driver.launch(&mut recording, &self.words);
        self.recordings.push((pass, recording));
        launched
    }

    fn reallocate_cache(&mut self, capacity: usize, keep: usize) -> Result<()> {
        self.driver.wait()?;
        self.recordings.clear();
        self.driver.reallocate_cache(capacity, keep)?;
        self.capacity = capacity;
        Ok(())
    }
}

impl<D: Driver> Backend for Replay<D> {
    fn widths(&self) -> Widths {
        self.driver.widths()
    }

    fn resize_cache(&mut self, blocks: usize) -> Result<()> {
        let keep = self.blocks.min(blocks);
        let roomy = memory::cache_capacity(blocks);
        if blocks > self.capacity {
            match self.reallocate_cache(roomy, keep) {
                Err(Error::OutOfMemory { .. }) if roomy > blocks => self.reallocate_cache(blocks, keep)?,
                other => other?,
            }
        } else if roomy <= self.capacity / 2 {
            match self.reallocate_cache(roomy, keep) {
                // With no room to move it, the larger cache still serves.
                Err(Error::OutOfMemory { .. }) => {}
                other => other?,
            }
        }
        self.blocks = blocks;
        Ok(())
    }

    fn copy_block(&mut self, from: BlockId, to: BlockId) -> Result<()> {
        self.driver.copy_block(from, to)
    }

    fn submit(&mut self, step: &Step) -> Result<()> {
        let tile_rows = self.driver.tile_rows(Bucket::round_rows(step.tokens().len()));
        let bucket = step::encode(step, &self.rope, tile_rows, &mut self.words)?;
        step.outputs().clone_into(&mut self.outputs);
        self.logits.clear();
        self.launch(Pass::Forward(bucket))
    }

    fn select(&mut self, picks: &[Pick<'_>], head: HeadRows) -> Result<Vec<Vec<Candidate>>> {
        let layout = PickLayout::new(&self.dims, picks.len());
        let pays = layout.encode(picks, &self.outputs, &mut self.words);
        self.launch(Pass::Select(layout, if head == HeadRows::All { head } else { pays }))?;
        picks.iter().enumerate().map(|(i, pick)| Ok(picks::decode(self.driver.candidates(i)?, pick.k))).collect()
    }

    fn logits(&mut self) -> Result<&[f32]> {
        if self.logits.is_empty() {
            let layout = PickLayout::new(&self.dims, self.outputs.len());
            layout.encode_rows(&self.outputs, &mut self.words);
            self.launch(Pass::Logits(layout))?;
            let mut logits = std::mem::take(&mut self.logits);
            logits.resize(self.outputs.len() * self.dims.vocab, 0.0);
            self.driver.read_logits(&mut logits)?;
            self.logits = logits;
        }
        Ok(&self.logits)
    }

    fn wait(&mut self) -> Result<()> {
        self.driver.wait()
    }
}

impl<D: Driver> Drop for Replay<D> {
    fn drop(&mut self) {
        // A wait fails only on a lost device, which runs nothing any more.
        let _ = self.driver.wait();
    }
}
