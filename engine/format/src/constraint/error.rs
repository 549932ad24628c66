//! Why a format cannot be used, and the guards that turn deep recursion and panics into such errors.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

/// A schema, pattern or grammar that is refused, or that has run into a work limit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    /// The JSON Schema is malformed, unsatisfiable, too large, or refers outside itself.
    #[error("the schema is refused at {}: {reason}", crate::pointer::place(pointer))]
    #[non_exhaustive]
    Schema {
        /// A JSON pointer into the schema; empty for the whole of it.
        pointer: String,
        /// What is wrong there.
        reason: String,
    },
    /// A pattern, a choice or a grammar is unusable, or the answer cannot go on within it.
    #[error("{reason}")]
    #[non_exhaustive]
    Grammar {
        /// What is wrong.
        reason: String,
    },
    /// The system would not start the thread that compiles it. The format itself may be fine.
    #[error("{reason}")]
    #[non_exhaustive]
    Thread {
        /// The system's cause.
        reason: String,
    },
}

impl FormatError {
    /// The JSON pointer of the fault, if it lies in a schema.
    pub fn pointer(&self) -> Option<&str> {
        match self {
            Self::Schema { pointer, .. } => Some(pointer),
            Self::Grammar { .. } | Self::Thread { .. } => None,
        }
    }

    /// What is wrong, without the place.
    pub fn reason(&self) -> &str {
        match self {
            Self::Schema { reason, .. } | Self::Grammar { reason } | Self::Thread { reason } => reason,
        }
    }

    /// A fault at this JSON pointer of a schema.
    #[doc(hidden)]
    pub fn schema(pointer: impl Into<String>, reason: impl Display) -> Self {
        Self::Schema { pointer: pointer.into(), reason: one_line(reason) }
    }

    pub(crate) fn grammar(reason: impl Display) -> Self {
        Self::Grammar { reason: one_line(reason) }
    }
}

/// Messages of other crates quote the input, over several lines and at any length.
fn one_line(message: impl Display) -> String {
    const END_CHARS: usize = 200;
    let message = message.to_string().replace(char::is_control, " ");
    let chars: Vec<char> = message.split_whitespace().collect::<Vec<_>>().join(" ").chars().collect();
    if chars.len() <= 2 * END_CHARS {
        return String::from_iter(chars);
    }
    format!("{} … {}", String::from_iter(&chars[..END_CHARS]), String::from_iter(&chars[chars.len() - END_CHARS..]))
}

/// Pages are committed only as they are touched, but a limit on the process's data counts them all.
const DEEP_STACK_BYTES: usize = 128 << 20;

/// Runs recursive work on a stack that holds it at our depth limits, whatever thread the caller is on.
pub(crate) fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, FormatError> {
    on_stack(DEEP_STACK_BYTES, work)
}

/// The same for work that is done for each answer and is known to need fewer `bytes`.
pub(crate) fn on_stack<T: Send>(bytes: usize, work: impl FnOnce() -> T + Send) -> Result<T, FormatError> {
    thread::scope(|scope| {
        let worker = thread::Builder::new()
            .name("grammar".into())
            .stack_size(bytes.min(DEEP_STACK_BYTES))
            .spawn_scoped(scope, work);
        let worker =
            worker.map_err(|error| FormatError::Thread { reason: format!("cannot start a thread: {error}") })?;
        worker.join().map_err(|_| parser_fault())
    })
}

/// llguidance reports broken invariants by panicking.
pub(super) fn contain<T>(work: impl FnOnce() -> Result<T, FormatError>) -> Result<T, FormatError> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| parser_fault())?
}

fn parser_fault() -> FormatError {
    FormatError::grammar("the grammar engine failed on this format; simplify the format")
}
