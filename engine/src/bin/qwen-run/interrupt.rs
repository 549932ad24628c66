//! Ctrl-C. It cancels the reply that is being written; with none, or pressed again, it ends the program.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use qwen_run::Cancel;

use crate::exit;

static CURRENT: Mutex<Option<Cancel>> = Mutex::new(None);

fn current() -> MutexGuard<'static, Option<Cancel>> {
    CURRENT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes over Ctrl-C. Call it once.
pub fn install() -> Result<()> {
    Ok(ctrlc::set_handler(|| match current().take() {
        Some(cancel) => cancel.cancel(),
        None => std::process::exit(exit::INTERRUPTED.into()),
    })?)
}

/// Runs `work` with a switch that the next Ctrl-C throws.
pub fn cancellable<T>(work: impl FnOnce(&Cancel) -> T) -> T {
    let cancel = Cancel::new();
    *current() = Some(cancel.clone());
    let result = work(&cancel);
    *current() = None;
    result
}
