//! Writes a file tensor by tensor, so that no more than a piece of one is ever in memory.

use std::{
    io::{BufWriter, Write},
    path::Path,
};

use qwen_run_kernels::TensorType;

use super::{
    DEFAULT_ALIGNMENT, MAGIC,
    types::{ValueType, tensor_type_code},
};
use crate::{Error, Result};

/// Metadata, encoded as it is added.
#[derive(Default)]
pub(crate) struct Entries {
    count: u64,
    bytes: Vec<u8>,
}

impl Entries {
    pub fn count(&mut self, key: &str, value: usize) {
        // A reader refuses the saturated value, where it might accept a wrapped one.
        self.entry(key, ValueType::U32).extend(u32::try_from(value).unwrap_or(u32::MAX).to_le_bytes());
    }

    pub fn number(&mut self, key: &str, value: f32) {
        self.entry(key, ValueType::F32).extend(value.to_le_bytes());
    }

    pub fn flag(&mut self, key: &str, value: bool) {
        self.entry(key, ValueType::Bool).push(value.into());
    }

    pub fn text(&mut self, key: &str, value: &str) {
        put_string(self.entry(key, ValueType::String), value);
    }

    pub fn strings(&mut self, key: &str, values: &[String]) {
        let bytes = self.array(key, ValueType::String, values.len());
        values.iter().for_each(|value| put_string(bytes, value));
    }

    pub fn integers(&mut self, key: &str, values: &[i32]) {
        self.array(key, ValueType::I32, values.len()).extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }

    fn array(&mut self, key: &str, item: ValueType, len: usize) -> &mut Vec<u8> {
        let bytes = self.entry(key, ValueType::Array);
        bytes.extend((item as u32).to_le_bytes());
        bytes.extend((len as u64).to_le_bytes());
        bytes
    }

    fn entry(&mut self, key: &str, kind: ValueType) -> &mut Vec<u8> {
        self.count += 1;
        put_string(&mut self.bytes, key);
        self.bytes.extend((kind as u32).to_le_bytes());
        &mut self.bytes
    }
}

fn put_string(bytes: &mut Vec<u8>, text: &str) {
    bytes.extend((text.len() as u64).to_le_bytes());
    bytes.extend(text.as_bytes());
}

/// A tensor that is yet to be written.
pub(crate) struct Planned {
    pub name: String,
    pub kind: TensorType,
    /// Outermost first.
    pub shape: Vec<usize>,
}

impl Planned {
    pub fn bytes(&self) -> u64 {
        (self.shape.iter().product::<usize>() / self.kind.block_size() * self.kind.type_size()) as u64
    }
}

/// Writes a file to `out`, which is `path` or will become it. `fill` is called with each tensor's index in turn, and
/// hands that tensor's bytes to its second argument, in as many pieces as it likes.
pub(crate) fn write(
    out: impl Write,
    path: &Path,
    entries: &Entries,
    tensors: &[Planned],
    mut fill: impl FnMut(usize, &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>,
) -> Result<()> {
    let mut out = BufWriter::new(out);
    let mut put = |bytes: &[u8]| out.write_all(bytes).map_err(Error::io("write", path));
    put(&header(entries, tensors))?;
    for (index, tensor) in tensors.iter().enumerate() {
        let mut written = 0;
        fill(index, &mut |bytes| {
            written += bytes.len() as u64;
            put(bytes)
        })?;
        assert_eq!(written, tensor.bytes(), "the size of {}", tensor.name);
        put(&vec![0; (written.next_multiple_of(DEFAULT_ALIGNMENT) - written) as usize])?;
    }
    out.flush().map_err(Error::io("write", path))
}

fn header(entries: &Entries, tensors: &[Planned]) -> Vec<u8> {
    let counts = [tensors.len() as u64, entries.count].map(u64::to_le_bytes);
    let mut bytes = [&MAGIC, &3u32.to_le_bytes(), counts.as_flattened(), &entries.bytes].concat();
    let mut offset = 0u64;
    for tensor in tensors {
        put_string(&mut bytes, &tensor.name);
        bytes.extend((tensor.shape.len() as u32).to_le_bytes());
        bytes.extend(tensor.shape.iter().rev().flat_map(|&size| (size as u64).to_le_bytes()));
        bytes.extend(tensor_type_code(tensor.kind).to_le_bytes());
        bytes.extend(offset.to_le_bytes());
        offset += tensor.bytes().next_multiple_of(DEFAULT_ALIGNMENT);
    }
    bytes.resize(bytes.len().next_multiple_of(DEFAULT_ALIGNMENT as usize), 0);
    bytes
}
