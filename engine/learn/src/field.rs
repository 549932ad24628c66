//! The fields of the labels' answers, and what sort of value each is.

use std::collections::{HashMap, HashSet};

use qwen_run_format::pointer::child;
use serde_json::Value;

use crate::tokens::{Key, Tokens};

/// A copy may have this many tokens, or a few more than the longest label.
const COPY_TOKENS: std::ops::RangeInclusive<usize> = 10..=64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Member(String),
    EachItem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    /// A run of at most so many tokens.
    Copy(usize),
    Number,
    /// A date or a time, in this one of so many forms.
    Date {
        form: usize,
        of: usize,
    },
    /// One of a few values that are not taken from the text.
    Category,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Single,
    /// It is an item of a list.
    Item,
    /// It is inside one.
    Cell,
}

pub struct Field {
    pub steps: Vec<Step>,
    pub kind: Kind,
}

impl Field {
    /// Its JSON pointer, with `*` for any item.
    pub fn name(&self) -> String {
        self.steps.iter().fold(String::new(), |at, step| match step {
            Step::Member(key) => child(&at, key),
            Step::EachItem => at + "/*",
        })
    }

    pub fn place(&self) -> Place {
        match self.steps.split_last() {
            Some((Step::EachItem, outer)) if !outer.contains(&Step::EachItem) => Place::Item,
            _ if self.steps.contains(&Step::EachItem) => Place::Cell,
            _ => Place::Single,
        }
    }

    /// The same for values that mean the same. Null has none.
    pub fn key(&self, value: &Value) -> Option<Key> {
        let number =
            value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|_| self.kind == Kind::Number);
        match value {
            _ if let Some(number) = number => Some(number_key(number)),
            Value::Null => None,
            Value::String(text) => Some(Key::of(text)),
            other => Some(Key::of(&other.to_string())),
        }
    }

    /// The same also for copies that differ in letter case or punctuation.
    pub fn loose_key(&self, value: &Value) -> Option<Key> {
        match (self.kind, value) {
            (Kind::Copy(_), Value::String(text)) => Some(Key::loose(text)),
            _ => self.key(value),
        }
    }
}

pub fn number_key(number: f64) -> Key {
    Key::EMPTY.with((number + 0.0).to_bits())
}

/// Each pointer in `answer` that `steps` lead to, with its value unless the last member is left out.
pub fn places<'a>(steps: &[Step], answer: &'a Value) -> Vec<(String, Option<&'a Value>)> {
    steps.iter().fold(vec![(String::new(), Some(answer))], |outer, step| {
        let inner = |(at, value): (String, Option<&'a Value>)| match (step, value) {
            (Step::Member(key), Some(Value::Object(members))) => vec![(child(&at, key), members.get(key))],
            (Step::EachItem, Some(Value::Array(items))) => {
                items.iter().zip(0..).map(|(item, index)| (format!("{at}/{index}"), Some(item))).collect()
            }
            _ => Vec::new(),
        };
        outer.into_iter().flat_map(inner).collect()
    })
}

/// A label's answer, its tokens, and the pointers of its grounded values with whether each has a pattern.
pub struct Sample<'a> {
    pub answer: &'a Value,
    pub tokens: &'a Tokens,
    pub grounded: HashMap<String, bool>,
}

/// The fields that can be learned, in the order in which they first occur. Free text, such as a summary, cannot.
pub fn fields(samples: &[Sample]) -> Vec<Field> {
    let (mut order, mut values) = (Vec::new(), HashMap::<Vec<Step>, Vec<(&Value, Kind)>>::new());
    for sample in samples {
        each_scalar(sample.answer, &mut Vec::new(), "", &mut |steps, at, value| {
            let all = values.entry(steps.to_vec()).or_default();
            order.extend(all.is_empty().then(|| steps.to_vec()));
            all.push((value, sample.kind(at, value)));
        });
    }
    order.into_iter().filter_map(|steps| Some(Field { kind: commonest(&values[&steps])?, steps })).collect()
}

fn each_scalar<'a>(
    value: &'a Value,
    steps: &mut Vec<Step>,
    at: &str,
    visit: &mut impl FnMut(&[Step], &str, &'a Value),
) {
    let members: Vec<_> = match value {
        Value::Null => return,
        Value::Array(items) => {
            items.iter().zip(0..).map(|(it, index)| (Step::EachItem, format!("{at}/{index}"), it)).collect()
        }
        Value::Object(members) => {
            members.iter().map(|(key, it)| (Step::Member(key.clone()), child(at, key), it)).collect()
        }
        _ => return visit(steps, at, value),
    };
    for (step, at, member) in members {
        steps.push(step);
        each_scalar(member, steps, &at, visit);
        steps.pop();
    }
}

impl Sample<'_> {
    fn kind(&self, at: &str, value: &Value) -> Kind {
        let (Some(&is_patterned), Some(text)) = (self.grounded.get(at), value.as_str()) else {
            return if self.grounded.contains_key(at) { Kind::Number } else { Kind::Category };
        };
        let literals = self.tokens.readings.iter().map(|it| &it.literal).filter(|_| is_patterned);
        let read = literals.filter_map(|it| Some((it, it.forms.iter().position(|form| form == text)?)));
        match read.max_by_key(|(literal, _)| literal.is_date) {
            Some((literal, form)) if literal.is_date => Kind::Date { form, of: literal.forms.len() },
            Some(_) => Kind::Number,
            None => Kind::Copy(
                self.tokens.copies(text).iter().chain(&self.tokens.loose_copies(text)).next().map_or(0, |it| it.len()),
            ),
        }
    }
}

fn commonest(values: &[(&Value, Kind)]) -> Option<Kind> {
    let mut votes = HashMap::<Kind, usize>::new();
    // A value that its text lacks says nothing of its kind.
    for (_, kind) in values {
        *votes.entry(if matches!(kind, Kind::Copy(_)) { Kind::Copy(0) } else { *kind }).or_default() +=
            usize::from(*kind != Kind::Copy(0));
    }
    match votes.into_iter().max_by_key(|&(kind, count)| (count, std::cmp::Reverse(kind)))?.0 {
        Kind::Copy(_) => {
            let longest =
                values.iter().map(|(_, kind)| if let Kind::Copy(tokens) = kind { *tokens } else { 0 }).max()?;
            Some(Kind::Copy((longest + 3).clamp(*COPY_TOKENS.start(), *COPY_TOKENS.end())))
        }
        Kind::Category => {
            let distinct: HashSet<_> = values.iter().map(|(value, _)| value).collect();
            (distinct.len() <= values.len().div_ceil(2).max(2)).then_some(Kind::Category)
        }
        kind => Some(kind),
    }
}
