//! The columns of a journal's table, and the rows that each record becomes.

use std::collections::{HashMap, HashSet};

use qwen_run_format::pointer;
use qwen_run_format::schema::declared::Declared;
use unicode_width::UnicodeWidthStr;

use super::cell::{Cell, Kind};
use crate::contents::{Contents, Entry};
use crate::error::{BatchError, Result};
use crate::input::fields::as_typed;

/// As many as Excel has.
const MAX_COLUMNS: usize = 16_384;
/// An object that is nested deeper stands in one cell, as JSON.
const MAX_DEPTH: usize = 8;

/// Where a column's cells come from. Columns stand in the order of these variants.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Key {
    Id,
    Kept(String),
    /// The keys that lead to a value, without the index of a row's item.
    Answer(Vec<String>),
    Status,
    Note,
}

pub struct Column {
    key: Key,
    pub name: String,
    /// What the schema says.
    declared: Kind,
    pub kind: Kind,
    /// Of its widest cell, in characters of a terminal.
    pub width: usize,
}

/// The list whose items each get a row.
pub struct Spread {
    path: Vec<String>,
    /// Whether the answer has nothing else, so that its name need not begin those of the columns.
    is_whole: bool,
}

impl Spread {
    pub fn new(field: Option<&str>, declared: &[Declared]) -> Result<Self> {
        let keys = |it: &Declared| it.path.iter().cloned().collect::<Option<Vec<_>>>();
        let is_list = |it: &&Declared| it.types.iter().any(|name| name == "array");
        let lists: Vec<_> = declared.iter().filter(is_list).filter_map(keys).collect();
        let has_all = |list: &Vec<String>| declared.iter().filter_map(keys).all(|path| path == *list);
        let path = match field {
            None => lists.iter().find(|list| has_all(list)).cloned().unwrap_or_default(),
            Some(field) if declared.is_empty() => field.split('.').map(String::from).collect(),
            Some(field) => lists.iter().find(|list| list.join(".") == field).cloned().ok_or_else(|| {
                let names: Vec<_> = lists.iter().map(|list| list.join(".")).filter(|name| !name.is_empty()).collect();
                let remedy =
                    if names.is_empty() { "leave out --rows".into() } else { format!("name one of {names:?}") };
                BatchError::Options(format!("the answers have no list {field:?}; {remedy}"))
            })?,
        };
        Ok(Self { is_whole: !declared.is_empty() && has_all(&path), path })
    }

    /// The path of a declared field's column, if it has one.
    fn column(&self, field: &Declared, all: &[Declared]) -> Option<Vec<String>> {
        let depth = self.path.len();
        let is_in_list = |it: &Declared| it.path.iter().map(Option::as_ref).take(depth).eq(self.path.iter().map(Some));
        let is_item = |it: &Declared| is_in_list(it) && it.path.get(depth) == Some(&None);
        if field.path.len() == depth && is_in_list(field) && all.iter().any(is_item) {
            return None;
        }
        let steps = field.path.iter().enumerate().filter(|&(index, _)| !(index == depth && is_item(field)));
        steps.map(|(_, step)| step.clone()).collect()
    }

    /// Adds the values under `json` to `values`, but the items of the list to `items`.
    fn flatten<'a>(
        &self,
        json: &'a str,
        path: &mut Vec<String>,
        values: &mut Vec<(Key, &'a str)>,
        items: &mut Option<Vec<&'a str>>,
    ) {
        let is_list = json.starts_with('[') && *path == self.path && items.is_none();
        if !is_list && (!json.starts_with('{') || path.len() >= MAX_DEPTH) {
            return values.push((Key::Answer(path.clone()), json));
        }
        let mut members = pointer::members(json).unwrap_or_default();
        members.sort_by_key(|(_, member)| member.get().as_ptr());
        if is_list {
            *items = Some(members.into_iter().map(|(_, item)| item.get()).collect());
            return;
        }
        for (key, member) in members {
            path.push(key);
            self.flatten(member.get(), path, values, items);
            path.pop();
        }
    }

    /// Gives `visit` the JSON values of each of an entry's rows, and says whether its answer has the list.
    fn rows(&self, entry: &Entry, mut visit: impl FnMut(&[(Key, &str)]) -> Result<()>) -> Result<bool> {
        let Entry { line, answer, decision } = entry;
        let note = line.report.note().filter(|_| decision.is_none());
        let mut own =
            vec![(Key::Id, as_typed(&line.id)), (Key::Status, entry.status().into()), (Key::Note, note.into())];
        own.extend(line.origin().kept.iter().map(|(name, value)| (Key::Kept(name.clone()), value.clone())));
        let own: Vec<_> = own.into_iter().map(|(key, value)| (key, value.to_string())).collect();

        let (mut values, mut items) = (own.iter().map(|(key, json)| (key.clone(), json.as_str())).collect(), None);
        if let Some(answer) = answer {
            self.flatten(answer.trim(), &mut Vec::new(), &mut values, &mut items);
        }
        let shared = values.len();
        if items.as_ref().is_none_or(Vec::is_empty) {
            visit(&values)?;
        }
        for item in items.iter().flatten() {
            values.truncate(shared);
            self.flatten(item, &mut self.path.clone(), &mut values, &mut Some(Vec::new()));
            visit(&values)?;
        }
        Ok(items.is_some())
    }
}

