//! Finds prose that is set in columns. Everything else is read across, so that the rows of tables and forms stay whole.
//!
//! Prose shows itself by lines that *run on*: they are long, and their sentence continues on the line below.

use super::{Upright, is_wide};

/// The fewest characters in a line of prose. A wide one counts twice.
const LINE_CHARS: usize = 18;
/// The share of a column's characters that must be in lines which run on.
const RUNNING_SHARE: f32 = 0.35;
/// A blank strip of this many ems across both columns may end them.
const BAND_EMS: f32 = 2.2;
/// The most gutters that are tried in a region.
const MAX_GUTTERS: usize = 8;
/// The most phrases that are looked at for the next line.
const MAX_NEIGHBOURS: usize = 64;

#[derive(Clone, Copy)]
struct Line<'a> {
    upright: Upright<'a>,
    runs_on: bool,
}

/// The parts of a page that are each read across, in order.
pub(super) fn regions(mut all: Vec<Upright<'_>>) -> Vec<Vec<Upright<'_>>> {
    all.sort_by(|a, b| a.y().total_cmp(&b.y()));
    let lines =
        all.iter().enumerate().map(|(at, &upright)| Line { upright, runs_on: runs_on(&upright, &all[at + 1..]) });
    let mut regions = Vec::new();
    divide(lines.collect(), &mut regions);
    regions
}

fn runs_on(line: &Upright, later: &[Upright]) -> bool {
    let wide = line.letters().filter(|&it| is_wide(it)).count();
    let blanks = line.phrase.letters.iter().filter(|it| it.follows_blank).count();
    let letters = line.letters().filter(|it| it.is_alphabetic()).count();
    if line.phrase.letters.len() + wide + blanks < LINE_CHARS || 3 * letters < 2 * line.phrase.letters.len() {
        return false;
    }
    let near = later.iter().take(MAX_NEIGHBOURS).take_while(|it| it.y() - line.y() < 2.1 * line.size);
    let mut below =
        near.filter(|it| it.y() - line.y() > 0.7 * line.size && (it.left - line.left).abs() < 3.0 * line.size);
    below.next().is_some_and(|next| match next.letters().find(|it| it.is_alphanumeric()) {
        // Such scripts have no capitals, but their lines are flush, and a sentence has punctuation or endings.
        _ if 2 * wide > letters => {
            let is_sentence = line.letters().filter(|it| matches!(it, 'ぁ'..='ん' | '、' | '，' | '的')).count() >= 2;
            is_sentence && next.right < line.right + line.size && line.letters().next_back() != Some('。')
        }
        first => blanks >= 2 && first.is_some_and(char::is_lowercase),
    })
}

/// The width of a column of prose, if `lines` are one.
fn prose_width<'a>(lines: impl Iterator<Item = &'a Line<'a>>) -> Option<f32> {
    let (mut all, mut running, mut count, mut width) = (0, 0, 0, 0f32);
    for Line { upright, runs_on } in lines {
        all += upright.phrase.letters.len();
        if *runs_on {
            (running, count) = (running + upright.phrase.letters.len(), count + 1);
            width = width.max(upright.right - upright.left);
        }
    }
    (count >= 2 && running as f32 >= RUNNING_SHARE * all as f32).then_some(width)
}

/// Places just left of where several lines of prose begin, those with the most lines first.
fn gutters(lines: &[Line]) -> Vec<f32> {
    let mut starts: Vec<_> = lines.iter().filter(|it| it.runs_on).map(|it| it.upright).collect();
    starts.sort_by(|a, b| a.left.total_cmp(&b.left));
    let mut edges: Vec<_> =
        starts.chunk_by(|a, b| b.left - a.left < a.size).skip(1).filter(|it| it.len() >= 2).collect();
    edges.sort_by_key(|edge| std::cmp::Reverse(edge.len()));
    edges.iter().take(MAX_GUTTERS).map(|edge| edge[0].left - 0.3 * edge[0].size).collect()
}

/// `lines` are in order from the top.
fn divide<'a>(lines: Vec<Line<'a>>, regions: &mut Vec<Vec<Upright<'a>>>) {
    for gutter in gutters(&lines) {
        if let Some(stretch) = columns_at(gutter, &lines) {
            let (left, right) = lines[stretch.clone()].iter().partition(|it| it.upright.left < gutter);
            let parts = [lines[..stretch.start].to_vec(), left, right, lines[stretch.end..].to_vec()];
            return parts.into_iter().for_each(|part| divide(part, regions));
        }
    }
    regions.push(lines.into_iter().map(|it| it.upright).collect());
}

/// The first stretch of `lines` that has prose on both sides of `gutter`.
fn columns_at(gutter: f32, lines: &[Line]) -> Option<std::ops::Range<usize>> {
    let crosses = |it: &Line| it.upright.left < gutter && it.upright.right > gutter;
    let is_near = |a: &Line, b: &Line| b.upright.y() - a.upright.y() < BAND_EMS * a.upright.size.max(b.upright.size);
    let has_prose = |band: &[Line]| band.iter().any(|it| it.runs_on);
    let mut start = 0;
    for open in lines.split(crosses) {
        // A table above or below the prose is no part of its columns.
        let bands: Vec<_> = open.chunk_by(is_near).collect();
        let first = start + bands.iter().take_while(|it| !has_prose(it)).map(|it| it.len()).sum::<usize>();
        let last =
            start + open.len() - bands.iter().rev().take_while(|it| !has_prose(it)).map(|it| it.len()).sum::<usize>();
        let side = |is_left: bool| {
            prose_width(lines.get(first..last)?.iter().filter(|it| (it.upright.left < gutter) == is_left))
        };
        if side(true).zip(side(false)).is_some_and(|(left, right)| (0.4..2.5).contains(&(left / right))) {
            return Some(first..last);
        }
        start += open.len() + 1;
    }
    None
}
