//! Names, Ollama's store and the Hugging Face cache.

use std::{fs, path::Path};

use qwen_run_models::{Fetch, Origin};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::common::{assert_refused, put, stores, tiny};

fn ollama_model(root: &Path, name: &str, layers: &[(&str, &[u8])]) {
    let layers = layers.iter().map(|(kind, bytes)| {
        let hash = hex::encode(Sha256::digest(bytes));
        put(&root.join(format!("ollama/blobs/sha256-{hash}")), bytes);
        let media_type = format!("application/vnd.ollama.image.{kind}");
        json!({"mediaType": media_type, "digest": format!("sha256:{hash}"), "size": bytes.len()})
    });
    let manifest = json!({"layers": layers.collect::<Vec<_>>()});
    put(&root.join("ollama/manifests/registry.ollama.ai").join(name), manifest.to_string());
}

#[test]
fn ollama_comes_before_the_cache_and_every_listed_name_resolves() {
    let (root, path) = tiny();
    let (root, model, fetch) = (root.path(), fs::read(path).unwrap(), Fetch::default());
    let settings: [(&str, &[u8]); 3] = [("model", &model), ("system", b"Be brief."), ("params", br#"{"top_k": 5}"#)];
    ollama_model(root, "library/qwen3/4b", &settings);
    ollama_model(root, "me/Mine/latest", &settings[..1]);
    let files = [
        "Qwen--Qwen3-4B-GGUF/snapshots/a/Qwen3-4B-Q4_K_M.gguf",
        "unsloth--Qwen3-1.7B-GGUF/snapshots/a/Qwen3-1.7B-Q4_K_M.gguf",
        "unsloth--Qwen3-1.7B-GGUF/snapshots/b/Qwen3-1.7B-Q8_0.gguf",
        "unsloth--Qwen3-4B-Instruct-2507-GGUF/snapshots/a/Qwen3-4B-Instruct-2507-Q4_K_M.gguf",
    ]
    .map(|file| root.join(format!("hub/models--{file}")));
    files.iter().for_each(|file| put(file, &model));
    let stores = stores(root);

    let located = stores.locate("Qwen3:4B", &fetch).unwrap();
    assert!(located.path.starts_with(root.join("ollama/blobs")));
    assert_eq!(
        (located.defaults.system.as_deref(), &located.defaults.options["top_k"]),
        (Some("Be brief."), &json!(5))
    );
    assert_eq!(stores.locate("ME/mine", &fetch).unwrap().name, "me/Mine:latest");
    let names = ["hf.co/qwen/qwen3-4b-gguf", "QWEN3:1.7b-q4_K_M", "qwen3:1.7b-q8_0", "qwen3:4b-instruct-2507-q4_K_M"];
    assert_eq!(names.map(|name| stores.locate(name, &fetch).unwrap().path), files);

    let installed = stores.installed();
    let names: Vec<_> = installed.iter().map(|model| model.name.as_str()).collect();
    let cached = ["Qwen/Qwen3-4B-GGUF:Q4_K_M", "qwen3:1.7b", "unsloth/Qwen3-1.7B-GGUF:Q8_0", "qwen3:4b-instruct"];
    assert_eq!(names, [&["qwen3:4b", "me/Mine:latest"][..], &cached].concat());
    assert_eq!((installed[1].origin, installed[2].origin), (Origin::Ollama, Origin::HuggingFace));
    for model in installed {
        assert_eq!(stores.locate_named(&model.name, &fetch).unwrap().path, model.path);
    }
}

#[test]
fn a_name_is_never_a_path_and_a_bad_manifest_is_refused() {
    let (root, path) = tiny();
    let (root, fetch) = (root.path(), Fetch::default());
    let stores = stores(root);
    assert_eq!(stores.locate(path.to_str().unwrap(), &fetch).unwrap().name, "model");
    for name in [path.to_str().unwrap(), "../model.gguf", "a/..", "", "qwen3:5b", "a/b:../c", "a\n/b"] {
        assert!(assert_refused(stores.locate_named(name, &fetch), "there is no model").is_not_found());
    }
    assert_refused(stores.locate("models/typo.gguf", &fetch), "no file or folder");
    assert_refused(stores.locate("qwen3:8b", &fetch), "not on this machine");

    ollama_model(root, "library/tuned/latest", &[("model", b"GGUF"), ("adapter", b"GGUF")]);
    assert_refused(stores.locate("tuned", &fetch), "LoRA");
    let layer = json!({"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:../../model.gguf"});
    put(&root.join("ollama/manifests/registry.ollama.ai/library/odd/latest"), json!({"layers": [layer]}).to_string());
    assert_refused(stores.locate("odd", &fetch), "malformed digest");
}
