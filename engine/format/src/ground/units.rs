//! A source as a row of units: each a word, a number or any other character, with the blanks before it. Scripts that
//! set no blanks between words have a unit for each character.
//!
//! A span is a run of units without its first blanks. A unit has several spellings, so that a name which the source
//! breaks over two lines can be written on one.

use std::collections::HashMap;
use std::ops::Range;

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

/// Which spellings a unit has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    /// As it is written, or composed (NFC).
    Canonical,
    /// Also in its plain form (NFKC), such as `3` for `３`, and any dash as a hyphen.
    Compatible,
    /// Also without the blanks or the hyphen before it, as in a code that is printed in groups.
    Joined,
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
    /// Of each unit, without its blanks.
    pub places: Vec<Place>,
    /// By symbol and by [`Fold`].
    spellings: Vec<[Spellings; 3]>,
}

impl Units {
    pub fn new<'a>(texts: impl Iterator<Item = &'a str>) -> Self {
        let mut units = Self { symbols: Vec::new(), places: Vec::new(), spellings: vec![Default::default()] };
        let mut known = HashMap::new();
        for (index, text) in texts.enumerate() {
            let mut end = 0;
            for word in words(text) {
                let (gap, written) = (&text[end..word.start], &text[word.clone()]);
                let before = &text[..end];
                let (may_join, follows_group) = (joins(before, gap, written), before.ends_with(char::is_alphanumeric));
                let symbol = known.entry((gap, may_join, follows_group, written)).or_insert_with(|| {
                    let gaps = gap_spellings(gap, may_join);
                    let folds = [Fold::Canonical, Fold::Compatible, Fold::Joined];
                    units.spellings.push(folds.map(|fold| spellings(&gaps, written, fold, follows_group)));
                    units.spellings.len() as Symbol - 1
                });
                end = word.end;
                units.symbols.push(*symbol);
                units.places.push(Place { text: index, bytes: word });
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

pub fn is_blank(c: char) -> bool {
    c.is_whitespace() || INVISIBLE.contains(&c)
}

/// The long-vowel marks count, since they are often typed for one.
pub fn is_dash(c: char) -> bool {
    matches!(c, '-' | '‐'..='―' | '−' | '－' | 'ー' | 'ｰ')
}

fn is_wide(c: char) -> bool {
    c.width() == Some(2)
}

/// Where the units of a text stand.
fn words(text: &str) -> Vec<Range<usize>> {
    // Thai, Lao, Tibetan, Burmese and Khmer set no blanks between words, and neither do half-width kana.
    let is_letter: fn(char) -> bool = |c| {
        let is_unspaced =
            is_wide(c) || matches!(c, '\u{e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{ff66}'..='\u{ff9f}');
        c.is_alphabetic() && (!is_unspaced || matches!(c, 'Ａ'..='ｚ'))
    };
    let is_digit: fn(char) -> bool = |c| c.is_numeric() && !c.is_alphabetic();
    let mut words = Vec::<Range<usize>>::new();
    for (start, character) in text.grapheme_indices(true).filter(|(_, it)| !it.chars().all(is_blank)) {
        let (end, is_glued) = (start + character.len(), words.last().is_some_and(|last| last.end == start));
        let before = words.last().map_or("", |last| &text[last.clone()]);
        let digits_after = || text[end..].chars().take(4).take_while(|&c| is_digit(c)).count();
        let goes_on = match character {
            "." => before.starts_with(is_digit) && digits_after() > 0,
            "," => before.starts_with(is_digit) && digits_after() == 3,
            _ => [is_letter, is_digit].iter().any(|is| before.starts_with(is) && character.starts_with(is)),
        };
        // A hyphen that ends a line within a word belongs to the gap.
        let breaks_word = is_glued && character == "-" && before.starts_with(is_letter) && {
            let next = text[end..].trim_start_matches([' ', '\r']).strip_prefix('\n');
            next.is_some_and(|line| line.trim_start_matches(' ').starts_with(is_letter))
        };
        match words.last_mut() {
            _ if breaks_word => {}
            Some(last) if is_glued && goes_on => last.end = end,
            _ => words.push(start..end),
        }
    }
    words
}

/// Whether a gap may stand within a word: a line break after a hyphen or beside a script that sets no blanks between
/// words, or the blanks with which such a script is spaced out.
fn joins(before: &str, gap: &str, after: &str) -> bool {
    let wide_sides = [before.ends_with(is_wide), after.starts_with(is_wide)];
    match gap.contains(LINE_BREAKS) {
        true => before.ends_with('-') || gap.starts_with('-') || wide_sides.contains(&true),
        false => wide_sides == [true; 2] && !gap.contains('\t') && gap.chars().count() <= 2,
    }
}

fn gap_spellings(gap: &str, may_join: bool) -> Vec<String> {
    let (is_visible, breaks) = (gap.contains(char::is_whitespace), gap.contains(LINE_BREAKS));
    let hyphen = if gap.starts_with('-') { "-" } else { "" };
    let forms = [(is_visible, " "), (breaks, "\n"), (!is_visible || may_join, "")];
    let mut gaps: Vec<String> = forms.into_iter().filter(|it| it.0).map(|(_, it)| format!("{hyphen}{it}")).collect();
    gaps.extend(may_join.then(String::new));
    if gap.len() <= MAX_GAP_BYTES {
        gaps.extend([gap.to_owned(), gap.replace("\r\n", "\n")]);
    }
    gaps
}

/// `follows_group` says that a letter or a digit ends the unit before.
fn spellings(gaps: &[String], unit: &str, fold: Fold, follows_group: bool) -> Spellings {
    let mut first = vec![escaped(unit), escaped(&Normalizer::new_nfc().normalize(unit))];
    if fold != Fold::Canonical {
        let plain = Normalizer::new_nfkc().normalize(unit);
        first.extend([escaped(&plain), escaped(&plain.replace(is_dash, "-"))]);
    }
    let mut later: Vec<_> = gaps.iter().flat_map(|gap| first.iter().map(move |unit| escaped(gap) + unit)).collect();
    if fold == Fold::Joined && follows_group && gaps.iter().all(|gap| !gap.contains(['\n', '\t'])) {
        later.extend(first.iter().cloned().chain(unit.chars().all(is_dash).then(String::new)));
    }
    for spellings in [&mut first, &mut later] {
        spellings.sort();
        spellings.dedup();
    }
    Spellings { first, later }
}
