//! How much state each layer has, and where it lies.

use crate::{BLOCK_POSITIONS, BlockKind, Graph, Mixer};

/// How the KV cache stores keys and values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum KvType {
    /// Half-precision floats.
    #[default]
    F16,
    /// Bytes with scales, in 56% of the memory.
    #[serde(alias = "q8_0")]
    Q8,
}

impl KvType {
    /// The size of so many values, which are a multiple of 8.
    pub(crate) fn bytes(self, values: usize) -> usize {
        match self {
            Self::F16 => 2 * values,
            Self::Q8 => values + values / 8,
        }
    }
}

/// A block holds the state of one layer after another: keys and values as a [`KvType`], and recurrent state as f32. The order
/// within a layer is each back end's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateLayout {
    pub(crate) kv: KvType,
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
                Some(Mixer::Attention(it)) => *kv += graph.kv.bytes(BLOCK_POSITIONS * 2 * it.heads.kv_width()),
                Some(Mixer::DeltaNet(it)) => {
                    *snapshot += it.heads.snapshot_len() * size_of::<f32>();
                    *input += it.heads.input_len() * size_of::<f32>();
                }
                None => {}
            }
            offsets.push(ends);
        }
        Self { kv: graph.kv, offsets }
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
