//! How much state each layer has, and where it lies.

use crate::{BLOCK_POSITIONS, BlockKind, Graph, Mixer};

/// A block holds the state of one layer after another: keys and values as f16, and recurrent state as f32. The order
/// within a layer is each back end's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateLayout {
    /// By layer, and one more for the end; then by kind.
    offsets: Vec<[usize; 3]>,
}

impl StateLayout {
    /// The state of a valid graph.
    pub fn new(graph: &Graph) -> Self {
        let (mut offsets, mut ends) = (vec![[0; 3]], [0; 3]);
        for layer in &graph.layers {
            let [kv, snapshot, input] = &mut ends;
            match layer.mixer {
                Some(Mixer::Attention(it)) => *kv += BLOCK_POSITIONS * 2 * it.heads.kv_width() * size_of::<half::f16>(),
                Some(Mixer::DeltaNet(it)) => {
                    *snapshot += it.heads.snapshot_len() * size_of::<f32>();
                    *input += it.heads.input_len() * size_of::<f32>();
                }
                None => {}
            }
            offsets.push(ends);
        }
        Self { offsets }
    }

    /// The bytes in a block before those of `layer`.
    pub fn offset(&self, kind: BlockKind, layer: usize) -> usize {
        self.offsets[layer][kind as usize]
    }

    /// The size of a block.
    pub fn block_bytes(&self, kind: BlockKind) -> usize {
        self.offset(kind, self.offsets.len() - 1)
    }

    /// The keys and values of one token.
    pub fn position_bytes(&self) -> usize {
        self.block_bytes(BlockKind::Kv) / BLOCK_POSITIONS
    }

    /// Whether any layer is recurrent.
    pub fn is_recurrent(&self) -> bool {
        self.block_bytes(BlockKind::Snapshot) > 0
    }
}
