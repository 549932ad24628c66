//! Which tensor type each matrix gets when a model is quantized.

use qwen_run_kernels::TensorType;

use crate::Config;

/// A quantization of a whole model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mix {
    /// Q4_K, with Q6_K where errors cost most.
    Q4KM,
    /// Q8_0 throughout.
    Q8_0,
    /// F16 throughout.
    F16,
}

impl Mix {
    /// Every mix, the default first.
    pub const ALL: [Self; 3] = [Self::Q4KM, Self::Q8_0, Self::F16];

    /// The usual name, such as `Q4_K_M`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Q4KM => "Q4_K_M",
            Self::Q8_0 => "Q8_0",
            Self::F16 => "F16",
        }
    }

    /// The value of `general.file_type`.
    pub(crate) fn file_type(self) -> usize {
        match self {
            Self::Q4KM => 15,
            Self::Q8_0 => 7,
            Self::F16 => 1,
        }
    }

    /// The type of the matrix with this GGUF name and row length.
    pub fn tensor_type(self, config: &Config, name: &str, cols: usize) -> TensorType {
        let wide_blocks = cols.is_multiple_of(TensorType::Q4K.block_size());
        match (self, wants_more_bits(config, name), wide_blocks) {
            _ if is_exact(name) => TensorType::F32,
            (Self::F16, ..) => TensorType::F16,
            (Self::Q8_0, ..) | (Self::Q4KM, true, false) => TensorType::Q8_0,
            (Self::Q4KM, true, true) => TensorType::Q6K,
            (Self::Q4KM, false, true) => TensorType::Q4K,
            (Self::Q4KM, false, false) => TensorType::Q5_0,
        }
    }
}

/// Small matrices that choose experts or steer a recurrence are not rounded.
fn is_exact(name: &str) -> bool {
    matches!(name.split('.').nth(2), Some("ffn_gate_inp" | "ssm_conv1d" | "ssm_alpha" | "ssm_beta"))
}

/// The output matrix does, and so do the value and down matrices of the outer eighths of the layers and of every
/// third layer between, as in published Q4_K_M files.
fn wants_more_bits(config: &Config, name: &str) -> bool {
    let layers = config.dims.layers;
    match name.split('.').collect::<Vec<_>>()[..] {
        ["output", _] => true,
        ["token_embd", _] => config.tied,
        ["blk", layer, "attn_v" | "ffn_down" | "ffn_down_exps" | "ffn_down_shexp", _] => layer
            .parse()
            .is_ok_and(|layer: usize| !(layers / 8..7 * layers / 8).contains(&layer) || (layer - layers / 8) % 3 == 2),
        _ => false,
    }
}
