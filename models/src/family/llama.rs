//! Llama, which SmolLM2 is too: attention with RoPE, and a dense feed-forward network.

use qwen_run_kernels::{Layer, Mixer, RopePairs};

use super::{Chat, Family, QWEN3};
use crate::{Result, decoder::LayerBuilder};

pub(super) const LLAMA: Family = Family {
    name: "llama",
    // Its models have many makers, and no habits in common.
    chat: Chat { omits_call_tag: false, ..QWEN3.chat },
    model_type: "llama",
    has_experts: false,
    has_delta_net: false,
    has_tower: false,
    rope_pairs: RopePairs::Adjacent,
    layer,
    complete_config: |_| Ok(()),
};

fn layer(builder: &mut LayerBuilder) -> Result<Layer> {
    Ok(Layer { mixer: Some(Mixer::Attention(builder.attention()?)), ffn: Some(builder.feed_forward("ffn_norm")?) })
}
