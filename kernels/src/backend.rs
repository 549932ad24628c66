//! What every device and back end provides.

use std::borrow::Cow;
use std::ops::Range;

use crate::tower::{Encoder, Tower};
use crate::tune::{Knob, Settings};
use crate::{BlockId, BlockKind, Graph, Pick, Result, Selection, Step};

/// The sort of hardware, from the least to the most preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceKind {
    /// A GPU interface computed on the CPU, such as lavapipe.
    Software,
    /// The processor.
    Cpu,
    /// A GPU that shares the processor's memory.
    Integrated,
    /// A GPU with memory of its own.
    Discrete,
}

/// What a device says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    /// What `--device` calls it: `cpu`, `vulkan:0`, `cuda:1`, `candle:cpu`.
    pub id: String,
    /// The product, and the features in use.
    pub name: String,
    /// The sort of hardware.
    pub kind: DeviceKind,
    /// Its memory in bytes.
    pub memory: u64,
}

/// Something that can run graphs. Making one is cheap: it holds no weights.
pub trait Device: Send + Sync {
    /// What it is.
    fn info(&self) -> DeviceInfo;

    /// Validates the graph and loads its weights. Weights that cannot fit are refused before any is read.
    fn load(&self, graph: &Graph) -> Result<Box<dyn Stage>>;

    /// The same for a vision tower.
    fn load_tower(&self, tower: &Tower) -> Result<Box<dyn Encoder>>;

    /// The bytes that it has free.
    fn free_memory(&self) -> Result<u64> {
        Ok(crate::memory::available().unwrap_or(u64::MAX))
    }

    /// The free bytes that loading a valid graph takes.
    fn needs(&self, graph: &Graph) -> Result<u64> {
        Ok(graph.weight_bytes())
    }

    /// Whether it can load a graph with this type of KV cache.
    fn has_kv(&self, _kv: crate::KvType) -> bool {
        true
    }

    /// Why it is to be used only when it is named, if there is a reason.
    fn objection(&self) -> Option<&'static str> {
        None
    }

    /// Whether the hardware lacks what these kernels are built on, so that another interface to it is faster.
    fn is_hampered(&self) -> bool {
        false
    }

    /// The name and version of its driver, if it has one.
    fn driver(&self) -> String {
        String::new()
    }

    /// The kernels that its driver compiles, if it has one.
    fn code(&self) -> Result<Cow<'static, [u8]>> {
        Ok(Cow::default())
    }

    /// Measures how many bytes a second it reads from a buffer much larger than its caches.
    fn bandwidth(&self) -> Result<f64>;
}

/// The step widths that suit a back end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Widths {
    /// The rows of a prompt chunk, at most [`MAX_ROWS`](crate::MAX_ROWS).
    pub prompt: usize,
    /// The most rows that a step can have and still be a decoding step, which reads the weights once.
    pub decode: usize,
    /// Roughly what each row after the first adds to the time of such a step, as a fraction of a one-row step.
    pub row_cost: f32,
}

/// How much of the output head a selection computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeadRows {
    /// Every logit.
    All,
    /// The back end may leave out logits that neither a mask nor a survey needs, and outputs that no pick names.
    Allowed,
}

/// A loaded graph and its cache. Call it through a [`Runner`](crate::Runner), which checks every argument.
pub trait Backend: Send {
    /// The step widths that suit it.
    fn widths(&self) -> Widths;

    /// The bytes of further blocks that [`allocate_block`](Self::allocate_block) could provide now.
    fn free_memory(&self) -> Result<u64>;

    /// Provides memory for a block that has none.
    fn allocate_block(&mut self, kind: BlockKind, block: BlockId) -> Result<()>;

    /// Gives back a block's memory, once the steps so far are done with it.
    fn free_block(&mut self, kind: BlockKind, block: BlockId);

    /// Copies one block of the KV cache over another.
    fn copy_block(&mut self, from: BlockId, to: BlockId) -> Result<()>;

    /// Starts the forward pass. A GPU returns at once, so that the caller can compute masks meanwhile. Calls take
    /// effect in order, whether or not the outputs of a step are ever read.
    fn submit(&mut self, step: &Step) -> Result<()>;

    /// What [`Pick::select`] gives for each pick, on outputs of the last step. Picks name ascending outputs, and ask
    /// for at most [`MAX_TOP_K`](crate::MAX_TOP_K) tokens.
    fn select(&mut self, picks: &[Pick<'_>], head: HeadRows) -> Result<Vec<Selection>>;

    /// Every logit of every output of the last step, row after row, without penalties. It may come before or after
    /// a selection.
    fn logits(&mut self) -> Result<&[f32]>;

    /// The residual stream of every output of the last step, row after row.
    fn residuals(&mut self) -> Result<Vec<f32>>;

    /// Waits until the last step has run.
    fn wait(&mut self) -> Result<()>;

    /// Loads a few milliseconds' worth of the weights that it has put off loading, and says whether there were any.
    fn load_more(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// The choices among its kernels that only a measurement can make.
    fn knobs(&self) -> Vec<Knob> {
        Vec::new()
    }

    /// Takes settings that suit its [`knobs`](Self::knobs).
    fn tune(&mut self, _settings: &Settings) -> Result<()> {
        Ok(())
    }

    /// Step widths that between them run every variant of a kernel that any width runs, widest first.
    fn distinct_widths(&self) -> Vec<usize> {
        vec![33, 9, 1]
    }
}

/// Consecutive layers of a [`Stage`]'s graph, which run without a break.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// In each step, a stage's segments ascend, and the first begins at 0.
    pub layers: Range<usize>,
    /// Whether the step goes on elsewhere. If not, the segment leaves the step's outputs.
    pub hands_on: bool,
}

impl Segment {
    /// All of a graph that has so many layers.
    pub fn whole(layers: usize) -> Self {
        Self { layers: 0..layers, hands_on: false }
    }
}

/// A back end on one device, which can also run a step in parts.
pub trait Stage: Backend {
    /// Starts a segment of a step on the residual stream `given`, or on the tokens' embeddings if that is empty.
    fn run(&mut self, step: &Step, segment: &Segment, given: &[f32]) -> Result<()>;

    /// Waits for a segment that hands on, and fills `rows` with the residual stream of every row of the step.
    fn hand_on(&mut self, rows: &mut [f32]) -> Result<()>;

    /// Takes the weights of a graph that differs from its own in nothing else.
    fn replace_weights(&mut self, graph: &Graph) -> Result<()>;
}
