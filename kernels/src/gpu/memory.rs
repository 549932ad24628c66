//! How much device memory a graph needs.

use super::{Bucket, PickLayout};
use crate::{BlockKind, Error, Graph, MAX_OUTPUTS, Result, StateLayout};

/// The number of values in each activation of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Activations {
    /// The residual stream.
    pub hidden: usize,
    /// Queries, keys and values.
    pub qkv: usize,
    /// The input of any product: normalized rows, attention's output or the gated feed-forward values.
    pub inner: usize,
    /// The logits of [`MAX_OUTPUTS`] rows.
    pub logits: usize,
    /// The words of any step.
    pub step_words: usize,
    /// The words of any selection.
    pub pick_words: usize,
}

impl Activations {
    /// The sizes for steps of up to `rows` rows.
    pub fn new(graph: &Graph, rows: usize) -> Self {
        Self {
            hidden: rows * graph.hidden,
            qkv: rows * graph.widest(|heads| heads.q_width() + 2 * heads.kv_width()),
            inner: rows * graph.widest_input(),
            logits: MAX_OUTPUTS * graph.vocab,
            step_words: Bucket::max_words(graph.rope.width()),
            pick_words: PickLayout::new(graph.vocab, MAX_OUTPUTS).words(),
        }
    }
}

/// Refuses a [converted](super::convert) graph whose weights, activations and first cache exceed `available` bytes.
pub fn check_fit(device: &str, graph: &Graph, available: u64) -> Result<()> {
    let Activations { hidden, qkv, inner, logits, step_words, pick_words } = Activations::new(graph, crate::MAX_ROWS);
    // A second `inner` allows for a driver's scratch space.
    let activations = 4 * (hidden + qkv + 2 * inner + logits + step_words + pick_words);
    let needed = graph.weight_bytes()
        + activations as u64
        + super::slabs::least_bytes(StateLayout::new(graph).block_bytes(BlockKind::Kv));
    if needed > available { Err(Error::OutOfMemory { device: device.into(), needed, available }) } else { Ok(()) }
}
