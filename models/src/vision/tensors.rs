//! From the tensors of any kind of file to a tower.

use std::{collections::BTreeMap, path::Path};

use qwen_run_kernels::tower::{Block, LayerNorm, Linear, Merger, Tower};
use qwen_run_kernels::{Matrix, TensorType};

use super::settings::{Design, Settings};
use crate::error::quoted;
use crate::gguf::Tensor;
use crate::{Error, Result};

/// Applied in order, these turn the names of transformers and of Ollama into an mmproj's.
const RENAMED: [(&str, &str); 30] = [
    ("model.connector.modality_projection.proj", "mm.model.fc"),
    ("model.vision_model.", "v."),
    ("model.visual.", "v."),
    ("visual.", "v."),
    ("v.encoder.layers.", "v.blk."),
    ("v.blocks.", "v.blk."),
    ("embeddings.patch_embedding", "patch_embd"),
    ("patch_embed.proj", "patch_embd"),
    ("patch_embed", "patch_embd"),
    ("embeddings.position_embedding", "position_embd"),
    ("pos_embed", "position_embd"),
    (".layer_norm", ".ln"),
    (".norm1", ".ln1"),
    (".norm2", ".ln2"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.out_proj", "attn_out"),
    ("attn.qkv", "attn_qkv"),
    ("attn.proj", "attn_out"),
    ("linear_fc", "fc"),
    ("mlp.fc1", "ffn_up"),
    ("mlp.fc2", "ffn_down"),
    ("post_layernorm", "post_ln"),
    ("v.merger.norm", "v.post_ln"),
    ("v.merger.fc1", "mm.0"),
    ("v.merger.fc2", "mm.2"),
    ("deepstack_merger_list", "deepstack_merger"),
    ("patch_embd.weight.1", "second_frame.weight"),
    ("patch_embd_1.weight", "second_frame.weight"),
];

/// The tensors that have not been used yet.
pub struct Tensors<'a> {
    path: &'a Path,
    left: BTreeMap<String, Tensor>,
}

impl<'a> Tensors<'a> {
    pub fn new(path: &'a Path, all: BTreeMap<String, Tensor>) -> Self {
        let renamed = |name| RENAMED.iter().fold(name, |name: String, (old, new)| name.replace(old, new));
        let all = all.into_iter().map(|(name, tensor)| (renamed(name), tensor));
        Self { path, left: all.filter(|(name, _)| name.starts_with("v.") || name.starts_with("mm.")).collect() }
    }

    /// The tower, and its table of positions with its side.
    pub fn tower(mut self, settings: &Settings, rounds: bool) -> Result<(Tower, (Vec<f32>, usize))> {
        let &Settings { heads, norm_eps, patch, merge, design, .. } = settings;
        let patch = self.patch(patch)?;
        let (width, table, mut blocks) = (patch.bias.len(), self.values("v.position_embd.weight")?, Vec::new());
        let side = (table.len() / width).isqrt();
        if side == 0 || side * side * width != table.len() {
            return Err(self.fault("its table of positions is not square"));
        }
        while self.has(&format!("v.blk.{}.ln1", blocks.len())) {
            blocks.push(self.block(&format!("v.blk.{}", blocks.len()), width)?);
        }
        let (block, norm) = (blocks.len().saturating_sub(1), self.norm("v.post_ln")?);
        let mut mergers = vec![match design {
            Design::Whole => Merger { block, norm, up: Some(self.linear(&["mm.0"])?), down: self.linear(&["mm.2"])? },
            Design::Tiles { .. } => Merger { block, norm, up: None, down: self.linear(&["mm.model.fc"])? },
        }];
        for (index, &block) in settings.taps.iter().enumerate() {
            let by_block = Some(format!("v.deepstack.{block}")).filter(|it| self.has(&format!("{it}.norm")));
            let name = by_block.unwrap_or_else(|| format!("v.deepstack_merger.{index}"));
            let (up, down) = (self.linear(&[&format!("{name}.fc1")])?, self.linear(&[&format!("{name}.fc2")])?);
            mergers.push(Merger { block, norm: self.norm(&format!("{name}.norm"))?, up: Some(up), down });
        }
        match self.left.keys().next() {
            Some(name) => Err(self.fault(&format!("it has the tensor {}, which no supported tower has", quoted(name)))),
            None => Ok((
                Tower { width, heads, norm_eps, rounds, patch, blocks, group: merge * merge, mergers },
                (table, side),
            )),
        }
    }

