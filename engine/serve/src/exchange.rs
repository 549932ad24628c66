//! Joins a connection, which is asynchronous, to the thread that answers it with the blocking library.

use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::extract::{Request, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json};
use futures_util::{StreamExt, stream};
use qwen_run_core::Cancel;
use qwen_run_core::wire::BodyField;
use qwen_run_models::Located;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};
use tokio::time::timeout;

use super::api_error::{Api, ApiError, OUT_OF_MEMORY, Result, UNAVAILABLE};
use super::pool::{KeepAlive, Lease};
use super::record::Record;
use super::{Level, Shared, Stage, room};

/// Several times the longest context of any Qwen3, even with every character escaped.
pub const MAX_BODY_BYTES: usize = 8 << 20;
/// The same with its images, which take little memory to read.
const MAX_BYTES_WITH_IMAGES: usize = 32 << 20;
/// How long a client may hold its place in the queue while it sends its body.
const BODY_TIME: Duration = Duration::from_secs(30);
/// How long the rest of a refused body is read.
const DRAIN_TIME: Duration = Duration::from_secs(2);

/// How a handler answered.
pub enum Reply {
    Whole(Value),
    /// It has sent its frames with [`Exchange::send`].
    Streamed,
}

/// One request, on its own thread. The first thing that it sends decides the status.
pub struct Exchange {
    pub server: Arc<Shared>,
    /// Thrown when the client goes away, or the server must stop.
    pub cancel: Cancel,
    pub record: Arc<Record>,
    api: Api,
    body: Vec<u8>,
    outlet: mpsc::UnboundedSender<Outgoing>,
}

enum Outgoing {
    Whole(Value),
    Frame(String),
    Error(ApiError),
}

impl Exchange {
    /// Reads the body, whatever its `Content-Type` says.
    pub fn read<T>(&self, read: impl FnOnce(&BodyField) -> Result<T>) -> Result<T> {
        self.prepare(|| {
            let text = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
            let text =
                str::from_utf8(text).map(qwen_run_core::wire::json::mend_surrogates).map_err(|error| error.to_string());
            match text.and_then(|text| serde_json::from_str(&text).map_err(|error| error.to_string())) {
                Ok(body @ Value::Object(_)) => read(&BodyField::root(&body)),
                Ok(_) => Err(ApiError::bad_request("the body must be a JSON object")),
                Err(error) => Err(ApiError::bad_request(format_args!("the body is not JSON in UTF-8: {error}"))),
            }
        })
    }

    /// Does work whose memory grows with the request, of which only a little may go on at once.
    pub fn prepare<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _turn = Handle::current().block_on(self.server.preparing.acquire());
        if self.cancel.is_cancelled() { Err(ApiError::cancelled()) } else { work() }
    }

    /// The model, which is loaded if need be.
    pub fn lease(&self, model: Located, keep_alive: Option<KeepAlive>) -> Result<Lease<'_>> {
        self.record.name_model(&model.name);
        self.server.pool.lease(model, keep_alive, &self.cancel)
    }

    /// Sends one frame of a stream.
    pub fn send(&self, value: &Value) {
        self.send_text(frame(self.api, value));
    }

    /// Sends text that is already framed. Empty text only begins the stream.
    pub fn send_text(&self, text: impl Into<String>) {
        // If nobody listens, the request has been cancelled too.
        let _ = self.outlet.send(Outgoing::Frame(text.into()));
    }
}

fn frame(api: Api, value: &Value) -> String {
    match (api, value["type"].as_str()) {
        (Api::Ollama, _) => format!("{value}\n"),
        (_, Some(event)) => format!("event: {event}\ndata: {value}\n\n"),
        (_, None) => format!("data: {value}\n\n"),
    }
}

/// The connection's end of an exchange. It is dropped when the client goes away, which cancels the work.
struct Inlet {
    outputs: mpsc::UnboundedReceiver<Outgoing>,
    cancel: Cancel,
    stage: watch::Receiver<Stage>,
    /// Shared with the thread: the place is free once the work has ended and its output has been taken.
    _place: Arc<OwnedSemaphorePermit>,
}

impl Inlet {
    async fn next(&mut self) -> Option<Outgoing> {
        tokio::select! {
            output = self.outputs.recv() => return output,
            _ = self.stage.wait_for(|stage| *stage == Stage::Cancelling) => self.cancel.cancel(),
        }
        self.outputs.recv().await
    }

