//! The networks against rten alone.

use std::sync::Arc;

use rten::{Model, ThreadPool};
use rten_onnx::onnx::ModelProto;
use rten_tensor::Tensor;
use rten_tensor::prelude::*;

use super::{Map, Network};
use crate::ocr_files::OcrFiles;

#[test]
fn both_models_give_what_rten_gives() {
    let Some(folder) = std::env::var_os("QWEN_RUN_OCR") else {
        assert!(std::env::var_os("CI").is_none(), "QWEN_RUN_OCR must name a folder of OCR models");
        return;
    };
    let files = OcrFiles::in_folder(folder.as_ref()).unwrap();
    for (path, [height, width], is_whole) in [(files.detector, [64, 96], true), (files.recognizer, [48, 104], false)] {
        // Stripes and specks, which look enough like text to reach every range of the output.
        let value = |at: usize| {
            if at / 3 % width % 7 < 2 && (20..44).contains(&(at / 3 / width)) {
                -1.0
            } else {
                1.0 - (at * at % 13) as f32 / 40.0
            }
        };
        let picture = Map { height, width, channels: 3, values: (0..height * width * 3).map(value).collect() };
        let expected: Tensor<f32> =
            Model::load_file(&path).unwrap().run_one(picture.planes().into(), None).unwrap().try_into().unwrap();
        let model = ModelProto::parse_buf(&std::fs::read(&path).unwrap()).unwrap();
        let network = Network::new(model, Arc::new(ThreadPool::with_num_threads(2))).unwrap();
        assert!(network.plan.steps.len() > 70 && network.rest.is_none() == is_whole);
        let found = network.run(picture).unwrap();
        assert_eq!(found.shape(), expected.shape());
        assert!(found.iter().zip(expected.iter()).all(|(a, b)| (a - b).abs() <= 0.01 * b + 1e-5), "{path:?}");
    }
}
