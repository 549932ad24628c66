//! The back end on candle's tensors: short and plain, the oracle for the others.

use std::{sync::Arc, time::Instant};

use candle_core::quantized::{QMatMul, QTensor, ggml_file::qtensor_from_ggml};
use candle_core::{D, DType, Module, Tensor};

use crate::{
    Attention, BLOCK_POSITIONS, Backend, BlockId, Candidate, Dense, Device, DeviceInfo, DeviceKind, Error, FeedForward,
    Graph, HeadRows, Layer, Matrix, MatrixId, Mixer, Pick, Result, RopePairs, Run, StateLayout, Step, TensorType,
    VectorId, Widths, memory,
};

/// One of candle's devices.
#[derive(Clone, Debug)]
pub struct Candle(candle_core::Device);

impl Candle {
    /// candle's CPU routines.
    pub fn cpu() -> Self {
        Self(candle_core::Device::Cpu)
    }

    /// candle's CUDA routines, with the feature `candle-cuda`.
    pub fn cuda() -> Result<Self> {
        Self::open(candle_core::Device::new_cuda(0), "candle:cuda", "candle-cuda")
    }

    /// candle's Metal routines, with the feature `metal`.
    pub fn metal() -> Result<Self> {
        Self::open(candle_core::Device::new_metal(0), "candle:metal", "metal")
    }

    fn open(device: candle_core::Result<candle_core::Device>, id: &str, feature: &str) -> Result<Self> {
        device.map(Self).map_err(|error| {
            Error::Unavailable(format!("{id} needs its hardware and a build with --features {feature}: {error}"))
        })
    }

    fn matrix(&self, matrix: &Matrix) -> Result<(Arc<QTensor>, QMatMul)> {
        let shape = (matrix.rows, matrix.cols);
        let tensor = match matrix.kind {
            // candle multiplies by these only as activations.
            TensorType::Q8_1 | TensorType::Q8K => {
                let values = Tensor::from_vec(matrix.dequantize_rows(0..matrix.rows)?, shape, &self.0)?;
                QTensor::quantize(&values, TensorType::F32)?
            }
            kind => {
                let mut bytes = Vec::new();
                matrix.read_rows(0..matrix.rows, &mut bytes)?;
                qtensor_from_ggml(kind, &bytes, vec![shape.0, shape.1], &self.0)?
            }
        };
        let tensor = Arc::new(tensor);
        Ok((tensor.clone(), QMatMul::from_arc(tensor)?))
    }
}

impl Device for Candle {
    fn info(&self) -> DeviceInfo {
        let (id, kind) = match &self.0 {
            candle_core::Device::Cpu => ("candle:cpu", DeviceKind::Cpu),
            candle_core::Device::Cuda(_) => ("candle:cuda", DeviceKind::Discrete),
            candle_core::Device::Metal(_) => ("candle:metal", DeviceKind::Integrated),
        };
        DeviceInfo { id: id.into(), name: "candle's routines".into(), kind, memory: memory::total() }
    }

    fn load(&self, graph: &Graph) -> Result<Box<dyn Backend>> {
        graph.validate()?;
        crate::threads::start_rayon()?;
        if !self.0.is_cuda() {
            memory::require(&self.info().id, graph.weight_bytes())?;
        }
        let vectors = graph.vectors.iter().map(|vector| Tensor::new(vector.as_slice(), &self.0));
        Ok(Box::new(CandleBackend {
            device: self.0.clone(),
            matrices: graph.matrices.iter().map(|matrix| self.matrix(matrix)).collect::<Result<_>>()?,
            vectors: vectors.collect::<Result<_, _>>()?,
            graph: graph.clone(),
            cache: Vec::new(),
            logits: Vec::new(),
        }))
    }

    fn bandwidth(&self) -> Result<f64> {
        let buffer = Tensor::ones((1 << 12, 1 << 15), DType::F32, &self.0)?;
        let mut best = f64::INFINITY;
        for _ in 0..3 {
            let start = Instant::now();
            buffer.sum(1)?.sum_all()?.to_scalar::<f32>()?;
            best = best.min(start.elapsed().as_secs_f64());
        }
        Ok((buffer.elem_count() * size_of::<f32>()) as f64 / best)
    }
}

