//! From files to a model: its weights as a graph, its tokenizer and its chat template.
//!
//! This crate is a part of `qwen-run`, which is the one with a stable interface.

pub mod decoder;
pub mod synthetic;

mod config;
mod error;
mod mix;

pub use config::{Architecture, Config};
pub use error::{Error, Result};
pub use mix::Mix;
