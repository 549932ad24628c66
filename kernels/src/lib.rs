//! The arithmetic of qwen-run. It knows no model and no text.
//!
//! A [`Device`] loads a [`Graph`] of [`Layer`]s into a [`Backend`], which runs [`Step`]s. A [`Runner`] builds those steps from
//! [`Sequence`]s and keeps the books of their state. A [`split::Pipeline`] is a back end made of several. A device also
//! loads a [`tower::Tower`], whose results enter a sequence as an [`Inset`].
//!
//! This crate is a part of `qwen-run`, which is the one with a stable interface.

pub mod candle;
pub mod check;
pub mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
pub mod heap;
pub mod memory;
pub mod random;
pub mod speed;
pub mod split;
pub mod threads;
pub mod tower;
pub mod tune;

mod backend;
mod error;
#[cfg(any(feature = "vulkan", feature = "cuda"))]
pub mod gpu;
mod graph;
mod inset;
mod layer;
mod matrix;
mod rope;
mod runner;
mod select;
mod state;
mod step;
mod tensor_type;
#[cfg(feature = "vulkan")]
pub mod vulkan;

pub use backend::{Backend, Device, DeviceInfo, DeviceKind, HeadRows, Segment, Stage, Widths};
pub use error::{Error, Result};
pub use graph::{Graph, MatrixId, OutputHead, VectorId};
pub use inset::{Grid, Inset, MAX_INSET_PLANES};
pub use layer::{
    Attention, CONVOLUTION_TAPS, DeltaHeads, DeltaNet, Dense, Experts, FeedForward, Heads, Layer, Mixer, QkNorm,
    SharedExpert,
};
pub use matrix::{Matrix, ReadAt};
pub use rope::{Place, Rope, RopePairs};
pub use runner::{Feed, Runner};
pub use select::{Candidate, MAX_TOP_K, Penalties, Pick, Selection, Survey};
pub use state::{BLOCK_POSITIONS, BlockId, BlockKind, KvType, Sequence, StateLayout};
pub use step::{MAX_OUTPUTS, MAX_ROWS, Recurrence, Run, Step, TokenId};
pub use tensor_type::TensorType;
