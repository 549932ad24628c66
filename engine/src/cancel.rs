//! Stops requests from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A switch that ends the requests that were given it, within one step. Clones are the same switch.
#[derive(Clone, Debug, Default)]
pub struct Cancel {
    thrown: Arc<AtomicBool>,
    /// The switches that throw this one too.
    parents: Vec<Arc<AtomicBool>>,
}

impl Cancel {
    /// A switch that is not yet thrown.
    pub fn new() -> Self {
        Self::default()
    }

    /// A switch that this one throws too, but that can be thrown alone.
    pub fn child(&self) -> Self {
        Self { thrown: Arc::default(), parents: self.parents.iter().chain([&self.thrown]).cloned().collect() }
    }

    /// Ends those requests with [`Finish::Cancelled`](crate::Finish::Cancelled).
    pub fn cancel(&self) {
        self.thrown.store(true, Ordering::Relaxed);
    }

    /// Whether [`Self::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.parents.iter().chain([&self.thrown]).any(|thrown| thrown.load(Ordering::Relaxed))
    }
}
