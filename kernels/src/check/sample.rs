//! Small random graphs that isolate one part of a decoder.

use crate::{
    Attention, CONVOLUTION_TAPS, DeltaHeads, DeltaNet, Dense, Experts, FeedForward, Graph, Heads, Layer, MatrixId,
    Mixer, OutputHead, QkNorm, Result, Rope, RopePairs, SharedExpert, TensorType, VectorId, random,
};

/// No multiple of any tile, so that every edge is reached.
const VOCAB: usize = 333;

/// A random graph under construction. It begins as an embedding tied to the head.
pub struct Sample {
    /// The graph so far.
    pub graph: Graph,
    /// The sizes of the next attention layer.
    pub heads: Heads,
    /// The width of the next feed-forward network.
    pub ffn: usize,
    rng: fastrand::Rng,
}

impl Sample {
    /// `heads` is the query heads, the KV heads and their width.
    pub fn new(table: TensorType, hidden: usize, ffn: usize, heads: [usize; 3], pairs: RopePairs) -> Result<Self> {
        let [queries, kv, width] = heads;
        let mut rng = fastrand::Rng::with_seed(7);
        let graph = Graph {
            kv: crate::KvType::F16,
            hidden,
            vocab: VOCAB,
            norm_eps: 1e-6,
            rope: Rope::new(pairs, width, 1e4),
            matrices: vec![random::matrix(table, VOCAB, hidden, &mut rng)?],
            vectors: vec![random::norm(hidden, 3.0, &mut rng)],
            embedding: MatrixId(0),
            layers: Vec::new(),
            head: OutputHead { norm: VectorId(0), matrix: MatrixId(0) },
        };
        Ok(Self { graph, heads: Heads { queries, kv, width }, ffn, rng })
    }

    /// Two layers in the style and tensor mix of a Qwen3 Q4_K_M file, with a head of its own.
    pub fn qwen3() -> Result<Graph> {
        use TensorType::{Q4K, Q6K};
        let mut sample = Self::new(Q4K, 256, 512, [4, 2, 128], RopePairs::Halves)?;
        for more_bits in [Q6K, Q4K] {
            sample = sample.attention(Q4K, more_bits, true)?.feed_forward(Q4K, more_bits)?;
        }
        sample.graph.head.matrix = sample.matrix(Q6K, VOCAB, 256)?;
        Ok(sample.graph)
    }

    /// Two layers in the style of Qwen3.5: a delta net with more value heads than key heads, and gated attention that
    /// rotates a quarter of each head.
    pub fn qwen35() -> Result<Graph> {
        use TensorType::{F32, Q4K, Q6K};
        let sample = Self::new(Q6K, 256, 256, [2, 1, 256], RopePairs::Halves)?.rotating(64);
        let sample =
            sample.delta_net(Q4K, F32, DeltaHeads { keys: 2, values: 4, width: 64 })?.feed_forward(Q4K, Q6K)?;
        Ok(sample.attention(Q4K, Q6K, true)?.gated(Q4K)?.feed_forward(Q4K, Q4K)?.graph)
    }

    /// Smaller layers of those kinds, with experts.
    #[cfg(test)]
    pub(crate) fn hybrid_experts() -> Result<Graph> {
        use TensorType::{F32, Q8_0};
        let sample = Self::new(Q8_0, 64, 32, [2, 1, 64], RopePairs::Halves)?.rotating(32);
        let sample = sample.delta_net(Q8_0, F32, DeltaHeads { keys: 1, values: 2, width: 32 })?;
        Ok(sample.experts(Q8_0, Q8_0, [2, 6], true)?.attention(Q8_0, Q8_0, true)?.gated(Q8_0)?.graph)
    }

    /// The same layers in the shape of Qwen3.5-35B-A3B, with its experts. It is for planning, and too large to run.
    #[cfg(test)]
    pub(crate) fn qwen35moe() -> Result<Graph> {
        use TensorType::{F32, Q4K, Q6K};
        let mut sample = Self::new(Q4K, 2048, 512, [16, 2, 256], RopePairs::Halves)?.rotating(64);
        sample = sample.delta_net(Q4K, F32, DeltaHeads { keys: 16, values: 32, width: 128 })?;
        sample = sample.experts(Q4K, Q6K, [8, 256], true)?.attention(Q4K, Q6K, true)?.gated(Q4K)?;
        sample.ffn = 512;
        Ok(sample.experts(Q4K, Q6K, [8, 256], true)?.graph)
    }

    /// Has RoPE turn only the first `width` values of each head.
    #[must_use]
    pub fn rotating(mut self, width: usize) -> Self {
        self.graph.rope = Rope::new(self.graph.rope.pairs, width, 1e4);
        self
    }

