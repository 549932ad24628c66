//! Finds each grounded value of a finished answer in the source.

use std::collections::{BTreeMap, HashMap, HashSet};

use unicode_width::UnicodeWidthChar;

use super::forms::{Assumed, Forms, Occurrence};
use super::units::{Fold, escaped};
use super::{Place, Source, Span};
use crate::pointer::{self, place};
use crate::schema::GroundedValue;

/// How many places of one string are compared, which bounds the work on a source that repeats itself.
const MAX_OCCURRENCES: usize = 1_000;

/// What the source has of an answer.
#[derive(Default)]
pub(crate) struct Located {
    pub spans: BTreeMap<String, Span>,
    /// The pointers of the values that it lacks.
    pub absent: Vec<String>,
    /// Where a value is one reading of several, or says more than the source does.
    pub warnings: Vec<String>,
}

/// A place that a value may have come from.
struct Candidate {
    occurrence: Occurrence,
    assumed: Assumed,
    /// Whether it is only a part of a word or of a date.
    is_fragment: bool,
}

impl Source {
    /// `values` are those of `answer` that are grounded, in its order.
    ///
    /// A value that stands in several places gets the first whole one. In a list it gets the next one that is unused.
    pub fn locate(&self, answer: &str, values: Vec<GroundedValue>) -> Located {
        let written = pointer::values(answer).unwrap_or_default().into_iter();
        let written: HashMap<String, &str> = written.map(|value| (value.pointer, &answer[value.bytes])).collect();
        let in_dates: HashSet<(usize, usize)> =
            self.dates.places().flat_map(|place| place.bytes.clone().map(|byte| (place.text, byte))).collect();
        let (mut located, mut used, mut latest) = (Located::default(), HashSet::new(), (0, 0));
        for GroundedValue { pointer, is_patterned, is_in_array } in values {
            let candidates = written.get(&pointer).map(|json| self.candidates(json, is_patterned, &in_dates));
            let best = candidates.into_iter().flatten().min_by_key(|it| {
                let Occurrence { place, ambiguous } = &it.occurrence;
                let in_turn = is_in_array.then(|| (used.contains(place), place.start() < latest));
                (it.is_fragment, it.assumed, in_turn, *ambiguous, place.start())
            });
            let Some(Candidate { occurrence, assumed, .. }) = best else {
                located.absent.push(pointer);
                continue;
            };
            if is_in_array {
                latest = occurrence.place.start();
                used.insert(occurrence.place.clone());
            }
            let span = self.span(&occurrence);
            located.warnings.extend(warnings(&pointer, &span, assumed));
            located.spans.insert(pointer, span);
        }
        located
    }

    fn candidates(&self, json: &str, is_patterned: bool, in_dates: &HashSet<(usize, usize)>) -> Vec<Candidate> {
        let read = |forms: &Forms, form: &str, is_number: bool| -> Vec<Candidate> {
            let candidate = |(occurrence, assumed): (&Occurrence, _)| {
                let is_fragment = is_number && in_dates.contains(&occurrence.place.start());
                Candidate { occurrence: occurrence.clone(), assumed, is_fragment }
            };
            forms.occurrences(form).map(candidate).collect()
        };
        let Ok(text) = serde_json::from_str::<String>(json) else {
            return read(&self.numbers, &plain_number(json), true);
        };
        if !is_patterned {
            return self.copies(&text, Fold::Canonical);
        }
        // What the reader knows of a date, such as that it is ambiguous, also holds where it is copied as it stands.
        let mut candidates = read(&self.dates, &text, false);
        if candidates.is_empty() {
            candidates = self.copies(&text, Fold::Compatible);
            candidates.extend(read(&self.numbers, &text, true));
        }
        candidates
    }

    /// The spans that may be spelled as `text`.
    fn copies(&self, text: &str, fold: Fold) -> Vec<Candidate> {
        let text = escaped(text);
        let places = (0..self.units.symbols.len()).filter_map(|first| self.copy_at(first, &text, fold));
        let candidate = |place: Place| {
            let whole = &self.texts[place.text].1;
            let splits_word = |at: usize| {
                let in_word = |c: char| c.is_alphanumeric() && c.width() != Some(2);
                whole[..at].ends_with(in_word) && whole[at..].starts_with(in_word)
            };
            let is_fragment = splits_word(place.bytes.start) || splits_word(place.bytes.end);
            Candidate { occurrence: Occurrence { place, ambiguous: false }, assumed: Assumed::Nothing, is_fragment }
        };
        places.take(MAX_OCCURRENCES).map(candidate).collect()
    }

    fn copy_at(&self, first: usize, text: &str, fold: Fold) -> Option<Place> {
        let spellings = |at: usize| self.units.spellings(self.units.symbols[at], fold);
        // What is left of the text, for each way to spell the units so far. A text ends in a unit that has no way.
        let mut rests: Vec<&str> = spellings(first).first.iter().filter_map(|it| text.strip_prefix(it)).collect();
        let mut last = first;
        while !rests.contains(&"") {
            last = (!rests.is_empty()).then_some(last + 1)?;
            let later = &spellings(last).later;
            rests = rests.iter().flat_map(|rest| later.iter().filter_map(|it| rest.strip_prefix(it))).collect();
            rests.dedup();
        }
        let (first, last) = (&self.units.places[first], &self.units.places[last]);
        Some(Place { text: first.text, bytes: first.bytes.start..last.bytes.end })
    }

    fn span(&self, Occurrence { place, ambiguous }: &Occurrence) -> Span {
        let (field, whole) = &self.texts[place.text];
        let (start, text) = (whole[..place.bytes.start].chars().count(), &whole[place.bytes.clone()]);
        Span {
            start,
            end: start + text.chars().count(),
            text: text.into(),
            field: field.clone(),
            ambiguous: *ambiguous,
        }
    }
}

/// A JSON number without an exponent or needless zeros.
fn plain_number(json: &str) -> String {
    match json.parse::<f64>() {
        Ok(value) if json.contains(['e', 'E']) || value == 0.0 => (value + 0.0).to_string(),
        _ if json.contains('.') => json.trim_end_matches('0').trim_end_matches('.').into(),
        _ => json.into(),
    }
}

fn warnings(pointer: &str, Span { text, ambiguous, .. }: &Span, assumed: Assumed) -> impl Iterator<Item = String> {
    let doubts = [
        ambiguous.then_some("which is ambiguous (for a date, set the date order)"),
        (assumed == Assumed::Utc).then_some("which has no time zone; the format needs one, so UTC was written"),
        (assumed == Assumed::Midnight)
            .then_some("which has no time of day; the format needs one, so midnight was written"),
    ];
    doubts.into_iter().flatten().map(move |doubt| format!("{} was read from {text:?}, {doubt}", place(pointer)))
}
