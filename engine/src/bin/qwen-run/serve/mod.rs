//! `qwen-run serve`: Ollama's and OpenAI's HTTP APIs over the library.
//!
//! A request passes the [`guard`], takes a place in the queue, and becomes a [`call::Call`] on a thread of its own.
//! There its API's module reads it into a [`task::Task`], which leases an engine from the [`pool`] and runs.

mod call;
mod catalog;
mod fault;
mod field;
mod guard;
mod history;
mod ollama;
mod openai;
mod pool;
mod settings;
mod task;

use std::net::{SocketAddr, ToSocketAddrs};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::get;
use axum::serve::ListenerExt;
use clap::builder::RangedU64ValueParser;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot, watch};

use self::call::{looked_up, queued};
use self::catalog::Catalog;
use self::guard::{Guard, GuardFlags};
use self::pool::{KeepAlive, Pool};
use self::settings::ReplyDefaults;
use crate::exit::BadInput;
use crate::flags::MachineFlags;
use crate::option_flags::OptionFlags;
use crate::terminal;

/// One above Ollama's, so that the two can run side by side.
const DEFAULT_PORT: u16 = 11435;
/// How many requests compile schemas or tokenize at once. That work takes memory in proportion to the request.
const PREPARING: usize = 8;
/// How long running requests may take to finish after a signal.
const GRACE: Duration = Duration::from_secs(10);
/// How long cancelled requests may then take to say so.
const LAST_WORDS: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on; port 0 takes a free one
    #[arg(long, env = "QWEN_RUN_HOST", value_name = "HOST:PORT", default_value = "127.0.0.1:11435", value_parser = address)]
    host: SocketAddr,
    /// Offer this model beside those that are installed; a file's name is its stem; may be repeated
    #[arg(short, long = "model", env = "QWEN_RUN_MODEL", value_name = "MODEL")]
    models: Vec<String>,
    /// The most requests to one model that share a step, up to 32; more wait
    #[arg(long, value_name = "N", default_value_t = 8)]
    parallel: usize,
    /// The most requests that run or wait; more get 503
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = RangedU64ValueParser::<usize>::new().range(1..=4096))]
    max_queue: usize,
    /// The most models in memory; the least recently used makes room
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    max_models: usize,
    /// How long an idle model stays in memory, such as 90s or 1h; -1 is for ever
    #[arg(long, value_name = "TIME", default_value = "5m", allow_hyphen_values = true)]
    keep_alive: KeepAlive,
    #[command(flatten)]
    machine: MachineFlags,
    #[command(flatten)]
    guard: GuardFlags,
    #[command(flatten)]
    defaults: DefaultFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Defaults for requests")]
struct DefaultFlags {
    /// Make every property that a schema declares required
    #[arg(long)]
    require_all: bool,
    /// Show the schema to the model in the system prompt
    #[arg(long)]
    schema_prompt: bool,
    #[command(flatten)]
    declared: OptionFlags<true>,
}

/// What all requests share.
struct Server {
    guard: Guard,
    catalog: Catalog,
    pool: Arc<Pool>,
    defaults: ReplyDefaults,
    /// The cap on every request's context.
    context: Option<usize>,
    queue: Arc<Semaphore>,
    preparing: Semaphore,
    /// Becomes true when the requests that still run must end.
    stopping: watch::Sender<bool>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Args { host, models, parallel, max_queue, max_models, keep_alive, machine, guard, defaults } = args;
    qwen_run::internals::load::check(&machine.builder("").parallel(parallel))?;
    let mut options = defaults.declared.options()?;
    options.schema_prompt = defaults.schema_prompt;
    options.check()?;
    let defaults = ReplyDefaults { options, require_all: defaults.require_all };
    let guard = Guard::new(guard, host)?;
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().max_blocking_threads(max_queue + PREPARING).build()?;
    let listener = runtime.block_on(TcpListener::bind(host));
    let listener = listener.with_context(|| format!("cannot listen on {host}; choose another address with --host"))?;

    // Models differ in their limits, so the cap on the context is applied to each request.
    let loader = MachineFlags { ctx: None, ..machine.clone() }.builder("").parallel(parallel);
    let server = Arc::new(Server {
        guard,
        catalog: Catalog::new(&models, machine.offline)?,
        pool: Pool::start(loader, max_models, keep_alive)?,
        defaults,
        context: machine.ctx,
        queue: Arc::new(Semaphore::new(max_queue)),
        preparing: Semaphore::new(PREPARING),
        stopping: watch::Sender::new(false),
    });
    let served = runtime.block_on(serve(listener, server));
    // A download or a load cannot be cancelled, and is safe to abandon.
    runtime.shutdown_background();
    served.map(|()| ExitCode::SUCCESS)
}

fn routes(server: Arc<Server>) -> Router {
    Router::new()
        .route("/", get(ollama::GREETING))
        .route("/api/version", looked_up(ollama::models::version))
        .route("/api/tags", looked_up(ollama::models::tags))
        .route("/api/ps", looked_up(ollama::models::ps))
        .route("/api/show", queued(ollama::models::show))
        .route("/api/pull", queued(ollama::models::pull))
        .route("/api/chat", queued(ollama::chat))
        .route("/api/generate", queued(ollama::generate))
        .route("/v1/models", looked_up(openai::models))
        .route("/v1/models/{*name}", get(openai::model))
        .route("/v1/chat/completions", queued(openai::chat::complete))
        .route("/v1/responses", queued(openai::responses::create))
        .fallback(guard::no_route)
        .method_not_allowed_fallback(guard::wrong_method)
        .layer(axum::middleware::from_fn_with_state(server.clone(), guard::check))
        .with_state(server)
}

/// Serves until a signal. Running requests then get [`GRACE`] to finish, which a second signal cuts short.
async fn serve(listener: TcpListener, server: Arc<Server>) -> Result<()> {
    let mut signals = Signals::new()?;
    terminal::note(format_args!("listening on http://{}", listener.local_addr()?));
    // Without this a streamed token would wait for the last one's acknowledgement. It only costs time if it fails.
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    let (close, closed) = oneshot::channel::<()>();
    let serving =
        axum::serve(listener, routes(server.clone())).with_graceful_shutdown(async { closed.await.unwrap_or(()) });
    let winding_down = async {
        signals.next().await;
        drop(close);
        terminal::note("stopping once the running requests end; interrupt again to cancel them");
        let _ = tokio::time::timeout(GRACE, signals.next()).await;
        server.stopping.send_replace(true);
        tokio::time::sleep(LAST_WORDS).await;
    };
    tokio::select! {
        served = serving => Ok(served?),
        () = winding_down => Ok(()),
    }
}

/// Ctrl-C, and on Unix SIGTERM. They are caught from the moment that this is made.
struct Signals {
    #[cfg(unix)]
    kinds: [tokio::signal::unix::Signal; 2],
    #[cfg(windows)]
    kinds: [tokio::signal::windows::CtrlC; 1],
}

impl Signals {
    #[cfg(unix)]
    fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { kinds: [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?] })
    }

    #[cfg(windows)]
    fn new() -> std::io::Result<Self> {
        Ok(Self { kinds: [tokio::signal::windows::ctrl_c()?] })
    }

    async fn next(&mut self) {
        futures_util::future::select_all(self.kinds.iter_mut().map(|kind| Box::pin(kind.recv()))).await;
    }
}

/// Reads an address as people write `OLLAMA_HOST`: the scheme, the host and the port may each be left out.
fn address(text: &str) -> Result<SocketAddr, BadInput> {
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
