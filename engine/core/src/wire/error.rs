//! Why a body is refused.

use crate::error::Error;

pub type Result<T, E = WireError> = std::result::Result<T, E>;

/// Why a body is refused.
#[derive(Clone, Debug, thiserror::Error)]
pub enum WireError {
    /// One of its fields is wrong.
    #[error("{path}: {reason}")]
    Field {
        /// Such as `messages[2].content`.
        path: String,
        /// The cause and the remedy.
        reason: String,
        /// A name for programs to match on.
        code: Option<&'static str>,
    },
    /// The engine failed on it. The body itself may be fine.
    #[error(transparent)]
    Engine(#[from] Error),
}

impl WireError {
    /// Gives the fault of a field a name for programs.
    pub fn code(mut self, name: &'static str) -> Self {
        if let Self::Field { code, .. } = &mut self {
            *code = Some(name);
        }
        self
    }
}

impl From<WireError> for Error {
    fn from(error: WireError) -> Self {
        match error {
            WireError::Field { .. } => Self::Options(error.to_string()),
            WireError::Engine(error) => error,
        }
    }
}
