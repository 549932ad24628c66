//! The items of a JSON array, or objects that follow each other, one at a time.

use std::io::{self, BufRead, BufReader, Cursor, Read, Take};

use qwen_run_core::wire::json::mend_surrogates;
use qwen_run_documents::{Encoding, is_sound, not_text};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::fields::Fields;
use super::{MAX_ROW_BYTES, Row, Rows, TextFile, Wanted};
use crate::error::{BatchError, Result};

pub struct Array {
    name: String,
    text: Take<BufReader<Box<dyn Read + Send>>>,
    encoding: Option<Encoding>,
    text_field: &'static str,
    count: u64,
    has_brackets: bool,
    is_closed: bool,
}

impl Array {
    pub fn open(TextFile { name, head, rest }: TextFile, wanted: &Wanted) -> Result<Self> {
        let text = BufReader::new(Box::new(Cursor::new(head).chain(rest)) as Box<dyn Read + Send>).take(MAX_ROW_BYTES);
        let &Wanted { encoding, text_field, .. } = wanted;
        let mut array = Self { name, text, encoding, text_field, count: 0, has_brackets: false, is_closed: false };
        array.has_brackets = array.take(b'[')?;
        match array.has_brackets || array.peek()? == Some(b'{') {
            true => Ok(array),
            false => {
                Err(BatchError::Input(format!("{} is not a JSON array; choose another --input-format", array.name)))
            }
        }
    }

    /// The next byte that is not blank.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            let failed = |error: io::Error| BatchError::Io(format!("cannot read {}: {error}", self.name));
            match self.text.fill_buf().map_err(failed)?.first() {
                Some(byte) if byte.is_ascii_whitespace() => self.text.consume(1),
                byte => return Ok(byte.copied()),
            }
        }
    }

    fn take(&mut self, byte: u8) -> Result<bool> {
        let is_next = self.peek()? == Some(byte);
        self.text.consume(is_next.into());
        Ok(is_next)
    }

    fn fault(&self, fault: impl std::fmt::Display) -> BatchError {
        BatchError::Input(format!("item {} of {} {fault}", self.count + 1, self.name))
    }
}

impl Rows for Array {
    fn next(&mut self) -> Result<Option<Row>> {
        self.text.set_limit(MAX_ROW_BYTES);
        self.is_closed = self.is_closed || if self.has_brackets { self.take(b']')? } else { self.peek()?.is_none() };
        if self.is_closed {
            let fault = format!("{} has more after its JSON array; put all records in one array", self.name);
            return self.peek()?.map_or(Ok(None), |_| Err(BatchError::Input(fault)));
        }
        if self.count > 0 && !self.take(b',')? && self.has_brackets {
            return Err(self.fault("has no comma before it, or the file is cut off; mend it"));
        }
        // The parser would read a byte past the end of any other value.
        if !matches!(self.peek()?, Some(b'{' | b'"')) {
            return Err(self.fault("is neither an object nor a string; mend or remove it"));
        }
        let item = Box::<RawValue>::deserialize(&mut serde_json::Deserializer::from_reader(&mut self.text));
        let item = item.map_err(|error| match error {
            _ if self.text.limit() == 0 => self.fault(format_args!("is over {} MiB; split it", MAX_ROW_BYTES >> 20)),
            _ if error.to_string().contains("unicode code point") => self.fault(not_text(self.encoding)),
            error => self.fault(format_args!("is not JSON ({error}); mend it")),
        })?;
        self.count += 1;
        let fields = match item.get() {
            json if !is_sound(json, self.encoding) => {
                return Ok(Some(Row::faulty(format!("the record {}", not_text(self.encoding)))));
            }
            json if json.starts_with('{') => Fields::of_json(json),
            json => {
                serde_json::from_str(&mend_surrogates(json)).map(|text| Fields::of_cells([(self.text_field, text)]))
            }
        };
        Ok(Some(fields.map_or_else(|error| Row::faulty(format!("the item is wrong: {error}")), Row::new)))
    }
}
