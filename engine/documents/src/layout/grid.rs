//! Gives each cell of a table its column, so that empty cells keep their place.

use std::cmp::Reverse;

use super::rows::Cell;

/// The rows whose cells are tried as the columns. A heading may span two.
const SEEDS: usize = 3;

/// From left to right.
type Extent = (f32, f32);

/// A row gets empty cells only if each of its own lies under exactly one column.
pub(super) fn align(table: &mut [Vec<Cell<'_>>]) {
    let extent = |cell: &Cell| (cell[0].left, cell.iter().map(|it| it.right).fold(f32::MIN, f32::max));
    let rows: Vec<Vec<Extent>> = table.iter().map(|row| row.iter().map(extent).collect()).collect();
    let mut seeds: Vec<_> = rows.iter().filter(|row| row.len() >= 3).collect();
    seeds.sort_by_key(|row| Reverse(row.len()));
    seeds.dedup_by_key(|row| row.len());
    let placed =
        |columns: &Vec<Extent>| rows.iter().filter_map(|row| places(row, columns)).map(|it| it.len()).sum::<usize>();
    let Some(columns) =
        seeds.into_iter().take(SEEDS).map(|seed| columns(seed, &rows)).min_by_key(|it| Reverse(placed(it)))
    else {
        return;
    };
    for (row, places) in table.iter_mut().zip(&rows).filter_map(|(row, own)| Some((row, places(own, &columns)?))) {
        for (cell, place) in std::mem::take(row).into_iter().zip(places) {
            row.resize(place, Vec::new());
            row.push(cell);
        }
    }
}

fn columns(seed: &[Extent], rows: &[Vec<Extent>]) -> Vec<Extent> {
    let mut columns = seed.to_vec();
    // Headings may stand at the left of their columns, and numbers at the right. Only the fullest rows are sure to have
    // the same columns.
    let most = rows.iter().map(Vec::len).max();
    let full = || rows.iter().filter(|row| row.len() == seed.len() && most == Some(row.len()));
    let overlaps = |a: &Extent, b: &Extent| a.0 < b.1 && b.0 < a.1;
    let is_alone = |(at, cell): (usize, &Extent)| full().filter(|row| overlaps(&row[at], cell)).count() == 1;
    let alone: Vec<bool> = seed.iter().enumerate().map(is_alone).collect();
    for row in full() {
        let widen = |((a, b), &is_alone): ((&Extent, &Extent), &bool)| {
            if is_alone || overlaps(a, b) { (a.0.min(b.0), a.1.max(b.1)) } else { *b }
        };
        let wider: Vec<_> = row.iter().zip(&columns).zip(&alone).map(widen).collect();
        if wider.is_sorted_by(|a, b| a.1 < b.0) {
            columns = wider;
        }
    }
    // No row may have every column. A cell between two is one more, if most of its row fits.
    for row in rows {
        let free: Vec<_> = row.iter().copied().filter(|cell| over(cell, &columns).is_empty()).collect();
        let mut more = [&columns[..], &free].concat();
        more.sort_by(|a, b| a.0.total_cmp(&b.0));
        if 3 * free.len() <= row.len() && more.len() <= 2 * seed.len() && places(row, &more).is_some() {
            columns = more;
        }
    }
    columns
}

/// The columns that a cell overlaps.
fn over(&(left, right): &Extent, columns: &[Extent]) -> std::ops::Range<usize> {
    columns.partition_point(|it| it.1 <= left)..columns.partition_point(|it| it.0 < right)
}

fn places(row: &[Extent], columns: &[Extent]) -> Option<Vec<usize>> {
    let place = |cell| Some(over(cell, columns)).filter(|it| it.len() == 1).map(|it| it.start);
    row.iter().map(place).collect::<Option<Vec<_>>>().filter(|places| places.is_sorted_by(|a, b| a < b))
}
