//! What can go wrong in finding and reading a model.

use std::{
    io,
    path::{Path, PathBuf},
};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be found or read. Every message is one line, with no control characters.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no model of that name, or the name is not one that a model could have.
    #[error("{0}")]
    NotFound(String),
    /// The model has no vision tower, or none that can be had.
    #[error("{0}")]
    Blind(String),
    /// A file is damaged, or holds something that is not supported.
    #[error("cannot use {path:?}: {fault}")]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it, and what to do.
        fault: String,
    },
    /// The chat template is broken, or refuses the conversation.
    #[error("cannot apply the model's chat template: {0}")]
    Template(String),
    /// The vocabulary has no token for a character of the text.
    #[error("the model's vocabulary cannot encode the character U+{:04X}; remove it from the text", u32::from(*.0))]
    Unencodable(char),
    /// The hub refused a download, or it failed on the way.
    #[error("cannot download {repo}: {reason}")]
    Download {
        /// The repository, as `owner/name`.
        repo: String,
        /// Why, and what to do.
        reason: String,
    },
    /// The disk failed.
    #[error("cannot {action} {path:?}: {error}")]
    Io {
        /// A verb, such as `read`.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        error: io::Error,
    },
    /// Weights could not be converted.
    #[error(transparent)]
    Kernels(#[from] qwen_run_kernels::Error),
}

impl Error {
    /// Whether the fault lies in what the user gave, and not in the network or the disk.
    pub fn is_input(&self) -> bool {
        match self {
            Self::NotFound(_) | Self::Blind(_) | Self::File { .. } | Self::Template(_) | Self::Unencodable(_) => true,
            Self::Download { .. } | Self::Io { .. } => false,
            Self::Kernels(qwen_run_kernels::Error::Read(error)) => error.kind() == io::ErrorKind::InvalidData,
            Self::Kernels(error) => matches!(error, qwen_run_kernels::Error::Shape(_)),
        }
    }

    /// Whether there is no such model.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::NotFound(_))
    }

    pub(crate) fn file(path: &Path, fault: impl Into<String>) -> Self {
        Self::File { path: path.to_owned(), fault: fault.into() }
    }

    /// For `map_err`.
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io { action, path: path.to_owned(), error }
    }
}

/// Text from a file or a server, made fit for a message: bounded, and with its control characters escaped.
pub(crate) fn one_line(text: &str) -> String {
    const MAX_CHARACTERS: usize = 240;
    let mut characters = text.chars();
    let mut line = String::new();
    for character in characters.by_ref().take(MAX_CHARACTERS) {
        match character.is_control() {
            true => line.extend(character.escape_default()),
            false => line.push(character),
        }
    }
    line.extend(characters.next().map(|_| '…'));
    line
}

/// The same, in quotes.
pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", one_line(text))
}
