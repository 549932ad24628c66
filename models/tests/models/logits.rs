//! Our logits beside those of candle-transformers.

use std::{fs, io::Cursor, path::Path};

use candle_core::{
    Device, Tensor,
    quantized::{GgmlDType, QTensor, gguf_file},
};
use candle_transformers::models::{quantized_llama, quantized_qwen3};
use qwen_run_kernels::{candle::Candle, cpu::Cpu};
use qwen_run_models::{Fetch, Model, synthetic::Script};

use crate::common::{Gguf, PROMPT, logits, relative_error, safetensors_folder, stores, tiny};

/// Each side rounds activations to 8 bits in its own way, which costs about 1% a product. A wrong RoPE costs 30%.
const TOLERANCE: f32 = 0.05;

fn content(path: &Path) -> (gguf_file::Content, Cursor<Vec<u8>>) {
    let mut file = Cursor::new(fs::read(path).unwrap());
    let mut content = gguf_file::Content::read(&mut file).unwrap();
    // Without this, its Qwen3 works out RoPE in F16.
    content.metadata.insert("general.dtype".into(), gguf_file::Value::U32(0));
    (content, file)
}

fn prompt() -> Tensor {
    Tensor::new(&[PROMPT], &Device::Cpu).unwrap()
}

#[track_caller]
pub fn assert_close(path: &Path, expected: &Tensor, tolerance: f32) {
    let expected = expected.flatten_all().unwrap().to_vec1().unwrap();
    let errors = [logits(path, &Candle::cpu(), &PROMPT), logits(path, &Cpu::default(), &PROMPT)]
        .map(|found| relative_error(&found, &expected));
    assert!(errors.iter().all(|&error| error < tolerance), "candle and CPU are off by {errors:?}");
}

#[test]
fn qwen3_agrees_with_candle_transformers() {
    let (_folder, path) = tiny();
    let (content, mut file) = content(&path);
    let mut oracle = quantized_qwen3::ModelWeights::from_gguf(content, &mut file, &Device::Cpu).unwrap();
    assert_close(&path, &oracle.forward(&prompt(), 0).unwrap(), TOLERANCE);
}

#[test]
fn llama_agrees_with_candle_transformers() {
    let root = tempfile::tempdir().unwrap();
    safetensors_folder(root.path(), "llama");
    let path = stores(root.path()).locate(root.path().to_str().unwrap(), &Fetch::default()).unwrap().path;
    let (content, mut file) = content(&path);
    let mut oracle = quantized_llama::ModelWeights::from_gguf(content, &mut file, &Device::Cpu).unwrap();
    assert_close(&path, &oracle.forward(&prompt(), 0).unwrap(), TOLERANCE);
}

#[test]
fn every_tensor_type_runs_as_its_values_do() {
    use GgmlDType::*;
    let (_folder, path) = tiny();
    let mut file = Gguf::read(&path);
    let kinds = [F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, Q2K, Q3K, Q4K, Q5K, Q6K, Q8K];
    let retype = |tensor: &mut QTensor, kind| {
        *tensor = QTensor::quantize(&tensor.dequantize(&Device::Cpu).unwrap(), kind).unwrap();
    };
    let matrices = file.tensors.values_mut().filter(|tensor| tensor.rank() == 2);
    matrices.zip(kinds).for_each(|(tensor, kind)| retype(tensor, kind));
    file.write(&path);
    let exact = path.with_extension("f32");
    file.tensors.values_mut().for_each(|tensor| retype(tensor, F32));
    file.write(&exact);
    assert_close(&path, &Tensor::new(logits(&exact, &Candle::cpu(), &PROMPT), &Device::Cpu).unwrap(), TOLERANCE);
}

#[test]
fn a_script_sets_the_probabilities_of_the_next_token() {
    let (_folder, path) = tiny();
    Script::thinker().write(&path).unwrap();
    let tokenizer = Model::open(&path).unwrap().tokenizer().unwrap();
    let token = |text| match tokenizer.encode_raw(text).unwrap()[..] {
        [token] => token,
        _ => panic!("{text:?} is not one token"),
    };
    for (last, next, expected) in
        [("\n", "<think>", 1.0), ("Okay", " [", 1.0), ("\n\n", "{\"", 0.2255), ("x", "\"", 0.24)]
    {
        let logits = logits(&path, &Cpu::default(), &[token(last).0]);
        let probability = logits[token(next).index()].exp() / logits.iter().map(|logit| logit.exp()).sum::<f32>();
        assert!((probability - expected).abs() < 0.01, "{next:?} follows {last:?} with {probability}");
    }
}
