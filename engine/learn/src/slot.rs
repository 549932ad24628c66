//! The decisions in one answer: for each value, the model's own against the ranker's best.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use qwen_run_format::pointer::parent;
use serde_json::Value;

use crate::candidates::Candidates;
use crate::field::{Kind, Place, places};
use crate::tokens::Key;

/// The most values that are weighed against the model's.
const RIVALS: usize = 4;
/// They are made up of so many candidates at most.
const BEST: usize = 48;
/// The most items that may be added to a list.
const ADDITIONS: usize = 16;
/// A less likely item is not considered for that.
const LEAST_ADDITION: f32 = 0.03;

pub struct Choice {
    /// `None` for no value.
    pub key: Option<Key>,
    /// A list has each of these once.
    pub loose_key: Option<Key>,
    /// Its best candidate.
    pub candidate: Option<usize>,
    /// Among the slot's candidates, by the ranker.
    pub probability: f32,
    /// Whether it shares a token with the model's value.
    pub overlaps: bool,
}

pub struct Slot {
    /// Of the value, or for an addition of its list.
    pub pointer: String,
    /// Whether it is about an item that the model did not write.
    pub is_addition: bool,
    /// The model's, if it gave one.
    pub confidence: Option<f32>,
    /// The first is the model's.
    pub choices: Vec<Choice>,
}

impl Slot {
    /// Whether a choice would repeat another of the items that have these loose keys.
    pub fn repeats(&self, choice: &Choice, listed: &HashSet<Key>) -> bool {
        choice.loose_key != self.choices[0].loose_key && choice.loose_key.is_some_and(|it| listed.contains(&it))
    }
}

/// The model's answer to a record.
pub struct Given<'a> {
    pub value: Value,
    pub confidence: &'a BTreeMap<String, f32>,
    /// The tokens of its grounded values, by pointer.
    pub places: BTreeMap<String, Range<usize>>,
}

/// One field of one record.
#[derive(Clone, Copy)]
pub struct Scored<'a> {
    pub candidates: Candidates<'a>,
    pub scores: &'a [f32],
}