    fn block(&mut self, name: &str, width: usize) -> Result<Block> {
        let [fused, q, k, v, output, up, down, first, second] =
            ["attn_qkv", "attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down", "ln1", "ln2"]
                .map(|part| format!("{name}.{part}"));
        let qkv = if self.has(&fused) { self.linear(&[&fused]) } else { self.linear(&[&q, &k, &v]) }?;
        let (up, down) = (self.linear(&[&up])?, self.linear(&[&down])?);
        // Old mmproj files have these two names the other way round.
        let (up, down) = if up.parts[0].cols == width { (up, down) } else { (down, up) };
        Ok(Block { norms: [self.norm(&first)?, self.norm(&second)?], qkv, output: self.linear(&[&output])?, up, down })
    }

    /// A video has two frames to a patch. A still fills both, so their weights are added.
    fn patch(&mut self, side: usize) -> Result<Linear> {
        let (bias, area, weights) =
            (self.values("v.patch_embd.bias")?, side * side, self.values("v.patch_embd.weight")?);
        let (rows, cols) = (bias.len(), 3 * area);
        let second = self.has("v.second_frame").then(|| self.values("v.second_frame.weight")).transpose()?;
        let frames = weights.len() / (rows * cols).max(1);
        if frames == 0
            || frames * rows * cols != weights.len()
            || second.as_ref().is_some_and(|it| it.len() != rows * cols)
        {
            return Err(self.fault("its patches have another size than it states"));
        }
        let mut sums = second.unwrap_or(vec![0.0; rows * cols]);
        for (index, frame) in weights.chunks(area).enumerate() {
            sums[index / frames * area..].iter_mut().zip(frame).for_each(|(sum, weight)| *sum += weight);
        }
        Ok(Linear { parts: vec![Matrix::quantize(TensorType::F32, rows, cols, &sums)?], bias })
    }

    /// The layers with these names, one below the other.
    fn linear(&mut self, names: &[&str]) -> Result<Linear> {
        let mut linear = Linear { parts: Vec::new(), bias: Vec::new() };
        for name in names {
            let (matrix, bias) = (self.matrix(&format!("{name}.weight"))?, format!("{name}.bias"));
            linear.bias.extend(if self.left.contains_key(&bias) {
                self.values(&bias)?
            } else {
                vec![0.0; matrix.rows]
            });
            linear.parts.push(matrix);
        }
        Ok(linear)
    }

    fn norm(&mut self, name: &str) -> Result<LayerNorm> {
        Ok(LayerNorm(self.values(&format!("{name}.weight"))?, self.values(&format!("{name}.bias"))?))
    }

    fn has(&self, layer: &str) -> bool {
        self.left.contains_key(&format!("{layer}.weight"))
    }

    fn matrix(&mut self, name: &str) -> Result<Matrix> {
        let tensor = self.left.remove(name).filter(|it| it.bytes > 0 && !it.shape.is_empty());
        let Tensor { kind, shape, file, offset, .. } =
            tensor.ok_or_else(|| self.fault(&format!("it has no tensor {name}")))?;
        let (cols, rows) = (shape[shape.len() - 1], shape[..shape.len() - 1].iter().product());
        Ok(Matrix { kind, rows, cols, source: file, offset })
    }

    fn values(&mut self, name: &str) -> Result<Vec<f32>> {
        let matrix = self.matrix(name)?;
        Ok(matrix.dequantize_rows(0..matrix.rows)?)
    }

    fn fault(&self, fault: &str) -> Error {
        Error::file(self.path, format!("{fault}; its vision tower is damaged or of another kind"))
    }
}
