//! The text of a Word file, with its headers, tables and footers.

use std::io::{self, Cursor};

use undoc::model::{Block, Paragraph, Table};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter, result::ZipResult};

use super::Document;
use super::unpacking::{check_archive, damaged};

const MAX_UNPACKED_BYTES: u64 = 256 << 20;

pub fn read(bytes: &[u8]) -> Result<Document, String> {
    check_archive(Cursor::new(bytes), MAX_UNPACKED_BYTES)?;
    let mut lines = Vec::new();
    for section in undoc::parse_bytes(&stored(bytes).map_err(damaged)?).map_err(damaged)?.sections {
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

/// The archive without compression. The parser refuses a part that unpacks to 100 times its size, as an empty table does.
fn stored(bytes: &[u8]) -> ZipResult<Vec<u8>> {
    let (mut packed, mut stored) = (ZipArchive::new(Cursor::new(bytes))?, ZipWriter::new(Cursor::new(Vec::new())));
    for index in 0..packed.len() {
        let mut part = packed.by_index(index)?;
        stored.start_file(part.name()?, SimpleFileOptions::default().compression_method(CompressionMethod::Stored))?;
        io::copy(&mut part, &mut stored)?;
    }
    Ok(stored.finish()?.into_inner())
}

/// A line for each row, with tabs between its cells.
fn add_table(table: &Table, lines: &mut Vec<String>) {
    for row in &table.rows {
        lines.push(row.cells.iter().map(|cell| cell.plain_text()).collect::<Vec<_>>().join("\t"));
        row.cells.iter().flat_map(|cell| &cell.nested_tables).for_each(|table| add_table(table, lines));
    }
}
