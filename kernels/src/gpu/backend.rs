//! A back end that records each kind of pass once and replays it.

use std::collections::HashSet;

use super::{Bucket, Driver, Lowering, Pass, PickLayout, picks, slabs::Slabs, step};
use crate::tune::{Knob, Settings};
use crate::{
    Backend, BlockId, BlockKind, Graph, HeadRows, MAX_OUTPUTS, MAX_ROWS, Pick, Result, Rope, Segment, Selection, Stage,
    StateLayout, Step, Widths,
};

/// The most recordings kept, counted by those that are given words. Dropping one waits for the device, so the half
/// that was used longest ago goes at once.
const MAX_RECORDINGS: usize = 256;

/// A [`Backend`] over a [`Driver`].
pub struct GpuBackend<D: Driver> {
    /// The most recently used come last. Declared before the driver, so as to be dropped before it.
    recordings: Vec<(Pass, D::Recording)>,
    /// By [`BlockKind`].
    state: [Slabs<D>; 3],
    driver: D,
    lowering: Lowering,
    layers: usize,
    is_recurrent: bool,
    hidden: usize,
    vocab: usize,
    rope: Rope,
    /// The rows of the last step that want logits.
    outputs: Vec<usize>,
    /// That of the last step.
    bucket: Bucket,
    words: Vec<u32>,
    /// A given residual stream, with its bucket's padding.
    padded: Vec<f32>,
    /// The last step's logits, or empty until they are asked for.
    logits: Vec<f32>,
}

impl<D: Driver> GpuBackend<D> {
    /// Wraps a driver that has loaded `graph`.
    pub fn new(driver: D, graph: &Graph) -> Self {
        Self {
            recordings: Vec::new(),
            state: BlockKind::ALL.map(|kind| Slabs::new(StateLayout::new(graph).block_bytes(kind))),
            driver,
            lowering: Lowering::new(graph),
            layers: graph.layers.len(),
            is_recurrent: StateLayout::new(graph).is_recurrent(),
            hidden: graph.hidden,
            vocab: graph.vocab,
            rope: graph.rope.clone(),
            outputs: Vec::new(),
            bucket: Bucket::first(1, 1, graph.rope.width()),
            words: Vec::new(),
            padded: Vec::new(),
            logits: Vec::new(),
        }
    }

    /// Starts `pass` on `self.words`, recording it first if need be.
    fn launch(&mut self, pass: Pass) -> Result<()> {
        let mut recording = match self.recordings.iter().rposition(|(recorded, _)| *recorded == pass) {
            Some(index) => self.recordings.remove(index).1,
            None => {
                if self.recordings.iter().filter(|(pass, _)| pass.words() > 0).count() >= MAX_RECORDINGS {
                    self.driver.wait()?;
                    self.recordings.drain(..self.recordings.len() / 2);
                }
                self.driver.record(&pass, &self.lowering.ops(&pass))?
            }
        };
        let launched = self.driver.launch(&mut recording, &self.words);
        self.recordings.push((pass, recording));
        launched
    }
}

impl<D: Driver> Backend for GpuBackend<D> {
    fn widths(&self) -> Widths {
        self.driver.widths()
    }

    fn free_memory(&self) -> Result<u64> {
        let [kv, snapshots, inputs] = &self.state;
        kv.free_memory(&self.driver, snapshots.slack() + inputs.slack())
    }

    fn allocate_block(&mut self, kind: BlockKind, block: BlockId) -> Result<()> {
        self.state[kind as usize].allocate(&mut self.driver, block)
    }

    fn free_block(&mut self, kind: BlockKind, block: BlockId) {
        self.state[kind as usize].free(block);
    }

    fn copy_block(&mut self, from: BlockId, to: BlockId) -> Result<()> {
        self.state[BlockKind::Kv as usize].copy(&mut self.driver, from, to)
    }

    fn submit(&mut self, step: &Step) -> Result<()> {
        let layers = self.layers;
        crate::inset::run_whole(self, step, layers)
    }

