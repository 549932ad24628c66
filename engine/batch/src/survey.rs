//! Looks through the input before any work, for a mistake that would fail every record.

use super::BatchBuilder;
use super::input::fields::same_name;
use super::input::{Depth, InputFormat, Row};
use super::record::{Records, TEXT};
use crate::error::{BatchError, Result};

/// A pipe is judged by this many rows at most.
const MAX_ROWS_AHEAD: usize = 1000;

/// The most rows that are named for what they seem to be.
const MAX_NAMED: usize = 10;

/// What is known of an input that has been read through.
pub struct Census {
    pub records: u64,
    /// For a shard.
    pub digest: Option<String>,
}

/// What the rows so far show.
struct Survey<'a> {
    plan: &'a BatchBuilder,
    /// The named fields that no row has had.
    unseen: Vec<&'a str>,
    /// The first row that has fields has these.
    names: Vec<String>,
    /// The fault of the first row, while no row is without one.
    fault: Option<String>,
    is_labelled: bool,
    rows: u64,
    /// About rows that may have been misread.
    warnings: &'a mut Vec<String>,
}

/// Checks the input that `records` will read, and takes its census unless it is a pipe.
pub fn check(plan: &BatchBuilder, records: &mut Records, warnings: &mut Vec<String>) -> Result<Option<Census>> {
    let named = plan.settings.id_field.iter().chain(&plan.settings.keep).map(String::as_str);
    let unseen = plan.settings.template.iter().flat_map(|it| it.fields().chain(it.images())).chain(named).collect();
    let mut survey = Survey { plan, unseen, names: Vec::new(), fault: None, is_labelled: false, rows: 0, warnings };
    survey.check_texts(records.input.format)?;
    if plan.input.as_os_str() == "-" || !(plan.input.is_file() || plan.input.is_dir()) {
        while records.ahead.len() < MAX_ROWS_AHEAD
            && (survey.rows == 0 || survey.mistake().is_some())
            && let Some(row) = records.row(Depth::Text)?
        {
            survey.add(records, &row)?;
            records.ahead.push_back(row);
        }
        return survey.mistake().map_or(Ok(None), Err);
    }

    let mut whole = records.again()?;
    if whole.input.format == InputFormat::Documents {
        // A document that cannot be read is no mistake in the options, so none is read twice.
        return count(whole).map(Some);
    }
    while let Some(row) = whole.row(Depth::Text)? {
        survey.add(&mut whole, &row)?;
    }
    if let Some(mistake) = survey.mistake() {
        return Err(mistake);
    }
    if survey.rows > 0 && !plan.settings.expect.is_empty() && !survey.is_labelled {
        let (input, names) = (plan.input.display(), &plan.settings.expect);
        return Err(BatchError::Input(format!("no record of {input} has a value for {names:?}; check --expect")));
    }
    Ok(Some(Census { records: survey.rows, digest: whole.whole() }))
}

/// The census, without reading any document.
pub fn count(mut all: Records) -> Result<Census> {
    let mut records = 0;
    while all.row(Depth::Name)?.is_some() {
        records += 1;
    }
    Ok(Census { records, digest: all.whole() })
}

impl Survey<'_> {
    /// The fields of plain lines and documents are known beforehand.
    fn check_texts(&self, format: InputFormat) -> Result<()> {
        let (what, fields, remedy) = match format {
            InputFormat::Lines => {
                ("a plain line", &[TEXT][..], "use {text}, or --input-format for a table or JSON Lines")
            }
            InputFormat::Documents => {
                ("a document", &[TEXT, "id"][..], "use {text} for its text and {id} for its path")
            }
            _ => return Ok(()),
        };
        let mut named = self.unseen.iter().copied().chain(self.plan.settings.expect.iter().map(String::as_str));
        match named.find(|name| !fields.iter().any(|field| same_name(field, name))) {
            Some(name) => Err(BatchError::Input(format!("{what} has no field {{{name}}}; {remedy}"))),
            None => Ok(()),
        }
    }

    fn add(&mut self, records: &mut Records, row: &Row) -> Result<()> {
        self.rows += 1;
        let record = records.record(self.rows, row, None)?;
        let named = row.misread.iter().chain(&row.warnings).take(MAX_NAMED.saturating_sub(self.warnings.len()));
        self.warnings.extend(named.map(|warning| format!("record {}: {warning}", self.rows)));
        self.unseen.retain(|name| !row.fields.has(name));
        if self.names.is_empty() {
            self.names = row.fields.names().map(String::from).collect();
        }
        let fault = record.misread.or(record.question.err());
        self.fault = fault.and_then(|fault| if self.rows == 1 { Some(fault) } else { self.fault.take() });
        self.is_labelled |= record.expected.is_some();
        Ok(())
    }

    fn mistake(&self) -> Option<BatchError> {
        let (input, names) = (self.plan.input.display(), &self.names);
        Some(BatchError::Input(match (self.unseen.first(), &self.fault) {
            (Some(name), _) if !names.is_empty() => {
                format!("no record of {input} has the field {name:?}; name one of {names:?}")
            }
            (_, Some(fault)) if names.is_empty() => format!("no record of {input} can be answered: {fault}"),
            (_, Some(fault)) => format!("no record of {input} can be answered: {fault} (its fields are {names:?})"),
            _ => return None,
        }))
    }
}
