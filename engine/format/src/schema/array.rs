//! The rules for an array: an automaton whose states are what the remaining items must satisfy.

use super::build::{Builder, Occupancy, States};
use super::step::{Next, Transition};
use super::term::{Kind, Term, TermId};
use crate::constraint::rules::{Distinct, GrammarRule, Lexeme, LexemeRole, RuleId};

impl Builder<'_> {
    pub fn array(&mut self, formula: TermId) -> RuleId {
        let delimiters = self.brackets;
        let mut states = States::new();
        let starts = self.terms.alternatives(formula).into_iter();
        let starts = starts
            .map(|start| vec![delimiters.open, states.rule((start, Occupancy::Empty), &mut self.rules)])
            .collect();
        while self.may_go_on()
            && let Some(((formula, occupancy), rule)) = states.pending.pop()
        {
            if let Some(alternatives) = self.uniform(formula, occupancy) {
                self.rules.define(rule, alternatives);
                continue;
            }
            let mut exits = Vec::from_iter(self.terms.may_end(formula).then(|| vec![delimiters.close(occupancy)]));
            let mut loops = Vec::new();
            for Transition { value, rest, .. } in self.terms.steps(formula, Next::Item, vec![Transition::FREE]) {
                let item = self.value(value);
                match states.rule((rest, Occupancy::Begun), &mut self.rules) {
                    next if next == rule => loops.push(delimiters.then(occupancy, &[item])),
                    next => exits.push(delimiters.then(occupancy, &[item, next])),
                }
            }
            self.define_state(rule, loops, exits);
        }
        self.rules.choice(starts)
    }

    /// The alternatives for the rest of an array whose items all have the same schema.
    fn uniform(&mut self, formula: TermId, occupancy: Occupancy) -> Option<Vec<Vec<RuleId>>> {
        let conjuncts = self.terms.conjuncts(formula);
        let (mut items, mut unique) = (Vec::new(), Vec::new());
        for &part in &conjuncts {
            match &*self.terms.get(part) {
                Term::ItemsFrom(0, item) => items.push(*item),
                Term::Unique(keyword) => unique.push(keyword.clone()),
                Term::MinSize(..) | Term::MaxSize(..) => {}
                _ => return None,
            }
        }
        let (item, (min, max)) = (self.terms.and(items), self.terms.sizes(&conjuncts));
        if !unique.is_empty() && max.is_none_or(|max| max > 1) {
            match self.spellings(item) {
                Some(spellings) => return Some(self.distinct(spellings, occupancy, min, max)),
                None => self.terms.unenforced.extend(unique),
            }
        }
        let item = self.value(item);
        Some(self.counted(self.brackets, occupancy, item, (min, max)))
    }

    fn distinct(
        &mut self,
        spellings: Vec<String>,
        occupancy: Occupancy,
        min: u64,
        max: Option<u64>,
    ) -> Vec<Vec<RuleId>> {
        let delimiters = self.brackets;
        let max = max.unwrap_or(u64::MAX).min(spellings.len() as u64);
        let mut alternatives = Vec::from_iter((min == 0).then(|| vec![delimiters.close(occupancy)]));
        if min.max(1) <= max {
            let listed = |text| {
                self.rules.add(GrammarRule::Lexeme(Lexeme { role: LexemeRole::Listed, ..Lexeme::literal(text) }))
            };
            let items = spellings.into_iter().map(listed).collect();
            let list = Distinct { items, separator: delimiters.comma, min: min.max(1) as u8, max: max as u8 };
            let list = self.rules.add(GrammarRule::Distinct(list));
            alternatives.push(delimiters.then(occupancy, &[list, delimiters.close(Occupancy::Begun)]));
        }
        alternatives
    }

    /// One spelling for each value that fits `item`, if they are scalars, few enough, and not grounded.
    fn spellings(&mut self, item: TermId) -> Option<Vec<String>> {
        let mut spellings = Vec::new();
        for kind in Kind::ALL {
            let formula = self.terms.narrow(item, kind);
            for (formula, grounded) in self.terms.by_grounding(formula, kind, self.grounded) {
                match kind {
                    Kind::Null => spellings.push("null".into()),
                    Kind::False => spellings.push("false".into()),
                    Kind::True => spellings.push("true".into()),
                    _ if grounded => return None,
                    Kind::Number => spellings.extend(super::number::spellings(self.terms, formula)?),
                    Kind::String => spellings.extend(self.terms.string_spellings(formula)?),
                    Kind::Array | Kind::Object => return None,
                }
            }
        }
        spellings.sort();
        spellings.dedup();
        (spellings.len() <= Distinct::MAX_ITEMS).then_some(spellings)
    }
}
