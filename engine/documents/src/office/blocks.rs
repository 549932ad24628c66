//! Writes a document that anydoc has parsed.

use std::collections::HashSet;

use anydoc::model::{Block, CellSlot, Document, ImageSource, Inline, List};

use super::prepare::MARKS;
use crate::convert::Context;
use crate::flow::Flow;
use crate::picture;

pub fn write(document: &Document, context: &mut Context) -> Flow {
    let (mut walk, mut flow) = (Walk { document, context, pictures_read: HashSet::new() }, Flow::default());
    walk.blocks(&document.blocks, &mut flow);
    for (note, number) in document.notes.iter().zip(1..) {
        walk.labelled(&format!("[{number}]"), &note.blocks, &mut flow);
    }
    flow
}

struct Walk<'a, 'c> {
    document: &'a Document,
    context: &'a mut Context<'c>,
    pictures_read: HashSet<usize>,
}

impl Walk<'_, '_> {
    fn blocks(&mut self, blocks: &[Block], flow: &mut Flow) {
        for block in blocks {
            match block {
                Block::Heading { content, .. } | Block::Paragraph(content) => self.inlines(content, flow),
                Block::List(list) => self.list(list, flow),
                Block::Table(table) => {
                    for row in &table.grid {
                        let cell = |slot: &CellSlot| {
                            let mut flow = Flow::default();
                            if let CellSlot::Origin(cell) = slot {
                                self.blocks(&cell.blocks, &mut flow);
                            }
                            flow
                        };
                        flow.row(row.iter().map(cell).collect());
                    }
                }
                Block::BlockQuote(blocks) => self.blocks(blocks, flow),
                Block::CodeBlock { text, .. } | Block::Math(text) => marked(text, flow),
                Block::Rule => {}
            }
            flow.line();
        }
    }

    fn labelled(&mut self, label: &str, blocks: &[Block], flow: &mut Flow) {
        let mut item = Flow::default();
        self.blocks(blocks, &mut item);
        if !item.is_empty() {
            flow.words(&format!("{label} "));
            flow.append(item);
            flow.line();
        }
    }

    fn list(&mut self, list: &List, flow: &mut Flow) {
        for (item, number) in list.items.iter().zip(list.start..) {
            let label = if list.ordered() {
                item.marker_label.clone().unwrap_or_else(|| list.marker.label(number))
            } else {
                "•".into()
            };
            self.labelled(&label, &item.blocks, flow);
        }
    }

    fn inlines(&mut self, inlines: &[Inline], flow: &mut Flow) {
        for inline in inlines {
            match inline {
                Inline::Text { style, .. } if style.strike => flow.part_digits(),
                Inline::Text { text, .. } | Inline::Math(text) => marked(text, flow),
                Inline::Link { content, .. } => self.inlines(content, flow),
                Inline::Image { source: ImageSource::Asset(id), .. } if self.pictures_read.insert(id.0) => {
                    flow.block(picture::read_embedded(&self.document.assets[id.0].bytes, self.context));
                }
                Inline::NoteRef(id) => {
                    let number = self.document.notes.iter().position(|note| note.id == *id);
                    flow.verbatim(&number.map(|it| format!("[{}]", it + 1)).unwrap_or_default());
                }
                Inline::LineBreak => flow.line(),
                Inline::Checkbox(is_ticked) => flow.verbatim(if *is_ticked { "☒" } else { "☐" }),
                Inline::Image { .. } | Inline::Anchor(_) => {}
            }
        }
    }
}

/// Writes a text that may have [`MARKS`].
fn marked(text: &str, flow: &mut Flow) {
    for piece in text.split_inclusive(|it| MARKS.iter().any(|(mark, _)| *mark == it)) {
        let mark = MARKS.iter().find(|(mark, _)| piece.ends_with(*mark));
        flow.verbatim(mark.map_or(piece, |(mark, _)| piece.trim_end_matches(*mark)));
        mark.map(|(_, level)| flow.set_level(*level));
    }
    flow.set_level(Default::default());
}
