//! What can go wrong in a back end.

use crate::memory::Bytes;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a back end could not load or run a graph.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The driver or the device is absent, or lacks a feature that the kernels need.
    #[error("{0}")]
    Unavailable(String),
    /// The graph or the step is inconsistent, or has a shape that the back end cannot run.
    #[error("{0}")]
    Shape(String),
    /// The weights, the state or a step's scratch space do not fit. What was loaded stays usable.
    #[error(
        "{device} has {} free but {} are needed; use a smaller model or context, or another device",
        Bytes::at_most(*.available),
        Bytes::at_least(*.needed)
    )]
    OutOfMemory {
        /// The device's id.
        device: String,
        /// Bytes asked for.
        needed: u64,
        /// Bytes at hand.
        available: u64,
    },
    /// A GPU's driver lacked memory for its own work, and does not say how much. What was loaded stays usable.
    #[error("{0}")]
    DriverOutOfMemory(String),
    /// The device was lost or reset. Nothing on it can be used, so the model must be loaded again.
    #[error("{0}")]
    DeviceLost(String),
    /// The device failed in some other way.
    #[error("{0}")]
    Device(String),
    /// The weights could not be read.
    #[error("cannot read the weights: {0}")]
    Read(#[from] std::io::Error),
}

impl Error {
    /// Whether the same call may succeed once memory has been freed.
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::OutOfMemory { .. } | Self::DriverOutOfMemory(_))
    }
}

impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        Self::Device(format!("candle: {error}"))
    }
}
