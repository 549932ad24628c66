//! Chooses among the places that a value may have come from. The model writes values and not places, but those of one
//! object mostly stand together, and the items of a list in order.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Place;
use super::forms::{Assumed, Occurrence};
use crate::pointer::parent;

/// How many places of a row's rarest value are tried as the row's own.
const MAX_TRIED: usize = 16;

/// A place that a value may have come from.
#[derive(Clone)]
pub struct Candidate {
    pub occurrence: Occurrence,
    pub assumed: Assumed,
    /// Whether it is only a part of a date or a code.
    pub is_fragment: bool,
    /// Counted through all texts.
    pub line: usize,
}

impl Candidate {
    fn place(&self) -> &Place {
        &self.occurrence.place
    }

    /// What speaks against it, wherever it stands.
    fn flaws(&self) -> (bool, Assumed, bool) {
        (self.is_fragment, self.assumed, self.occurrence.doubtful)
    }

    /// In lines, and then in bytes.
    fn distance(&self, other: &Self) -> (usize, usize) {
        let (a, b) = (&self.place().bytes, &other.place().bytes);
        (self.line.abs_diff(other.line), a.start.saturating_sub(b.end).max(b.start.saturating_sub(a.end)))
    }
}

/// A value of an answer.
pub struct Cell<'a> {
    pub pointer: &'a str,
    /// The pointer of the item that it belongs to.
    pub row: Option<&'a str>,
    /// In the source's order.
    pub candidates: &'a [Candidate],
    pub is_number: bool,
    pub is_default: bool,
}

/// What was chosen for a cell.
#[derive(Clone, Copy)]
pub enum Choice<'a> {
    At(&'a Candidate),
    /// The source has the value only where it belongs to something else.
    Elsewhere,
    Nowhere,
}

/// A choice for each of `cells`, which are in the answer's order.
pub fn choose<'a>(cells: &[Cell<'a>]) -> Vec<Choice<'a>> {
    // By their first cell. Outside lists, an object at the top level is a whole document and no row.
    let (mut groups, mut known) = (BTreeMap::<usize, Vec<usize>>::new(), HashMap::new());
    for (index, cell) in cells.iter().enumerate().filter(|(_, cell)| !cell.candidates.is_empty()) {
        let holder = parent(cell.pointer).filter(|holder| !holder.is_empty());
        let first = *known.entry(cell.row.or(holder).unwrap_or(cell.pointer)).or_insert(index);
        groups.entry(first).or_default().push(index);
    }
    let list = |group: &[usize]| cells[group[0]].row.and_then(parent);
    let (mut used, mut latest, mut row_lines) = (HashSet::new(), HashMap::new(), HashSet::new());
    let anchors: Vec<_> = groups
        .values()
        .map(|group| {
            let list = list(group);
            let anchor = anchor(cells, group, latest.get(&list).copied(), |place| used.contains(&(list, place)));
            if list.is_some() {
                latest.insert(list, anchor.1.place().start());
                used.insert((list, anchor.1.place()));
                row_lines.insert((list, anchor.1.line));
            }
            anchor
        })
        .collect();

    let mut choices = vec![Choice::Nowhere; cells.len()];
    for (group, (leader, anchor)) in groups.values().zip(anchors) {
        let (list, mut taken) = (list(group), vec![anchor]);
        choices[leader] = Choice::At(anchor);
        for &index in group.iter().filter(|&&index| index != leader) {
            let cell = &cells[index];
            let is_foreign = |it: &Candidate| it.line != anchor.line && row_lines.contains(&(list, it.line));
            let rank = |it: &&Candidate| {
                let overlaps =
                    taken.iter().any(|other| other.distance(it) == (0, 0) && other.place().overlaps(it.place()));
                let (lines, bytes) = it.distance(anchor);
                (is_foreign(it), it.flaws(), overlaps, used.contains(&(list, it.place())), lines, bytes)
            };
            let Some(best) = near(cell.candidates, anchor).iter().min_by_key(rank) else { continue };
            let is_apart = list.is_some() && best.line != anchor.line;
            let is_stray = is_foreign(best) || best.is_fragment || (cell.is_default && best.distance(anchor).0 > 1);
            choices[index] = if is_apart && is_stray && cell.is_number { Choice::Elsewhere } else { Choice::At(best) };
            taken.push(best);
            used.extend((list.is_some() && !is_apart).then_some((list, best.place())));
        }
    }
    doubt_scattered(groups.values().filter_map(|group| Some((list(group)?, &group[..]))), cells, &mut choices);
    choices
}

