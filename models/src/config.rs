//! What distinguishes one decoder from another, apart from its weights.

use qwen_run_kernels::Rope;

use crate::Family;

/// The sizes that a model's file states. Its [`Family`] gives each layer its own from these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dims {
    /// Layers.
    pub layers: usize,
    /// The width of the residual stream.
    pub hidden: usize,
    /// The width of a feed-forward network.
    pub ffn: usize,
    /// Query heads.
    pub heads: usize,
    /// Key and value heads.
    pub kv_heads: usize,
    /// The width of a head.
    pub head_dim: usize,
    /// Logits in a row, padding included.
    pub vocab: usize,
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
}
