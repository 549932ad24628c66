//! A GGUF file that has been checked to hold a model that can run.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use qwen_run_kernels::{Graph, Matrix};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::{
    ChatTemplate, Config, Error, Purpose, Result, SamplingDefaults, Tokenizer,
    decoder::{self, PredictionLayer, Weights, same_shape},
    error::quoted,
    gguf::{Header, Tensor, file_type_name, read_parts, tensor_type_name},
    hyperparameters::Hyperparameters,
    template,
};

/// Llama 3.1 and later divide each RoPE frequency by a value of this tensor.
const ROPE_DIVISORS: &str = "rope_freqs.weight";

/// The size of each part of a tensor that [`Model::digest`] reads.
const DIGEST_SAMPLE_BYTES: u64 = 1024;

/// An open model file. The matrices and the vocabulary stay on disk until they are asked for.
#[derive(Debug)]
pub struct Model {
    pub(crate) header: Header,
    config: Config,
    graph: Graph,
}

/// What there is to say about a model without running it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// The name in the metadata, or else the file's stem.
    pub name: String,
    /// The family's name, such as `qwen3`.
    pub architecture: &'static str,
    /// The values in all tensors.
    pub parameters: u64,
    /// The declared quantization, such as `Q4_K_M`, or else the tensor type with the most bytes.
    pub quantization: &'static str,
    /// The size of its file, or of all its parts.
    pub file_bytes: u64,
    /// Every metadata entry that is not a list, in the file's order. Text is as the file has it, so escape it for a
    /// terminal.
    pub metadata: Map<String, Value>,
}

impl Model {
    /// Reads the header and the norms, and checks every tensor's type, shape and extent.
    pub fn open(path: &Path) -> Result<Self> {
        let header = read_parts(path, |metadata| Hyperparameters::family(metadata).map(drop))?;
        let mut config = Hyperparameters::read(&header)?.config();
        Tokenizer::scheme(&header.metadata)?;

        let mut stored = GgufWeights { header: &header, unused: header.tensors.keys().cloned().collect() };
        if header.tensors.contains_key(ROPE_DIVISORS) {
            let divisors = stored.vector(ROPE_DIVISORS, config.rope.frequencies.len())?;
            if !divisors.iter().all(|&divisor| divisor > 0.0) {
                return Err(Error::file(path, format!("{ROPE_DIVISORS} is not positive; get the file again")));
            }
            config.rope.frequencies.iter_mut().zip(divisors).for_each(|(each, divisor)| *each /= f64::from(divisor));
        }
        let graph = decoder::graph(&config, &mut stored)?;
        if let Some(name) = stored.unused.iter().find(|name| !is_spare(name, &header, &config)) {
            let (name, architecture) = (quoted(name), config.family.name);
            let fault =
                format!("it has the tensor {name}, which a plain {architecture} decoder lacks; use another model");
            return Err(Error::file(path, fault));
        }
        graph.validate().map_err(|error| Error::file(path, error.to_string()))?;
        Ok(Self { header, config, graph })
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.header.files[0].0.path
    }

    /// The decoder's description.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The forward pass. Its matrices read from the file, and keep it open.
    pub fn graph(&self) -> Graph {
        self.graph.clone()
    }

    /// The layer that predicts further tokens, if the file has one under llama.cpp's names.
    pub fn prediction_layer(&self) -> Result<Option<PredictionLayer>> {
        let mut stored = GgufWeights { header: &self.header, unused: BTreeSet::new() };
        decoder::prediction_layer(&self.config, &self.graph, &mut stored)
    }

