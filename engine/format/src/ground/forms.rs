//! The normal forms in which a date, a time or a number of the source may be written.

use std::collections::{HashMap, HashSet};

use qwen_run_literals::{Date, Decimal, Reading, Readings, Time, TimeZone};

use super::Place;
use crate::doubt::{DoubtKind, quoted};

/// Any number may be written with this many decimals, as amounts of money are.
const USUAL_DECIMALS: usize = 2;

/// What a form states although the source does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Assumed {
    Nothing,
    Zone,
    Midnight,
}

impl Assumed {
    /// For a value that was read from `text`.
    pub fn doubt(self, text: &str) -> Option<(DoubtKind, String)> {
        let (kind, lack, remedy) = match self {
            Self::Nothing => return None,
            Self::Zone => (DoubtKind::TimeZone, "no one time zone", "set the time zone"),
            Self::Midnight => (DoubtKind::Guessed, "no time of day", "ask for a date, or allow null"),
        };
        Some((kind, format!("the text gives {lack} for {}, and the format needs one; {remedy}", quoted(text))))
    }
}

/// A place where a form's value stands.
#[derive(Clone)]
pub struct Occurrence {
    pub place: Place,
    pub ambiguous: bool,
    pub doubtful: bool,
}

impl Occurrence {
    pub fn sure(place: Place) -> Self {
        Self { place, ambiguous: false, doubtful: false }
    }
}

/// One value of the source: where it stands, and how it may be written.
pub struct Entry {
    pub occurrences: Vec<Occurrence>,
    pub forms: Vec<(String, Assumed)>,
}

#[derive(Default)]
pub struct Forms {
    pub entries: Vec<Entry>,
    /// The entries that have each form.
    by_form: HashMap<String, Vec<(usize, Assumed)>>,
    /// The text and the offset of each byte that writes a date or a time.
    covered: HashSet<(usize, usize)>,
}

impl Forms {
    pub fn of_numbers(texts: &[Readings], unscaled: bool) -> Self {
        let mut forms = Self::default();
        forms.add(texts.iter().map(|it| it.numbers.iter().map(|it| (it, number_forms(&it.value)))));
        if unscaled {
            forms.add(texts.iter().map(|it| it.unscaled.iter().map(|it| (it, number_forms(&it.value)))));
        }
        forms
    }

    pub fn of_dates(texts: &[Readings], zone: Option<&TimeZone>) -> Self {
        let mut forms = Self::default();
        forms.add(texts.iter().map(|text| {
            // A date that has a time beside it is not at midnight.
            let timed = text.dates.iter().filter(|it| it.value.time.is_some());
            let edges: HashSet<usize> = timed.flat_map(|it| [it.bytes.start, it.bytes.end]).collect();
            let is_timed =
                move |date: &Reading<Date>| edges.contains(&date.bytes.start) || edges.contains(&date.bytes.end);
            text.dates.iter().map(move |it| (it, date_forms(&it.value, is_timed(it), zone)))
        }));
        forms.add(texts.iter().map(|it| it.times.iter().map(|it| (it, time_forms(&it.value, None, zone)))));
        let places = forms.entries.iter().flat_map(|entry| &entry.occurrences).map(|occurrence| &occurrence.place);
        forms.covered = places.flat_map(|place| place.bytes.clone().map(|byte| (place.text, byte))).collect();
        forms
    }

    /// Takes each text's readings with their forms.
    fn add<'a, T: 'a>(
        &mut self,
        texts: impl Iterator<Item = impl Iterator<Item = (&'a Reading<T>, Vec<(String, Assumed)>)>>,
    ) {
        let mut known = HashMap::new();
        for (text, readings) in texts.enumerate() {
            for (reading, forms) in readings {
                let entry = *known.entry(forms).or_insert_with_key(|forms| {
                    for (form, assumed) in forms {
                        self.by_form.entry(form.clone()).or_default().push((self.entries.len(), *assumed));
                    }
                    self.entries.push(Entry { occurrences: Vec::new(), forms: forms.clone() });
                    self.entries.len() - 1
                });
                let place = Place { text, bytes: reading.bytes.clone() };
                self.entries[entry].occurrences.push(Occurrence {
                    place,
                    ambiguous: reading.ambiguous,
                    doubtful: reading.doubtful,
                });
            }
        }
    }

    /// The forms that `fit`. A value gets one that assumes something only if no other of its forms fits.
    pub fn fitting(&self, mut fits: impl FnMut(&str) -> bool) -> Vec<&str> {
        let of_entry = |entry: &'_ Entry| -> Vec<usize> {
            let fitting: Vec<usize> = (0..entry.forms.len()).filter(|&at| fits(&entry.forms[at].0)).collect();
            let least = fitting.iter().map(|&at| entry.forms[at].1).min();
            fitting.into_iter().filter(|&at| Some(entry.forms[at].1) == least).collect()
        };
        let chosen = self.entries.iter().zip(self.entries.iter().map(of_entry));
        chosen.flat_map(|(entry, forms)| forms.into_iter().map(|at| entry.forms[at].0.as_str())).collect()
    }

