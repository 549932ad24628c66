//! Settings, options and conversations as JSON, for programs that are not written in Rust.

mod options;
mod request;
mod settings;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{Error, Result};

/// The members that are not null.
fn members<'a>(object: &'a Value, what: &str) -> Result<impl Iterator<Item = (&'a str, &'a Value)> + use<'a>> {
    let object: &Map<_, _> =
        object.as_object().ok_or_else(|| Error::Options(format!("{what} must be a JSON object")))?;
    Ok(object.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.as_str(), value)))
}

fn read<T: DeserializeOwned>(name: &str, value: &Value) -> Result<T> {
    T::deserialize(value).map_err(|error| wrong(name, error))
}

fn wrong(name: &str, why: impl std::fmt::Display) -> Error {
    Error::Options(format!("{name} is wrong: {why}"))
}
