//! Finds each grounded value of a finished answer in the source.

use std::collections::{BTreeMap, HashMap};

use super::copies::Copies;
use super::forms::{Assumed, Forms, Occurrence};
use super::respell::{ambiguous_date, ambiguous_number};
use super::rows::{self, Candidate, Cell, Choice};
use super::units::Fold;
use super::{Place, Source, Span};
use crate::doubt::{Doubt, DoubtKind};
use crate::pointer;
use crate::schema::GroundedValue;

/// What the source has of an answer.
#[derive(Default)]
pub struct Findings {
    /// By pointer.
    pub spans: BTreeMap<String, Span>,
    /// The pointers of the values that it lacks.
    pub absent: Vec<String>,
    /// Where a value is one reading of several, says more than the source does, or belongs to another row.
    pub doubts: Vec<Doubt>,
}

/// Counts lines and characters up to a place, without reading the whole text each time.
struct Ruler<'a> {
    texts: Vec<&'a str>,
    /// Where each line begins. A long one has further marks.
    marks: Vec<Mark>,
}

#[derive(Clone, Copy)]
struct Mark {
    start: (usize, usize),
    line: usize,
    chars: usize,
}

impl<'a> Ruler<'a> {
    fn new(texts: Vec<&'a str>) -> Self {
        const MARK_CHARS: usize = 256;
        /// So that a value in another text is never near.
        const LINES_BETWEEN_TEXTS: usize = 1000;
        let (mut marks, mut line) = (Vec::new(), 0);
        for (index, text) in texts.iter().enumerate() {
            let mut is_new = true;
            for (chars, (byte, c)) in text.char_indices().enumerate() {
                if std::mem::replace(&mut is_new, c == '\n') || chars.is_multiple_of(MARK_CHARS) {
                    marks.push(Mark { start: (index, byte), line, chars });
                }
                line += usize::from(is_new);
            }
            line += LINES_BETWEEN_TEXTS;
        }
        Self { texts, marks }
    }

    fn before(&self, place: &Place) -> Mark {
        self.marks[self.marks.partition_point(|mark| mark.start <= place.start()) - 1]
    }

    fn chars(&self, place: &Place) -> usize {
        let mark = self.before(place);
        mark.chars + self.texts[place.text][mark.start.1..place.bytes.start].chars().count()
    }

    /// Whether a hyphen, a slash or a colon joins a number to digits beside it, as in a date, a time or an address.
    fn is_linked(&self, Place { text, bytes }: &Place) -> bool {
        let (mut before, mut after) =
            (self.texts[*text][..bytes.start].chars().rev(), self.texts[*text][bytes.end..].chars());
        let links = |side: &mut dyn Iterator<Item = char>| {
            side.next().is_some_and(|mark| "-/:－".contains(mark)) && side.next().is_some_and(char::is_numeric)
        };
        links(&mut before) || links(&mut after)
    }
}

impl Source {
    /// The places of those values of an answer that `text` has, where the answer was not held to it.
    pub fn find(
        schema: &crate::Schema,
        answer: &str,
        text: super::Named,
        conventions: super::Conventions,
    ) -> Option<BTreeMap<String, Span>> {
        let value = serde_json::from_str(answer).ok()?;
        let values = schema.grounded_values(&value, true).ok()?;
        Some(Self::new(vec![text], conventions, false).ok()?.locate(answer, &values).spans)
    }

