//! The model families. Each says, in one file, how its sizes and tensors make a layer, and how it talks.

mod chat;
mod llama;
mod qwen3;
mod qwen35;
mod smollm3;

use std::fmt;

use qwen_run_kernels::{Layer, RopePairs};
use serde_json::{Map, Value};

pub use self::chat::Chat;
pub(crate) use self::qwen3::{QWEN3, QWEN3_MOE};
pub(crate) use self::qwen35::{QWEN35, QWEN35_MOE};
use crate::{Result, decoder::LayerBuilder, error::quoted};

const ALL: [&Family; 8] = [
    &QWEN3,
    &QWEN3_MOE,
    &qwen3::QWEN3_VL,
    &qwen3::QWEN3_VL_MOE,
    &QWEN35,
    &QWEN35_MOE,
    &llama::LLAMA,
    &smollm3::SMOLLM3,
];

/// The contents of a Hugging Face `config.json`.
type ConfigJson = Map<String, Value>;

/// An architecture.
pub struct Family {
    /// GGUF's `general.architecture`.
    pub name: &'static str,
    /// How its trained models talk.
    pub chat: Chat,
    /// The `model_type` of `config.json`.
    model_type: &'static str,
    /// Whether its files state the sizes of experts.
    pub(crate) has_experts: bool,
    /// Whether they state those of a delta net. Such files may also have a layer that predicts further tokens.
    pub(crate) has_delta_net: bool,
    /// Whether all its models come with a vision tower.
    pub(crate) has_tower: bool,
    /// Which values RoPE pairs in a GGUF file. Safetensors always pair halves, and are converted to this.
    pub(crate) rope_pairs: RopePairs,
    /// Builds a layer.
    pub(crate) layer: fn(&mut LayerBuilder) -> Result<Layer>,
    /// Fills in the defaults that transformers has for this family alone, and refuses what GGUF could not record.
    pub(crate) complete_config: fn(&mut ConfigJson) -> Result<(), String>,
}

impl Family {
    /// The family with this name in GGUF, or what is wrong with the name.
    pub(crate) fn named(name: &str) -> Result<&'static Self, String> {
        Self::find(name, |family| family.name)
    }

    /// The same for a `model_type`. One that ends in `_text` is the text part of the model without that ending.
    pub(crate) fn of_model_type(name: &str) -> Result<&'static Self, String> {
        Self::find(name.strip_suffix("_text").unwrap_or(name), |family| family.model_type)
    }

    fn find(name: &str, name_of: fn(&Self) -> &'static str) -> Result<&'static Self, String> {
        ALL.into_iter().find(|family| name_of(family) == name).ok_or_else(|| {
            format!("its architecture is {}; the supported ones are {}", quoted(name), ALL.map(name_of).join(", "))
        })
    }
}

/// Gives `key` a value, unless it has one other than null.
fn set_default(config: &mut ConfigJson, key: &str, value: impl Into<Value>) {
    if config.get(key).is_none_or(Value::is_null) {
        config.insert(key.into(), value.into());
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
