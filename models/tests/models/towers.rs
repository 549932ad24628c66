//! Each kind of file gives the same vision tower.

use std::path::Path;

use candle_core::Tensor;
use candle_core::quantized::{GgmlDType, QTensor, gguf_file::Value};
use qwen_run_kernels::{Device, cpu::Cpu};
use qwen_run_models::synthetic::{self, Shape};
use qwen_run_models::vision::{Pixels, Vision};
use qwen_run_models::{Fetch, Model, Result};

use crate::common::{Gguf, assert_refused, relative_error, stores};

/// What the tower of the model at `path` makes of one picture.
fn rows(path: &Path) -> Result<Vec<f32>> {
    let (stores, fetch, size) = (stores(path.parent().unwrap()), Fetch::default(), [96, 64]);
    let (located, model) = (stores.locate(path.to_str().unwrap(), &fetch)?, Model::open(path)?);
    let vision = Vision::open(&stores.locate_tower(&located, &model, &fetch)?, &model)?;
    let pixels = Pixels { size, bytes: (0..3 * 96 * 64).map(|it| (it % 251) as u8).collect() };
    let mut encoder = Cpu::default().load_tower(&vision.tower)?;
    let patches = vision.patches(&vision.views(pixels, &vision.layout(size, 100).unwrap())[0]);
    Ok(vision.tower.encode(&mut *encoder, &patches)?)
}

#[test]
fn ollamas_single_file_sees_as_a_file_with_its_mmproj_does() {
    let folder = tempfile::tempdir().unwrap();
    let [apart, mmproj, single] = ["a.gguf", "mmproj-a.gguf", "b.gguf"].map(|name| folder.path().join(name));
    synthetic::random_seeing(&apart, &Shape::TINY_HYBRID).unwrap();
    let (mut file, tower) = (Gguf::read(&apart), Gguf::read(&mmproj));
    for (name, tensor) in tower.tensors {
        let names = [
            ("patch_embd", "patch_embed"),
            ("position_embd", "pos_embed"),
            (".ln", ".norm"),
            ("ffn_up", "mlp.linear_fc1"),
            ("ffn_down", "mlp.linear_fc2"),
            ("post_ln", "merger.norm"),
            ("mm.0", "v.merger.linear_fc1"),
            ("mm.2", "v.merger.linear_fc2"),
        ];
        let name = names.iter().fold(name, |name, (old, new)| name.replace(old, new));
        let values = tensor.dequantize(&candle_core::Device::Cpu).unwrap();
        let parts = if name.contains("attn_qkv") {
            let names = ["attn_q", "attn_k", "attn_v"].map(|it| name.replace("attn_qkv", it));
            names.into_iter().zip(values.chunk(3, 0).unwrap()).collect()
        } else if name == "v.patch_embed.weight" {
            let planes = values.flatten_to(1).unwrap();
            vec![(name, Tensor::stack(&[(&planes * 0.25).unwrap(), (&planes * 0.75).unwrap()], 1).unwrap())]
        } else {
            vec![(name, values)]
        };
        file.tensors.extend(
            parts
                .into_iter()
                .map(|(name, it)| (name, QTensor::quantize(&it.force_contiguous().unwrap(), GgmlDType::F32).unwrap())),
        );
    }
    for (key, count) in [("attention.head_count", 2), ("patch_size", 16), ("shortest_edge", 4096)] {
        file = file.set(&format!("qwen35.vision.{key}"), Value::U32(count));
    }
    file.write(&single);
    assert!(relative_error(&rows(&single).unwrap(), &rows(&apart).unwrap()) < 1e-3);
}

#[test]
fn a_tower_that_is_absent_damaged_or_another_models_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let [path, mmproj] = ["a.gguf", "mmproj-a.gguf"].map(|name| folder.path().join(name));
    synthetic::random(&path, &Shape::TINY_HYBRID).unwrap();
    assert_refused(rows(&path), "name that with --mmproj");
    for (hidden, taps) in [(64, 0), (Shape::TINY_HYBRID.dims.hidden, 1)] {
        synthetic::random_tower(&path, hidden, taps).unwrap();
        assert_refused(rows(&path), "of another model");
    }
    let mut tower = Gguf::read(&mmproj);
    tower.tensors.remove("v.blk.0.ln2.bias");
    tower.write(&mmproj);
    assert_refused(rows(&path), "no tensor v.blk.0.ln2.bias");
}
