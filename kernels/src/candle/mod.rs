//! The back end on candle's tensors: short and plain, the oracle for the others.

mod attention;
mod delta_net;
mod feed_forward;
mod tower;

use std::{sync::Arc, time::Instant};

use candle_core::quantized::{QMatMul, QTensor, ggml_file::qtensor_from_ggml};
use candle_core::{D, DType, Module, Tensor};

use crate::tower::{Encoder, Tower};
use crate::{
    BLOCK_POSITIONS, Backend, BlockId, BlockKind, Device, DeviceInfo, DeviceKind, Error, FeedForward, Graph, HeadRows,
    Layer, Matrix, MatrixId, Mixer, Pick, Result, Segment, Selection, Stage, StateLayout, Step, TensorType, VectorId,
    Widths, memory,
};

/// A matrix, or one expert's rows of it: to look rows up in, and to multiply by.
type Sublayer = (Arc<QTensor>, QMatMul);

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

    /// Each matrix of a graph: as one part, or as a part for each expert.
    fn matrices(&self, graph: &Graph) -> Result<Vec<Vec<Sublayer>>> {
        let mut parts = vec![1; graph.matrices.len()];
        for experts in graph.layers.iter().filter_map(Layer::experts) {
            [experts.stacked.gate, experts.stacked.up, experts.stacked.down]
                .iter()
                .for_each(|id| parts[id.0] = experts.count);
        }
        let split = |(matrix, parts): (&Matrix, usize)| {
            let rows = matrix.rows / parts;
            (0..parts).map(|part| self.matrix(&matrix.select_rows(rows, move |row| part * rows + row))).collect()
        };
        graph.matrices.iter().zip(parts).map(split).collect()
    }

    fn vectors(&self, graph: &Graph) -> Result<Vec<Tensor>> {
        graph.vectors.iter().map(|vector| Ok(Tensor::new(vector.as_slice(), &self.0)?)).collect()
    }

    fn matrix(&self, matrix: &Matrix) -> Result<Sublayer> {
        let mut bytes = Vec::new();
        let kind = multiplied_as(matrix.kind);
        if kind == matrix.kind {
            matrix.read_rows(0..matrix.rows, &mut bytes)?;
        } else {
            for row in 0..matrix.rows {
                bytes.extend(kind.encode(&matrix.dequantize_rows(row..row + 1)?)?);
            }
        }
        let kind = kind.in_candle().expect("every type is multiplied as one of candle's");
        let tensor = qtensor_from_ggml(kind, &bytes, vec![matrix.rows, matrix.cols], &self.0)?;
        let tensor = Arc::new(tensor);
        Ok((tensor.clone(), QMatMul::from_arc(tensor)?))
    }
}

