//! The rows of a Parquet file, one at a time.

use std::fs::File;
use std::path::Path;

use parquet::basic::{LogicalType, TimeUnit};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::record::reader::RowIter;
use parquet::schema::types::Type;
use qwen_run_documents::panics::caught;
use serde_json::Value;

use super::fields::{Fields, same_name};
use super::{Input, InputFormat, MAX_ROW_BYTES, Row, Rows, Wanted};
use crate::error::{BatchError, Result};

/// The most that one column of a row group unpacks to. Writers aim for a few hundred megabytes a group.
const MAX_CHUNK_BYTES: i64 = 2 << 30;
/// The columns that a record may use without naming them.
const USUAL: [&str; 3] = ["id", "prompt", "messages"];

pub fn open(path: &Path, wanted: &Wanted) -> Result<Input> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| BatchError::Input(format!("cannot read {name}: {error}")))?;
    let reader = SerializedFileReader::new(file).map_err(|error| unreadable(&name, error))?;
    let schema = reader.metadata().file_metadata().schema();
    let has = |column: &str| schema.get_fields().iter().any(|field| holds(field.name(), column));
    if let Some(missing) =
        wanted.columns.iter().find(|&&column| !(has(column) || column == "prompt" && has("messages")))
    {
        let names: Vec<_> = schema.get_fields().iter().map(|field| field.name()).collect();
        return Err(BatchError::Input(format!(
            "{name} has no column {missing:?}; name one of {names:?} in --template and the other options"
        )));
    }

    // The other columns may hold images or embeddings, and are not read.
    let is_used = |name: &str| wanted.columns.iter().chain(&USUAL).any(|column| holds(name, column));
    let chunks = reader.metadata().row_groups().iter().flat_map(|group| group.columns());
    if chunks.filter(|it| is_used(&it.column_path().parts()[0])).any(|it| it.uncompressed_size() > MAX_CHUNK_BYTES) {
        let limit = MAX_CHUNK_BYTES >> 30;
        return Err(BatchError::Input(format!(
            "{name} has a column that unpacks to over {limit} GiB; write smaller row groups"
        )));
    }
    let zone = |field: &Type| match field.get_basic_info().logical_type_ref()? {
        LogicalType::Timestamp(stamp) if stamp.unit == TimeUnit::NANOS => {
            Some(if stamp.is_adjusted_to_u_t_c { " +00:00" } else { "" })
        }
        _ => None,
    };
    let nanoseconds = schema.get_fields().iter().filter_map(|it| Some((it.name().to_owned(), zone(it)?))).collect();
    let used = schema.get_fields().iter().filter(|field| is_used(field.name())).cloned().collect();
    let projection = Type::group_type_builder(schema.name()).with_fields(used).build();
    let rows = projection.and_then(|projection| reader.into_iter().with_batch_size(64).project(Some(projection)));
    Ok(Input::new(
        Table { rows: rows.map_err(|error| unreadable(&name, error))?, name, nanoseconds },
        InputFormat::Parquet,
    ))
}

/// Whether `field` is this column, or a member of it.
fn holds(column: &str, field: &str) -> bool {
    same_name(column, field) || field.split_once('.').is_some_and(|(outer, _)| same_name(column, outer))
}

fn unreadable(name: &str, cause: impl std::fmt::Display) -> BatchError {
    BatchError::Input(format!("{name} cannot be read as Parquet ({cause}); write it again, with Snappy or Zstandard"))
}

struct Table {
    name: String,
    rows: RowIter<'static>,
    /// The columns of times in nanoseconds, which the crate gives as numbers, each with its zone.
    nanoseconds: Vec<(String, &'static str)>,
}

impl Rows for Table {
    fn next(&mut self) -> Result<Option<Row>> {
        // The crate panics on a type that it does not know. After an error the rows are not read again.
        let row = caught(|| self.rows.next());
        let row = row.map_err(|_| unreadable(&self.name, "a column has an unusual type"))?.transpose();
        let Some(row) = row.map_err(|error| unreadable(&self.name, error))? else { return Ok(None) };
        let values: Vec<_> = row.get_column_iter().map(|(name, field)| (name.as_str(), value(field))).collect();
        if values.iter().any(|(_, value)| value.as_str().is_some_and(|text| text.len() as u64 > MAX_ROW_BYTES)) {
            return Ok(Some(Row::faulty(format!("the record is over {} MiB; split it", MAX_ROW_BYTES >> 20))));
        }
        let as_stored = (!self.nanoseconds.is_empty()).then(|| Fields::of_values(values.clone()));
        let with_time = |(name, value): (&'_ str, Value)| {
            let zone = self.nanoseconds.iter().find(|(own, _)| own == name).map(|(_, zone)| zone);
            let time = value.as_i64().map(|it| chrono::DateTime::from_timestamp_nanos(it).naive_utc());
            time.zip(zone).map_or(value, |(time, zone)| format!("{time}{zone}").into())
        };
        let values = values.into_iter().map(|(name, value)| (name, with_time((name, value))));
        Ok(Some(Row { as_stored, ..Row::new(Fields::of_values(values)) }))
    }
}

fn value(field: &Field) -> Value {
    match field {
        // Older writers do not mark their strings.
        Field::Bytes(bytes) if let Ok(text) = bytes.as_utf8() => text.into(),
        Field::Float(float) => qwen_run_core::options::declaration::to_json(float),
        field => field.to_json_value(),
    }
}
