//! Attention.

use crate::{Error, Graph, MatrixId, Result, VectorId};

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
    /// Projects to gates, whose sigmoid multiplies the heads' results.
    pub gate: Option<MatrixId>,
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
    pub(super) fn validate(&self, graph: &Graph) -> Result<()> {
        let heads @ Heads { queries, kv, width } = self.heads;
        let refuse = |rule| Err(Error::Shape(format!("{rule}, but a layer has {heads:?}")));
        Graph::expect_width("a head", width)?;
        if width > 256 || self.rotates && graph.rope.width() > width {
            return refuse("a head must be at most 256 wide, and no narrower than RoPE");
        }
        if queries == 0 || !queries.is_multiple_of(kv) {
            return refuse("the query heads must be a multiple of the KV heads");
        }
        graph.expect_vector(self.norm, graph.hidden)?;
        self.qk_norm.iter().flat_map(|norms| [norms.q, norms.k]).try_for_each(|id| graph.expect_vector(id, width))?;
        self.gate
            .into_iter()
            .chain([self.q])
            .try_for_each(|id| graph.expect_matrix(id, heads.q_width(), graph.hidden))?;
        graph.expect_matrix(self.k, heads.kv_width(), graph.hidden)?;
        graph.expect_matrix(self.v, heads.kv_width(), graph.hidden)?;
        graph.expect_matrix(self.output, graph.hidden, heads.q_width())
    }
}
