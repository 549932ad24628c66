//! What distinguishes one decoder from another, apart from its weights.

use qwen_run_kernels::{DeltaHeads, Rope};

use crate::Family;

/// The sizes that a model's file states. Its [`Family`] gives each layer its own from these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dims {
    /// Layers.
    pub layers: usize,
    /// The width of the residual stream.
    pub hidden: usize,
    /// The width of a feed-forward network, or of one expert.
    pub ffn: usize,
    /// Query heads.
    pub heads: usize,
    /// Key and value heads.
    pub kv_heads: usize,
    /// The width of a head.
    pub head_dim: usize,
    /// Logits in a row, padding included.
    pub vocab: usize,
    /// The values of a head that RoPE turns.
    pub rope_width: usize,
    /// In a family that has experts.
    pub experts: Option<ExpertDims>,
    /// In a family that has delta nets.
    pub delta_net: Option<DeltaDims>,
}

/// The sizes of a mixture of experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpertDims {
    /// The experts in a layer.
    pub count: usize,
    /// Those that a token uses.
    pub used: usize,
    /// The width of the expert that every token uses as well, if there is one.
    pub shared: Option<usize>,
}

/// The sizes of the delta nets, and where they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeltaDims {
    /// The sizes.
    pub heads: DeltaHeads,
    /// Every so many layers, the last has attention in place of a delta net.
    pub interval: usize,
}

impl DeltaDims {
    /// The interval of every published model.
    pub const USUAL_INTERVAL: usize = 4;

    /// Whether a layer, counted from 0, has a delta net.
    pub fn is_recurrent(&self, layer: usize) -> bool {
        !(layer + 1).is_multiple_of(self.interval)
    }

    /// The interval of a list that says whether each layer is recurrent.
    pub(crate) fn interval_of(recurrent: &[bool]) -> Result<usize, String> {
        let interval = 1 + recurrent.iter().take_while(|&&recurrent| recurrent).count();
        match (1..).zip(recurrent).all(|(number, &recurrent)| recurrent == (number % interval != 0)) {
            true => Ok(interval),
            false => Err("its attention layers are not evenly spaced among its delta nets; use another model".into()),
        }
    }
}

/// The description of a decoder.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The family.
    pub family: &'static Family,
    /// Sizes.
    pub dims: Dims,
    /// Added to the mean square in every RMS norm.
    pub norm_eps: f32,
    /// The position embedding.
    pub rope: Rope,
    /// The most tokens in a sequence.
    pub context: usize,
    /// Whether the embedding table is also the output matrix.
    pub tied: bool,
    /// What its output is.
    pub purpose: Purpose,
}

/// What a model is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It gives a logit for each token.
    Generation,
    /// It gives the normalized residual stream of a text's last token in place of logits.
    Embedding,
    /// It gives only the logits of "yes" and of "no".
    Ranking,
}
