//! Names, Ollama's store and the Hugging Face cache.

use std::{fs, path::Path};

use qwen_run_models::{Fetch, StoreKind, repository_of};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::common::{assert_refused, put, stores, tiny};

/// Stores a blob, and returns its digest.
fn ollama_blob(root: &Path, bytes: impl AsRef<[u8]>) -> String {
    let hash = hex::encode(Sha256::digest(&bytes));
    put(&root.join(format!("ollama/blobs/sha256-{hash}")), bytes);
    format!("sha256:{hash}")
}

fn ollama_manifest(root: &Path, layers: &[(&str, &[u8])]) -> Value {
    let layers = layers.iter().map(|(kind, bytes)| {
        let media_type = format!("application/vnd.ollama.image.{kind}");
        json!({"mediaType": media_type, "digest": ollama_blob(root, bytes), "size": bytes.len()})
    });
    json!({"layers": layers.collect::<Vec<_>>()})
}

fn ollama_model(root: &Path, name: &str, layers: &[(&str, &[u8])]) {
    put(&root.join("ollama/manifests/registry.ollama.ai").join(name), ollama_manifest(root, layers).to_string());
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
    assert_eq!((installed[1].origin, installed[2].origin), (StoreKind::Ollama, StoreKind::HuggingFace));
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

#[test]
fn ollamas_newer_tree_wins_and_a_list_gives_its_gguf_model() {
    let (root, path) = tiny();
    let (root, model, fetch) = (root.path(), fs::read(path).unwrap(), Fetch::default());
    let saying = |system: &str| ollama_manifest(root, &[("model", &model), ("system", system.as_bytes())]);
    let entry = |name: &str| root.join("ollama/manifests-v2").join(name);
    let child =
        |format: &str, manifest: Value| json!({"digest": ollama_blob(root, manifest.to_string()), "format": format});
    let not_pulled = json!({"digest": format!("sha256:{}", "0".repeat(64)), "format": "gguf"});
    let mlx = child("safetensors", saying("mlx"));
    for name in ["library/Both/latest", "library/old/latest"] {
        ollama_model(root, name, &[("model", &model), ("system", b"old")]);
    }
    put(&entry("ollama.com/library/both/latest"), saying("new").to_string());
    put(&entry("host%3A5000/me/inline/1"), json!({"manifests": [saying("inline")]}).to_string());
    put(&entry("ollama.com/library/mlx/latest"), json!({"manifests": [mlx, not_pulled]}).to_string());
    put(&entry("ollama.com/library/odd/latest"), json!({"manifests": [{"digest": "sha256:../x"}]}).to_string());
    let (link, list) = (
        entry("ollama.com/library/qwen3.5/2b"),
        json!({"manifests": [mlx, not_pulled, child("gguf", saying("listed"))]}),
    );
    put(&link, list.to_string());
    #[cfg(unix)]
    {
        fs::remove_file(&link).unwrap();
        let blob = ollama_blob(root, list.to_string()).replace(':', "-");
        std::os::unix::fs::symlink(format!("../../../../blobs/{blob}"), link).unwrap();
    }

    let stores = stores(root);
    let names: Vec<_> = stores.installed().into_iter().map(|model| model.name).collect();
    assert_eq!(names, ["host:5000/me/inline:1", "both:latest", "qwen3.5:2b", "old:latest"]);
    let system = |name: &str| stores.locate(name, &fetch).unwrap().defaults.system.unwrap();
    assert_eq!(names.iter().map(|name| system(name)).collect::<Vec<_>>(), ["inline", "new", "listed", "old"]);
    assert_eq!(system("registry.ollama.ai/library/both"), "new");
    assert_refused(stores.locate("mlx", &fetch), "no GGUF weights");
    assert_refused(stores.locate("odd", &fetch), "malformed digest");
}

#[test]
fn short_names_take_ollamas_spellings() {
    let (root, path) = tiny();
    let (root, model) = (root.path(), fs::read(path).unwrap());
    let stores = stores(root);
    for (names, repo, file) in [
        ("qwen3 qwen3:latest", "Qwen/Qwen3-8B-GGUF", "Qwen3-8B-Q4_K_M"),
        ("qwen3:30b qwen3:30B-A3B qwen3:30b-a3b-q4_K_M", "Qwen/Qwen3-30B-A3B-GGUF", "Qwen3-30B-A3B-Q4_K_M"),
        ("qwen3:30b-a3b-instruct-2507-q8_0", "unsloth/Qwen3-30B-A3B-Instruct-2507-GGUF", "Qwen3-30B-A3B-Q8_0"),
        ("qwen3-coder qwen3-coder:30b", "unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF", "Qwen3-Coder-Q4_K_M"),
        ("Qwen3.5:2b", "unsloth/Qwen3.5-2B-GGUF", "Qwen3.5-2B-Q4_K_M"),
        ("qwen3.5:2b-bf16", "unsloth/Qwen3.5-2B-GGUF", "Qwen3.5-2B-BF16"),
        ("qwen3.6:35b-a3b", "unsloth/Qwen3.6-35B-A3B-GGUF", "Qwen3.6-35B-A3B-UD-Q4_K_M"),
    ] {
        let snapshot = root.join(format!("hub/models--{}/snapshots/a", repo.replace('/', "--")));
        let file = snapshot.join(format!("{file}.gguf"));
        put(&file, &model);
        put(&snapshot.join("mmproj-BF16.gguf"), &model);
        for name in names.split(' ') {
            assert_eq!(stores.locate(name, &Fetch::default()).unwrap().path, file, "{name}");
            assert_eq!(repository_of(name).as_deref(), Some(repo));
        }
    }
    assert!(stores.installed().iter().all(|model| !model.path.ends_with("mmproj-BF16.gguf")));
    for name in ["qwen3.5:3b", "qwen3.5:27", "qwen3.8"] {
        assert_refused(stores.locate(name, &Fetch::default()), "qwen3.5:0.8b|2b|4b");
    }
}
