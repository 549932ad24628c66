//! From the rows of an input file to the records of one shard, each with its id and its prompt.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use qwen_run_core::{Image, Message, Role, wire};
use qwen_run_documents::{Document, Reader};
use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::BatchBuilder;
use super::corrections::{self, Corrections, Subject};
use super::expected::Expected;
use super::identity::{Digests, WholeInput};
use super::input::fields::{Fields, same_name};
use super::input::openai::{self, Body};
use super::input::{Depth, Input, InputFormat, Row};
use super::line::{Provenance, input_digest};
use super::stored_settings::digest;
use super::template::Template;
use crate::error::{BatchError, Result};

/// The field that holds the prompt when there is no template.
pub const PROMPT: &str = "prompt";
/// The field of a plain line or a document.
pub const TEXT: &str = "text";

const ALL_EMPTY: &str = "every field that the template names is empty";

/// One unit of work.
pub struct Record {
    /// Its place among the records of the whole input, from 1.
    pub number: u64,
    /// Its `id` as the input spells it, or else its number.
    pub id: Box<RawValue>,
    /// What to ask, or what is wrong with the record.
    pub question: Result<Question, String>,
    /// What the template shows of it.
    pub images: Vec<Image>,
    /// Why it is not to be answered, although it has a prompt.
    pub misread: Option<String>,
    /// The texts that the prompt was made from, as the input has them. A template's fields have their names.
    pub sources: Vec<(Option<String>, String)>,
    /// Its right answer, if the batch is scored and it has one.
    pub expected: Option<Expected>,
    /// The fields that are carried over.
    pub kept: Map<String, Value>,
    /// What was left out of its file.
    pub warnings: Vec<String>,
    /// The document that it is, if that is no plain text, and the digest of its bytes.
    pub file: Option<(PathBuf, String)>,
    /// The same, if it has been read and has pages.
    pub document: Option<Arc<Document>>,
    /// Its [digest](input_digest) in the first journals, which had a sheet's cells without their formats.
    pub first_digest: Option<String>,
}

impl Record {
    /// Its document, if that has pages, and the name of the source that is its text.
    pub fn document_field(&self) -> Option<(Option<&str>, &Arc<Document>)> {
        let document = self.document.as_ref()?;
        Some((self.sources.iter().find(|(_, text)| *text == document.text)?.0.as_deref(), document))
    }

    /// The texts that spans count in, by the name of their field.
    pub fn texts(&self) -> Map<String, Value> {
        let turns = match &self.question {
            Ok(Question::Messages(turns) | Question::Request(Body { messages: turns, .. })) => &turns[..],
            _ => &[],
        };
        let asked = turns.iter().rfind(|turn| turn.role == Role::User).map(|turn| (PROMPT, &turn.content));
        let sources = self.sources.iter().map(|(field, text)| (field.as_deref().unwrap_or(PROMPT), text));
        sources.chain(asked).map(|(field, text)| (field.to_owned(), text.as_str().into())).collect()
    }
}

pub enum Question {
    Text(String),
    Messages(Vec<Message>),
    Request(Body),
}

/// Journals hash these bytes, so they are a stored format.
impl Serialize for Question {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let turn = |message: &Message| {
            let mut turn = json!({ "role": message.role.name(), "content": message.content });
            if !message.images.is_empty() {
                turn["images"] =
                    message.images.iter().map(|(before, it)| json!([before, hex::encode(it.digest())])).collect();
            }
            if !message.tool_calls.is_empty() {
                turn["tool_calls"] = json!(message.tool_calls);
            }
            turn
        };
        let turns = |messages: &[Message]| messages.iter().map(turn).collect::<Value>();
        match self {
            Self::Text(text) => text.serialize(serializer),
            Self::Messages(messages) => turns(messages).serialize(serializer),
            Self::Request(body) => {
                json!({ "turns": turns(&body.messages), "parameters": body.parameters() }).serialize(serializer)
            }
        }
    }
}

/// Every Nth record, beginning with the Kth. It is parsed from `K/N`.
///
/// `0/N` is `N/N`, so job arrays may count from 0 or from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    pub(super) remainder: u64,
    pub(super) count: u64,
}

impl Shard {
    pub(super) const ALL: Self = Self { remainder: 0, count: 1 };

    pub(super) fn has(self, record: u64) -> bool {
        record % self.count == self.remainder
    }
}

impl TryFrom<String> for Shard {
    type Error = BatchError;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        let Shard { remainder, count } = shard;
        format!("{}/{count}", if remainder == 0 { count } else { remainder })
    }
}

