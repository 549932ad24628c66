//! From a store of weights to a graph: what every family has in common.

use qwen_run_kernels::{
    Attention, CONVOLUTION_TAPS, DeltaHeads, DeltaNet, Dense, Experts, FeedForward, Graph, Heads, Matrix, MatrixId,
    OutputHead, QkNorm, SharedExpert, TensorType, VectorId,
};

use crate::{Config, Dims, ExpertDims, Purpose, Result};

/// A store of weights under their GGUF names, such as `blk.0.attn_q.weight`.
pub trait Weights {
    /// The matrix `name`, which must have the given size.
    fn matrix(&mut self, name: &str, rows: usize, cols: usize) -> Result<Matrix>;

    /// The vector `name`, which must have the given length.
    fn vector(&mut self, name: &str, len: usize) -> Result<Vec<f32>>;

    /// The tensor `name` of `count` matrices of the given size, as one with each below the one before.
    fn stack(&mut self, name: &str, count: usize, rows: usize, cols: usize) -> Result<Matrix> {
        self.matrix(name, count * rows, cols)
    }

    /// Whether it has `name`, which some files have in place of the usual tensors.
    fn has_variant(&self, _name: &str) -> bool {
        false
    }
}

/// Whether two shapes differ only in dimensions of size 1, which some writers drop.
pub(crate) fn same_shape(a: &[usize], b: &[usize]) -> bool {
    a.iter().filter(|&&size| size != 1).eq(b.iter().filter(|&&size| size != 1))
}

/// Matrix `part` of two, whose pieces of `rows` rows take turns in `both`.
pub(crate) fn alternate_rows(both: &Matrix, rows: usize, part: usize) -> Matrix {
    both.select_rows(both.rows / 2, move |row| (row / rows * 2 + part) * rows + row % rows)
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
        matrix: match config {
            // So every back end gives embeddings as it gives logits.
            Config { purpose: Purpose::Embedding, .. } => builder.add_matrix(Matrix::identity(hidden)),
            Config { purpose: Purpose::Ranking, .. } => builder.matrix("cls.output", 2, hidden)?,
            Config { tied: true, .. } => embedding,
            _ => builder.matrix("output", vocab, hidden)?,
        },
    };
    let vocab = builder.matrices[head.matrix.0].rows;
    let (LayerBuilder { matrices, vectors, .. }, rope) = (builder, config.rope.clone());
    Ok(Graph {
        hidden,
        vocab,
        norm_eps: config.norm_eps,
        rope,
        matrices,
        vectors,
        embedding,
        layers,
        head,
        kv: Default::default(),
    })
}

/// The layer after a decoder's last, which guesses the token after the next. Its graphs take
/// [given rows](qwen_run_kernels::Runner::submit_given).
#[derive(Clone, Debug)]
pub struct PredictionLayer {
    /// The table of the tokens that it reads.
    pub embedding: Matrix,
    /// The decoder's last norm.
    pub decoder_norm: Vec<f32>,
    /// A row is a token's embedding and then the normalized residual stream before that token, each scaled to a mean
    /// square of 1. Its "logits" are a row for `layer`.
    pub join: Graph,
    /// One layer of attention, and the head.
    pub layer: Graph,
}

