//! A table as a Parquet file, one row group at a time.

use std::fs::File;
use std::sync::Arc;

use chrono::DateTime;
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{BoolType, ByteArrayType, DataType, DoubleType, Int32Type, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;

use super::cell::Kind;
use super::{Cell, Fault, Layout, Writer};

/// A row group ends once its cells take about this much memory.
const GROUP_BYTES: usize = 16 << 20;

struct Parquet {
    file: SerializedFileWriter<File>,
    columns: Vec<(Kind, Vec<Cell>)>,
    bytes: usize,
}

pub fn open(file: File, layout: &Layout) -> Result<Box<dyn Writer>, Fault> {
    let mut fields = Vec::new();
    for column in &layout.columns {
        let (physical, logical) = match column.kind {
            Kind::Flag => (Physical::BOOLEAN, None),
            Kind::Integer => (Physical::INT64, None),
            Kind::Float => (Physical::DOUBLE, None),
            Kind::Date => (Physical::INT32, Some(LogicalType::Date)),
            Kind::Moment => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
            Kind::Text | Kind::Unknown => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        };
        let field = Type::primitive_type_builder(&column.name, physical).with_repetition(Repetition::OPTIONAL);
        fields.push(Arc::new(field.with_logical_type(logical).build()?));
    }
    let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let file = SerializedFileWriter::new(file, schema.into(), properties.into())?;
    Ok(Box::new(Parquet { file, columns: layout.columns.iter().map(|it| (it.kind, Vec::new())).collect(), bytes: 0 }))
}

impl Writer for Parquet {
    fn row(&mut self, cells: Vec<Cell>) -> Result<(), Fault> {
        for (cell, (_, column)) in cells.into_iter().zip(&mut self.columns) {
            self.bytes += size_of::<Cell>() + if let Cell::Text(text) = &cell { text.len() } else { 0 };
            column.push(cell);
        }
        if self.bytes >= GROUP_BYTES { self.end_group() } else { Ok(()) }
    }

    fn finish(mut self: Box<Self>) -> Result<(), Fault> {
        if self.bytes > 0 {
            self.end_group()?;
        }
        Ok(self.file.close().map(drop)?)
    }
}

impl Parquet {
    fn end_group(&mut self) -> Result<(), Fault> {
        let mut group = self.file.next_row_group()?;
        for (kind, cells) in &mut self.columns {
            let out = group.next_column()?.ok_or("the file has fewer columns than the table")?;
            let cells = std::mem::take(cells);
            match kind {
                Kind::Flag => write::<BoolType>(out, &cells, |cell| Some(*cell == Cell::Flag(true))),
                Kind::Integer => write::<Int64Type>(out, &cells, |cell| cell.to_string().parse().ok()),
                Kind::Float => write::<DoubleType>(out, &cells, |cell| cell.to_string().parse().ok()),
                Kind::Date => write::<Int32Type>(out, &cells, |cell| match cell {
                    Cell::Date(date) => (*date - DateTime::UNIX_EPOCH.date_naive()).num_days().try_into().ok(),
                    _ => None,
                }),
                Kind::Moment => write::<Int64Type>(out, &cells, |cell| match cell {
                    Cell::Moment(moment, _) => Some(moment.timestamp_micros()),
                    _ => None,
                }),
                Kind::Text | Kind::Unknown => {
                    write::<ByteArrayType>(out, &cells, |cell| Some(cell.to_string().into_bytes().into()))
                }
            }?;
        }
        self.bytes = 0;
        Ok(group.close().map(drop)?)
    }
}

fn write<T: DataType>(
    mut out: SerializedColumnWriter,
    cells: &[Cell],
    value: impl Fn(&Cell) -> Option<T::T>,
) -> Result<(), Fault> {
    let values = cells.iter().filter(|cell| **cell != Cell::Empty).map(value).collect::<Option<Vec<_>>>();
    let present: Vec<_> = cells.iter().map(|cell| i16::from(*cell != Cell::Empty)).collect();
    out.typed::<T>().write_batch(&values.ok_or("the journal changed meanwhile; try again")?, Some(&present), None)?;
    Ok(out.close()?)
}
