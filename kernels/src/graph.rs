//! A forward pass as data: weights, and the fused operations that use them.

use std::ops::Index;

use crate::{BLOCK_POSITIONS, Error, Matrix, Result};

/// The sizes of a decoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dims {
    /// Layers, each with keys and values of its own in the cache.
    pub layers: usize,
    /// The width of the residual stream.
    pub hidden: usize,
    /// The width of the feed-forward block.
    pub ffn: usize,
    /// Query heads. Head `h` reads KV head `h / (heads / kv_heads)`.
    pub heads: usize,
    /// Key and value heads.
    pub kv_heads: usize,
    /// The width of a head.
    pub head_dim: usize,
    /// Logits in a row, padding included.
    pub vocab: usize,
}

impl Dims {
    /// The width of all query heads.
    pub fn q_width(&self) -> usize {
        self.heads * self.head_dim
    }

    /// The width of all key heads, and of all value heads.
    pub fn kv_width(&self) -> usize {
        self.kv_heads * self.head_dim
    }

    /// The cache of one position: f16 keys and values of every layer.
    pub fn position_bytes(&self) -> usize {
        self.layers * 2 * self.kv_width() * size_of::<half::f16>()
    }

    /// The size of one cache block.
    pub fn block_bytes(&self) -> usize {
        BLOCK_POSITIONS * self.position_bytes()
    }

    /// The length of a token mask, at one bit a logit.
    pub fn mask_words(&self) -> usize {
        self.vocab.div_ceil(32)
    }
}

/// Which two values of a head turn together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RopePairs {
    /// Pair `i` is `(i, i + head_dim / 2)`.
    Halves,
    /// Pair `i` is `(2 i, 2 i + 1)`.
    Adjacent,
}

/// Rotary position embedding.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// Which values pair up.
    pub pairs: RopePairs,
    /// Radians a position, for each of the `head_dim / 2` pairs.
    pub frequencies: Vec<f64>,
    /// A factor on every cosine and sine: 1, except under YaRN.
    pub gain: f32,
}

impl Rope {
    /// The unscaled embedding with the given base.
    pub fn new(pairs: RopePairs, head_dim: usize, base: f64) -> Self {
        let frequencies = (0..head_dim / 2).map(|i| base.powf(-2.0 * i as f64 / head_dim as f64)).collect();
        Self { pairs, frequencies, gain: 1.0 }
    }

    /// `[cos, sin]` of each pair at `position`, with the gain. `(a, b)` becomes `(a cos - b sin, a sin + b cos)`.
    pub fn rotation(&self, position: usize) -> impl Iterator<Item = [f32; 2]> {
        self.frequencies.iter().map(move |frequency| {
            let (sin, cos) = (frequency * position as f64).sin_cos();
            [cos as f32 * self.gain, sin as f32 * self.gain]
        })
    }
}

/// An index into [`Graph::matrices`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixId(pub usize);

/// An index into [`Graph::vectors`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VectorId(pub usize);

/// The weights of the RMS norms over each query head and each key head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QkNorm {
    /// For queries.
    pub q: VectorId,
    /// For keys.
    pub k: VectorId,
}

/// One fused operation on every row of a step.
///
/// A row has three activations: `hidden`, the residual stream; `qkv`; and `inner`, which a `ProjectAdd` consumes.
/// Operations come as `Embed`, then any number of `ProjectQkv, Attend, ProjectAdd` and `GateUp, ProjectAdd`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant's formula names its fields")]
pub enum Op {
    /// `hidden = table[token]`
    Embed { table: MatrixId },
    /// `qkv = [q; k; v] · rms_norm(hidden, norm)`
    ProjectQkv { norm: VectorId, q: MatrixId, k: MatrixId, v: MatrixId },
    /// Normalizes queries and keys, turns them if the layer `rotates`, stores keys and values in the cache of `layer`,
    /// and sets `inner` to causal attention over the row's sequence, with scores scaled by `1 / sqrt(head_dim)`.
    Attend { layer: usize, qk_norm: Option<QkNorm>, rotates: bool },
    /// `inner = silu(gate · x) * (up · x)`, where `x = rms_norm(hidden, norm)`
    GateUp { norm: VectorId, gate: MatrixId, up: MatrixId },
    /// `hidden += matrix · inner`
    ProjectAdd { matrix: MatrixId },
}

/// `logits = matrix · rms_norm(hidden, norm)`, for the rows that want logits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// The final norm.
    pub norm: VectorId,
    /// The output matrix. A tied model names its embedding table here, and a back end keeps one copy.
    pub matrix: MatrixId,
}

