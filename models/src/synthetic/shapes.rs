//! The shapes of the Qwen families, with random weights.

use qwen_run_kernels::{DeltaHeads, Graph, Matrix, random};

use crate::decoder::{self, Weights};
use crate::family::{QWEN3, QWEN3_MOE, QWEN35, QWEN35_MOE};
use crate::hyperparameters::{Hyperparameters, Scaling};
use crate::{Config, DeltaDims, Dims, ExpertDims, Mix, Result};

/// The sizes of a Qwen model, whose family follows from its kinds of layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Sizes.
    pub dims: Dims,
    /// Whether the embedding table is also the output matrix.
    pub tied: bool,
}

impl Shape {
    /// A model that is small enough for tests.
    pub const TINY: Self = Self {
        dims: Dims {
            layers: 2,
            hidden: 256,
            ffn: 512,
            heads: 4,
            kv_heads: 2,
            head_dim: 128,
            vocab: 1024,
            rope_width: 128,
            experts: None,
            delta_net: None,
        },
        tied: false,
    };

    /// The same with experts.
    pub const TINY_EXPERTS: Self = Self::TINY.with_experts(256, ExpertDims { count: 8, used: 2, shared: None });

    /// The same with a delta net in its first layer.
    pub const TINY_HYBRID: Self =
        Self::TINY.with_delta_nets(2, DeltaDims { heads: DeltaHeads { keys: 2, values: 4, width: 64 }, interval: 2 });

    /// The same with both, and a shared expert.
    pub const TINY_HYBRID_EXPERTS: Self =
        Self::TINY_HYBRID.with_experts(256, ExpertDims { count: 8, used: 2, shared: Some(512) });

    /// The published sizes by name, and the tiny one.
    pub const ALL: [(&str, Self); 9] = [
        ("tiny", Self::TINY),
        ("0.6b", Self::published(28, 1024, 3072, 16, true)),
        ("1.7b", Self::published(28, 2048, 6144, 16, true)),
        ("4b", Self::published(36, 2560, 9728, 32, true)),
        ("8b", Self::published(36, 4096, 12288, 32, false)),
        ("14b", Self::published(40, 5120, 17408, 40, false)),
        ("32b", Self::published(64, 5120, 25600, 64, false)),
        ("30b-a3b", Self::QWEN3_30B),
        ("3.5-2b", Self::QWEN35_2B),
    ];

    const QWEN35_2B: Self = {
        let dense = Self::published(24, 2048, 6144, 8, true);
        let delta_net = DeltaDims { heads: DeltaHeads { keys: 16, values: 16, width: 128 }, interval: 4 };
        Self { dims: Dims { vocab: 248_320, ..dense.dims }, ..dense }.with_delta_nets(2, delta_net)
    };

    const QWEN3_30B: Self = {
        let dense = Self::published(48, 2048, 768, 32, false);
        Self { dims: Dims { kv_heads: 4, ..dense.dims }, ..dense }
            .with_experts(768, ExpertDims { count: 128, used: 8, shared: None })
    };

    const fn with_experts(self, ffn: usize, experts: ExpertDims) -> Self {
        Self { dims: Dims { ffn, experts: Some(experts), ..self.dims }, ..self }
    }

    const fn with_delta_nets(self, kv_heads: usize, delta_net: DeltaDims) -> Self {
        Self { dims: Dims { kv_heads, head_dim: 256, rope_width: 64, delta_net: Some(delta_net), ..self.dims }, ..self }
    }

    const fn published(layers: usize, hidden: usize, ffn: usize, heads: usize, tied: bool) -> Self {
        Self { dims: Dims { layers, hidden, ffn, heads, kv_heads: 8, vocab: 151_936, ..Self::TINY.dims }, tied }
    }

    /// The shape with this name in [`Self::ALL`], in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|&(_, shape)| shape)
    }

    /// A model of this shape.
    pub fn config(&self) -> Config {
        self.hyperparameters().config()
    }

    pub(super) fn hyperparameters(&self) -> Hyperparameters {
        Hyperparameters {
            family: match (self.dims.delta_net, self.dims.experts) {
                (None, None) => &QWEN3,
                (None, Some(_)) => &QWEN3_MOE,
                (Some(_), None) => &QWEN35,
                (Some(_), Some(_)) => &QWEN35_MOE,
            },
            dims: self.dims,
            norm_eps: 1e-6,
            rope_base: 1e6,
            rope_scaling: Scaling::None,
            context: 40_960,
            tied: self.tied,
            purpose: crate::Purpose::Generation,
        }
    }

    /// Its forward pass over random Q4_K_M weights, which take no memory until they are loaded.
    pub fn graph(&self) -> Result<Graph> {
        let config = self.config();
        decoder::graph(&config, &mut RandomWeights::new(&config, Mix::Q4KM))
    }
}

pub(super) struct RandomWeights<'a> {
    config: &'a Config,
    mix: Mix,
    rng: fastrand::Rng,
}

impl<'a> RandomWeights<'a> {
    pub fn new(config: &'a Config, mix: Mix) -> Self {
        Self { config, mix, rng: fastrand::Rng::with_seed(0) }
    }
}

impl Weights for RandomWeights<'_> {
    fn matrix(&mut self, name: &str, rows: usize, cols: usize) -> Result<Matrix> {
        Ok(random::matrix(self.mix.tensor_type(self.config, name, cols), rows, cols, &mut self.rng)?)
    }

    fn vector(&mut self, name: &str, len: usize) -> Result<Vec<f32>> {
        let gain = match name.rsplit('.').find(|&part| part != "weight") {
            // A strong final norm gives the logits the spread of a trained model's.
            Some("output_norm") => 3.0,
            Some("ssm_a") => -0.1,
            Some("ffn_gate_inp_shexp") => 0.05,
            _ => 1.0,
        };
        Ok(random::norm(len, gain, &mut self.rng))
    }
}
