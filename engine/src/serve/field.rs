//! Reads a request's JSON so that every refusal names its field. Null means absent, as both APIs' clients assume.

use std::fmt::Display;

use serde::Deserialize;
use serde_json::Value;

use super::error::{ApiError, Result};

/// The most entries in any list that is walked: messages, their parts, calls and tools.
const MAX_ITEMS: usize = 20_000;

/// A place in a request, which may hold nothing.
#[derive(Clone)]
pub struct BodyField<'a> {
    pub value: &'a Value,
    /// Such as `messages[2].content`.
    path: String,
}

impl<'a> BodyField<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, path: String::new() }
    }

    pub fn get(&self, name: &str) -> Self {
        let path = if self.path.is_empty() { name.to_owned() } else { format!("{}.{name}", self.path) };
        Self { value: &self.value[name], path }
    }

    /// The member `name`, which must be an object if it is there.
    pub fn object(&self, name: &str) -> Result<Self> {
        let field = self.get(name);
        if field.is_absent() || field.value.is_object() { Ok(field) } else { Err(field.fault("it must be an object")) }
    }

    /// This field, or `other` if this is absent.
    pub fn or(self, other: Self) -> Self {
        if self.is_absent() && !other.is_absent() { other } else { self }
    }

    pub fn is_absent(&self) -> bool {
        self.value.is_null()
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        let item = |(index, value)| Self { value, path: format!("{}[{index}]", self.path) };
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) if items.len() <= MAX_ITEMS => Ok(items.iter().enumerate().map(item).collect()),
            Value::Array(_) => Err(self.fault(format_args!("it has more than {MAX_ITEMS} entries; send fewer"))),
            _ => Err(self.fault("it must be a list")),
        }
    }

    pub fn read<T: Deserialize<'a>>(&self) -> Result<Option<T>> {
        Option::deserialize(self.value).map_err(|error| self.fault(error))
    }

    pub fn need<T: Deserialize<'a>>(&self) -> Result<T> {
        self.read()?.ok_or_else(|| self.fault("it is required"))
    }

    /// A string, which is empty if it is absent.
    pub fn text(&self) -> Result<&'a str> {
        Ok(self.read()?.unwrap_or_default())
    }

    /// A boolean, which is false if it is absent.
    pub fn flag(&self) -> Result<bool> {
        Ok(self.read()?.unwrap_or_default())
    }

    /// A whole number, however it is written: some clients send `4096.0`.
    pub fn integer(&self) -> Result<Option<i128>> {
        let Some(number) = self.read::<serde_json::Number>()? else { return Ok(None) };
        let whole = number.as_i128().or(number.as_f64().filter(|n| n.fract() == 0.0).map(|n| n as i128));
        whole.map(Some).ok_or_else(|| self.fault("it must be a whole number"))
    }

    pub fn count(&self) -> Result<Option<usize>> {
        let count = |n: i128| usize::try_from(n).map_err(|_| self.fault("it must be 0 or more, and fit in 64 bits"));
        self.integer()?.map(count).transpose()
    }

    /// Refuses a field that asks for what cannot be done, unless it is empty.
    pub fn unsupported(&self, remedy: &str) -> Result<()> {
        let empty = match self.value {
            Value::Null => true,
            Value::Bool(set) => !set,
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(members) => members.is_empty(),
            Value::Number(_) => false,
        };
        if empty { Ok(()) } else { Err(self.fault(format_args!("it is not supported; {remedy}"))) }
    }

    /// Refuses a setting that is not implemented, unless it has the value at which it does nothing.
    pub fn only(&self, neutral: f64) -> Result<()> {
        match self.read::<f64>()? {
            Some(value) if value != neutral => {
                Err(self.fault(format_args!("only {neutral} is supported; leave it out")))
            }
            _ => Ok(()),
        }
    }

    pub fn fault(&self, reason: impl Display) -> ApiError {
        ApiError { param: Some(self.path.clone()), ..ApiError::bad_request(format_args!("{}: {reason}", self.path)) }
    }
}