impl FromStr for Shard {
    type Err = BatchError;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('/').map(|(k, n)| (k.parse::<u64>(), n.parse())) {
            Some((Ok(k), Ok(count @ 1..))) if k <= count => Ok(Self { remainder: k % count, count }),
            _ => Err(BatchError::Options("write a shard as K/N, with K from 1 to N, or from 0 to N - 1".into())),
        }
    }
}

/// The records of one shard, in order.
pub struct Records {
    pub input: Input,
    /// Rows that were read to see whether the batch can work at all.
    pub ahead: VecDeque<Row>,
    count: u64,
    plan: BatchBuilder,
    /// The ids of the documents that come before the others of a folder.
    first: Vec<String>,
    /// Of the rows so far, in a shard.
    whole: Option<WholeInput>,
    /// The right answers, if they are in a file of their own.
    labels: Option<Corrections>,
    /// The record that each of their lines was first used for.
    labelled: HashMap<usize, u64>,
}

impl Records {
    pub fn open(plan: &BatchBuilder, first: Vec<String>) -> Result<Self> {
        let labels = plan.settings.expect_corrections.as_ref().map(|it| Corrections::read(&[it])).transpose()?;
        let input = Input::open(&plan.input, &plan.wanted(&first))?;
        let (whole, labelled) = ((plan.settings.shard != Shard::ALL).then(WholeInput::default), HashMap::new());
        Ok(Self { input, ahead: VecDeque::new(), count: 0, plan: plan.clone(), first, whole, labels, labelled })
    }

    /// From the start, of an input that is no pipe.
    pub fn again(&self) -> Result<Self> {
        Self::open(&self.plan, self.first.clone())
    }

    /// The digest of the whole input of a shard, once that has been read through.
    pub fn whole(&self) -> Option<String> {
        self.whole.as_ref().map(WholeInput::digest)
    }

    /// Makes `reader`, with the batch's settings, the reader of documents.
    pub fn read_with(&mut self, reader: Reader) {
        self.plan.reader = reader;
        self.input.rows.read_with(self.plan.reader());
    }

    /// The next row of the input, whatever its shard.
    pub fn row(&mut self, depth: Depth) -> Result<Option<Row>> {
        // A field that is carried over may be the text.
        let keeps_text = self.plan.settings.keep.iter().any(|name| !same_name(name, "id"));
        let row = self.input.rows.next_to(if keeps_text && matches!(depth, Depth::Unless(_)) {
            Depth::Text
        } else {
            depth
        })?;
        self.whole.iter_mut().zip(&row).for_each(|(whole, row)| whole.add(row));
        Ok(row)
    }

