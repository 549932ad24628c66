//! The server, driven over loopback as its clients drive it, and the commands about models.

#![cfg(all(feature = "cli", feature = "serve"))]

#[path = "../common/mod.rs"]
mod common;

mod access;
mod anthropic;
mod commands;
mod completions;
mod constraints;
mod embedded;
mod embeddings;
mod failures;
mod harness;
#[cfg(feature = "documents")]
mod images;
mod limits;
#[cfg(target_os = "linux")]
mod memory;
mod ollama;
mod openai;
mod options;
mod privacy;
#[cfg(feature = "hub")]
mod pull;
mod reranking;
mod sampling;
mod scripts;
mod service;
mod slips;
#[cfg(target_os = "linux")]
mod soak;
mod store;
mod stored;
mod tools;
