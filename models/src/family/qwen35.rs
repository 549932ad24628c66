//! Qwen3.5 and its successors: delta nets, with gated attention in every fourth layer, dense or with experts.

use qwen_run_kernels::{Attention, Layer, Mixer};

use super::{Chat, ConfigJson, Family, QWEN3, set_default};
use crate::{Result, SamplingDefaults, decoder::LayerBuilder};

pub(crate) const QWEN35: Family = Family {
    name: "qwen35",
    chat: Chat {
        omits_call_tag: false,
        thinking: SamplingDefaults::recommended(1.0, 0.95, 1.5),
        answering: SamplingDefaults::recommended(0.7, 0.8, 1.5),
        ..QWEN3.chat
    },
    model_type: "qwen3_5",
    has_delta_net: true,
    has_tower: true,
    layer,
    complete_config,
    ..QWEN3
};

pub(crate) const QWEN35_MOE: Family =
    Family { name: "qwen35moe", model_type: "qwen3_5_moe", has_experts: true, ..QWEN35 };

fn layer(builder: &mut LayerBuilder) -> Result<Layer> {
    let mixer = match builder.dims.delta_net.filter(|dims| dims.is_recurrent(builder.index)) {
        Some(dims) => Mixer::DeltaNet(builder.delta_net(dims.heads)?),
        None => Mixer::Attention(Attention { qk_norm: builder.qk_norm()?, ..builder.gated_attention()? }),
    };
    Ok(Layer { mixer: Some(mixer), ffn: Some(builder.feed_forward("post_attention_norm")?) })
}

fn complete_config(config: &mut ConfigJson) -> Result<(), String> {
    set_default(config, "head_dim", 256);
    set_default(config, "partial_rotary_factor", 0.25);
    Ok(())
}
