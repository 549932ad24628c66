//! Why the engine could not do what it was asked.

use qwen_run_format::FormatError;
use qwen_run_kernels::memory::Bytes;

use crate::report::Answer;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be loaded or a request could not be run. An answer that is cut or invalid is no error: its
/// [`Status`](crate::report::Status) says so. Only `extract`, which has no status to give, makes it one.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option is out of range, or does not suit the model.
    #[error("{0}")]
    Options(String),
    /// A schema, pattern or grammar was refused.
    #[error(transparent)]
    Format(std::sync::Arc<FormatError>),
    /// The prompt leaves no room for an answer.
    #[error("the prompt has {tokens} tokens but the context holds {context}, answer included; {}", too_long(*.tokens, *.limit))]
    #[non_exhaustive]
    PromptTooLong {
        /// The prompt's length.
        tokens: usize,
        /// The context's length.
        context: usize,
        /// The longest context that the model has.
        limit: usize,
    },
    /// A document, an image, or a batch's input or journal, is wrong.
    #[error("{0}")]
    Input(String),
    /// No model has this name.
    #[error("{0}")]
    ModelNotFound(String),
    /// The model's files are damaged or unsupported, or its template refused the conversation.
    #[error("{0}")]
    Model(String),
    /// A download, or reading or writing a file, failed.
    #[error("{0}")]
    Io(String),
    /// The request needs more memory than there is, even with nothing else running.
    #[error("the request needs {} for its KV cache, but there is room for {}; shorten it, or free some memory", Bytes::at_least(*.needed), Bytes::at_most(*.available))]
    #[non_exhaustive]
    TooLarge {
        /// The bytes that it needs.
        needed: u64,
        /// The most bytes that it could have.
        available: u64,
    },
    /// Memory ran out for this request. The engine can still be used.
    #[error("{0}")]
    OutOfMemory(String),
    /// The device is absent, too small, wrong in its self-check, or lost.
    #[error("{0}")]
    Device(String),
    /// A request for embeddings or a ranking was cancelled. A reply that is cancelled is no error: its finish says so.
    #[error("the request was cancelled")]
    Cancelled,
    /// A [`Rule`](crate::options::Rule) could not decide.
    #[error("{0}")]
    Rule(String),
    /// [`Request::extract`](crate::run::Request::extract) got an answer that may not be handed on.
    #[error("the answer is not usable: {}", .0.fault().map_or("", |fault| &fault.reason))]
    Unusable(Box<Answer>),
}

fn too_long(tokens: usize, limit: usize) -> String {
    let split = "read it in parts with the option split";
    match tokens < limit {
        true => format!("shorten it, {split}, or raise the context, up to {limit}"),
        false => format!("the model reads at most {limit}, so shorten it or {split}"),
    }
}

impl Error {
    /// Whether the input is wrong, so that trying again unchanged cannot help.
    pub fn is_input(&self) -> bool {
        !matches!(
            self,
            Self::Io(_) | Self::OutOfMemory(_) | Self::Device(_) | Self::Cancelled | Self::Rule(_) | Self::Unusable(_)
        )
    }

    #[doc(hidden)]
    pub fn from_model(error: qwen_run_models::Error) -> Self {
        match error {
            error if error.is_not_found() => Self::ModelNotFound(error.to_string()),
            error if error.is_input() => Self::Model(error.to_string()),
            error => Self::Io(error.to_string()),
        }
    }

    pub(crate) fn from_device(error: qwen_run_kernels::Error) -> Self {
        match error {
            qwen_run_kernels::Error::Shape(_) => Self::Model(error.to_string()),
            qwen_run_kernels::Error::Read(_) => Self::Io(error.to_string()),
            _ => Self::Device(error.to_string()),
        }
    }

    /// A tower is loaded and run for a request, which may pass once there is memory again.
    pub(crate) fn from_tower(error: qwen_run_kernels::Error) -> Self {
        if error.is_out_of_memory() { Self::OutOfMemory(error.to_string()) } else { Self::from_device(error) }
    }
}

impl From<FormatError> for Error {
    fn from(error: FormatError) -> Self {
        match error {
            FormatError::Thread { reason, .. } => Self::Io(reason),
            error => Self::Format(error.into()),
        }
    }
}

impl From<qwen_run_models::ImageError> for Error {
    fn from(error: qwen_run_models::ImageError) -> Self {
        Self::Input(error.to_string())
    }
}

impl From<qwen_run_documents::DocumentError> for Error {
    fn from(error: qwen_run_documents::DocumentError) -> Self {
        match error {
            qwen_run_documents::DocumentError::Cancelled => Self::Cancelled,
            error if error.is_input() => Self::Input(error.to_string()),
            error => Self::Io(error.to_string()),
        }
    }
}