/// Where most items of a list have a line each, one whose numbers stand far from its words is made of two things, such as
/// the shop's name and the total. `rows` has each item's list and cells.
fn doubt_scattered<'a>(rows: impl Iterator<Item = (&'a str, &'a [usize])>, cells: &[Cell], choices: &mut [Choice]) {
    const FAR_LINES: usize = 4;
    let mut lists = HashMap::<_, (usize, Vec<Vec<usize>>)>::new();
    for (list, row) in rows {
        let line = |index: usize| if let Choice::At(it) = choices[index] { Some((index, it.line)) } else { None };
        let (numbers, words): (Vec<_>, Vec<_>) =
            row.iter().filter_map(|&index| line(index)).partition(|&(index, _)| cells[index].is_number);
        let apart = |&(index, line): &(usize, usize)| Some((index, words.iter().map(|it| it.1.abs_diff(line)).min()?));
        let distances: Vec<_> = numbers.iter().filter_map(apart).collect();
        let (compact, scattered) = lists.entry(list).or_default();
        if distances.iter().all(|&(_, lines)| lines >= FAR_LINES) {
            scattered.extend((!distances.is_empty()).then(|| distances.iter().map(|it| it.0).collect()));
        } else if distances.iter().all(|&(_, lines)| lines == 0) {
            *compact += 1;
        }
    }
    for (_, scattered) in lists.into_values().filter(|(compact, scattered)| *compact > 2 * scattered.len()) {
        scattered.into_iter().flatten().for_each(|index| choices[index] = Choice::Elsewhere);
    }
}

/// The cell of a group that tells best where the group stands, and its place: the next one of its list that is unused,
/// and has the other cells nearest.
fn anchor<'a>(
    cells: &[Cell<'a>],
    group: &[usize],
    latest: Option<(usize, usize)>,
    is_used: impl Fn(&'a Place) -> bool,
) -> (usize, &'a Candidate) {
    let upcoming = |index: usize| {
        let all = cells[index].candidates;
        let (passed, ahead) = all.split_at(all.partition_point(|it| Some(it.place().start()) <= latest));
        ahead.iter().take(MAX_TRIED).chain(passed.iter().take(MAX_TRIED))
    };
    // A value that all rows share, such as a heading's date, has no unused place after the first.
    let worth = |&index: &usize| {
        let is_spent = upcoming(index).all(|it| is_used(it.place()));
        let Cell { candidates, is_number, is_default, .. } = cells[index];
        (is_default, is_spent, is_number, candidates.len())
    };
    let leader = group.iter().copied().min_by_key(worth).unwrap_or(group[0]);
    let rank = |it: &&'a Candidate| {
        let others = group.iter().filter(|&&index| index != leader && !cells[index].is_default);
        let nearest = |&index: &usize| near(cells[index].candidates, it).iter().map(|other| other.distance(it).0).min();
        let spread: usize = others.filter_map(nearest).sum();
        (it.flaws(), is_used(it.place()), spread, Some(it.place().start()) <= latest, it.place().start())
    };
    (leader, upcoming(leader).min_by_key(rank).unwrap_or(&cells[leader].candidates[0]))
}

/// The few candidates on either side of `anchor`.
fn near<'a>(candidates: &'a [Candidate], anchor: &Candidate) -> &'a [Candidate] {
    let at = candidates.partition_point(|it| it.place().start() < anchor.place().start());
    &candidates[at.saturating_sub(MAX_TRIED)..candidates.len().min(at + MAX_TRIED)]
}
