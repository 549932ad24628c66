//! A graph on a card: its weights and activations, and the passes that run on them.

use std::{collections::BTreeMap, collections::BTreeSet, sync::Arc, time::Instant};

use bytemuck::Zeroable;

use super::args::{self, Kernel, Launch, WARP};
use super::card::{Buffer, CudaQueue};
use super::geometry::{
    AttentionGrid, DECODE_ROWS, MAX_BLOCK_ROWS, PANEL_BYTES, PANEL_COLS, PANEL_ROWS, PARTIALS_BYTES,
};
use super::layout::GROUP;
use super::tuning::Tuning;
use super::weights::CudaWeights;
use crate::gpu::{self, Driver, GpuBackend, Grouping, Op, Pass, PickLayout, Ranking};
use crate::tune::{Knob, Settings};
use crate::{Error, Graph, KvType, Layer, MAX_OUTPUTS, MAX_ROWS, Result, RopePairs, Stage, Widths};

pub struct CudaDriver<C: CudaQueue> {
    pub(super) card: Arc<C>,
    pub(super) vocab: usize,
    pub(super) norm_eps: f32,
    pub(super) pairs: RopePairs,
    pub(super) kv: KvType,
    pub(super) weights: CudaWeights<C>,
    pub(super) memory: Scratch<C>,
    pub(super) attention: AttentionGrid,
    pub(super) tuning: Tuning,
    /// Those of the last selection.
    rankings: Vec<[Ranking; 2]>,
}

/// Everything that a step reads or writes, apart from weights and the cache.
pub struct Scratch<C: CudaQueue> {
    pub step: Buffer<C>,
    pub picks: Buffer<C>,
    pub hidden: Buffer<C>,
    /// The residual stream times the next norm's weights.
    pub normed: QuantizedRows<C>,
    pub qkv: Buffer<C>,
    pub side: Buffer<C>,
    /// The words of a grouping.
    pub grouping: Buffer<C>,
    /// The rows of `normed` at their places in it.
    pub grouped: QuantizedRows<C>,
    /// The experts' gated values, by their width.
    pub grouped_inner: BTreeMap<usize, QuantizedRows<C>>,
    pub grouped_results: Buffer<C>,
    /// What is projected back to the residual stream, by its width, since each has padding of its own that stays zero.
    pub inner: BTreeMap<usize, QuantizedRows<C>>,
    /// For the splits of attention or of a product. A launch that splits has at most a block for each multiprocessor.
    pub partials: Buffer<C>,
    /// A counter for each such block of attention, or for each four rows of such a block of a product.
    pub arrivals: Buffer<C>,
    /// Each row is padded to whole groups.
    pub logits: Buffer<C>,
    /// What the rounds of a selection pass on, and what the last one leaves.
    pub parts: Buffer<C>,
    pub rankings: Buffer<C>,
}

/// The input of a product.
pub struct QuantizedRows<C: CudaQueue> {
    pub view: args::Activations,
    _buffer: Buffer<C>,
}

impl<C: CudaQueue> QuantizedRows<C> {
    fn new(card: &Arc<C>, rows: usize, width: usize) -> Result<Self> {
        let across = width.div_ceil(PANEL_COLS);
        let buffer = Buffer::zeroed(card, rows.next_multiple_of(MAX_BLOCK_ROWS) / PANEL_ROWS * across * PANEL_BYTES)?;
        let view = args::Activations { panels: buffer.address(), panels_across: across as u32, width: width as u32 };
        Ok(Self { view, _buffer: buffer })
    }
}

impl<C: CudaQueue> Scratch<C> {
    fn new(card: &Arc<C>, graph: &Graph, attention: &AttentionGrid) -> Result<Self> {
        let sizes = gpu::Activations::new(graph, MAX_ROWS);
        let by_width = |rows, widths: BTreeSet<usize>| -> Result<_> {
            widths.into_iter().map(|width| Ok((width, QuantizedRows::new(card, rows, width)?))).collect()
        };
        let places = graph.widest_experts(|experts| Grouping::max_places(MAX_ROWS, experts));
        let expert_widths = graph.layers.iter().filter_map(Layer::experts).map(|experts| experts.stacked.width);
        let words = |count: usize| Buffer::new(card, count * size_of::<u32>());
        let picks = PickLayout::new(graph.vocab, MAX_OUTPUTS);
        Ok(Self {
            step: words(sizes.step_words)?,
            picks: words(sizes.pick_words)?,
            hidden: words(sizes.hidden)?,
            normed: QuantizedRows::new(card, MAX_ROWS, graph.hidden)?,
            qkv: words(sizes.qkv)?,
            side: words(sizes.side)?,
            grouping: words(sizes.grouping_words)?,
            grouped: QuantizedRows::new(card, places, graph.hidden)?,
            grouped_inner: by_width(places, expert_widths.collect())?,
            grouped_results: words(sizes.grouped)?,
            inner: by_width(MAX_ROWS, graph.layers.iter().flat_map(Layer::inner_widths).collect())?,
            partials: Buffer::new(card, attention.split_blocks * PARTIALS_BYTES)?,
            arrivals: Buffer::zeroed(card, attention.split_blocks * DECODE_ROWS / 4 * size_of::<u32>())?,
            logits: words(MAX_OUTPUTS * graph.vocab.next_multiple_of(GROUP))?,
            parts: Buffer::new(card, picks.part_bytes(graph.vocab))?,
            rankings: Buffer::zeroed(card, picks.ranking_bytes(1))?,
        })
    }
}