struct CandleBackend {
    device: candle_core::Device,
    graph: Graph,
    matrices: Vec<(Arc<QTensor>, QMatMul)>,
    vectors: Vec<Tensor>,
    /// By block and layer: f16 `[position, keys then values]`.
    cache: Vec<Vec<Tensor>>,
    logits: Vec<f32>,
}

impl CandleBackend {
    fn project(&self, matrix: MatrixId, x: &Tensor) -> Result<Tensor> {
        Ok(self.matrices[matrix.0].1.forward(&x.contiguous()?)?)
    }

    fn norm(&self, weights: VectorId, x: &Tensor) -> Result<Tensor> {
        let rms = (x.sqr()?.mean_keepdim(D::Minus1)? + f64::from(self.graph.norm_eps))?.sqrt()?;
        Ok(x.broadcast_div(&rms)?.broadcast_mul(&self.vectors[weights.0])?)
    }

    /// Rotates `[row, head, value]` for the positions of `run`.
    fn rotate(&self, run: &Run, x: &Tensor) -> Result<Tensor> {
        let (rows, heads, width) = x.dims3()?;
        let rope = &self.graph.rope;
        let turns: Vec<f32> = (run.start..run.end()).flat_map(|position| rope.rotation(position)).flatten().collect();
        let turns = Tensor::from_vec(turns, (rows, 1, width / 2, 2), &self.device)?;
        let (cos, sin) = (turns.get_on_dim(3, 0)?, turns.get_on_dim(3, 1)?);
        let (axis, pairs) = match rope.pairs {
            RopePairs::Halves => (2, x.reshape((rows, heads, 2, width / 2))?),
            RopePairs::Adjacent => (3, x.reshape((rows, heads, width / 2, 2))?),
        };
        let (a, b) = (pairs.get_on_dim(axis, 0)?, pairs.get_on_dim(axis, 1)?);
        let first = (a.broadcast_mul(&cos)? - b.broadcast_mul(&sin)?)?;
        let second = (a.broadcast_mul(&sin)? + b.broadcast_mul(&cos)?)?;
        Ok(Tensor::stack(&[first, second], axis)?.reshape((rows, heads, width))?)
    }

    fn attention(&self, step: &Step, layer: usize, attention: &Attention, hidden: &Tensor) -> Result<Tensor> {
        let (&Attention { norm, q, k, v, output, .. }, runs) = (attention, step.runs().iter());
        let x = self.norm(norm, hidden)?;
        let qkv = Tensor::cat(&[self.project(q, &x)?, self.project(k, &x)?, self.project(v, &x)?], 1)?;
        let runs = runs.map(|run| self.attend(step, run, layer, attention, &qkv)).collect::<Result<Vec<_>>>()?;
        self.project(output, &Tensor::cat(&runs, 0)?)
    }

    fn dense(&self, &Dense { norm, gate, up, down, .. }: &Dense, hidden: &Tensor) -> Result<Tensor> {
        let x = self.norm(norm, hidden)?;
        self.project(down, &(self.project(gate, &x)?.silu()? * self.project(up, &x)?)?)
    }

