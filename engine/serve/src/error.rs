//! Why a server could not start or go on.

use qwen_run_core::Error;

/// Why a server could not start or go on. A request that fails is no such error.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// A setting of the server is wrong.
    #[error("{0}")]
    Options(String),
    /// The system refused the address or a thread.
    #[error("{0}")]
    Io(String),
    /// A model could not be offered, or the settings for models or requests are wrong.
    #[error(transparent)]
    Engine(#[from] Error),
}

impl ServeError {
    /// Whether the input is wrong, so that trying again unchanged cannot help.
    pub fn is_input(&self) -> bool {
        Error::from(self.clone()).is_input()
    }
}

impl From<ServeError> for Error {
    fn from(error: ServeError) -> Self {
        match error {
            ServeError::Options(fault) => Self::Options(fault),
            ServeError::Io(fault) => Self::Io(fault),
            ServeError::Engine(error) => error,
        }
    }
}
