//! Ollama's, OpenAI's and Anthropic's HTTP APIs, over a pool of models that are loaded when a request names them.
//!
//! This crate is a part of `qwen-run`, which is the one with a stable interface.

#![forbid(unsafe_code)]

// A request passes the `guard`, takes a place in the queue, and becomes an `exchange` on a thread of its own. There its
// API's module reads it into a `task`, which leases an engine from the `pool` and runs.
mod anthropic;
mod api_error;
mod builder;
mod catalog;
mod completion;
mod connections;
mod embed;
mod error;
mod exchange;
mod guard;
mod metrics;
mod ollama;
mod openai;
mod pool;
mod record;
mod rerank;
mod room;
mod task;
mod tokens;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use qwen_run_core::wire::ReplyDefaults;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};

pub use self::builder::ServerBuilder;
use self::catalog::Catalog;
pub use self::error::ServeError;
use self::exchange::{looked_up, queued};
use self::guard::Guard;
pub use self::pool::KeepAlive;
use self::pool::ModelPool;

/// How many requests compile schemas or tokenize at once. That work takes memory in proportion to the request.
const PREPARING: usize = 8;

/// How long a request's thread waits for another request. Its stack counts against a limit on memory.
const THREAD_LINGERS: Duration = Duration::from_millis(100);

/// A server that has its address, and is ready to run.
pub struct Server {
    listener: std::net::TcpListener,
    address: SocketAddr,
    limits: connections::ConnectionLimits,
    shared: Arc<Shared>,
}

impl Server {
    /// Settings for a server.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::new()
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A handle that stops it from another thread.
    pub fn shutdown(&self) -> Shutdown {
        Shutdown(self.shared.stage.clone())
    }

    /// Serves until a [`Shutdown`]. It blocks, and has an async runtime of its own, so call it on a plain thread.
    pub fn run(self) -> Result<(), ServeError> {
        let failed = |error| ServeError::Io(format!("cannot serve on {}: {error}", self.address));
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().max_blocking_threads(self.shared.max_queue + PREPARING).thread_keep_alive(THREAD_LINGERS);
        let runtime = runtime.build().map_err(failed)?;
        let served =
            runtime.block_on(connections::serve(self.listener, routes(self.shared.clone()), self.shared, self.limits));
        // A download or a load cannot be cancelled, and is safe to abandon.
        runtime.shutdown_background();
        served.map_err(failed)
    }
}

/// Stops a [`Server`]. Clones stop the same one.
#[derive(Clone, Debug)]
pub struct Shutdown(watch::Sender<Stage>);

impl Shutdown {
    /// Stops listening, and gives the running requests 10 seconds to finish.
    pub fn begin(&self) {
        self.0.send_modify(|stage| *stage = Stage::Draining.max(*stage));
    }

    /// Stops listening, and ends the running requests with an error.
    pub fn now(&self) {
        self.0.send_replace(Stage::Cancelling);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Serving,
    Draining,
    Cancelling,
}

/// How much a line of the server's log matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// A model was offered, loaded or unloaded.
    Note,
    /// The server is open to anyone, or is short of memory.
    Warning,
    /// A request failed, and not by its client's doing.
    Error,
    /// A request has ended. The line has its route, status, time, model and token counts, and none of its text.
    Request,
}

type Log = Arc<dyn Fn(Level, &str) + Send + Sync>;

/// What all requests share.
struct Shared {
    guard: Guard,
    catalog: Catalog,
    pool: Arc<ModelPool>,
    defaults: ReplyDefaults,
    /// The cap on every request's context.
    context: Option<usize>,
    queue: Arc<Semaphore>,
    max_queue: usize,
    preparing: Semaphore,
    stage: watch::Sender<Stage>,
    responses: openai::responses::Store,
    metrics: metrics::Metrics,
    log: Log,
}

impl Shared {
    /// Waits until a shutdown has come this far.
    async fn reaches(&self, stage: Stage) {
        // It cannot fail, as `self` has a sender.
        let _ = self.stage.subscribe().wait_for(|now| *now >= stage).await;
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.pool.close();
    }
}

async fn health(State(server): State<Arc<Shared>>) -> (StatusCode, Json<Value>) {
    match server.pool.is_healthy() {
        true => (StatusCode::OK, Json(json!({ "status": "ok" }))),
        false => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({ "status": "unavailable" }))),
    }
}

fn routes(server: Arc<Shared>) -> Router {
    Router::new()
        .route("/", get(ollama::GREETING))
        .route("/api/version", looked_up(ollama::models::version))
        .route("/api/tags", looked_up(ollama::models::tags))
        .route("/api/ps", looked_up(ollama::models::ps))
        .route("/api/show", queued(ollama::models::show))
        .route("/api/pull", queued(ollama::models::pull))
        .route("/api/chat", queued(ollama::chat))
        .route("/api/generate", queued(ollama::generate))
        .route("/api/embed", queued(embed::ollama))
        .route("/api/embeddings", queued(embed::ollama_single))
        .route("/v1/embeddings", queued(embed::openai))
        .route("/v1/rerank", queued(rerank::rerank))
        .route("/v2/rerank", queued(rerank::rerank))
        .route("/rerank", queued(rerank::rerank))
        .route("/v1/models", looked_up(openai::models))
        .route("/v1/models/{*name}", get(openai::model))
        .route("/v1/chat/completions", queued(openai::chat::complete))
        .route("/v1/responses", queued(openai::responses::create))
        .route("/v1/responses/input_tokens", queued(openai::responses::input_tokens))
        .route("/v1/responses/{id}", get(openai::responses::stored).delete(openai::responses::stored))
        .route("/v1/completions", queued(openai::completions::complete))
        .route("/v1/messages", queued(anthropic::messages))
        .route("/v1/messages/count_tokens", queued(anthropic::count_tokens))
        .route("/tokenize", queued(tokens::tokenize))
        .route("/detokenize", queued(tokens::detokenize))
        .route(guard::HEALTH, get(health))
        .route("/metrics", get(metrics::get))
        .fallback(guard::no_route)
        .method_not_allowed_fallback(guard::wrong_method)
        .layer(axum::middleware::from_fn_with_state(server.clone(), guard::check))
        .layer(axum::middleware::from_fn_with_state(server.clone(), record::keep))
        .with_state(server)
}
