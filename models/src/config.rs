//! What distinguishes one decoder from another, apart from its weights.

use qwen_run_kernels::{Dims, Rope};

use crate::error::quoted;

/// The family of a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// The Llama decoder with a norm over each query and key head.
    Qwen3,
    /// The Llama decoder.
    Llama,
    /// The Llama decoder with no RoPE in every fourth layer.
    SmolLm3,
}

impl Architecture {
    /// The name that GGUF files and Hugging Face configurations use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Qwen3 => "qwen3",
            Self::Llama => "llama",
            Self::SmolLm3 => "smollm3",
        }
    }

    /// Whether a layer applies RoPE. GGUF has no key for this.
    pub(crate) fn rotates(self, layer: usize) -> bool {
        self != Self::SmolLm3 || layer % 4 != 3
    }

    /// The architecture with this name, or what is wrong with the name.
    pub(crate) fn named(name: &str) -> Result<Self, String> {
        [Self::Qwen3, Self::Llama, Self::SmolLm3].into_iter().find(|known| known.name() == name).ok_or_else(|| {
            format!("its architecture is {}; only dense qwen3, llama and smollm3 models are supported", quoted(name))
        })
    }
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
