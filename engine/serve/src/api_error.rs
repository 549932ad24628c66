//! A refusal or a failure, and how each API words it.

use std::fmt::Display;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use qwen_run_core::Error;
use qwen_run_core::wire::WireError;
use serde_json::{Value, json};

/// A message may quote the request, so only this many characters of each of its ends are kept.
const END_CHARS: usize = 400;

pub const OUT_OF_MEMORY: &str = "out_of_memory";
/// The system or the device would not give something else that the request needs, such as a thread.
pub const UNAVAILABLE: &str = "unavailable";

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

/// Whose conventions a route follows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Ollama,
    OpenAi,
    Anthropic,
}

impl Api {
    pub fn of(uri: &Uri) -> Self {
        match uri.path() {
            path if path.starts_with("/v1/messages") => Self::Anthropic,
            path if path.starts_with("/v1/") => Self::OpenAi,
            _ => Self::Ollama,
        }
    }
}

#[derive(Clone, Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub message: String,
    /// The field at fault.
    pub param: Option<String>,
    /// A name for programs to match on.
    pub code: Option<&'static str>,
    /// An object whose members go beside the error in the body.
    pub details: Option<Box<Value>>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        let mut message = message.to_string();
        let head = message.char_indices().nth(END_CHARS).map(|(at, _)| at);
        let tail = message.char_indices().nth_back(END_CHARS).map(|(at, _)| at);
        if let Some((head, tail)) = head.zip(tail).filter(|(head, tail)| head < tail) {
            message.replace_range(head..tail, " … ");
        }
        Self { status, message, param: None, code: None, details: None }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn internal() -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the server failed on this request; see its log")
    }

    /// Only a shutdown cancels a request whose client is still there to hear of it.
    pub fn cancelled() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping; send the request again later")
    }

    pub fn unavailable(code: &'static str, message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message).code(code)
    }

    pub fn code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn body(&self, api: Api) -> Value {
        let mut body = self.plain_body(api);
        self.details
            .iter()
            .filter_map(|it| it.as_object())
            .flatten()
            .for_each(|(name, value)| body[name] = value.clone());
        body
    }

    fn plain_body(&self, api: Api) -> Value {
        let kind = match self.status {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::FORBIDDEN => "permission_error",
            StatusCode::NOT_FOUND => "not_found_error",
            status if status.is_client_error() => "invalid_request_error",
            _ => "api_error",
        };
        match api {
            Api::Ollama => json!({ "error": self.message }),
            Api::Anthropic => json!({ "type": "error", "error": { "type": kind, "message": self.message } }),
            Api::OpenAi => {
                json!({ "error": { "message": self.message, "type": kind, "param": self.param, "code": self.code } })
            }
        }
    }

    pub fn response(&self, api: Api) -> Response {
        let mut response = (self.status, Json(self.body(api))).into_response();
        let hint = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        response.headers_mut().extend(hint.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        match error {
            Error::ModelNotFound(_) => Self::new(StatusCode::NOT_FOUND, error).code("model_not_found"),
            Error::PromptTooLong { .. } => Self::bad_request(error).code("context_length_exceeded"),
            Error::TooLarge { .. } => Self::new(StatusCode::PAYLOAD_TOO_LARGE, error).code("request_too_large"),
            Error::OutOfMemory(_) => Self::unavailable(OUT_OF_MEMORY, error),
            Error::Io(_) => Self::unavailable(UNAVAILABLE, error),
            Error::Cancelled => Self::cancelled(),
            error if error.is_input() => Self::bad_request(error),
            error => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
        }
    }
}

impl From<WireError> for ApiError {
    fn from(error: WireError) -> Self {
        match error {
            WireError::Field { ref path, code, .. } => {
                Self { param: Some(path.clone()), code, ..Self::bad_request(&error) }
            }
            WireError::Engine(error) => error.into(),
        }
    }
}

impl From<qwen_run_models::Error> for ApiError {
    fn from(error: qwen_run_models::Error) -> Self {
        match error {
            qwen_run_models::Error::Download { .. } => Self::new(StatusCode::BAD_GATEWAY, error),
            error => Error::from_model(error).into(),
        }
    }
}
