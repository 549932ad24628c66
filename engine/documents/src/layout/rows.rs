//! Joins phrases into rows, and gives each cell of a table its column.

use std::collections::BTreeSet;

use super::grid::align;
use super::{Upright, is_wide};

/// A gap of so many ems parts cells.
const CELL_EMS: f32 = 0.85;
/// A smaller one does between two numbers.
const NUMBER_EMS: f32 = 0.4;
/// A table ends at a gap of so many ems, or after so many rows of one cell.
const TABLE_END: (f32, usize) = (4.0, 3);
/// The most rows that are tried for a phrase on either side of it.
const MAX_CANDIDATES: usize = 8;

/// Phrases from left to right.
pub(super) type Cell<'a> = Vec<Upright<'a>>;

struct Row<'a> {
    phrases: Vec<Upright<'a>>,
    /// The last phrase that is neither raised nor lowered.
    anchor: Upright<'a>,
}

impl Row<'_> {
    fn y(&self) -> f32 {
        let weight = |it: &Upright| it.phrase.letters.len() as f32;
        self.phrases.iter().map(|it| it.y() * weight(it)).sum::<f32>() / self.phrases.iter().map(weight).sum::<f32>()
    }

    /// How far `next` is from continuing it, if it can.
    fn distance(&self, next: &Upright) -> Option<f32> {
        let (anchor, least) = (&self.anchor, self.anchor.size.min(next.size));
        let distance = (next.base[0] - anchor.base[1]).abs();
        let is_clear = next.left > anchor.right - least || distance < 0.35 * least;
        (is_clear && shared_height((anchor.base[1], anchor.size), (next.base[0], next.size)) >= 0.45 * least)
            .then_some(distance)
    }
}

/// Of two lines, each given by its baseline and its size.
fn shared_height((a, a_size): (f32, f32), (b, b_size): (f32, f32)) -> f32 {
    (a + 0.2 * a_size).min(b + 0.2 * b_size) - (a - 0.8 * a_size).max(b - 0.8 * b_size)
}

/// Leaves out small hiragana that sit on a line of kanji.
pub(super) fn without_furigana(all: Vec<Upright<'_>>) -> Vec<Upright<'_>> {
    let mut bases: Vec<_> = all.iter().filter(|it| it.letters().any(is_wide)).collect();
    bases.sort_by(|a, b| a.y().total_cmp(&b.y()));
    let is_furigana = |it: &Upright| {
        let below = bases[bases.partition_point(|base| base.y() <= it.y())..].iter();
        let mut near = below.take_while(|base| base.y() - it.y() < 4.0 * it.size).take(64);
        it.letters().all(|letter| matches!(letter, 'ぁ'..='ゖ' | 'ー'))
            && near.any(|base| {
                let sits = it.size <= 0.6 * base.size && (0.6..1.25).contains(&((base.y() - it.y()) / base.size));
                sits && it.left > base.left - base.size && it.right < base.right + base.size
            })
    };
    all.iter().filter(|it| !is_furigana(it)).copied().collect()
}

/// The rows from top to bottom. An empty cell has no phrases.
pub(super) fn rows(region: Vec<Upright<'_>>) -> Vec<Vec<Cell<'_>>> {
    let mut rows = chain(region);
    rows.sort_by_cached_key(|row| key(row.y()));
    let rows = join_staggered(rows);
    let heights: Vec<_> = rows.iter().map(|row| (row.y(), row.anchor.size)).collect();
    let mut rows: Vec<_> = rows.into_iter().map(|row| cells(row.phrases)).collect();

    let (mut start, mut singles) = (0, 0);
    for end in 1..=rows.len() {
        singles = if rows[end - 1].len() == 1 { singles + 1 } else { 0 };
        let is_far = |(y, size): &(f32, f32)| y - heights[end - 1].0 > TABLE_END.0 * size;
        if singles >= TABLE_END.1 || heights.get(end).is_none_or(is_far) {
            align(&mut rows[std::mem::replace(&mut start, end)..end]);
        }
    }
    rows
}

/// A height as a key that sorts.
fn key(y: f32) -> i64 {
    (y * 64.0) as i64
}

/// Grows rows from the left, so that each may bend as a photo's do.
fn chain(mut phrases: Vec<Upright<'_>>) -> Vec<Row<'_>> {
    phrases.sort_by(|a, b| a.left.total_cmp(&b.left));
    let (mut rows, mut ends) = (Vec::<Row>::new(), BTreeSet::new());
    for next in phrases {
        let here = (key(next.base[0]), 0);
        let near = ends.range(..here).rev().take(MAX_CANDIDATES).chain(ends.range(here..).take(MAX_CANDIDATES));
        let fitting = near.filter_map(|&(_, index): &(i64, usize)| Some((rows[index].distance(&next)?, index)));
        let Some((_, index)) = fitting.min_by(|a, b| a.0.total_cmp(&b.0)) else {
            ends.insert((key(next.base[1]), rows.len()));
            rows.push(Row { phrases: vec![next], anchor: next });
            continue;
        };
        let row = &mut rows[index];
        if row.phrases.last().is_some_and(|last| is_overprint(last, &next)) {
            continue;
        }
        row.phrases.push(next);
        if next.size > 0.85 * row.anchor.size || next.left - row.anchor.right > row.anchor.size {
            ends.remove(&(key(row.anchor.base[1]), index));
            ends.insert((key(next.base[1]), index));
            row.anchor = next;
        }
    }
    rows
}

/// Whether one text is drawn twice, to look bold or to have a shadow.
fn is_overprint(a: &Upright, b: &Upright) -> bool {
    (a.left - b.left).abs().max((a.y() - b.y()).abs()) < 0.2 * a.size && a.letters().eq(b.letters())
}

/// Joins a row to the one above if they overlap a little and have no column in common, as when one cell has two lines and
/// its neighbours are centred.
fn join_staggered(rows: Vec<Row<'_>>) -> Vec<Row<'_>> {
    let (mut joined, mut may_join) = (Vec::<Row>::new(), false);
    for row in rows {
        let fits = |above: &&mut Row| {
            let is_apart = |a: &Upright| {
                let before = row.phrases.partition_point(|b| b.left < a.right);
                before == 0 || row.phrases[before - 1].right <= a.left
            };
            let shared = shared_height((above.y(), above.anchor.size), (row.y(), row.anchor.size));
            may_join && shared > 0.2 * above.anchor.size.min(row.anchor.size) && above.phrases.iter().all(is_apart)
        };
        let above = joined.last_mut().filter(fits);
        may_join = above.is_none();
        match above {
            Some(above) => {
                above.phrases.extend(row.phrases);
                above.phrases.sort_by(|a, b| a.left.total_cmp(&b.left));
            }
            None => joined.push(row),
        }
    }
    joined
}

fn cells(phrases: Vec<Upright<'_>>) -> Vec<Cell<'_>> {
    let is_one = |a: &Upright, b: &Upright| {
        let gap = (b.left - a.right) / a.size.max(b.size);
        // OCR has found these apart, however near their boxes are.
        if a.meets_digit(b) { (-0.3..NUMBER_EMS).contains(&gap) && !a.phrase.is_scanned } else { gap < CELL_EMS }
    };
    phrases.chunk_by(is_one).map(<[_]>::to_vec).collect()
}
