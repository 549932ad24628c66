//! The GGUF container, versions 2 and 3, little-endian.
//!
//! A file is `"GGUF"`, a version, the counts of tensors and of metadata entries, the entries, the tensor table,
//! padding to the alignment, and the tensors' data. A string is a `u64` length and that many bytes.

mod file;
mod metadata;
mod read;
mod split;
mod types;
mod write;

pub(crate) use file::OpenFile;
pub(crate) use metadata::{Metadata, Strings};
pub(crate) use read::{Header, Tensor};
pub(crate) use split::read_parts;
pub(crate) use types::{file_type_name, tensor_type_name};
pub(crate) use write::{Entries, Planned, write};

const MAGIC: [u8; 4] = *b"GGUF";
const DEFAULT_ALIGNMENT: u64 = 32;
