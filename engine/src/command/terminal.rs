//! Writes for a person to read. Text from users, models and files never reaches a terminal as an escape.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};

use console::{Alignment, measure_text_width, pad_str, style};

/// `text` with every control character but newline and tab spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() && c != '\n' && c != '\t';
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { format!("\\u{:04x}", c as u32) } else { c.into() }).collect()
}

/// The same on one line, with newlines and tabs spelled out too.
pub fn visible(text: &str) -> String {
    printable(text).replace('\n', "\\n").replace('\t', "\\t")
}

/// Rows of equal length, in columns.
pub fn table(rows: Vec<Vec<String>>) -> String {
    let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| pad_str(cell, width + 3, Alignment::Left, None));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A dim line on stderr.
pub fn note(message: impl Display) {
    to_stderr(format_args!("{}\n", style(one_line(message)).for_stderr().dim()));
}

/// A warning on stderr.
pub fn warning(message: impl Display) {
    to_stderr(format_args!("{} {}\n", style("warning:").for_stderr().yellow().bold(), one_line(message)));
}

/// An error on stderr.
pub fn error(message: impl Display) {
    to_stderr(format_args!("{} {}\n", style("error:").for_stderr().red().bold(), one_line(message)));
}

/// Writes to stderr. If that is closed there is nowhere to say so, and the answer on stdout still matters.
pub fn to_stderr(text: impl Display) {
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}

fn one_line(message: impl Display) -> String {
    printable(&message.to_string()).replace('\n', " ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_are_spelled_out() {
        assert_eq!(super::printable("a\x1b[2J\u{9b}\r\n\t森"), "a\\u001b[2J\\u009b\\u000d\n\t森");
    }
}