    fn select(&mut self, picks: &[Pick<'_>], head: HeadRows) -> Result<Vec<Selection>> {
        let layout = PickLayout::new(self.vocab, picks.len());
        let pays = layout.encode(picks, &self.outputs, &mut self.words);
        self.launch(Pass::Select(layout, if head == HeadRows::All { head } else { pays }))?;
        let rankings = self.driver.rankings(picks.len())?;
        Ok(picks.iter().zip(rankings).map(|(pick, rankings)| picks::decode(pick, rankings)).collect())
    }

    fn logits(&mut self) -> Result<&[f32]> {
        if self.logits.is_empty() {
            let layout = PickLayout::new(self.vocab, self.outputs.len());
            layout.encode_rows(&self.outputs, &mut self.words);
            self.launch(Pass::Logits(layout))?;
            let mut logits = std::mem::take(&mut self.logits);
            let len = self.outputs.len() * self.vocab;
            logits.try_reserve_exact(len).map_err(|_| crate::memory::refused("cpu", len * size_of::<f32>()))?;
            logits.resize(len, 0.0);
            self.driver.read_logits(&mut logits)?;
            self.logits = logits;
        }
        Ok(&self.logits)
    }

    fn residuals(&mut self) -> Result<Vec<f32>> {
        let mut values = Vec::new();
        for rows in self.outputs.chunk_by(|a, b| a + 1 == *b) {
            let start = values.len();
            values.resize(start + rows.len() * self.hidden, 0.0);
            self.driver.read_hidden(rows[0] * self.hidden, &mut values[start..])?;
        }
        Ok(values)
    }

    fn wait(&mut self) -> Result<()> {
        self.driver.wait()
    }

    fn knobs(&self) -> Vec<Knob> {
        self.driver.knobs()
    }

    fn tune(&mut self, settings: &Settings) -> Result<()> {
        self.driver.wait()?;
        self.recordings.clear();
        self.driver.tune(settings);
        Ok(())
    }

    fn distinct_widths(&self) -> Vec<usize> {
        let mut seen = HashSet::new();
        let mut has_news = |&rows: &usize| {
            let forward = self.lowering.whole(Bucket::first(rows, self.driver.tile_rows(rows), self.rope.width()));
            let head = Pass::Logits(PickLayout::new(self.vocab, rows.min(MAX_OUTPUTS)));
            let before = seen.len();
            seen.extend([forward, head].iter().flat_map(|pass| self.driver.variants(&self.lowering.ops(pass))));
            seen.len() > before
        };
        let buckets = (1..=MAX_ROWS).filter(|&rows| Bucket::round_rows(rows) == rows);
        let mut widths: Vec<_> = buckets.filter(&mut has_news).collect();
        widths.reverse();
        widths
    }
}

impl<D: Driver> Stage for GpuBackend<D> {
    fn run(&mut self, step: &Step, segment: &Segment, given: &[f32]) -> Result<()> {
        self.words.clear();
        if segment.layers.start == 0 {
            let tile_rows = self.driver.tile_rows(Bucket::round_rows(step.tokens().len()));
            let address = |kind, block| self.state[kind as usize].address(block);
            self.bucket = step::encode(step, self.is_recurrent, &self.rope, tile_rows, address, &mut self.words)?;
            step.outputs().clone_into(&mut self.outputs);
            self.logits.clear();
        }
        if !given.is_empty() {
            given.clone_into(&mut self.padded);
            self.padded.resize(self.bucket.rows * self.hidden, 0.0);
            self.driver.write_hidden(&self.padded)?;
        }
        self.launch(Pass::Forward { bucket: self.bucket, segment: segment.clone(), given: !given.is_empty() })
    }

    fn hand_on(&mut self, rows: &mut [f32]) -> Result<()> {
        self.driver.hand_on(rows)
    }

    fn replace_weights(&mut self, graph: &Graph) -> Result<()> {
        self.driver.replace_weights(&super::convert(graph)?)
    }
}

impl<D: Driver> Drop for GpuBackend<D> {
    fn drop(&mut self) {
        // A wait fails only on a lost device, which runs nothing any more.
        let _ = self.driver.wait();
    }
}
