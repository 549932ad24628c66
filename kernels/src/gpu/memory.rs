//! How much device memory a graph needs.

use super::{Bucket, Grouping, PickLayout};
use crate::{BlockKind, DeltaHeads, Error, Graph, Layer, MAX_OUTPUTS, Result, StateLayout};

/// The number of values in each activation of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Activations {
    /// The residual stream.
    pub hidden: usize,
    /// Queries, keys and values, and a delta net's gates.
    pub qkv: usize,
    /// Attention's gates, a delta net's beta and alpha followed by its ungated results, or a shared expert's result.
    pub side: usize,
    /// The input of any product: normalized rows, attention's output or the gated feed-forward values.
    pub inner: usize,
    /// The inputs of the routed experts, at every place of a [`Grouping`], and likewise their results.
    pub grouped: usize,
    /// Their gated values.
    pub grouped_inner: usize,
    /// The words of any [`Grouping`].
    pub grouping_words: usize,
    /// The logits of [`MAX_OUTPUTS`] rows.
    pub logits: usize,
    /// The words of any step.
    pub step_words: usize,
    /// The words of any selection.
    pub pick_words: usize,
}

impl Activations {
    /// The values of a row's beta and alpha, each padded to a multiple of 32.
    pub fn rates_width(heads: &DeltaHeads) -> usize {
        2 * heads.values.next_multiple_of(32)
    }

    /// The sizes for steps of up to `rows` rows.
    pub fn new(graph: &Graph, rows: usize) -> Self {
        let gated = graph.layers.iter().filter_map(Layer::attention).filter(|it| it.gate.is_some());
        let qkv = graph.widest(|heads| heads.q_width() + 2 * heads.kv_width());
        let rates = graph.widest_delta_net(|heads| Self::rates_width(heads) + heads.v_width());
        let shared = graph.widest_experts(|it| it.shared.map_or(0, |_| graph.hidden));
        Self {
            hidden: rows * graph.hidden,
            qkv: rows * qkv.max(graph.widest_delta_net(|heads| heads.channels() + heads.v_width())),
            side: rows * gated.map(|it| it.heads.q_width()).fold(rates.max(shared), usize::max),
            inner: rows * graph.widest_input(),
            grouped: graph.widest_experts(|it| Grouping::max_places(rows, it) * graph.hidden),
            grouped_inner: graph.widest_experts(|it| Grouping::max_places(rows, it) * it.stacked.width),
            grouping_words: graph.widest_experts(|it| Grouping::max_words(rows, it)),
            logits: MAX_OUTPUTS * graph.vocab,
            step_words: Bucket::max_words(graph.rope.width(), StateLayout::new(graph).is_recurrent()),
            pick_words: PickLayout::new(graph.vocab, MAX_OUTPUTS).words(),
        }
    }
}

/// Refuses a [converted](super::convert) graph that [`needs`] more than `available` bytes.
pub fn check_fit(device: &str, graph: &Graph, available: u64) -> Result<()> {
    let needed = needs(graph);
    if needed > available { Err(Error::OutOfMemory { device: device.into(), needed, available }) } else { Ok(()) }
}

/// The bytes of a converted graph's weights, activations and first state.
pub fn needs(graph: &Graph) -> u64 {
    let Activations {
        hidden,
        qkv,
        side,
        inner,
        grouped,
        grouped_inner,
        grouping_words,
        logits,
        step_words,
        pick_words,
    } = Activations::new(graph, crate::MAX_ROWS);
    // A second `inner` allows for a driver's scratch space.
    let layers = hidden + qkv + side + 2 * inner + 2 * grouped + grouped_inner + grouping_words;
    let activations = 4 * (layers + logits + step_words + pick_words);
    let layout = StateLayout::new(graph);
    let state = super::slabs::least_bytes(BlockKind::ALL.map(|kind| layout.block_bytes(kind)));
    graph.weight_bytes() + activations as u64 + state
}
