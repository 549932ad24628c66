//! The crate as the engine uses it, on files and servers that the tests make.

mod common;
mod convert;
mod families;
mod golden;
#[cfg(feature = "hub")]
mod hub;
mod loading;
mod logits;
#[cfg(feature = "hub")]
mod mock_hub;
mod stores;
mod text;
mod towers;
