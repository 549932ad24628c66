//! Models in Ollama's store, and the commands that describe them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

use qwen_run_models::synthetic::Script;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::common::TestModel;
use crate::harness::{Server, eventually, names, text};

/// Writes a model into the store as `ollama create` does.
fn install(home: &TestModel, name: &str, layers: &[(&str, &[u8])]) {
    let store = home.folder.path().join("ollama");
    let manifests = store.join("manifests/registry.ollama.ai/library").join(name);
    fs::create_dir_all(&manifests).and_then(|()| fs::create_dir_all(store.join("blobs"))).unwrap();
    let layer = |(kind, bytes): &(&str, &[u8])| {
        let digest = hex::encode(Sha256::digest(bytes));
        fs::write(store.join(format!("blobs/sha256-{digest}")), bytes).unwrap();
        json!({"mediaType": format!("application/vnd.ollama.image.{kind}"), "digest": format!("sha256:{digest}"), "size": bytes.len()})
    };
    fs::write(
        manifests.join("latest"),
        json!({"schemaVersion": 2, "layers": layers.iter().map(layer).collect::<Value>()}).to_string(),
    )
    .unwrap();
}

fn files(folder: &Path) -> BTreeMap<PathBuf, SystemTime> {
    let within = |path: PathBuf| {
        if path.is_dir() { files(&path) } else { [(path.clone(), path.metadata().unwrap().modified().unwrap())].into() }
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| within(entry.unwrap().path())).collect()
}

/// Checks a store whose model `clerk` has the system prompt `Be exact.`, temperature 0, the stop string `js` and a
/// context of 300.
fn assert_runs_in_place(home: TestModel) {
    fs::remove_file(&home.path).unwrap();
    let before = files(home.folder.path());
    let ran = home.run(&["-m", "clerk", "--report", "?"]).json();
    assert_eq!((text(&ran["content"]), &ran["sampling"]["temperature"]), ("```", &json!(0.0)));
    assert!(Path::new(text(&ran["model_file"])).starts_with(home.folder.path().join("ollama/blobs")), "{ran}");

    let server = Server::start_in(home, |command| command);
    assert_eq!(names(&server.get("/api/tags").ok()["models"], "name").last().unwrap(), "clerk:latest");
    for model in ["clerk", "Clerk:latest"] {
        assert_eq!(server.chat(json!({"model": model, "options": null})).ok()["message"]["content"], "```");
    }
    assert_eq!(server.loaded(), ["clerk:latest"]);
    assert!(server.rendered(json!({"model": "clerk"})).starts_with("<|im_start|>system\nBe exact."));
    server.generate(json!({"model": "clerk", "prompt": "1".repeat(300)})).assert_refused(400, "300");
    server.generate(json!({"model": "clerk", "prompt": "1".repeat(300), "options": {"num_ctx": 400}})).ok();
    let shown = server.post("/api/show", json!({"model": "", "name": "clerk"})).ok();
    assert!(shown["system"] == "Be exact." && text(&shown["parameters"]).contains("\"js\""), "{shown}");
    assert_eq!(files(server.home.folder.path()), before, "nothing is copied or written");
}

#[test]
fn a_batch_does_not_resume_under_another_system_prompt_from_the_store() {
    let home = with_clerk();
    let batch = || home.run_with_input(&["batch", "-", "-o", "out", "-m", "clerk"], b"?\n");
    assert_eq!((batch().code, batch().code), (0, 0));
    install(&home, "clerk", &[("model", &fs::read(&home.path).unwrap()), ("system", b"Be brief.")]);
    let refused = batch();
    assert!(refused.code == 2 && refused.stderr.contains("modelfile was"), "{refused:?}");
}

fn with_clerk() -> TestModel {
    let home = TestModel::scripted(&Script::thinker());
    let parameters = br#"{"temperature": 0, "stop": ["js"], "num_ctx": 300}"#;
    install(
        &home,
        "clerk",
        &[("model", &fs::read(&home.path).unwrap()), ("system", b"Be exact."), ("params", parameters)],
    );
    install(&home, "other", &[("model", b"not a model that runs here")]);
    home
}

#[test]
fn a_stored_model_runs_by_its_name_with_its_settings() {
    assert_runs_in_place(with_clerk());
}

struct Ollama(Child);

impl Drop for Ollama {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Needs Ollama itself: `QWEN_RUN_TEST_OLLAMA` is the path of its program.
#[test]
fn a_model_from_ollama_create_runs_by_its_name() {
    let Some(program) = std::env::var_os("QWEN_RUN_TEST_OLLAMA") else {
        assert!(std::env::var_os("CI").is_none(), "set QWEN_RUN_TEST_OLLAMA to the path of ollama");
        return eprintln!("skipped: QWEN_RUN_TEST_OLLAMA is not set");
    };
    let home = TestModel::scripted(&Script::thinker());
    let folder = home.folder.path();
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let ollama = |args: &[&str]| {
        let mut command = Command::new(&program);
        command.args(args).current_dir(folder).env("HOME", folder).env("OLLAMA_MODELS", folder.join("ollama"));
        command.env("OLLAMA_HOST", &address).env("OLLAMA_NO_CLOUD", "1").stdin(Stdio::null());
        command
    };
    let daemon = Ollama(ollama(&["serve"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    eventually(|| std::net::TcpStream::connect(&address).is_ok());
    let modelfile =
        "FROM ./model.gguf\nSYSTEM Be exact.\nPARAMETER temperature 0\nPARAMETER stop js\nPARAMETER num_ctx 300\n";
    fs::write(folder.join("Modelfile"), modelfile).unwrap();
    let created = ollama(&["create", "clerk"]).output().unwrap();
    assert!(created.status.success(), "{}", String::from_utf8_lossy(&created.stderr));
    drop(daemon);
    assert_runs_in_place(home);
}

#[test]
fn list_and_show_describe_the_store() {
    let empty = TestModel::scripted(&Script::thinker()).run(&["list"]);
    assert!(empty.code == 0 && empty.stdout.is_empty() && empty.stderr.contains("qwen-run pull"), "{empty:?}");

    let home = with_clerk();
    let table = home.run(&["list"]).stdout;
    let row: Vec<&str> = table.lines().skip(1).flat_map(str::split_whitespace).collect();
    assert!(matches!(row[..], ["clerk:latest", _, _, "F16", "ollama"]), "{table}");
    assert_eq!(names(&home.run(&["list", "--json"]).json(), "store"), ["ollama"]);

    let shown = home.run(&["show", "clerk"]).stdout;
    assert!(
        ["qwen3", "completion, tools, thinking", "Be exact.", "\"js\""].iter().all(|part| shown.contains(part)),
        "{shown}"
    );
    assert_eq!(
        home.run(&["show", "clerk", "--json"]).json()["digest"],
        home.run(&["show", "model.gguf", "--json"]).json()["digest"]
    );
    assert!(home.run(&["show", "clerk", "--template"]).stdout.contains("<|im_start|>"));
    for name in ["absent", "other"] {
        assert_eq!(home.run(&["show", name]).code, 2);
    }
}
