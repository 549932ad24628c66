//! Qwen3: Llama with a norm over each query head and each key head, dense or with experts. Qwen3-VL has its layers.

use qwen_run_kernels::{Attention, Layer, Mixer, RopePairs};
use serde_json::Value;

use super::{Chat, ConfigJson, Family, set_default};
use crate::{Result, SamplingDefaults, decoder::LayerBuilder};

pub(crate) const QWEN3: Family = Family {
    name: "qwen3",
    chat: Chat {
        thought: ["<think>", "</think>"],
        call: ["<tool_call>", "</tool_call>"],
        omits_call_tag: true,
        thinking: SamplingDefaults::recommended(0.6, 0.95, 0.0),
        answering: SamplingDefaults::recommended(0.7, 0.8, 0.0),
    },
    model_type: "qwen3",
    has_experts: false,
    has_delta_net: false,
    has_tower: false,
    rope_pairs: RopePairs::Halves,
    layer,
    complete_config,
};

pub(crate) const QWEN3_MOE: Family =
    Family { name: "qwen3moe", model_type: "qwen3_moe", has_experts: true, complete_config: check_experts, ..QWEN3 };

pub(super) const QWEN3_VL: Family = Family { name: "qwen3vl", model_type: "qwen3_vl", has_tower: true, ..QWEN3 };

pub(super) const QWEN3_VL_MOE: Family = Family {
    name: "qwen3vlmoe",
    model_type: "qwen3_vl_moe",
    has_experts: true,
    complete_config: |config| {
        set_default(config, "norm_topk_prob", true);
        check_experts(config)
    },
    ..QWEN3_VL
};

fn layer(builder: &mut LayerBuilder) -> Result<Layer> {
    let attention = Attention { qk_norm: builder.qk_norm()?, ..builder.attention()? };
    Ok(Layer { mixer: Some(Mixer::Attention(attention)), ffn: Some(builder.feed_forward("ffn_norm")?) })
}

fn complete_config(config: &mut ConfigJson) -> Result<(), String> {
    set_default(config, "head_dim", 128);
    Ok(())
}

fn check_experts(config: &mut ConfigJson) -> Result<(), String> {
    let dense_layers = config.get("mlp_only_layers").and_then(Value::as_array).map_or(0, Vec::len);
    let unusual = [
        ("norm_topk_prob", config.get("norm_topk_prob").is_none_or(|rescales| *rescales != true)),
        ("decoder_sparse_step", config.get("decoder_sparse_step").is_some_and(|step| *step != 1)),
        ("mlp_only_layers", dense_layers > 0),
    ];
    match unusual.into_iter().find(|(_, is_unusual)| *is_unusual) {
        Some((key, _)) => {
            Err(format!("its {key} is not that of Qwen3, which is all that GGUF can record; use another model"))
        }
        None => Ok(()),
    }
}
