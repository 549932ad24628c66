//! llama.cpp's server or ours, started for one run on a free loopback port.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::Value;

/// How often, and how many times, it is asked whether the model has loaded.
const POLL: Duration = Duration::from_millis(100);
const POLLS: usize = 3000;

pub struct Server {
    agent: ureq::Agent,
    pub url: String,
    process: Child,
}

impl Server {
    /// Fails unless the program of `command` runs.
    pub fn check(command: &str) -> Result<()> {
        let program = command.split_whitespace().next().context("no program is named")?;
        Command::new(program).arg("--version").output().map(drop).with_context(|| format!("cannot start {program}"))
    }

    /// Starts `command`, llama.cpp's server with its own arguments, and waits until it has loaded `model`.
    pub fn llama_cpp(command: &str, model: &Path, threads: usize, context: usize) -> Result<Self> {
        let settings =
            |port| format!("--host 127.0.0.1 --port {port} --parallel 1 --threads {threads} --ctx-size {context}");
        Self::start(command, settings, model)
    }

    /// Starts `qwen-run serve` on the CPU.
    pub fn ours(program: &str, model: &Path, threads: usize, parallel: usize) -> Result<Self> {
        let settings =
            |port| format!("serve --host 127.0.0.1:{port} --device cpu --threads {threads} --parallel {parallel}");
        Self::start(program, settings, model)
    }

    fn start(command: &str, settings: impl Fn(u16) -> String, model: &Path) -> Result<Self> {
        let mut words = command.split_whitespace();
        let program = words.next().context("no program is named")?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let mut command = Command::new(program);
        command
            .args(settings(port).split(' '))
            .arg("-m")
            .arg(model)
            .args(words)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let process = command.spawn().with_context(|| format!("cannot start {program}"))?;
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        let mut server = Self { agent, url: format!("http://127.0.0.1:{port}"), process };
        for _ in 0..POLLS {
            if server.agent.get(format!("{}/health", server.url)).call().is_ok_and(|it| it.status().is_success()) {
                return Ok(server);
            }
            if let Some(status) = server.process.try_wait()? {
                bail!("{program} ended with {status}; run it by hand to see why");
            }
            std::thread::sleep(POLL);
        }
        bail!("{program} did not load the model in time")
    }

    pub fn post(&self, path: &str, body: Value) -> Result<Value> {
        let reply: Value = self.agent.post(format!("{}{path}", self.url)).send_json(body)?.body_mut().read_json()?;
        if let Some(error) = reply["error"]["message"].as_str() {
            bail!("{path}: {error}");
        }
        Ok(reply)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