    /// Builds the tokenizer. Each call builds another.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        Tokenizer::read(&self.header.metadata, self.config.dims.vocab, true)
    }

    /// Builds a tokenizer that has the added tokens, and encodes other text byte by byte. That is enough to try the
    /// template, and takes a small part of the time and the memory.
    pub fn byte_tokenizer(&self) -> Result<Tokenizer> {
        Tokenizer::read(&self.header.metadata, self.config.dims.vocab, false)
    }

    /// Whether it was trained to rank. Qwen publishes its rerankers as plain decoders, which only their name tells apart.
    pub fn is_reranker(&self) -> bool {
        let name = self.header.metadata.scalars.get("general.name").and_then(Value::as_str);
        self.config.purpose == Purpose::Ranking || name.is_some_and(|it| it.to_ascii_lowercase().contains("rerank"))
    }

    /// The sampling that its metadata recommends.
    pub fn sampling(&self) -> SamplingDefaults {
        SamplingDefaults::stated_in(&self.header.metadata.scalars)
    }

    /// Whether each of its logits stands for the same token as in `other`.
    pub fn has_tokens_of(&self, other: &Self) -> Result<bool> {
        let (own, others) =
            (Tokenizer::spellings(&self.header.metadata)?, Tokenizer::spellings(&other.header.metadata)?);
        Ok(self.config.dims.vocab == other.config.dims.vocab && own.iter().eq(others.iter()))
    }

    /// Compiles the chat template, if the file has one.
    pub fn template(&self) -> Result<Option<ChatTemplate>> {
        let Some(source) = self.header.metadata.text(template::KEY)? else { return Ok(None) };
        let mut template = ChatTemplate::new(source)?;
        for (name, text) in ["bos_token", "eos_token"].into_iter().zip(Tokenizer::bos_and_eos(&self.header.metadata)?) {
            template.define(name, text.unwrap_or_default());
        }
        Ok(Some(template))
    }

    /// Describes the model.
    pub fn summary(&self) -> Summary {
        let Header { metadata, tensors, .. } = &self.header;
        let mut bytes_by_type = BTreeMap::new();
        for tensor in tensors.values() {
            *bytes_by_type.entry(tensor_type_name(tensor.kind)).or_insert(0) += tensor.bytes;
        }
        let commonest = bytes_by_type.into_iter().max_by_key(|&(_, bytes)| bytes).map(|(name, _)| name);
        let declared = metadata.scalars.get("general.file_type").and_then(Value::as_u64).and_then(file_type_name);
        let stem = self.path().file_stem().unwrap_or_default().to_string_lossy();
        Summary {
            name: metadata.scalars.get("general.name").and_then(Value::as_str).unwrap_or(&stem).to_owned(),
            architecture: self.config.family.name,
            parameters: tensors.values().map(|tensor| tensor.shape.iter().product::<usize>() as u64).sum(),
            quantization: declared.or(commonest).unwrap_or_default(),
            file_bytes: self.header.files.iter().map(|(file, _)| file.size).sum(),
            metadata: metadata.scalars.clone(),
        }
    }

    /// 64 hex digits that identify the model, wherever its file lies.
    ///
    /// They are the SHA-256 of each file's size (8 bytes, little-endian) and whole header, and the first, middle and
    /// last 1,024 bytes of each tensor in the order of their names. So they tell apart fine-tunes, quantizations,
    /// vocabularies and templates, but they are no checksum: damage between the samples goes unseen.
    pub fn digest(&self) -> Result<String> {
        let mut hash = Sha256::new();
        for (file, header_bytes) in &self.header.files {
            hash.update(file.size.to_le_bytes());
            hash.update(file.bytes(0, *header_bytes as usize)?);
        }
        for tensor in self.header.tensors.values() {
            let len = tensor.bytes.min(DIGEST_SAMPLE_BYTES);
            for start in [0, (tensor.bytes - len) / 2, tensor.bytes - len] {
                hash.update(tensor.file.bytes(tensor.offset + start, len as usize)?);
            }
        }
        Ok(hex::encode(hash.finalize()))
    }
}

/// Whether a tensor is for images or for predicting further tokens, or is the output matrix of a model that does not
/// generate.
fn is_spare(name: &str, header: &Header, config: &Config) -> bool {
    let blocks = header.metadata.count(&format!("{}.block_count", config.family.name)).ok().flatten().unwrap_or(0);
    match name.split('.').collect::<Vec<_>>()[..] {
        ["v" | "mm", ..] => config.family.has_tower,
        ["mtp", ..] => config.family.has_delta_net,
        ["output", _] => config.purpose != Purpose::Generation,
        ["blk", layer, ..] => layer.parse().is_ok_and(|layer| (config.dims.layers..blocks).contains(&layer)),
        _ => false,
    }
}

/// A file's tensors, and which of them the decoder has not asked for.
struct GgufWeights<'a> {
    header: &'a Header,
    unused: BTreeSet<String>,
}

impl GgufWeights<'_> {
    fn take(&mut self, name: &str, shape: &[usize], rows: usize, cols: usize) -> Result<Matrix> {
        self.unused.remove(name);
        let fault = match self.header.tensors.get(name) {
            Some(&Tensor { kind, shape: ref found, ref file, offset, .. }) if same_shape(found, shape) => {
                return Ok(Matrix { kind, rows, cols, source: file.clone(), offset });
            }
            Some(found) => format!("tensor {name} is {:?}, but its metadata calls for {shape:?}", found.shape),
            None => format!("it has no tensor {name}"),
        };
        Err(self.header.metadata.fault(format!("{fault}; the file is damaged or holds another kind of model")))
    }
}

impl Weights for GgufWeights<'_> {
    fn matrix(&mut self, name: &str, rows: usize, cols: usize) -> Result<Matrix> {
        self.take(name, &[rows, cols], rows, cols)
    }

    fn stack(&mut self, name: &str, count: usize, rows: usize, cols: usize) -> Result<Matrix> {
        self.take(name, &[count, rows, cols], count * rows, cols)
    }

    fn has_variant(&self, name: &str) -> bool {
        self.header.tensors.contains_key(name)
    }

    fn vector(&mut self, name: &str, len: usize) -> Result<Vec<f32>> {
        let values = self.take(name, &[len], 1, len)?.dequantize_rows(0..1)?;
        if !values.iter().all(|value| value.is_finite()) {
            return Err(self.header.metadata.fault(format!("tensor {name} is not finite; get the file again")));
        }
        Ok(values)
    }
}
