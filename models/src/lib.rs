//! From files to a model: its weights as a graph, its tokenizer and its chat template.
//!
//! [`locate`] turns a name into a GGUF file, and [`Model::open`] checks that file and hands out its parts.
//!
//! This crate is a part of `qwen-run`, which is the one with a stable interface.

#![forbid(unsafe_code)]

pub mod decoder;
pub mod synthetic;
pub mod vision;

mod config;
mod convert;
mod error;
mod export;
mod family;
mod files;
mod gguf;
mod hyperparameters;
mod image;
mod locate;
mod mix;
mod model;
mod sampling;
mod template;
mod tokenizer;

pub use config::{Config, DeltaDims, Dims, ExpertDims, Purpose};
pub use error::{Error, Result};
pub use family::{Chat, Family};
pub use image::{Image, ImageError};
pub use locate::{Defaults, Fetch, Installed, Located, Progress, StoreKind, Stores, installed, locate, locate_named};
pub use locate::{Removed, TowerPlace, repository_of};
pub use mix::Mix;
pub use model::{Model, Summary};
pub use sampling::SamplingDefaults;
pub use template::{ChatTemplate, Conversation, Message, Prompt, Role, ToolCall};
pub use tokenizer::{TokenKind, Tokenizer};
