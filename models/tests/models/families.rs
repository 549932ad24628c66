//! The layouts in which files hold experts and delta nets, and models in several files.

use std::{collections::BTreeMap, fs, path::PathBuf};

use candle_core::quantized::{GgmlDType, QTensor, gguf_file::Value};
use candle_core::{Device, Tensor};
use qwen_run_kernels::{candle::Candle, cpu::Cpu};
use qwen_run_models::{Model, synthetic, synthetic::Shape};
use tempfile::TempDir;

use crate::common::{Gguf, PROMPT, assert_refused, logits, relative_error, tiny};

/// A file with every kind of layer, in F32 so that its tensors can be joined without loss.
fn hybrid() -> (TempDir, PathBuf, Gguf) {
    let (folder, path) = tiny();
    synthetic::random(&path, &Shape::TINY_HYBRID_EXPERTS).unwrap();
    let mut file = Gguf::read(&path);
    file.tensors.values_mut().for_each(|tensor| *tensor = exact(&values(tensor)));
    file.write(&path);
    (folder, path, file)
}

fn values(tensor: &QTensor) -> Tensor {
    tensor.dequantize(&Device::Cpu).unwrap()
}

fn exact(tensor: &Tensor) -> QTensor {
    QTensor::quantize(tensor, GgmlDType::F32).unwrap()
}

fn fuse(file: &mut Gguf, layer: usize, fused: &str, parts: &[&str]) {
    let name = |part| format!("blk.{layer}.{part}.weight");
    let parts: Vec<_> = parts.iter().map(|&part| values(&file.tensors.remove(&name(part)).unwrap())).collect();
    file.tensors.insert(name(fused), exact(&Tensor::cat(&parts, parts[0].rank() - 2).unwrap()));
}

#[test]
fn fused_tensors_and_a_prediction_layer_change_nothing() {
    let (_folder, path, mut file) = hybrid();
    let expected = logits(&path, &Cpu::default(), &PROMPT);
    assert!(relative_error(&logits(&path, &Candle::cpu(), &PROMPT), &expected) < 0.01);
    fuse(&mut file, 0, "attn_qkv_gate", &["attn_qkv", "attn_gate"]);
    fuse(&mut file, 0, "ssm_beta_alpha", &["ssm_beta", "ssm_alpha"]);
    fuse(&mut file, 1, "attn_qkv", &["attn_q", "attn_k", "attn_v"]);
    fuse(&mut file, 1, "ffn_gate_up_exps", &["ffn_gate_exps", "ffn_up_exps"]);
    file.set("qwen35moe.block_count", Value::U32(3))
        .set("qwen35moe.nextn_predict_layers", Value::U32(1))
        .set("qwen35moe.full_attention_interval", Value::U32(4))
        .set("qwen35moe.attention.recurrent_layers", Value::Array([true, false, false].map(Value::Bool).into()))
        .vector("blk.2.nextn.enorm.weight", &[1.0; 256])
        .write(&path);
    assert_eq!(logits(&path, &Cpu::default(), &PROMPT), expected);
}

#[test]
fn a_prediction_layer_is_attention_and_shares_the_head() {
    let (_folder, path, mut file) = hybrid();
    assert!(Model::open(&path).unwrap().prediction_layer().unwrap().is_none());
    let last = file.tensors.iter().filter_map(|(name, tensor)| Some((name.strip_prefix("blk.1.")?, tensor)));
    let copies: Vec<_> = last.map(|(name, tensor)| (format!("blk.2.{name}"), exact(&values(tensor)))).collect();
    file.tensors.extend(copies);
    let projection = Tensor::ones((256, 512), candle_core::DType::F32, &Device::Cpu).unwrap();
    file.tensors.insert("blk.2.nextn.eh_proj.weight".into(), exact(&projection));
    file.set("qwen35moe.block_count", Value::U32(3))
        .set("qwen35moe.nextn_predict_layers", Value::U32(1))
        .vector("blk.2.nextn.enorm.weight", &[2.0; 256])
        .vector("blk.2.nextn.hnorm.weight", &[3.0; 256])
        .write(&path);
    assert_refused(Model::open(&path).unwrap().prediction_layer(), "no tensor blk.2.nextn.shared_head_norm");

    Gguf::read(&path).vector("blk.2.nextn.shared_head_norm.weight", &[1.0; 256]).write(&path);
    let model = Model::open(&path).unwrap();
    let (graph, found) = (model.graph(), model.prediction_layer().unwrap().unwrap());
    assert_eq!(found.join.vectors, [[[2.0; 256], [3.0; 256]].concat()]);
    assert!(found.layer.layers[0].attention().is_some_and(|it| it.gate.is_some()) && found.layer.validate().is_ok());
    assert_eq!(found.layer[found.layer.head.matrix].offset, graph[graph.head.matrix].offset);
}

