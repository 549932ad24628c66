//! A record as a row of tokens: its words, numbers and other characters, as grounding has them.

use std::ops::Range;

use qwen_run_format::FormatError;
use qwen_run_format::ground::{Conventions, Literal, Named, Source};
use unicode_width::UnicodeWidthChar;

use crate::label::Record;

/// The FNV-1a hash of a text without its blanks. That of a run of tokens grows token by token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub u64);

impl Key {
    pub const EMPTY: Self = Self(0xcbf2_9ce4_8422_2325);

    pub fn of(text: &str) -> Self {
        Self::EMPTY.and(text)
    }

    /// The same for texts that differ only in letter case and punctuation.
    pub fn loose(text: &str) -> Self {
        plain(text).fold(Self::EMPTY, |key, it| key.with(it.into()))
    }

    pub fn and(self, text: &str) -> Self {
        text.chars().filter(|it| !it.is_whitespace()).fold(self, |key, it| key.with(it.into()))
    }

    pub fn with(self, more: u64) -> Self {
        Self((self.0 ^ more).wrapping_mul(0x0100_0000_01b3).rotate_left(29))
    }
}

/// Its letters and digits, in lower case.
fn plain(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase)
}

/// What stands before a token.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    Nothing,
    Blank,
    /// A tab, or several blanks.
    Cell,
    Line,
    Paragraph,
    Text,
}

pub struct Token {
    pub text: usize,
    pub bytes: Range<usize>,
    /// Its first code point.
    pub char: usize,
    pub gap: Gap,
    /// Among the lines that are not empty, of all texts.
    pub line: usize,
    /// How many cells have begun up to it.
    pub cell: usize,
    /// How many brackets are open before it and after it.
    pub depth: [i32; 2],
}

/// A date, a time or a number.
pub struct Reading {
    pub tokens: Range<usize>,
    pub literal: Literal,
}

impl Reading {
    pub fn number(&self) -> Option<f64> {
        self.literal.forms.last().filter(|_| !self.literal.is_date)?.parse().ok()
    }
}

pub struct Tokens {
    pub texts: Vec<Named>,
    pub all: Vec<Token>,
    /// By their first token.
    pub readings: Vec<Reading>,
}

impl Tokens {
    pub fn read(record: &Record, conventions: &Conventions) -> Result<(Self, Source), FormatError> {
        let source = Source::new(record.texts.clone(), conventions.clone(), false)?;
        let mut all = Vec::<Token>::new();
        for (text, bytes) in source.words() {
            let (whole, last) = (&record.texts[text].1, all.last());
            let earlier = last.filter(|last| last.text == text);
            let between = &whole[earlier.map_or(0, |it| it.bytes.end)..bytes.start];
            let gap = match between.matches('\n').count() {
                _ if earlier.is_none() => Gap::Text,
                2.. => Gap::Paragraph,
                1 => Gap::Line,
                _ if between.contains('\t') || between.chars().count() > 2 => Gap::Cell,
                _ if between.contains(char::is_whitespace) => Gap::Blank,
                _ => Gap::Nothing,
            };
            let (from, chars) = earlier.map_or((0, 0), |it| (it.bytes.start, it.char));
            let (word, open) = (&whole[bytes.clone()], last.map_or(0, |it| it.depth[1]));
            let step = i32::from("([{（［「『【〔“".contains(word)) - i32::from(")]}）］」』】〕”".contains(word));
            let line = last.map_or(0, |it| it.line + usize::from(gap >= Gap::Line));
            let cell = last.map_or(0, |it| it.cell + usize::from(gap >= Gap::Cell));
            let char = chars + whole[from..bytes.start].chars().count();
            all.push(Token { text, bytes, char, gap, line, cell, depth: [open, open + step] });
        }
        let reading = |literal: Literal| {
            let first = all.partition_point(|it| (it.text, it.bytes.end) <= (literal.text, literal.bytes.start));
            let end = all.partition_point(|it| (it.text, it.bytes.start) < (literal.text, literal.bytes.end));
            (first < end).then_some(Reading { tokens: first..end, literal })
        };
        let readings = source.offered_literals().into_iter().filter_map(reading).collect();
        Ok((Self { texts: record.texts.clone(), all, readings }, source))
    }

    pub fn word(&self, index: usize) -> &str {
        let token = &self.all[index];
        &self.texts[token.text].1[token.bytes.clone()]
    }

    /// The gap before a token, which may be the one past the last.
    pub fn gap(&self, index: usize) -> Gap {
        self.all.get(index).map_or(Gap::Text, |it| it.gap)
    }

    /// The tokens of these lines.
    pub fn of_lines(&self, lines: Range<usize>) -> Range<usize> {
        self.all.partition_point(|it| it.line < lines.start)..self.all.partition_point(|it| it.line < lines.end)
    }

    /// The tokens that begin in some code points of the text named `field`, or the one that those lie in.
    pub fn at(&self, field: Option<&str>, chars: Range<usize>) -> Range<usize> {
        let text = self.texts.iter().position(|(name, _)| name.as_deref() == field).unwrap_or(0);
        let before = |char| self.all.partition_point(|it| (it.text, it.char) < (text, char));
        let end = before(chars.end);
        before(chars.start).min(end.saturating_sub(1))..end
    }

    /// Some tokens as a value, on one line.
    pub fn spelled(&self, tokens: Range<usize>) -> String {
        let is_wide = |it: char| it.width() == Some(2);
        tokens.fold(String::new(), |all, index| {
            let (word, gap) = (self.word(index), self.gap(index));
            let joins = gap == Gap::Nothing || gap >= Gap::Line && all.ends_with(is_wide) && word.starts_with(is_wide);
            if joins || all.is_empty() { all + word } else { all + " " + word }
        })
    }

    /// The runs that spell `value` but for its blanks.
    pub fn copies(&self, value: &str) -> Vec<Range<usize>> {
        let value: String = value.split_whitespace().collect();
        self.runs(&value, |rest, word| rest.strip_prefix(word))
    }

    /// Those that spell its letters and digits, in any case, with a mark at either end that it has too.
    pub fn loose_copies(&self, value: &str) -> Vec<Range<usize>> {
        let mark = |index: usize, joint: usize| {
            (self.gap(joint) == Gap::Nothing).then(|| self.word(index)).filter(|it| plain(it).next().is_none())
        };
        let with_marks = |Range { start, end }: Range<usize>| {
            let opens = mark(start.saturating_sub(1), start).is_some_and(|it| value.starts_with(it));
            start - usize::from(opens)..end + usize::from(mark(end, end).is_some_and(|it| value.ends_with(it)))
        };
        let letters: String = plain(value).collect();
        let runs = self.runs(&letters, |rest, word| plain(word).try_fold(rest, |rest, it| rest.strip_prefix(it)));
        runs.into_iter().map(with_marks).collect()
    }

    fn runs(&self, value: &str, after: impl for<'a> Fn(&'a str, &str) -> Option<&'a str>) -> Vec<Range<usize>> {
        let run = |first: usize| {
            let (mut rest, mut end) = (after(value, self.word(first)).filter(|it| it.len() < value.len())?, first + 1);
            while !rest.is_empty() {
                (self.gap(end) != Gap::Text).then_some(())?;
                (rest, end) = (after(rest, self.word(end))?, end + 1);
            }
            Some(first..end)
        };
        (0..self.all.len()).filter_map(run).collect()
    }
}
