//! What every reader fills.

use serde::{Deserialize, Serialize};

/// The text of a file, and where on its pages that stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Document {
    /// A text file keeps its own line ends, so that an offset in this is an offset in the file.
    pub text: String,
    /// What of the file is not in the text, such as an attachment with a password. Each is a doubt about any answer.
    pub warnings: Vec<String>,
    /// The pages of a PDF and the pictures, in order. Those of attachments count too.
    pub pages: Vec<Page>,
    /// The words that stand on those pages, in the order of the text.
    pub items: Vec<Item>,
}

/// A page of a PDF, or a picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Page {
    /// In points, or for a picture in pixels.
    pub width: u32,
    /// Likewise.
    pub height: u32,
    /// Whether OCR has read some of it.
    pub scanned: bool,
    /// The quarter turns clockwise that make its text upright.
    pub turns: u8,
}

/// A word on a page.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Item {
    /// The offset of its first character in the text, in Unicode code points.
    pub start: usize,
    /// The offset after its last character.
    pub end: usize,
    /// From 1.
    pub page: usize,
    /// Its left, top, right and bottom, as shares of the page's width and height.
    #[serde(rename = "box")]
    pub bounds: [f32; 4],
    /// How sure the reading of its least sure character is, from 0 to 1.
    pub confidence: f32,
}

/// Its numbers are never NaN.
impl Eq for Item {}

/// Where a piece of the text stands.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Place {
    /// The page on which it begins.
    pub page: usize,
    /// One for each of its lines on that page, as [`Item::bounds`].
    pub boxes: Vec<[f32; 4]>,
    /// That of its least sure word.
    pub confidence: f32,
}

impl Document {
    /// The box of one of its words, on the page after that has been turned upright.
    pub fn upright(&self, item: &Item) -> [f32; 4] {
        let turns = self.pages.get(item.page.wrapping_sub(1)).map_or(0, |page| page.turns);
        (0..turns).fold(item.bounds, |[left, top, right, bottom], _| [1.0 - bottom, left, 1.0 - top, right])
    }

    /// Where the code points from `start` to `end` stand, if they are on a page.
    pub fn place(&self, start: usize, end: usize) -> Option<Place> {
        let later = &self.items[self.items.partition_point(|item| item.end <= start)..];
        let items = &later[..later.partition_point(|item| item.start < end)];
        let (page, mut boxes) = (items.first()?.page, Vec::<[f32; 4]>::new());
        for &Item { bounds: next, .. } in items.iter().take_while(|item| item.page == page) {
            match boxes.last_mut().filter(|last| are_in_line(last, &next, self.pages[page - 1])) {
                Some(last) => {
                    *last = [0, 1, 2, 3].map(|i| if i < 2 { last[i].min(next[i]) } else { last[i].max(next[i]) })
                }
                None => boxes.push(next),
            }
        }
        Some(Place { page, boxes, confidence: items.iter().map(|item| item.confidence).fold(1.0, f32::min) })
    }
}

/// Whether the middle of `next` is level with `last`.
fn are_in_line(last: &[f32; 4], next: &[f32; 4], page: Page) -> bool {
    let across = if page.turns.is_multiple_of(2) { 1 } else { 0 };
    (last[across]..=last[across + 2]).contains(&next[across].midpoint(next[across + 2]))
}
