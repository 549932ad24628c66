//! What the GPU back ends share. An interface provides a [`Driver`], and [`GpuBackend`] makes a back end of it.
//!
//! A step is two recorded [`Pass`]es. The first runs the layers and leaves the residual stream on the device. The
//! second is queued behind it once the caller has its masks: it runs the output head and selects from the logits.
//! [`Lowering`] says which operations each pass consists of.

mod backend;
mod convert;
pub mod counts;
mod grouping;
mod lower;
mod memory;
mod picks;
mod slabs;
mod step;
pub mod tower;

pub use backend::GpuBackend;
pub use convert::{NATIVE_TYPES, convert};
pub use grouping::Grouping;
pub use lower::{Lowering, NextNorm, Op, Target};
pub use memory::{Activations, check_fit, needs};
pub use picks::{PickLayout, Ranking, Round};
pub use step::Bucket;

use crate::tune::{Knob, Settings};
use crate::{Graph, HeadRows, Result, Segment, Widths};

/// Work that a driver records once and replays with new input words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pass {
    /// Some layers of the graph. Only a segment that begins at layer 0 is given words, laid out as [`Bucket`]
    /// describes. They stay on the device for the later ones.
    Forward {
        /// The steps that it serves.
        bucket: Bucket,
        /// The layers.
        segment: Segment,
        /// Whether it begins with a residual stream that has been [written](Driver::write_hidden).
        given: bool,
    },
    /// The head, on the rows that the records of a [`PickLayout`] name. Record `i` gives row `i` of the logits.
    /// Only the records are given, without masks.
    Logits(PickLayout),
    /// The head likewise, then penalties, masks and the top `k`. With [`HeadRows::Allowed`], it pays to skip the
    /// head's rows that the union of the masks leaves out.
    Select(PickLayout, HeadRows),
}

impl Pass {
    /// The most words that it is given.
    pub fn words(&self) -> usize {
        match self {
            Self::Forward { segment, .. } if segment.layers.start > 0 => 0,
            Self::Forward { bucket, .. } => bucket.words(),
            Self::Logits(layout) => layout.union_at(),
            Self::Select(layout, _) => layout.words(),
        }
    }
}

/// One graph's weights and activations on a device, and the kernels that use them.
///
/// Calls take effect in order. Recordings are dropped before their driver, and only after a [`wait`](Self::wait).
pub trait Driver: Send {
    /// A pass, ready to replay.
    type Recording: Send;

    /// Some memory of the KV cache. Dropping it waits for the device.
    type Slab: Send;

    /// What `--device` calls the device.
    fn id(&self) -> String;

    /// The step widths that suit the kernels.
    fn widths(&self) -> Widths;

    /// The choices among its kernels.
    fn knobs(&self) -> Vec<Knob>;

    /// Takes settings for those, which apply to what is recorded from now on.
    fn tune(&mut self, settings: &Settings);

    /// Names the variant of each kernel that `ops` would run. Variants that differ run different code.
    fn variants(&self, ops: &[Op]) -> Vec<String>;

    /// The most rows of one sequence that attention takes together, in a step whose bucket has `rows` rows.
    fn tile_rows(&self, rows: usize) -> usize;

    /// The bytes that the device has free.
    fn free_memory(&self) -> Result<u64>;

    /// Memory that the kernels can use as blocks of the cache.
    fn allocate_slab(&mut self, bytes: usize) -> Result<Self::Slab>;

    /// Where a slab begins, as the kernels see it.
    fn address(slab: &Self::Slab) -> u64;

    /// Copies `bytes` between two places that do not overlap, each a slab and an offset.
    fn copy(&mut self, from: (&Self::Slab, usize), to: (&Self::Slab, usize), bytes: usize) -> Result<()>;

    /// Records a pass, which consists of `ops`, without running it. Earlier passes may still be running.
    fn record(&mut self, pass: &Pass, ops: &[Op]) -> Result<Self::Recording>;

    /// Starts a pass on `words` and returns at once. Earlier passes, or this very one, may still be running. The
    /// words of a forward pass may be fewer than [`Bucket::words`].
    fn launch(&mut self, recording: &mut Self::Recording, words: &[u32]) -> Result<()>;

    /// Waits for a [`Pass::Select`], and returns the rankings of its first `picks` picks.
    fn rankings(&mut self, picks: usize) -> Result<&[[Ranking; 2]]>;

    /// Waits for a [`Pass::Logits`], and fills `logits` with its first rows.
    fn read_logits(&mut self, logits: &mut [f32]) -> Result<()>;

    /// Sets the residual stream of the next pass, which is given as many rows as its bucket has.
    fn write_hidden(&mut self, values: &[f32]) -> Result<()>;

    /// Waits for the device, and fills `values` from the residual stream's value `first` on.
    fn read_hidden(&mut self, first: usize, values: &mut [f32]) -> Result<()>;

    /// The same from the stream's start, for the last pass, whose segment hands on.
    fn hand_on(&mut self, values: &mut [f32]) -> Result<()> {
        self.read_hidden(0, values)
    }

    /// Takes the weights of a [converted](convert) graph that differs from its own in nothing else.
    fn replace_weights(&mut self, graph: &Graph) -> Result<()>;

    /// Waits until the device is idle.
    fn wait(&mut self) -> Result<()>;
}
