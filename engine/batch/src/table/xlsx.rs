//! A table as an Excel workbook. Rows go through a temporary file, so memory does not grow with them.

use std::fs::File;
use std::io::BufWriter;

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use qwen_run_documents::panics::caught;
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};
use unicode_width::UnicodeWidthStr;

use super::{Cell, Fault, Layout, Writer};
use crate::error::BatchError;

const MAX_ROWS: u64 = 1_048_575;
/// Excel keeps this many digits of a number.
const MAX_DIGITS: usize = 15;
const MAX_WIDTH: usize = 50;
const OTHER_KIND: &str = "write .csv or .parquet";

struct Xlsx {
    book: Workbook,
    file: File,
    row: u32,
}

pub fn open(file: File, layout: &Layout) -> Result<Box<dyn Writer>, Fault> {
    if layout.rows > MAX_ROWS {
        return Err(BatchError::Input(format!(
            "the table has {} rows, and Excel takes {MAX_ROWS}; {OTHER_KIND}",
            layout.rows
        ))
        .into());
    }
    let mut book = Workbook::new();
    let sheet = book.add_worksheet_with_constant_memory()?;
    for (column, index) in layout.columns.iter().zip(0..) {
        sheet.set_column_width(index, (column.width.max(column.name.width() + 2).min(MAX_WIDTH) + 2) as f64)?;
        sheet.write_string_with_format(0, index, &column.name, &Format::new().set_bold())?;
    }
    sheet.set_freeze_panes(1, 0)?.autofilter(0, 0, layout.rows as u32, layout.columns.len() as u16 - 1)?;
    Ok(Box::new(Xlsx { book, file, row: 0 }))
}

impl Writer for Xlsx {
    fn row(&mut self, cells: Vec<Cell>) -> Result<(), Fault> {
        self.row += 1;
        let (sheet, row) = (self.book.worksheet_from_index(0)?, self.row);
        spilling(|| cells.iter().zip(0..).try_for_each(|(cell, column)| write(sheet, row, column, cell)))?.map_err(
            |error| match error {
                XlsxError::MaxStringLengthExceeded => {
                    let id = cells[0].to_string();
                    BatchError::Input(format!(
                        "record {id:.80?} has a text of over 32,767 characters, too long for Excel; {OTHER_KIND}"
                    ))
                    .into()
                }
                other => other.into(),
            },
        )
    }

    fn finish(mut self: Box<Self>) -> Result<(), Fault> {
        let mut out = BufWriter::new(&self.file);
        spilling(|| self.book.save_to_writer(&mut out))??;
        Ok(std::io::Write::flush(&mut out)?)
    }
}

/// The crate panics if it cannot write its temporary file.
fn spilling<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    let remedy = "free some space there, or set TMPDIR";
    caught(work).map_err(|cause| {
        format!("its rows wait in {}, which failed ({cause}); {remedy}", std::env::temp_dir().display())
    })
}

/// What Excel would change stays text: a long integer, and a date before March 1900.
fn write(sheet: &mut Worksheet, row: u32, column: u16, cell: &Cell) -> Result<(), XlsxError> {
    let number = match cell {
        Cell::Empty => return Ok(()),
        Cell::Flag(flag) => return sheet.write_boolean(row, column, *flag).map(drop),
        Cell::Number(digits) => {
            let is_integer = !digits.contains(['.', 'e', 'E']);
            let fits = !is_integer || digits.trim_start_matches('-').len() <= MAX_DIGITS;
            let style = if is_integer { "0" } else { "General" };
            digits.parse::<f64>().ok().filter(|number| fits && number.is_finite()).map(|number| (number, style.into()))
        }
        Cell::Date(date) => serial(date.and_time(NaiveTime::MIN)).map(|days| (days, "yyyy-mm-dd".into())),
        // Excel has no time zones, so the offset is only shown.
        Cell::Moment(moment, _) => {
            serial(moment.naive_local()).map(|days| (days, format!("yyyy-mm-dd hh:mm:ss \"{}\"", moment.offset())))
        }
        Cell::Text(_) => None,
    };
    match number {
        Some((number, style)) => {
            sheet.write_number_with_format(row, column, number, &Format::new().set_num_format(style))
        }
        // The format keeps it text when someone edits the cell.
        None => sheet.write_string_with_format(row, column, cell.to_string(), &Format::new().set_num_format("@")),
    }
    .map(drop)
}

/// Days as Excel counts them. It takes 1900 for a leap year, so its first 60 differ from other programs'.
fn serial(moment: NaiveDateTime) -> Option<f64> {
    let zero = NaiveDate::from_ymd_opt(1899, 12, 30)?.and_time(NaiveTime::MIN);
    Some((moment - zero).num_milliseconds() as f64 / 86_400_000.0).filter(|&days| days >= 61.0)
}
