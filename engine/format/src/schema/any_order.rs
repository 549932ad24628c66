//! The rules for an object whose keys may come in any order.
//!
//! Its formula is split into cases, each of which says outright whether a key is required, optional or forbidden, and
//! how many members there may be. A case is one [`Members`] rule, and the parser follows all cases at once.

use llguidance::HashMap;

use super::build::{Builder, Occupancy};
use super::object::{ObjectPlan, Property, quoted};
use super::require::{Omission, Way};
use super::step::Next;
use super::term::{Kind, Name, TRUE, Term, TermArena, TermId};
use crate::constraint::rules::{GrammarRule, Keys, Members, RuleId};

const MAX_CASES: usize = 64;
/// Of all of an object's cases together, if it has several. The parser holds each of them before every key.
const MAX_FIELDS_IN_CASES: usize = 2_000;

impl TermArena {
    /// Splits the conditions on an object until none is left, or one that cannot be split. `None` if that makes too many.
    fn cases(&mut self, conjuncts: &[TermId], extra_keys: bool) -> Option<Vec<ObjectPlan>> {
        let (mut pending, mut done, mut fields) = (vec![conjuncts.to_vec()], Vec::new(), 0);
        while let Some(mut conjuncts) = pending.pop().filter(|_| !self.is_exhausted()) {
            let whole = self.and(conjuncts.clone());
            if self.is_empty_as(whole, Kind::Object) {
                continue;
            }
            let plan = self.plan(&conjuncts, extra_keys);
            // What the plan has in its table stays, and its formula replaces the rest.
            conjuncts.retain(|&part| self.is_outright(part));
            let mut conditions = self.conjuncts(plan.formula);
            if conditions.iter().any(|&part| self.is_outright(part)) {
                pending.push([conjuncts, conditions].concat());
            } else if let Some(branches) = self.take_branches(&mut conditions, &plan) {
                let case = |branch| [&conjuncts[..], &conditions, &self.conjuncts(branch)].concat();
                pending.extend(branches.into_iter().rev().map(case));
            } else {
                fields += plan.fields().count();
                done.push(plan);
            }
            if done.len() > MAX_CASES || (done.len() > 1 && fields > MAX_FIELDS_IN_CASES) {
                return None;
            }
        }
        Some(done)
    }

    fn is_outright(&self, id: TermId) -> bool {
        matches!(*self.get(id), Term::Layout(_) | Term::Invites(_) | Term::Has(_) | Term::Member(..) | Term::Every(..))
    }

    /// Removes one of `conditions` that can be split, and returns the ways to meet it.
    fn take_branches(&mut self, conditions: &mut Vec<TermId>, plan: &ObjectPlan) -> Option<Vec<TermId>> {
        if let Some(at) = conditions.iter().position(|&part| matches!(*self.get(part), Term::Or(_))) {
            return Some(self.alternatives(conditions.remove(at)));
        }
        let (at, branches) =
            conditions.iter().enumerate().find_map(|(at, &it)| Some((at, self.by_field(it, plan)?)))?;
        conditions.remove(at);
        Some(branches)
    }

    /// For a statement that some member fits: which field it is. `None` if it could be an undeclared member.
    fn by_field(&mut self, statement: TermId, plan: &ObjectPlan) -> Option<Vec<TermId>> {
        let Term::Some(key, value) = *self.get(statement) else { return None };
        let mut branches = Vec::new();
        for field in plan.fields() {
            if !self.may_fit(key, &field.name) {
                continue;
            }
            if field.required && self.implies(field.value, value) {
                return Some(vec![TRUE]);
            }
            let parts =
                [Term::Has(field.name.clone()), Term::Member(field.name.clone(), value)].map(|it| self.make(it));
            branches.push(self.and(parts));
        }
        self.steps(statement, Next::Extra, plan.extras.clone()).iter().all(|step| step.rest != TRUE).then_some(branches)
    }

    /// Whether `fuller` allows every field of `case` as that does, and a declared key that `case` forbids.
    fn extends(&mut self, fuller: &ObjectPlan, case: &ObjectPlan) -> bool {
        let values: HashMap<&Name, TermId> = fuller.fields().map(|field| (&field.name, field.value)).collect();
        let declared = |plan: &ObjectPlan| plan.fields().filter(|field| field.declared).count();
        let mut allows =
            |field: &Property| values.get(&field.name).is_some_and(|&value| self.implies(field.value, value));
        declared(fuller) > declared(case) && case.fields().all(&mut allows)
    }
}

