//! Leaves out the glyphs of a page that a person does not see, or sees struck out.

use hayro::kurbo::{Point, Rect};

use super::canvas::{Glyph, Ink, Joint, Marks, Patch};
use super::letters::Letters;
use crate::layout::{Phrase, is_wide};

/// The height of a band of the page, in points.
const BAND: f64 = 16.0;
const MAX_BANDS: usize = 1024;

pub fn area_of(phrase: &Phrase) -> Rect {
    let [left, top, right, bottom] = phrase.bounds(0.0, phrase.length()).map(f64::from);
    Rect::new(left, top, right, bottom)
}

/// Finds the patches at a point without looking at all.
struct Patches<'a>(Vec<Vec<&'a Patch>>);

impl<'a> Patches<'a> {
    fn band(y: f64) -> usize {
        ((y / BAND) as usize).min(MAX_BANDS - 1)
    }

    fn new(patches: &'a [Patch]) -> Self {
        let mut bands = vec![Vec::new(); MAX_BANDS];
        for patch in patches.iter().filter(|it| it.area.area() > 0.0) {
            bands[Self::band(patch.area.y0)..=Self::band(patch.area.y1)].iter_mut().for_each(|band| band.push(patch));
        }
        Self(bands)
    }

    /// In the order in which they were drawn.
    fn at(&self, point: Point) -> impl DoubleEndedIterator<Item = &'a Patch> {
        self.0[Self::band(point.y)].iter().copied().filter(move |it| it.area.contains(point))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Sight {
    Seen,
    /// It runs out of its cell. A word that is seen in part counts whole, since a part of a number is another number.
    CutOff,
    Hidden,
}

pub fn shown(Marks { mut glyphs, patches, rules, pictures, .. }: Marks) -> Vec<Glyph> {
    let patches = Patches::new(&patches);
    strike_out(&mut glyphs, &rules);
    let sight = |(index, glyph): (usize, &Glyph)| {
        let (centre, rise) = (glyph.centre(), glyph.up() * 0.3 * glyph.size);
        let hides = |it: &&Patch| {
            it.after > index && it.covers && it.area.contains(centre + rise) && it.area.contains(centre - rise * 0.8)
        };
        let is_on_picture = || pictures.iter().any(|it| it.contains(centre));
        // A scanner may put its text under white, and its picture over that.
        let is_under_scan = || is_on_picture() && patches.at(centre).next_back().is_some_and(|last| !last.covers);
        match (glyph.ink, patches.at(centre).rfind(hides)) {
            _ if glyph.is_clipped => Sight::CutOff,
            (Ink::Invisible, _) if is_on_picture() => Sight::Seen,
            (Ink::Invisible, _) => Sight::Hidden,
            (_, Some(_)) if is_under_scan() => Sight::Seen,
            (_, Some(cover)) if cover.is_white => Sight::CutOff,
            (_, Some(_)) => Sight::Hidden,
            (Ink::White, None) if patches.at(centre).all(|it| it.is_white) => Sight::Hidden,
            (Ink::White | Ink::Seen, None) => Sight::Seen,
        }
    };
    let sights: Vec<_> = glyphs.iter().enumerate().map(sight).collect();
    let is_in_word = |it: &Glyph| matches!(it.letters, Letters::One(letter) if letter != ' ' && !is_wide(letter));
    let is_next = |a: &Glyph, b: &Glyph| (b.origin - a.origin - a.along * a.advance).hypot2() < (0.1 * a.size).powi(2);
    let (mut sights, mut kept) = (&sights[..], Vec::with_capacity(glyphs.len()));
    for word in glyphs.chunk_by(|a, b| is_in_word(a) && is_in_word(b) && b.joint == Joint::Close && is_next(a, b)) {
        let own = sights.split_off(..word.len()).unwrap_or_default();
        let is_seen = own.contains(&Sight::Seen);
        kept.extend(own.iter().map(|&sight| is_seen && sight != Sight::Hidden));
    }
    glyphs.into_iter().zip(kept).filter(|(_, is_kept)| *is_kept).map(|(glyph, _)| glyph).collect()
}

/// Blanks the glyphs that a rule runs through from end to end. A longer rule belongs to a table or a chart.
fn strike_out(glyphs: &mut [Glyph], rules: &[Rect]) {
    let mut level: Vec<_> =
        glyphs.iter_mut().filter(|it| !rules.is_empty() && it.along.x > 0.999 && it.ink == Ink::Seen).collect();
    level.sort_by(|a, b| a.centre().y.total_cmp(&b.centre().y));
    for rule in rules {
        const REACH: f64 = 4.0;
        let y = rule.center().y;
        let near = level.partition_point(|it| it.centre().y < y - REACH)
            ..level.partition_point(|it| it.centre().y < y + REACH);
        let is_crossed = |it: &&mut &mut Glyph| {
            (it.centre().y - y).abs() < 0.13 * it.size && (rule.x0..rule.x1).contains(&it.centre().x)
        };
        let crossed: Vec<_> = level[near].iter_mut().filter(is_crossed).collect();
        let is_word =
            crossed.iter().filter(|it| matches!(it.letters, Letters::One(letter) if letter.is_alphanumeric())).count()
                >= 2;
        if is_word && crossed.iter().map(|it| it.advance).sum::<f64>() > 0.75 * rule.width() {
            crossed.into_iter().for_each(|it| it.letters = Letters::One(' '));
        }
    }
}
