//! `config.json`.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    Dims, Error, Family, Result,
    error::{one_line, quoted},
    files,
    hyperparameters::{Hyperparameters, Scaling, Yarn},
};

#[derive(Deserialize)]
struct HubConfig {
    num_hidden_layers: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    vocab_size: usize,
    max_position_embeddings: usize,
    rms_norm_eps: f32,
    #[serde(default)]
    tie_word_embeddings: bool,
    rope_theta: Option<f64>,
    rope_scaling: Option<HubRope>,
    /// Where transformers 5 keeps both of the above.
    rope_parameters: Option<HubRope>,
}

#[derive(Deserialize)]
struct HubRope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f64>,
    factor: Option<f64>,
    original_max_position_embeddings: Option<usize>,
    beta_fast: Option<f64>,
    beta_slow: Option<f64>,
    attention_factor: Option<f64>,
}

pub(super) fn read(path: &Path) -> Result<Hyperparameters> {
    declare(files::read_json(path)?).map_err(|fault| Error::file(path, fault))
}

fn declare(mut json: Value) -> Result<Hyperparameters, String> {
    let family = Family::named(json["model_type"].as_str().ok_or("it names no model_type")?)?;
    json.as_object_mut().map_or(Ok(()), family.complete_config)?;
    let unsupported = [
        ("quantization_config", !json["quantization_config"].is_null()),
        ("use_sliding_window", json["use_sliding_window"] == true),
        ("hidden_act", json["hidden_act"].as_str().is_some_and(|activation| activation != "silu")),
        ("partial_rotary_factor", json["partial_rotary_factor"].as_f64().is_some_and(|part| part != 1.0)),
    ];
    if let Some((key, _)) = unsupported.iter().find(|(_, set)| *set) {
        return Err(format!("its {key} is not supported; use the model's plain BF16 weights or a GGUF file"));
    }
    let settings = HubConfig::deserialize(json).map_err(|error| one_line(&error.to_string()))?;
    let (hidden, heads, context) =
        (settings.hidden_size, settings.num_attention_heads, settings.max_position_embeddings);
    let rope = settings.rope_scaling.as_ref().or(settings.rope_parameters.as_ref());
    let rope_base = settings.rope_parameters.as_ref().and_then(|rope| rope.rope_theta).or(settings.rope_theta);
    let dims = Dims {
        layers: settings.num_hidden_layers,
        hidden,
        ffn: settings.intermediate_size,
        heads,
        kv_heads: settings.num_key_value_heads.unwrap_or(heads),
        head_dim: settings.head_dim.unwrap_or(hidden / heads.max(1)),
        vocab: settings.vocab_size,
    };
    Hyperparameters {
        family,
        dims,
        norm_eps: settings.rms_norm_eps,
        rope_base: rope_base.unwrap_or(10_000.0),
        rope_scaling: rope.map_or(Ok(Scaling::None), |rope| rope.scaling(context))?,
        context,
        tied: settings.tie_word_embeddings,
    }
    .check()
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
