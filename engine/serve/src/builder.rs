//! The settings of a server.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use qwen_run_core::wire::ReplyDefaults;
use qwen_run_core::{Engine, EngineBuilder, Options};
use tokio::sync::{Semaphore, watch};

use super::catalog::Catalog;
use super::connections::ConnectionLimits;
use super::guard::{Access, Guard};
use super::metrics::Metrics;
use super::openai::responses::Store;
use super::pool::{KeepAlive, ModelPool};
use super::{Level, Log, PREPARING, Server, Shared, Stage};
use crate::error::ServeError;

const MAX_QUEUE: usize = 4096;
/// Beside those of the requests in the queue. With the usual queue, all fit the usual limit of 1,024 open files.
const SPARE_CONNECTIONS: u32 = 256;
const MAX_IDLE: Duration = Duration::from_secs(24 * 3600);

/// Settings for a server, made by [`Server::builder`].
#[must_use = "nothing listens until `bind` is called"]
pub struct ServerBuilder {
    models: Vec<String>,
    engine: EngineBuilder,
    max_queue: usize,
    max_models: usize,
    keep_alive: KeepAlive,
    idle_timeout: Duration,
    store_bytes: usize,
    access: Access,
    defaults: ReplyDefaults,
    log: Log,
}

impl ServerBuilder {
    pub(super) fn new() -> Self {
        Self {
            models: Vec::new(),
            engine: Engine::builder(""),
            max_queue: 512,
            max_models: 3,
            keep_alive: KeepAlive::USUAL,
            idle_timeout: Duration::from_secs(30),
            store_bytes: 64 << 20,
            access: Access::default(),
            defaults: ReplyDefaults { options: Options::default(), require_all: false },
            log: Arc::new(|_, _| {}),
        }
    }

    /// Offers a model beside those that are installed. It is named as for [`Engine::builder`], and requests call a file
    /// by its stem.
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.models.push(model.into());
        self
    }

    /// Changes how every model is loaded. A context that is set here caps each request, whatever its model's limit.
    pub fn engine(self, change: impl FnOnce(EngineBuilder) -> EngineBuilder) -> Self {
        Self { engine: change(self.engine), ..self }
    }

    /// The most requests that run or wait, up to 4,096. More get status 503. The default is 512.
    pub fn max_queue(self, max_queue: usize) -> Self {
        Self { max_queue, ..self }
    }

    /// The most models in memory. The least recently used one makes room. The default is 3.
    pub fn max_models(self, max_models: usize) -> Self {
        Self { max_models, ..self }
    }

    /// How long an idle model stays in memory, unless a request says. The default is five minutes.
    pub fn keep_alive(self, keep_alive: impl Into<KeepAlive>) -> Self {
        Self { keep_alive: keep_alive.into(), ..self }
    }

    /// How long a connection may take to send a request's headers, from its opening or its last reply, and how long
    /// its client may leave a reply unread once the system's buffers are full. The default is 30 seconds.
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// The memory for the responses that later requests may refer to. The default is 64 MiB, and 0 stores none.
    pub fn store_bytes(self, store_bytes: usize) -> Self {
        Self { store_bytes, ..self }
    }

    /// The options that apply where a request is silent. A request always brings its own format and tools.
    pub fn defaults(mut self, mut options: Options) -> Self {
        (options.format, options.tools, options.tool_choice) = Default::default();
        self.defaults.options = options;
        self
    }

    /// Sets `SchemaOptions::require_all` for requests that are silent.
    pub fn require_all(mut self, require_all: bool) -> Self {
        self.defaults.require_all = require_all;
        self
    }

    /// Requires `Authorization: Bearer KEY` or `X-Api-Key: KEY` of every request but `/health`.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.access.key = Some(key.into());
        self
    }

    /// Lets web pages of an origin such as `https://app.example` call the server. Pages on this machine always may.
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.access.origins.push(origin.into());
        self
    }

    /// Accepts this name in the `Host` header on loopback, as a proxy may send it.
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.access.hosts.push(name.into());
        self
    }

    /// Hears what an operator should know, such as a model that was loaded or a request that failed.
    pub fn on_log(self, log: impl Fn(Level, &str) + Send + Sync + 'static) -> Self {
        Self { log: Arc::new(log), ..self }
    }

    /// Takes the address, where port 0 is any free one, and finds the models, downloading them if need be.
    pub fn bind(self, address: SocketAddr) -> Result<Server, ServeError> {
        let Self {
            models,
            mut engine,
            max_queue,
            max_models,
            keep_alive,
            idle_timeout,
            store_bytes,
            access,
            defaults,
            log,
        } = self;
        if idle_timeout.is_zero() || idle_timeout > MAX_IDLE {
            return Err(ServeError::Options("the idle timeout must be above 0, and at most a day".into()));
        }
        if !(1..=MAX_QUEUE).contains(&max_queue) {
            return Err(ServeError::Options(format!(
                "the queue must hold from 1 to {MAX_QUEUE} requests, not {max_queue}"
            )));
        }
        if max_models == 0 {
            return Err(ServeError::Options("there must be room for at least 1 model".into()));
        }
        engine.settings.check()?;
        defaults.options.check()?;
        qwen_run_kernels::heap::fit_process_limits();
        let guard = Guard::new(access, address, &log)?;
        let taken =
            |error| ServeError::Io(format!("cannot listen on {address}; choose another address with --host: {error}"));
        let listener = TcpListener::bind(address).map_err(taken)?;
        let shared = Shared {
            guard,
            catalog: Catalog::new(&models, &engine, &log)?,
            // Models differ in their limits, so the cap on the context is applied to each request.
            context: engine.settings.context.take(),
            pool: ModelPool::start(engine, max_models, keep_alive, log.clone())?,
            defaults,
            queue: Arc::new(Semaphore::new(max_queue)),
            max_queue,
            preparing: Semaphore::new(PREPARING),
            stage: watch::Sender::new(Stage::Serving),
            responses: Store::new(store_bytes),
            metrics: Metrics::new(),
            log,
        };
        let limits = ConnectionLimits { connections: max_queue as u32 + SPARE_CONNECTIONS, idle: idle_timeout };
        Ok(Server { address: listener.local_addr().map_err(taken)?, listener, limits, shared: Arc::new(shared) })
    }
}
