//! Reads each document in a process of its own.
//!
//! Within one process, nothing survives a stack overflow or a failed allocation, and nothing stops a thread.
//!
//! The child's stdin has the job as a line of JSON, the file's length as eight bytes, and the file. It stays open for as
//! long as the parent lives. The child writes [`STARTED`], a line end for each slow page, and at last its outcome as JSON.

use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::error::{DocumentError, Result};
use crate::job::{Job, Outcome};

const FLAG: &str = "--read-one-document";
const STARTED: &str = "qwen-run reads\n";
const TIMEOUT_VARIABLE: &str = "QWEN_RUN_READ_TIMEOUT";
const BASE_SECONDS: u64 = 60;
const SECONDS_PER_MIB: u64 = 2;
#[cfg(unix)]
const MAX_MEMORY_BYTES: u64 = 4 << 30;
const NAP: Duration = Duration::from_millis(50);

/// The program that runs [`serve`], and its arguments.
static READER: OnceLock<(OsString, Vec<OsString>)> = OnceLock::new();

/// Makes a file whose reader overflows its stack, runs out of memory or never ends an error of that file alone.
///
/// Call it as the first thing in `main`. Each file but plain text is then read by a new process of this
/// program, in which this call does the reading and never returns. Without it they are read in your own process.
pub fn isolate_readers() {
    if env::args_os().nth(1).is_some_and(|word| word == FLAG) {
        serve();
    }
    if let Ok(program) = env::current_exe() {
        read_with(program.into(), vec![FLAG.into()]);
    }
}

/// Names a command that calls [`serve`], for a host whose `main` is not ours.
pub fn read_with(program: OsString, arguments: Vec<OsString>) {
    READER.get_or_init(|| (program, arguments));
}

/// The whole work of the child.
pub fn serve() -> ! {
    limit_this_process();
    #[cfg(feature = "readers")]
    crate::office::listen_for_losses();
    process::exit(answer_parent().is_err().into())
}

fn answer_parent() -> io::Result<()> {
    let (mut input, mut output) = (io::stdin(), io::stdout());
    output.write_all(STARTED.as_bytes())?;
    let (mut job, mut length) = (String::new(), [0; 8]);
    input.read_line(&mut job)?;
    input.read_exact(&mut length)?;
    let job: Job = serde_json::from_str(&job)?;
    let mut bytes = Vec::new();
    input.by_ref().take(u64::from_le_bytes(length)).read_to_end(&mut bytes)?;
    thread::Builder::new().spawn(move || {
        let _parent_is_gone = input.read(&mut [0]);
        process::exit(1)
    })?;
    let outcome = job.run(&bytes, &|| drop(writeln!(io::stdout())));
    write!(output, "\n{}", serde_json::to_string(&outcome)?).and_then(|()| output.flush())
}

/// A system that refuses one of these still has the time limit.
fn limit_this_process() {
    #[cfg(unix)]
    {
        use nix::sys::resource::{Resource, getrlimit, setrlimit};
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        let _ = getrlimit(Resource::RLIMIT_DATA)
            .and_then(|(soft, hard)| setrlimit(Resource::RLIMIT_DATA, soft.min(MAX_MEMORY_BYTES), hard));
    }
    // When a container's memory runs out, the kernel would choose the process that has the model.
    #[cfg(target_os = "linux")]
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
}