/// The prediction layer of the decoder `graph`, if its weights have one.
pub fn prediction_layer(config: &Config, graph: &Graph, weights: &mut impl Weights) -> Result<Option<PredictionLayer>> {
    let (dims @ Dims { hidden, vocab, .. }, index) = (Dims { delta_net: None, ..config.dims }, config.dims.layers);
    let prefix = format!("blk.{index}.");
    let mut builder = LayerBuilder { dims, index, prefix, weights, matrices: Vec::new(), vectors: Vec::new() };
    if !builder.weights.has_variant(&builder.name("nextn.eh_proj")) {
        return Ok(None);
    }
    let mut own_or = |name, shared: MatrixId| match builder.weights.has_variant(&builder.name(name)) {
        true => builder.weights.matrix(&builder.name(name), vocab, hidden),
        false => Ok(graph[shared].clone()),
    };
    let embedding = own_or("nextn.embed_tokens", graph.embedding)?;
    let output = own_or("nextn.shared_head_head", graph.head.matrix)?;
    let projection = builder.weights.matrix(&builder.name("nextn.eh_proj"), hidden, 2 * hidden)?;
    let norms = ["nextn.enorm", "nextn.hnorm"].map(|name| builder.weights.vector(&builder.name(name), hidden));
    let norms = norms.into_iter().collect::<Result<Vec<_>>>()?.concat();
    let layers = vec![(config.family.layer)(&mut builder)?];
    let head =
        OutputHead { norm: builder.vector("nextn.shared_head_norm", hidden)?, matrix: builder.add_matrix(output) };

    // No token is embedded, so each graph's head stands in for its table.
    let LayerBuilder { matrices, vectors, .. } = builder;
    let layer = Graph { matrices, vectors, layers, embedding: head.matrix, head, rope: graph.rope.clone(), ..*graph };
    let join = Graph {
        hidden: 2 * hidden,
        vocab: hidden,
        matrices: vec![projection],
        vectors: vec![norms],
        embedding: MatrixId(0),
        layers: Vec::new(),
        head: OutputHead { norm: VectorId(0), matrix: MatrixId(0) },
        rope: graph.rope.clone(),
        ..*graph
    };
    Ok(Some(PredictionLayer { embedding, decoder_norm: graph[graph.head.norm].into(), join, layer }))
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
    /// The full name of the layer's weight `name`, such as `attn_q`.
    fn name(&self, name: &str) -> String {
        format!("{}{name}.weight", self.prefix)
    }

    fn add_matrix(&mut self, matrix: Matrix) -> MatrixId {
        self.matrices.push(matrix);
        MatrixId(self.matrices.len() - 1)
    }

    fn add_vector(&mut self, values: Vec<f32>) -> VectorId {
        self.vectors.push(values);
        VectorId(self.vectors.len() - 1)
    }

    fn matrix(&mut self, name: &str, rows: usize, cols: usize) -> Result<MatrixId> {
        self.weights.matrix(&self.name(name), rows, cols).map(|matrix| self.add_matrix(matrix))
    }

    fn vector(&mut self, name: &str, len: usize) -> Result<VectorId> {
        self.weights.vector(&self.name(name), len).map(|values| self.add_vector(values))
    }

    /// Projections of the residual stream with these names and rows, which a file may have as the one tensor `fused`.
    fn projections<const N: usize>(&mut self, fused: &str, parts: [(&str, usize); N]) -> Result<[Matrix; N]> {
        let (fused, hidden) = (self.name(fused), self.dims.hidden);
        let rows = parts.iter().map(|part| part.1).sum();
        let whole = self.weights.has_variant(&fused).then(|| self.weights.matrix(&fused, rows, hidden)).transpose()?;
        let (mut matrices, mut first) = (Vec::new(), 0);
        for (name, rows) in parts {
            matrices.push(match &whole {
                Some(whole) => whole.select_rows(rows, move |row| first + row),
                None => self.weights.matrix(&self.name(name), rows, hidden)?,
            });
            first += rows;
        }
        Ok(matrices.try_into().expect("there is one for each part"))
    }

    /// Two matrices whose pieces of `rows` rows take turns in `both`.
    fn alternating(&mut self, both: &Matrix, rows: usize) -> [MatrixId; 2] {
        [0, 1].map(|part| self.add_matrix(alternate_rows(both, rows, part)))
    }

    /// The norms of each query head and each key head.
    pub fn qk_norm(&mut self) -> Result<Option<QkNorm>> {
        let width = self.dims.head_dim;
        Ok(Some(QkNorm { q: self.vector("attn_q_norm", width)?, k: self.vector("attn_k_norm", width)? }))
    }

    /// Attention as Llama has it, from the usual tensors.
    pub fn attention(&mut self) -> Result<Attention> {
        self.attention_with(false)
    }

    /// The same, where the rows of each query head are followed by those of its gate.
    pub fn gated_attention(&mut self) -> Result<Attention> {
        self.attention_with(true)
    }

    fn attention_with(&mut self, is_gated: bool) -> Result<Attention> {
        let Dims { hidden, heads, kv_heads, head_dim, .. } = self.dims;
        let heads = Heads { queries: heads, kv: kv_heads, width: head_dim };
        let (q_rows, kv_rows) = (heads.q_width() * if is_gated { 2 } else { 1 }, heads.kv_width());
        let norm = self.vector("attn_norm", hidden)?;
        let [q, k, v] = self.projections("attn_qkv", [("attn_q", q_rows), ("attn_k", kv_rows), ("attn_v", kv_rows)])?;
        let (q, gate) = match is_gated.then(|| self.alternating(&q, head_dim)) {
            Some([q, gate]) => (q, Some(gate)),
            None => (self.add_matrix(q), None),
        };
        let ([k, v], output) =
            ([k, v].map(|it| self.add_matrix(it)), self.matrix("attn_output", hidden, heads.q_width())?);
        Ok(Attention { heads, norm, q, k, v, gate, output, qk_norm: None, rotates: true })
    }

    /// A gated delta net, from the usual tensors.
    pub fn delta_net(&mut self, heads: DeltaHeads) -> Result<DeltaNet> {
        let (hidden, channels) = (self.dims.hidden, heads.channels());
        let norm = self.vector("attn_norm", hidden)?;
        let wide = self.projections("attn_qkv_gate", [("attn_qkv", channels), ("attn_gate", heads.v_width())])?;
        let narrow = self.projections("ssm_beta_alpha", [("ssm_beta", heads.values), ("ssm_alpha", heads.values)])?;
        let [[qkv, gate], [beta, alpha]] = [wide, narrow].map(|pair| pair.map(|matrix| self.add_matrix(matrix)));

        let by_channel =
            self.weights.matrix(&self.name("ssm_conv1d"), channels, CONVOLUTION_TAPS)?.dequantize_rows(0..channels)?;
        let by_tap = (0..CONVOLUTION_TAPS).flat_map(|tap| by_channel[tap..].iter().step_by(CONVOLUTION_TAPS).copied());
        let convolution = self.add_vector(by_tap.collect());
        // Ollama writes the bias without its suffix.
        let bias = if self.weights.has_variant(&format!("{}ssm_dt", self.prefix)) { "ssm_dt" } else { "ssm_dt.bias" };
        let mut of_heads = |name| {
            let values = self.weights.vector(&format!("{}{name}", self.prefix), heads.values);
            values.map(|values| self.add_vector(values))
        };
        let (decay, alpha_bias) = (of_heads("ssm_a")?, of_heads(bias)?);
        let (head_norm, output) =
            (self.vector("ssm_norm", heads.width)?, self.matrix("ssm_out", hidden, heads.v_width())?);
        Ok(DeltaNet { heads, norm, qkv, gate, beta, alpha, convolution, decay, alpha_bias, head_norm, output })
    }

    /// The experts or else the dense network, from the usual tensors and the norm named `norm`.
    pub fn feed_forward(&mut self, norm: &str) -> Result<FeedForward> {
        let norm = self.vector(norm, self.dims.hidden)?;
        match self.dims.experts {
            Some(experts) => self.experts(norm, experts).map(FeedForward::Experts),
            None => self.dense(norm, self.dims.ffn, "").map(FeedForward::Dense),
        }
    }

    fn dense(&mut self, norm: VectorId, width: usize, suffix: &str) -> Result<Dense> {
        let hidden = self.dims.hidden;
        Ok(Dense {
            width,
            norm,
            gate: self.matrix(&format!("ffn_gate{suffix}"), width, hidden)?,
            up: self.matrix(&format!("ffn_up{suffix}"), width, hidden)?,
            down: self.matrix(&format!("ffn_down{suffix}"), hidden, width)?,
        })
    }

    fn experts(&mut self, norm: VectorId, ExpertDims { count, used, shared }: ExpertDims) -> Result<Experts> {
        let (Dims { hidden, ffn: width, .. }, fused) = (self.dims, self.name("ffn_gate_up_exps"));
        let router = self.matrix("ffn_gate_inp", count, hidden)?;
        let stack = |this: &mut Self, name, rows, cols| {
            this.weights.stack(&this.name(name), count, rows, cols).map(|matrix| this.add_matrix(matrix))
        };
        let [gate, up] = if self.weights.has_variant(&fused) {
            let both = self.weights.stack(&fused, count, 2 * width, hidden)?;
            self.alternating(&both, width)
        } else {
            [stack(self, "ffn_gate_exps", width, hidden)?, stack(self, "ffn_up_exps", width, hidden)?]
        };
        let stacked = Dense { width, norm, gate, up, down: stack(self, "ffn_down_exps", hidden, width)? };
        let shared = shared.map(|width| self.shared_expert(norm, width)).transpose()?;
        Ok(Experts { count, used, router, stacked, shared })
    }

    fn shared_expert(&mut self, norm: VectorId, width: usize) -> Result<SharedExpert> {
        let network = self.dense(norm, width, "_shexp")?;
        let row = self.weights.vector(&self.name("ffn_gate_inp_shexp"), self.dims.hidden)?;
        Ok(SharedExpert { network, weight: self.add_matrix(Matrix::quantize(TensorType::F32, 1, row.len(), &row)?) })
    }
}
