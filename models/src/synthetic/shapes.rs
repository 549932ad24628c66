//! The shapes of the Qwen3 family, with random weights.

use qwen_run_kernels::{Graph, Matrix, random};

use crate::decoder::{self, Weights};
use crate::hyperparameters::{Hyperparameters, Scaling};
use crate::{Config, Dims, Mix, Result, family::QWEN3};

/// The sizes of a dense Qwen3.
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
        dims: Dims { layers: 2, hidden: 256, ffn: 512, heads: 4, kv_heads: 2, head_dim: 128, vocab: 1024 },
        tied: false,
    };

    /// The published sizes by name, and the tiny one.
    pub const ALL: [(&str, Self); 7] = [
        ("tiny", Self::TINY),
        ("0.6b", Self::published(28, 1024, 3072, 16, true)),
        ("1.7b", Self::published(28, 2048, 6144, 16, true)),
        ("4b", Self::published(36, 2560, 9728, 32, true)),
        ("8b", Self::published(36, 4096, 12288, 32, false)),
        ("14b", Self::published(40, 5120, 17408, 40, false)),
        ("32b", Self::published(64, 5120, 25600, 64, false)),
    ];

    const fn published(layers: usize, hidden: usize, ffn: usize, heads: usize, tied: bool) -> Self {
        Self { dims: Dims { layers, hidden, ffn, heads, kv_heads: 8, head_dim: 128, vocab: 151_936 }, tied }
    }

    /// The shape with this name in [`Self::ALL`], in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|&(_, shape)| shape)
    }

    /// A Qwen3 of this shape.
    pub fn config(&self) -> Config {
        self.hyperparameters().config()
    }

    pub(super) fn hyperparameters(&self) -> Hyperparameters {
        Hyperparameters {
            family: &QWEN3,
            dims: self.dims,
            norm_eps: 1e-6,
            rope_base: 1e6,
            rope_scaling: Scaling::None,
            context: 40_960,
            tied: self.tied,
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
        // A strong final norm gives the logits the spread of a trained model's.
        Ok(random::norm(len, if name == "output_norm.weight" { 3.0 } else { 1.0 }, &mut self.rng))
    }
}
