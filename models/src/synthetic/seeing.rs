//! Models that take images, with a small tower of random weights.

use std::{fs::File, path::Path};

use qwen_run_kernels::{TensorType, random};

use super::{Pieces, RandomWeights, Shape, TemplateKind};
use crate::gguf::{self, Entries, Planned};
use crate::{Error, Mix, Result};

const WIDTH: usize = 32;
const PATCH: usize = 16;

impl TemplateKind {
    /// The same, where a message may be a list of texts and images.
    pub(super) fn with_images(&self) -> Self {
        let shown = "{% macro shown(content) %}{% if content is string %}{{ content }}{% else %}{% for part in content %}\
            {{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}\
            {% endfor %}{% endif %}{% endmacro %}";
        let source = self.source().unwrap_or_default().replace("{{ m.content }}", "{{ shown(m.content) }}");
        let source = source.replace("in messages[-1].content", "in shown(messages[-1].content)");
        Self::Custom(
            shown.to_owned()
                + &source
                    .replace("~ turn.content", "~ shown(turn.content)")
                    .replace("{{- turn.content", "{{- shown(turn.content)"),
        )
    }
}

/// Writes what [`random`](super::random) does, as a model that takes images.
pub fn random_seeing(path: &Path, shape: &Shape) -> Result<()> {
    let (config, template) = (shape.config(), TemplateKind::Hybrid.with_images());
    let mut weights = RandomWeights::new(&config, Mix::Q4KM);
    super::write(
        path,
        shape.hyperparameters(),
        Mix::Q4KM,
        &Pieces::common().with_image_tokens(),
        &template,
        &mut weights,
    )?;
    random_tower(path, shape.dims.hidden, usize::from(shape.dims.delta_net.is_none()))
}

/// Writes a tower like Qwen's as `mmproj-NAME` beside the file of a model that is `hidden` wide. `taps` is 0 or 1.
pub fn random_tower(model: &Path, hidden: usize, taps: usize) -> Result<()> {
    let path = model.with_file_name(format!("mmproj-{}", model.file_name().unwrap_or_default().display()));
    let mut entries = Entries::default();
    entries.text("general.architecture", "clip");
    entries.text("clip.projector_type", "qwen3vl_merger");
    for (key, count) in [("attention.head_count", 2), ("patch_size", PATCH), ("image_min_pixels", 4096)] {
        entries.count(&format!("clip.vision.{key}"), count);
    }
    let (joined, mut tensors) = (4 * WIDTH, Vec::new());
    let mut layers = vec![
        ("v.patch_embd", vec![WIDTH, 3, PATCH, PATCH]),
        ("v.blk.0.ln1", vec![WIDTH]),
        ("v.blk.0.ln2", vec![WIDTH]),
        ("v.blk.0.attn_qkv", vec![3 * WIDTH, WIDTH]),
        ("v.blk.0.attn_out", vec![WIDTH, WIDTH]),
        ("v.blk.0.ffn_up", vec![48, WIDTH]),
        ("v.blk.0.ffn_down", vec![WIDTH, 48]),
        ("v.post_ln", vec![WIDTH]),
        ("mm.0", vec![joined, joined]),
        ("mm.2", vec![hidden, joined]),
    ];
    let tap = [
        ("v.deepstack.0.norm", vec![joined]),
        ("v.deepstack.0.fc1", vec![joined, joined]),
        ("v.deepstack.0.fc2", vec![hidden, joined]),
    ];
    layers.extend(tap.into_iter().take(3 * taps));
    let planned = |name, shape| Planned { name, kind: TensorType::F32, shape };
    for (name, shape) in layers {
        tensors.extend([planned(format!("{name}.bias"), vec![shape[0]]), planned(format!("{name}.weight"), shape)]);
    }
    tensors.push(planned("v.position_embd.weight".into(), vec![16, WIDTH]));
    let (mut rng, mut bytes) = (fastrand::Rng::with_seed(0), Vec::new());
    gguf::write(File::create(&path).map_err(Error::io("create", &path))?, &path, &entries, &tensors, |index, put| {
        let (rows, cols) = (tensors[index].shape[0], tensors[index].shape[1..].iter().product());
        random::matrix(TensorType::F32, rows, cols, &mut rng)?.read_rows(0..rows, &mut bytes)?;
        put(&bytes)
    })
}
