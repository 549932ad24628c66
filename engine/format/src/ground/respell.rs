//! Reads a value as the model spelled it, and writes it as the format wants it.

use std::cmp::Reverse;
use std::ops::Range;

use icu_normalizer::ComposingNormalizerBorrowed as Normalizer;
use qwen_run_literals::{Date, Decimal, Reading, Readings, Time};
use serde_json::Value;

use super::forms::{Assumed, date_forms, number_forms, time_forms};
use super::literals::Literals;
use super::units::is_dash;
use crate::doubt::{DoubtKind, quoted};

/// Below this probability, a date that the text does not have is a guess, and not something that the model worked out.
const SURE: f32 = 0.5;

/// Says whether the format allows some JSON as the value.
pub(crate) type Fits<'a> = &'a mut dyn FnMut(&str) -> bool;

/// A value as the model wrote it, without its quotes.
#[derive(Clone, Copy)]
pub struct Spelling<'a> {
    /// Unescaped.
    pub text: &'a str,
    /// Whether it had quotes.
    pub is_string: bool,
    /// How likely the model found it, if it was its own best choice.
    pub probability: Option<f32>,
    /// Whether it must be in the text, so that a value which is nearly there is a slip.
    pub is_grounded: bool,
}

/// A value as the format wants it.
#[derive(Debug, PartialEq, Eq)]
pub struct Respelled {
    /// The value, with its quotes if it is a string.
    pub json: String,
    /// What is suspect in it, and why.
    pub doubt: Option<(DoubtKind, String)>,
}

impl Spelling<'_> {
    /// With its quotes, if it had any.
    pub fn json(self) -> String {
        if self.is_string { Value::from(self.text).to_string() } else { self.text.into() }
    }

    /// Whether it says that there is no value.
    pub fn is_blank(self) -> bool {
        const WORDS: [&str; 12] =
            ["", "na", "nan", "nil", "no", "none", "null", "tbd", "unknown", "unspecified", "不明", "なし"];
        let letters: String = self.text.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect();
        let is_denial = self.text.to_lowercase().starts_with("not ") && !letters.contains(char::is_numeric);
        (self.is_string || !letters.is_empty()) && (WORDS.contains(&letters.as_str()) || is_denial)
    }

    /// Whether it begins as a date or a time of RFC 3339 does.
    fn is_normal_calendar(self) -> bool {
        let shape: String = self.text.chars().take(10).map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
        shape == "0000-00-00" || shape.starts_with("00:00:00")
    }
}

impl Literals {
    /// Checks a value that the mask has let through. `None` if there is nothing to say of it.
    pub fn review(&self, spelling: Spelling, fits: Fits) -> Option<Respelled> {
        let has_three_places = spelling.text.rsplit_once('.').is_some_and(|(_, places)| places.len() == 3);
        match spelling.is_normal_calendar() {
            true => self.calendar(spelling, &self.read(spelling.text), fits),
            // `1.250` is a JSON number, whatever the text meant by it.
            false if has_three_places => self.copied_number(spelling, fits),
            false => {
                let is_number = spelling.text.parse::<f64>().is_ok_and(|it| self.has_number(&it.to_string()).is_none());
                let readings = is_number.then(|| self.read(spelling.text)).filter(|it| !self.has_unscaled(it))?;
                self.rescaled(spelling, &readings, fits)
            }
        }
    }

    /// A form of a value that the mask has refused.
    pub fn respell(&self, spelling: Spelling, fits: Fits) -> Option<Respelled> {
        let readings = self.read(spelling.text);
        let as_text = plain_forms(spelling.text, fits).map(|json| Respelled { json, doubt: None });
        match as_text {
            Some(plain) if !spelling.is_normal_calendar() => Some(plain),
            plain => {
                let read = self.calendar(spelling, &readings, fits).or_else(|| number(spelling, &readings, fits));
                let read = read.or(plain).or_else(|| self.remarked(spelling, &readings, fits));
                read.or_else(|| self.rescaled(spelling, &readings, fits).filter(|_| spelling.is_grounded))
            }
        }
    }

