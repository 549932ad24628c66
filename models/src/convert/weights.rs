//! Safetensors weights under their GGUF names, quantized as they are read.
//!
//! A file is a `u64` length, a JSON table of that length, and the tensors' data.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use qwen_run_kernels::{Matrix, ReadAt, TensorType};
use safetensors::{Dtype, tensor::Metadata};

use super::{Folder, names, quantize::QuantizingReader, transposed::transposed};
use crate::{
    Config, Error, Mix, Result,
    decoder::{self, Weights, same_shape},
    error::{one_line, quoted},
    gguf::{OpenFile, Tensor},
};

const MAX_TABLE_BYTES: u64 = 16 << 20;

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

/// Whether the tensor with this name in transformers belongs to a vision tower.
fn is_for_images(name: &str) -> bool {
    ["model.visual.", "visual.", "model.vision_model.", "model.connector."].iter().any(|it| name.starts_with(it))
}

impl ShardTensor {
    fn checked(&self, name: &str) -> Result<Tensor> {
        let kind = match self.dtype {
            Dtype::BF16 => TensorType::BF16,
            Dtype::F16 => TensorType::F16,
            Dtype::F32 => TensorType::F32,
            other => {
                let fault = format!("tensor {} is {other:?}; use weights in BF16, F16 or F32", one_line(name));
                return Err(Error::file(&self.file.path, fault));
            }
        };
        let bytes = (self.shape.iter().product::<usize>() * kind.type_size()) as u64;
        Ok(Tensor { kind, shape: self.shape.clone(), file: self.file.clone(), offset: self.offset, bytes })
    }
}

impl Folder {
    fn tensors(&self) -> Result<BTreeMap<String, ShardTensor>> {
        let mut tensors = BTreeMap::new();
        for path in &self.shards {
            let file = Arc::new(OpenFile::open(path)?);
            let (table, data) = read_table(&file)?;
            for (name, info) in table.tensors() {
                // A checkpoint of the decoder alone, or of one beside a vision model, has other prefixes.
                let is_bare = ["embed_tokens.", "layers.", "norm."].iter().any(|start| name.starts_with(start));
                let name = if is_bare { format!("model.{name}") } else { name };
                let name = name.replace("model.language_model.", "model.").replace("model.text_model.", "model.");
                let offset = data + info.data_offsets.0 as u64;
                let stored = ShardTensor { file: file.clone(), dtype: info.dtype, shape: info.shape.clone(), offset };
                if tensors.insert(name.clone(), stored).is_some() {
                    return Err(Error::file(path, format!("another shard has the tensor {} too", quoted(&name))));
                }
            }
        }
        Ok(tensors)
    }

    /// The tensors of its vision tower, which no conversion has.
    pub fn tower_tensors(&self) -> Result<BTreeMap<String, Tensor>> {
        let own = self.tensors()?.into_iter().filter(|(name, _)| is_for_images(name));
        own.map(|(name, stored)| stored.checked(&name).map(|tensor| (name, tensor))).collect()
    }
}

impl<'a> Safetensors<'a> {
    pub fn open(folder: &'a Folder, config: &'a Config, mix: Mix) -> Result<Self> {
        Ok(Self { folder: &folder.path, config, mix, tensors: folder.tensors()?, used: BTreeSet::new() })
    }

    /// Fails unless the weights are just those that the decoder needs.
    pub fn check(&mut self) -> Result<()> {
        let graph = decoder::graph(self.config, self)?;
        graph.validate().map_err(|error| Error::file(self.folder, error.to_string()))?;
        // Some checkpoints also store what follows from their configuration: RoPE's frequencies, or a tied head.
        let derived = |name: &str| name.ends_with("rotary_emb.inv_freq") || name == "lm_head.weight";
        let spare = |name: &str| is_for_images(name) || self.config.family.has_delta_net && name.starts_with("mtp.");
        match self.tensors.keys().find(|name| !self.used.contains(*name) && !derived(name) && !spare(name)) {
            Some(name) => Err(Error::file(self.folder, format!("its tensor {} is not supported", quoted(name)))),
            None => Ok(()),
        }
    }

