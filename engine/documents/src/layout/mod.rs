//! Puts the words of a page in reading order, for PDFs and scans alike.
//!
//! Text of one direction is turned upright together, which also undoes a scan's tilt. Vertical writing is text that
//! runs downwards. `columns` takes prose in columns apart, `rows` finds the lines and cells of what remains, and `words`
//! writes them. Lengths are in the page's units, with y downwards, and an *em* is the size of a font.

mod columns;
mod grid;
mod rows;
mod words;

use std::f32::consts::{FRAC_PI_2, PI, TAU};

use unicode_width::UnicodeWidthChar;

pub use self::words::{BLANK_EMS, WIDE_BLANK_EMS, is_right_to_left};
use crate::Page;
use crate::flow::Flow;

/// How far the directions of a page's lines may differ, in radians. A photo has perspective.
const SPREAD: f32 = 0.2;
/// A label that runs across the other text joins its row, if it is no longer than this many ems.
const LABEL_EMS: f32 = 12.0;
/// A scanned line of which OCR is less sure on average is a stain, a stamp or handwriting.
const LEGIBLE: f32 = 0.55;

/// One character of a phrase.
#[derive(Clone, Copy, Debug)]
pub struct Letter {
    pub value: char,
    /// How far along the phrase it begins.
    pub start: f32,
    pub end: f32,
    pub follows_blank: bool,
    pub confidence: f32,
}

/// Letters on one baseline, with no wide gap between them.
#[derive(Clone, Debug)]
pub struct Phrase {
    /// The start of the baseline.
    pub origin: [f32; 2],
    /// Clockwise from the right, in radians.
    pub angle: f32,
    /// An em.
    pub size: f32,
    /// There is at least one.
    pub letters: Vec<Letter>,
    pub is_scanned: bool,
}

impl Phrase {
    pub fn length(&self) -> f32 {
        self.letters.last().map_or(0.0, |letter| letter.end)
    }

    /// The point so far along it, and so many ems above its baseline.
    pub fn point(&self, along: f32, ems: f32) -> [f32; 2] {
        let (sin, cos) = self.angle.sin_cos();
        [self.origin[0] + along * cos + ems * self.size * sin, self.origin[1] + along * sin - ems * self.size * cos]
    }

    /// The left, top, right and bottom of a stretch of it.
    pub fn bounds(&self, start: f32, end: f32) -> [f32; 4] {
        let corners = [(start, 0.9), (end, 0.9), (start, -0.2), (end, -0.2)].map(|(along, ems)| self.point(along, ems));
        let fold =
            |axis: usize, pick: fn(f32, f32) -> f32| corners.iter().map(|it| it[axis]).reduce(pick).unwrap_or(0.0);
        [fold(0, f32::min), fold(1, f32::min), fold(0, f32::max), fold(1, f32::max)]
    }

    pub fn confidence(&self) -> f32 {
        self.letters.iter().map(|letter| letter.confidence).sum::<f32>() / self.letters.len().max(1) as f32
    }

    fn is_legible(&self) -> bool {
        !self.is_scanned || self.confidence() >= LEGIBLE
    }
}

/// Whether a character is of a script that has no blanks between its words.
pub fn is_wide(letter: char) -> bool {
    letter >= '\u{2e80}' && (letter.width() == Some(2) || ('\u{ff61}'..='\u{ff9f}').contains(&letter))
}

/// Whether OCR could not make out a quarter of the text that it found.
pub fn is_illegible(phrases: &[Phrase]) -> bool {
    let ems = |phrase: &Phrase| phrase.length() / phrase.size;
    let lost: f32 = phrases.iter().filter(|it| !it.is_legible()).map(ems).sum();
    4.0 * lost > phrases.iter().map(ems).sum::<f32>()
}

/// A phrase after its page has been turned upright.
#[derive(Clone, Copy)]
struct Upright<'a> {
    phrase: &'a Phrase,
    left: f32,
    right: f32,
    /// The height of its baseline at either end.
    base: [f32; 2],
    size: f32,
}