    /// `values` are those of `answer` that are grounded, in its order.
    pub fn locate(&self, answer: &str, values: &[GroundedValue]) -> Findings {
        let written = pointer::values(answer).unwrap_or_default().into_iter();
        let written: HashMap<String, &str> = written.map(|value| (value.pointer, &answer[value.bytes])).collect();
        let json = |value: &GroundedValue| written.get(&value.pointer).copied().unwrap_or_default();
        let strings: HashMap<&str, String> =
            values.iter().filter_map(|it| Some((json(it), serde_json::from_str(json(it)).ok()?))).collect();
        let ruler = Ruler::new(self.literals.texts.iter().map(|(_, text)| text.as_str()).collect());
        let copies = Copies::new(&self.units, &ruler.texts, strings.values().map(String::as_str));

        let mut found = HashMap::new();
        for value in values {
            found.entry((json(value), value.is_patterned, value.is_code)).or_insert_with(|| {
                let mut candidates = match strings.get(json(value)) {
                    Some(text) => self.string_candidates(text, value, &copies, &ruler),
                    None => self.number_candidates(&plain_number(json(value)), &ruler),
                };
                candidates.sort_by_key(|it| it.occurrence.place.start());
                candidates
            });
        }
        let cells = values.iter().map(|value| {
            let GroundedValue { pointer, row, is_patterned, is_code, is_default } = value;
            let is_number = !strings.contains_key(json(value)) || json(value).trim_matches('"').parse::<f64>().is_ok();
            let candidates = &found[&(json(value), *is_patterned, *is_code)];
            Cell { pointer, row: row.as_deref(), candidates, is_number, is_default: *is_default }
        });
        let cells: Vec<Cell> = cells.collect();

        let mut located = Findings::default();
        for (cell, choice) in cells.iter().zip(rows::choose(&cells)) {
            let doubt = match choice {
                Choice::At(Candidate { occurrence, assumed, .. }) => {
                    let span = self.span(occurrence, &ruler);
                    let ambiguous = if cell.is_number { ambiguous_number } else { ambiguous_date };
                    let doubt =
                        occurrence.doubtful.then(|| ambiguous(&span.text)).or_else(|| assumed.doubt(&span.text));
                    located.spans.insert(cell.pointer.into(), span);
                    doubt
                }
                _ if cell.is_default => None,
                Choice::Elsewhere => {
                    let reason =
                        "the source has this value only outside its row; give the field a default, or allow null";
                    Some((DoubtKind::Ungrounded, reason.into()))
                }
                Choice::Nowhere => {
                    located.absent.push(cell.pointer.into());
                    None
                }
            };
            located.doubts.extend(doubt.map(|(kind, reason)| Doubt::new(kind, cell.pointer, reason)));
        }
        located
    }

    fn string_candidates(&self, text: &str, value: &GroundedValue, copies: &Copies, ruler: &Ruler) -> Vec<Candidate> {
        let copied = |fold| {
            let occurrences = copies.of(text, fold).into_iter().map(Occurrence::sure);
            occurrences.map(|it| candidate(it, Assumed::Nothing, false, ruler)).collect::<Vec<_>>()
        };
        if !value.is_patterned {
            return copied(Fold::Canonical);
        }
        // What the reader knows of a date, such as that it is ambiguous, also holds where it is copied as it stands.
        let tries: [&dyn Fn() -> Vec<Candidate>; 4] = [
            &|| read(&self.dates, text, |_| false, ruler),
            &|| self.number_candidates(text, ruler),
            &|| copied(Fold::Compatible),
            &|| if value.is_code { copied(Fold::Joined) } else { Vec::new() },
        ];
        tries.iter().map(|find| find()).find(|candidates| !candidates.is_empty()).unwrap_or_default()
    }

    fn number_candidates(&self, form: &str, ruler: &Ruler) -> Vec<Candidate> {
        read(&self.numbers, form, |place| ruler.is_linked(place) || self.dates.covers(place), ruler)
    }

    fn span(&self, Occurrence { place, ambiguous, .. }: &Occurrence, ruler: &Ruler) -> Span {
        let (field, whole) = &self.literals.texts[place.text];
        let (start, text) = (ruler.chars(place), &whole[place.bytes.clone()]);
        Span {
            start,
            end: start + text.chars().count(),
            text: text.into(),
            field: field.clone(),
            ambiguous: *ambiguous,
            page: None,
            boxes: Vec::new(),
        }
    }
}

fn read(forms: &Forms, form: &str, is_fragment: impl Fn(&Place) -> bool, ruler: &Ruler) -> Vec<Candidate> {
    forms.occurrences(form).map(|(it, assumed)| candidate(it.clone(), assumed, is_fragment(&it.place), ruler)).collect()
}

fn candidate(occurrence: Occurrence, assumed: Assumed, is_fragment: bool, ruler: &Ruler) -> Candidate {
    Candidate { line: ruler.before(&occurrence.place).line, occurrence, assumed, is_fragment }
}

/// A JSON number without an exponent or needless zeros.
fn plain_number(json: &str) -> String {
    match json.parse::<f64>() {
        Ok(value) if json.contains(['e', 'E']) || value == 0.0 => (value + 0.0).to_string(),
        _ if json.contains('.') => json.trim_end_matches('0').trim_end_matches('.').into(),
        _ => json.into(),
    }
}
