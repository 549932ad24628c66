//! From a store of weights to a graph: what every family has in common.

use qwen_run_kernels::{Attention, Dense, FeedForward, Graph, Heads, Matrix, MatrixId, OutputHead, VectorId};

use crate::{Config, Dims, Result};

/// A store of weights under their GGUF names, such as `blk.0.attn_q.weight`.
pub trait Weights {
    /// The matrix `name`, which must have the given size.
    fn matrix(&mut self, name: &str, rows: usize, cols: usize) -> Result<Matrix>;

    /// The vector `name`, which must have the given length.
    fn vector(&mut self, name: &str, len: usize) -> Result<Vec<f32>>;
}

/// The graph of the decoder that `config` describes.
pub fn graph(config: &Config, weights: &mut impl Weights) -> Result<Graph> {
    let dims @ Dims { hidden, vocab, .. } = config.dims;
    let mut builder =
        LayerBuilder { dims, index: 0, prefix: String::new(), weights, matrices: Vec::new(), vectors: Vec::new() };
    let embedding = builder.matrix("token_embd", vocab, hidden)?;
    let mut layers = Vec::new();
    for index in 0..dims.layers {
        (builder.index, builder.prefix) = (index, format!("blk.{index}."));
        layers.push((config.family.layer)(&mut builder)?);
    }
    builder.prefix.clear();
    let head = OutputHead {
        norm: builder.vector("output_norm", hidden)?,
        matrix: if config.tied { embedding } else { builder.matrix("output", vocab, hidden)? },
    };
    let (LayerBuilder { matrices, vectors, .. }, rope) = (builder, config.rope.clone());
    Ok(Graph { hidden, vocab, norm_eps: config.norm_eps, rope, matrices, vectors, embedding, layers, head })
}

/// What a [`Family`](crate::Family) builds a layer with. A converted file has its tensors in the order of these calls.
pub(crate) struct LayerBuilder<'a> {
    pub dims: Dims,
    /// The layer, counted from 0.
    pub index: usize,
    /// What the names of its tensors begin with.
    prefix: String,
    weights: &'a mut dyn Weights,
    matrices: Vec<Matrix>,
    vectors: Vec<Vec<f32>>,
}

impl LayerBuilder<'_> {
    /// The layer's matrix `name`, such as `attn_q`.
    pub fn matrix(&mut self, name: &str, rows: usize, cols: usize) -> Result<MatrixId> {
        self.matrices.push(self.weights.matrix(&format!("{}{name}.weight", self.prefix), rows, cols)?);
        Ok(MatrixId(self.matrices.len() - 1))
    }

    /// The layer's vector `name`, such as `attn_norm`.
    pub fn vector(&mut self, name: &str, len: usize) -> Result<VectorId> {
        self.vectors.push(self.weights.vector(&format!("{}{name}.weight", self.prefix), len)?);
        Ok(VectorId(self.vectors.len() - 1))
    }

    /// Attention as Llama has it, from the usual tensors.
    pub fn attention(&mut self) -> Result<Attention> {
        let Dims { hidden, heads, kv_heads, head_dim, .. } = self.dims;
        let heads = Heads { queries: heads, kv: kv_heads, width: head_dim };
        Ok(Attention {
            heads,
            norm: self.vector("attn_norm", hidden)?,
            q: self.matrix("attn_q", heads.q_width(), hidden)?,
            k: self.matrix("attn_k", heads.kv_width(), hidden)?,
            v: self.matrix("attn_v", heads.kv_width(), hidden)?,
            output: self.matrix("attn_output", hidden, heads.q_width())?,
            qk_norm: None,
            rotates: true,
        })
    }

    /// A dense feed-forward network, from the usual tensors.
    pub fn dense(&mut self) -> Result<FeedForward> {
        let Dims { hidden, ffn: width, .. } = self.dims;
        Ok(FeedForward::Dense(Dense {
            width,
            norm: self.vector("ffn_norm", hidden)?,
            gate: self.matrix("ffn_gate", width, hidden)?,
            up: self.matrix("ffn_up", width, hidden)?,
            down: self.matrix("ffn_down", hidden, width)?,
        }))
    }
}
