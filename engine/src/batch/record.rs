//! From the rows of an input file to the records of one shard, each with its id and its prompt.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::BatchBuilder;
use super::expected::Expected;
use super::rows::{InputFormat, Row, Rows, tidy};
use super::template::Template;
use crate::{Error, Format, Result};

/// The field that holds the prompt when there is no template.
const PROMPT: &str = "prompt";
/// The field of a plain line.
const TEXT: &str = "text";

/// One unit of work.
pub struct Record {
    /// Its place among the records of the whole input, from 1.
    pub number: u64,
    /// Its `id` as the input spells it, or else its number.
    pub id: Box<RawValue>,
    /// What to ask, or what is wrong with the record.
    pub question: Result<Question, String>,
    /// The texts that the prompt was made from, as the input has them. A template's fields have their names.
    pub sources: Vec<(Option<String>, String)>,
    /// Its right answer, if the batch is scored and it has one.
    pub expected: Option<Expected>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Question {
    Text(String),
    Messages(Vec<Turn>),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Turn {
    pub role: Speaker,
    pub content: String,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Speaker {
    System,
    User,
    Assistant,
    Tool,
}

/// Every Nth record, beginning with the Kth. It is parsed from `K/N`.
///
/// `0/N` is `N/N`, so job arrays may count from 0 or from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub(super) remainder: u64,
    pub(super) count: u64,
}

impl Shard {
    pub(super) const ALL: Self = Self { remainder: 0, count: 1 };
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('/').map(|(k, n)| (k.parse::<u64>(), n.parse())) {
            Some((Ok(k), Ok(count @ 1..))) if k <= count => Ok(Self { remainder: k % count, count }),
            _ => Err(Error::Options("write a shard as K/N, with K from 1 to N, or from 0 to N - 1".into())),
        }
    }
}

/// The records of one shard, in order.
pub struct Records {
    pub rows: Rows,
    template: Option<Template>,
    shard: Shard,
    /// The fields that hold the right answer.
    expect: Vec<String>,
    answers_are_json: bool,
}

impl Records {
    pub fn open(plan: &BatchBuilder) -> Result<Self> {
        let BatchBuilder { template, expect, .. } = plan;
        let mut columns = template.as_ref().map_or(vec![PROMPT], |template| template.fields().collect());
        columns.extend(expect.iter().map(String::as_str));
        let rows = Rows::open(&plan.input, plan.input_format, &columns)?;
        let stray = template.iter().flat_map(Template::fields).find(|name| !same_name(name, TEXT));
        if let (InputFormat::Lines, Some(name)) = (rows.format, stray.or(expect.first().map(String::as_str))) {
            let remedy = "use {text}, or --input-format for a table or JSON Lines";
            return Err(Error::Input(format!("a plain line has no field {{{name}}}; {remedy}")));
        }
        let answers_are_json = plan.options.format.as_ref().is_some_and(Format::is_json);
        Ok(Self { rows, template: template.clone(), shard: plan.shard, expect: expect.clone(), answers_are_json })
    }

    pub fn next(&mut self) -> Result<Option<Record>> {
        while let Some((number, row)) = self.rows.next()? {
            if number % self.shard.count != self.shard.remainder {
                continue;
            }
            let wrong = |fault: String| Error::Input(format!("record {number}: {fault}"));
            let (fields, fault) = self.fields(row);
            let id = fields.get("id").filter(|id| id.get() != "\"\"");
            let id = id.map_or_else(|| to_raw_value(&number), |id| Ok(id.to_owned()));
            return Ok(Some(Record {
                number,
                id: id.map_err(|error| wrong(error.to_string()))?,
                // The cells of a row that does not fit its header may stand under the wrong names.
                expected: if fault.is_none() { self.expected(&fields).map_err(wrong)? } else { None },
                question: fault.map_or_else(|| self.question(&fields), Err),
                sources: self.sources(&fields),
            }));
        }
        Ok(None)
    }

