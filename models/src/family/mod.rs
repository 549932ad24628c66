//! The model families. Each says, in one file, how its sizes and tensors make a layer.

mod llama;
mod qwen3;
mod smollm3;

use std::fmt;

use qwen_run_kernels::{Layer, RopePairs};
use serde_json::{Map, Value};

pub(crate) use self::qwen3::QWEN3;
use crate::{Result, decoder::LayerBuilder, error::quoted};

const ALL: [&Family; 3] = [&QWEN3, &llama::LLAMA, &smollm3::SMOLLM3];

/// The contents of a Hugging Face `config.json`.
type ConfigJson = Map<String, Value>;

/// An architecture.
pub struct Family {
    /// GGUF's `general.architecture`, and the `model_type` of `config.json`.
    pub name: &'static str,
    /// Which values RoPE pairs in a GGUF file. Safetensors always pair halves, and are converted to this.
    pub(crate) rope_pairs: RopePairs,
    /// Builds a layer.
    pub(crate) layer: fn(&mut LayerBuilder) -> Result<Layer>,
    /// Fills in the defaults that transformers has for this family alone, and refuses what GGUF could not record.
    pub(crate) complete_config: fn(&mut ConfigJson) -> Result<(), String>,
}

impl Family {
    /// The family with this name, or what is wrong with the name.
    pub(crate) fn named(name: &str) -> Result<&'static Self, String> {
        ALL.into_iter().find(|family| family.name == name).ok_or_else(|| {
            let known = ALL.map(|family| family.name).join(", ");
            format!("its architecture is {}; the supported ones are {known}", quoted(name))
        })
    }
}

impl PartialEq for Family {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