    /// Where the values stand that may be written as `form`.
    pub fn occurrences(&self, form: &str) -> impl Iterator<Item = (&Occurrence, Assumed)> {
        let entries = self.by_form.get(form).into_iter().flatten();
        entries.flat_map(|&(entry, assumed)| self.entries[entry].occurrences.iter().map(move |it| (it, assumed)))
    }

    /// Whether `place` begins inside a date or a time.
    pub fn covers(&self, place: &Place) -> bool {
        self.covered.contains(&place.start())
    }
}

pub fn number_forms(Decimal { canonical, decimals }: &Decimal) -> Vec<(String, Assumed)> {
    /// The mask writes no more.
    const MAX_DECIMALS: usize = 24;
    let (whole, fraction) = canonical.split_once('.').unwrap_or((canonical, ""));
    let widths = fraction.len() + 1..=(*decimals).clamp(USUAL_DECIMALS, MAX_DECIMALS);
    let padded = widths.map(|width| format!("{whole}.{fraction:0<width$}"));
    padded.chain([canonical.clone()]).map(|form| (form, Assumed::Nothing)).collect()
}

/// `is_timed` says that a time stands beside the date, and `zone` is for a time that has none.
pub fn date_forms(date: &Date, is_timed: bool, zone: Option<&TimeZone>) -> Vec<(String, Assumed)> {
    let &Date { year, month, day, ref time } = date;
    let (y, m) = (format!("{year:04}"), format!("{month:02}"));
    let mut forms = vec![format!("{y}-{m}"), format!("{y}/{m}"), format!("{y}年{month}月")];
    let Some(day) = day else { return forms.into_iter().map(|form| (form, Assumed::Nothing)).collect() };
    let d = format!("{day:02}");
    if let Some(time) = time {
        let dates = [format!("{y}-{m}-{d}T"), format!("{y}-{m}-{d} "), format!("{y}/{m}/{d} ")];
        let times = time_forms(time, Some(*date), zone);
        return dates
            .iter()
            .flat_map(|date| times.iter().map(move |(time, assumed)| (format!("{date}{time}"), *assumed)))
            .collect();
    }
    let months = std::mem::take(&mut forms);
    for s in ["-", "/", "."] {
        forms.extend([format!("{y}{s}{m}{s}{d}"), format!("{d}{s}{m}{s}{y}"), format!("{m}{s}{d}{s}{y}")]);
    }
    forms.extend([format!("{y}{m}{d}"), format!("{y}年{m}月{d}日"), format!("{y}年{month}月{day}日")]);
    let midnight = Time { hour: 0, minute: 0, second: 0, offset_minutes: None };
    let midnight = if is_timed { Vec::new() } else { date_forms(&Date { time: Some(midnight), ..*date }, true, zone) };
    let midnight = midnight.into_iter().map(|(form, _)| (form, Assumed::Midnight));
    forms.into_iter().chain(months).map(|form| (form, Assumed::Nothing)).chain(midnight).collect()
}

/// The fullest form comes first.
pub fn time_forms(time: &Time, day: Option<Date>, zone: Option<&TimeZone>) -> Vec<(String, Assumed)> {
    let &Time { hour, minute, second, offset_minutes } = time;
    let short = format!("{hour:02}:{minute:02}");
    let long = format!("{short}:{second:02}");
    let known = offset_minutes.map(|it| vec![it]).or_else(|| Some(zone?.offsets(day, *time))).unwrap_or_default();
    let assumed = if known.len() == 1 { Assumed::Nothing } else { Assumed::Zone };
    let offset = known.first().copied().unwrap_or(0);
    let (sign, minutes) = (if offset < 0 { '-' } else { '+' }, offset.unsigned_abs());
    let digits = (!known.is_empty()).then(|| format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60));
    let zoned =
        (offset == 0).then(|| "Z".into()).into_iter().chain(digits).map(|zone| (format!("{long}{zone}"), assumed));
    zoned.chain([(long.clone(), Assumed::Nothing), (short, Assumed::Nothing)]).collect()
}