#[test]
fn ollamas_layout_changes_nothing() {
    let (_folder, path, mut file) = hybrid();
    let expected = logits(&path, &Cpu::default(), &PROMPT);
    let bias = file.tensors.remove("blk.0.ssm_dt.bias").unwrap();
    file.tensors.insert("blk.0.ssm_dt".into(), bias);
    let weight = file.tensors.get_mut("blk.0.ffn_gate_inp_shexp.weight").unwrap();
    *weight = exact(&values(weight).unsqueeze(0).unwrap());
    file.metadata.remove("qwen35moe.full_attention_interval");
    file.set("qwen35moe.attention.head_count_kv", Value::Array([0, 2].map(Value::U32).into()))
        .set("qwen35moe.ssm.v_head_reordered", Value::Bool(true))
        .vector("v.blk.0.norm1.weight", &[1.0; 8])
        .vector("mtp.norm.weight", &[0.0; 256])
        .write(&path);
    assert_eq!(logits(&path, &Cpu::default(), &PROMPT), expected);
}

#[test]
fn sizes_that_cannot_run_are_refused_by_name() {
    let (folder, path, _) = hybrid();
    let cases = [
        ("ssm.v_head_reordered", Value::Bool(false), "value heads"),
        ("ssm.conv_kernel", Value::U32(3), "conv_kernel is 3"),
        ("ssm.group_count", Value::U32(3), "attn_qkv"),
        ("expert_used_count", Value::U32(9), "uses 9 of 8"),
        ("expert_count", Value::U32(1 << 20), "expert count"),
        ("rope.dimension_count", Value::U32(512), "RoPE width"),
        ("nextn_predict_layers", Value::U32(7), "layer count"),
        ("attention.recurrent_layers", Value::Array([false, true].map(Value::Bool).into()), "evenly spaced"),
    ];
    for (key, value, words) in cases {
        let edited = folder.path().join("edited.gguf");
        Gguf::read(&path).set(&format!("qwen35moe.{key}"), value).write(&edited);
        assert!(assert_refused(Model::open(&edited), words).is_input());
    }
}

#[test]
fn a_split_model_runs_as_the_whole_does_and_a_missing_part_is_named() {
    let (folder, path) = tiny();
    let Gguf { metadata, tensors: mut first_half } = Gguf::read(&path);
    let second_half = first_half.split_off("blk.1");
    let part = |number: u16| folder.path().join(format!("m-{number:05}-of-00003.gguf"));
    let contents = [(metadata, BTreeMap::new()), (BTreeMap::new(), first_half), (BTreeMap::new(), second_half)];
    for (index, (metadata, tensors)) in (0..).zip(contents) {
        Gguf { metadata, tensors }
            .set("split.no", Value::U16(index))
            .set("split.count", Value::U16(3))
            .write(&part(index + 1));
    }
    assert_eq!(logits(&part(1), &Cpu::default(), &PROMPT), logits(&path, &Cpu::default(), &PROMPT));
    let sizes = (1..=3).map(|number| part(number).metadata().unwrap().len());
    assert_eq!(Model::open(&part(1)).unwrap().summary().file_bytes, sizes.sum::<u64>());

    assert_refused(Model::open(&part(2)), "name the first, which ends in -00001-of-00003.gguf");
    fs::copy(part(2), part(3)).unwrap();
    assert_refused(Model::open(&part(1)), "not part 3 of 3");
    fs::remove_file(part(3)).unwrap();
    assert_refused(Model::open(&part(1)), "part 3 of 3 is missing; put \"m-00003-of-00003.gguf\"");
}
