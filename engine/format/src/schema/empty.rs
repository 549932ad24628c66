//! Proves that no value fits a formula. `true` is certain; `false` may only mean that no proof was found.
//!
//! This shows `oneOf` branches to be disjoint, and keeps the automata for objects and arrays small.

use llguidance::HashMap;
use serde_json::Value;

use super::number;
use super::term::{FALSE, Kind, Name, TRUE, Term, TermArena, TermId};

/// How far down required members and items we look for a contradiction.
const DEPTH: u8 = 4;

/// What the statements at the top of a conjunction say about an object's members.
#[derive(Default)]
pub(super) struct MemberFacts {
    pub required: Vec<Name>,
    values: HashMap<Name, Vec<TermId>>,
    /// As (key, value).
    pub every: Vec<(TermId, TermId)>,
    /// The conjuncts that are none of the above.
    pub rest: Vec<TermId>,
}

impl TermArena {
    pub fn is_empty(&mut self, id: TermId) -> bool {
        self.is_empty_within(id, DEPTH)
    }

    /// Whether every value that fits `narrower` is proven to fit `wider`.
    pub fn implies(&mut self, narrower: TermId, wider: TermId) -> bool {
        let outside = self.not(wider);
        let both = self.and([narrower, outside]);
        self.is_empty(both)
    }

    /// For a formula already narrowed to `kind`.
    pub fn is_empty_as(&mut self, id: TermId, kind: Kind) -> bool {
        self.prove_empty(id, kind, DEPTH)
    }

    fn is_empty_within(&mut self, id: TermId, depth: u8) -> bool {
        Kind::ALL.into_iter().all(|kind| {
            let narrowed = self.narrow_loosely(id, kind);
            self.prove_empty(narrowed, kind, depth)
        })
    }

    fn prove_empty(&mut self, id: TermId, kind: Kind, depth: u8) -> bool {
        if id == FALSE || id == TRUE || depth == 0 || self.is_exhausted() {
            return id == FALSE;
        }
        if let Some(&known) = self.known_empty.get(&(id, kind, depth)) {
            return known;
        }
        let empty = match &*self.get(id) {
            Term::Or(parts) => parts.iter().all(|&part| self.prove_empty(part, kind, depth)),
            _ if kind == Kind::String => self.has_no_string(id),
            _ => self.prove_conjunction_empty(id, kind, depth),
        };
        self.known_empty.insert((id, kind, depth), empty);
        empty
    }

    fn prove_conjunction_empty(&mut self, id: TermId, kind: Kind, depth: u8) -> bool {
        let (unions, direct): (Vec<TermId>, Vec<TermId>) =
            self.conjuncts(id).into_iter().partition(|&part| matches!(*self.get(part), Term::Or(_)));
        self.spend(direct.len());
        let (min, max) = self.sizes(&direct);
        let contradicts = match kind {
            _ if max.is_some_and(|max| max < min) => true,
            Kind::Number => number::contradict(self, id, &direct),
            Kind::Array => self.has_empty_item(&direct, min, depth),
            _ => self.has_empty_member(&direct, depth),
        };
        // One union at a time, so that the work grows with their sum and not their product.
        contradicts
            || unions.into_iter().any(|union| {
                self.alternatives(union).into_iter().all(|alternative| {
                    let case = self.and(direct.iter().copied().chain([alternative]));
                    self.prove_empty(case, kind, depth - 1)
                })
            })
    }

    fn has_empty_item(&mut self, conjuncts: &[TermId], min: u64, depth: u8) -> bool {
        const ITEMS_TRIED: u64 = 3;
        (0..min.min(ITEMS_TRIED)).any(|index| {
            let about_item = conjuncts.iter().filter_map(|&part| match *self.get(part) {
                Term::Item(at, item) if at == index => Some(item),
                Term::ItemsFrom(from, item) if from <= index => Some(item),
                _ => None,
            });
            let item = self.and(about_item.collect::<Vec<_>>());
            self.is_empty_within(item, depth - 1)
        })
    }

    fn has_empty_member(&mut self, conjuncts: &[TermId], depth: u8) -> bool {
        let facts = self.facts(conjuncts);
        let values: Vec<TermId> = facts.required.iter().map(|name| self.value_of(&facts, name)).collect();
        // A discriminator shows at once, so look there before descending anywhere.
        [1.min(depth - 1), depth - 1].into_iter().any(|depth| values.iter().any(|&id| self.is_empty_within(id, depth)))
    }

    pub fn facts(&self, conjuncts: &[TermId]) -> MemberFacts {
        let mut facts = MemberFacts::default();
        for &part in conjuncts {
            match &*self.get(part) {
                Term::Has(name) => facts.required.push(name.clone()),
                Term::Member(name, value) => facts.values.entry(name.clone()).or_default().push(*value),
                Term::Every(key, value) => facts.every.push((*key, *value)),
                _ => facts.rest.push(part),
            }
        }
        facts
    }

    /// What the facts demand of the value of `name`.
    pub fn value_of(&mut self, facts: &MemberFacts, name: &str) -> TermId {
        let mut values = facts.values.get(name).cloned().unwrap_or_default();
        values.extend(facts.every.iter().filter(|(key, _)| !self.may_miss(*key, name)).map(|(_, value)| value));
        self.and(values)
    }

    /// Whether `name` is let through as one that does not fit `key`.
    pub fn may_miss(&mut self, key: TermId, name: &str) -> bool {
        let other = self.not(key);
        self.may_fit(other, name)
    }

    pub fn may_fit(&mut self, key: TermId, name: &str) -> bool {
        let key = self.narrow(key, Kind::String);
        self.text_fits(key, name)
    }

    /// A finite list that includes every string or number that fits a narrowed formula, if the formula gives one.
    pub fn candidates(&mut self, id: TermId) -> Option<Vec<Value>> {
        self.spend(1);
        match &*self.get(id) {
            _ if self.is_exhausted() => None,
            Term::Texts(texts) => {
                self.spend(texts.len());
                Some(texts.iter().map(|text| Value::from(&**text)).collect())
            }
            Term::Equals(number) => Some(vec![number.clone().into()]),
            Term::And(parts) => parts.iter().find_map(|&part| self.candidates(part)),
            Term::Or(parts) => {
                Some(parts.iter().map(|&part| self.candidates(part)).collect::<Option<Vec<_>>>()?.concat())
            }
            _ => None,
        }
    }
}
