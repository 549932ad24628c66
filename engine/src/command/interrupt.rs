//! Ctrl-C. It cancels the reply that is being written; with none, or pressed again, it ends the program.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use qwen_run_core::Cancel;

use crate::command::exit;

static CURRENT: Mutex<Option<Cancel>> = Mutex::new(None);

fn current() -> MutexGuard<'static, Option<Cancel>> {
    CURRENT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes over Ctrl-C. Call it once.
pub fn install() -> Result<()> {
    let installed = ctrlc::set_handler(|| match current().take() {
        Some(cancel) => cancel.cancel(),
        None => std::process::exit(exit::INTERRUPTED.into()),
    });
    installed
        .map_err(|error| match error {
            ctrlc::Error::System(cause) => anyhow::Error::new(cause),
            other => other.into(),
        })
        .context("cannot start the thread that waits for Ctrl-C")
}

/// Runs `work` with a switch that the next Ctrl-C throws.
pub fn cancellable<T>(work: impl FnOnce(&Cancel) -> T) -> T {
    let cancel = Cancel::new();
    throwing(&cancel, || work(&cancel))
}

/// Runs `work`, during which the next Ctrl-C throws `cancel`.
pub fn throwing<T>(cancel: &Cancel, work: impl FnOnce() -> T) -> T {
    *current() = Some(cancel.clone());
    let result = work();
    *current() = None;
    result
}
