//! How a tensor of transformers differs from its twin in GGUF: its name, and the order of its rows and columns.

use qwen_run_kernels::{DeltaHeads, RopePairs};

use crate::Config;

/// GGUF's name for each weight, and that of transformers.
const NAMES: [(&str, &str); 29] = [
    ("token_embd", "model.embed_tokens"),
    ("output_norm", "model.norm"),
    ("output", "lm_head"),
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
    ("post_attention_norm", "post_attention_layernorm"),
    ("ffn_gate_inp", "mlp.gate"),
    ("ffn_gate_shexp", "mlp.shared_expert.gate_proj"),
    ("ffn_up_shexp", "mlp.shared_expert.up_proj"),
    ("ffn_down_shexp", "mlp.shared_expert.down_proj"),
    ("ffn_gate_inp_shexp", "mlp.shared_expert_gate"),
    ("attn_qkv", "linear_attn.in_proj_qkv"),
    ("attn_gate", "linear_attn.in_proj_z"),
    ("ssm_beta", "linear_attn.in_proj_b"),
    ("ssm_alpha", "linear_attn.in_proj_a"),
    ("ssm_conv1d", "linear_attn.conv1d"),
    ("ssm_a", "linear_attn.A_log"),
    ("ssm_dt_bias", "linear_attn.dt_bias"),
    ("ssm_norm", "linear_attn.norm"),
    ("ssm_out", "linear_attn.out_proj"),
];

/// The name in transformers of the tensor `name`.
pub(super) fn original(name: &str) -> String {
    let name = name.replace("ssm_dt.bias", "ssm_dt_bias");
    let renamed = |part| NAMES.iter().find(|names| names.0 == part).map_or(part, |names| names.1);
    name.split('.').map(renamed).collect::<Vec<_>>().join(".").replace("blk.", "model.layers.")
}

/// What a layer's tensor is, such as `attn_q`, or the first part of any other name.
pub(super) fn role(name: &str) -> &str {
    let skipped = if name.starts_with("blk.") { 2 } else { 0 };
    name.split('.').nth(skipped).unwrap_or_default()
}

/// The original of each of the `len` rows of a matrix, or values of a vector, if they are reordered.
pub(super) fn row_order(config: &Config, name: &str, len: usize) -> Option<Vec<usize>> {
    let (heads, width) = (config.dims.delta_net.map(|dims| dims.heads), config.dims.head_dim);
    match role(name) {
        // Transformers rotates the halves of a head against each other.
        "attn_q" | "attn_k" if config.rope.pairs == RopePairs::Adjacent => {
            Some((0..len).map(|row| row - row % width + row % width / 2 + row % 2 * (width / 2)).collect())
        }
        "attn_qkv" | "ssm_conv1d" | "attn_gate" => heads.map(|heads| value_order(heads, heads.width, len)),
        "ssm_beta" | "ssm_alpha" | "ssm_a" | "ssm_dt" => heads.map(|heads| value_order(heads, 1, len)),
        _ => None,
    }
}

/// The same for columns.
pub(super) fn column_order(config: &Config, name: &str, len: usize) -> Option<Vec<usize>> {
    config.dims.delta_net.filter(|_| role(name) == "ssm_out").map(|dims| value_order(dims.heads, dims.heads.width, len))
}

/// The order of `len` entries that end with `width` for each value head. In transformers the value heads of one key
/// head lie together, and in GGUF they take turns with those of the others.
fn value_order(DeltaHeads { keys, values, .. }: DeltaHeads, width: usize, len: usize) -> Vec<usize> {
    let first = len - values * width;
    let heads = (0..values).map(|head| head % keys * (values / keys) + head / keys);
    (0..first).chain(heads.flat_map(|head| first + head * width..first + (head + 1) * width)).collect()
}
