//! Splits a text file into lines or the rows of a table, one at a time, however it was saved.

use std::cmp::Reverse;
use std::io::{self, Cursor, Read, Take};

use csv::{ByteRecord, Reader, ReaderBuilder};
use memchr::memmem;
use qwen_run_documents::{Encoding, is_sound, not_text};

use super::fields::{Fields, same_name, tidy};
use super::{HEAD_ROWS, InputFormat, MAX_ROW_BYTES, Row, Rows, TextFile, Wanted, misreads};
use crate::error::{BatchError, Result};

/// A separator that leaves each line whole, as UTF-8 never has this byte.
const NO_SEPARATOR: u8 = 0xff;
const SEPARATORS: [u8; 5] = [b',', b';', b'\t', b'|', NO_SEPARATOR];
/// A line that is added after the file. It ends up inside a cell only if a quote was never closed.
const END: &[u8] = b"\n\xfeend";

/// The cells of a row as they are written, or `None` if it is not text. A line is a row of one cell.
type Cells = Option<Vec<String>>;

/// The rows that are not empty, after any header.
pub struct Delimited {
    format: InputFormat,
    /// The names of a table's columns, or of a plain line's one field.
    header: Vec<String>,
    separator: u8,
    /// How many rows of a title stood above the header.
    pub title_rows: usize,
    name: String,
    encoding: Option<Encoding>,
    reader: Reader<RecordingReader>,
    count: u64,
}

/// The file's text, with a copy of what has been read since the current row began.
struct RecordingReader {
    text: Take<Box<dyn Read + Send>>,
    unparsed: Vec<u8>,
    /// Where that copy begins in the text.
    offset: u64,
}

impl Read for RecordingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.text.read(buffer).inspect(|&count| self.unparsed.extend(&buffer[..count]))
    }
}

impl Delimited {
    /// A table's header is the first row that has all the wanted columns.
    pub fn open(TextFile { name, head, rest: text }: TextFile, format: InputFormat, wanted: &Wanted) -> Result<Self> {
        let &Wanted { ref columns, encoding, text_field, .. } = wanted;
        let unreadable = |error: io::Error| BatchError::Input(format!("cannot read {name}: {error}"));
        let is_table = format == InputFormat::Csv;
        let header = match is_table && !head.trim_ascii().is_empty() {
            true => find_header(&head, columns).ok_or_else(|| no_header(&name, &head, columns, encoding))?,
            false => Header { separator: NO_SEPARATOR, rows: 0, offset: 0, names: vec![text_field.into()] },
        };
        let text: Box<dyn Read + Send> = Box::new(Cursor::new(head).chain(text).chain(END));
        let source = RecordingReader { text: text.take(MAX_ROW_BYTES), unparsed: Vec::new(), offset: 0 };
        let mut reader = dialect(header.separator).quoting(is_table).from_reader(source);
        reader
            .byte_records()
            .take(header.rows)
            .try_for_each(|row| row.map(drop))
            .map_err(|error| unreadable(error.into()))?;
        let title_rows = header.rows.saturating_sub(1);
        let Header { names, separator, .. } = header;
        Ok(Self { format, header: names, separator, title_rows, name, encoding, reader, count: 0 })
    }

    /// A fault that hides where later rows begin is an error.
    fn next_cells(&mut self) -> Result<Option<Cells>> {
        let number = self.count + 1;
        let mut row = ByteRecord::new();
        loop {
            let start = self.reader.position().byte();
            let source = self.reader.get_mut();
            source.unparsed.drain(..(start - std::mem::replace(&mut source.offset, start)) as usize);
            source.text.set_limit(MAX_ROW_BYTES);
            let fault = match self.reader.read_byte_record(&mut row) {
                Err(error) => return Err(BatchError::Io(format!("cannot read {}: {error}", self.name))),
                Ok(_) if self.reader.get_ref().text.limit() == 0 => {
                    format!("is over {} MiB; split it", MAX_ROW_BYTES >> 20)
                }
                Ok(more) if !more || row.as_slice() == &END[1..] => return Ok(None),
                Ok(_) if row.as_slice().ends_with(END) || swallows_rows(&row, &self.reader.get_ref().unparsed) => {
                    "opens a quote that is never closed; close or double it".into()
                }
                Ok(_) => match cells(&row, self.format != InputFormat::Csv) {
                    Some(cells) if cells.iter().all(|cell| cell.trim().is_empty()) => continue,
                    cells => {
                        self.count = number;
                        return Ok(Some(cells.filter(|cells| cells.iter().all(|cell| is_sound(cell, self.encoding)))));
                    }
                },
            };
            return Err(BatchError::Input(format!("record {number} of {} {fault}", self.name)));
        }
    }
}

