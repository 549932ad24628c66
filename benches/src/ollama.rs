//! A real Ollama server: one that is given by address, or one started for the run.

use std::fs::File;
use std::io::Read;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

/// The name under which the file is imported. It is deleted afterwards.
const MODEL: &str = "qwen-run-bench";

/// Ollama ignores a GGUF's own template, so it is only ever sent prompts that are already rendered.
const TEMPLATE: &str = "{{ .Prompt }}";

pub struct Ollama {
    agent: ureq::Agent,
    url: String,
    threads: usize,
    /// The server and its store, if they are ours.
    own: Option<(Child, TempDir)>,
    pub version: String,
}

impl Ollama {
    /// Connects to `address`, or else starts `ollama serve` on a free loopback port with an empty store.
    pub fn open(address: Option<&str>, threads: usize) -> Result<Self> {
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        let url =
            address.map(|address| format!("http://{}", address.trim_start_matches("http://").trim_end_matches('/')));
        let mut ollama = Self { agent, url: url.unwrap_or_default(), threads, own: None, version: String::new() };
        if address.is_none() {
            let store = tempfile::tempdir()?;
            let server = ollama.spawn(store.path(), 1)?;
            ollama.own = Some((server, store));
        }
        ollama.version = ollama.wait_until_up()?;
        Ok(ollama)
    }

    /// Frees the model, and restarts a server of ours to serve `parallel` requests at once.
    pub fn reset(&mut self, parallel: usize) -> Result<()> {
        self.unload()?;
        if let Some((mut server, store)) = self.own.take() {
            server.kill()?;
            server.wait()?;
            self.own = Some((self.spawn(store.path(), parallel)?, store));
            self.wait_until_up()?;
        }
        Ok(())
    }

    pub fn import(&self, file: &Path) -> Result<()> {
        let (mut hash, mut reader, mut buffer) = (Sha256::new(), File::open(file)?, vec![0; 1 << 20]);
        while let read @ 1.. = reader.read(&mut buffer)? {
            hash.update(&buffer[..read]);
        }
        let digest = format!("sha256:{}", hex::encode(hash.finalize()));
        let sent = self.agent.post(format!("{}/api/blobs/{digest}", self.url)).send(File::open(file)?)?;
        ensure!(sent.status().is_success(), "Ollama refused the file: {}", sent.status());
        self.post("create", json!({ "files": { "model.gguf": digest }, "template": TEMPLATE })).map(drop)
    }

    /// Calls `/api/{route}` for the imported model, without streaming.
    pub fn post(&self, route: &str, mut body: Value) -> Result<Value> {
        body["model"] = MODEL.into();
        body["stream"] = false.into();
        if body["options"].is_object() {
            body["options"]["num_thread"] = self.threads.into();
        }
        let reply: Value =
            self.agent.post(format!("{}/api/{route}", self.url)).send_json(body)?.body_mut().read_json()?;
        if let Some(error) = reply["error"].as_str() {
            bail!("Ollama: {error}");
        }
        Ok(reply)
    }

    pub fn peak_memory(&self) -> Option<u64> {
        crate::process::peak_memory(self.own.as_ref()?.0.id())
    }

    pub fn unload(&self) -> Result<()> {
        self.post("generate", json!({ "keep_alive": 0 }))?;
        // Ollama answers before its runner has gone.
        std::thread::sleep(Duration::from_millis(500));
        Ok(())
    }

    fn spawn(&mut self, store: &Path, parallel: usize) -> Result<Child> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        self.url = format!("http://{address}");
        let mut command = Command::new("ollama");
        command.arg("serve").stdout(Stdio::null()).stderr(Stdio::null());
        command.env("OLLAMA_HOST", address).env("OLLAMA_MODELS", store).env("HOME", store).env("OLLAMA_NO_CLOUD", "1");
        command.env("OLLAMA_NUM_PARALLEL", parallel.to_string());
        command.spawn().context("`ollama` is not on PATH, and no --ollama address was given")
    }

    fn wait_until_up(&self) -> Result<String> {
        for _ in 0..if self.own.is_some() { 300 } else { 1 } {
            if let Ok(mut reply) = self.agent.get(format!("{}/api/version", self.url)).call() {
                return Ok(reply.body_mut().read_json::<Value>()?["version"].as_str().unwrap_or_default().into());
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        bail!("no Ollama answers at {}", self.url)
    }
}

impl Drop for Ollama {
    /// Tidies up as far as the server lets it: there may be no model, or no server.
    fn drop(&mut self) {
        let _ = self.unload();
        let _ = self
            .agent
            .delete(format!("{}/api/delete", self.url))
            .force_send_body()
            .send_json(json!({ "model": MODEL }));
        if let Some((server, _)) = &mut self.own {
            let _ = server.kill().and_then(|()| server.wait());
        }
    }
}
