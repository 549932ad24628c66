//! Typed access to a file's metadata.

use std::{collections::HashMap, ops::Range, sync::Arc};

use serde_json::{Map, Value};

use super::{OpenFile, types::ValueType};
use crate::{Error, Result, error::quoted};

/// Where an array's items lie in the file.
#[derive(Debug)]
pub(super) struct Array {
    pub item: ValueType,
    pub bytes: Range<u64>,
}

/// Scalars are held in memory. Arrays, which are nearly all of a header, stay in the file until they are wanted.
#[derive(Debug)]
pub(crate) struct Metadata {
    pub(super) file: Arc<OpenFile>,
    pub scalars: Map<String, Value>,
    pub(super) arrays: HashMap<String, Array>,
}

impl Metadata {
    /// An error about this file.
    pub fn fault(&self, fault: impl Into<String>) -> Error {
        Error::file(&self.file.path, fault)
    }

    /// The value of `key` as `read` gives it, or an error if there is none.
    pub fn required<'a, T>(&'a self, key: &str, read: impl Fn(&'a Self, &str) -> Result<Option<T>>) -> Result<T> {
        read(self, key)?.ok_or_else(|| self.fault(format!("its metadata lacks {key}; get a complete GGUF file")))
    }

    pub fn text(&self, key: &str) -> Result<Option<&str>> {
        self.scalar(key, "text", Value::as_str)
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.scalar(key, "true or false", Value::as_bool)
    }

    pub fn index(&self, key: &str) -> Result<Option<usize>> {
        self.scalar(key, "a whole number below 2^32", |value| Some(u32::try_from(value.as_u64()?).ok()? as usize))
    }

    /// A size, small enough that the product of two cannot overflow.
    pub fn count(&self, key: &str) -> Result<Option<usize>> {
        self.scalar(key, "a whole number from 1 to 2^24", |value| {
            value.as_u64().filter(|count| (1..=1 << 24).contains(count)).map(|count| count as usize)
        })
    }

    pub fn positive(&self, key: &str) -> Result<Option<f64>> {
        self.scalar(key, "a positive number", |value| {
            value.as_f64().filter(|&number| number > 0.0 && (number as f32).is_normal())
        })
    }

    pub fn strings(&self, key: &str) -> Result<Option<Strings>> {
        Ok(self.array(key, "a list of strings", &[ValueType::String])?.map(Strings))
    }

    pub fn integers(&self, key: &str) -> Result<Option<Vec<i32>>> {
        let bytes = self.array(key, "a list of 32-bit integers", &[ValueType::I32, ValueType::U32])?;
        Ok(bytes.map(|bytes| bytes.as_chunks().0.iter().copied().map(i32::from_le_bytes).collect()))
    }

    pub fn numbers(&self, key: &str) -> Result<Option<Vec<f32>>> {
        let bytes = self.array(key, "a list of 32-bit floats", &[ValueType::F32])?;
        Ok(bytes.map(|bytes| bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()))
    }

    pub fn flags(&self, key: &str) -> Result<Option<Vec<bool>>> {
        let bytes = self.array(key, "a list of booleans", &[ValueType::Bool])?;
        Ok(bytes.map(|bytes| bytes.into_iter().map(|byte| byte != 0).collect()))
    }

    fn scalar<'a, T>(&'a self, key: &str, wanted: &str, read: impl Fn(&'a Value) -> Option<T>) -> Result<Option<T>> {
        if self.arrays.contains_key(key) {
            return Err(self.mismatch(key, wanted));
        }
        self.scalars.get(key).map(|value| read(value).ok_or_else(|| self.mismatch(key, wanted))).transpose()
    }

    fn array(&self, key: &str, wanted: &str, items: &[ValueType]) -> Result<Option<Vec<u8>>> {
        match self.arrays.get(key) {
            Some(Array { item, bytes }) if items.contains(item) => {
                self.file.bytes(bytes.start, (bytes.end - bytes.start) as usize).map(Some)
            }
            None if !self.scalars.contains_key(key) => Ok(None),
            _ => Err(self.mismatch(key, wanted)),
        }
    }

    fn mismatch(&self, key: &str, wanted: &str) -> Error {
        let found = match self.scalars.get(key) {
            Some(Value::String(text)) => quoted(text),
            Some(Value::Null) => "not a number".into(),
            Some(value) => value.to_string(),
            None => "a list of another kind".into(),
        };
        self.fault(format!("{key} should be {wanted}, but is {found}; the file is damaged, so get it again"))
    }
}

/// An array of strings as the file stores it.
pub(crate) struct Strings(Vec<u8>);

impl Strings {
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = self.0.as_slice();
        std::iter::from_fn(move || {
            let (len, after) = rest.split_first_chunk()?;
            let string;
            (string, rest) = after.split_at_checked(usize::try_from(u64::from_le_bytes(*len)).ok()?)?;
            Some(string)
        })
    }
}
