//! `config.json`.

use std::path::Path;

use qwen_run_kernels::{CONVOLUTION_TAPS, DeltaHeads};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    DeltaDims, Dims, Error, ExpertDims, Family, Purpose, Result,
    error::{one_line, quoted},
    files,
    hyperparameters::{Hyperparameters, Scaling, Yarn},
};

#[derive(Deserialize)]
struct HubConfig {
    num_hidden_layers: usize,
    hidden_size: usize,
    intermediate_size: Option<usize>,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    vocab_size: usize,
    max_position_embeddings: usize,
    rms_norm_eps: f32,
    #[serde(default)]
    tie_word_embeddings: bool,
    rope_theta: Option<f64>,
    partial_rotary_factor: Option<f64>,
    rope_scaling: Option<HubRope>,
    /// Where transformers 5 keeps the three above.
    rope_parameters: Option<HubRope>,
}

#[derive(Deserialize)]
struct HubRope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f64>,
    partial_rotary_factor: Option<f64>,
    factor: Option<f64>,
    original_max_position_embeddings: Option<usize>,
    beta_fast: Option<f64>,
    beta_slow: Option<f64>,
    attention_factor: Option<f64>,
}

#[derive(Deserialize)]
struct HubExperts {
    #[serde(alias = "num_local_experts")]
    num_experts: usize,
    num_experts_per_tok: usize,
    moe_intermediate_size: usize,
    shared_expert_intermediate_size: Option<usize>,
}

#[derive(Deserialize)]
struct HubDeltaNet {
    linear_conv_kernel_dim: usize,
    linear_key_head_dim: usize,
    linear_value_head_dim: usize,
    linear_num_key_heads: usize,
    linear_num_value_heads: usize,
    layer_types: Option<Vec<String>>,
    full_attention_interval: Option<usize>,
}

pub(super) fn read(path: &Path) -> Result<Hyperparameters> {
    let pooling = path.with_file_name(super::POOLING);
    let embeds = pooling.exists();
    if embeds && files::read_json::<Value>(&pooling)?["pooling_mode_lasttoken"] != true {
        return Err(Error::file(&pooling, "it does not pool the last token; use Qwen3-Embedding"));
    }
    declare(files::read_json(path)?, embeds).map_err(|fault| Error::file(path, fault))
}

fn declare(mut json: Value, embeds: bool) -> Result<Hyperparameters, String> {
    let family = Family::of_model_type(match json["model_type"].as_str().ok_or("it names no model_type")? {
        "idefics3" | "smolvlm" => json["text_config"]["model_type"].as_str().unwrap_or("llama"),
        other => other,
    })?;
    // A model that also reads images has the text part's settings in there, apart from a few of the whole.
    if let Value::Object(text) = json["text_config"].take() {
        for (key, value) in text {
            if json[&key].is_null() {
                json[key] = value;
            }
        }
    }
    json.as_object_mut().map_or(Ok(()), family.complete_config)?;
    let unsupported = [
        ("quantization_config", !json["quantization_config"].is_null()),
        ("use_sliding_window", json["use_sliding_window"] == true),
        ("hidden_act", json["hidden_act"].as_str().is_some_and(|activation| activation != "silu")),
        (
            "partial_rotary_factor",
            !family.has_delta_net && json["partial_rotary_factor"].as_f64().is_some_and(|part| part != 1.0),
        ),
    ];
    if let Some((key, _)) = unsupported.iter().find(|(_, set)| *set) {
        return Err(format!("its {key} is not supported; use the model's plain BF16 weights or a GGUF file"));
    }
    let settings: HubConfig = part(&json)?;
    let experts: Option<HubExperts> = family.has_experts.then(|| part(&json)).transpose()?;
    let (hidden, heads, context) =
        (settings.hidden_size, settings.num_attention_heads, settings.max_position_embeddings);
    let rope = settings.rope_scaling.as_ref().or(settings.rope_parameters.as_ref());
    let rope_base = settings.rope_parameters.as_ref().and_then(|rope| rope.rope_theta).or(settings.rope_theta);
    let head_dim = settings.head_dim.unwrap_or(hidden / heads.max(1));
    let turned = settings
        .rope_parameters
        .as_ref()
        .and_then(|rope| rope.partial_rotary_factor)
        .or(settings.partial_rotary_factor);
    let ffn = experts.as_ref().map(|it| it.moe_intermediate_size).or(settings.intermediate_size);
    let dims = Dims {
        layers: settings.num_hidden_layers,
        hidden,
        ffn: ffn.ok_or("missing field `intermediate_size`")?,
        heads,
        kv_heads: settings.num_key_value_heads.unwrap_or(heads),
        head_dim,
        vocab: settings.vocab_size,
        rope_width: turned
            .filter(|_| family.has_delta_net)
            .map_or(head_dim, |share| (head_dim as f64 * share) as usize),
        experts: experts.map(|it| ExpertDims {
            count: it.num_experts,
            used: it.num_experts_per_tok,
            shared: it.shared_expert_intermediate_size.filter(|&width| width > 0),
        }),
        delta_net: family.has_delta_net.then(|| part::<HubDeltaNet>(&json)?.dims()).transpose()?,
    };
    Hyperparameters {
        family,
        dims,
        norm_eps: settings.rms_norm_eps,
        rope_base: rope_base.unwrap_or(10_000.0),
        rope_scaling: rope.map_or(Ok(Scaling::None), |rope| rope.scaling(context))?,
        context,
        tied: settings.tie_word_embeddings,
        purpose: if embeds { Purpose::Embedding } else { Purpose::Generation },
    }
    .check()
}

fn part<'a, T: Deserialize<'a>>(json: &'a Value) -> Result<T, String> {
    T::deserialize(json).map_err(|error| one_line(&error.to_string()))
}

impl HubDeltaNet {
    fn dims(self) -> Result<DeltaDims, String> {
        if self.linear_conv_kernel_dim != CONVOLUTION_TAPS || self.linear_key_head_dim != self.linear_value_head_dim {
            return Err(format!(
                "its linear_conv_kernel_dim must be {CONVOLUTION_TAPS}, and its linear heads of one width; use another model"
            ));
        }
        let interval = match self.layer_types {
            Some(kinds) => {
                DeltaDims::interval_of(&kinds.iter().map(|kind| kind == "linear_attention").collect::<Vec<_>>())?
            }
            None => self.full_attention_interval.unwrap_or(DeltaDims::USUAL_INTERVAL),
        };
        let (keys, values, width) = (self.linear_num_key_heads, self.linear_num_value_heads, self.linear_key_head_dim);
        Ok(DeltaDims { heads: DeltaHeads { keys, values, width }, interval })
    }
}

impl HubRope {
    fn scaling(&self, context: usize) -> Result<Scaling, String> {
        let factor = self.factor.ok_or("its RoPE scaling has no factor");
        match self.rope_type.as_deref().or(self.r#type.as_deref()) {
            None | Some("default") => Ok(Scaling::None),
            Some("linear") => Ok(Scaling::Linear(factor?)),
            Some("yarn") => {
                let usual = Yarn::new(factor?, self.original_max_position_embeddings.unwrap_or(context));
                Ok(Scaling::Yarn(Yarn {
                    beta_fast: self.beta_fast.unwrap_or(usual.beta_fast),
                    beta_slow: self.beta_slow.unwrap_or(usual.beta_slow),
                    extra_gain: self.attention_factor.map_or(1.0, |gain| gain / usual.usual_gain()),
                    ..usual
                }))
            }
            Some(other) => Err(format!("its RoPE scaling {} cannot be converted; use a GGUF file", quoted(other))),
        }
    }
}
