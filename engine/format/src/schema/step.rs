//! Steps through an object or an array: given a formula and its next member or item, what must that one fit, and what
//! is then left for the rest? The formulas that remain are the states of the automata in `object` and `array`.
//!
//! Formulas here are narrowed, so they have no `not` above a statement, and taking any one alternative is safe.

use super::term::{FALSE, Kind, Name, TRUE, Term, TermArena, TermId};

/// Past this many ways to take one step, the schema is too much work.
const MAX_STEPS: usize = 2_000;

#[derive(Clone, Copy)]
pub(super) enum Next<'a> {
    Item,
    Named(&'a Name),
    /// A member whose key no statement names.
    Extra,
}

#[derive(Clone, Copy)]
pub(super) struct Transition {
    /// What an extra member's key must fit.
    pub key: TermId,
    pub value: TermId,
    pub rest: TermId,
}

impl Transition {
    pub const FREE: Self = Self { key: TRUE, value: TRUE, rest: TRUE };
}

impl TermArena {
    /// The ways to take one step in `formula`, each within one of the `known` steps.
    pub fn steps(&mut self, formula: TermId, next: Next, known: Vec<Transition>) -> Vec<Transition> {
        self.spend(known.len());
        if known.is_empty() || self.is_exhausted() {
            return Vec::new();
        }
        let steps = match &*self.get(formula) {
            Term::And(parts) => return parts.iter().fold(known, |known, &part| self.steps(part, next, known)),
            Term::Or(parts) => {
                let free: Vec<Transition> = known.iter().map(|&step| Transition { rest: TRUE, ..step }).collect();
                let mut steps = Vec::new();
                for (step, free) in known.into_iter().zip(free) {
                    let ways = parts.iter().flat_map(|&part| self.steps(part, next, vec![free])).collect();
                    let ways = self.without_needless(ways);
                    steps.extend(
                        ways.into_iter().map(|way| Transition { rest: self.and([step.rest, way.rest]), ..way }),
                    );
                }
                steps
            }
            statement => {
                let ways = self.ways(formula, statement, next);
                let pairs = known.iter().flat_map(|step| ways.iter().map(move |way| (*step, *way)));
                pairs.filter_map(|(step, way)| self.both(step, way)).collect()
            }
        };
        self.merged(steps)
    }

    fn both(&mut self, step: Transition, way: Transition) -> Option<Transition> {
        let [key, value, rest] =
            [[step.key, way.key], [step.value, way.value], [step.rest, way.rest]].map(|pair| self.and(pair));
        let no_key = key != step.key && {
            let key = self.narrow_loosely(key, Kind::String);
            self.is_empty_as(key, Kind::String)
        };
        (rest != FALSE && !no_key && (value == step.value || !self.is_empty(value))).then_some(Transition {
            key,
            value,
            rest,
        })
    }

    /// Steps that ask the same of the member become one.
    fn merged(&mut self, mut steps: Vec<Transition>) -> Vec<Transition> {
        if steps.len() > MAX_STEPS {
            self.spend(usize::MAX);
        }
        steps.sort_by_key(|step| (step.key, step.value));
        let groups = steps.chunk_by(|a, b| (a.key, a.value) == (b.key, b.value));
        groups.map(|group| Transition { rest: self.or(group.iter().map(|step| step.rest)), ..group[0] }).collect()
    }

    /// Drops a step if all that it allows is also allowed by one that leaves nothing to do.
    fn without_needless(&mut self, steps: Vec<Transition>) -> Vec<Transition> {
        let (mut kept, open): (Vec<Transition>, Vec<Transition>) =
            self.merged(steps).into_iter().partition(|s| s.rest == TRUE);
        let settling = kept.clone();
        kept.extend(open.into_iter().filter(|step| {
            !settling.iter().any(|settled| settled.key == step.key && self.implies(step.value, settled.value))
        }));
        kept
    }

    /// The ways to take a step in one statement, which has the id `same`.
    fn ways(&mut self, same: TermId, statement: &Term, next: Next) -> Vec<Transition> {
        let way = |value, rest| Transition { key: TRUE, value, rest };
        match (statement, next) {
            (Term::MinSize(kind, size), _) => vec![way(TRUE, self.make(Term::MinSize(*kind, size - 1)))],
            (Term::MaxSize(_, 0), _) => vec![],
            (Term::MaxSize(kind, size), _) => vec![way(TRUE, self.make(Term::MaxSize(*kind, size - 1)))],

            (Term::Item(0, item), _) => vec![way(*item, TRUE)],
            (Term::Item(index, item), _) => vec![way(TRUE, self.make(Term::Item(index - 1, *item)))],
            (Term::ItemsFrom(0, item), _) => vec![way(*item, same)],
            (Term::ItemsFrom(from, item), _) => vec![way(TRUE, self.make(Term::ItemsFrom(from - 1, *item)))],
            (&Term::Contains { from: 0, item, count }, _) => {
                vec![way(TRUE, same), way(item, self.make(Term::Contains { from: 0, item, count: count - 1 }))]
            }
            (&Term::Contains { from, item, count }, _) => {
                vec![way(TRUE, self.make(Term::Contains { from: from - 1, item, count }))]
            }
            // Fewer than so many items fit: this one does not, or it counts as one of them.
            (Term::Not(contains), _) => match *self.get(*contains) {
                Term::Contains { from, item, count } => {
                    let left =
                        Term::Contains { from: from.saturating_sub(1), item, count: count - u64::from(from == 0) };
                    let left = self.make(left);
                    let counted = way(TRUE, self.not(left));
                    if from == 0 { vec![counted, way(self.not(item), same)] } else { vec![counted] }
                }
                _ => vec![],
            },
            (Term::Unique(keyword), _) => {
                self.unenforced.insert(keyword.clone());
                vec![Transition::FREE]
            }

            (Term::Has(name), Next::Named(next)) if name == next => vec![Transition::FREE],
            (Term::Member(name, value), Next::Named(next)) if name == next => vec![way(*value, TRUE)],
            (Term::Every(key, value), Next::Named(next)) if !self.may_miss(*key, next) => vec![way(*value, same)],
            (Term::Some(key, value), Next::Named(next)) if self.may_fit(*key, next) => {
                vec![way(TRUE, same), way(*value, TRUE)]
            }
            (&Term::Every(key, value), Next::Extra) => {
                vec![Transition { key, value, rest: same }, Transition { key: self.not(key), value: TRUE, rest: same }]
            }
            (&Term::Some(key, value), Next::Extra) => vec![way(TRUE, same), Transition { key, value, rest: TRUE }],
            _ => vec![way(TRUE, same)],
        }
    }

    /// What is left of `formula` once it is known that the object has no `name`.
    pub fn without(&mut self, formula: TermId, name: &Name) -> TermId {
        self.rewrite(formula, &mut |_, statement| match statement {
            Term::Has(key) if key == name => Some(FALSE),
            Term::Member(key, _) if key == name => Some(TRUE),
            _ => None,
        })
    }

    /// Whether the object or array may end here.
    pub fn may_end(&mut self, formula: TermId) -> bool {
        let owed =
            |term: &Term| matches!(term, Term::MinSize(..) | Term::Contains { .. } | Term::Has(_) | Term::Some(..));
        self.rewrite(formula, &mut |_, statement| Some(if owed(statement) { FALSE } else { TRUE })) == TRUE
    }
}
