//! Reads a request's JSON so that every refusal names its field. Null means absent, as both APIs' clients assume.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::rc::Rc;

use serde::Deserialize;
use serde_json::Value;

use super::error::{Result, WireError};

/// The most entries in any list that is walked: messages, their parts, calls and tools.
const MAX_ITEMS: usize = 20_000;

/// A place in a request, which may hold nothing.
#[derive(Clone)]
pub struct BodyField<'a> {
    /// Null if it holds nothing.
    pub value: &'a Value,
    /// Such as `messages[2].content`.
    path: String,
    /// The paths that have been asked for, of those that lead through no list.
    asked: Option<Rc<RefCell<BTreeSet<String>>>>,
}

impl<'a> BodyField<'a> {
    /// The whole body.
    pub fn root(value: &'a Value) -> Self {
        Self { value, path: String::new(), asked: Some(Rc::default()) }
    }

    /// An entry of a list, whose [unread](Self::unread) members are to be known too.
    pub(super) fn watched(self) -> Self {
        Self { asked: Some(Rc::default()), ..self }
    }

    /// The member `name`, which then counts as read.
    pub fn get(&self, name: &str) -> Self {
        let path = self.path_of(name);
        self.asked.iter().for_each(|asked| _ = asked.borrow_mut().insert(path.clone()));
        Self { value: &self.value[name], path, asked: self.asked.clone() }
    }

    fn path_of(&self, name: &str) -> String {
        if self.path.is_empty() { name.to_owned() } else { format!("{}.{name}", self.path) }
    }

    /// Notes that these members are known, and change nothing here.
    pub fn pass_over(&self, names: &[&str]) {
        names.iter().for_each(|name| drop(self.get(name)));
    }

    /// The members that nobody has asked for, here and in each object that somebody has looked into.
    pub fn unread(&self) -> Vec<Self> {
        let Some(asked) = &self.asked else { return Vec::new() };
        let members = self.value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let unread = |(name, value): (&String, &'a Value)| {
            let member = Self { value, path: self.path_of(name), asked: self.asked.clone() };
            let inside = format!("{}.", member.path);
            let is_opened = asked.borrow().range(inside.clone()..).next().is_some_and(|path| path.starts_with(&inside));
            // A name with a dot only looks like a path that was asked for.
            match asked.borrow().contains(&member.path) && !name.contains('.') {
                false => vec![member],
                true if is_opened => member.unread(),
                true => Vec::new(),
            }
        };
        members.flat_map(unread).collect()
    }

    /// Such as `messages[2].content`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The member `name`, which must be an object if it is there.
    pub fn object(&self, name: &str) -> Result<Self> {
        let field = self.get(name);
        if field.is_absent() || field.value.is_object() { Ok(field) } else { Err(field.fault("it must be an object")) }
    }

    /// The member `inner` of the member `outer`. An `outer` that is no object stays unread.
    pub fn within(&self, outer: &str, inner: &str) -> Self {
        let asked = self.asked.clone().filter(|_| self.value[outer].is_object());
        Self { asked, ..self.clone() }.get(outer).get(inner)
    }

    /// This field, or `other` if this is absent.
    pub fn or(self, other: Self) -> Self {
        if self.is_absent() && !other.is_absent() { other } else { self }
    }

    /// Whether it is missing or null.
    pub fn is_absent(&self) -> bool {
        self.value.is_null()
    }

    /// The entries of a list, which is empty if it is absent.
    pub fn items(&self) -> Result<Vec<Self>> {
        let item = |(index, value)| Self { value, path: format!("{}[{index}]", self.path), asked: None };
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) if items.len() <= MAX_ITEMS => Ok(items.iter().enumerate().map(item).collect()),
            Value::Array(_) => Err(self.fault(format_args!("it has more than {MAX_ITEMS} entries; send fewer"))),
            _ => Err(self.fault("it must be a list")),
        }
    }

    /// Its value, unless it is absent.
    pub fn read<T: Deserialize<'a>>(&self) -> Result<Option<T>> {
        Option::deserialize(self.value).map_err(|error| self.fault(error))
    }

    /// Its value, which is required.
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

    /// A whole number that is not negative.
    pub fn count(&self) -> Result<Option<usize>> {
        let count = |n: i128| usize::try_from(n).map_err(|_| self.fault("it must be 0 or more, and fit in 64 bits"));
        self.integer()?.map(count).transpose()
    }

    /// Whether it asks for nothing, as clients write a field that is not in use.
    pub fn is_empty(&self) -> bool {
        match self.value {
            Value::Null => true,
            Value::Bool(set) => !set,
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(members) => members.is_empty(),
            Value::Number(_) => false,
        }
    }

    /// Refuses a field that asks for what cannot be done, unless it is empty.
    pub fn unsupported(&self, remedy: &str) -> Result<()> {
        if self.is_empty() { Ok(()) } else { Err(self.fault(format_args!("it is not supported; {remedy}"))) }
    }

    /// Refuses a setting that is not implemented, unless it has the value at which it does nothing, or 0.
    pub fn only(&self, neutral: f64) -> Result<()> {
        match self.read::<f64>()? {
            Some(value) if value != neutral && value != 0.0 => {
                Err(self.fault(format_args!("only {neutral} is supported; leave it out")))
            }
            _ => Ok(()),
        }
    }

    /// The error that names this field.
    pub fn fault(&self, reason: impl Display) -> WireError {
        WireError::Field { path: self.path.clone(), reason: reason.to_string(), code: None }
    }
}