impl Rows for Delimited {
    fn next(&mut self) -> Result<Option<Row>> {
        let Some(cells) = self.next_cells()? else { return Ok(None) };
        let Some(cells) = cells else {
            return Ok(Some(Row::faulty(format!("the record {}", not_text(self.encoding)))));
        };
        if self.format == InputFormat::Jsonl {
            let fields = Fields::of_json(cells[0].trim());
            return Ok(Some(
                fields.map_or_else(|it| Row::faulty(format!("the line is not a JSON object: {it}")), Row::new),
            ));
        }
        let columns = self.header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let fault = "the row has more cells than the header; put quotes around a cell that holds the separator";
        let fault = cells.iter().skip(columns).any(|cell| !cell.trim().is_empty()).then(|| fault.into());
        let mut row = Row { fault, misread: misreads::totals(&cells), ..Row::default() };
        let source = self.reader.get_ref();
        let written = &source.unparsed[..(self.reader.position().byte() - source.offset) as usize];
        match misreads::joined(written, self.separator, self.header.len()) {
            Some(joined) if joined.is_certain => row.misread = Some(joined.message),
            joined => row.warnings.extend(joined.map(|joined| joined.message)),
        }
        Ok(Some(Row { fields: Fields::of_cells(self.header.iter().map(String::as_str).zip(cells)), ..row }))
    }
}

/// Whether a cell of several lines ends at a quote that is not its own. The parser lets text follow a closing quote,
/// so two stray quotes would join all the rows between them.
fn swallows_rows(row: &ByteRecord, written: &[u8]) -> bool {
    let is_written = |cell: &[u8]| {
        let doubled = cell.split(|&byte| byte == b'"').collect::<Vec<_>>().join(&b"\"\""[..]);
        let quoted = [b"\"", doubled.trim_ascii_end()].concat();
        memmem::find_iter(written, &quoted).any(|at| written[at + quoted.len()..].trim_ascii_start().starts_with(b"\""))
    };
    row.iter().any(|cell| cell.iter().any(|byte| b"\r\n".contains(byte)) && !is_written(cell))
}

fn dialect(separator: u8) -> ReaderBuilder {
    let mut dialect = ReaderBuilder::new();
    dialect.delimiter(separator).has_headers(false).flexible(true);
    dialect
}

fn cells(row: &ByteRecord, is_line: bool) -> Cells {
    let text = |cell| {
        let text = str::from_utf8(cell).ok().filter(|text| !text.contains('\0'))?;
        // Files that were joined have a byte-order mark where each began.
        Some(text.trim_start_matches('\u{feff}').to_owned())
    };
    row.iter().map(text).collect::<Cells>().filter(|cells| !is_line || cells.len() == 1)
}

struct Header {
    separator: u8,
    /// The rows up to and including it.
    rows: usize,
    /// Where it begins, in bytes.
    offset: u64,
    names: Vec<String>,
}

/// The earliest header, under the separator that gives it the most columns. A table of one column has no separator.
fn find_header(head: &[u8], columns: &[&str]) -> Option<Header> {
    let under = |separator| {
        let rows = dialect(separator).from_reader(head).into_byte_records().take(HEAD_ROWS);
        rows.zip(1..).filter_map(move |(row, rows)| {
            let row = row.ok()?;
            Some(Header {
                separator,
                rows,
                offset: row.position()?.byte(),
                names: cells(&row, false)?.iter().map(|name| tidy(name)).collect(),
            })
        })
    };
    let is_header = |row: &Header| columns.iter().all(|column| row.names.iter().any(|name| same_name(name, column)));
    // Of equals, `max_by_key` takes the last.
    let headers = SEPARATORS.into_iter().filter_map(|separator| under(separator).find(is_header));
    headers.max_by_key(|header| (Reverse(header.offset), header.names.len()))
}

fn no_header(name: &str, head: &[u8], columns: &[&str], encoding: Option<Encoding>) -> BatchError {
    let first_line = head.trim_ascii().split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    BatchError::Input(match str::from_utf8(first_line) {
        Ok(line) if is_sound(line, encoding) => {
            format!(
                "{name} has no header with the columns {columns:?} (it begins {:?}); name its own columns in --template and the other options",
                &line[..line.floor_char_boundary(200)]
            ) + if str::from_utf8(head).is_err_and(|error| error.error_len().is_some()) {
                ", or give its --encoding"
            } else {
                ""
            }
        }
        _ => format!("{name} {}", not_text(encoding)),
    })
}
