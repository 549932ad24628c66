//! What is noted of each request, for the log and the metrics. None of its text is.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use qwen_run_core::{Answer, Finish};

use super::api_error::ApiError;
use super::{Level, Shared};

/// What nginx logs for a client that went away.
const CLIENT_GONE: u16 = 499;

/// The connection and the working thread share it. It is written out when both are done.
pub struct Record {
    server: Arc<Shared>,
    method: Method,
    /// The pattern, since a path is the client's own text.
    route: String,
    start: Instant,
    facts: Mutex<Facts>,
}

#[derive(Default)]
struct Facts {
    status: Option<u16>,
    /// A stream that fails has already sent its status.
    failure: Option<u16>,
    model: Option<String>,
    /// Of the prompts and of the replies.
    tokens: Option<(usize, usize)>,
}

impl Record {
    fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn name_model(&self, name: &str) {
        self.facts().model = Some(name.into());
    }

    pub fn fail(&self, fault: &ApiError) {
        self.facts().failure = Some(fault.status.as_u16());
    }

    pub fn add(&self, answer: &Answer) {
        self.server.metrics.add_answer(answer);
        let (mut facts, usage) = (self.facts(), answer.usage);
        let (prompt, reply) = facts.tokens.unwrap_or_default();
        facts.tokens = Some((prompt + usage.prompt_tokens, reply + usage.thinking_tokens + usage.answer_tokens));
        if answer.finish == Finish::Cancelled {
            facts.failure = Some(CLIENT_GONE);
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let Facts { status, failure, model, tokens } = std::mem::take(&mut *self.facts());
        let (status, seconds) = (failure.or(status).unwrap_or(CLIENT_GONE), self.start.elapsed().as_secs_f64());
        self.server.metrics.end_request(&self.route, status, seconds);
        let model = model.map(|name| format!(" model={name:?}")).unwrap_or_default();
        let tokens =
            tokens.map(|(prompt, reply)| format!(" prompt_tokens={prompt} reply_tokens={reply}")).unwrap_or_default();
        let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now().max(std::time::UNIX_EPOCH));
        let line = format!("{now} {:.10} {} {status} {seconds:.3}s{model}{tokens}", self.method.as_str(), self.route);
        (self.server.log)(Level::Request, &line);
    }
}

/// Stands before all else.
pub async fn keep(State(server): State<Arc<Shared>>, mut request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    server.metrics.begin_request();
    let record = Arc::new(Record {
        server,
        method: request.method().clone(),
        route,
        start: Instant::now(),
        facts: Mutex::default(),
    });
    request.extensions_mut().insert(record.clone());
    let response = next.run(request).await;
    record.facts().status = Some(response.status().as_u16());
    response
}
