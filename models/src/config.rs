//! What distinguishes one decoder from another, apart from its weights.

use qwen_run_kernels::{Dims, Rope};

/// The family of a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// The Llama decoder with a norm over each query and key head.
    Qwen3,
    /// The Llama decoder.
    Llama,
}

/// The description of a decoder.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The family.
    pub architecture: Architecture,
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
