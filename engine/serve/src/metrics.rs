//! `/metrics`, for Prometheus.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use qwen_run_core::Answer;
use serde_json::json;

use super::Shared;

/// Every label's value is one of our own few words, so the number of series is bounded.
type Labelled<M, const N: usize> = Family<[(&'static str, String); N], M>;

pub struct Metrics {
    registry: Registry,
    requests: Labelled<Counter, 2>,
    durations: Labelled<Histogram, 1>,
    tokens: Labelled<Counter, 1>,
    answers: Labelled<Counter, 1>,
    open_requests: Gauge,
    models: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let (requests, tokens, answers, open_requests, models) = Default::default();
        let durations: Labelled<_, 1> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(1.0 / 64.0, 2.0, 16)));
        let registry = Registry::with_prefix("qwen_run");
        let mut it = Self { registry, requests, durations, tokens, answers, open_requests, models };
        it.registry.register("requests", "Requests that have ended", it.requests.clone());
        it.registry.register("request_duration_seconds", "From a request's headers to its end", it.durations.clone());
        it.registry.register(
            "tokens",
            "Tokens read and written; the cached ones are among the prompt's",
            it.tokens.clone(),
        );
        it.registry.register("answers", "Replies by their verdict, or none for free text", it.answers.clone());
        it.registry.register("open_requests", "Requests that run or wait", it.open_requests.clone());
        it.registry.register("loaded_models", "Models in memory", it.models.clone());
        it
    }

    pub fn begin_request(&self) {
        self.open_requests.inc();
    }

    pub fn end_request(&self, route: &str, status: u16, seconds: f64) {
        self.open_requests.dec();
        self.requests.get_or_create(&[("route", route.into()), ("status", status.to_string())]).inc();
        self.durations.get_or_create(&[("route", route.into())]).observe(seconds);
    }

    pub fn add_answer(&self, Answer { usage, status, .. }: &Answer) {
        let kinds = [
            ("prompt", usage.prompt_tokens),
            ("cached", usage.cached_tokens),
            ("thinking", usage.thinking_tokens),
            ("answer", usage.answer_tokens),
        ];
        for (kind, count) in kinds {
            self.tokens.get_or_create(&[("kind", kind.into())]).inc_by(count as u64);
        }
        self.answers.get_or_create(&[("status", json!(status).as_str().unwrap_or("none").into())]).inc();
    }
}

pub async fn get(State(server): State<Arc<Shared>>) -> impl IntoResponse {
    server.metrics.models.set(server.pool.residents().len() as i64);
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &server.metrics.registry);
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
