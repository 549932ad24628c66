//! The values that a record offers for one field. Each has an index, and the last index stands for no value.

use std::ops::Range;

use serde_json::Value;

use crate::field::{Field, Kind, number_key};
use crate::tokens::{Gap, Key, Tokens};

#[derive(Clone, Copy)]
pub struct Candidates<'a> {
    pub tokens: &'a Tokens,
    pub field: &'a Field,
}

impl Candidates<'_> {
    /// The index of no value.
    pub fn none(self) -> usize {
        match self.field.kind {
            Kind::Copy(longest) => self.tokens.all.len() * longest,
            Kind::Number | Kind::Date { .. } => self.tokens.readings.len(),
            Kind::Category => 0,
        }
    }

    /// Its tokens, unless the index is unused.
    pub fn place(self, index: usize) -> Option<Range<usize>> {
        let Kind::Copy(longest) = self.field.kind else {
            let reading = self.tokens.readings.get(index)?;
            let fits = match self.field.kind {
                Kind::Date { of, .. } => reading.literal.is_date && reading.literal.forms.len() == of,
                kind => kind == Kind::Number && !reading.literal.is_date,
            };
            return fits.then(|| reading.tokens.clone());
        };
        let (first, last) = (index / longest, index / longest + index % longest);
        (self.tokens.all.get(last)?.text == self.tokens.all[first].text).then_some(first..last + 1)
    }

    /// The indexes of those that begin at these tokens.
    pub fn starting_in(self, tokens: Range<usize>) -> Range<usize> {
        let first_from = |token: usize| match self.field.kind {
            Kind::Copy(longest) => token * longest,
            _ => self.tokens.readings.partition_point(|it| it.tokens.start < token).min(self.none()),
        };
        first_from(tokens.start)..first_from(tokens.end)
    }

    /// Those that have one of these tokens.
    pub fn overlapping(self, tokens: Range<usize>) -> impl Iterator<Item = usize> {
        const LONGEST_READING: usize = 16;
        let reach = if let Kind::Copy(longest) = self.field.kind { longest } else { LONGEST_READING };
        let near = self.starting_in(tokens.start.saturating_sub(reach)..tokens.end);
        near.filter(move |&index| self.place(index).is_some_and(|it| it.end > tokens.start))
    }

    /// See [`Field::key`].
    pub fn key(self, index: usize) -> Option<Key> {
        let place = self.place(index)?;
        Some(match self.field.kind {
            Kind::Number => number_key(self.tokens.readings[index].number()?),
            Kind::Date { form, .. } => Key::of(&self.tokens.readings[index].literal.forms[form]),
            _ => place.fold(Key::EMPTY, |key, token| key.and(self.tokens.word(token))),
        })
    }

    /// See [`Field::loose_key`].
    pub fn loose_key(self, index: usize) -> Option<Key> {
        match self.field.kind {
            Kind::Copy(_) => Some(Key::loose(&self.tokens.spelled(self.place(index)?))),
            _ => self.key(index),
        }
    }

    /// Gives `visit` the index and the key of each, far faster than [`Self::key`] would.
    pub fn each_key(self, mut visit: impl FnMut(usize, Key)) {
        let Kind::Copy(longest) = self.field.kind else {
            return (0..self.none()).for_each(|index| self.key(index).into_iter().for_each(|key| visit(index, key)));
        };
        for first in 0..self.tokens.all.len() {
            let mut key = Key::EMPTY;
            for more in (0..longest).take_while(|&more| more == 0 || self.tokens.gap(first + more) != Gap::Text) {
                key = key.and(self.tokens.word(first + more));
                visit(first * longest + more, key);
            }
        }
    }

    /// The places that have this value, with their indexes. A copy may be too long to have one.
    pub fn find(self, value: &Value) -> Vec<(Range<usize>, Option<usize>)> {
        if let Kind::Copy(_) = self.field.kind {
            return self.indexed(self.tokens.copies(&text(value)));
        }
        let key = self.field.key(value);
        (0..self.none())
            .filter(|&it| key.is_some() && self.key(it) == key)
            .filter_map(|it| Some((self.place(it)?, Some(it))))
            .collect()
    }

    /// The same for a value that a person typed, perhaps in another case or without its punctuation.
    pub fn find_label(self, value: &Value) -> Vec<(Range<usize>, Option<usize>)> {
        match self.find(value) {
            found if found.is_empty() && matches!(self.field.kind, Kind::Copy(_)) => {
                self.indexed(self.tokens.loose_copies(&text(value)))
            }
            found => found,
        }
    }

    /// The tokens that have this value, in any case and punctuation.
    pub fn mentions(self, value: &Value) -> Vec<Range<usize>> {
        match self.field.kind {
            Kind::Copy(_) => self.tokens.loose_copies(&text(value)),
            _ => self.find(value).into_iter().map(|it| it.0).collect(),
        }
    }

    fn indexed(self, runs: Vec<Range<usize>>) -> Vec<(Range<usize>, Option<usize>)> {
        let Kind::Copy(longest) = self.field.kind else { return Vec::new() };
        runs.into_iter()
            .map(|run| (run.clone(), (run.len() <= longest).then(|| run.start * longest + run.len() - 1)))
            .collect()
    }

    /// The ways to write it as JSON, the most usual first.
    pub fn spellings(self, index: usize) -> Vec<String> {
        let quoted = |text: &String| Value::from(text.as_str()).to_string();
        let forms = || &self.tokens.readings[index].literal.forms;
        match self.field.kind {
            Kind::Number => forms().last().cloned().into_iter().chain(forms().iter().map(quoted)).collect(),
            Kind::Date { form, .. } => vec![quoted(&forms()[form])],
            _ => Vec::from_iter(self.place(index).map(|tokens| quoted(&self.tokens.spelled(tokens)))),
        }
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
