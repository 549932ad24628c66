//! Scans in a batch, and the download of the models that read them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::files::ocr_models;
use crate::responder;

const PHOTO: &[u8] = include_bytes!("../../examples/payments/photo.jpg");

#[test]
fn a_value_has_its_box_and_a_resumed_batch_reads_no_scan_again() {
    let Some(_) = ocr_models() else { return };
    let model = responder(&[("4,510", r#"{"yen":4510}"#), ("", r#"{"yen":1}"#)]);
    model.write("in/a.jpg", PHOTO);
    model.write("s.json", json!({"properties": {"yen": {"type": "integer"}}, "required": ["yen"]}).to_string());
    let batch = "batch in -o out --schema s.json --ground";
    model.exits(0, batch);
    let source = &model.column("out", "/sources/~1yen")[0];
    assert!(source["page"] == 1 && (0.6..0.8).contains(&source["boxes"][0][0].as_f64().unwrap()), "{source}");

    // Any reading would fail with these.
    ["broken/det.onnx", "broken/rec.onnx"].iter().for_each(|name| model.write(name, "?"));
    model.write("in/b.txt", "1 yen");
    model.exits(0, &format!("{batch} --ocr-model broken"));
    model.exits(0, "review out");
    assert!(model.read("out.review.html").contains("id=\"page-1-1\">/9j/"));
    model.write("in/a.jpg", [PHOTO, b" "].concat());
    model.refuses(&format!("{batch} --ocr-model broken"), "record 1 differs");
}

/// A recognizer as its makers publish it, with the alphabet in a file of its own.
fn with_separate_alphabet(mut model: Vec<u8>) -> [Vec<u8>; 2] {
    let key = model.windows(12).rposition(|it| it == b"\n\x09character\x12").unwrap();
    let digits = model[key + 12..].iter().position(|&byte| byte < 128).unwrap() + 1;
    let length = model[key + 12..][..digits].iter().rev().fold(0, |sum, byte| sum << 7 | usize::from(byte & 127));
    let letters = str::from_utf8(&model[key + 12 + digits..][..length]).unwrap().lines();
    let settings = letters
        .fold("PostProcess:\n  character_dict:\n".to_owned(), |all, it| all + "  - " + &json!(it).to_string() + "\n");
    model[key + 2] = b'x';
    [model, settings.into()]
}

#[test]
fn the_models_are_downloaded_once_and_verified() {
    let Some(folder) = ocr_models() else { return };
    let file = |role| {
        let mut paths = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
        std::fs::read(paths.find(|path| path.file_name().unwrap().to_string_lossy().contains(role)).unwrap()).unwrap()
    };
    let (detector, [recognizer, settings]) = (file("_det"), with_separate_alphabet(file("_rec")));
    let files = [
        ("det", "inference.onnx", detector),
        ("rec", "inference.onnx", recognizer),
        ("rec", "inference.yml", settings),
    ];
    let (hub, is_sound) = (tiny_http::Server::http("127.0.0.1:0").unwrap(), Arc::new(AtomicBool::new(false)));
    let (endpoint, sends_whole) = (format!("http://{}", hub.server_addr()), is_sound.clone());
    std::thread::spawn(move || {
        for request in hub.incoming_requests() {
            let url = request.url();
            let mut own =
                files.iter().filter(|(role, ..)| url.contains(&format!("PaddlePaddle/PP-OCRv6_small_{role}_onnx/")));
            let entry = |(_, name, bytes): &(_, &str, Vec<u8>)| json!({"path": name, "size": bytes.len(), "lfs": {"oid": hex::encode(Sha256::digest(bytes))}});
            let body = match own.clone().find(|(_, name, _)| url.ends_with(name)) {
                Some((.., bytes)) if sends_whole.load(Relaxed) => bytes.clone(),
                Some((.., bytes)) => [b"X", &bytes[1..]].concat(),
                None if url.contains("/tree/") => own.by_ref().map(entry).collect::<Value>().to_string().into(),
                None => json!({"sha": "a".repeat(40)}).to_string().into(),
            };
            request.respond(tiny_http::Response::from_data(body)).unwrap();
        }
    });

    let model = responder(&[("", "a")]);
    model.write("a.jpg", PHOTO);
    let read = |flags: &[&str]| {
        let mut command = model.command();
        for name in ["all_proxy", "http_proxy", "hf_hub_offline", "hf_token", "qwen_run_ocr"] {
            command.env_remove(name).env_remove(name.to_uppercase());
        }
        let output = command.env("HF_ENDPOINT", &endpoint).args(["read", "a.jpg"]).args(flags).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(read(&["--offline"]).contains("--ocr-model"));
    assert!(read(&[]).contains("corrupt"));
    is_sound.store(true, Relaxed);
    assert!(read(&[]).contains("4,510") && read(&["--offline"]).contains("4,510"));
}
