//! Splits an input file into rows, one at a time, however it was saved.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, Cursor, Read, Take};
use std::path::Path;

use csv::{ByteRecord, Reader, ReaderBuilder};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem;

use super::record::same_name;
use crate::{Error, Result};

/// The most bytes in one record.
const MAX_ROW_BYTES: u64 = 32 << 20;
/// A table's header is looked for in this much of the file, and in this many rows.
const HEAD_BYTES: u64 = 256 << 10;
const HEAD_ROWS: usize = 20;
/// A separator that leaves each line whole, as UTF-8 never has this byte.
const NO_SEPARATOR: u8 = 0xff;
const SEPARATORS: [u8; 5] = [b',', b';', b'\t', b'|', NO_SEPARATOR];
/// A line that is added after the file. It ends up inside a cell only if a quote was never closed.
const END: &[u8] = b"\n\xfeend";

/// How a batch's input is split into records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputFormat {
    /// One JSON object a line.
    Jsonl,
    /// A table with a header, separated by commas, semicolons, tabs or bars.
    Csv,
    /// One record a line, whose field is `text`.
    Lines,
}

/// The cells of a row as they are written, or `None` if it is not UTF-8 text. A line is a row of one cell.
pub type Row = Option<Vec<String>>;

/// The rows that are not empty, after any header.
pub struct Rows {
    pub format: InputFormat,
    /// The names of a table's columns.
    pub header: Vec<String>,
    /// How many rows of a title stood above the header.
    pub title_rows: usize,
    name: String,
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

impl Rows {
    /// Opens `path`, or stdin for `-`. A table's header is the first row that has all of `columns`.
    pub fn open(path: &Path, format: Option<InputFormat>, columns: &[&str]) -> Result<Self> {
        let name = path.display().to_string();
        let unreadable = |error: io::Error| Error::Input(format!("cannot read {name}: {error}"));
        let file: Box<dyn Read + Send> =
            if name == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).map_err(unreadable)?) };
        let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        let mut head = Vec::new();
        text.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(unreadable)?;

        let format = format.map_or_else(|| format_of(path, &head), Ok)?;
        let is_table = format == InputFormat::Csv;
        let header = match is_table && !head.trim_ascii().is_empty() {
            true => find_header(&head, columns).ok_or_else(|| no_header(&name, &head, columns))?,
            false => Header { separator: NO_SEPARATOR, rows: 0, offset: 0, names: Vec::new() },
        };
        let text: Box<dyn Read + Send> = Box::new(Cursor::new(head).chain(text).chain(END));
        let source = RecordingReader { text: text.take(MAX_ROW_BYTES), unparsed: Vec::new(), offset: 0 };
        let mut reader = dialect(header.separator).quoting(is_table).from_reader(source);
        reader
            .byte_records()
            .take(header.rows)
            .try_for_each(|row| row.map(drop))
            .map_err(|error| unreadable(error.into()))?;
        Ok(Self { format, header: header.names, title_rows: header.rows.saturating_sub(1), name, reader, count: 0 })
    }

    /// The next row and its number, from 1. A fault that hides where later rows begin is an error.
    pub fn next(&mut self) -> Result<Option<(u64, Row)>> {
        let number = self.count + 1;
        let mut row = ByteRecord::new();
        loop {
            let start = self.reader.position().byte();
            let source = self.reader.get_mut();
            source.unparsed.drain(..(start - std::mem::replace(&mut source.offset, start)) as usize);
            source.text.set_limit(MAX_ROW_BYTES);
            let fault = match self.reader.read_byte_record(&mut row) {
                Err(error) => return Err(Error::Io(format!("cannot read {}: {error}", self.name))),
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
                        return Ok(Some((number, cells)));
                    }
                },
            };
            return Err(Error::Input(format!("record {number} of {} {fault}", self.name)));
        }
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

/// The format that the file's name says, or else the one that its first character does.
fn format_of(path: &Path, head: &[u8]) -> Result<InputFormat> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let refuse = |what: &str| Err(Error::Input(format!("{} is {what}", path.display())));
    match (extension.as_str(), head.trim_ascii_start().first()) {
        ("xlsx" | "xls" | "ods" | "numbers", _) => refuse("a workbook; save it as CSV in UTF-8"),
        ("jsonl" | "ndjson" | "json", Some(b'[')) => {
            refuse("a JSON array; put one object on each line, as jq -c '.[]' does")
        }
        ("csv" | "tsv", _) => Ok(InputFormat::Csv),
        ("jsonl" | "ndjson" | "json", _) | (_, Some(b'{')) => Ok(InputFormat::Jsonl),
        _ => Ok(InputFormat::Lines),
    }
}

fn dialect(separator: u8) -> ReaderBuilder {
    let mut dialect = ReaderBuilder::new();
    dialect.delimiter(separator).has_headers(false).flexible(true);
    dialect
}

/// A cell without the blanks around it, and with `\n` for line ends.
pub fn tidy(cell: &str) -> String {
    cell.trim().replace("\r\n", "\n")
}

fn cells(row: &ByteRecord, is_line: bool) -> Row {
    let text = |cell| {
        let text = str::from_utf8(cell).ok().filter(|text| !text.contains('\0'))?;
        // Files that were joined have a byte-order mark where each began.
        Some(text.trim_start_matches('\u{feff}').to_owned())
    };
    row.iter().map(text).collect::<Row>().filter(|cells| !is_line || cells.len() == 1)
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

fn no_header(name: &str, head: &[u8], columns: &[&str]) -> Error {
    let first_line = head.trim_ascii().split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    Error::Input(match str::from_utf8(first_line) {
        Ok(line) if !line.contains('\0') => format!(
            "{name} has no header with the columns {columns:?} (it begins {:?}); name its own columns in --template and --expect",
            &line[..line.floor_char_boundary(200)]
        ),
        _ => format!("{name} is not UTF-8 text; save it as UTF-8"),
    })
}