    /// Adds a layer of attention, whose value matrix has a type of its own.
    pub fn attention(mut self, kind: TensorType, values: TensorType, qk_norm: bool) -> Result<Self> {
        let (heads, hidden) = (self.heads, self.graph.hidden);
        let attention = Attention {
            heads,
            norm: self.vector(hidden),
            q: self.matrix(kind, heads.q_width(), hidden)?,
            k: self.matrix(kind, heads.kv_width(), hidden)?,
            v: self.matrix(values, heads.kv_width(), hidden)?,
            qk_norm: qk_norm.then(|| QkNorm { q: self.vector(heads.width), k: self.vector(heads.width) }),
            output: self.matrix(kind, hidden, heads.q_width())?,
            gate: None,
            rotates: true,
        };
        self.graph.layers.push(Layer { mixer: Some(Mixer::Attention(attention)), ffn: None });
        Ok(self)
    }

    /// Takes RoPE out of the last layer.
    #[must_use]
    pub fn without_rope(mut self) -> Self {
        if let Some(Layer { mixer: Some(Mixer::Attention(attention)), .. }) = self.graph.layers.last_mut() {
            attention.rotates = false;
        }
        self
    }

    /// Gives the last layer's attention a gate.
    pub fn gated(mut self, kind: TensorType) -> Result<Self> {
        let gate = self.matrix(kind, self.heads.q_width(), self.graph.hidden)?;
        if let Some(Layer { mixer: Some(Mixer::Attention(attention)), .. }) = self.graph.layers.last_mut() {
            attention.gate = Some(gate);
        }
        Ok(self)
    }

    /// Adds a layer with a delta net, whose `beta` and `alpha` have a type of their own.
    pub fn delta_net(mut self, kind: TensorType, narrow: TensorType, heads: DeltaHeads) -> Result<Self> {
        let hidden = self.graph.hidden;
        let net = DeltaNet {
            heads,
            norm: self.vector(hidden),
            qkv: self.matrix(kind, heads.channels(), hidden)?,
            gate: self.matrix(kind, heads.v_width(), hidden)?,
            beta: self.matrix(narrow, heads.values, hidden)?,
            alpha: self.matrix(narrow, heads.values, hidden)?,
            convolution: self.between(CONVOLUTION_TAPS * heads.channels(), -0.9, 0.9),
            decay: self.between(heads.values, -0.3, -0.01),
            alpha_bias: self.between(heads.values, -2.0, 0.0),
            head_norm: self.vector(heads.width),
            output: self.matrix(kind, hidden, heads.v_width())?,
        };
        self.graph.layers.push(Layer { mixer: Some(Mixer::DeltaNet(net)), ffn: None });
        Ok(self)
    }

    /// Adds a feed-forward network, whose down matrix has a type of its own, to the last layer or else as a new one.
    pub fn feed_forward(mut self, kind: TensorType, down: TensorType) -> Result<Self> {
        let norm = self.vector(self.graph.hidden);
        let dense = self.networks(1, norm, kind, down)?;
        Ok(self.with_ffn(FeedForward::Dense(dense)))
    }

    /// Adds a mixture of experts likewise, in which each token uses `used` of `count`.
    pub fn experts(
        mut self,
        kind: TensorType,
        down: TensorType,
        [used, count]: [usize; 2],
        shared: bool,
    ) -> Result<Self> {
        let (hidden, norm) = (self.graph.hidden, self.vector(self.graph.hidden));
        let (router, stacked) = (self.matrix(TensorType::F32, count, hidden)?, self.networks(count, norm, kind, down)?);
        let mut experts = Experts { count, used, router, stacked, shared: None };
        if shared {
            self.ffn *= 2;
            let (network, weight) = (self.networks(1, norm, down, kind)?, self.matrix(TensorType::F32, 1, hidden)?);
            experts.shared = Some(SharedExpert { network, weight });
        }
        Ok(self.with_ffn(FeedForward::Experts(experts)))
    }

    fn networks(&mut self, count: usize, norm: VectorId, kind: TensorType, down: TensorType) -> Result<Dense> {
        let (width, hidden) = (self.ffn, self.graph.hidden);
        let (gate, up) = (self.matrix(kind, count * width, hidden)?, self.matrix(kind, count * width, hidden)?);
        Ok(Dense { width, norm, gate, up, down: self.matrix(down, count * hidden, width)? })
    }

    fn with_ffn(mut self, ffn: FeedForward) -> Self {
        let mixer = self.graph.layers.pop_if(|layer| layer.ffn.is_none()).and_then(|layer| layer.mixer);
        self.graph.layers.push(Layer { mixer, ffn: Some(ffn) });
        self
    }

    fn between(&mut self, len: usize, low: f32, high: f32) -> VectorId {
        self.graph.vectors.push((0..len).map(|_| low + (high - low) * self.rng.f32()).collect());
        VectorId(self.graph.vectors.len() - 1)
    }

    fn matrix(&mut self, kind: TensorType, rows: usize, cols: usize) -> Result<MatrixId> {
        self.graph.matrices.push(random::matrix(kind, rows, cols, &mut self.rng)?);
        Ok(MatrixId(self.graph.matrices.len() - 1))
    }

    fn vector(&mut self, len: usize) -> VectorId {
        self.graph.vectors.push(random::norm(len, 1.0, &mut self.rng));
        VectorId(self.graph.vectors.len() - 1)
    }
}
