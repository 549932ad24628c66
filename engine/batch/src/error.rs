//! Why a batch, a table or a review page failed as a whole.

use qwen_run_core::Error;
use qwen_run_documents::DocumentError;

pub type Result<T, E = BatchError> = std::result::Result<T, E>;

/// Why a batch, a table or a review page failed as a whole. A record that fails gets an error line instead.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// A setting is wrong, or does not suit the input.
    #[error("{0}")]
    Options(String),
    /// The input, the journal or the corrections are wrong.
    #[error("{0}")]
    Input(String),
    /// Reading or writing a file failed.
    #[error("{0}")]
    Io(String),
    /// The engine refused the options, or failed in a way that is no record's fault.
    #[error(transparent)]
    Engine(#[from] Error),
}

impl BatchError {
    /// Whether the input is wrong, so that trying again unchanged cannot help.
    pub fn is_input(&self) -> bool {
        Error::from(self.clone()).is_input()
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        matches!(self, Self::Engine(Error::Cancelled))
    }
}

impl From<DocumentError> for BatchError {
    fn from(error: DocumentError) -> Self {
        Self::Engine(error.into())
    }
}

impl From<BatchError> for Error {
    fn from(error: BatchError) -> Self {
        match error {
            BatchError::Options(fault) => Self::Options(fault),
            BatchError::Input(fault) => Self::Input(fault),
            BatchError::Io(fault) => Self::Io(fault),
            BatchError::Engine(error) => error,
        }
    }
}
