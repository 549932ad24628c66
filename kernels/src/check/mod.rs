//! The checks that every back end must pass against an oracle. Tests, `doctor` and a GPU's self-check share them.

mod likeness;
mod sample;
pub(crate) mod scenes;
mod variants;
pub(crate) mod vision;

use std::fmt;

pub use likeness::shapes;
pub use sample::Sample;

use crate::{DeltaHeads, Device, Graph, Heads, KvType, Result, RopePairs, Runner, TensorType};

/// The types that every one of our back ends has tuned products for, or widens to one that it has.
pub const TUNED_TYPES: [TensorType; 6] =
    [TensorType::Q4K, TensorType::Q5K, TensorType::Q6K, TensorType::Q8_0, TensorType::Q5_0, TensorType::F16];

/// The rest of candle's types, the two IQ4 types, MXFP4, and one of those that every back end rounds to Q8_0.
pub const OTHER_TYPES: [TensorType; 13] = [
    TensorType::F32,
    TensorType::BF16,
    TensorType::Q4_0,
    TensorType::Q4_1,
    TensorType::Q5_1,
    TensorType::Q8_1,
    TensorType::Q2K,
    TensorType::Q3K,
    TensorType::Q8K,
    TensorType::Iq4Nl,
    TensorType::Iq4Xs,
    TensorType::MxFp4,
    TensorType::Iq3S,
];

/// The largest relative error allowed in a row of logits.
///
/// Rounding activations to 8 bits puts the worst row of the two-layer sample 4.2% from exact arithmetic. Two back ends
/// that round independently can so differ by 6%, whereas a wrong scale, index or position gives 20% or more.
const TOLERANCE: f32 = 0.08;

/// The outcome of one comparison.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// What was compared.
    pub name: String,
    /// The worst row's `‖device - oracle‖ / ‖oracle‖`, or the share of wrong selections.
    pub error: f32,
    /// The largest error that passes.
    pub tolerance: f32,
}

impl Finding {
    /// Whether the error is within the tolerance.
    pub fn passed(&self) -> bool {
        self.error <= self.tolerance
    }

    fn of_selections(runner: &mut Runner) -> Result<Self> {
        Ok(Self { name: "selection".into(), error: scenes::wrong_selections(runner)?, tolerance: 0.0 })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: error {:.4}, at most {}", self.name, self.error, self.tolerance)
    }
}

/// A device under test and the one that it must agree with.
#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    /// The device under test.
    pub device: &'a dyn Device,
    /// The device that is trusted.
    pub oracle: &'a dyn Device,
}

