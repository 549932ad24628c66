//! The engine: from a request to a judged answer.
//!
//! Each module uses only those that are declared before it.
//!
//! This crate is a part of `qwen-run`, which is the one with a stable interface.

#![forbid(unsafe_code)]

mod cancel;

mod report;

mod error;

pub mod options;

mod generate;

mod outcome;

pub mod model;

mod run;

pub mod wire;

pub use cancel::Cancel;
pub use error::{Error, Result};
pub use generate::grammars;
pub use model::{Device, Engine, EngineBuilder, ModelInfo};
pub use options::{Effort, LogitBias, OnLimit, Options, Rule, Ruling, Sample, SchemaReport, Think, Tool, ToolChoice};
pub use outcome::{Decision, Outcome};
pub use qwen_run_kernels::KvType;
pub use qwen_run_learn::{FieldLesson, FirstAnswer, Label, Learned, Lesson};
pub use qwen_run_models::{Image, ImageError, Message, Progress, Role, ToolCall};
pub use report::{
    Action, Alternative, Answer, Attempt, Check, Conflict, Failure, Field, Finish, FormatId, Loop, Part, Sampling,
    Status, Timings, TokenLogprob, Usage,
};
pub use run::{EmbedRequest, Embeddings, Event, Ranking, Rendered, Request, RerankRequest, Stream, Trials};