impl<C: CudaQueue> CudaDriver<C> {
    /// Takes the memory for a converted graph, and sends no weights yet.
    pub fn new(card: C, graph: &Graph) -> Result<Self> {
        let card = Arc::new(card);
        let attention = AttentionGrid::new(graph, card.multiprocessors())?;
        gpu::check_fit(&card.id(), graph, card.free_bytes()?)?;
        Ok(Self {
            memory: Scratch::new(&card, graph, &attention)?,
            weights: CudaWeights::new(&card, graph)?,
            vocab: graph.vocab,
            norm_eps: graph.norm_eps,
            pairs: graph.rope.pairs,
            kv: graph.kv,
            card,
            attention,
            tuning: Tuning::DEFAULT,
            rankings: Vec::new(),
        })
    }

    pub fn backend(card: C, graph: &Graph) -> Result<Box<dyn Stage>> {
        let graph = gpu::convert(graph)?;
        let driver = Self::new(card, &graph)?;
        driver.weights.fill(&graph)?;
        Ok(Box::new(GpuBackend::new(driver, &graph)))
    }
}

impl<C: CudaQueue> Driver for CudaDriver<C> {
    type Recording = (Pass, C::Recording);
    type Slab = Buffer<C>;

    fn id(&self) -> String {
        self.card.id()
    }

    fn widths(&self) -> Widths {
        Widths { prompt: MAX_ROWS, decode: DECODE_ROWS, row_cost: 0.03 }
    }

    fn knobs(&self) -> Vec<Knob> {
        Tuning::knobs()
    }

    fn tune(&mut self, settings: &Settings) {
        self.tuning = Tuning::with(settings);
    }

    fn variants(&self, ops: &[Op]) -> Vec<String> {
        let is_split = |it: &Launch| matches!(it.kernel, Kernel::Product8 | Kernel::Product16) && it.grid[2] > 1;
        self.plan(ops).iter().map(|it| format!("{:?} {} {}", it.kernel, it.threads, is_split(it))).collect()
    }

    fn tile_rows(&self, _rows: usize) -> usize {
        self.attention.tile_rows
    }

    fn free_memory(&self) -> Result<u64> {
        self.card.free_bytes()
    }

    fn allocate_slab(&mut self, bytes: usize) -> Result<Buffer<C>> {
        Buffer::new(&self.card, bytes)
    }

    fn address(slab: &Buffer<C>) -> u64 {
        slab.address().0
    }

    fn copy(&mut self, from: (&Buffer<C>, usize), to: (&Buffer<C>, usize), bytes: usize) -> Result<()> {
        to.0.copy(to.1, from.0, from.1, bytes)
    }

    fn record(&mut self, pass: &Pass, ops: &[Op]) -> Result<Self::Recording> {
        let launches = self.plan(ops);
        if !launches.iter().all(Launch::is_within_limits) {
            return Err(Error::Shape(format!("a matrix has too many rows for {}; use another device", self.id())));
        }
        Ok((pass.clone(), self.card.record(launches, self.tuning.dependent_launch == 1)?))
    }

    fn launch(&mut self, (pass, recording): &mut Self::Recording, words: &[u32]) -> Result<()> {
        match *pass {
            _ if words.is_empty() => {}
            Pass::Forward { .. } => self.memory.step.write(0, words)?,
            Pass::Logits(_) | Pass::Select(..) => self.memory.picks.write(0, words)?,
        }
        // SAFETY: `plan` sizes every grid from the validated graph that sized these buffers, and the words index only
        // rows, tokens and blocks that the runner has checked. A slab waits for the queue before it is freed.
        unsafe { self.card.replay(recording) }
    }

    fn rankings(&mut self, picks: usize) -> Result<&[[Ranking; 2]]> {
        self.rankings.resize(picks, Zeroable::zeroed());
        self.memory.rankings.read(0, &mut self.rankings)?;
        Ok(&self.rankings)
    }

    fn read_logits(&mut self, logits: &mut [f32]) -> Result<()> {
        let vocab = self.vocab;
        let row_bytes = vocab.next_multiple_of(GROUP) * size_of::<f32>();
        logits.chunks_mut(vocab).enumerate().try_for_each(|(i, row)| self.memory.logits.read(i * row_bytes, row))
    }

    fn write_hidden(&mut self, values: &[f32]) -> Result<()> {
        self.memory.hidden.write(0, values)
    }

    fn read_hidden(&mut self, first: usize, values: &mut [f32]) -> Result<()> {
        self.memory.hidden.read(first * size_of::<f32>(), values)
    }

    fn replace_weights(&mut self, graph: &Graph) -> Result<()> {
        self.weights.fill(graph)
    }

    fn wait(&mut self) -> Result<()> {
        self.card.wait()
    }
}

/// The best of a few readings of `bytes` of the card's memory, or of half of what is free, in bytes a second.
pub fn bandwidth<C: CudaQueue>(card: C, bytes: usize) -> Result<f64> {
    const WARPS: usize = 8;
    const BLOCK_BYTES: usize = WARPS * WARP * 128;
    const SCANS: usize = 8;
    let card = Arc::new(card);
    let blocks = bytes.min(card.free_bytes()? as usize / 2).div_ceil(BLOCK_BYTES);
    let buffer = Buffer::zeroed(&card, blocks * BLOCK_BYTES)?;
    let args = args::Scan { words: buffer.address(), found: buffer.address() };
    let scans = (0..SCANS).map(|_| Launch::new(Kernel::Scan, [blocks, 1, 1], WARPS, 0, args));
    let scans = card.record(scans.collect(), true)?;
    (0..4).try_fold(0.0, |best: f64, _| {
        let start = Instant::now();
        // SAFETY: each block reads its own `BLOCK_BYTES` of the buffer.
        unsafe { card.replay(&scans) }?;
        card.wait()?;
        Ok(best.max((SCANS * blocks * BLOCK_BYTES) as f64 / start.elapsed().as_secs_f64()))
    })
}
