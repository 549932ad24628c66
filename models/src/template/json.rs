//! The `tojson` filter of transformers, which is Python's `json.dumps` with no escaping beyond JSON's own.

use std::io::{self, Write};

use minijinja::{Error, ErrorKind, Value, value::Kwargs};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

const MAX_INDENT: usize = 16;

pub(super) fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<usize>>("indent")?;
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) || indent > Some(MAX_INDENT) {
        let fault = format!("tojson supports neither ensure_ascii nor an indent above {MAX_INDENT}");
        return Err(Error::new(ErrorKind::InvalidOperation, fault));
    }
    options.assert_all_used()?;
    let blanks = indent.map(|width| vec![b' '; width]);
    let mut json = Vec::new();
    let style = Python(blanks.as_deref().map(PrettyFormatter::with_indent));
    let written = value.serialize(&mut Serializer::with_formatter(&mut json, style));
    written.map_err(|error| Error::new(ErrorKind::BadSerialization, error.to_string()))?;
    Ok(String::from_utf8_lossy(&json).into_owned())
}

/// Indents as the inner formatter does, or with none writes one line with a blank after each comma and colon.
struct Python<'a>(Option<PrettyFormatter<'a>>);

macro_rules! punctuation {
    ($($method:ident($($first:ident)?) => $flat:expr;)*) => {$(
        fn $method<W: ?Sized + Write>(&mut self, out: &mut W $(, $first: bool)?) -> io::Result<()> {
            match &mut self.0 {
                Some(indented) => indented.$method(out $(, $first)?),
                None => out.write_all($flat.as_bytes()),
            }
        }
    )*};
}

impl Formatter for Python<'_> {
    punctuation! {
        begin_array() => "[";
        begin_array_value(first) => if first { "" } else { ", " };
        end_array_value() => "";
        end_array() => "]";
        begin_object() => "{";
        begin_object_key(first) => if first { "" } else { ", " };
        begin_object_value() => ": ";
        end_object_value() => "";
        end_object() => "}";
    }

    fn write_f64<W: ?Sized + Write>(&mut self, out: &mut W, value: f64) -> io::Result<()> {
        out.write_all(python_float(value).as_bytes())
    }
}

/// Rust and Python turn to an exponent at the same sizes, but Python gives it a sign and two digits.
pub(super) fn python_float(value: f64) -> String {
    let text = format!("{value:?}");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}
