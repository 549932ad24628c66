//! The cells of a table, and the types of its columns.

use std::fmt;

use chrono::{DateTime, FixedOffset, NaiveDate};
use serde_json::value::RawValue;

use crate::line::on_one_line;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cell {
    #[default]
    Empty,
    Flag(bool),
    /// As it is spelled.
    Number(String),
    Date(NaiveDate),
    /// With its spelling.
    Moment(DateTime<FixedOffset>, String),
    Text(String),
}

/// What all cells of a column are, but for the empty ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Unknown,
    Flag,
    Integer,
    Float,
    Date,
    Moment,
    Text,
}

impl Kind {
    /// Of a JSON Schema's types or formats. A number that may be a string is how pydantic declares a `Decimal`.
    pub fn declared(names: &[String]) -> Self {
        let is_decimal = names.iter().any(|name| name == "number");
        let names = names.iter().filter(|name| !(is_decimal && *name == "string"));
        names.fold(Self::Unknown, |kind, name| kind.and(Self::named(name)))
    }

    fn named(name: &str) -> Self {
        match name {
            "boolean" => Self::Flag,
            "integer" => Self::Integer,
            "number" => Self::Float,
            "date" => Self::Date,
            "date-time" => Self::Moment,
            _ => Self::Text,
        }
    }

    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown, kind) | (kind, Self::Unknown) => kind,
            (Self::Integer, Self::Float) | (Self::Float, Self::Integer) => Self::Float,
            _ if self == other => self,
            _ => Self::Text,
        }
    }
}

impl Cell {
    /// A JSON value. A string is a date or a number only in a column that is `declared` so.
    pub fn of_json(json: &str, declared: Kind) -> Self {
        match json.as_bytes().first() {
            None | Some(b'n') => Self::Empty,
            Some(b't' | b'f') => Self::Flag(json == "true"),
            Some(b'"') => Self::of_text(serde_json::from_str(json).unwrap_or_else(|_| json.into()), declared),
            Some(b'[') => Self::of_list(json),
            Some(b'{') => Self::Text(on_one_line(json)),
            Some(_) => Self::Number(json.into()),
        }
    }

    fn of_text(text: String, declared: Kind) -> Self {
        match declared {
            Kind::Date if let Ok(date) = text.parse::<NaiveDate>() => Self::Date(date),
            Kind::Moment if let Ok(moment) = DateTime::parse_from_rfc3339(&text) => Self::Moment(moment, text),
            Kind::Float if is_exact_number(&text) => Self::Number(text),
            _ => Self::Text(text),
        }
    }

    /// Plain items are joined with semicolons, unless that would hide where one ends.
    fn of_list(json: &str) -> Self {
        let items: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
        let plain = |item: &&RawValue| {
            let text = (!item.get().starts_with(['[', '{'])).then(|| Self::of_json(item.get(), Kind::Text).to_string());
            text.filter(|text| !text.is_empty() && !text.contains(';'))
        };
        Self::Text(
            items.iter().map(plain).collect::<Option<Vec<_>>>().map_or_else(|| on_one_line(json), |it| it.join("; ")),
        )
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Empty => Kind::Unknown,
            Self::Flag(_) => Kind::Flag,
            Self::Number(digits) if digits.parse::<i64>().is_ok() => Kind::Integer,
            // A float would change the digits of a longer integer.
            Self::Number(digits) if digits.contains(['.', 'e', 'E']) && digits.parse().is_ok_and(f64::is_finite) => {
                Kind::Float
            }
            Self::Date(_) => Kind::Date,
            Self::Moment(..) => Kind::Moment,
            Self::Number(_) | Self::Text(_) => Kind::Text,
        }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => Ok(()),
            Self::Flag(flag) => flag.fmt(f),
            Self::Date(date) => date.fmt(f),
            Self::Number(text) | Self::Moment(_, text) | Self::Text(text) => f.write_str(text),
        }
    }
}

/// Whether it is spelled as JSON spells numbers, with no more digits than a float keeps.
fn is_exact_number(text: &str) -> bool {
    let digits = text.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
    text.parse::<serde_json::Number>().is_ok() && digits <= f64::DIGITS as usize
}