impl Comparison<'_> {
    /// Every check.
    pub fn all(&self) -> Result<Vec<Finding>> {
        let mut findings = self.products(&TUNED_TYPES)?;
        findings.extend(self.products(&OTHER_TYPES)?);
        findings.extend(self.outliers()?);
        findings.extend(self.attention()?);
        if self.device.has_kv(KvType::Q8) {
            findings.extend(self.byte_cache()?);
        }
        findings.extend(self.experts()?);
        findings.extend(self.recurrence()?);
        findings.extend(self.vision()?);
        findings.extend(self.model(&Sample::qwen3()?)?);
        Ok(findings)
    }

    /// The embedding, the feed-forward block and the head in each of `kinds`, at several step widths.
    pub fn products(&self, kinds: &[TensorType]) -> Result<Vec<Finding>> {
        let product = |&kind: &TensorType| {
            // Types with narrow blocks must also run rows that are no multiple of 256.
            let (hidden, ffn) = if kind.block_size() == 256 { (256, 768) } else { (288, 96) };
            let graph = Sample::new(kind, hidden, ffn, [1, 1, 32], RopePairs::Halves)?.feed_forward(kind, kind)?.graph;
            let name = format!("embedding, products and head in {kind:?}");
            self.load(&graph)?.compare(name, |runner| scenes::steps(runner, &[1, 2, 5, 16, 37]))
        };
        kinds.iter().map(product).collect()
    }

    /// Gated values of about 300,000, beyond the range of f16. Trained models have a few that are thousands of times
    /// the rest, which random weights never give.
    pub fn outliers(&self) -> Result<Vec<Finding>> {
        let sample = Sample::new(TensorType::Q8_0, 64, 64, [1, 1, 32], RopePairs::Halves)?;
        let mut graph = sample.feed_forward(TensorType::Q8_0, TensorType::Q8_0)?.graph;
        graph.vectors[1].fill(200.0);
        Ok(vec![self.load(&graph)?.compare("large activations".into(), |runner| scenes::steps(runner, &[1, 37]))?])
    }

    /// Attention over a cache of bytes, against the oracle's over one of f16.
    pub fn byte_cache(&self) -> Result<Vec<Finding>> {
        let compare = |heads: [usize; 3]| {
            let sample = Sample::new(TensorType::Q8_0, 96, 96, heads, RopePairs::Halves)?;
            let graph = sample.attention(TensorType::Q8_0, TensorType::Q8_0, true)?.graph;
            let device = Runner::load(self.device, &Graph { kv: KvType::Q8, ..graph.clone() })?;
            let name = format!("a KV cache of bytes, with heads {} wide", heads[2]);
            let mut runners = Runners { device, oracle: Runner::load(self.oracle, &graph)? };
            runners.compare(name, |runner| scenes::steps(runner, &[1, 70, 1, 3]))
        };
        [[4, 2, 96], [2, 1, 256]].into_iter().map(compare).collect()
    }

    /// Attention as Qwen3, Qwen3.5, Llama and SmolLM3 have it, with steps that cross cache blocks.
    pub fn attention(&self) -> Result<Vec<Finding>> {
        use TensorType::{F16, Q4K, Q5_0, Q6K, Q8_0};
        let qwen3 = Sample::new(Q4K, 256, 256, [4, 1, 128], RopePairs::Halves)?.attention(Q4K, F16, true)?;
        let mut yarn = Sample::new(Q6K, 256, 256, [10, 2, 128], RopePairs::Halves)?.attention(Q4K, Q6K, true)?;
        yarn.graph.rope.gain = 1.14;
        let llama = Sample::new(Q8_0, 96, 96, [6, 2, 64], RopePairs::Adjacent)?.attention(Q5_0, Q8_0, false)?;
        let smollm3 = Sample::new(Q8_0, 96, 96, [4, 1, 128], RopePairs::Adjacent)?.attention(Q8_0, Q8_0, false)?;
        let smollm3 = smollm3.attention(Q8_0, Q8_0, false)?.without_rope();
        let mut mixed = Sample::new(Q8_0, 96, 160, [6, 2, 64], RopePairs::Halves)?.attention(F16, F16, true)?;
        mixed = mixed.feed_forward(Q8_0, Q8_0)?;
        (mixed.ffn, mixed.heads) = (288, Heads { queries: 5, kv: 1, width: 32 });
        let mixed = mixed.attention(F16, F16, true)?.without_rope().feed_forward(Q8_0, Q8_0)?;
        let qwen35 = Sample::new(Q8_0, 96, 96, [4, 2, 256], RopePairs::Halves)?.rotating(64);
        let qwen35 = qwen35.attention(Q8_0, Q8_0, true)?.gated(Q8_0)?;
        let partly = Sample::new(Q8_0, 96, 96, [3, 1, 160], RopePairs::Adjacent)?.rotating(32);
        let mut partly = partly.attention(F16, F16, false)?;
        partly.heads.width = 64;
        let partly = partly.attention(F16, F16, true)?.gated(F16)?;
        [
            ("attention with QK-norm", qwen3, &[1, 1, 60, 4, 1, 200, 1, 9][..]),
            ("attention in groups of five, with YaRN", yarn, &[70, 1, 3]),
            ("attention with adjacent pairs", llama, &[63, 1, 1, 30, 16]),
            ("a layer without RoPE after one with it", smollm3, &[40, 1, 3]),
            ("layers of different sizes", mixed, &[66, 1, 5]),
            ("gated attention with heads 256 wide", qwen35, &[1, 70, 1, 3]),
            ("attention that rotates part of each head", partly, &[66, 1, 5]),
        ]
        .into_iter()
        .map(|(name, sample, widths)| self.load(&sample.graph)?.compare(name.into(), |r| scenes::steps(r, widths)))
        .collect()
    }

    /// Mixtures of experts. Each comes first in its graph, so that rounding elsewhere cannot change who is chosen.
    pub fn experts(&self) -> Result<Vec<Finding>> {
        use TensorType::{F16, Q4K, Q6K, Q8_0};
        let sample = |hidden, width| Sample::new(Q8_0, hidden, width, [1, 1, 32], RopePairs::Halves);
        [
            ("experts", sample(256, 256)?.experts(Q4K, Q6K, [8, 40], false)?),
            ("experts with a shared one", sample(160, 96)?.experts(Q8_0, F16, [2, 5], true)?.feed_forward(F16, F16)?),
        ]
        .into_iter()
        .map(|(name, sample)| self.load(&sample.graph)?.compare(name.into(), |r| scenes::steps(r, &[1, 3, 16, 150])))
        .collect()
    }

    /// The layers of Qwen3.5, and the state of its delta net as it is committed, rolled back and forked.
    pub fn recurrence(&self) -> Result<Vec<Finding>> {
        use TensorType::{F16, Q8_0};
        let mut findings = Vec::new();
        for heads in [DeltaHeads { keys: 1, values: 3, width: 128 }, DeltaHeads { keys: 2, values: 2, width: 32 }] {
            let graph = Sample::new(Q8_0, 96, 96, [1, 1, 32], RopePairs::Halves)?.delta_net(F16, Q8_0, heads)?.graph;
            let name = format!("a delta net with heads {} wide", heads.width);
            findings.push(self.load(&graph)?.compare(name, scenes::committing)?);
        }
        let name = "a delta net and gated attention".into();
        findings.push(self.load(&Sample::qwen35()?)?.compare(name, scenes::committing)?);
        Ok(findings)
    }

    /// A whole model: a prompt, decoding, cutting back the cache, several sequences, and selection.
    pub fn model(&self, graph: &Graph) -> Result<Vec<Finding>> {
        let mut runners = self.load(graph)?;
        Ok(vec![
            runners.compare("a prompt, then decoding".into(), |runner| scenes::steps(runner, &[62, 1, 1, 1, 4]))?,
            runners.compare("cutting back the cache".into(), scenes::cutting_back)?,
            runners.compare("sequences that share a prefix".into(), scenes::several_sequences)?,
            runners.compare("rows that are given".into(), scenes::given_rows)?,
            Finding::of_selections(&mut runners.device)?,
        ])
    }

    fn load(&self, graph: &Graph) -> Result<Runners> {
        Ok(Runners { device: Runner::load(self.device, graph)?, oracle: Runner::load(self.oracle, graph)? })
    }
}

