//! Small random graphs that isolate one part of a decoder.

use crate::{
    Attention, Dense, FeedForward, Graph, Heads, Layer, MatrixId, Mixer, OutputHead, QkNorm, Result, Rope, RopePairs,
    TensorType, VectorId, random,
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

    /// Adds a feed-forward network, whose down matrix has a type of its own, to the last layer or else as a new one.
    pub fn feed_forward(mut self, kind: TensorType, down: TensorType) -> Result<Self> {
        let (width, hidden) = (self.ffn, self.graph.hidden);
        let dense = Dense {
            width,
            norm: self.vector(hidden),
            gate: self.matrix(kind, width, hidden)?,
            up: self.matrix(kind, width, hidden)?,
            down: self.matrix(down, hidden, width)?,
        };
        let mixer = self.graph.layers.pop_if(|layer| layer.ffn.is_none()).and_then(|layer| layer.mixer);
        self.graph.layers.push(Layer { mixer, ffn: Some(FeedForward::Dense(dense)) });
        Ok(self)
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