impl Scored<'_> {
    pub fn slots(self, given: &Given) -> Vec<Slot> {
        let (field, everywhere) = (self.candidates.field, 0..self.candidates.none());
        let (mut slots, mut taken) = (Vec::new(), Vec::new());
        for (pointer, value) in places(&field.steps, &given.value) {
            let value = value.filter(|it| !it.is_null());
            // A union may have a list or an object where the labels have a plain value.
            if value.is_some_and(|it| it.is_array() || it.is_object()) {
                continue;
            }
            let own = value.map(|it| self.candidates.find(it)).unwrap_or_default();
            let runs: Vec<_> =
                own.iter().map(|(run, _)| run.clone()).chain(given.places.get(&pointer).cloned()).collect();
            let mut window: Vec<usize> = match field.place() {
                Place::Single => everywhere.clone().collect(),
                Place::Item => runs.iter().flat_map(|run| self.candidates.overlapping(run.clone())).collect(),
                Place::Cell => self.candidates.starting_in(self.row(&pointer, given)).collect(),
            };
            window.sort_unstable();
            window.dedup();
            let mine: Vec<_> = own.iter().filter_map(|it| it.1).filter(|it| window.binary_search(it).is_ok()).collect();
            let choices = self.choices(window, value, &mine, &runs);
            slots.push(Slot {
                confidence: given.confidence.get(&pointer).copied(),
                pointer,
                is_addition: false,
                choices,
            });
            if field.place() == Place::Item {
                taken.extend(runs.into_iter().chain(value.into_iter().flat_map(|it| self.candidates.mentions(it))));
            }
        }
        if field.place() == Place::Item && field.kind != Kind::Category {
            let lists = places(&field.steps[..field.steps.len() - 1], &given.value);
            let list = lists.into_iter().find(|(_, list)| list.is_some_and(Value::is_array));
            slots.extend(list.into_iter().flat_map(|(pointer, _)| self.additions(&pointer, &taken)));
        }
        slots
    }

    /// The tokens in which the cells of a row may begin: those of its lines, short of any other row's values.
    fn row(self, cell: &str, given: &Given) -> Range<usize> {
        let is_item = |at: &&str| parent(at).and_then(|it| given.value.pointer(it)).is_some_and(Value::is_array);
        let Some(row) = std::iter::successors(Some(cell), |at| parent(at)).find(is_item) else { return 0..0 };
        let within =
            |outer: &str| given.places.range(outer.to_owned()..format!("{outer}0")).map(|(at, run)| (at, run.clone()));
        let is_own = |at: &String| at.strip_prefix(row).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        let own = within(row).filter(|(at, _)| is_own(at)).map(|it| it.1);
        let Some(extent) = own.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) else { return 0..0 };
        let (tokens, others) =
            (self.candidates.tokens, within(parent(row).unwrap_or("")).filter(|(at, _)| !is_own(at)));
        let lines = tokens.of_lines(tokens.all[extent.start].line..tokens.all[extent.end - 1].line + 1);
        others.fold(lines, |all, (_, other)| match other {
            _ if other.end <= extent.start => all.start.max(other.end)..all.end,
            _ if other.start >= extent.end => all.start..all.end.min(other.start),
            _ => all,
        })
    }

    /// The likeliest values among `window` and no value, each with its probability there. `mine` are the candidates of
    /// the model's `value`, which stands at `runs`.
    pub fn choices(
        self,
        mut window: Vec<usize>,
        value: Option<&Value>,
        mine: &[usize],
        runs: &[Range<usize>],
    ) -> Vec<Choice> {
        let (none, field) = (self.candidates.none(), self.candidates.field);
        let (key, loose_key) = (value.and_then(|it| field.key(it)), value.and_then(|it| field.loose_key(it)));
        let own = |probability| Choice { key, loose_key, candidate: None, probability, overlaps: false };
        window.push(none);
        let top = window.iter().map(|&it| self.scores[it]).fold(f32::MIN, f32::max);
        let total: f32 = window.iter().map(|&it| (self.scores[it] - top).exp()).sum();
        let probability = |index: usize| (self.scores[index] - top).exp() / total;
        let own = match field.kind {
            Kind::Category => return vec![own(1.0)],
            _ if key.is_none() => own(probability(none)),
            _ => own(mine.iter().map(|&it| probability(it)).sum()),
        };
        let mut rivals = Vec::<Choice>::new();
        for index in self.best(window, BEST) {
            let (other, place) = (self.candidates.key(index), self.candidates.place(index));
            let overlaps = place.is_some_and(|it| runs.iter().any(|run| run.start < it.end && it.start < run.end));
            match rivals.iter_mut().find(|it| it.key == other) {
                _ if other == key => {}
                Some(rival) => rival.probability += probability(index),
                None => rivals.push(Choice {
                    key: other,
                    loose_key: self.candidates.loose_key(index),
                    candidate: other.map(|_| index),
                    probability: probability(index),
                    overlaps,
                }),
            }
        }
        rivals.sort_by(|a, b| b.probability.total_cmp(&a.probability));
        [own].into_iter().chain(rivals.into_iter().take(RIVALS)).collect()
    }

    /// From the best.
    fn best(self, mut all: Vec<usize>, most: usize) -> Vec<usize> {
        let order = |a: &usize, b: &usize| self.scores[*b].total_cmp(&self.scores[*a]).then(a.cmp(b));
        all.retain(|&it| self.scores[it].is_finite());
        if all.len() > most {
            all.select_nth_unstable_by(most, order);
            all.truncate(most);
        }
        all.sort_unstable_by(order);
        all
    }

    /// Items that stand apart from the model's, which are at `taken`, and from each other.
    fn additions(self, list: &str, taken: &[Range<usize>]) -> Vec<Slot> {
        let (none, mut slots) = (self.candidates.none(), Vec::new());
        let mut used: HashSet<usize> = taken.iter().cloned().flatten().collect();
        for index in self.best((0..none).collect(), BEST * ADDITIONS) {
            let probability = 1.0 / (1.0 + (self.scores[none] - self.scores[index]).exp());
            if probability < LEAST_ADDITION || slots.len() == ADDITIONS {
                break;
            }
            let Some(run) = self.candidates.place(index).filter(|run| !run.clone().any(|it| used.contains(&it))) else {
                continue;
            };
            let value = self.candidates.spellings(index).first().and_then(|json| serde_json::from_str(json).ok());
            used.extend(self.candidates.mentions(&value.unwrap_or_default()).into_iter().flatten().chain(run.clone()));
            let choices = self.choices(self.candidates.overlapping(run).collect(), None, &[], &[]);
            slots.push(Slot { pointer: list.into(), is_addition: true, confidence: None, choices });
        }
        slots
    }
}
