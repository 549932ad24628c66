//! The rows of a sheet, one at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};

use calamine::{Reader, SheetType, SheetVisible, Sheets};
use qwen_run_documents::panics::caught;
use qwen_run_documents::unpacking::{check_archive, damaged};
use serde_json::Value;

use super::cells::{Cell, text_of};
use super::fields::{Fields, same_name, tidy};
use super::{HEAD_ROWS, Input, InputFormat, Row, Rows, Wanted, misreads};
use crate::error::{BatchError, Result};

const MAX_UNPACKED_BYTES: u64 = 1 << 30;
const MAX_CELLS: u64 = 50_000_000;

type Workbook = Sheets<BufReader<File>>;
/// The cells that are not empty, each with its column.
type Cells = Vec<(u32, Cell)>;

/// The first visible sheet that has the wanted columns, or the one that is named.
pub fn open(path: &Path, wanted: &Wanted) -> Result<Input> {
    let name = path.display().to_string();
    let refuse = |fault: String| BatchError::Input(format!("the workbook {name} {fault}"));
    let file = File::open(path).map(BufReader::new).map_err(|error| refuse(format!("cannot be opened: {error}")))?;
    if qwen_run_documents::extension(path) != "xls" {
        check_archive(file, MAX_UNPACKED_BYTES).map_err(refuse)?;
    }
    let opened = caught(|| calamine::open_workbook_auto(path).map_err(damaged)).map_err(damaged);
    let mut workbook = opened.flatten().map_err(refuse)?;

    let all = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let is_wanted = |sheet: &&calamine::Sheet| {
        wanted.sheet.map_or(sheet.visible == SheetVisible::Visible, |it| same_name(it, &sheet.name))
    };
    let (mut found, mut first_row) = (Vec::new(), None);
    let sheets: Vec<_> = all.filter(is_wanted).map(|sheet| sheet.name.clone()).collect();
    for sheet in &sheets {
        let mut top = Vec::new();
        let take = |row, cells: Cells| {
            top.push((
                row,
                Vec::from_iter(cells.into_iter().map(|(column, cell)| (column, tidy(&text_of(cell.value))))),
            ));
            top.len() < HEAD_ROWS
        };
        read_rows(&mut workbook, sheet, take).map_err(refuse)?;
        first_row = first_row.or_else(|| Some(top.first()?.1.iter().map(|(_, name)| name.clone()).collect::<Vec<_>>()));
        let is_header = |(_, row): &(u32, Vec<(u32, String)>)| {
            wanted.columns.iter().all(|it| row.iter().any(|(_, name)| same_name(name, it)))
        };
        found.extend(top.iter().position(is_header).map(|at| (sheet.clone(), at, top.swap_remove(at))));
    }
    let Some((sheet, title_rows, (header_row, header))) = found.first().cloned() else {
        return Err(refuse(match wanted.sheet.filter(|_| sheets.is_empty()) {
            Some(sheet) => format!("has no sheet {sheet:?}; choose one of {:?}", workbook.sheet_names()),
            None => format!(
                "has no header with the columns {:?} (it begins {:?}); name its own columns in --template and the other options",
                wanted.columns,
                first_row.unwrap_or_default(),
            ),
        }));
    };
    let others: Vec<_> = found[1..].iter().map(|(sheet, ..)| sheet).collect();
    let warning = (!others.is_empty())
        .then(|| format!("only the sheet {sheet:?} is read, and not {others:?}; choose with --sheet"));

    // The reader of a sheet borrows the workbook, so both live on a thread. It ends when its rows are not wanted.
    let (sender, rows) = mpsc::sync_channel(64);
    let is_used = |name: &str| wanted.columns.iter().chain(&["id"]).any(|it| same_name(name, it));
    let used: Vec<_> = header.iter().filter(|(_, name)| is_used(name)).map(|(column, _)| *column).collect();
    let stream = move || {
        let read = uncomputed(&mut workbook, &sheet, &used).and_then(|mut uncomputed| {
            let mut uncomputed = uncomputed.split_off(&header_row.saturating_add(1)).into_iter().peekable();
            // A row that has nothing but such formulas seems empty, and comes before the next that does not.
            let mut send = |row: u32, cells: Cells| {
                while let Some((empty, used)) = uncomputed.next_if(|&(empty, _)| empty < row) {
                    if used.is_some() && sender.send(Ok(Some(to_row(&header, &[], Some((empty, used)))))).is_err() {
                        return false;
                    }
                }
                let own = uncomputed.next_if(|&(own, _)| own == row);
                cells.is_empty() || sender.send(Ok(Some(to_row(&header, &cells, own)))).is_ok()
            };
            read_rows(&mut workbook, &sheet, |row, cells| row <= header_row || send(row, cells))?;
            send(u32::MAX, Vec::new());
            Ok(None)
        });
        let _ = sender.send(read);
    };
    std::thread::Builder::new()
        .spawn(stream)
        .map_err(|error| BatchError::Io(format!("cannot start a thread: {error}")))?;
    let sheet = Sheet { name, rows: Some(rows) };
    Ok(Input { title_rows, warnings: warning.into_iter().collect(), ..Input::new(sheet, InputFormat::Xlsx) })
}

