//! What can go wrong in a back end.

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
    /// The weights or the cache do not fit.
    #[error(
        "{device} has {:.1} GB free but {:.1} GB are needed; use a smaller model or context, or another device",
        *.available as f64 / 1e9,
        *.needed as f64 / 1e9
    )]
    OutOfMemory {
        /// The device's id.
        device: String,
        /// Bytes asked for.
        needed: u64,
        /// Bytes at hand.
        available: u64,
    },
    /// The device failed or was lost while in use.
    #[error("{0}")]
    Device(String),
    /// The weights could not be read.
    #[error("cannot read the weights: {0}")]
    Read(#[from] std::io::Error),
}

impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        Self::Device(format!("candle: {error}"))
    }
}
