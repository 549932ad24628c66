//! Rows of a table that parse well, and are still no record.

use super::fields::same_name;

const TOTALS: [&str; 21] = [
    "total",
    "totals",
    "subtotal",
    "sub-total",
    "sub total",
    "grand total",
    "sum",
    "summe",
    "gesamt",
    "totaal",
    "totale",
    "合計",
    "総計",
    "小計",
    "計",
    "総合計",
    "集計",
    "合计",
    "总计",
    "小计",
    "합계",
];

/// Why a row is no record, if it is a word for a total and then amounts alone.
pub fn totals(cells: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    // A currency may be spelled out, as in `USD 1,200`.
    let is_amount =
        |cell: &str| cell.contains(char::is_numeric) && cell.chars().filter(|it| it.is_alphabetic()).count() <= 3;
    let mut cells = cells.into_iter().filter(|cell| !cell.as_ref().trim().is_empty()).peekable();
    let label = cells.next()?;
    let label = label.as_ref().trim();
    // Japanese headings are often spaced out.
    let word = label.trim_end_matches([':', '：']).replace('\u{3000}', "");
    let is_label = word.len() < 20 && TOTALS.iter().any(|total| same_name(total, &word));
    (is_label && cells.peek().is_some() && cells.all(|cell| is_amount(cell.as_ref()))).then(|| {
        format!("the row {label:?} holds totals, and is no record; ignore this, or delete it and begin a new journal")
    })
}

/// Several rows that a stray quote at the start of one cell and another at the end of a later one have made into one.
pub struct Joined {
    pub message: String,
    /// Whether they begin with ids that count up. Otherwise they may be a text of several lines.
    pub is_certain: bool,
}

/// `written` is a row as the file has it. It is suspect if each of its lines has all the columns.
pub fn joined(written: &[u8], separator: u8, columns: usize) -> Option<Joined> {
    let text = str::from_utf8(written).ok()?.trim_matches(['\r', '\n']);
    let separator = Some(char::from(separator)).filter(|_| columns > 1 && text.contains(['\r', '\n']))?;
    let text = text.replace("\r\n", "\n");
    let lines: Vec<_> = text.split(['\r', '\n']).collect();
    if lines.iter().any(|line| line.split(separator).count() != columns) {
        return None;
    }
    let ids: Vec<_> = lines.iter().map(|line| id(line.split(separator).next().unwrap_or_default())).collect();
    let is_like_first = |id: &Option<(String, u128)>| id.as_ref().map(|it| &it.0) == ids[0].as_ref().map(|it| &it.0);
    if !ids.iter().all(is_like_first) || lines[1..].iter().all(|line| begins_with_thousands(line)) {
        return None;
    }
    let is_certain = ids.windows(2).all(|pair| matches!(pair, [Some(a), Some(b)] if b.1.checked_sub(a.1) == Some(1)));
    let message = format!(
        "two stray quotes seem to join {} rows into one, from {:?} on; double or remove them, and begin a new journal",
        lines.len(),
        &lines[0][..lines[0].floor_char_boundary(40)],
    );
    Some(Joined { message, is_certain })
}

/// A cell without its digits, and the number that they spell.
fn id(cell: &str) -> Option<(String, u128)> {
    let (digits, rest): (String, String) = cell.trim().trim_matches('"').chars().partition(char::is_ascii_digit);
    Some((rest, digits.parse().ok()?))
}

/// As in `3,960`, whose comma separates no cells.
fn begins_with_thousands(line: &str) -> bool {
    let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    line.split_once(',').is_some_and(|(first, rest)| (1..=3).contains(&digits(first)) && digits(rest) == 3)
}
