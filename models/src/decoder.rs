//! The forward pass of Qwen3, Llama and SmolLM3, written once for every back end.

use qwen_run_kernels::{Dims, Graph, Head, Matrix, MatrixId, Op, QkNorm, VectorId};

use crate::{Architecture, Config, Result};

/// A store of weights under their GGUF names, such as `blk.0.attn_q.weight`.
pub trait Weights {
    /// The matrix `name`, which must have the given size.
    fn matrix(&mut self, name: &str, rows: usize, cols: usize) -> Result<Matrix>;

    /// The vector `name`, which must have the given length.
    fn vector(&mut self, name: &str, len: usize) -> Result<Vec<f32>>;
}

/// The forward pass of the decoder that `config` describes.
pub fn graph(config: &Config, weights: &mut impl Weights) -> Result<Graph> {
    let dims @ Dims { hidden, ffn, head_dim, vocab, .. } = config.dims;
    let mut w = Collected { weights, matrices: Vec::new(), vectors: Vec::new() };

    let table = w.matrix("token_embd", vocab, hidden)?;
    let mut ops = vec![Op::Embed { table }];
    for layer in 0..dims.layers {
        let name = |part: &str| format!("blk.{layer}.{part}");
        let qk_norm = match config.architecture {
            Architecture::Llama | Architecture::SmolLm3 => None,
            Architecture::Qwen3 => Some(QkNorm {
                q: w.vector(&name("attn_q_norm"), head_dim)?,
                k: w.vector(&name("attn_k_norm"), head_dim)?,
            }),
        };
        ops.extend([
            Op::ProjectQkv {
                norm: w.vector(&name("attn_norm"), hidden)?,
                q: w.matrix(&name("attn_q"), dims.q_width(), hidden)?,
                k: w.matrix(&name("attn_k"), dims.kv_width(), hidden)?,
                v: w.matrix(&name("attn_v"), dims.kv_width(), hidden)?,
            },
            Op::Attend { layer, qk_norm, rotates: config.architecture.rotates(layer) },
            Op::ProjectAdd { matrix: w.matrix(&name("attn_output"), hidden, dims.q_width())? },
            Op::GateUp {
                norm: w.vector(&name("ffn_norm"), hidden)?,
                gate: w.matrix(&name("ffn_gate"), ffn, hidden)?,
                up: w.matrix(&name("ffn_up"), ffn, hidden)?,
            },
            Op::ProjectAdd { matrix: w.matrix(&name("ffn_down"), hidden, ffn)? },
        ]);
    }
    let head = Head {
        norm: w.vector("output_norm", hidden)?,
        matrix: if config.tied { table } else { w.matrix("output", vocab, hidden)? },
    };

    let Collected { matrices, vectors, .. } = w;
    Ok(Graph { dims, norm_eps: config.norm_eps, rope: config.rope.clone(), matrices, vectors, ops, head })
}

/// The weights that the graph has asked for so far.
struct Collected<'a, W> {
    weights: &'a mut W,
    matrices: Vec<Matrix>,
    vectors: Vec<Vec<f32>>,
}

impl<W: Weights> Collected<'_, W> {
    fn matrix(&mut self, name: &str, rows: usize, cols: usize) -> Result<MatrixId> {
        self.matrices.push(self.weights.matrix(&format!("{name}.weight"), rows, cols)?);
        Ok(MatrixId(self.matrices.len() - 1))
    }

    fn vector(&mut self, name: &str, len: usize) -> Result<VectorId> {
        self.vectors.push(self.weights.vector(&format!("{name}.weight"), len)?);
        Ok(VectorId(self.vectors.len() - 1))
    }
}
