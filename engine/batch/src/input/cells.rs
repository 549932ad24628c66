//! The value of a workbook's cell, and the text that its format shows.

use calamine::{Data, DataRef, ExcelDateTime};
use serde_json::Value;

/// A cell that is not blank.
pub struct Cell {
    pub value: Value,
    /// Of a number, with its rounding, currency or percent sign, if that is not just its value.
    pub shown: Option<String>,
}

impl Cell {
    pub fn new(cell: &DataRef, format: &str) -> Option<Self> {
        let value = value(cell, format)?;
        let number = value.as_f64().filter(|_| !format.is_empty() && !format.eq_ignore_ascii_case("general"));
        let shown = number.and_then(|it| ssfmt::format_default(it, format).ok()).map(|it| it.trim().to_owned());
        Some(Self {
            shown: shown
                .filter(|it| it.contains(char::is_numeric) && it.parse::<Value>().ok().as_ref() != Some(&value)),
            value,
        })
    }

    pub fn of_data(cell: &Data) -> Option<Self> {
        let cell = match cell {
            Data::Int(integer) => DataRef::Int(*integer),
            Data::Float(float) => DataRef::Float(*float),
            Data::Bool(flag) => DataRef::Bool(*flag),
            Data::DateTime(time) => DataRef::DateTime(*time),
            other => DataRef::String(other.to_string()),
        };
        Self::new(&cell, "")
    }
}

/// The value of a cell that is not blank. A formula gives what Excel last worked out.
fn value(cell: &DataRef, format: &str) -> Option<Value> {
    let number = |number: f64| match number.fract() == 0.0 && number.abs() < 1e15 {
        true => padded(number as i64, format).map_or((number as i64).into(), Value::from),
        false => number.into(),
    };
    let value = match cell {
        DataRef::Int(integer) => number(*integer as f64),
        DataRef::Float(float) => number(*float),
        DataRef::Bool(flag) => (*flag).into(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.as_str().into(),
        DataRef::SharedString(text) => (*text).into(),
        DataRef::DateTime(time) => iso(time).into(),
        DataRef::Error(error) => error.to_string().into(),
        DataRef::Empty => return None,
    };
    value.as_str().is_none_or(|text| !text.trim().is_empty()).then_some(value)
}

/// A number as a format such as `00000` or `000-0000` shows it, which is how Excel keeps leading zeros.
fn padded(number: i64, format: &str) -> Option<String> {
    let format = format.replace(['\\', '"'], "");
    let places = format.matches('0').count();
    (number >= 0 && places > 1 && format.chars().all(|c| "0- ".contains(c))).then(|| {
        let digits = format!("{number:0places$}");
        let (extra, rest) = digits.split_at(digits.len() - places);
        let mut rest = rest.chars();
        extra.chars().chain(format.chars().filter_map(|c| if c == '0' { rest.next() } else { Some(c) })).collect()
    })
}

fn iso(time: &ExcelDateTime) -> String {
    let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    match time.as_f64() {
        days if time.is_duration() || days < 1.0 => {
            format!("{:02}:{minute:02}:{second:02}", 24 * days as i64 + i64::from(hour))
        }
        days if days.fract() == 0.0 => date,
        _ => format!("{date} {hour:02}:{minute:02}:{second:02}"),
    }
}

pub fn text_of(value: Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_number_is_shown_in_its_format() {
        let shown = |number, format| super::Cell::new(&calamine::DataRef::Float(number), format).unwrap().shown;
        let cases = [
            (0.075, "0.0%"),
            (1234.567, "\"¥\"#,##0"),
            (-1200.0, "#,##0.00_);\\(#,##0.00\\)"),
            (3960.0, "#,##0\"円\""),
        ];
        assert_eq!(
            cases.map(|(number, format)| shown(number, format).unwrap()),
            ["7.5%", "¥1,235", "(1,200.00)", "3,960円"]
        );
        assert_eq!([shown(12.0, "0"), shown(0.5, "General"), shown(0.0, "0;0;\"-\"")], [None, None, None]);
    }

    #[test]
    fn a_format_of_zeros_pads_a_number() {
        let padded = |number, format| super::padded(number, format);
        assert_eq!(
            [padded(42, "00000"), padded(600_001, r"000\-0000"), padded(1234, "00")].map(Option::unwrap),
            ["00042", "060-0001", "1234"]
        );
        assert_eq!(
            [padded(42, "0"), padded(42, "0.00"), padded(42, "#,##0"), padded(-4, "00")],
            [None, None, None, None]
        );
    }
}
