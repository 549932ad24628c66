//! A decoder's hyperparameters as files state them, and their keys in GGUF metadata.

mod layers;

use std::f64::consts::TAU;

use qwen_run_kernels::Rope;

use crate::{
    Config, Dims, Family, Purpose, Result,
    error::quoted,
    gguf::{Entries, Header, Metadata},
};

const ARCHITECTURE: &str = "general.architecture";

// The rest follow the architecture's name and a dot.
const LAYERS: &str = "block_count";
const PREDICTION_LAYERS: &str = "nextn_predict_layers";
const CONTEXT: &str = "context_length";
const HIDDEN: &str = "embedding_length";
const FFN: &str = "feed_forward_length";
const HEADS: &str = "attention.head_count";
const KV_HEADS: &str = "attention.head_count_kv";
const KEY_WIDTH: &str = "attention.key_length";
const VALUE_WIDTH: &str = "attention.value_length";
const NORM_EPS: &str = "attention.layer_norm_rms_epsilon";
const POOLING: &str = "pooling_type";
const ROPE_BASE: &str = "rope.freq_base";
const ROPE_WIDTH: &str = "rope.dimension_count";
const SCALING: &str = "rope.scaling.type";
const FACTOR: &str = "rope.scaling.factor";
const TRAINED_CONTEXT: &str = "rope.scaling.original_context_length";
const EXTRA_GAIN: &str = "rope.scaling.attn_factor";
const BETA_FAST: &str = "rope.scaling.yarn_beta_fast";
const BETA_SLOW: &str = "rope.scaling.yarn_beta_slow";

/// The pooling that takes the last token, and that which ranks.
const LAST_TOKEN: usize = 3;
const RANK: usize = 4;

/// How positions are stretched past the context that the model was trained on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scaling {
    None,
    /// Every pair turns this many times slower.
    Linear(f64),
    Yarn(Yarn),
}

/// Slows the pairs that made few turns in training, keeps those that made many, and blends those between.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Yarn {
    pub factor: f64,
    pub trained_context: usize,
    /// Pairs with more turns than this over the trained context are kept.
    pub beta_fast: f64,
    /// Pairs with fewer are slowed by the whole factor.
    pub beta_slow: f64,
    /// Multiplies [`Self::usual_gain`].
    pub extra_gain: f64,
}

impl Yarn {
    pub fn new(factor: f64, trained_context: usize) -> Self {
        Self { factor, trained_context, beta_fast: 32.0, beta_slow: 1.0, extra_gain: 1.0 }
    }

    pub fn usual_gain(&self) -> f64 {
        1.0 + 0.1 * self.factor.ln().max(0.0)
    }

    fn apply(&self, rope: &mut Rope, base: f64) {
        let pairs = rope.frequencies.len() as f64;
        let pair_with = |turns: f64| pairs * (self.trained_context as f64 / (turns * TAU)).ln() / base.ln();
        let first = pair_with(self.beta_fast).floor().max(0.0);
        let last = pair_with(self.beta_slow).ceil().min(2.0 * pairs - 1.0);
        for (pair, frequency) in rope.frequencies.iter_mut().enumerate() {
            let slowed = ((pair as f64 - first) / (last - first).max(1e-3)).clamp(0.0, 1.0);
            *frequency *= 1.0 - slowed + slowed / self.factor;
        }
        rope.gain = (self.usual_gain() * self.extra_gain) as f32;
    }
}

/// A [`Config`] before its position embedding is worked out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Hyperparameters {
    pub family: &'static Family,
    pub dims: Dims,
    pub norm_eps: f32,
    pub rope_base: f64,
    pub rope_scaling: Scaling,
    pub context: usize,
    pub tied: bool,
    pub purpose: Purpose,
}

impl Hyperparameters {
    pub fn config(&self) -> Config {
        let &Self { family, dims, norm_eps, mut context, tied, purpose, .. } = self;
        let mut rope = Rope::new(family.rope_pairs, dims.rope_width, self.rope_base);
        match self.rope_scaling {
            Scaling::None => {}
            Scaling::Linear(factor) => rope.frequencies.iter_mut().for_each(|frequency| *frequency /= factor),
            Scaling::Yarn(yarn) => {
                yarn.apply(&mut rope, self.rope_base);
                // Qwen's instructions for YaRN leave the declared context as it was.
                context = context.max((yarn.factor * yarn.trained_context as f64).min(f64::from(1 << 24)) as usize);
            }
        }
        Config { family, dims, norm_eps, rope, context, tied, purpose }
    }

