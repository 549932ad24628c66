//! The pages of a record's document that its journal line keeps, for the review page. This is a stored format.

use std::collections::BTreeSet;

use qwen_run_core::Answer;
use qwen_run_documents::Document;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::record::{PROMPT, Record};

/// So many pages are kept from the start, beside those that have values.
const FIRST_PAGES: usize = 3;
const MAX_PAGES: usize = 20;
/// The width and the height of a page in the units of its boxes, and a sure reading.
const UNITS: f32 = 10_000.0;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredPage {
    pub number: usize,
    /// The quarter turns clockwise that make it upright. Its boxes are of the upright page.
    pub turns: u8,
    /// Its width over its height.
    pub aspect: f32,
    /// The text that its words count in.
    pub field: String,
    /// For each word: its start and end in code points, its left, top, right and bottom, and how sure its reading is.
    pub words: Vec<[usize; 7]>,
}

pub fn shown(record: &Record, answer: Option<&Answer>) -> Vec<StoredPage> {
    let Some((field, document)) = record.document_field() else { return Vec::new() };
    let pages: Vec<_> = document.items.chunk_by(|a, b| a.page == b.page).collect();
    let spans = answer.iter().flat_map(|it| it.sources.iter().flat_map(|all| all.values()));
    let with_values: BTreeSet<_> = spans.filter_map(|span| span.page).collect();
    let first = pages.iter().take(FIRST_PAGES).map(|items| items[0].page);
    let wanted: BTreeSet<_> = with_values.into_iter().take(MAX_PAGES - FIRST_PAGES).chain(first).collect();
    let stored = |items: &&[qwen_run_documents::Item]| {
        let (number, page) = (items[0].page, document.pages[items[0].page - 1]);
        let word = |item: &qwen_run_documents::Item| {
            let [left, top, right, bottom] = document.upright(item).map(|share| (share * UNITS).round() as usize);
            [item.start, item.end, left, top, right, bottom, (item.confidence * UNITS).round() as usize]
        };
        let aspect = page.width.max(1) as f32 / page.height.max(1) as f32;
        let aspect = if page.turns.is_multiple_of(2) { aspect } else { aspect.recip() };
        StoredPage {
            number,
            turns: page.turns,
            aspect,
            field: field.unwrap_or(PROMPT).into(),
            words: items.iter().map(word).collect(),
        }
    };
    pages.iter().filter(|items| wanted.contains(&items[0].page)).map(stored).collect()
}

/// The document that has this text and these pages, as far as they show it.
pub fn document(text: &str, pages: &[StoredPage]) -> Option<Document> {
    let page = |number| {
        let turns = pages.iter().find(|it| it.number == number).map_or(0, |it| it.turns);
        json!({"width": 1, "height": 1, "scanned": false, "turns": turns})
    };
    let items = pages.iter().filter(|page| page.number > 0).flat_map(|page| {
        page.words.iter().map(|&[start, end, left, top, right, bottom, confidence]| {
            let upright = [left, top, right, bottom].map(|units| units as f32 / UNITS);
            let bounds = (0..page.turns).fold(upright, |[left, top, right, bottom], _| [top, 1.0 - right, bottom, 1.0 - left]);
            json!({"start": start, "end": end, "page": page.number, "box": bounds, "confidence": confidence as f32 / UNITS})
        })
    });
    let count = pages.iter().map(|it| it.number).max().filter(|&it| it <= usize::from(u16::MAX))?;
    let pages = Vec::from_iter((1..=count).map(page));
    serde_json::from_value(json!({"text": text, "warnings": [], "pages": pages, "items": Vec::from_iter(items)})).ok()
}

/// Whether they have all words of the text that may stand on a page.
pub fn are_all(text: &str, pages: &[StoredPage]) -> bool {
    let reaches_end =
        pages.last().and_then(|it| it.words.last()).is_some_and(|word| word[1] >= text.trim_end().chars().count());
    pages.len() < FIRST_PAGES || reaches_end && pages.iter().zip(1..).all(|(page, number)| page.number == number)
}
