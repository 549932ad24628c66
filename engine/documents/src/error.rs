//! Why a document could not be read.

pub(crate) type Result<T, E = DocumentError> = std::result::Result<T, E>;

/// Why a document could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DocumentError {
    /// The file is absent, damaged, too large or of a kind that is not read.
    #[error("{name} {fault}")]
    File {
        /// Its path, or what else it is called.
        name: String,
        /// The cause and the remedy, which go on from the name.
        fault: String,
    },
    /// The name of an encoding, or the time limit, is wrong.
    #[error("{0}")]
    Setting(String),
    /// The process that reads documents could not be run. The file itself may be fine.
    #[error("{0}")]
    Reader(String),
    /// The caller stopped the reading.
    #[error("the reading was cancelled")]
    Cancelled,
}

impl DocumentError {
    /// Whether the input is wrong, so that trying again unchanged cannot help.
    pub fn is_input(&self) -> bool {
        matches!(self, Self::File { .. } | Self::Setting(_))
    }
}