    /// `stored` is of the record's line, if it has one.
    pub fn next(&mut self, stored: Option<&Provenance>, depth: Depth) -> Result<Option<Record>> {
        loop {
            self.count += 1;
            let is_ours = self.plan.settings.shard.has(self.count);
            match self
                .ahead
                .pop_front()
                .map_or_else(|| self.row(if is_ours { depth } else { Depth::Name }), |row| Ok(Some(row)))?
            {
                Some(row) if is_ours => return self.record(self.count, &row, stored).map(Some),
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }

    pub fn record(&mut self, number: u64, row: &Row, stored: Option<&Provenance>) -> Result<Record> {
        let (Row { fields, fault, .. }, template) = (row, self.plan.settings.template.as_ref());
        let (shown, format) = (row.shown.as_ref().unwrap_or(fields), self.input.format);
        let wrong = |fault: String| BatchError::Input(format!("record {number}: {fault}"));
        let request = Body::of(fields).filter(|_| template.is_none() && !fields.has(PROMPT));
        let reads_body = template.is_some_and(|it| it.fields().any(|name| name.starts_with("body.")));
        let is_request = request.is_some() || reads_body && fields.has(openai::ID);
        let id_field = self.plan.settings.id_field.as_deref().unwrap_or(if is_request { openai::ID } else { "id" });
        let id = fields.get(id_field).filter(|id| id.get() != "\"\"");
        let id =
            id.map_or_else(|| to_raw_value(&number), |id| Ok(id.to_owned())).map_err(|it| wrong(it.to_string()))?;
        let question = match (fault, request) {
            (Some(fault), _) => Err(fault.clone()),
            (None, Some(request)) => request.map(Question::Request),
            (None, None) => question(template, shown, format),
        };
        let (question, images) =
            match question.and_then(|it| Ok((it, super::images::of_row(template, row, &self.plan.input)?))) {
                Ok((_, images))
                    if images.is_empty() && template.is_some_and(|it| it.fields().all(|name| shown.is_blank(name))) =>
                {
                    (Err(ALL_EMPTY.into()), images)
                }
                Ok((question, images)) => (Ok(question), images),
                Err(fault) => (Err(fault), Vec::new()),
            };
        let first = row.as_stored.as_ref().or(row.shown.as_ref().map(|_| fields));
        let mut record = Record {
            first_digest: first.map(|it| digest(&(&id, self::question(template, it, format).ok()))),
            file: row.file.clone().zip(row.file_digest.clone()),
            document: row.document.clone(),
            sources: sources(template, shown),
            kept: self.plan.settings.keep.iter().map(|name| (name.clone(), fields.as_typed(name))).collect(),
            misread: row.misread.clone(),
            warnings: row.warnings.clone(),
            expected: None,
            number,
            id,
            question,
            images,
        };
        // The cells of a row that does not fit its header may stand under the wrong names.
        if (fault.is_none() || stored.is_some_and(|it| it.is_of_file(&record))) && row.misread.is_none() {
            let label = self.label(&record, stored)?.map(|answer| Ok(("answer", answer)));
            let values = self.plan.settings.expect.iter().map(|name| {
                let value = fields.get(name).map_or(Ok(Value::Null), |json| serde_json::from_str(json.get()));
                Ok((name.as_str(), value.map_err(|error| format!("the field {name:?} is wrong: {error}"))?))
            });
            let values = values.chain(label).collect::<Result<_, String>>();
            record.expected = values.and_then(|it| Expected::new(it, self.plan.answers_are_json())).map_err(wrong)?;
        }
        Ok(record)
    }

    /// The record's answer in the file of right answers.
    fn label(&mut self, record: &Record, stored: Option<&Provenance>) -> Result<Option<Value>> {
        let Some(labels) = &self.labels else { return Ok(None) };
        let marks = stored.and_then(|it| it.run.clone()).into_iter().chain([input_digest(record)]).collect();
        // Corrections were made on the texts that the line has, which a later reader may give otherwise.
        let has_stored_texts = |it: &&Provenance| {
            record.file.is_some() && !it.text_digests().is_empty() || record.first_digest.as_ref() == Some(&it.input)
        };
        let digests =
            stored.filter(has_stored_texts).map_or_else(|| Digests::of(&record.texts()), Provenance::text_digests);
        let subject = Subject { record: record.number, digests, marks, may_be_unmarked: true };
        let Some(label) = labels.label(&corrections::key(&record.id), &subject) else { return Ok(None) };
        match *self.labelled.entry(label.line).or_insert(record.number) {
            first if first != record.number && !label.has_texts_of(&subject) => {
                Err(labels.refuse(label.line, &corrections::ambiguous(first, record.number)))
            }
            _ => Ok(Some(label.value.clone())),
        }
    }
}

pub fn sources(template: Option<&Template>, fields: &Fields) -> Vec<(Option<String>, String)> {
    let Some(template) = template else {
        return fields.as_written(PROMPT).map(|text| (None, text)).into_iter().collect();
    };
    let mut seen = BTreeSet::new();
    let names = template.fields().filter(|name| seen.insert(*name));
    names.filter_map(|name| Some((Some(name.to_owned()), fields.as_written(name)?))).collect()
}

pub fn question(template: Option<&Template>, fields: &Fields, format: InputFormat) -> Result<Question, String> {
    let messages = fields.get("messages").filter(|_| !matches!(format, InputFormat::Csv | InputFormat::Xlsx));
    let text = match (template, messages, fields.get(PROMPT).is_some()) {
        (Some(template), ..) if template.has_images() => {
            return Ok(Question::Text(template.fill(|name| fields.text(name))?.trim().into()));
        }
        (Some(template), ..) if template.fields().all(|name| fields.is_blank(name)) => {
            return Err(ALL_EMPTY.into());
        }
        (Some(template), ..) => template.fill(|name| fields.text(name))?,
        (None, None, true) => fields.text(PROMPT)?,
        (None, Some(messages), false) => {
            let list =
                serde_json::from_str(messages.get()).map_err(|error| format!("\"messages\" is wrong: {error}"))?;
            return wire::messages::read_strictly(&list).map(Question::Messages).map_err(|error| error.to_string());
        }
        (None, Some(_), true) => return Err("the record has both \"prompt\" and \"messages\"; keep one".into()),
        (None, None, false) => {
            return Err("the record has no \"prompt\" or \"messages\"; add one, or use --template".into());
        }
    };
    if text.trim().is_empty() { Err("the prompt is empty".into()) } else { Ok(Question::Text(text)) }
}
