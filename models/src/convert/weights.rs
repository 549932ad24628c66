//! Safetensors weights under their GGUF names, quantized as they are read.
//!
//! A file is a `u64` length, a JSON table of that length, and the tensors' data.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::Path,
    sync::Arc,
};

use qwen_run_kernels::{Matrix, ReadAt, RopePairs, TensorType};
use rayon::prelude::*;
use safetensors::{Dtype, tensor::Metadata};

use super::Folder;
use crate::{
    Config, Error, Mix, Result,
    decoder::{self, Weights},
    error::{one_line, quoted},
    gguf::OpenFile,
};

const MAX_TABLE_BYTES: u64 = 16 << 20;

/// The rows that one thread quantizes at a time.
const TASK_ROWS: usize = 32;

/// GGUF's name for each weight, and that of transformers.
const NAMES: [(&str, &str); 14] = [
    ("token_embd", "model.embed_tokens"),
    ("output_norm", "model.norm"),
    ("output", "lm_head"),
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
];

struct ShardTensor {
    file: Arc<OpenFile>,
    dtype: Dtype,
    shape: Vec<usize>,
    offset: u64,
}

pub(super) struct Safetensors<'a> {
    folder: &'a Path,
    config: &'a Config,
    mix: Mix,
    tensors: BTreeMap<String, ShardTensor>,
    used: BTreeSet<String>,
}

impl<'a> Safetensors<'a> {
    pub fn open(folder: &'a Folder, config: &'a Config, mix: Mix) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for path in &folder.shards {
            let file = Arc::new(OpenFile::open(path)?);
            let (table, data) = read_table(&file)?;
            for (name, info) in table.tensors() {
                let offset = data + info.data_offsets.0 as u64;
                let stored = ShardTensor { file: file.clone(), dtype: info.dtype, shape: info.shape.clone(), offset };
                if tensors.insert(name.clone(), stored).is_some() {
                    return Err(Error::file(path, format!("another shard has the tensor {} too", quoted(&name))));
                }
            }
        }
        Ok(Self { folder: &folder.path, config, mix, tensors, used: BTreeSet::new() })
    }

    /// Fails unless the weights are just those that the decoder needs.
    pub fn check(&mut self) -> Result<()> {
        let graph = decoder::graph(self.config, self)?;
        graph.validate().map_err(|error| Error::file(self.folder, error.to_string()))?;
        // Some checkpoints also store what follows from their configuration: RoPE's frequencies, or a tied head.
        let derived = |name: &str| name.ends_with("rotary_emb.inv_freq") || name == "lm_head.weight";
        match self.tensors.keys().find(|name| !self.used.contains(*name) && !derived(name)) {
            Some(name) => Err(Error::file(self.folder, format!("its tensor {} is not supported", quoted(name)))),
            None => Ok(()),
        }
    }

    fn take(&mut self, gguf_name: &str, shape: &[usize], rows: usize, cols: usize) -> Result<Matrix> {
        let renamed = |part| NAMES.iter().find(|names| names.0 == part).map_or(part, |names| names.1);
        let name = gguf_name.split('.').map(renamed).collect::<Vec<_>>().join(".").replace("blk.", "model.layers.");
        let stored =
            self.tensors.get(&name).ok_or_else(|| Error::file(self.folder, format!("it has no tensor {name}")))?;
        let refuse = |fault| Err(Error::file(&stored.file.path, format!("tensor {name} is {fault}")));
        let kind = match stored.dtype {
            _ if stored.shape != shape => {
                return refuse(format!("{:?}, but config.json calls for {shape:?}", stored.shape));
            }
            Dtype::BF16 => TensorType::BF16,
            Dtype::F16 => TensorType::F16,
            Dtype::F32 => TensorType::F32,
            other => return refuse(format!("{other:?}; use weights in BF16, F16 or F32")),
        };
        let matrix = Matrix { kind, rows, cols, source: stored.file.clone(), offset: stored.offset };
        self.used.insert(name);
        Ok(matrix)
    }
}

impl Weights for Safetensors<'_> {
    fn matrix(&mut self, name: &str, rows: usize, cols: usize) -> Result<Matrix> {
        let original = self.take(name, &[rows, cols], rows, cols)?;
        let kind = self.mix.tensor_type(self.config, name, cols);
        let rotates = name.ends_with(".attn_q.weight") || name.ends_with(".attn_k.weight");
        let interleave =
            (rotates && self.config.rope.pairs == RopePairs::Adjacent).then_some(self.config.dims.head_dim);
        let source = Arc::new(QuantizingReader { name: name.into(), original, kind, interleave });
        Ok(Matrix { kind, rows, cols, source, offset: 0 })
    }

    fn vector(&mut self, name: &str, len: usize) -> Result<Vec<f32>> {
        Ok(self.take(name, &[len], 1, len)?.dequantize_rows(0..1)?)
    }
}

/// The table, and where the data begins.
fn read_table(file: &OpenFile) -> Result<(Metadata, u64)> {
    let damaged =
        |fault: &str| Error::file(&file.path, format!("{fault}; download it again (`git lfs pull` in a clone)"));
    let mut length = [0; 8];
    let length = file.read_at(0, &mut length).map(|()| u64::from_le_bytes(length)).ok();
    let length = length.filter(|&length| length <= MAX_TABLE_BYTES && 8 + length <= file.size);
    let length = length.ok_or_else(|| damaged("it is not a safetensors file"))?;
    let table: Metadata = serde_json::from_slice(&file.bytes(8, length as usize)?)
        .map_err(|error| damaged(&format!("its table is damaged: {}", one_line(&error.to_string()))))?;
    if table.data_len() as u64 > file.size - 8 - length {
        return Err(damaged("it is truncated"));
    }
    Ok((table, 8 + length))
}

/// A matrix in another type. It is read in whole rows.
struct QuantizingReader {
    name: String,
    original: Matrix,
    kind: TensorType,
    /// The width of heads whose two halves are to be interleaved: transformers rotates the halves against each other,
    /// and GGUF's `llama` adjacent pairs.
    interleave: Option<usize>,
}

impl QuantizingReader {
    fn rows(&self, first: usize, count: usize, out: &mut [u8]) -> qwen_run_kernels::Result<()> {
        let mut values = Vec::with_capacity(count * self.original.cols);
        for row in first..first + count {
            let row = self.interleave.map_or(row, |head| row - row % head + row % head / 2 + row % 2 * (head / 2));
            values.extend(self.original.dequantize_rows(row..row + 1)?);
        }
        if !values.iter().all(|value| value.abs() <= half::f16::MAX.to_f32()) {
            let fault = format!("{} has a value that is not a number or is past F16's range", self.name);
            return Err(io::Error::new(io::ErrorKind::InvalidData, fault).into());
        }
        Ok(Matrix::quantize(self.kind, count, self.original.cols, &values)?.source.read_at(0, out)?)
    }
}

impl ReadAt for QuantizingReader {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let row_bytes = self.original.cols / self.kind.block_size() * self.kind.type_size();
        assert!(offset.is_multiple_of(row_bytes as u64) && buffer.len().is_multiple_of(row_bytes), "whole rows");
        let first = (offset / row_bytes as u64) as usize;
        let tasks = buffer.par_chunks_mut(TASK_ROWS * row_bytes).enumerate();
        let done = tasks.try_for_each(|(task, out)| self.rows(first + task * TASK_ROWS, out.len() / row_bytes, out));
        done.map_err(|error| match error {
            qwen_run_kernels::Error::Read(error) => error,
            other => io::Error::other(other.to_string()),
        })
    }
}