/// The type in which candle is given a matrix of `kind`.
fn multiplied_as(kind: TensorType) -> TensorType {
    match kind {
        // candle multiplies by these only as activations.
        TensorType::Q8_1 | TensorType::Q8K => TensorType::F32,
        _ if kind.in_candle().is_none() => TensorType::Q8_0,
        _ => kind,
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

    fn load(&self, graph: &Graph) -> Result<Box<dyn Stage>> {
        graph.validate()?;
        crate::threads::start_rayon()?;
        if !self.0.is_cuda() {
            let bytes = |matrix: &Matrix| Matrix { kind: multiplied_as(matrix.kind), ..matrix.clone() }.bytes();
            memory::require(&self.info().id, graph.matrices.iter().map(bytes).fold(0, u64::saturating_add))?;
        }
        Ok(Box::new(CandleBackend {
            device: self.0.clone(),
            matrices: self.matrices(graph)?,
            vectors: self.vectors(graph)?,
            graph: graph.clone(),
            blocks: Default::default(),
            residuals: Vec::new(),
            logits: Vec::new(),
        }))
    }

    fn load_tower(&self, tower: &Tower) -> Result<Box<dyn Encoder>> {
        crate::threads::start_rayon()?;
        Ok(Box::new(tower::CandleEncoder::load(tower, &self.0, &self.info().id)?))
    }

    fn has_kv(&self, kv: crate::KvType) -> bool {
        kv == crate::KvType::F16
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
    matrices: Vec<Vec<Sublayer>>,
    vectors: Vec<Tensor>,
    /// By kind, block and layer. The KV cache is f16 `[position, keys then values]`.
    blocks: [Vec<Vec<Tensor>>; 3],
    residuals: Vec<f32>,
    logits: Vec<f32>,
}

impl CandleBackend {
    fn project(&self, matrix: MatrixId, x: &Tensor) -> Result<Tensor> {
        self.project_part(matrix, 0, x)
    }

    fn project_part(&self, matrix: MatrixId, part: usize, x: &Tensor) -> Result<Tensor> {
        Ok(self.matrices[matrix.0][part].1.forward(&x.contiguous()?)?)
    }

    fn norm(&self, weights: VectorId, x: &Tensor) -> Result<Tensor> {
        let rms = (x.sqr()?.mean_keepdim(D::Minus1)? + f64::from(self.graph.norm_eps))?.sqrt()?;
        Ok(x.broadcast_div(&rms)?.broadcast_mul(&self.vectors[weights.0])?)
    }

    fn state(&self, kind: BlockKind, block: BlockId, layer: usize) -> &Tensor {
        &self.blocks[kind as usize][block.index()][layer]
    }
}

fn sigmoid(x: &Tensor) -> Result<Tensor> {
    Ok((x.neg()?.exp()? + 1.0)?.recip()?)
}

impl Backend for CandleBackend {
    fn widths(&self) -> Widths {
        Widths { prompt: 128, decode: 16, row_cost: 0.5 }
    }

    /// candle cannot tell a GPU's free memory, so the machine's stands in for it.
    fn free_memory(&self) -> Result<u64> {
        Ok(memory::available().unwrap_or(u64::MAX))
    }

    fn allocate_block(&mut self, kind: BlockKind, block: BlockId) -> Result<()> {
        let layout = StateLayout::new(&self.graph);
        memory::require(&Candle(self.device.clone()).info().id, layout.block_bytes(kind) as u64)?;
        let layers = (0..self.graph.layers.len()).map(|layer| {
            let bytes = layout.offset(kind, layer + 1) - layout.offset(kind, layer);
            match kind {
                BlockKind::Kv => {
                    Tensor::zeros((BLOCK_POSITIONS, bytes / 2 / BLOCK_POSITIONS), DType::F16, &self.device)
                }
                BlockKind::Snapshot | BlockKind::Input => Tensor::zeros(bytes / 4, DType::F32, &self.device),
            }
        });
        let blocks = &mut self.blocks[kind as usize];
        blocks.resize_with(blocks.len().max(block.index() + 1), Vec::new);
        blocks[block.index()] = layers.collect::<Result<_, _>>()?;
        Ok(())
    }

    fn free_block(&mut self, kind: BlockKind, block: BlockId) {
        self.blocks[kind as usize][block.index()].clear();
    }

    fn copy_block(&mut self, from: BlockId, to: BlockId) -> Result<()> {
        let cache = &mut self.blocks[BlockKind::Kv as usize];
        cache[to.index()] = cache[from.index()].iter().map(Tensor::copy).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn submit(&mut self, step: &Step) -> Result<()> {
        let layers = self.graph.layers.len();
        crate::inset::run_whole(self, step, layers)
    }

    fn select(&mut self, picks: &[Pick<'_>], _: HeadRows) -> Result<Vec<Selection>> {
        let vocab = self.graph.vocab;
        Ok(picks.iter().map(|pick| pick.select(&self.logits[pick.output * vocab..][..vocab])).collect())
    }

    fn logits(&mut self) -> Result<&[f32]> {
        Ok(&self.logits)
    }

    fn residuals(&mut self) -> Result<Vec<f32>> {
        Ok(self.residuals.clone())
    }

    fn wait(&mut self) -> Result<()> {
        Ok(self.device.synchronize()?)
    }
}

impl Stage for CandleBackend {
    fn run(&mut self, step: &Step, segment: &Segment, given: &[f32]) -> Result<()> {
        let tokens = Tensor::from_iter(step.tokens().iter().map(|token| token.0), &self.device)?;
        let mut hidden = match given {
            [] => self.matrices[self.graph.embedding.0][0].0.embedding(&tokens)?,
            given => Tensor::from_slice(given, (step.tokens().len(), self.graph.hidden), &self.device)?,
        };
        for index in segment.layers.clone() {
            let Layer { mixer, ffn } = &self.graph.layers[index];
            match mixer {
                Some(Mixer::Attention(it)) => hidden = (self.attention(step, index, it, &hidden)? + hidden)?,
                Some(Mixer::DeltaNet(it)) => hidden = (self.delta_net(step, index, it, &hidden)? + hidden)?,
                None => {}
            }
            match ffn {
                Some(FeedForward::Dense(it)) => hidden = (self.dense(it, &hidden)? + hidden)?,
                Some(FeedForward::Experts(it)) => hidden = (self.experts(it, &hidden)? + hidden)?,
                None => {}
            }
        }
        if segment.hands_on {
            self.residuals = hidden.flatten_all()?.to_vec1()?;
        } else if !step.outputs().is_empty() {
            let outputs = Tensor::from_iter(step.outputs().iter().map(|&row| row as u32), &self.device)?;
            let hidden = hidden.index_select(&outputs, 0)?;
            self.residuals = hidden.flatten_all()?.to_vec1()?;
            let x = self.norm(self.graph.head.norm, &hidden)?;
            self.logits = self.project(self.graph.head.matrix, &x)?.flatten_all()?.to_vec1()?;
        }
        Ok(())
    }

    fn hand_on(&mut self, rows: &mut [f32]) -> Result<()> {
        rows.copy_from_slice(&self.residuals);
        Ok(())
    }

    fn replace_weights(&mut self, graph: &Graph) -> Result<()> {
        let candle = Candle(self.device.clone());
        (self.matrices, self.vectors) = (candle.matrices(graph)?, candle.vectors(graph)?);
        Ok(())
    }
}
