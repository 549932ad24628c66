//! What a source offers as values, for those who choose among them without the model.

use std::ops::Range;

use super::Source;
use super::forms::Assumed;
use super::units::BREAK;

/// A date, a time or a number at one place.
pub struct Literal {
    /// The index of its text.
    pub text: usize,
    /// Where it stands there.
    pub bytes: Range<usize>,
    /// The ways to write it that state no more than the source does. The last of a number's is its plainest.
    pub forms: Vec<String>,
    /// Whether it is a date or a time.
    pub is_date: bool,
    /// Whether it is a number inside one of those.
    pub is_fragment: bool,
    /// Whether the place has another reading that is as likely.
    pub is_doubtful: bool,
}

impl Source {
    /// The index of the text and the bytes of each word, number and other character. A copy is a run of these.
    pub fn words(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let units = self.units.symbols.iter().zip(&self.units.places).filter(|(symbol, _)| **symbol != BREAK);
        units.map(|(_, place)| (place.text, place.bytes.clone()))
    }

    /// In the order of the texts.
    pub fn offered_literals(&self) -> Vec<Literal> {
        let mut all = Vec::new();
        for (forms, is_date) in [(&self.numbers, false), (&self.dates, true)] {
            for entry in &forms.entries {
                let plain = entry.forms.iter().filter(|(_, assumed)| *assumed == Assumed::Nothing);
                all.extend(entry.occurrences.iter().map(|it| Literal {
                    text: it.place.text,
                    bytes: it.place.bytes.clone(),
                    forms: plain.clone().map(|(form, _)| form.clone()).collect(),
                    is_date,
                    is_fragment: !is_date && self.dates.covers(&it.place),
                    is_doubtful: it.doubtful,
                }));
            }
        }
        all.retain(|it| !it.forms.is_empty());
        all.sort_by_key(|it| (it.text, it.bytes.start, it.bytes.end));
        all
    }
}
