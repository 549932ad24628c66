//! `--validate CMD`: a business rule that is a shell command.
//!
//! The answer reaches the command on its stdin and in no other way. Threads feed and drain its pipes, so neither side
//! can block the other, and nothing waits for those threads beyond a moment.

use std::io::{self, PipeReader, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use qwen_run_core::{Cancel, Error, Result, Ruling};

/// The exit code that asks for human review.
const REVIEW: i32 = 10;
/// What a shell exits with when it cannot run a command, or cannot find it.
const NOT_STARTED: [i32; 2] = [126, 127];
/// How much of the command's output is kept as its reason.
const MAX_REASON_BYTES: usize = 2000;
/// How long output is awaited after the command has ended. Only a process that it left behind makes this wait.
const LINGER: Duration = Duration::from_secs(1);
const LONGEST_NAP: Duration = Duration::from_millis(20);

/// A command, and how long it may take over one answer.
pub struct Validator {
    pub command: String,
    pub timeout: Duration,
}

impl Validator {
    /// The command's ruling. The error is [`Error::Io`] if it cannot be started, which will be so for any answer, and
    /// [`Error::Rule`] if it gave no ruling on this one.
    pub fn rule_on(&self, answer: &str, cancel: &Cancel) -> Result<Ruling> {
        let not_started = |cause: String| Error::Io(format!("cannot run the --validate command: {cause}"));
        let (status, output) = self.run(answer, cancel).map_err(|error| not_started(error.to_string()))?;
        let Some(status) = status else {
            let seconds = self.timeout.as_secs();
            return Err(Error::Rule(format!("the --validate command took over {seconds} s; raise --validate-timeout")));
        };
        let reason = if output.is_empty() { format!("the --validate command ended with {status}") } else { output };
        match status.code() {
            Some(0) => Ok(Ruling::Accept),
            Some(REVIEW) => Ok(Ruling::Review(reason)),
            Some(code) if NOT_STARTED.contains(&code) => Err(not_started(reason)),
            Some(_) => Ok(Ruling::Reject(reason)),
            None => Err(Error::Rule(format!("the --validate command was killed ({status})"))),
        }
    }

    /// How the command ended, unless it had to be killed, and the start of what it wrote to stdout and stderr.
    fn run(&self, answer: &str, cancel: &Cancel) -> io::Result<(Option<ExitStatus>, String)> {
        let (output, writer) = io::pipe()?;
        let output = listen(output)?;
        let (input, mut feed) = io::pipe()?;
        let answer = answer.to_owned();
        // A command may well decide without reading, so a broken pipe is no fault.
        thread::Builder::new().spawn(move || feed.write_all(answer.as_bytes()))?;
        let mut child =
            shell(&self.command).stdin(Stdio::from(input)).stdout(writer.try_clone()?).stderr(writer).spawn()?;

        let started = Instant::now();
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok((Some(status), reason(&output)));
            }
            if started.elapsed() >= self.timeout || cancel.is_cancelled() {
                kill(&mut child)?;
                child.wait()?;
                return Ok((None, String::new()));
            }
            thread::sleep((started.elapsed() / 4).min(LONGEST_NAP));
        }
    }
}

/// Passes on the first bytes of `output`, one more than are kept, and reads the rest away.
fn listen(mut output: PipeReader) -> io::Result<Receiver<u8>> {
    let (sender, bytes) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let start = io::BufReader::new(output.by_ref().take(MAX_REASON_BYTES as u64 + 1));
        let _ = start.bytes().map_while(Result::ok).try_for_each(|byte| sender.send(byte));
        drop(sender);
        io::copy(&mut output, &mut io::sink())
    })?;
    Ok(bytes)
}

fn reason(output: &Receiver<u8>) -> String {
    let until = Instant::now() + LINGER;
    let next = || output.recv_timeout(until.saturating_duration_since(Instant::now())).ok();
    let bytes: Vec<u8> = std::iter::from_fn(next).collect();
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
    match bytes.len() > MAX_REASON_BYTES {
        true => format!("{}…", text.trim_end_matches(char::REPLACEMENT_CHARACTER).trim()),
        false => text.trim().to_owned(),
    }
}

#[cfg(unix)]
fn shell(command: &str) -> Command {
    use std::os::unix::process::CommandExt;
    let mut shell = Command::new("/bin/sh");
    // In a group of its own, it can be killed with all that it has started.
    shell.args(["-c", command]).process_group(0);
    shell
}

#[cfg(unix)]
fn kill(child: &mut Child) -> io::Result<()> {
    use nix::sys::signal::{Signal, killpg};
    // The group of a shell that has just ended may be gone already.
    let _ = killpg(nix::unistd::Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
    child.kill()
}

#[cfg(windows)]
fn shell(command: &str) -> Command {
    use std::os::windows::process::CommandExt;
    let mut shell = Command::new("cmd");
    shell.args(["/S", "/C"]).raw_arg(format!("\"{command}\""));
    shell
}

#[cfg(windows)]
fn kill(child: &mut Child) -> io::Result<()> {
    child.kill()
}