    fn expected<'a>(&'a self, fields: &Fields) -> Result<Option<Expected>, String> {
        let value = |name: &'a String| {
            let value = fields.get(name).map_or(Ok(Value::Null), |json| serde_json::from_str(json.get()));
            value.map(|value| (name.as_str(), value)).map_err(|error| format!("the field {name:?} is wrong: {error}"))
        };
        Expected::new(self.expect.iter().map(value).collect::<Result<_, _>>()?, self.answers_are_json)
    }

    /// As many of the row's fields as can be read, and what is wrong with it.
    fn fields(&self, row: Row) -> (Fields, Option<String>) {
        let Some(cells) = row else {
            return (Fields::default(), Some("the record is not UTF-8 text; save the file as UTF-8".into()));
        };
        let named = |names: &[String]| {
            Fields(names.iter().zip(&cells).filter_map(|(name, cell)| RecordField::of_cell(name, cell)).collect())
        };
        match self.rows.format {
            InputFormat::Lines => (named(&[if self.template.is_some() { TEXT } else { PROMPT }.into()]), None),
            InputFormat::Csv => {
                let header = &self.rows.header;
                let columns = header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
                let fault = "the row has more cells than the header; put quotes around a cell that holds the separator";
                (named(header), cells.iter().skip(columns).any(|cell| !cell.trim().is_empty()).then(|| fault.into()))
            }
            InputFormat::Jsonl => match serde_json::from_str::<BTreeMap<_, _>>(cells[0].trim()) {
                Ok(members) => (
                    Fields(members.into_iter().map(|(name, json)| RecordField { name, json, cell: None }).collect()),
                    None,
                ),
                Err(error) => (Fields::default(), Some(format!("the line is not a JSON object: {error}"))),
            },
        }
    }

    fn sources(&self, fields: &Fields) -> Vec<(Option<String>, String)> {
        let Some(template) = &self.template else {
            return fields.as_written(PROMPT).map(|text| (None, text)).into_iter().collect();
        };
        let mut seen = BTreeSet::new();
        let names = template.fields().filter(|name| seen.insert(*name));
        names.filter_map(|name| Some((Some(name.to_owned()), fields.as_written(name)?))).collect()
    }

    fn question(&self, fields: &Fields) -> Result<Question, String> {
        let messages = fields.get("messages").filter(|_| self.rows.format == InputFormat::Jsonl);
        let text = match (&self.template, messages, fields.get(PROMPT).is_some()) {
            (Some(template), ..) if template.fields().all(|name| fields.is_blank(name)) => {
                return Err("every field that the template names is empty".into());
            }
            (Some(template), ..) => template.fill(|name| fields.text(name))?,
            (None, None, true) => fields.text(PROMPT)?,
            (None, Some(messages), false) => {
                let turns = serde_json::from_str(messages.get());
                return turns.map(Question::Messages).map_err(|error| format!("\"messages\" is wrong: {error}"));
            }
            (None, Some(_), true) => return Err("the record has both \"prompt\" and \"messages\"; keep one".into()),
            (None, None, false) => {
                return Err("the record has no \"prompt\" or \"messages\"; add one, or use --template".into());
            }
        };
        if text.trim().is_empty() { Err("the prompt is empty".into()) } else { Ok(Question::Text(text)) }
    }
}

struct RecordField {
    name: String,
    /// The value stays JSON text, so that a long or decimal number keeps its digits.
    json: Box<RawValue>,
    /// A cell or a plain line before it was tidied.
    cell: Option<String>,
}

impl RecordField {
    fn of_cell(name: &str, cell: &str) -> Option<Self> {
        Some(Self { name: name.into(), json: to_raw_value(&tidy(cell)).ok()?, cell: Some(cell.into()) })
    }
}

/// A record's fields.
#[derive(Default)]
struct Fields(Vec<RecordField>);

impl Fields {
    /// The fields that have exactly this name or, if none has, this name in another letter case.
    fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a RecordField> {
        let exact = self.0.iter().any(|field| field.name == name);
        self.0.iter().filter(move |field| if exact { field.name == name } else { same_name(&field.name, name) })
    }

    fn get<'a>(&'a self, name: &'a str) -> Option<&'a RawValue> {
        self.named(name).next().map(|field| &*field.json).filter(|value| value.get() != "null")
    }

    /// The same as [`Self::text`], but a cell keeps its blanks and line ends.
    fn as_written(&self, name: &str) -> Option<String> {
        self.named(name).next()?.cell.clone().or_else(|| self.text(name).ok())
    }

    fn is_blank(&self, name: &str) -> bool {
        self.text(name).is_ok_and(|text| text.trim().is_empty())
    }

    /// A string's text, nothing for `null`, and any other value as JSON.
    fn text(&self, name: &str) -> Result<String, String> {
        match self.named(name).map(|field| field.json.get()).collect::<Vec<_>>()[..] {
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

/// Whether two names of a field differ at most in letter case and in the blanks around them.
pub fn same_name(a: &str, b: &str) -> bool {
    a.trim().to_lowercase() == b.trim().to_lowercase()
}
