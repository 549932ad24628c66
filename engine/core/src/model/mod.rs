//! A model in memory: finding its files, choosing its device, and the [`Engine`] that owns it.

pub mod card;
pub mod device;
mod engine;
mod habits;
mod load;
mod settings;
pub(crate) mod sight;

pub use device::Device;
pub use engine::{Engine, ModelInfo};
pub(crate) use engine::{Loaded, stopped};
pub(crate) use habits::{Ending, Habits};
pub use load::EngineBuilder;
pub use qwen_run_models::Defaults;
pub use settings::{EngineSettings, MemorySize};