struct Sheet {
    name: String,
    /// Until its end.
    rows: Option<Receiver<Result<Option<Row>, String>>>,
}

impl Rows for Sheet {
    fn next(&mut self) -> Result<Option<Row>> {
        let Some(rows) = &self.rows else { return Ok(None) };
        let received = rows.recv().unwrap_or_else(|_| Err(damaged("its reader gave up")));
        let row = received.map_err(|fault| BatchError::Input(format!("the workbook {} {fault}", self.name)))?;
        self.rows.take_if(|_| row.is_none());
        Ok(row)
    }
}

/// `uncomputed` is its entry in [`uncomputed`], if it has one.
fn to_row(header: &[(u32, String)], cells: &[(u32, Cell)], uncomputed: Option<(u32, Option<u32>)>) -> Row {
    let fields = |value: fn(&Cell) -> Value| {
        let cell =
            |column| cells.binary_search_by_key(column, |cell| cell.0).map_or("".into(), |at| value(&cells[at].1));
        Fields::of_values(header.iter().map(|(column, name)| (name.as_str(), cell(column))))
    };
    let lacking = uncomputed.and_then(|(row, used)| Some((row, used?))).map(|(row, column)| {
        let name = header.iter().find(|it| it.0 == column).map_or("", |(_, name)| name);
        let remedy = "open the workbook in a spreadsheet program, and save it";
        format!("the formula under {name:?} in row {} has no stored value; {remedy}", u64::from(row) + 1)
    });
    // A sum is an amount, even if it was never worked out.
    let texts = cells.iter().map(|(_, cell)| text_of(cell.value.clone())).chain(uncomputed.map(|_| "0".into()));
    let misread = lacking.or_else(|| misreads::totals(texts));
    let shown = cells
        .iter()
        .any(|(_, cell)| cell.shown.is_some())
        .then(|| fields(|it| it.shown.clone().map_or(it.value.clone(), Value::from)));
    Row { misread, shown, ..Row::new(fields(|it| it.value.clone())) }
}

/// The rows that have a formula which was never worked out, each with one of `columns` that has such a formula.
///
/// The reader gives a cell's formula or its style, and not both, so this takes a pass of its own.
fn uncomputed(workbook: &mut Workbook, sheet: &str, columns: &[u32]) -> Result<BTreeMap<u32, Option<u32>>, String> {
    let Sheets::Xlsx(workbook) = workbook else { return Ok(BTreeMap::new()) };
    let (mut reader, mut places) = (workbook.worksheet_cells_reader(sheet).map_err(damaged)?, BTreeMap::new());
    while let Some(cell) = reader.next_cell_with_formula_metadata().map_err(damaged)? {
        if cell.formula.is_some() && cell.value == calamine::DataRef::Empty {
            let used: &mut Option<u32> = places.entry(cell.pos.0).or_default();
            *used = used.or(Some(cell.pos.1).filter(|column| columns.contains(column)));
        }
    }
    Ok(places)
}

/// Gives `take` each row that is not empty with its index, for as long as it wants more.
fn read_rows(workbook: &mut Workbook, sheet: &str, mut take: impl FnMut(u32, Cells) -> bool) -> Result<(), String> {
    let Sheets::Xlsx(workbook) = workbook else {
        // The other formats are read whole, and without the formats of their numbers.
        let range = caught(|| workbook.worksheet_range(sheet).map_err(damaged)).map_err(damaged)??;
        let (top, left) = range.start().unwrap_or_default();
        let cells = |row: &[_]| {
            Cells::from_iter((left..).zip(row).filter_map(|(column, it)| Some((column, Cell::of_data(it)?))))
        };
        let _ = (top..).zip(range.rows().map(cells)).all(|(row, cells)| cells.is_empty() || take(row, cells));
        return Ok(());
    };
    let mut reader = workbook.worksheet_cells_reader(sheet).map_err(damaged)?;
    let (mut row, mut cells) = (0, Vec::new());
    for _ in 0..=MAX_CELLS {
        let next = reader.next_cell_with_style_id().map_err(damaged)?;
        if next.as_ref().is_none_or(|(cell, _)| cell.get_position().0 != row) && !cells.is_empty() {
            cells.sort_by_key(|cell: &(u32, Cell)| cell.0);
            if !take(row, std::mem::take(&mut cells)) {
                return Ok(());
            }
        }
        let Some((cell, style)) = next else { return Ok(()) };
        let format = reader.styles().get(style).and_then(|style| style.number_format.as_ref());
        row = cell.get_position().0;
        cells.extend(
            Cell::new(cell.get_value(), format.map_or("", |it| &it.format_code)).map(|it| (cell.get_position().1, it)),
        );
    }
    Err(format!("has over {MAX_CELLS} cells in a sheet; split it"))
}
