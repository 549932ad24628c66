//! Finds every number, date and time that a text writes, with its place and its possible values.
//!
//! A missing reading makes a right answer impossible, and a spurious one only lets a wrong answer through, so a
//! doubtful spelling gives each of its readings. Every reader looks a bounded number of tokens ahead of where it
//! starts, or consumes what it looked at, which keeps the work linear in the text.

mod amount;
mod calendar;
mod clock_face;
mod cursor;
mod date;
mod date_cjk;
mod date_named;
mod date_numeric;
mod date_time;
mod digits;
mod exact;
mod kanji;
mod names;
mod number;
mod number_words;
mod time;
mod token;
mod zone;

#[cfg(test)]
mod tests;

use std::ops::Range;

use crate::DateOrder;
use token::Text;

/// What a text writes. Each list is sorted by where its readings start.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Readings {
    pub numbers: Vec<Reading<Decimal>>,
    pub dates: Vec<Reading<Date>>,
    pub times: Vec<Reading<Time>>,
}

/// One value that a span can stand for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reading<T> {
    /// The span, in the text as given.
    pub bytes: Range<usize>,
    pub value: T,
    /// The same span has another reading of this kind.
    pub ambiguous: bool,
}

/// An exact number.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Decimal {
    /// A JSON number without an exponent or needless zeros; never `-0`.
    pub canonical: String,
    /// The decimal places as written: 2 for `9.00`.
    pub decimals: usize,
}

/// A day or a month of the Gregorian calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Date {
    pub year: i32,
    pub month: u8,
    /// `None` for `March 2025`.
    pub day: Option<u8>,
    /// The time written beside the date. The date alone is a reading too.
    pub time: Option<Time>,
}

/// A time of day, on the 24-hour clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time {
    pub hour: u8,
    pub minute: u8,
    pub second: u8,
    /// Minutes east of UTC, if a zone is written.
    pub offset_minutes: Option<i16>,
}

/// Reads `text`. `order` settles all-numeric dates that can be read in several ways.
pub(crate) fn readings(text: &str, order: Option<DateOrder>) -> Readings {
    let mut text = Text::new(text);
    let numbers = finish(&text, number::find(&text));
    date_time::part_glued(&mut text);
    let clocks = time::find(&text);
    let mut dates = date::find(&text, order);
    dates.extend(date_time::join(&text, &dates, &clocks));
    let times = clocks.iter().map(|clock| Found { tokens: clock.tokens.clone(), value: clock.value.time }).collect();
    Readings { numbers, dates: finish(&text, dates), times: finish(&text, times) }
}

/// A value and the tokens that write it, of which there is at least one.
#[derive(Clone, Debug, PartialEq)]
struct Found<T> {
    tokens: Range<usize>,
    value: T,
}

/// Places, sorts and deduplicates what was found, and marks the spans that have several values.
fn finish<T: Ord>(text: &Text, found: Vec<Found<T>>) -> Vec<Reading<T>> {
    let place = |found: Found<T>| Reading { bytes: text.bytes(found.tokens), value: found.value, ambiguous: false };
    let mut all: Vec<_> = found.into_iter().map(place).collect();
    all.sort_by(|a, b| (a.bytes.start, a.bytes.end, &a.value).cmp(&(b.bytes.start, b.bytes.end, &b.value)));
    all.dedup();
    for same in all.chunk_by_mut(|a, b| a.bytes == b.bytes).filter(|same| same.len() > 1) {
        same.iter_mut().for_each(|reading| reading.ambiguous = true);
    }
    all
}