    /// The number of the text that the model has half converted, as `1.250.00` for `1.250,00`. In a grounded value that
    /// may also have made another number, as `1.000` for `1,000`.
    fn remarked(&self, spelling: Spelling, readings: &Readings, fits: Fits) -> Option<Respelled> {
        let is_number = readings.numbers.iter().any(|it| it.bytes.len() == spelling.text.len());
        let has_mark = spelling.text.contains(['.', ',']);
        let meant =
            self.with_other_marks(spelling.text).filter(|_| has_mark && (spelling.is_grounded || !is_number))?;
        Some(Respelled { json: fitting(meant, fits)?, doubt: None })
    }

    fn copied_number(&self, spelling: Spelling, fits: Fits) -> Option<Respelled> {
        let written = spelling.text.parse::<f64>().ok()?.to_string();
        let readings = self.read(spelling.text);
        let is_read = readings.numbers.iter().any(|it| it.value.canonical == written);
        match self.has_number(&written) {
            Some(false) => Some(Respelled { json: spelling.json(), doubt: Some(ambiguous_number(spelling.text)) }),
            None if !is_read => number(spelling, &readings, fits),
            _ => None,
        }
    }

    fn calendar(&self, spelling: Spelling, readings: &Readings, fits: Fits) -> Option<Respelled> {
        let mut dates: Vec<_> = readings.dates.iter().collect();
        // Of the years that `06/04/17` may have, the latest is the likeliest.
        dates.sort_by_key(|it| (it.doubtful, it.value.time.is_none(), it.value.day.is_none(), Reverse(it.value.year)));
        let days = dates.iter().filter(|it| !it.doubtful && it.value.day.is_some());
        if days.clone().zip(days.skip(1)).any(|(a, b)| Date { time: None, ..a.value } != Date { time: None, ..b.value })
        {
            return None;
        }
        let has_time = dates.iter().any(|it| it.value.time.is_some());
        let dated = dates.iter().map(|it| (Some(it.value), it.value.time, it.doubtful));
        let times = readings.times.iter().map(|it| (None, Some(it.value), false));
        dated.chain(times).find_map(|(written_day, written_time, is_doubtful)| {
            let day = written_day.map(|day| self.corrected(day, spelling));
            let time = written_time.map(|time| self.in_zone(time));
            let zone = self.conventions.zone.as_ref();
            let mut forms = match day {
                Some(day) => date_forms(&Date { time, ..day }, has_time, zone),
                None => time_forms(&time?, None, zone),
            };
            // What the model wrote keeps its fractions of a second.
            let is_same = day == written_day && time == written_time && (has_time == time.is_some() || day.is_none());
            let is_whole = time.is_none_or(|it| it.offset_minutes.is_some() || zone.is_none());
            forms.splice(..0, (is_same && is_whole).then(|| (spelling.text.to_owned(), Assumed::Nothing)));
            forms.sort_by_key(|(_, assumed)| *assumed);
            let (json, assumed) =
                forms.iter().map(|(form, it)| (Value::from(&**form).to_string(), *it)).find(|it| fits(&it.0))?;
            let doubt = match day {
                Some(day) if is_doubtful || self.is_ambiguous(day) => Some(ambiguous_date(spelling.text)),
                _ => self.guessed(spelling, day, time).or_else(|| assumed.doubt(spelling.text)),
            };
            Some(Respelled { json, doubt })
        })
    }

    /// `day` as the text has it, if the model has changed its day and month over or misreckoned its year.
    fn corrected(&self, day: Date, spelling: Spelling) -> Date {
        if self.has_day(day).is_some() || day.day.is_none() {
            return day;
        }
        let swapped = Date { month: day.day.unwrap_or(0), day: Some(day.month), ..day };
        let swapped = Some(swapped).filter(|&it| self.has_day(it) == Some(true) && spelling.is_normal_calendar());
        swapped.or_else(|| self.in_other_year(day, !spelling.is_grounded)).unwrap_or(day)
    }