/// Everything that a back end needs to run a model.
#[derive(Clone, Debug)]
pub struct Graph {
    /// Sizes.
    pub dims: Dims,
    /// Added to the mean square in every RMS norm.
    pub norm_eps: f32,
    /// The position embedding.
    pub rope: Rope,
    /// The weight matrices, each once.
    pub matrices: Vec<Matrix>,
    /// The weights of the norms.
    pub vectors: Vec<Vec<f32>>,
    /// The forward pass up to the head.
    pub ops: Vec<Op>,
    /// The output head.
    pub head: Head,
}

impl Graph {
    /// The stored size of all matrices.
    pub fn weight_bytes(&self) -> u64 {
        self.matrices.iter().map(Matrix::bytes).sum()
    }

    /// The weight bytes that one decoded token reads: all but an embedding table that is not also the head.
    pub fn step_bytes(&self) -> u64 {
        match self.ops.first() {
            Some(&Op::Embed { table }) if table != self.head.matrix => self.weight_bytes() - self[table].bytes(),
            _ => self.weight_bytes(),
        }
    }

    /// Checks the order of the operations and the size of every weight. Kernels index memory on the strength of
    /// this, so every back end calls it before loading.
    pub fn validate(&self) -> Result<()> {
        self.validate_dims()?;
        let Dims { layers, hidden, ffn, head_dim, vocab, .. } = self.dims;
        let [Op::Embed { table }, rest @ ..] = self.ops.as_slice() else {
            return Err(Error::Shape("a forward pass must begin with the embedding".into()));
        };
        self.expect_matrix(*table, vocab, hidden)?;
        let mut rest = rest;
        loop {
            rest = match *rest {
                [] => break,
                [
                    Op::ProjectQkv { norm, q, k, v },
                    Op::Attend { layer, qk_norm, .. },
                    Op::ProjectAdd { matrix },
                    ref after @ ..,
                ] if layer < layers => {
                    self.expect_vector(norm, hidden)?;
                    self.expect_matrix(q, self.dims.q_width(), hidden)?;
                    self.expect_matrix(k, self.dims.kv_width(), hidden)?;
                    self.expect_matrix(v, self.dims.kv_width(), hidden)?;
                    if let Some(QkNorm { q, k }) = qk_norm {
                        self.expect_vector(q, head_dim)?;
                        self.expect_vector(k, head_dim)?;
                    }
                    self.expect_matrix(matrix, hidden, self.dims.q_width())?;
                    after
                }
                [Op::GateUp { norm, gate, up }, Op::ProjectAdd { matrix }, ref after @ ..] => {
                    self.expect_vector(norm, hidden)?;
                    self.expect_matrix(gate, ffn, hidden)?;
                    self.expect_matrix(up, ffn, hidden)?;
                    self.expect_matrix(matrix, hidden, ffn)?;
                    after
                }
                [op, ..] => return Err(Error::Shape(format!("{op:?} is out of place in the forward pass"))),
            };
        }
        self.expect_vector(self.head.norm, hidden)?;
        self.expect_matrix(self.head.matrix, vocab, hidden)
    }

    fn validate_dims(&self) -> Result<()> {
        let Dims { hidden, ffn, heads, kv_heads, head_dim, vocab, .. } = self.dims;
        let fault = if [hidden, ffn, head_dim].iter().any(|&width| width == 0 || !width.is_multiple_of(32)) {
            "the hidden, feed-forward and head widths must be multiples of 32"
        } else if head_dim > 256 || self.rope.frequencies.len() != head_dim / 2 {
            "a head must be at most 256 wide and rotate as a whole"
        } else if heads == 0 || !heads.is_multiple_of(kv_heads) {
            "the query heads must be a multiple of the KV heads"
        } else if vocab == 0 {
            "the vocabulary must not be empty"
        } else {
            return Ok(());
        };
        Err(Error::Shape(format!("{fault}, but the model has {:?}", self.dims)))
    }

    fn expect_matrix(&self, id: MatrixId, rows: usize, cols: usize) -> Result<()> {
        match self.matrices.get(id.0) {
            Some(m) if (m.rows, m.cols) == (rows, cols) && cols.is_multiple_of(m.kind.block_size()) => Ok(()),
            other => Err(Error::Shape(format!("expected a {rows} by {cols} matrix of whole blocks, found {other:?}"))),
        }
    }

    fn expect_vector(&self, id: VectorId, len: usize) -> Result<()> {
        match self.vectors.get(id.0).map(Vec::len) {
            Some(found) if found == len => Ok(()),
            other => Err(Error::Shape(format!("expected a norm of {len} values, found {other:?}"))),
        }
    }
}

impl Index<MatrixId> for Graph {
    type Output = Matrix;

    fn index(&self, id: MatrixId) -> &Matrix {
        &self.matrices[id.0]
    }
}

impl Index<VectorId> for Graph {
    type Output = [f32];

    fn index(&self, id: VectorId) -> &[f32] {
        &self.vectors[id.0]
    }
}
