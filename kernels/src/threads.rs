//! Starting threads without a panic.

use std::{error::Error as _, fmt::Display, sync::LazyLock};

use crate::{Error, Result};

/// Starts rayon's global pool, which would panic at its first use if its threads could not start.
pub fn start_rayon() -> Result<()> {
    // An error without a cause says that the pool is running already.
    static FAULT: LazyLock<Option<String>> =
        LazyLock::new(|| rayon::ThreadPoolBuilder::new().build_global().err()?.source().map(ToString::to_string));
    FAULT.as_ref().map_or(Ok(()), |cause| Err(cannot_start(cause)))
}

/// The error for a thread that the system refused.
pub fn cannot_start(cause: impl Display) -> Error {
    Error::Unavailable(format!("cannot start a thread: {cause}; use fewer, or raise the limit on memory or processes"))
}