    /// The amount of the text that the model has misreckoned, as 12,800 for `12万8,000`.
    fn rescaled(&self, spelling: Spelling, readings: &Readings, fits: Fits) -> Option<Respelled> {
        let [Reading { value, .. }] = &readings.numbers[..] else { return None };
        let meant = self.in_other_scale(value).filter(|_| self.has_number(&value.canonical).is_none())?;
        if !spelling.is_grounded {
            let reason = format!("the text has {} and not {}; check which is meant", meant.canonical, value.canonical);
            return Some(Respelled { json: spelling.json(), doubt: Some((DoubtKind::Guessed, reason)) });
        }
        Some(Respelled { json: fitting(meant, fits)?, doubt: None })
    }

    /// `time` in the zone that the text gives it, or in none.
    fn in_zone(&self, time: Time) -> Time {
        let written = self.zones_of(time).unwrap_or_default();
        let is_founded = |offset: &i16| {
            written.contains(offset) || (written.is_empty() && (self.names_zone(*offset) || self.has_instant(time)))
        };
        Time { offset_minutes: time.offset_minutes.filter(is_founded).or(written.first().copied()), ..time }
    }

    fn guessed(&self, spelling: Spelling, day: Option<Date>, time: Option<Time>) -> Option<(DoubtKind, String)> {
        let lacks_time = time.filter(|&time| self.zones_of(time).is_none() && !self.has_instant(time));
        let lacks_day =
            day.is_some_and(|day| self.has_day(day).is_none() && !time.is_some_and(|it| self.has_instant(it)));
        if (lacks_day || lacks_time.is_some()) && spelling.probability.is_some_and(|it| it < SURE) {
            let reason = format!(
                "the text does not give {}, and the model was not sure of it; allow null there if it may be absent",
                quoted(spelling.text)
            );
            return Some((DoubtKind::Guessed, reason));
        }
        lacks_time
            .filter(|it| day.is_some() && (it.hour, it.minute) == (0, 0))
            .and_then(|_| Assumed::Midnight.doubt(spelling.text))
    }
}

/// `number` as JSON, in quotes if the format wants those.
fn fitting(number: &Decimal, fits: Fits) -> Option<String> {
    [number.canonical.clone(), format!("\"{}\"", number.canonical)].into_iter().find(|json| fits(json))
}

/// The one number that `spelling` is, with whatever currency or unit.
fn number(spelling: Spelling, readings: &Readings, fits: Fits) -> Option<Respelled> {
    let text = spelling.text;
    let digits = || text.char_indices().filter(|(_, c)| c.is_numeric()).map(|(at, _)| at);
    let covers = |bytes: &Range<usize>| digits().all(|at| bytes.contains(&at));
    // `6%` is written as 6, and `108.43 CR` without a sign, unless the model says otherwise.
    let is_plain = |it: &Reading<Decimal>| {
        let (span, is_negative) = (&text[it.bytes.clone()], it.value.canonical.starts_with('-'));
        let is_signed = span.starts_with(|c: char| !c.is_alphanumeric() && c != '$') || span.starts_with("minus");
        let is_share = span.ends_with(['%', '％']) || span.ends_with("percent");
        !is_share && (!is_negative || is_signed || !span.ends_with(char::is_alphabetic))
    };
    let whole = || readings.numbers.iter().filter(|it| covers(&it.bytes) && is_plain(it));
    let longest = whole().map(|it| it.bytes.len()).max()?;
    let mut found: Vec<_> = whole().filter(|it| it.bytes.len() == longest).collect();
    found.sort_by_key(|it| it.doubtful);
    let mut fitting = found.into_iter().filter_map(|reading| {
        let mut forms: Vec<_> = number_forms(&reading.value).into_iter().map(|(form, _)| form).collect();
        forms.sort_by_key(|form| form.split_once('.').map_or(0, |it| it.1.len()) != reading.value.decimals);
        let strings: Vec<_> = forms.iter().map(|form| format!("\"{form}\"")).collect();
        let jsons = if spelling.is_string { [strings, forms] } else { [forms, strings] };
        Some((jsons.into_iter().flatten().find(|json| fits(json))?, reading.doubtful))
    });
    let (json, is_doubtful) = fitting.next()?;
    let has_rival = fitting.next().is_some_and(|(_, is_doubtful)| !is_doubtful);
    Some(Respelled { json, doubt: (is_doubtful || has_rival).then(|| ambiguous_number(text)) })
}

