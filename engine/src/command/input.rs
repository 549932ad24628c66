//! Reads the text that users hand over.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::Result;
use qwen_run_documents::{Document, Encoding, MAX_TEXT_BYTES, decoded};
use qwen_run_format::{Schema, SchemaOptions};

use crate::command::exit::BadInput;
use crate::command::terminal;

/// The text of a file. Line ends become `\n`.
pub fn read_text(path: &Path) -> Result<String> {
    let file = File::open(path).map_err(|error| BadInput(format!("cannot open {}: {error}", path.display())))?;
    Ok(with_plain_line_ends(&read_all(file, &path.display().to_string())?))
}

pub fn with_plain_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n")
}

/// A document of any kind. Prints what of it is left out.
pub fn read_document(path: &Path, encoding: Option<Encoding>) -> Result<Document> {
    let document = Document::read(path, encoding)?;
    document.warnings.iter().for_each(|warning| terminal::warning(format_args!("{}: {warning}", path.display())));
    Ok(document)
}

/// The text of a stream, which errors call `name`, with its own line ends. `--encoding` does not apply to it.
pub fn read_all(bytes: impl Read, name: &str) -> Result<String> {
    let mut text = String::new();
    let mut reader = decoded(bytes, None).take(MAX_TEXT_BYTES as u64 + 1);
    let fault = match reader.read_to_string(&mut text) {
        _ if reader.limit() == 0 => format!("{name} is larger than {} MiB; split it", MAX_TEXT_BYTES >> 20),
        Ok(_) if !text.contains('\0') => return Ok(text),
        Err(error) if error.kind() != io::ErrorKind::InvalidData => format!("cannot read {name}: {error}"),
        _ => format!("{name} is not UTF-8 text; save it as UTF-8"),
    };
    Err(BadInput(fault).into())
}

/// The schema that `argument` is, or that is in the file it names.
pub fn read_schema(argument: &str, options: SchemaOptions) -> Result<Schema> {
    let inline = argument.trim_start().starts_with('{') || matches!(argument, "true" | "false");
    let text = if inline { argument.to_owned() } else { read_text(Path::new(argument))? };
    Ok(Schema::parse(&text, options)?)
}
