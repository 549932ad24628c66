//! Generation as the library's and the command's users see it.

#[path = "../common/mod.rs"]
mod common;

mod call_habits;
mod command;
mod drafts;
mod embeddings;
mod families;
mod grounding;
#[cfg(feature = "documents")]
mod images;
mod key_order;
mod kv;
mod labels;
mod loops;
mod memory;
mod recommended;
mod reranking;
mod sharing;
mod shortcuts;
mod spelling;
mod templates;
mod text;
mod thinking;
mod tools;
mod tune;
mod xml_tools;
