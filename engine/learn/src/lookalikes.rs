//! Finds the passages of a long text that are like those in which items were found.
//!
//! A small model skips some items among thousands of tokens, and reads each of them well when it stands alone.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;
use unicode_width::UnicodeWidthChar;

use crate::tokens::Key;

/// Fewer passages with items show no pattern.
const LEAST_FOUND: usize = 3;
/// A passage must be at least this much as like them as the lower quartile of themselves is.
const LIKENESS: f32 = 0.6;
/// A longer sentence ends at a line break, as the rows of a table do.
const LONG_BYTES: usize = 300;

/// The sentences and rows of a text, which go by their index.
pub struct Passages {
    /// The bytes and the code points of each.
    pub all: Vec<[Range<usize>; 2]>,
    vectors: Vec<Vec<(Key, f32)>>,
}

impl Passages {
    /// They cover the text.
    pub fn of(text: &str) -> Self {
        let (bytes, mut end) = (passages(text), 0);
        let vectors = vectors(bytes.iter().map(|bytes| terms(&text[bytes.clone()])).collect());
        let with_chars = |bytes: Range<usize>| {
            let start = end;
            end += text[bytes.clone()].chars().count();
            [bytes, start..end]
        };
        Self { all: bytes.into_iter().map(with_chars).collect(), vectors }
    }

    /// The one that has a code point.
    pub fn at(&self, char: usize) -> usize {
        self.all.partition_point(|[_, chars]| chars.end <= char)
    }

    /// Others that are like those in which items were `found`, the most alike first.
    pub fn like(&self, found: &BTreeSet<usize>) -> Vec<usize> {
        if found.len() < LEAST_FOUND {
            return Vec::new();
        }
        let mut centre = FxHashMap::<Key, f32>::default();
        found
            .iter()
            .flat_map(|&it| &self.vectors[it])
            .for_each(|(term, weight)| *centre.entry(*term).or_default() += weight);
        let likeness = |index: usize| {
            self.vectors[index].iter().map(|(term, weight)| weight * centre.get(term).unwrap_or(&0.0)).sum::<f32>()
        };
        // A passage's likeness to itself is 1, and does not count.
        let mut own: Vec<f32> = found.iter().map(|&it| likeness(it) - 1.0).collect();
        own.sort_by(f32::total_cmp);
        let least = (LIKENESS * own[own.len() / 4]).max(f32::EPSILON);
        let others = (0..self.all.len()).filter(|it| !found.contains(it)).map(|it| (likeness(it), it));
        let mut others: Vec<_> = others.filter(|it| it.0 >= least).collect();
        others.sort_by(|a, b| b.0.total_cmp(&a.0));
        others.into_iter().map(|it| it.1).collect()
    }
}

fn passages(text: &str) -> Vec<Range<usize>> {
    let (mut all, mut start) = (Vec::new(), 0);
    for (at, mark) in text.char_indices() {
        let (before, end) = (&text[start..at], at + mark.len_utf8());
        let is_end = match mark {
            '。' | '！' | '？' => true,
            // A short word before a full stop may be cut short, and a small letter after it goes on.
            '.' | '!' | '?' => {
                let word = before.rsplit(char::is_whitespace).next().unwrap_or("");
                let is_title = word.len() <= 3 && word.starts_with(char::is_uppercase);
                !is_title
                    && text[end..].starts_with(char::is_whitespace)
                    && !text[end..].trim_start().starts_with(char::is_lowercase)
            }
            '\n' => before.len() > LONG_BYTES || before.contains('\t') || before.trim_end_matches('\r').ends_with('\n'),
            _ => false,
        };
        if is_end || end == text.len() {
            all.push(std::mem::replace(&mut start, end)..end);
        }
    }
    all
}

/// Its words, the shapes of its numbers, and the pairs of characters of a script without blanks.
fn terms(passage: &str) -> Vec<Key> {
    let is_unspaced = |it: char| it.is_alphabetic() && it.width() == Some(2);
    let plain: String = passage.to_lowercase().chars().map(|it| if it.is_ascii_digit() { '9' } else { it }).collect();
    let words = plain
        .split(|it: char| it.is_whitespace() || is_unspaced(it))
        .map(|it| it.trim_matches(|it: char| it.is_ascii_punctuation()));
    let pairs = plain.chars().zip(plain.chars().skip(1)).filter(|&(a, b)| is_unspaced(a) || is_unspaced(b));
    let mut terms: Vec<_> = words
        .filter(|it| !it.is_empty())
        .map(Key::of)
        .chain(pairs.map(|(a, b)| Key::EMPTY.with(a.into()).with(b.into())))
        .collect();
    terms.sort_unstable();
    terms.dedup();
    terms
}

/// Of length 1, with more weight for rarer terms.
fn vectors(all: Vec<Vec<Key>>) -> Vec<Vec<(Key, f32)>> {
    let mut counts = FxHashMap::<Key, f32>::default();
    all.iter().flatten().for_each(|term| *counts.entry(*term).or_default() += 1.0);
    let vector = |terms: &Vec<Key>| {
        let weight = |term: &Key| (1.0 + all.len() as f32 / counts[term]).ln();
        let length = terms.iter().map(|it| weight(it).powi(2)).sum::<f32>().sqrt();
        terms.iter().map(|it| (*it, weight(it) / length)).collect()
    };
    all.iter().map(vector).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_sentence_like_those_with_items_is_found() {
        let sentences = [
            "The hall was swept. ",
            "Dr. Ann paid 30 yen for ink. ",
            "It rained for 2 days.\n\n",
            "Bob paid 45 yen for\na pen. ",
            "Cy paid 70 yen in cash. ",
            "Nobody came. ",
            "Mr. Di paid 12 yen for tape.",
            " 森は傘を買った。",
        ];
        let text = sentences.concat();
        let passages = super::Passages::of(&text);
        let found = ["30", "45", "70"].map(|it| passages.at(text.find(it).unwrap()));
        let texts = passages.like(&found.into()).into_iter().map(|it| text[passages.all[it][0].clone()].trim());
        assert_eq!(Vec::from_iter(texts), [sentences[6]]);
        assert!(passages.like(&[found[0], found[1]].into()).is_empty());
    }
}
