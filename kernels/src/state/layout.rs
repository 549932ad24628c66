//! How much state each layer has, and where it lies.

use crate::{BLOCK_POSITIONS, Graph, Mixer};

/// A block of the KV cache holds the f16 keys and values of one attention layer after another. The order within a
/// layer is each back end's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateLayout {
    /// By layer, and one more for the end.
    kv_offsets: Vec<usize>,
}

impl StateLayout {
    /// The state of a valid graph.
    pub fn new(graph: &Graph) -> Self {
        let (mut kv_offsets, mut end) = (vec![0], 0);
        for layer in &graph.layers {
            end += match layer.mixer {
                Some(Mixer::Attention(it)) => BLOCK_POSITIONS * 2 * it.heads.kv_width() * size_of::<half::f16>(),
                None => 0,
            };
            kv_offsets.push(end);
        }
        Self { kv_offsets }
    }

    /// The bytes in a block before those of `layer`.
    pub fn kv_offset(&self, layer: usize) -> usize {
        self.kv_offsets[layer]
    }

    /// The size of a block.
    pub fn block_bytes(&self) -> usize {
        self.kv_offsets[self.kv_offsets.len() - 1]
    }

    /// The keys and values of one token.
    pub fn position_bytes(&self) -> usize {
        self.block_bytes() / BLOCK_POSITIONS
    }
}
