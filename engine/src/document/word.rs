//! The text of a Word file, with its headers, tables and footers.

use std::io::Cursor;

use undoc::model::{Block, Paragraph, Table};

use super::Document;
use super::unpacking::{check_archive, damaged};

const MAX_UNPACKED_BYTES: u64 = 256 << 20;

pub fn read(bytes: &[u8]) -> Result<Document, String> {
    check_archive(Cursor::new(bytes), MAX_UNPACKED_BYTES)?;
    let mut lines = Vec::new();
    for section in undoc::parse_bytes(bytes).map_err(damaged)?.sections {
        lines.extend(section.header.iter().flatten().map(Paragraph::plain_text));
        for block in &section.content {
            match block {
                Block::Paragraph(paragraph) => lines.push(paragraph.plain_text()),
                Block::Table(table) => add_table(table, &mut lines),
                Block::Note { content, .. } => lines.extend(content.iter().map(Paragraph::plain_text)),
                _ => {}
            }
        }
        lines.extend(section.footer.iter().flatten().map(Paragraph::plain_text));
    }
    Ok(Document { text: lines.join("\n"), warnings: Vec::new() })
}

/// A line for each row, with tabs between its cells.
fn add_table(table: &Table, lines: &mut Vec<String>) {
    for row in &table.rows {
        lines.push(row.cells.iter().map(|cell| cell.plain_text()).collect::<Vec<_>>().join("\t"));
        row.cells.iter().flat_map(|cell| &cell.nested_tables).for_each(|table| add_table(table, lines));
    }
}
