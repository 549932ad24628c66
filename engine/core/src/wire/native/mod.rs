//! Settings, options and conversations as JSON, for programs that are not written in Rust.

mod options;
mod request;
mod settings;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use self::settings::apply_settings;
use crate::error::{Error, Result};
use crate::options::declaration::Declared;

/// The members that are not null.
fn members<'a>(object: &'a Value, what: &str) -> Result<impl Iterator<Item = (&'a str, &'a Value)> + use<'a>> {
    let object: &Map<_, _> =
        object.as_object().ok_or_else(|| Error::Options(format!("{what} must be a JSON object")))?;
    Ok(object.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.as_str(), value)))
}

/// Sets the field `name`. An error calls it `what`, and lists the declared names after the `others`.
fn set_declared<T: Declared>(all: &mut T, name: &str, value: &Value, what: &str, others: &[&str]) -> Result<()> {
    let names =
        || others.iter().copied().chain(T::DECLARATIONS.iter().map(|it| it.name)).collect::<Vec<_>>().join(", ");
    let unknown = || Error::Options(format!("there is no {what} {name:?}; the {what}s are {}", names()));
    let declaration = T::DECLARATIONS.iter().find(|it| it.name == name).ok_or_else(unknown)?;
    declaration.set(all, value).map_err(|why| wrong(name, why))
}

fn read<T: DeserializeOwned>(name: &str, value: &Value) -> Result<T> {
    T::deserialize(value).map_err(|error| wrong(name, error))
}

fn wrong(name: &str, why: impl std::fmt::Display) -> Error {
    Error::Options(format!("{name} is wrong: {why}"))
}