    /// The family of a file that holds a model, or is its first part.
    pub fn family(metadata: &Metadata) -> Result<&'static Family> {
        if metadata.text("general.type")? == Some("adapter") {
            return Err(metadata.fault("it is a LoRA adapter, not a model; merge it into its base model first"));
        }
        Family::named(metadata.required(ARCHITECTURE, Metadata::text)?).map_err(|fault| metadata.fault(fault))
    }

    pub fn read(Header { metadata, tensors, .. }: &Header) -> Result<Self> {
        let family = Self::family(metadata)?;
        let key = |name: &str| format!("{}.{name}", family.name);
        let count = |name| metadata.required(&key(name), Metadata::count);
        let (hidden, heads, context) = (count(HIDDEN)?, count(HEADS)?, count(CONTEXT)?);
        let head_dim = metadata.count(&key(KEY_WIDTH))?.unwrap_or(hidden / heads);
        // Only a family with delta nets turns less than the whole head.
        for &name in &[VALUE_WIDTH, ROPE_WIDTH][..if family.has_delta_net { 1 } else { 2 }] {
            if let Some(width) = metadata.count(&key(name))?.filter(|&width| width != head_dim) {
                return Err(
                    metadata.fault(format!("{} is {width}; it must be the head's width, {head_dim}", key(name)))
                );
            }
        }
        let table = tensors.get("token_embd.weight");
        let vocab =
            table.ok_or_else(|| metadata.fault("it has no tensor token_embd.weight; get a whole model"))?.shape[0];
        let stated = layers::Stated { metadata, family };
        let layers = stated.layers()?;
        let dims = Dims {
            layers,
            hidden,
            ffn: stated.ffn()?,
            heads,
            kv_heads: stated.kv_heads()?.unwrap_or(heads),
            head_dim,
            vocab,
            rope_width: metadata.count(&key(ROPE_WIDTH))?.unwrap_or(head_dim),
            experts: family.has_experts.then(|| stated.experts()).transpose()?,
            delta_net: family.has_delta_net.then(|| stated.delta_net(layers)).transpose()?,
        };
        Ok(Self {
            family,
            dims,
            norm_eps: metadata.required(&key(NORM_EPS), Metadata::positive)? as f32,
            rope_base: metadata.positive(&key(ROPE_BASE))?.unwrap_or(10_000.0),
            rope_scaling: read_scaling(metadata, key, context)?,
            context,
            tied: !tensors.contains_key("output.weight"),
            purpose: match metadata.index(&key(POOLING))? {
                None | Some(0) => Purpose::Generation,
                Some(LAST_TOKEN) => Purpose::Embedding,
                Some(RANK) => Purpose::Ranking,
                Some(_) => return Err(metadata.fault("it pools all tokens; use a chat model or Qwen3-Embedding")),
            },
        })
        .and_then(|declared| declared.check().map_err(|fault| metadata.fault(fault)))
    }

    /// Refuses values that no model has, and that would give meaningless logits or take memory without bound.
    pub fn check(self) -> Result<Self, String> {
        let Dims { layers, hidden, ffn, heads, kv_heads, head_dim, vocab, rope_width, experts, delta_net } = self.dims;
        let (experts, shared) = experts.map_or((1, 1), |it| (it.count, it.shared.unwrap_or(1)));
        let delta = delta_net.map_or([1; 4], |it| [it.heads.keys, it.heads.values, it.heads.width, it.interval]);
        let (factor, gain) = match self.rope_scaling {
            Scaling::None => (1.0, 1.0),
            Scaling::Linear(factor) => (factor, 1.0),
            Scaling::Yarn(yarn) => (yarn.factor, yarn.extra_gain),
        };
        let widest = [hidden, ffn, shared, vocab, self.context].into_iter().max().unwrap_or(0);
        let limits = [
            ("layer count", layers as f64, 1.0..=1024.0),
            ("head count", heads as f64, 1.0..=1024.0),
            ("KV head count", kv_heads as f64, 1.0..=1024.0),
            ("head width", head_dim as f64, 32.0..=256.0),
            ("RoPE width", rope_width as f64, 32.0..=head_dim as f64),
            ("expert count", experts as f64, 1.0..=1024.0),
            ("smallest size of a delta net", delta.into_iter().min().unwrap_or(0) as f64, 1.0..=1024.0),
            ("largest size of a delta net", delta.into_iter().max().unwrap_or(0) as f64, 1.0..=1024.0),
            ("largest size", widest as f64, 1.0..=f64::from(1 << 24)),
            ("norm epsilon", f64::from(self.norm_eps), 1e-30..=1.0),
            ("RoPE base", self.rope_base, 2.0..=1e12),
            ("RoPE scaling factor", factor, 1.0..=4096.0),
            ("RoPE attention factor", gain, 0.01..=100.0),
        ];
        match limits.into_iter().find(|(_, value, range)| !range.contains(value)) {
            Some((what, value, range)) => Err(format!("its {what} is {value:?}, outside the supported {range:?}")),
            None => Ok(self),
        }
    }

    pub fn write(&self, has_prediction_layer: bool, entries: &mut Entries) {
        let key = |name: &str| format!("{}.{name}", self.family.name);
        let Dims { layers, hidden, ffn, heads, kv_heads, head_dim, rope_width, .. } = self.dims;
        entries.text(ARCHITECTURE, self.family.name);
        if has_prediction_layer {
            entries.count(&key(PREDICTION_LAYERS), 1);
        }
        let layers = layers + usize::from(has_prediction_layer);
        let sizes = [(LAYERS, layers), (CONTEXT, self.context), (HIDDEN, hidden), (FFN, ffn)];
        let head_widths = [(KEY_WIDTH, head_dim), (VALUE_WIDTH, head_dim), (ROPE_WIDTH, rope_width)];
        for (name, count) in sizes.into_iter().chain([(HEADS, heads), (KV_HEADS, kv_heads)]).chain(head_widths) {
            entries.count(&key(name), count);
        }
        match self.purpose {
            Purpose::Generation => {}
            Purpose::Embedding => entries.count(&key(POOLING), LAST_TOKEN),
            Purpose::Ranking => entries.count(&key(POOLING), RANK),
        }
        layers::write(&self.dims, key, entries);
        let mut numbers = vec![(NORM_EPS, f64::from(self.norm_eps)), (ROPE_BASE, self.rope_base)];
        match self.rope_scaling {
            Scaling::None => {}
            Scaling::Linear(factor) => {
                entries.text(&key(SCALING), "linear");
                numbers.push((FACTOR, factor));
            }
            Scaling::Yarn(Yarn { factor, trained_context, beta_fast, beta_slow, extra_gain }) => {
                entries.text(&key(SCALING), "yarn");
                entries.count(&key(TRAINED_CONTEXT), trained_context);
                numbers.extend([
                    (FACTOR, factor),
                    (BETA_FAST, beta_fast),
                    (BETA_SLOW, beta_slow),
                    (EXTRA_GAIN, extra_gain),
                ]);
            }
        }
        for (name, number) in numbers {
            entries.number(&key(name), number as f32);
        }
    }
}

fn read_scaling(metadata: &Metadata, key: impl Fn(&str) -> String, context: usize) -> Result<Scaling> {
    let number = |name| metadata.positive(&key(name));
    match metadata.text(&key(SCALING))? {
        Some("none") => Ok(Scaling::None),
        // Old files give a linear factor with no type, under either key.
        None | Some("linear") => {
            Ok(number(FACTOR)?.or(number("rope.scale_linear")?).map_or(Scaling::None, Scaling::Linear))
        }
        Some("yarn") => {
            let factor = metadata.required(&key(FACTOR), Metadata::positive)?;
            let usual = Yarn::new(factor, metadata.count(&key(TRAINED_CONTEXT))?.unwrap_or(context));
            Ok(Scaling::Yarn(Yarn {
                beta_fast: number(BETA_FAST)?.unwrap_or(usual.beta_fast),
                beta_slow: number(BETA_SLOW)?.unwrap_or(usual.beta_slow),
                extra_gain: number(EXTRA_GAIN)?.unwrap_or(usual.extra_gain),
                ..usual
            }))
        }
        Some(other) => {
            Err(metadata.fault(format!("its RoPE scaling is {}; linear and yarn are supported", quoted(other))))
        }
    }
}