    fn attend(&self, step: &Step, run: &Run, layer: usize, attention: &Attention, qkv: &Tensor) -> Result<Tensor> {
        let &Attention { heads, qk_norm, rotates, .. } = attention;
        let (rows, end, kv_width) = (run.rows.len(), run.end(), heads.kv_width());
        let qkv = qkv.narrow(0, run.rows.start, rows)?;
        let mut q = qkv.narrow(1, 0, heads.q_width())?.reshape((rows, heads.queries, heads.width))?;
        let mut k = qkv.narrow(1, heads.q_width(), kv_width)?.reshape((rows, heads.kv, heads.width))?;
        let v = qkv.narrow(1, heads.q_width() + kv_width, kv_width)?;
        if let Some(norms) = qk_norm {
            (q, k) = (self.norm(norms.q, &q)?, self.norm(norms.k, &k)?);
        }
        if rotates {
            (q, k) = (self.rotate(run, &q)?, self.rotate(run, &k)?);
        }

        let entries = Tensor::cat(&[k.flatten_from(1)?, v], 1)?.to_dtype(DType::F16)?.contiguous()?;
        for row in 0..rows {
            let (block, slot) = step.slot(run, run.start + row);
            self.cache[block.index()][layer].slice_set(&entries.narrow(0, row, 1)?, 0, slot)?;
        }
        let blocks: Vec<_> = step.table(run).iter().map(|block| &self.cache[block.index()][layer]).collect();
        let past = Tensor::cat(&blocks, 0)?.narrow(0, 0, end)?.to_dtype(DType::F32)?;
        let past = past.reshape((end, 2, heads.kv, heads.width))?.permute((1, 2, 0, 3))?.contiguous()?;

        // The query heads of one KV head lie together: `[kv_head, (its query head, row), value]`.
        let q = q.transpose(0, 1)?.reshape((heads.kv, (), heads.width))?.contiguous()?;
        let scores = (q.matmul(&past.get(0)?.t()?)? / (heads.width as f64).sqrt())?;
        let future = |i: usize| if i % end > run.start + i / end { f32::NEG_INFINITY } else { 0.0 };
        let causal = Tensor::from_iter((0..rows * end).map(future), &self.device)?.reshape((rows, end))?;
        let scores = scores.reshape((heads.queries, rows, end))?.broadcast_add(&causal)?;
        let weights = scores.broadcast_sub(&scores.max_keepdim(2)?)?.exp()?;
        let weights = weights.broadcast_div(&weights.sum_keepdim(2)?)?.reshape((heads.kv, (), end))?;
        let mixed = weights.matmul(&past.get(1)?)?.reshape((heads.queries, rows, heads.width))?;
        Ok(mixed.transpose(0, 1)?.reshape((rows, heads.q_width()))?)
    }
}

impl Backend for CandleBackend {
    fn widths(&self) -> Widths {
        Widths { prompt: 128, decode: 16, row_cost: 0.5 }
    }

    /// candle cannot tell a GPU's free memory, so the machine's stands in for it.
    fn free_memory(&self) -> Result<u64> {
        Ok(memory::available().unwrap_or(u64::MAX))
    }

    fn allocate_block(&mut self, block: BlockId) -> Result<()> {
        memory::require(&Candle(self.device.clone()).info().id, StateLayout::new(&self.graph).block_bytes() as u64)?;
        let widths = self.graph.layers.iter().map(|layer| layer.attention().map_or(0, |it| it.heads.kv_width()));
        let layers = widths.map(|width| Tensor::zeros((BLOCK_POSITIONS, 2 * width), DType::F16, &self.device));
        self.cache.resize_with(self.cache.len().max(block.index() + 1), Vec::new);
        self.cache[block.index()] = layers.collect::<Result<_, _>>()?;
        Ok(())
    }

    fn free_block(&mut self, block: BlockId) {
        self.cache[block.index()].clear();
    }

    fn copy_block(&mut self, from: BlockId, to: BlockId) -> Result<()> {
        self.cache[to.index()] = self.cache[from.index()].iter().map(Tensor::copy).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn submit(&mut self, step: &Step) -> Result<()> {
        let tokens = Tensor::from_iter(step.tokens().iter().map(|token| token.0), &self.device)?;
        let mut hidden = self.matrices[self.graph.embedding.0].0.embedding(&tokens)?;
        for (index, Layer { mixer, ffn }) in self.graph.layers.iter().enumerate() {
            match mixer {
                Some(Mixer::Attention(it)) => hidden = (self.attention(step, index, it, &hidden)? + hidden)?,
                None => {}
            }
            match ffn {
                Some(FeedForward::Dense(it)) => hidden = (self.dense(it, &hidden)? + hidden)?,
                None => {}
            }
        }
        if !step.outputs().is_empty() {
            let outputs = Tensor::from_iter(step.outputs().iter().map(|&row| row as u32), &self.device)?;
            let x = self.norm(self.graph.head.norm, &hidden.index_select(&outputs, 0)?)?;
            self.logits = self.project(self.graph.head.matrix, &x)?.flatten_all()?.to_vec1()?;
        }
        Ok(())
    }

    fn select(&mut self, picks: &[Pick<'_>], _: HeadRows) -> Result<Vec<Vec<Candidate>>> {
        let vocab = self.graph.vocab;
        Ok(picks.iter().map(|pick| pick.apply(&self.logits[pick.output * vocab..][..vocab])).collect())
    }

    fn logits(&mut self) -> Result<&[f32]> {
        Ok(&self.logits)
    }

    fn wait(&mut self) -> Result<()> {
        Ok(self.device.synchronize()?)
    }
}
