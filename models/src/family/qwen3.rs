//! Dense Qwen3: Llama with a norm over each query head and each key head.

use qwen_run_kernels::{Attention, Layer, Mixer, QkNorm, RopePairs};

use super::{ConfigJson, Family};
use crate::{Result, decoder::LayerBuilder};

pub(crate) const QWEN3: Family = Family { name: "qwen3", rope_pairs: RopePairs::Halves, layer, complete_config };

fn layer(builder: &mut LayerBuilder) -> Result<Layer> {
    let width = builder.dims.head_dim;
    let norms = QkNorm { q: builder.vector("attn_q_norm", width)?, k: builder.vector("attn_k_norm", width)? };
    let attention = Attention { qk_norm: Some(norms), ..builder.attention()? };
    Ok(Layer { mixer: Some(Mixer::Attention(attention)), ffn: Some(builder.dense()?) })
}

fn complete_config(config: &mut ConfigJson) -> Result<(), String> {
    if config.get("head_dim").is_none_or(|width| width.is_null()) {
        config.insert("head_dim".into(), 128.into());
    }
    Ok(())
}
