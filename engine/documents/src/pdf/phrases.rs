//! Joins glyphs that follow each other into phrases, and finds the blanks between their words.

use hayro::kurbo::{Point, Vec2};
use icu_normalizer::ComposingNormalizerBorrowed;

use super::canvas::{Glyph, Ink, Joint};
use super::letters::{LOST, Letters};
use crate::layout::{BLANK_EMS, Letter, Phrase, WIDE_BLANK_EMS, is_right_to_left, is_wide};

/// A gap of so many ems ends a phrase.
const END_EMS: f64 = 0.85;
/// A smaller one does between two digits, unless a space is written there.
const NUMBER_EMS: f64 = 0.4;
/// Letters that all stand apart by up to so many ems are one word.
const TRACKING_EMS: f32 = 0.3;
/// Accents that are drawn over their letter, and their combining forms.
const ACCENTS: [&str; 2] =
    ["`´ˆ˜¯˘˙¨˚˝ˇ¸", "\u{300}\u{301}\u{302}\u{303}\u{304}\u{306}\u{307}\u{308}\u{30a}\u{30b}\u{30c}\u{327}"];

struct Open {
    origin: Point,
    along: Vec2,
    size: f64,
    letters: Vec<Letter>,
    /// Whether a space has been written since the last letter.
    has_space: bool,
}

pub fn join(mut glyphs: Vec<Glyph>) -> Vec<Phrase> {
    turn_stacked(&mut glyphs);
    let (mut phrases, mut open) = (Vec::new(), None::<Open>);
    for glyph in &glyphs {
        match &glyph.letters {
            Letters::One(' ') => open.iter_mut().for_each(|it| it.has_space = true),
            Letters::Many(text) if text.trim().is_empty() => {}
            _ if open.as_mut().is_some_and(|it| it.take(glyph)) => {}
            _ => {
                let has_space = open.as_ref().is_some_and(|it| it.has_space);
                let mut new =
                    Open { origin: glyph.origin, along: glyph.along, size: glyph.size, letters: Vec::new(), has_space };
                new.push(glyph, 0.0);
                phrases.extend(open.replace(new).and_then(Open::close));
            }
        }
    }
    phrases.extend(open.and_then(Open::close));
    phrases
}

/// Makes vertical writing of upright characters that are drawn one below the other.
fn turn_stacked(glyphs: &mut [Glyph]) {
    let is_upright_wide = |it: &Glyph| matches!(it.letters, Letters::One(letter) if is_wide(letter));
    let is_below = |a: &Glyph, b: &Glyph| {
        let step = (b.origin - a.origin) / a.size;
        let is_next = (0.75..1.6).contains(&-a.up().dot(step)) && a.along.dot(step).abs() < 0.3;
        is_upright_wide(a) && is_upright_wide(b) && is_next && a.along.dot(b.along) > 0.99
    };
    let is_beside = |a: &Glyph, b: &Glyph| {
        let step = (b.origin - a.origin) / a.size;
        a.up().dot(step).abs() < 0.2 && (0.3..1.15).contains(&a.along.dot(step).abs())
    };
    let mut start = 0;
    while start < glyphs.len() {
        let end = start + 1 + glyphs[start..].windows(2).take_while(|it| is_below(&it[0], &it[1])).count();
        // Either end may be that of a level line.
        let first = start + usize::from(start > 0 && is_beside(&glyphs[start - 1], &glyphs[start]));
        let last = end - usize::from(end < glyphs.len() && is_beside(&glyphs[end - 1], &glyphs[end]));
        for glyph in glyphs.get_mut(first..last).filter(|it| it.len() >= 2).into_iter().flatten() {
            let (up, size) = (glyph.up(), glyph.size);
            (glyph.origin, glyph.along, glyph.advance) =
                (glyph.origin + (up * 0.88 + glyph.along * 0.12) * size, -up, size);
        }
        start = end;
    }
}

