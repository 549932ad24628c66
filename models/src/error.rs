//! What can go wrong in finding and reading a model.

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be found or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Weights could not be converted.
    #[error(transparent)]
    Kernels(#[from] qwen_run_kernels::Error),
}
