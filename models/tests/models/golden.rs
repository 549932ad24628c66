//! Our logits beside those of transformers, for the families that candle lacks. `golden/make.py` records them.

use std::collections::{BTreeMap, HashMap};
use std::{path::Path, sync::Arc};

use candle_core::{Device, Tensor};
use qwen_run_kernels::{Inset, Runner, Sequence, candle::Candle, cpu::Cpu};
use qwen_run_models::vision::{Pixels, Vision};
use qwen_run_models::{Fetch, Model};
use serde_json::Value;

use crate::common::{put, relative_error, stores, tokenizer_files};

/// The weights are exact, so the error is that of the F16 KV cache and activations.
const TOLERANCE: f32 = 0.001;
/// Scaling an image may round a pixel the other way.
const IMAGE_TOLERANCE: f32 = 0.003;

#[derive(serde::Deserialize)]
struct Golden {
    config: Value,
    /// The shape of each, and the centre of its values.
    tensors: BTreeMap<String, (Vec<usize>, f32)>,
    prompt: Vec<u32>,
    /// After so many tokens of the prompt.
    logits: BTreeMap<usize, Vec<f32>>,
    /// The width and the height of each.
    #[serde(default)]
    images: Vec<[usize; 2]>,
    #[serde(default)]
    preparing: Value,
}

/// The twin of `weights` in the script.
fn weights(name: &str, shape: &[usize], centre: f32) -> Tensor {
    let mut state = name.bytes().fold(0u32, |state, byte| state.wrapping_mul(31).wrapping_add(byte.into()));
    let values = (0..shape.iter().product()).map(|_: usize| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        centre + ((state >> 24) as f32 - 128.0) / 512.0
    });
    Tensor::from_vec(values.collect(), shape, &Device::Cpu).unwrap()
}

/// The twin of `picture`.
fn picture(size @ [width, height]: [usize; 2]) -> Pixels {
    let value = |at: usize| {
        let (colour, column, row) = (at % 3, at / 3 % width, at / 3 / width);
        ((column * (3 + colour) + row * (7 - 2 * colour)) % 510).abs_diff(255) as u8
    };
    Pixels { size, bytes: (0..3 * width * height).map(value).collect() }
}

impl Golden {
    /// The rows of its images, as the tower in `folder` gives them on `device`.
    fn insets(&self, folder: &Path, model: &Model, device: &dyn qwen_run_kernels::Device) -> Vec<Inset> {
        let mut end = 0;
        let inset = |&size: &[usize; 2]| {
            let vision = Vision::open(folder, model).unwrap();
            let (layout, mut encoder) = (vision.layout(size, 2048).unwrap(), device.load_tower(&vision.tower).unwrap());
            let patches = vision.patches(&vision.views(picture(size), &layout)[0]);
            let values = vision.tower.encode(&mut *encoder, &patches).unwrap();
            let start = end + self.prompt[end..].iter().position(|&it| self.config["image_token_id"] == it).unwrap();
            end = start + layout.view_tokens();
            Inset { tokens: start..end, grid: vision.grid(&layout), values: Arc::new(values.into()) }
        };
        self.images.iter().map(inset).collect()
    }
}

#[track_caller]
fn assert_agrees(recorded: &str) {
    let (golden, folder) = (serde_json::from_str::<Golden>(recorded).unwrap(), tempfile::tempdir().unwrap());
    let (folder, tensors) = (folder.path(), golden.tensors.iter());
    let tensors: HashMap<_, _> = tensors.map(|(name, (shape, centre))| (name, weights(name, shape, *centre))).collect();
    candle_core::safetensors::save(&tensors, folder.join("model.safetensors")).unwrap();
    put(&folder.join("config.json"), golden.config.to_string());
    put(&folder.join("preprocessor_config.json"), golden.preparing.to_string());
    tokenizer_files(folder);
    let located = stores(folder).locate(&format!("{}:F16", folder.display()), &Fetch::default()).unwrap();
    let model = Model::open(&located.path).unwrap();
    assert!(!golden.logits.is_empty());
    for device in [&Candle::cpu() as &dyn qwen_run_kernels::Device, &Cpu::default()] {
        let (mut runner, insets) =
            (Runner::load(device, &model.graph()).unwrap(), golden.insets(folder, &model, device));
        for (&length, expected) in &golden.logits {
            let mut sequence = Sequence::default();
            sequence.set_insets(insets.clone());
            runner.read(&mut sequence, bytemuck::cast_slice(&golden.prompt[..length])).unwrap();
            let error = relative_error(runner.logits().unwrap(), expected);
            println!("{} on {} after {length} tokens: {error}", golden.config["model_type"], device.info().id);
            assert!(error < if insets.is_empty() { TOLERANCE } else { IMAGE_TOLERANCE });
        }
    }
}

#[test]
fn qwen3moe_agrees_with_transformers() {
    assert_agrees(include_str!("golden/qwen3moe.json"));
}

#[test]
fn qwen35_agrees_with_transformers() {
    assert_agrees(include_str!("golden/qwen35.json"));
}

#[test]
fn qwen35moe_agrees_with_transformers() {
    assert_agrees(include_str!("golden/qwen35moe.json"));
}

#[test]
fn qwen3vl_sees_as_in_transformers() {
    assert_agrees(include_str!("golden/qwen3vl.json"));
}

#[test]
fn qwen3vlmoe_sees_as_in_transformers() {
    assert_agrees(include_str!("golden/qwen3vlmoe.json"));
}

#[test]
fn qwen35_sees_as_in_transformers() {
    assert_agrees(include_str!("golden/qwen35_images.json"));
}

#[test]
fn qwen35moe_sees_as_in_transformers() {
    assert_agrees(include_str!("golden/qwen35moe_images.json"));
}