impl Builder<'_> {
    /// The rule for what follows the opening brace. `plan` is that of `conjuncts`.
    pub fn in_any_order(&mut self, conjuncts: &[TermId], plan: ObjectPlan) -> RuleId {
        let keys: Vec<Vec<u8>> = plan.fields().map(|field| self.key_text(&field.name).into()).collect();
        if keys.iter().any(|key| key.len() > Members::MAX_KEY_BYTES) {
            return self.keep_order(plan, "one of them is too long");
        }
        let Some(cases) = self.terms.cases(conjuncts, self.variant.extra_keys) else {
            return self.keep_order(plan, "its conditions make too many cases");
        };
        self.rules.keys = Keys::Limited;
        if !self.rules.unordered_keys.contains(&keys) {
            self.rules.unordered_keys.push(keys);
        }
        let is_size = |&part: &TermId| matches!(*self.terms.get(part), Term::MinSize(..) | Term::MaxSize(..));
        let (plain, others): (Vec<ObjectPlan>, Vec<ObjectPlan>) =
            cases.into_iter().partition(|case| self.terms.conjuncts(case.formula).iter().all(is_size));
        let mut rules: Vec<RuleId> = plain.iter().map(|case| self.members(case)).collect();
        if self.require_all {
            rules = self.preferring_fuller(&plain, &rules);
        }
        for case in others {
            rules.push(self.keep_order(case, "it may need an undeclared key to meet a oneOf, a not or an if"));
        }
        self.rules.choice(rules.into_iter().map(|rule| vec![rule]).collect())
    }

    fn keep_order(&mut self, plan: ObjectPlan, reason: &str) -> RuleId {
        const NAMED_KEYS: usize = 3;
        let mut names: Vec<String> =
            plan.fields().take(NAMED_KEYS).map(|field| format!("{:.40}", quoted(&field.name))).collect();
        names.extend(plan.fields().nth(NAMED_KEYS).map(|_| "…".into()));
        if !plan.ordered.is_empty() {
            let names = names.join(", ");
            self.order_warnings.insert(format!("the object with the keys {names} keeps the schema's order: {reason}"));
        }
        self.in_schema_order(plan)
    }

    fn members(&mut self, case: &ObjectPlan) -> RuleId {
        let rule = self.rules.choice(vec![]);
        let (mut required, mut optional) = (Vec::new(), Vec::new());
        // The parser counts the keys that are written, so it cannot be told of some that will be taken out.
        let may_ask = case.formula == TRUE;
        for field in case.fields() {
            let (key, mut value) = (self.key(&field.name), self.value(field.value));
            if may_ask && self.asks(field) {
                let null = self.null();
                value = self.rules.choice(vec![vec![value], vec![null]]);
                required.push(self.member(vec![key, self.colon, value]));
                continue;
            }
            let member = self.member(vec![key, self.colon, value]);
            if field.required { &mut required } else { &mut optional }.push(member);
            if field.declared && !field.required {
                self.omissions.push(Omission { rule, values: vec![value], way: Way::Optional(member) });
            }
        }
        let additional = case.extras.iter().filter_map(|&step| self.extra(step).map(|it| self.member(it))).collect();
        let (min, max) = self.terms.sizes(&self.terms.conjuncts(case.formula));
        let may_be_empty = required.is_empty() && min == 0;
        let (min, max) = (min.max(1) as usize, max.map_or(usize::MAX, |max| max as usize));
        let (comma, close) = (self.braces.comma, self.braces.close(Occupancy::Begun));
        *self.rules.get_mut(rule) = GrammarRule::Members(Members {
            required,
            optional,
            additional,
            defers_additional: false,
            comma,
            close,
            min,
            max,
        });
        if !may_be_empty {
            return rule;
        }

        let skip = self.braces.close(Occupancy::Empty);
        let either = self.rules.choice(vec![vec![rule], vec![skip]]);
        self.omissions.push(Omission { rule: either, values: vec![], way: Way::Empty { members: rule, skip } });
        either
    }

    /// Cases share their members, so that the parser follows each value once.
    fn member(&mut self, parts: Vec<RuleId>) -> RuleId {
        *self.members.entry(parts).or_insert_with_key(|parts| self.rules.choice(vec![parts.clone()]))
    }

    /// The `rules` of the `cases`, where one that only forbids a declared key is a way to leave that key out.
    fn preferring_fuller(&mut self, cases: &[ObjectPlan], rules: &[RuleId]) -> Vec<RuleId> {
        let wrap = |(case, &skip): (&ObjectPlan, &RuleId)| {
            let fuller = cases.iter().zip(rules).filter(|(other, _)| self.terms.extends(other, case));
            let writes = fuller.map(|(_, &rule)| vec![rule]).collect();
            let rule = self.rules.choice(vec![vec![skip]]);
            self.omissions.push(Omission { rule, values: vec![], way: Way::Skip { skip, writes } });
            rule
        };
        cases.iter().zip(rules).map(wrap).collect()
    }
}