/// The same text in plain characters or in capitals, or a long code without the marks between its groups.
fn plain_forms(text: &str, fits: Fits) -> Option<String> {
    let plain = Normalizer::new_nfkc().normalize(text.trim()).replace(is_dash, "-");
    let is_code = !fits("\"1\"") && plain.contains(char::is_numeric);
    let joined = is_code.then(|| [plain.replace(' ', ""), plain.replace([' ', '-'], "")]);
    let forms = [plain.clone(), plain.to_uppercase()].into_iter().chain(joined.into_iter().flatten());
    forms.map(|form| Value::from(form).to_string()).find(|json| fits(json))
}

pub(super) fn ambiguous_date(text: &str) -> (DoubtKind, String) {
    (
        DoubtKind::Ambiguous,
        format!("the text's date for {} can be read in another way; set the date order", quoted(text)),
    )
}

pub(super) fn ambiguous_number(text: &str) -> (DoubtKind, String) {
    (DoubtKind::Ambiguous, format!("the mark in {} may part thousands or decimals; check the text", quoted(text)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::Conventions;
    use super::*;
    use crate::format::Format;
    use crate::schema::Schema;

    /// Rows of `text | spelling | result and any kind of doubt`, under `schema`.
    #[track_caller]
    fn check(schema: Value, zone: Option<&str>, table: &str) {
        let format = Format::from(Schema::new(schema).unwrap());
        for row in table.lines() {
            let [text, json, expected] = row.split('|').map(str::trim).collect::<Vec<_>>()[..] else { panic!("{row}") };
            let conventions = Conventions { order: None, zone: zone.map(|it| it.parse().unwrap()) };
            let literals = Literals::new(vec![(None, text.into())], conventions);
            let (is_string, probability) = (json.starts_with('"'), Some(if text.ends_with('?') { 0.1 } else { 0.9 }));
            let spelling = Spelling { text: json.trim_matches('"'), is_string, probability, is_grounded: false };
            let fits = &mut |json: &str| format.can_produce(json);
            let found = match fits(json) {
                true => literals.review(spelling, fits).or(Some(Respelled { json: json.into(), doubt: None })),
                false => literals.respell(spelling, fits),
            };
            let shown = found.map(|it| it.json + &it.doubt.map(|(kind, _)| format!(" {kind:?}")).unwrap_or_default());
            assert_eq!(shown.as_deref().unwrap_or("nothing"), expected, "{row}");
        }
    }

    #[test]
    fn a_date_is_read_as_the_text_means_it() {
        check(
            json!({"type": "string", "format": "date"}),
            None,
            r#"on 17 Nov 2025 | "17 Nov 2025" | "2025-11-17"
            am 3. Oktober 2025 | "3. Oktober 2025" | "2025-10-03"
            令和7年4月3日。納品は4月10日 | "4月10日" | "2025-04-10"
            at 2025-11-17 10:00 | "2025-11-17T10:00:00" | "2025-11-17"
            placed 04/05/2025 | "04/05/2025" | "2025-04-05" Ambiguous
            placed 04/05/2025 | "2025-05-04" | "2025-05-04" Ambiguous
            placed 06/04/17 | "06/04/17" | "2017-04-06" Ambiguous
            placed 04/05/18 | "2024-05-04" | "2024-05-04" Ambiguous
            placed 04/05/2025, due 20/05/2025 | "04/05/2025" | "2025-05-04"
            placed 04/05/2025, due 20/05/2025 | "2025-04-05" | "2025-05-04"
            today is 2025-03-05, so tomorrow | "2025-03-06" | "2025-03-06"
            令和7年4月3日 | "2019-04-03" | "2025-04-03"
            a year after 3 April 2024 | "2025-04-03" | "2025-04-03"
            more tea? | "2023-10-05" | "2023-10-05" Guessed
            in March 2025 | "March 2025" | nothing
            5 May 2025 or 6 June 2025 | "5 May 2025 or 6 June 2025" | nothing
            soon | "next Tuesday" | nothing"#,
        );
    }

    #[test]
    fn a_zone_is_that_of_the_text_or_of_the_request() {
        let schema = || json!({"type": "string", "format": "date-time"});
        check(
            schema(),
            None,
            r#"2025年4月10日 14時 | "2025-04-10T14:00:00Z" | "2025-04-10T14:00:00Z" TimeZone
            2025年4月10日 14時 | "2025-04-10T14:00:00" | "2025-04-10T14:00:00Z" TimeZone
            10.10.2025 um 09:00 Uhr MESZ | "2025-10-10T09:00:00Z" | "2025-10-10T09:00:00+02:00"
            10.10.2025 um 09:00 Uhr MESZ | "2025-10-10T07:00:00Z" | "2025-10-10T07:00:00Z"
            Times are JST. 2025-04-10, 2 pm | "2025-04-10T14:00:00+09:00" | "2025-04-10T14:00:00+09:00"
            2025-04-10 14:00:00.5 UTC | "2025-04-10T14:00:00.5Z" | "2025-04-10T14:00:00.5Z"
            on 2025-04-10 | "2025-04-10T00:00:00Z" | "2025-04-10T00:00:00Z" Guessed"#,
        );
        check(
            schema(),
            Some("Europe/Berlin"),
            r#"2025-04-10 14:00 | "2025-04-10T14:00:00Z" | "2025-04-10T14:00:00+02:00"
            Jan 10, 2025, 2 pm | "Jan 10, 2025, 2 pm" | "2025-01-10T14:00:00+01:00"
            2025-10-26 02:30 | "2025-10-26T02:30:00" | "2025-10-26T02:30:00+02:00" TimeZone"#,
        );
        let local = json!({"anyOf": [schema(), {"type": "string", "pattern": "^[0-9-]{10}T[0-9:]{8}$"}]});
        check(local, None, r#"2025-04-10 14:00 | "2025-04-10T14:00:00Z" | "2025-04-10T14:00:00""#);
    }

    #[test]
    fn a_number_is_read_in_any_convention() {
        check(
            json!({"type": "number"}),
            None,
            r#"EUR 1.250,00 | 1.250,00 | 1250.00
            EUR 1.250,00 | 1.250.00 | 1250
            ¥48,000 | "¥48,000" | 48000
            12万8,000円 | 12万8,000 | 128000
            12万8,000円 | 12800 | 12800 Guessed
            1,200百万円 | 1200 | 1200
            ▲500 | ▲500 | -500
            6% | 6% | 6
            1.250 Stück zu 3,50 € | 1.250 | 1250
            EUR 1.250 | 1.250 | 1.250 Ambiguous
            3.142 m | 3.142 | 3.142
            10 to 20 | "10-20" | nothing"#,
        );
        check(
            json!({"type": "integer", "maximum": 5000}),
            None,
            "1.250 pieces | 1.250 | 1250\n2.5 kg | 2.5 | nothing\n9,000 | 9,000 | nothing",
        );
        let code = json!({"type": "string", "pattern": "^[A-Z]{2}[0-9]{6}$"});
        check(code, None, r#"DE02 1203 | "DE02 1203" | "DE021203""#);
    }
}
