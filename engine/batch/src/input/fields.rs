//! A record's fields, by name.

use std::collections::BTreeMap;

use qwen_run_core::wire::json::mend_surrogates;
use qwen_run_format::pointer;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// A journal's line holds a kept field a few levels down, and is read only to a depth of 128.
const MAX_DEPTH: usize = 100;

struct Field {
    name: String,
    /// The value stays JSON text, so that a long or decimal number keeps its digits.
    json: Box<RawValue>,
    /// A cell or a text before it was tidied.
    cell: Option<String>,
}

#[derive(Default)]
pub struct Fields(Vec<Field>);

impl Fields {
    /// The members of a JSON object.
    pub fn of_json(text: &str) -> serde_json::Result<Self> {
        let members: BTreeMap<_, _> = serde_json::from_str(&mend_surrogates(text))?;
        Ok(Self(members.into_iter().map(|(name, json)| Field { name, json, cell: None }).collect()))
    }

    pub fn of_cells<'a>(cells: impl IntoIterator<Item = (&'a str, String)>) -> Self {
        Self::of_values(cells.into_iter().map(|(name, cell)| (name, cell.into())))
    }

    /// Strings among them are tidied, as cells are.
    pub fn of_values<'a>(values: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        let field = |(name, value): (&str, Value)| {
            let (json, cell) = match value {
                Value::String(cell) => (to_raw_value(&tidy(&cell)), Some(cell)),
                value => (to_raw_value(&value), None),
            };
            Some(Field { name: name.into(), json: json.ok()?, cell })
        };
        Self(values.into_iter().filter_map(field).collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|field| field.name.as_str())
    }

    pub fn values(&self) -> impl Iterator<Item = (&str, &RawValue)> {
        self.0.iter().map(|field| (field.name.as_str(), &*field.json))
    }

    /// The values of the fields of this name. If there is none, `a.b` is the member `b` of the field `a`, and `a.0` its
    /// first item.
    fn named(&self, name: &str) -> Vec<&RawValue> {
        let found = named(self.0.iter().map(|field| (&field.name, &*field.json)), name);
        let Some((outer, path)) = name.split_once('.').filter(|_| found.is_empty()) else { return found };
        path.split('.').fold(self.named(outer), |values, step| {
            let members: Vec<_> = values.iter().flat_map(|it| pointer::members(it.get()).unwrap_or_default()).collect();
            named(members.iter().map(|(name, json)| (name, *json)), step)
        })
    }

    /// A cell before it was tidied.
    fn cell(&self, name: &str) -> Option<String> {
        named(self.0.iter().map(|field| (&field.name, &field.cell)), name).first().copied()?.clone()
    }

    /// Whether there is such a field, be it null.
    pub fn has(&self, name: &str) -> bool {
        !self.named(name).is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&RawValue> {
        self.named(name).first().copied().filter(|value| value.get() != "null")
    }

    /// The same as [`Self::text`], but a cell keeps its blanks and line ends.
    pub fn as_written(&self, name: &str) -> Option<String> {
        self.cell(name).or_else(|| self.text(name).ok())
    }

    /// The field's value, or its text if that is a number which would be spelled otherwise.
    pub fn as_typed(&self, name: &str) -> Value {
        self.cell(name).map_or_else(|| self.get(name).map_or(Value::Null, as_typed), Value::from)
    }

    pub fn is_blank(&self, name: &str) -> bool {
        self.text(name).is_ok_and(|text| text.trim().is_empty())
    }

    /// A string's text, nothing for `null`, and any other value as JSON.
    pub fn text(&self, name: &str) -> Result<String, String> {
        match self.named(name).into_iter().map(RawValue::get).collect::<Vec<_>>()[..] {
            [] => Err(format!("the record has no field {name:?}")),
            ["null"] => Ok(String::new()),
            [string] if string.starts_with('"') => {
                serde_json::from_str(string).map_err(|error| format!("the field {name:?} is not text: {error}"))
            }
            [other] => Ok(other.into()),
            _ => Err(format!("the record has several fields named {name:?}; rename one")),
        }
    }
}

/// Those that have exactly this name or, if none has, this name in another letter case.
fn named<'a, T>(all: impl Iterator<Item = (&'a String, T)> + Clone, name: &str) -> Vec<T> {
    let exact = all.clone().any(|(own, _)| own == name);
    all.filter(|(own, _)| if exact { *own == name } else { same_name(own, name) }).map(|(_, it)| it).collect()
}

fn depth(value: &Value) -> usize {
    let members =
        value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|it| it.values()));
    members.map(|member| 1 + depth(member)).max().unwrap_or(0)
}

/// See [`Fields::as_typed`].
pub fn as_typed(json: &RawValue) -> Value {
    let is_exact = |value: &Value| value.as_number().is_none_or(|number| number.to_string() == json.get());
    serde_json::from_str(json.get())
        .ok()
        .filter(|it| is_exact(it) && depth(it) <= MAX_DEPTH)
        .unwrap_or_else(|| json.get().into())
}

/// A cell without the blanks around it, and with `\n` for line ends.
pub fn tidy(cell: &str) -> String {
    cell.trim().replace("\r\n", "\n")
}

/// Whether two names of a field differ at most in letter case and in the blanks around them.
pub fn same_name(a: &str, b: &str) -> bool {
    a.trim().to_lowercase() == b.trim().to_lowercase()
}
