//! The kinds of layer, each with its own sizes and weights. A back end matches on them.

use crate::{Error, Graph, MatrixId, Result, VectorId};

/// One layer of a decoder. Each half reads the residual stream through its own RMS norm, and adds its result to it.
///
/// A model's layers have both halves. A [check](crate::check) leaves one out to test the other alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layer {
    /// The half that looks at earlier tokens, and so has state.
    pub mixer: Option<Mixer>,
    /// The half that works on each token alone.
    pub ffn: Option<FeedForward>,
}

/// How a layer mixes a token with those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mixer {
    /// Its state is keys and values in the cache.
    Attention(Attention),
}

/// A layer's feed-forward network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeedForward {
    /// Every token uses every weight.
    Dense(Dense),
}

/// Causal grouped-query attention, with scores scaled by `1 / sqrt(heads.width)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attention {
    /// Its sizes.
    pub heads: Heads,
    /// The norm of its input.
    pub norm: VectorId,
    /// Projects to queries.
    pub q: MatrixId,
    /// Projects to keys.
    pub k: MatrixId,
    /// Projects to values.
    pub v: MatrixId,
    /// Projects the heads' results back to the residual stream.
    pub output: MatrixId,
    /// Norms of queries and keys, which come before RoPE.
    pub qk_norm: Option<QkNorm>,
    /// Whether queries and keys get the graph's [`Rope`](crate::Rope).
    pub rotates: bool,
}

/// The sizes of an attention layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    /// Query heads. Head `h` reads KV head `h / group()`.
    pub queries: usize,
    /// Key and value heads.
    pub kv: usize,
    /// The values in each head.
    pub width: usize,
}

/// The weights of the RMS norms over each query head and each key head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QkNorm {
    /// For queries.
    pub q: VectorId,
    /// For keys.
    pub k: VectorId,
}

/// SwiGLU: `down · (silu(gate · x) * (up · x))`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dense {
    /// The outputs of `gate` and of `up`.
    pub width: usize,
    /// The norm that gives `x`.
    pub norm: VectorId,
    /// Projects to the values that pass through SiLU.
    pub gate: MatrixId,
    /// Projects to the values that those multiply.
    pub up: MatrixId,
    /// Projects back to the residual stream.
    pub down: MatrixId,
}

impl Layer {
    /// Its mixer, if that is attention.
    pub fn attention(&self) -> Option<&Attention> {
        self.mixer.as_ref().map(|Mixer::Attention(attention)| attention)
    }

    /// For each half, the width of what it projects back to the residual stream.
    pub(crate) fn inner_widths(&self) -> impl Iterator<Item = usize> {
        let mixer = self.mixer.map(|Mixer::Attention(attention)| attention.heads.q_width());
        mixer.into_iter().chain(self.ffn.map(|FeedForward::Dense(dense)| dense.width))
    }

    pub(crate) fn validate(&self, graph: &Graph) -> Result<()> {
        self.mixer.map_or(Ok(()), |Mixer::Attention(attention)| attention.validate(graph))?;
        self.ffn.map_or(Ok(()), |FeedForward::Dense(dense)| dense.validate(graph))
    }
}

impl Heads {
    /// The query heads that share a KV head.
    pub fn group(&self) -> usize {
        self.queries / self.kv
    }

    /// The width of all query heads.
    pub fn q_width(&self) -> usize {
        self.queries * self.width
    }

    /// The width of all key heads, and of all value heads.
    pub fn kv_width(&self) -> usize {
        self.kv * self.width
    }
}

impl Attention {
    fn validate(&self, graph: &Graph) -> Result<()> {
        let heads @ Heads { queries, kv, width } = self.heads;
        let refuse = |rule| Err(Error::Shape(format!("{rule}, but a layer has {heads:?}")));
        Graph::expect_width("a head", width)?;
        if width > 256 || self.rotates && graph.rope.frequencies.len() != width / 2 {
            return refuse("a head must be at most 256 wide and rotate as a whole");
        }
        if queries == 0 || !queries.is_multiple_of(kv) {
            return refuse("the query heads must be a multiple of the KV heads");
        }
        graph.expect_vector(self.norm, graph.hidden)?;
        self.qk_norm.iter().flat_map(|norms| [norms.q, norms.k]).try_for_each(|id| graph.expect_vector(id, width))?;
        graph.expect_matrix(self.q, heads.q_width(), graph.hidden)?;
        graph.expect_matrix(self.k, heads.kv_width(), graph.hidden)?;
        graph.expect_matrix(self.v, heads.kv_width(), graph.hidden)?;
        graph.expect_matrix(self.output, graph.hidden, heads.q_width())
    }
}

impl Dense {
    fn validate(&self, graph: &Graph) -> Result<()> {
        Graph::expect_width("a feed-forward network", self.width)?;
        graph.expect_vector(self.norm, graph.hidden)?;
        graph.expect_matrix(self.gate, self.width, graph.hidden)?;
        graph.expect_matrix(self.up, self.width, graph.hidden)?;
        graph.expect_matrix(self.down, graph.hidden, self.width)
    }
}