    fn into_stream(self, api: Api, first: String) -> Response {
        let rest = stream::unfold(self, move |mut inlet| async move {
            let text = match inlet.next().await? {
                Outgoing::Frame(text) => text,
                Outgoing::Whole(value) => frame(api, &value),
                Outgoing::Error(fault) => frame(api, &fault.body(api)),
            };
            Some((text, inlet))
        });
        let body = Body::from_stream(stream::iter([first]).chain(rest).map(Ok::<_, Infallible>));
        let kind = if api == Api::Ollama { "application/x-ndjson" } else { "text/event-stream" };
        ([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "no-cache")], body).into_response()
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

type Handler = fn(&Exchange) -> Result<Reply>;

/// A POST route whose requests take a place in the queue.
pub fn queued(handler: Handler) -> MethodRouter<Arc<Shared>> {
    post(move |State(server), Extension(record), request: Request| answer(server, record, request, handler))
}

async fn answer(server: Arc<Shared>, record: Arc<Record>, request: Request, handler: Handler) -> Response {
    let api = Api::of(request.uri());
    let Ok(place) = server.queue.clone().try_acquire_owned().map(Arc::new) else {
        let message = "the server is busy; try again shortly, or raise --max-queue";
        return refuse(request, ApiError::unavailable("server_busy", message)).await;
    };
    if let Err(fault) = room::admit(&server) {
        return refuse(request, logged(&server, fault)).await;
    }
    let body = match read_body(request.into_body()).await {
        Ok(body) => body,
        Err(fault) => return fault.response(api),
    };
    let ((outlet, outputs), cancel) = (mpsc::unbounded_channel(), Cancel::new());
    let mut inlet = Inlet { outputs, cancel: cancel.clone(), stage: server.stage.subscribe(), _place: place.clone() };
    let exchange = Exchange { server, cancel, record, api, body, outlet };
    tokio::task::spawn_blocking(move || {
        let reply = catch_unwind(AssertUnwindSafe(|| handler(&exchange))).unwrap_or_else(|_| Err(ApiError::internal()));
        drop(place);
        let last = match reply {
            Ok(Reply::Streamed) => return,
            Ok(Reply::Whole(value)) => Outgoing::Whole(value),
            Err(fault) => {
                if !exchange.outlet.is_closed() {
                    exchange.record.fail(&fault);
                }
                if fault.code == Some(UNAVAILABLE) {
                    room::make(&exchange.server);
                }
                Outgoing::Error(logged(&exchange.server, fault))
            }
        };
        let _ = exchange.outlet.send(last);
    });
    match inlet.next().await {
        Some(Outgoing::Whole(value)) => Json(value).into_response(),
        Some(Outgoing::Frame(first)) => inlet.into_stream(api, first),
        Some(Outgoing::Error(fault)) => fault.response(api),
        None => ApiError::internal().response(api),
    }
}

/// A GET route. It stands outside the queue, so that a busy server can still be watched.
pub fn looked_up(handler: fn(&Shared) -> Result<Value>) -> MethodRouter<Arc<Shared>> {
    get(move |State(server): State<Arc<Shared>>, uri: Uri| look_up(server, Api::of(&uri), handler))
}

pub async fn look_up(
    server: Arc<Shared>,
    api: Api,
    work: impl FnOnce(&Shared) -> Result<Value> + Send + 'static,
) -> Response {
    let shared = server.clone();
    match tokio::task::spawn_blocking(move || work(&shared)).await.unwrap_or_else(|_| Err(ApiError::internal())) {
        Ok(value) => Json(value).into_response(),
        Err(fault) => logged(&server, fault).response(api),
    }
}

/// Tells the operator of a failure that is not the client's doing.
fn logged(server: &Shared, fault: ApiError) -> ApiError {
    if matches!(fault.code, Some(OUT_OF_MEMORY | UNAVAILABLE)) {
        (server.log)(Level::Warning, &fault.message);
    } else if fault.status.is_server_error() && fault.status != StatusCode::SERVICE_UNAVAILABLE {
        (server.log)(Level::Error, &fault.message);
    }
    fault
}

async fn read_body(body: Body) -> Result<Vec<u8>> {
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    let reading = async {
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| ApiError::bad_request(format_args!("cannot read the body: {error}")))?;
            if bytes.len() + chunk.len() > MAX_BYTES_WITH_IMAGES {
                drain(&mut chunks).await;
                return Err(too_large());
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(())
    };
    let late =
        |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, format_args!("the body took over {BODY_TIME:?} to arrive"));
    timeout(BODY_TIME, reading).await.map_err(late)??;
    if bytes.len() > MAX_BODY_BYTES && bytes.len() - image_bytes(&bytes) > MAX_BODY_BYTES {
        Err(too_large())
    } else {
        Ok(bytes)
    }
}

fn too_large() -> ApiError {
    let [plain, whole] = [MAX_BODY_BYTES, MAX_BYTES_WITH_IMAGES].map(|bytes| bytes >> 20);
    let message = format!("the body is larger than {plain} MiB, or than {whole} MiB with its images; send less");
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

/// The runs of base64 that begin as JPEG, PNG, WebP, GIF, BMP or TIFF do. JSON may escape their slashes and line ends.
fn image_bytes(body: &[u8]) -> usize {
    let starts: [&[u8]; 8] = [b"/9j", b"\\/9j", b"iVBOR", b"UklGR", b"R0lGO", b"Qk", b"SUkq", b"TU0A"];
    let runs = body.split(|byte| !byte.is_ascii_alphanumeric() && !b"+/\\".contains(byte));
    runs.filter(|run| starts.iter().any(|start| run.starts_with(start))).map(<[u8]>::len).sum()
}

/// Turns a request away without keeping its body.
pub async fn refuse(request: Request, fault: ApiError) -> Response {
    let api = Api::of(request.uri());
    drain(&mut request.into_body().into_data_stream()).await;
    fault.response(api)
}

/// Closing a socket that has unread data resets it, and the client would see that in place of the refusal.
async fn drain(chunks: &mut BodyDataStream) {
    let _ = timeout(DRAIN_TIME, async { while let Some(Ok(_)) = chunks.next().await {} }).await;
}
