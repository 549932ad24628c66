//! Reads the text that users hand over.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::Result;
use qwen_run_documents::{Document, MAX_TEXT_BYTES, Reader, decoded};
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
pub fn read_document(path: &Path, reader: &Reader) -> Result<Document> {
    let document = reader.read(path)?;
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

/// The texts that were given as arguments, or else the lines of standard input.
pub fn or_lines(mut texts: Vec<String>) -> Result<Vec<String>> {
    if texts.is_empty() && !io::stdin().is_terminal() {
        texts = read_all(io::stdin(), "standard input")?.lines().map(str::to_owned).collect();
    }
    if texts.is_empty() {
        return Err(BadInput("there is no text; give some as arguments, or pipe in one a line".into()).into());
    }
    Ok(texts)
}

/// The schema that `argument` is, or that is in the file it names.
pub fn read_schema(argument: &str, options: SchemaOptions) -> Result<Schema> {
    let inline = argument.trim_start().starts_with('{') || matches!(argument, "true" | "false");
    let text = if inline { argument.to_owned() } else { read_text(Path::new(argument))? };
    Ok(Schema::parse(&text, options)?)
}