/// An error is not the file's fault.
pub fn run(job: &Job, bytes: &[u8], is_cancelled: &dyn Fn() -> bool) -> Result<Outcome> {
    let Some((program, arguments)) = READER.get() else { return Ok(job.run(bytes, &|| ())) };
    let failed =
        |cause: String| DocumentError::Reader(format!("cannot run {} to read a document: {cause}", program.display()));
    let (limit, job) = (time_limit(bytes.len())?, serde_json::to_vec(job).map_err(|error| failed(error.to_string()))?);
    let mut command = Command::new(program);
    command.args(arguments);
    let (is_over, length) = (|silence| is_cancelled() || silence > limit, (bytes.len() as u64).to_le_bytes());
    let Some((status, output)) =
        converse(command, [&job, b"\n", &length, bytes], is_over).map_err(|error| failed(error.to_string()))?
    else {
        let fault = format!("was not read in {} s; split it, or raise {TIMEOUT_VARIABLE}", limit.as_secs());
        return if is_cancelled() { Err(DocumentError::Cancelled) } else { Ok(Outcome::Fault(fault)) };
    };
    let output = String::from_utf8_lossy(&output);
    let last_line = output.lines().last().unwrap_or_default();
    if let Ok(outcome) = serde_json::from_str(last_line) {
        return Ok(outcome);
    }
    let cause = match signal(status) {
        _ if !output.contains(STARTED) => return Err(failed(format!("{status}; {last_line:?}"))),
        // A job's scheduler sends SIGTERM to all of its processes.
        Some(15) => return Err(failed(status.to_string())),
        _ if output.contains("overflowed its stack") => "is nested too deeply to be read".into(),
        signal if signal == Some(9) || output.contains("memory allocation") => "takes too much memory to read".into(),
        _ => format!("made its reader crash ({status})"),
    };
    Ok(Outcome::Fault(format!("{cause}; split it, or save it as plain text")))
}

fn time_limit(bytes: usize) -> Result<Duration> {
    let seconds = match env::var(TIMEOUT_VARIABLE).ok().filter(|text| !text.is_empty()) {
        Some(text) => text.trim().parse().ok().filter(|&seconds| seconds > 0),
        None => Some(BASE_SECONDS + SECONDS_PER_MIB * (bytes as u64 >> 20)),
    };
    let wrong = || DocumentError::Setting(format!("{TIMEOUT_VARIABLE} must be a number of seconds, such as 600"));
    seconds.map(Duration::from_secs).ok_or_else(wrong)
}

/// How the child ended and all that it wrote, unless it was killed when `is_over`, which is told how long it has been silent.
fn converse(
    mut command: Command,
    message: [&[u8]; 4],
    is_over: impl Fn(Duration) -> bool,
) -> io::Result<Option<(ExitStatus, Vec<u8>)>> {
    // In a group of its own, the child does not take the terminal's Ctrl-C for a fault of its file.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    #[cfg(windows)]
    std::os::windows::process::CommandExt::creation_flags(&mut command, 0x200); // CREATE_NEW_PROCESS_GROUP
    let ((stdin, mut input), (output, stdout)) = (io::pipe()?, io::pipe()?);
    let mut child = command.stdin(Stdio::from(stdin)).stdout(stdout.try_clone()?).stderr(stdout).spawn()?;
    drop(command);

    let (sender, news) = mpsc::channel();
    let talk = move || {
        // A child that has died says why in its output.
        let _ = message.iter().try_for_each(|it| input.write_all(it));
        let (mut output, mut all) = (io::BufReader::new(output), Vec::new());
        let ended = loop {
            match output.read_until(b'\n', &mut all) {
                Ok(1..) => drop(sender.send(None)),
                ended => break ended,
            }
        };
        let _ = sender.send(Some(ended.map(|_| (all, input))));
    };
    thread::scope(|scope| {
        let heard = thread::Builder::new().spawn_scoped(scope, talk).and_then(|_| {
            let mut last_heard = Instant::now();
            loop {
                match news.recv_timeout(NAP) {
                    Ok(None) => last_heard = Instant::now(),
                    Err(RecvTimeoutError::Timeout) if !is_over(last_heard.elapsed()) => {}
                    heard => return heard.ok().flatten().transpose(),
                }
            }
        });
        if !matches!(heard, Ok(Some(_))) {
            child.kill()?;
        }
        let status = child.wait()?;
        Ok(heard?.map(|(output, _input)| (status, output)))
    })
}

#[cfg(unix)]
fn signal(status: ExitStatus) -> Option<i32> {
    std::os::unix::process::ExitStatusExt::signal(&status)
}

#[cfg(not(unix))]
fn signal(_: ExitStatus) -> Option<i32> {
    None
}