    /// The tensor with this name in transformers.
    fn take(&mut self, name: String, shape: &[usize]) -> Result<Matrix> {
        let (rows, cols) = (shape[..shape.len() - 1].iter().product(), shape[shape.len() - 1]);
        let stored =
            self.tensors.get(&name).ok_or_else(|| Error::file(self.folder, format!("it has no tensor {name}")))?;
        if !same_shape(&stored.shape, shape) {
            let fault = format!("tensor {name} is {:?}, but config.json calls for {shape:?}", stored.shape);
            return Err(Error::file(&stored.file.path, fault));
        }
        let matrix = Matrix {
            kind: stored.checked(&name)?.kind,
            rows,
            cols,
            source: stored.file.clone(),
            offset: stored.offset,
        };
        self.used.insert(name);
        Ok(matrix)
    }

    /// The matrices of all experts in one tensor. Qwen3-VL stores each with its rows and columns exchanged.
    fn take_stacked(&mut self, name: String, [count, rows, cols]: [usize; 3]) -> Result<Matrix> {
        match self.tensors.get(&name).is_some_and(|it| rows != cols && it.shape == [count, cols, rows]) {
            true => self.take(name, &[count, cols, rows]).map(|all| transposed(all, cols)),
            false => self.take(name, &[count, rows, cols]),
        }
    }

    /// The matrix `name`, which is `parts` below each other.
    fn quantized(&self, name: &str, parts: Vec<Matrix>) -> Matrix {
        let (rows, cols) = (parts.len() * parts[0].rows, parts[0].cols);
        let (kind, columns) =
            (self.mix.tensor_type(self.config, name, cols), names::column_order(self.config, name, cols));
        Matrix {
            kind,
            rows,
            cols,
            source: Arc::new(QuantizingReader { name: name.into(), parts, kind, columns }),
            offset: 0,
        }
    }
}

impl Weights for Safetensors<'_> {
    fn matrix(&mut self, name: &str, rows: usize, cols: usize) -> Result<Matrix> {
        let mut original = self.take(names::original(name), &[rows, cols])?;
        if let Some(order) = names::row_order(self.config, name, rows) {
            original = original.select_rows(rows, move |row| order[row]);
        }
        Ok(self.quantized(name, vec![original]))
    }

    fn vector(&mut self, name: &str, len: usize) -> Result<Vec<f32>> {
        let mut values = self.take(names::original(name), &[len])?.dequantize_rows(0..1)?;
        if let Some(order) = names::row_order(self.config, name, len) {
            values = order.into_iter().map(|index| values[index]).collect();
        }
        // The Qwen3.5 line stores most norms as their difference from 1.
        let is_centered =
            |role: &str| self.config.family.has_delta_net && role.ends_with("_norm") && role != "ssm_norm";
        match names::role(name) {
            "ssm_a" => values.iter_mut().for_each(|value| *value = -value.exp()),
            role if is_centered(role) => values.iter_mut().for_each(|value| *value += 1.0),
            _ => {}
        }
        Ok(values)
    }

    /// A checkpoint has tensors for each expert, or else one for all of them, with `gate` and `up` joined.
    fn stack(&mut self, name: &str, count: usize, rows: usize, cols: usize) -> Result<Matrix> {
        let role = names::role(name);
        let experts = names::original(&name.replace(&format!("{role}.weight"), "mlp.experts"));
        let (part, joined) =
            (role.trim_start_matches("ffn_").trim_end_matches("_exps"), format!("{experts}.gate_up_proj"));
        let parts = match part {
            _ if !self.tensors.contains_key(&joined) => {
                let each =
                    (0..count).map(|expert| self.take(format!("{experts}.{expert}.{part}_proj.weight"), &[rows, cols]));
                each.collect::<Result<_>>()?
            }
            "down" => vec![self.take_stacked(format!("{experts}.down_proj"), [count, rows, cols])?],
            _ => {
                let (both, half) = (self.take_stacked(joined, [count, 2 * rows, cols])?, usize::from(part == "up"));
                vec![decoder::alternate_rows(&both, rows, half)]
            }
        };
        Ok(self.quantized(name, parts))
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