impl Open {
    /// Whether `glyph` goes on from this phrase, and has been added.
    fn take(&mut self, glyph: &Glyph) -> bool {
        let (offset, Some(&last)) = (glyph.origin - self.origin, self.letters.last()) else { return false };
        let (start, rise) = (self.along.dot(offset), self.along.cross(offset).abs() / self.size);
        if self.along.dot(glyph.along) < 0.9995 || !(0.86..1.16).contains(&(glyph.size / self.size)) || rise > 0.35 {
            return false;
        }
        let gap = (start - f64::from(last.end)) / self.size;
        if let (Letters::One(next), true) = (&glyph.letters, gap < -0.1 && start + glyph.advance > last.start.into()) {
            if *next == last.value && (start - f64::from(last.start)).abs() < 0.35 * glyph.advance {
                return true;
            }
            if let (Some(value), Some(letter)) = (accented(last.value, *next), self.letters.last_mut()) {
                *letter = Letter { value, end: last.end.max((start + glyph.advance) as f32), ..last };
                return true;
            }
        }
        let next_is_digit = matches!(glyph.letters, Letters::One(next) if next.is_numeric());
        let end = if last.value.is_numeric() && next_is_digit && !self.has_space { NUMBER_EMS } else { END_EMS };
        // A string that does not quite go on where the last one ended is another word.
        let is_apart = match (glyph.joint, [last.value.is_numeric(), next_is_digit]) {
            (Joint::Close, _) => false,
            (Joint::Cell, _) => gap.abs() > 0.01,
            // A scan's text layer has a string for each word.
            (Joint::String, _) if glyph.ink == Ink::Invisible && !is_wide(last.value) => gap.abs() > 0.02,
            (Joint::String, [true, true]) => gap.abs() > 0.09,
            (Joint::String, [false, false]) => gap < -0.25,
            (Joint::String, _) => {
                gap.abs() > 0.04
                    && last.value.is_alphanumeric()
                    && matches!(glyph.letters, Letters::One('0'..='9' | 'A'..='Z'))
            }
        };
        let goes_on =
            rise < 0.12 && gap < end && (gap > -0.3 || !is_apart && start > f64::from(last.start) + 0.2 * self.size);
        if goes_on {
            // The widths of a scan's text layer are rough.
            let is_seen = gap > 0.04 || glyph.ink == Ink::Invisible || last.value.is_alphabetic() && next_is_digit;
            self.has_space = is_apart || self.has_space && is_seen;
            self.push(glyph, start);
        }
        goes_on
    }

    fn push(&mut self, glyph: &Glyph, start: f64) {
        let mut add = |value: char, index: usize, count: usize| {
            let at = |index: usize| (start + glyph.advance * index as f64 / count as f64) as f32;
            let follows_blank = std::mem::replace(&mut self.has_space, value == ' ');
            if value != ' ' {
                self.letters.push(Letter {
                    value,
                    start: at(index),
                    end: at(index + 1),
                    follows_blank,
                    confidence: 1.0,
                });
            }
        };
        match &glyph.letters {
            Letters::One(letter) => add(*letter, 0, 1),
            Letters::Many(text) => {
                let mut letters: Vec<_> = text.chars().collect();
                // Phrases are in the order in which they are seen.
                if letters.iter().copied().all(is_right_to_left) {
                    letters.reverse();
                }
                letters.iter().enumerate().for_each(|(index, &letter)| add(letter, index, letters.len()));
            }
        }
    }

    fn close(mut self) -> Option<Phrase> {
        let size = self.size as f32;
        let gaps: Vec<f32> = self.letters.windows(2).map(|it| (it[1].start - it[0].end) / size).collect();
        let least = gaps.iter().copied().fold(f32::MAX, f32::min);
        let tracking = if gaps.len() >= 3 && least < TRACKING_EMS { least.max(0.0) } else { 0.0 };
        for (index, gap) in gaps.into_iter().enumerate() {
            let are_wide = is_wide(self.letters[index].value) && is_wide(self.letters[index + 1].value);
            self.letters[index + 1].follows_blank |= gap - tracking > if are_wide { WIDE_BLANK_EMS } else { BLANK_EMS };
        }
        // A single glyph that cannot be decoded and stands alone is a bullet or an icon.
        if let [Letter { value: value @ LOST, .. }]
        | [Letter { value: value @ LOST, .. }, Letter { follows_blank: true, value: 'A'.., .. }, ..] =
            &mut self.letters[..]
        {
            *value = '•';
        }
        let (origin, angle) = ([self.origin.x as f32, self.origin.y as f32], self.along.angle() as f32);
        (!self.letters.is_empty()).then_some(Phrase { origin, angle, size, letters: self.letters, is_scanned: false })
    }
}

/// The one letter that an accent and its base make, whichever comes first.
fn accented(a: char, b: char) -> Option<char> {
    let combining = |accent| ACCENTS[0].chars().zip(ACCENTS[1].chars()).find(|it| it.0 == accent).map(|it| it.1);
    let (base, mark) = combining(a).map(|mark| (b, mark)).or_else(|| Some((a, combining(b)?)))?;
    let pair = [if base == 'ı' { 'i' } else { base }, mark];
    let composed: Vec<char> = ComposingNormalizerBorrowed::new_nfc().normalize_iter(pair.into_iter()).collect();
    (composed.len() == 1).then(|| composed[0])
}
