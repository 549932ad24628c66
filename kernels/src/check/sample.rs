//! Small random graphs that isolate one part of a decoder.

use crate::{Dims, Graph, Head, MatrixId, Op, QkNorm, Result, Rope, RopePairs, TensorType, VectorId, random};

/// No multiple of any tile, so that every edge is reached.
const VOCAB: usize = 333;

/// A random graph under construction. It begins as an embedding tied to the head.
pub struct Sample {
    /// The graph so far, which is always valid.
    pub graph: Graph,
    rng: fastrand::Rng,
}

impl Sample {
    /// `heads` is the query heads, the KV heads and their width.
    pub fn new(table: TensorType, hidden: usize, ffn: usize, heads: [usize; 3], pairs: RopePairs) -> Result<Self> {
        let [heads, kv_heads, head_dim] = heads;
        let mut rng = fastrand::Rng::with_seed(7);
        let graph = Graph {
            dims: Dims { layers: 1, hidden, ffn, heads, kv_heads, head_dim, vocab: VOCAB },
            norm_eps: 1e-6,
            rope: Rope::new(pairs, head_dim, 1e4),
            matrices: vec![random::matrix(table, VOCAB, hidden, &mut rng)?],
            vectors: vec![random::norm(hidden, 3.0, &mut rng)],
            ops: vec![Op::Embed { table: MatrixId(0) }],
            head: Head { norm: VectorId(0), matrix: MatrixId(0) },
        };
        Ok(Self { graph, rng })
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

    /// Adds an attention block, whose value matrix has a type of its own.
    pub fn attention(mut self, kind: TensorType, values: TensorType, qk_norm: bool) -> Result<Self> {
        let dims = self.graph.dims;
        let layer = self.graph.ops.iter().filter(|op| matches!(op, Op::Attend { .. })).count();
        let ops = [
            Op::ProjectQkv {
                norm: self.vector(dims.hidden),
                q: self.matrix(kind, dims.q_width(), dims.hidden)?,
                k: self.matrix(kind, dims.kv_width(), dims.hidden)?,
                v: self.matrix(values, dims.kv_width(), dims.hidden)?,
            },
            Op::Attend {
                layer,
                qk_norm: qk_norm.then(|| QkNorm { q: self.vector(dims.head_dim), k: self.vector(dims.head_dim) }),
                rotates: true,
            },
            Op::ProjectAdd { matrix: self.matrix(kind, dims.hidden, dims.q_width())? },
        ];
        self.graph.ops.extend(ops);
        self.graph.dims.layers = layer + 1;
        Ok(self)
    }

    /// Takes RoPE out of the last attention block.
    #[must_use]
    pub fn without_rope(mut self) -> Self {
        if let Some(Op::Attend { rotates, .. }) = self.graph.ops.iter_mut().rfind(|op| matches!(op, Op::Attend { .. }))
        {
            *rotates = false;
        }
        self
    }

    /// Adds a feed-forward block, whose down matrix has a type of its own.
    pub fn feed_forward(mut self, kind: TensorType, down: TensorType) -> Result<Self> {
        let Dims { hidden, ffn, .. } = self.graph.dims;
        let (norm, gate, up) = (self.vector(hidden), self.matrix(kind, ffn, hidden)?, self.matrix(kind, ffn, hidden)?);
        let matrix = self.matrix(down, hidden, ffn)?;
        self.graph.ops.extend([Op::GateUp { norm, gate, up }, Op::ProjectAdd { matrix }]);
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
