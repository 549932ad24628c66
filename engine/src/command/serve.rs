//! `qwen-run serve`: the server's flags, its log and its signals.

use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::Result;
use qwen_run_core::Options;
use qwen_run_core::model::EngineSettings;
use qwen_run_core::options::declaration::Declaration;
use qwen_run_serve::{KeepAlive, Level, Server, Shutdown};

use crate::command::declared::{DeclaredFlags, Selection};
use crate::command::exit::{BadInput, ExitCode};
use crate::command::flags::configured;
use crate::command::terminal;

/// One above Ollama's, so that the two can run side by side.
const DEFAULT_PORT: u16 = 11435;

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on; port 0 takes a free one
    #[arg(long, env = "QWEN_RUN_HOST", value_name = "HOST:PORT", default_value = "127.0.0.1:11435", value_parser = address)]
    host: SocketAddr,
    /// Offer this model beside those that are installed; a file's name is its stem; may be repeated
    #[arg(short, long = "model", env = "QWEN_RUN_MODEL", value_name = "MODEL")]
    models: Vec<String>,
    /// The most requests that run or wait; more get 503
    #[arg(long, value_name = "N", default_value_t = 512)]
    max_queue: usize,
    /// The most models in memory; the least recently used makes room
    #[arg(long, value_name = "N", default_value_t = 3)]
    max_models: usize,
    /// How long an idle model stays in memory, such as 90s or 1h; -1 is for ever
    #[arg(long, value_name = "TIME", default_value = "5m", allow_hyphen_values = true)]
    keep_alive: KeepAlive,
    /// How long a connection may take to send a request's headers, from its opening or its last reply, and how long its
    /// client may stop reading a reply
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    idle_timeout: std::time::Duration,
    /// The memory for responses that later requests may refer to; 0 stores none
    #[arg(long, value_name = "MIB", default_value_t = 64)]
    store: u16,
    #[command(flatten)]
    engine: DeclaredFlags<EngineSettings>,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    defaults: DefaultFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
struct AccessFlags {
    /// Require `Authorization: Bearer KEY`; the variable keeps it out of the process list
    #[arg(long, env = "QWEN_RUN_API_KEY", value_name = "KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// Let web pages of this origin, such as https://app.example, call the server; may be repeated
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// Accept this name in the Host header on loopback, as a proxy may send it; may be repeated
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Defaults for requests")]
struct DefaultFlags {
    /// Make every property that a schema declares required
    #[arg(long)]
    require_all: bool,
    /// Show the schema to the model in the system prompt, as is the default
    #[arg(long = "schema-prompt", conflicts_with = "schema_prompt")]
    _shows_schema: bool,
    #[command(flatten)]
    declared: DeclaredFlags<RequestDefaults>,
}

/// The options that the server has a default for.
struct RequestDefaults;

impl Selection for RequestDefaults {
    type Of = Options;
    const HAS_HEADINGS: bool = false;

    fn has(option: &Declaration<Options>) -> bool {
        option.offer.server_flag
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Args { host, models, max_queue, max_models, keep_alive, idle_timeout, store, engine, access, defaults } = args;
    let mut builder = Server::builder()
        .engine(|builder| configured(builder, &engine.given))
        .max_queue(max_queue)
        .max_models(max_models)
        .keep_alive(keep_alive)
        .idle_timeout(idle_timeout)
        .store_bytes(usize::from(store) << 20)
        .defaults(defaults.declared.given)
        .require_all(defaults.require_all)
        .on_log(log);
    builder = models.into_iter().fold(builder, |builder, model| builder.model(model));
    builder = access.api_key.into_iter().fold(builder, |builder, key| builder.api_key(key));
    builder = access.allow_origin.into_iter().fold(builder, |builder, origin| builder.allow_origin(origin));
    builder = access.allow_host.into_iter().fold(builder, |builder, name| builder.allow_host(name));

    let server = builder.bind(host)?;
    stop_on_signals(server.shutdown())?;
    terminal::note(format_args!("listening on http://{}", server.address()));
    server.run()?;
    Ok(ExitCode::SUCCESS)
}

fn log(level: Level, message: &str) {
    match level {
        Level::Error => terminal::error(message),
        Level::Warning => terminal::warning(message),
        _ => terminal::note(message),
    }
}

/// From now on, Ctrl-C or SIGTERM stops the server, and a second one cancels the requests that still run.
fn stop_on_signals(shutdown: Shutdown) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut signals = runtime.block_on(async { signals() })?;
    let watch = async move {
        let mut next = async || {
            futures_util::future::select_all(signals.iter_mut().map(|kind| Box::pin(kind.recv()))).await;
        };
        next().await;
        terminal::note("stopping once the running requests end; interrupt again to cancel them");
        shutdown.begin();
        next().await;
        shutdown.now();
    };
    std::thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(watch)).map(drop)
}

#[cfg(unix)]
fn signals() -> std::io::Result<[tokio::signal::unix::Signal; 2]> {
    use tokio::signal::unix::{SignalKind, signal};
    Ok([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?])
}

#[cfg(windows)]
fn signals() -> std::io::Result<[tokio::signal::windows::CtrlC; 1]> {
    Ok([tokio::signal::windows::ctrl_c()?])
}

/// Reads an address as people write `OLLAMA_HOST`: the scheme, the host and the port may each be left out.
pub fn address(text: &str) -> Result<SocketAddr, BadInput> {
    let bare = text.trim().trim_start_matches("http://").trim_end_matches('/');
    let bare = match bare.trim_start_matches(':').parse::<u16>() {
        Ok(port) if !bare.starts_with("::") => format!("127.0.0.1:{port}"),
        _ => bare.to_owned(),
    };
    let found = bare.to_socket_addrs().or_else(|_| (bare.trim_matches(['[', ']']), DEFAULT_PORT).to_socket_addrs());
    let first = found.into_iter().flatten().min_by_key(SocketAddr::is_ipv6);
    first.ok_or_else(|| BadInput(format!("it is not an address; write one such as 127.0.0.1:{DEFAULT_PORT}")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn addresses_may_leave_parts_out() {
        for (text, expected) in [
            ("127.0.0.1:80", "127.0.0.1:80"),
            ("http://0.0.0.0:80/", "0.0.0.0:80"),
            ("0.0.0.0", "0.0.0.0:11435"),
            (":80", "127.0.0.1:80"),
            ("80", "127.0.0.1:80"),
            ("::1", "[::1]:11435"),
            ("[::1]:80", "[::1]:80"),
        ] {
            assert_eq!(super::address(text).unwrap().to_string(), expected);
        }
    }
}