struct Runners {
    device: Runner,
    oracle: Runner,
}

impl Runners {
    fn compare(&mut self, name: String, scene: impl Fn(&mut Runner) -> Result<Vec<f32>>) -> Result<Finding> {
        let (found, expected) = (scene(&mut self.device)?, scene(&mut self.oracle)?);
        Ok(self.judge(name, &found, &expected))
    }

    fn judge(&self, name: String, found: &[f32], expected: &[f32]) -> Finding {
        let vocab = self.oracle.vocab();
        let errors = found.chunks(vocab).zip(expected.chunks(vocab)).map(|(a, b)| relative_error(a, b));
        let error = if found.len() == expected.len() { errors.fold(0.0, f32::max) } else { f32::INFINITY };
        Finding { name, error, tolerance: TOLERANCE }
    }
}

/// `‖found - expected‖ / ‖expected‖`, or infinity where that is not a number.
pub fn relative_error(found: &[f32], expected: &[f32]) -> f32 {
    let difference: f32 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    let error = (difference / expected.iter().map(|b| b * b).sum::<f32>()).sqrt();
    if error.is_nan() { f32::INFINITY } else { error }
}

/// Fails a test unless there are findings and all have passed.
#[track_caller]
pub fn assert_passed(findings: &[Finding]) {
    let failed: Vec<String> = findings.iter().filter(|finding| !finding.passed()).map(Finding::to_string).collect();
    assert!(!findings.is_empty() && failed.is_empty(), "{failed:#?}");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tower::{Encoder, Tower};
    use crate::{DeviceInfo, FeedForward, Layer, Mixer, Stage, candle::Candle, tune::Settings};

    /// candle, given a graph with a fault.
    struct Faulty<F>(F);

    impl<F: Fn(&mut Graph) + Send + Sync> Device for Faulty<F> {
        fn info(&self) -> DeviceInfo {
            Candle::cpu().info()
        }

        fn load(&self, graph: &Graph) -> Result<Box<dyn Stage>> {
            let mut graph = graph.clone();
            self.0(&mut graph);
            Candle::cpu().load(&graph)
        }

        fn load_tower(&self, tower: &Tower) -> Result<Box<dyn Encoder>> {
            Candle::cpu().load_tower(tower)
        }

        fn bandwidth(&self) -> Result<f64> {
            Candle::cpu().bandwidth()
        }
    }

    #[test]
    fn quantized_products_agree_with_exact_ones() {
        let exact = Faulty(|graph: &mut Graph| {
            for m in &mut graph.matrices {
                let values = m.dequantize_rows(0..m.rows).unwrap();
                *m = crate::Matrix::quantize(TensorType::F32, m.rows, m.cols, &values).unwrap();
            }
        });
        let findings = Comparison { device: &Candle::cpu(), oracle: &exact }.all().unwrap();
        assert_passed(&findings);
    }

    fn self_check(fault: impl Fn(&mut Graph) + Send + Sync, graph: &Graph) -> Option<String> {
        let comparison = Comparison { device: &Faulty(fault), oracle: &Candle::cpu() };
        comparison.variants(graph, &[Settings::default()]).unwrap().remove(0).map(|finding| finding.name)
    }

    #[test]
    fn the_self_check_notices_faults() {
        let faults: [fn(&mut Graph); 3] = [
            |graph| graph.rope.pairs = RopePairs::Adjacent,
            |graph| graph.rope.frequencies.iter_mut().for_each(|frequency| *frequency *= 1.5),
            |graph| graph.vectors.iter_mut().skip(1).take(1).for_each(|norm| norm.fill(1.0)),
        ];
        let graph = Sample::qwen3().unwrap();
        assert_eq!(self_check(|_| (), &graph), None);
        for fault in faults {
            assert_eq!(self_check(fault, &graph).as_deref(), Some("the attention of layer 0"));
        }
    }

    #[test]
    fn the_self_check_notices_a_fault_that_only_one_type_and_size_has() {
        let fault: fn(&mut Graph) = |graph| {
            let faulty = graph.matrices.iter_mut().filter(|it| (it.kind, it.cols) == (TensorType::Q4K, 512));
            faulty.filter(|it| it.rows > 1).for_each(|it| *it = it.select_rows(it.rows, |row| row ^ 1));
        };
        let mut graph = Sample::new(TensorType::Q4K, 256, 512, [1, 1, 32], RopePairs::Halves).unwrap();
        for down in [TensorType::Q6K, TensorType::Q6K, TensorType::Q4K] {
            graph = graph.feed_forward(TensorType::Q4K, down).unwrap();
        }
        assert_eq!(shapes(&graph.graph).lines().count(), 3);
        assert_eq!(self_check(fault, &graph.graph).as_deref(), Some("the feed-forward network of layer 2"));
    }

    #[test]
    fn the_self_check_notices_faults_in_each_kind_of_layer_that_the_graph_has() {
        let faults: [fn(&mut Layer); 3] = [
            |layer| {
                if let Some(Mixer::DeltaNet(it)) = &mut layer.mixer {
                    (it.beta, it.alpha) = (it.alpha, it.beta);
                }
            },
            |layer| {
                if let Some(FeedForward::Experts(it)) = &mut layer.ffn {
                    it.shared = None;
                }
            },
            |layer| {
                if let Some(Mixer::Attention(it)) = &mut layer.mixer {
                    it.gate = None;
                }
            },
        ];
        let parts = ["the delta net of layer 0", "the experts of layer 0", "the attention of layer 1"];
        for (fault, part) in faults.into_iter().zip(parts) {
            let fault = |graph: &mut Graph| graph.layers.iter_mut().for_each(fault);
            assert_eq!(self_check(fault, &Sample::hybrid_experts().unwrap()).as_deref(), Some(part));
        }
    }
}
