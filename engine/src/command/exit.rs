//! Exit codes, and which one an error gets.

use std::io;

use qwen_run_core::Error;
use qwen_run_format::FormatError;

use crate::command::terminal;

/// Unlike the standard library's, it can be read.
pub struct ExitCode(pub u8);

impl ExitCode {
    pub const SUCCESS: Self = Self(0);
}

impl From<u8> for ExitCode {
    fn from(code: u8) -> Self {
        Self(code)
    }
}

/// A download, a device or the disk failed.
pub const FAILED: u8 = 1;
/// The options, the schema, the model file or the prompt is wrong.
pub const BAD_INPUT: u8 = 2;
/// The answer is cut, invalid, rejected, held for review or a refusal.
pub const UNUSABLE: u8 = 3;
/// What a shell reports for a program ended by Ctrl-C.
pub const INTERRUPTED: u8 = 130;
/// What a shell reports for a program whose reader went away.
const PIPE_CLOSED: u8 = 141;

pub const HELP: &str = "Exit codes: 0 a usable answer; 1 something failed; 2 the input is wrong; \
    3 the answer is cut, invalid, rejected, held for review or a refusal.";

/// Wrong input that the command itself found.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

/// Prints the error as one line, and gives its exit code.
pub fn report(error: anyhow::Error) -> ExitCode {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return PIPE_CLOSED.into();
    }
    terminal::error(format_args!("{error:#}"));
    let input = error.is::<BadInput>()
        || error.downcast_ref().is_some_and(|error: &FormatError| Error::from(error.clone()).is_input())
        || error.downcast_ref().is_some_and(Error::is_input)
        || error.downcast_ref().is_some_and(qwen_run_batch::BatchError::is_input)
        || error.downcast_ref().is_some_and(qwen_run_documents::DocumentError::is_input)
        || error.downcast_ref().is_some_and(qwen_run_models::Error::is_input);
    #[cfg(feature = "serve")]
    let input = input || error.downcast_ref().is_some_and(qwen_run_serve::ServeError::is_input);
    if input { BAD_INPUT } else { FAILED }.into()
}
