//! The dates, times and numbers of the texts that an answer is about.

use std::collections::{BTreeMap, HashMap};

use qwen_run_literals::{Date, DateOrder, Decimal, Reading, Readings, Time, TimeZone, readings};
use serde_json::Value;

/// A text, and the name of its field if it has one.
pub type Named = (Option<String>, String);

/// What a request says about how its texts are to be read.
#[derive(Clone, Default)]
pub struct Conventions {
    /// Of day, month and year.
    pub order: Option<DateOrder>,
    /// Of the times that have none.
    pub zone: Option<TimeZone>,
}

/// The dates, times and numbers of some texts.
pub struct Literals {
    pub(super) texts: Vec<Named>,
    /// Of each text.
    pub(super) readings: Vec<Readings>,
    pub(super) conventions: Conventions,
    /// Each day without its time, and whether some place has it beyond doubt.
    days: BTreeMap<Date, bool>,
    /// By hour and minute, the zones that are written with that time.
    times: HashMap<(u8, u8), Vec<i16>>,
    /// As `days`, for numbers in their canonical form.
    numbers: HashMap<String, bool>,
}

impl Literals {
    /// Reads `texts`. Where the order of dates is not given, their own dates may settle it.
    pub fn new(texts: Vec<Named>, mut conventions: Conventions) -> Self {
        let readings: Vec<_> = texts.iter().map(|(_, text)| readings(text, conventions.order)).collect();
        conventions.order = readings.iter().find_map(|it| it.order);
        let (mut days, mut times, mut numbers) = (BTreeMap::new(), HashMap::<_, Vec<_>>::new(), HashMap::new());
        for text in &readings {
            text.dates.iter().for_each(|it| *days.entry(Date { time: None, ..it.value }).or_default() |= !it.doubtful);
            text.numbers.iter().for_each(|it| *numbers.entry(it.value.canonical.clone()).or_default() |= !it.doubtful);
            for &Time { hour, minute, offset_minutes, .. } in text.times.iter().map(|it| &it.value) {
                let zones = times.entry((hour, minute)).or_default();
                zones.extend(offset_minutes.filter(|offset| !zones.contains(offset)));
            }
        }
        Self { texts, readings, conventions, days, times, numbers }
    }

    /// How often the texts have a string or a number, counted up to `most`.
    pub fn count(&self, value: &Value, most: usize) -> usize {
        match value {
            Value::String(string) if !string.is_empty() => {
                self.texts.iter().flat_map(|(_, text)| text.matches(string.as_str())).take(most).count()
            }
            Value::Number(number) => {
                let is_equal = |it: &&Reading<Decimal>| it.value.canonical.parse().ok() == number.as_f64();
                self.readings.iter().flat_map(|text| &text.numbers).filter(is_equal).take(most).count()
            }
            _ => 0,
        }
    }

    /// Whether `wanted`, which the texts lack, may be a misreading of one of their numbers: one outside a date or a time
    /// that is within a factor of ten, or that has the same digits before its zeros.
    pub fn has_number_like(&self, wanted: f64) -> bool {
        let digits = |number: f64| number.abs().to_string().replace('.', "").trim_matches('0').to_owned();
        let is_like = |number: f64| (0.1..=10.0).contains(&(number / wanted).abs()) || digits(number) == digits(wanted);
        wanted != 0.0
            && self.readings.iter().any(|text| {
                let mut alike = text.numbers.iter().filter(|it| it.value.canonical.parse().is_ok_and(is_like));
                alike.any(|it| !covers(&text.dates, it.bytes.start) && !covers(&text.times, it.bytes.start))
            })
    }

    /// Whether the texts have this day beyond doubt, if they have it at all.
    pub(super) fn has_day(&self, day: Date) -> Option<bool> {
        self.days.get(&Date { time: None, ..day }).copied()
    }

    /// Whether `day` is one of several readings of a date in the texts, or is one but for its year.
    pub(super) fn is_ambiguous(&self, day: Date) -> bool {
        let is_like = |(other, is_sure): (&Date, &bool)| !is_sure && (other.month, other.day) == (day.month, day.day);
        self.has_day(day).map_or_else(|| self.days.iter().any(is_like), |is_sure| !is_sure)
    }

    /// Whether the texts have this number beyond doubt, if they have it at all.
    pub(super) fn has_number(&self, canonical: &str) -> Option<bool> {
        self.numbers.get(canonical).copied()
    }

