//! Narrows a formula to one kind of value: follows references, spells out `oneOf`, and pushes `not` down.
//!
//! What remains is `and` and `or` over statements about that kind. `not` stays only around a statement about a number
//! or a string, or a `contains`. The terms for items and members are left as they are, until their turn comes.

use std::collections::BTreeMap;

use super::Unenforced;
use super::number::Bound;
use super::term::{Enforcement, FALSE, Kind, TRUE, Term, TermArena, TermId};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct View {
    kind: Kind,
    negated: bool,
    /// May admit too much, and reports nothing: for proving that a formula is empty.
    loose: bool,
}

impl TermArena {
    pub fn narrow(&mut self, id: TermId, kind: Kind) -> TermId {
        self.view(id, View { kind, negated: false, loose: false })
    }

    pub fn narrow_loosely(&mut self, id: TermId, kind: Kind) -> TermId {
        self.view(id, View { kind, negated: false, loose: true })
    }

    fn view(&mut self, id: TermId, view: View) -> TermId {
        let term = self.get(id);
        let truth = |holds: bool| if holds != view.negated { TRUE } else { FALSE };
        if term.subject().is_some_and(|subject| subject != view.kind) {
            return truth(true);
        }
        match &*term {
            Term::Is(kind) => truth(*kind == view.kind),
            Term::Not(inner) => self.view(*inner, View { negated: !view.negated, ..view }),
            Term::Ref(index) => self.view(self.definitions[*index], view),
            Term::Unknown(_, keyword) => self.give_up(keyword, view),
            Term::Unique(keyword) if view.negated => self.give_up(keyword, view),
            Term::And(_) | Term::Or(_) | Term::OneOf(..) => {
                if let Some(&known) = self.narrowed.get(&(id, view)) {
                    return known;
                }
                let narrowed = match &*term {
                    Term::OneOf(branches, keyword) => self.view_one_of(branches, keyword, view),
                    Term::And(parts) => self.view_parts(parts, !view.negated, view),
                    _ => self.view_parts(&self.alternatives(id), view.negated, view),
                };
                self.narrowed.insert((id, view), narrowed);
                narrowed
            }
            statement if view.negated => self.opposite(id, statement),
            _ => id,
        }
    }

    fn give_up(&mut self, keyword: &Unenforced, view: View) -> TermId {
        if !view.loose {
            self.unenforced.insert(keyword.clone());
        }
        TRUE
    }

    /// Stops at a part that settles the matter, so that keywords of a type that is ruled out are not reported.
    fn view_parts(&mut self, parts: &[TermId], all: bool, view: View) -> TermId {
        let settled = if all { FALSE } else { TRUE };
        let mut viewed = Vec::with_capacity(parts.len());
        for &part in parts {
            match self.view(part, view) {
                part if part == settled => return settled,
                part => viewed.push(part),
            }
        }
        if all { self.and(viewed) } else { self.or(viewed) }
    }

    /// Each branch, without those of the others that it might overlap.
    fn view_one_of(&mut self, branches: &[TermId], keyword: &Unenforced, view: View) -> TermId {
        if view.loose {
            return if view.negated { TRUE } else { self.view_parts(branches, false, view) };
        }
        let live: Vec<TermId> =
            branches.iter().copied().filter(|&id| self.narrow_loosely(id, view.kind) != FALSE).collect();
        let mut exclusive: Vec<Vec<TermId>> = live.iter().map(|&branch| vec![branch]).collect();
        for (first, second) in self.overlaps(&live, view.kind) {
            if self.enforcement != Enforcement::Everything {
                self.give_up(keyword, view);
                return if view.negated { TRUE } else { self.view_parts(&live, false, view) };
            }
            exclusive[first].push(self.not(live[second]));
            exclusive[second].push(self.not(live[first]));
        }
        let exclusive: Vec<TermId> = exclusive.into_iter().map(|parts| self.and(parts)).collect();
        self.view_parts(&exclusive, view.negated, view)
    }

    /// The pairs of branches that are not proven disjoint; with less enforcement, just the first.
    fn overlaps(&mut self, branches: &[TermId], kind: Kind) -> Vec<(usize, usize)> {
        const MAX_CHEAP_BRANCHES: usize = 100;
        let views: Vec<TermId> = branches.iter().map(|&branch| self.narrow_loosely(branch, kind)).collect();
        if self.are_distinct_constants(&views) {
            return Vec::new();
        }
        let thorough = self.enforcement == Enforcement::Everything;
        let mut pairs = Vec::new();
        for (first, second) in (0..views.len()).flat_map(|second| (0..second).map(move |first| (first, second))) {
            let both = self.and([views[first], views[second]]);
            if (!thorough && second >= MAX_CHEAP_BRANCHES) || !self.is_empty_as(both, kind) {
                pairs.push((first, second));
            }
            if self.is_exhausted() || (!thorough && !pairs.is_empty()) {
                break;
            }
        }
        pairs
    }

    /// A list of labelled constants can be long, so it is not compared pair by pair.
    fn are_distinct_constants(&mut self, views: &[TermId]) -> bool {
        let mut owners = BTreeMap::new();
        views.iter().enumerate().all(|(index, &view)| {
            let values = self.candidates(view);
            values.is_some_and(|values| values.iter().all(|v| *owners.entry(v.to_string()).or_insert(index) == index))
        })
    }

    fn opposite(&mut self, id: TermId, statement: &Term) -> TermId {
        let opposites = match statement {
            Term::Layout(_) | Term::Invites(_) | Term::Grounded(_) => return FALSE,
            Term::MinSize(kind, size) => vec![Term::MaxSize(*kind, size - 1)],
            Term::MaxSize(kind, size) => vec![Term::MinSize(*kind, size.saturating_add(1))],
            Term::Bound(Bound { limit, upper, strict }) => {
                vec![Term::Bound(Bound { limit: limit.clone(), upper: !upper, strict: !strict })]
            }
            Term::Item(index, item) => vec![Term::MinSize(Kind::Array, index + 1), Term::Item(*index, self.not(*item))],
            Term::ItemsFrom(from, item) => vec![Term::Contains { from: *from, item: self.not(*item), count: 1 }],
            Term::Contains { from, item, count: 1 } => vec![Term::ItemsFrom(*from, self.not(*item))],
            Term::Has(name) => vec![Term::Member(name.clone(), FALSE)],
            Term::Member(name, value) => vec![Term::Has(name.clone()), Term::Member(name.clone(), self.not(*value))],
            Term::Every(key, value) => vec![Term::Some(*key, self.not(*value))],
            Term::Some(key, value) => vec![Term::Every(*key, self.not(*value))],
            _ => return self.not(id),
        };
        let opposites: Vec<TermId> = opposites.into_iter().map(|statement| self.make(statement)).collect();
        self.and(opposites)
    }
}
