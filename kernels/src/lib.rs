//! The arithmetic of qwen-run. It knows no model and no text.
//!
//! A [`Device`] loads a [`Graph`] into a [`Backend`], which runs [`Step`]s. A [`Runner`] builds those steps from
//! [`Sequence`]s and keeps the books of their cache.
//!
//! This crate is a part of `qwen-run`, which is the one with a stable interface.

pub mod candle;
pub mod check;
pub mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
pub mod memory;
pub mod random;
pub mod speed;
pub mod threads;

mod backend;
mod error;
#[cfg(any(feature = "vulkan", feature = "cuda"))]
pub mod gpu;
mod graph;
mod matrix;
mod runner;
mod select;
mod state;
mod step;
#[cfg(feature = "vulkan")]
pub mod vulkan;

pub use backend::{Backend, Device, DeviceInfo, DeviceKind, HeadRows, Widths};
pub use candle_core::quantized::GgmlDType as TensorType;
pub use error::{Error, Result};
pub use graph::{Dims, Graph, Head, MatrixId, Op, QkNorm, Rope, RopePairs, VectorId};
pub use matrix::{Matrix, Source};
pub use runner::{Feed, Runner};
pub use select::{Candidate, MAX_TOP_K, Penalties, Pick};
pub use state::{BLOCK_POSITIONS, BlockId, Sequence};
pub use step::{MAX_OUTPUTS, MAX_ROWS, Run, Step, TokenId};
