//! A table as CSV that Excel opens as UTF-8.

use std::fs::File;
use std::io::Write;

use super::{Cell, Fault, Layout, Writer};

struct Csv(csv::Writer<File>);

pub fn open(mut file: File, layout: &Layout) -> Result<Box<dyn Writer>, Fault> {
    file.write_all("\u{feff}".as_bytes())?;
    let mut writer = Csv(csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(file));
    writer.row(layout.columns.iter().map(|column| Cell::Text(column.name.clone())).collect())?;
    Ok(Box::new(writer))
}

impl Writer for Csv {
    fn row(&mut self, cells: Vec<Cell>) -> Result<(), Fault> {
        Ok(self.0.write_record(cells.into_iter().map(|cell| guarded(cell.to_string())))?)
    }

    fn finish(mut self: Box<Self>) -> Result<(), Fault> {
        Ok(self.0.flush()?)
    }
}

/// CSV cannot say that a cell is text, so an apostrophe goes before one that a spreadsheet would take for a formula.
/// Japanese Excel reads the full-width signs as the plain ones.
fn guarded(text: String) -> String {
    let starts_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if starts_formula && !text.parse().is_ok_and(f64::is_finite) { format!("'{text}") } else { text }
}
