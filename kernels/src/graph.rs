//! A model as data: its weights, and the layers that use them.

use std::ops::Index;

use crate::{DeltaHeads, Error, Experts, Heads, KvType, Layer, Matrix, Result, Rope};

/// An index into [`Graph::matrices`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixId(pub usize);

/// An index into [`Graph::vectors`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VectorId(pub usize);

/// `logits = matrix · rms_norm(hidden, norm)`, for the rows that want logits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputHead {
    /// The final norm.
    pub norm: VectorId,
    /// The output matrix. A tied model names its embedding table here, and a back end keeps one copy.
    pub matrix: MatrixId,
}

/// Everything that a back end needs to run a model.
#[derive(Clone, Debug)]
pub struct Graph {
    /// The width of the residual stream.
    pub hidden: usize,
    /// The logits in a row, padding included. An embedding model has the values of its embedding in their place.
    pub vocab: usize,
    /// Added to the mean square in every RMS norm.
    pub norm_eps: f32,
    /// The position embedding of the layers that have one.
    pub rope: Rope,
    /// The weight matrices, each once.
    pub matrices: Vec<Matrix>,
    /// The weights that are not multiplied as matrices, such as norms.
    pub vectors: Vec<Vec<f32>>,
    /// The table whose row for a token begins the residual stream.
    pub embedding: MatrixId,
    /// The layers, in order.
    pub layers: Vec<Layer>,
    /// The output head.
    pub head: OutputHead,
    /// How attention layers store keys and values.
    pub kv: KvType,
}

impl Graph {
    /// The stored size of all matrices.
    pub fn weight_bytes(&self) -> u64 {
        self.matrices.iter().map(Matrix::bytes).sum()
    }

    /// The weight bytes that one decoded token reads: all but the experts that it does not use, and an embedding table
    /// that is not also the head.
    pub fn step_bytes(&self) -> u64 {
        let table = if self.embedding == self.head.matrix { 0 } else { self[self.embedding].bytes() };
        let unused = self.layers.iter().filter_map(Layer::experts).map(|&Experts { count, used, stacked, .. }| {
            let all: u64 = [stacked.gate, stacked.up, stacked.down].map(|id| self[id].bytes()).iter().sum();
            all / count as u64 * (count - used) as u64
        });
        self.weight_bytes() - table - unused.sum::<u64>()
    }

    /// The length of a token mask, at one bit a logit.
    pub fn mask_words(&self) -> usize {
        self.vocab.div_ceil(32)
    }

    /// The sizes of each attention layer.
    pub(crate) fn heads(&self) -> impl Iterator<Item = Heads> {
        self.layers.iter().filter_map(Layer::attention).map(|attention| attention.heads)
    }

    /// The most that `size` gives for any attention layer.
    pub(crate) fn widest(&self, size: impl Fn(&Heads) -> usize) -> usize {
        self.heads().map(|heads| size(&heads)).max().unwrap_or(0)
    }

    /// The most that `size` gives for any delta net.
    pub(crate) fn widest_delta_net(&self, size: impl Fn(&DeltaHeads) -> usize) -> usize {
        self.layers.iter().filter_map(Layer::delta_net).map(|it| size(&it.heads)).max().unwrap_or(0)
    }

    /// The most that `size` gives for any mixture of experts.
    pub(crate) fn widest_experts(&self, size: impl Fn(&Experts) -> usize) -> usize {
        self.layers.iter().filter_map(Layer::experts).map(size).max().unwrap_or(0)
    }

    /// The widest input of any product but a routed expert's.
    pub(crate) fn widest_input(&self) -> usize {
        self.layers.iter().flat_map(Layer::inner_widths).fold(self.hidden, usize::max)
    }

    /// Checks every size and every weight's shape. Kernels index memory on the strength of this, so every back end
    /// calls it before loading.
    pub fn validate(&self) -> Result<()> {
        Self::expect_width("the residual stream", self.hidden)?;
        Self::expect_width("RoPE", self.rope.width())?;
        if self.vocab == 0 {
            return Err(Error::Shape("the vocabulary must not be empty".into()));
        }
        let tokens = self.matrices.get(self.embedding.0).map_or(self.vocab, |table| table.rows);
        self.expect_matrix(self.embedding, tokens, self.hidden)?;
        self.layers.iter().try_for_each(|layer| layer.validate(self))?;
        self.expect_vector(self.head.norm, self.hidden)?;
        self.expect_matrix(self.head.matrix, self.vocab, self.hidden)
    }

    pub(crate) fn expect_width(what: &str, width: usize) -> Result<()> {
        match width > 0 && width.is_multiple_of(32) {
            true => Ok(()),
            false => Err(Error::Shape(format!("widths must be multiples of 32, but {what} is {width} wide"))),
        }
    }

    pub(crate) fn expect_matrix(&self, id: MatrixId, rows: usize, cols: usize) -> Result<()> {
        match self.matrices.get(id.0) {
            Some(m) if (m.rows, m.cols) == (rows, cols) && cols.is_multiple_of(m.kind.block_size()) => Ok(()),
            other => Err(Error::Shape(format!("expected a {rows} by {cols} matrix of whole blocks, found {other:?}"))),
        }
    }

    pub(crate) fn expect_vector(&self, id: VectorId, len: usize) -> Result<()> {
        match self.vectors.get(id.0).map(Vec::len) {
            Some(found) if found == len => Ok(()),
            other => Err(Error::Shape(format!("expected a vector of {len} values, found {other:?}"))),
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
