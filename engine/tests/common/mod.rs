//! Models and commands for the integration tests.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use qwen_run::{Device, Engine, EngineBuilder, Schema};
use qwen_run_models::synthetic::{self, Script, Shape};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A model file in a scratch folder of its own, which is also the home of the commands that it runs.
pub struct TestModel {
    pub folder: TempDir,
    pub path: PathBuf,
}

impl TestModel {
    pub fn scripted(script: &Script) -> Self {
        Self::written(|path| script.write(path).unwrap())
    }

    /// The tiny Qwen3 with random weights.
    pub fn random() -> Self {
        Self::shaped(&Shape::TINY)
    }

    /// A model with random weights.
    pub fn shaped(shape: &Shape) -> Self {
        Self::written(|path| synthetic::random(path, shape).unwrap())
    }

    /// The tiny Qwen3 as an embedding model.
    pub fn embedder() -> Self {
        Self::written(|path| synthetic::random_embedder(path, &Shape::TINY).unwrap())
    }

    /// The same as a reranker.
    pub fn reranker() -> Self {
        Self::written(|path| synthetic::random_reranker(path, &Shape::TINY).unwrap())
    }

    /// A model with random weights and a vision tower.
    pub fn seeing(shape: &Shape) -> Self {
        Self::written(|path| synthetic::random_seeing(path, shape).unwrap())
    }

    fn written(write: impl FnOnce(&Path)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.gguf");
        write(&path);
        Self { folder, path }
    }

    pub fn builder(&self) -> EngineBuilder {
        Engine::builder(self.path.to_str().unwrap()).device(Device::Cpu).threads(1)
    }

    pub fn engine(&self) -> Engine {
        self.builder().load().unwrap()
    }

    /// The command, with this model on the CPU as its default, and no way to the user's models or the network.
    pub fn command(&self) -> Command {
        let home = self.folder.path();
        let mut command = Command::new(env!("CARGO_BIN_EXE_qwen-run"));
        command.current_dir(home).stdin(Stdio::null());
        command.env("QWEN_RUN_MODEL", &self.path).env("QWEN_RUN_DEVICE", "cpu").env("HF_HUB_OFFLINE", "1");
        command.env("HOME", home).env("HF_HOME", home.join("hub")).env("OLLAMA_MODELS", home.join("ollama"));
        command.env_remove("HF_HUB_CACHE").env_remove("XDG_CACHE_HOME");
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.run_with_input(args, b"")
    }

    pub fn run_with_input(&self, args: &[&str], input: &[u8]) -> Ran {
        let mut command = self.command();
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        // A command that refuses its options exits without reading.
        let _ = child.stdin.take().unwrap().write_all(input);
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

/// What a command did.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// A schema of a boolean and an integer.
pub fn flag_and_count() -> Value {
    json!({
        "type": "object",
        "properties": { "ok": { "type": "boolean" }, "count": { "type": "integer" } },
        "required": ["ok", "count"],
        "additionalProperties": false,
    })
}

pub fn schema(value: Value) -> Schema {
    Schema::new(value).unwrap()
}

/// A BMP file of noise, whose `width` is a multiple of 4.
pub fn picture(width: u32, height: u32, seed: u64) -> Vec<u8> {
    let (size, mut rng) = (3 * width * height, fastrand::Rng::with_seed(seed));
    let header = [54 + size, 0, 54, 40, width, height, 1 | 24 << 16, 0, size, 0, 0, 0, 0].map(u32::to_le_bytes);
    let pixels = (0..size.min(1 << 22)).map(|_| rng.u8(..));
    b"BM".iter().chain(header.as_flattened()).copied().chain(pixels).collect()
}