pub struct Layout {
    spread: Spread,
    pub columns: Vec<Column>,
    places: HashMap<Key, usize>,
    /// Below the header.
    pub rows: u64,
}

impl Layout {
    /// `list` names the field whose items each get a row.
    pub fn of(contents: &Contents, list: Option<&str>) -> Result<Self> {
        let declared: Vec<_> = contents.schemas.iter().flat_map(|(_, schema)| schema.declared()).collect();
        let spread = Spread::new(list, &declared)?;
        let mut found = Found::default();
        found.column(&Key::Id)?;
        found.column(&Key::Status)?;
        for field in &declared {
            let Some(path) = spread.column(field, &declared) else { continue };
            let column = found.column(&Key::Answer(path))?;
            column.declared = column.declared.and(Kind::declared(&field.types));
            column.kind = column.declared;
        }

        let (mut rows, mut has_list) = (0, list.is_none() || !declared.is_empty());
        contents.each(|entry| {
            has_list |= spread.rows(&entry, |values| {
                rows += 1;
                values.iter().try_for_each(|(key, json)| found.add(key, json))
            })?;
            Ok(())
        })?;
        if !has_list {
            return Err(BatchError::Options(format!(
                "no answer has a list {:?}; check --rows",
                list.unwrap_or_default()
            )));
        }
        let columns = named(found.columns, if spread.is_whole { &spread.path } else { &[] });
        let places = columns.iter().map(|column| column.key.clone()).zip(0..).collect();
        Ok(Self { spread, columns, places, rows })
    }

    /// Gives `visit` each row of an entry.
    pub fn cells(&self, entry: &Entry, mut visit: impl FnMut(Vec<Cell>) -> Result<()>) -> Result<()> {
        let row = |values: &[(Key, &str)]| {
            let mut cells = vec![Cell::Empty; self.columns.len()];
            for (&place, json) in values.iter().filter_map(|(key, json)| Some((self.places.get(key)?, json))) {
                cells[place] = Cell::of_json(json, self.columns[place].declared);
            }
            visit(cells)
        };
        self.spread.rows(entry, row).map(drop)
    }
}

/// The columns so far, in the order in which they were met.
#[derive(Default)]
struct Found {
    columns: Vec<Column>,
    places: HashMap<Key, usize>,
}

impl Found {
    fn column(&mut self, key: &Key) -> Result<&mut Column> {
        if !self.places.contains_key(key) {
            if self.columns.len() == MAX_COLUMNS {
                let remedy = "use a schema that has a list in place of free keys";
                return Err(BatchError::Input(format!("the table would have over {MAX_COLUMNS} columns; {remedy}")));
            }
            self.places.insert(key.clone(), self.columns.len());
            let (name, declared, kind, width) = Default::default();
            self.columns.push(Column { key: key.clone(), name, declared, kind, width });
        }
        Ok(&mut self.columns[self.places[key]])
    }

    fn add(&mut self, key: &Key, json: &str) -> Result<()> {
        // A null in place of an object needs no column beside those of the object's fields.
        if json != "null" || matches!(key, Key::Kept(_)) {
            let column = self.column(key)?;
            let cell = Cell::of_json(json, column.declared);
            (column.kind, column.width) = (column.kind.and(cell.kind()), column.width.max(cell.to_string().width()));
        }
        Ok(())
    }
}

/// Puts the columns in order, and gives each a name that no other has. Names leave out `wrapper`.
fn named(mut columns: Vec<Column>, wrapper: &[String]) -> Vec<Column> {
    let rank = |column: &Column| match column.key {
        Key::Id => 0,
        Key::Kept(_) => 1,
        Key::Answer(_) => 2,
        Key::Status => 3,
        Key::Note => 4,
    };
    columns.sort_by_key(rank);
    let mut taken = HashSet::from(["id", "status"].map(String::from));
    taken.extend(columns.iter().any(|column| column.key == Key::Note).then(|| "note".into()));
    for column in &mut columns {
        let mut free = |name: String, prefix: &str| {
            let others =
                (1..).map(|n| if n == 1 { format!("{prefix}.{name}") } else { format!("{prefix}.{name} {n}") });
            [name.clone()].into_iter().chain(others).find(|name| taken.insert(name.to_lowercase())).unwrap_or_default()
        };
        column.name = match &column.key {
            Key::Id => "id".into(),
            Key::Status => "status".into(),
            Key::Note => "note".into(),
            Key::Kept(name) => free(name.clone(), "input"),
            Key::Answer(path) => {
                let name = path.strip_prefix(wrapper).filter(|rest| !rest.is_empty()).unwrap_or(path).join(".");
                free(if name.is_empty() { "answer".into() } else { name }, "answer")
            }
        };
    }
    columns
}
