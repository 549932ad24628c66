//! How a record, and a whole input, are known again. Ids and numbers do not do: last month's batch has the same.
//!
//! The digests are a stored format.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::input::Row;
use super::stored_settings::{DIGITS, digest};

/// Every shard looks at every file of a folder, so it reads only this much of either end.
const END_BYTES: u64 = 64 << 10;

/// The digests of a record's texts, by field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digests(BTreeMap<String, String>);

impl Digests {
    /// A line of corrections has its own `id`, `answer` and `review`, so no texts of those names are compared.
    pub fn of<'a>(texts: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Self {
        let is_text = |(field, text): &(&String, &Value)| {
            text.is_string() && !["id", "answer", "review"].contains(&field.as_str())
        };
        Self(texts.into_iter().filter(is_text).map(|(field, text)| (field.clone(), digest(text))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// These, unless there are none.
    pub fn or(self, other: &Self) -> Self {
        if self.is_empty() { other.clone() } else { self }
    }

    /// Whether both are of one record. That is unknown if the only fields that both have are empty.
    pub fn agree(&self, other: &Self) -> Option<bool> {
        let mut shared = self.0.iter().filter_map(|(field, own)| Some((own, other.0.get(field)?)));
        match shared.clone().all(|(own, other)| own == other) {
            true => shared.any(|(own, _)| *own != digest(&"")).then_some(true),
            false => Some(false),
        }
    }
}

/// The digest of all rows of an input in their order, which the shards of one batch have in common.
#[derive(Clone, Default)]
pub struct WholeInput(Sha256);

impl WholeInput {
    pub fn add(&mut self, row: &Row) {
        self.0.update(match &row.file {
            Some(path) => digest(&(row.fields.get("id"), ends(path).ok())),
            None => digest(&Vec::from_iter(row.fields.values())),
        });
    }

    pub fn digest(&self) -> String {
        hex::encode(&self.0.clone().finalize()[..DIGITS / 2])
    }
}

/// A file's length, and the digest of its ends.
fn ends(path: &Path) -> io::Result<(u64, String)> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    let length = file.metadata()?.len();
    file.by_ref().take(END_BYTES).read_to_end(&mut bytes)?;
    file.seek(SeekFrom::Start(length.saturating_sub(END_BYTES).max(END_BYTES)))?;
    file.take(END_BYTES).read_to_end(&mut bytes)?;
    Ok((length, hex::encode(Sha256::digest(bytes))))
}
