//! Runs an engine in a process of its own, and watches its memory.

use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// What a process printed and used.
pub struct Finished {
    pub stdout: String,
    pub seconds: f64,
    pub peak_bytes: Option<u64>,
}

pub fn run(command: &mut Command) -> Result<Finished> {
    let name = command.get_program().display().to_string();
    let (mut stdout, mut stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    let start = Instant::now();
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let mut child = command.spawn().with_context(|| format!("cannot start {name}"))?;
    let mut peak_bytes = None;
    let status = loop {
        peak_bytes = peak_bytes.max(peak_memory(child.id()));
        match child.try_wait()? {
            Some(status) => break status,
            // Looking seldom keeps this process out of the measurement, and short runs are still timed closely.
            None => {
                std::thread::sleep((start.elapsed() / 50).clamp(Duration::from_millis(5), Duration::from_millis(250)))
            }
        }
    };
    let seconds = start.elapsed().as_secs_f64();
    let text = |file: &mut std::fs::File| -> Result<String> {
        let mut bytes = Vec::new();
        file.rewind()?;
        file.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    ensure!(status.success(), "{name} ended with {status}: {}", text(&mut stderr)?.lines().last().unwrap_or_default());
    Ok(Finished { stdout: text(&mut stdout)?, seconds, peak_bytes })
}

/// The most resident memory that a process and its living descendants have had, where the system tells.
pub fn peak_memory(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib: u64 =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?.parse().ok()?;
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    let children: String = threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("children"))).collect();
    Some(kib * 1024 + children.split_whitespace().filter_map(|child| peak_memory(child.parse().ok()?)).sum::<u64>())
}