    /// The one day of the texts that has the month and the day of `day`. With `reckoned`, only if its year is written so
    /// that the model had to work it out, as an era's is.
    pub(super) fn in_other_year(&self, day: Date, reckoned: bool) -> Option<Date> {
        let is_like = |it: &Reading<Date>, text: &str| {
            let is_plain = text[it.bytes.clone()].contains(&it.value.year.to_string());
            !it.doubtful && (it.value.month, it.value.day) == (day.month, day.day) && !(reckoned && is_plain)
        };
        let year = only(self.each(|readings| &readings.dates, is_like).map(|it| it.year))?;
        Some(Date { year, ..day })
    }

    /// Whether one of the numbers of `spelling` is printed before a scale word, so that the field may be in that unit.
    pub(super) fn has_unscaled(&self, spelling: &Readings) -> bool {
        let mut printed = self.readings.iter().flat_map(|text| &text.unscaled);
        printed.any(|it| spelling.numbers.iter().any(|number| number.value.canonical == it.value.canonical))
    }

    /// The one amount in words or with a scale word that has the digits of `number`, but for a zero or two.
    pub(super) fn in_other_scale(&self, number: &Decimal) -> Option<&Decimal> {
        let digits = |it: &Decimal| it.canonical.replace(['0', '.'], "");
        let is_like = |it: &Reading<Decimal>, text: &str| {
            let is_near = it.value.canonical.len().abs_diff(number.canonical.len()) <= 2;
            text[it.bytes.clone()].contains(char::is_alphabetic) && is_near && digits(&it.value) == digits(number)
        };
        only(self.each(|readings| &readings.numbers, is_like))
    }

    /// The one number that the texts write with the digits of `spelling`, whatever the marks between those.
    pub(super) fn with_other_marks(&self, spelling: &str) -> Option<&Decimal> {
        let digits = |text: &str| text.replace(['.', ',', ' ', '\''], "");
        let is_like =
            |it: &Reading<Decimal>, text: &str| !it.doubtful && digits(&text[it.bytes.clone()]) == digits(spelling);
        only(self.each(|readings| &readings.numbers, is_like))
    }

    /// The values of one kind that pass `test`, which also gets their text.
    fn each<'a, T: 'a>(
        &'a self,
        kind: fn(&Readings) -> &Vec<Reading<T>>,
        test: impl Fn(&Reading<T>, &str) -> bool + Copy,
    ) -> impl Iterator<Item = &'a T> {
        let texts = self.texts.iter().zip(&self.readings);
        texts.flat_map(move |((_, text), all)| kind(all).iter().filter(move |it| test(it, text)).map(|it| &it.value))
    }

    /// The zones that the texts write this time with, if they have the time.
    pub(super) fn zones_of(&self, time: Time) -> Option<&[i16]> {
        self.times.get(&(time.hour, time.minute)).map(Vec::as_slice)
    }

    /// Whether a time with a zone is one of the texts' own, converted to that zone.
    pub(super) fn has_instant(&self, time: Time) -> bool {
        let utc =
            |hour: u8, minute: u8, offset: i16| (60 * i16::from(hour) + i16::from(minute) - offset).rem_euclid(1440);
        let wanted = time.offset_minutes.map(|offset| utc(time.hour, time.minute, offset));
        self.times.iter().any(|(&(hour, minute), zones)| zones.iter().any(|&it| Some(utc(hour, minute, it)) == wanted))
    }

    /// Whether the texts name a zone with this offset, beside a time or not.
    pub(super) fn names_zone(&self, offset: i16) -> bool {
        self.readings.iter().any(|text| text.zones.contains(&offset))
    }

    /// What `spelling` can mean, with offsets that count in it. Where the texts have the same words, they are read
    /// there, since what stands around them can give a date its year or a number its decimal mark.
    pub(super) fn read(&self, spelling: &str) -> Readings {
        const MAX_PLACES: usize = 20;
        let places = self.texts.iter().zip(&self.readings).flat_map(|((_, text), readings)| {
            memchr::memmem::find_iter(text.as_bytes(), spelling).map(move |start| (text, readings, start))
        });
        let in_place = places.take(MAX_PLACES).find_map(|(text, readings, start)| {
            let end = start + spelling.len();
            let is_whole = !text[..start].ends_with(char::is_numeric) && !text[end..].starts_with(char::is_numeric);
            Some(readings.within(start..end)).filter(|it| is_whole && !(it.numbers.is_empty() && it.dates.is_empty()))
        });
        in_place.unwrap_or_else(|| readings(spelling, self.conventions.order))
    }
}

fn covers<T>(readings: &[Reading<T>], byte: usize) -> bool {
    readings[..readings.partition_point(|it| it.bytes.start <= byte)].iter().rev().any(|it| it.bytes.contains(&byte))
}

fn only<T: PartialEq>(mut all: impl Iterator<Item = T>) -> Option<T> {
    all.next().filter(|first| all.all(|other| other == *first))
}