impl<'a> Upright<'a> {
    fn new(phrase: &'a Phrase, angle: f32) -> Self {
        let (sin, cos) = angle.sin_cos();
        let turn = |[x, y]: [f32; 2]| [x * cos + y * sin, y * cos - x * sin];
        let (size, length) = (phrase.size, phrase.length());
        if between(phrase.angle, angle).abs() > SPREAD {
            let [x, y] = turn(phrase.point(length / 2.0, 0.35));
            return Self { phrase, left: x - size / 2.0, right: x + size / 2.0, base: [y + 0.35 * size; 2], size };
        }
        let ([left, first], [right, last]) = (turn(phrase.origin), turn(phrase.point(length, 0.0)));
        // The slope of a short line is mostly noise.
        let base = if length < 6.0 * size { [first.midpoint(last); 2] } else { [first, last] };
        Self { phrase, left, right, base, size }
    }

    fn y(&self) -> f32 {
        self.base[0].midpoint(self.base[1])
    }

    fn letters(&self) -> impl DoubleEndedIterator<Item = char> + 'a {
        self.phrase.letters.iter().map(|letter| letter.value)
    }

    /// Whether it ends with a digit, and `next` begins with one.
    fn meets_digit(&self, next: &Upright) -> bool {
        self.letters().next_back().zip(next.letters().next()).is_some_and(|(a, b)| a.is_numeric() && b.is_numeric())
    }
}

/// The turn from `from` to `to`, from -π to π.
fn between(to: f32, from: f32) -> f32 {
    (to - from + PI).rem_euclid(TAU) - PI
}

/// The direction that most letters have.
fn main_direction(phrases: &[&Phrase]) -> f32 {
    const BINS: usize = 36;
    let mut weights = [0; BINS];
    let bin = |phrase: &Phrase| (phrase.angle.rem_euclid(TAU) / TAU * BINS as f32).round() as usize % BINS;
    phrases.iter().for_each(|phrase| weights[bin(phrase)] += phrase.letters.len());
    let best = (0..BINS).rev().max_by_key(|&it| weights[it]).unwrap_or(0);
    let rough = best as f32 * TAU / BINS as f32;
    // Long lines show the direction best.
    let near = phrases.iter().map(|it| (between(it.angle, rough), (it.letters.len() as f32).powi(2)));
    let mut near: Vec<_> = near.filter(|(turn, _)| turn.abs() <= SPREAD).collect();
    near.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut rest = near.iter().map(|(_, weight)| weight).sum::<f32>() / 2.0;
    near.retain(|(_, weight)| {
        rest -= weight;
        rest <= 0.0
    });
    rough + near.first().map_or(0.0, |(turn, _)| *turn)
}

/// Writes the phrases of page `number`, which is `size` wide and high.
pub fn write(phrases: Vec<Phrase>, number: usize, size: [f32; 2], page: &mut Page, flow: &mut Flow) {
    let is_sound =
        |it: &&Phrase| it.size > 0.0 && (it.origin[0] + it.origin[1] + it.angle + it.size + it.length()).is_finite();
    let (mut rest, mut is_first): (Vec<_>, _) =
        (phrases.iter().filter(is_sound).filter(|it| it.is_legible()).collect(), true);
    while !rest.is_empty() {
        let angle = main_direction(&rest);
        let turn = |phrase: &Phrase| between(phrase.angle, angle).abs();
        let count = |test: &dyn Fn(&Phrase) -> bool| {
            rest.iter().filter(|it| test(it)).map(|it| it.letters.len()).sum::<usize>()
        };
        let is_across = |it: &Phrase| (turn(it) - FRAC_PI_2).abs() <= SPREAD;
        let is_label = |it: &Phrase| is_across(it) && it.length() <= LABEL_EMS * it.size;
        let takes_labels =
            3 * count(&is_across) < count(&|it| turn(it) <= SPREAD) && 2 * count(&is_label) > count(&is_across);
        let own: Vec<_> = rest.extract_if(.., |it| turn(it) <= SPREAD || takes_labels && is_label(it)).collect();
        if std::mem::take(&mut is_first) {
            let turns = (-angle / FRAC_PI_2).round().rem_euclid(4.0) as u8;
            let letters = || own.iter().flat_map(|it| &it.letters);
            let is_vertical = turns == 3 && 2 * letters().filter(|it| is_wide(it.value)).count() > letters().count();
            page.turns = if is_vertical { 0 } else { turns };
        }
        let upright = rows::without_furigana(own.into_iter().map(|phrase| Upright::new(phrase, angle)).collect());
        for region in columns::regions(upright) {
            for row in rows::rows(region) {
                words::write(&row, number, size, flow);
                flow.line();
            }
        }
        flow.paragraph();
    }
}
