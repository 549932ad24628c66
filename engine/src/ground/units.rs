//! A source as a row of units: each a character as a reader sees one, with the blanks before it.
//!
//! A span is a run of units without its first blanks. A unit has several spellings, so that a name which the source
//! breaks over two lines can be written on one.

use std::collections::HashMap;

use icu_normalizer::ComposingNormalizerBorrowed as Normalizer;
use serde_json::Value;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthChar;

use super::Place;

/// A longer run of blanks can only be written as one blank or one line break.
const MAX_GAP_BYTES: usize = 64;
/// The soft hyphen, the zero-width space, the word joiner and the byte-order mark.
const INVISIBLE: [char; 4] = ['\u{ad}', '\u{200b}', '\u{2060}', '\u{feff}'];
const LINE_BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

/// Identifies equal units.
pub type Symbol = u32;

/// Follows each text. It has no spelling, so no span crosses it.
pub const BREAK: Symbol = 0;

/// Which spellings a character has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    /// As it is written, or composed (NFC).
    Canonical,
    /// Also in its plain form (NFKC), such as `3` for `３`.
    Compatible,
}

/// The ways to write a unit inside a JSON string.
#[derive(Default)]
pub struct Spellings {
    /// At the start of a span.
    pub first: Vec<String>,
    pub later: Vec<String>,
}

pub struct Units {
    pub symbols: Vec<Symbol>,
    /// Of each unit's character.
    pub places: Vec<Place>,
    /// By symbol and by [`Fold`].
    spellings: Vec<[Spellings; 2]>,
}

impl Units {
    pub fn new<'a>(texts: impl Iterator<Item = &'a str>) -> Self {
        let mut units = Self { symbols: Vec::new(), places: Vec::new(), spellings: vec![Default::default()] };
        let mut known = HashMap::new();
        for (index, text) in texts.enumerate() {
            let is_blank = |c: char| c.is_whitespace() || INVISIBLE.contains(&c);
            let mut end = 0;
            for (start, character) in text.grapheme_indices(true).filter(|(_, it)| !it.chars().all(is_blank)) {
                let gap = &text[end..start];
                let may_join = !gap.is_empty() && joins(&text[..end], character);
                let symbol = known.entry((gap, may_join, character)).or_insert_with(|| {
                    let gaps = gap_spellings(gap, may_join);
                    units.spellings.push([Fold::Canonical, Fold::Compatible].map(|it| spellings(&gaps, character, it)));
                    units.spellings.len() as Symbol - 1
                });
                end = start + character.len();
                units.symbols.push(*symbol);
                units.places.push(Place { text: index, bytes: start..end });
            }
            units.symbols.push(BREAK);
            units.places.push(Place { text: index, bytes: end..end });
        }
        units
    }

    pub fn spellings(&self, symbol: Symbol, fold: Fold) -> &Spellings {
        &self.spellings[symbol as usize][fold as usize]
    }
}

/// `text` as it stands between the quotes of a JSON string.
pub fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}

/// Whether a line may break here within a word: after a hyphen, or in a script that sets no blanks between words.
fn joins(before: &str, after: &str) -> bool {
    let is_wide = |c: char| c.width() == Some(2);
    before.ends_with('-') || before.ends_with(is_wide) || after.starts_with(is_wide)
}

fn gap_spellings(gap: &str, may_join: bool) -> Vec<String> {
    let (is_visible, breaks) = (gap.contains(char::is_whitespace), gap.contains(LINE_BREAKS));
    let forms = [(is_visible, " "), (breaks, "\n"), (!is_visible || (breaks && may_join), "")];
    let mut gaps: Vec<String> = forms.into_iter().filter(|(applies, _)| *applies).map(|(_, it)| it.into()).collect();
    if gap.len() <= MAX_GAP_BYTES {
        gaps.extend([gap.to_owned(), gap.replace("\r\n", "\n")]);
    }
    gaps.sort();
    gaps.dedup();
    gaps
}

fn spellings(gaps: &[String], character: &str, fold: Fold) -> Spellings {
    let mut first = vec![escaped(character), escaped(&Normalizer::new_nfc().normalize(character))];
    first.extend((fold == Fold::Compatible).then(|| escaped(&Normalizer::new_nfkc().normalize(character))));
    first.sort();
    first.dedup();
    let later = gaps.iter().flat_map(|gap| first.iter().map(move |character| escaped(gap) + character)).collect();
    Spellings { first, later }
}
