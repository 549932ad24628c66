//! The rules for an object: declared keys in the schema's order, then any others. `any_order` has the other way.
//!
//! What the schema says outright about each key goes in a table. The rest (unions, negations, dependencies, counts)
//! stays a formula, which each key written or skipped wears down; the automaton's state is what remains of it.

use std::collections::VecDeque;

use llguidance::HashSet;
use serde_json::Value;

use super::build::{Builder, Occupancy, States};
use super::empty::MemberFacts;
use super::require::{Omission, Way};
use super::step::{Next, Transition};
use super::term::{FALSE, Kind, Name, TRUE, Term, TermArena, TermId};
use crate::constraint::rules::{Breadth, Keys, RuleId};
use crate::constraint::tags;
use crate::order::KeyOrder;

/// Unions are split into at most about this many key orders; past it, their keys follow the declared ones.
const MAX_ORDERS: usize = 512;
/// Keys that are mentioned but not declared have no order, if they are this few. Each doubles the states.
const MAX_UNORDERED: usize = 4;

pub(super) struct Property {
    pub name: Name,
    pub value: TermId,
    pub required: bool,
    pub declared: bool,
}

pub(super) struct ObjectPlan {
    pub ordered: Vec<Property>,
    unordered: Vec<Property>,
    /// The kinds of member that are none of the fields.
    pub extras: Vec<Transition>,
    pub formula: TermId,
}

impl ObjectPlan {
    pub fn fields(&self) -> impl Iterator<Item = &Property> {
        self.ordered.iter().chain(&self.unordered)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct State {
    /// How many of the ordered fields are behind us.
    passed: usize,
    /// A bit for each unordered field that has been written.
    written: u8,
    formula: TermId,
    occupancy: Occupancy,
}

impl TermArena {
    pub fn declared_names(&self, conjuncts: &[TermId]) -> Vec<Name> {
        let layout = |&part| if let Term::Layout(names) = &*self.get(part) { names.clone() } else { Vec::new() };
        conjuncts.iter().flat_map(layout).collect()
    }

    /// Splits each union whose branches declare keys of their own, since each branch has its own order for them.
    fn split_by_order(&mut self, formula: TermId) -> Vec<Vec<TermId>> {
        let (mut pending, mut done) = (VecDeque::from(self.alternatives(formula)), Vec::new());
        while let Some(formula) = pending.pop_front().filter(|_| !self.is_exhausted()) {
            let conjuncts = self.conjuncts(formula);
            let declared: HashSet<Name> = self.declared_names(&conjuncts).into_iter().collect();
            let adds_key = |term: &Term| matches!(term, Term::Layout(new) if new.iter().any(|n| !declared.contains(n)));
            let union = conjuncts.iter().position(|&part| {
                matches!(*self.get(part), Term::Or(_)) && self.statements(part).iter().any(|term| adds_key(term))
            });
            let Some(at) = union.filter(|_| done.len() + pending.len() < MAX_ORDERS) else {
                done.push(conjuncts);
                continue;
            };
            for branch in self.alternatives(conjuncts[at]) {
                let case = self.and([&conjuncts[..at], &[branch], &conjuncts[at + 1..]].concat());
                if !self.is_empty_as(case, Kind::Object) {
                    pending.push_back(case);
                }
            }
        }
        done
    }

    /// Without `extra_keys`, an object that declares keys has no others, unless it invites or needs them.
    pub fn plan(&mut self, conjuncts: &[TermId], extra_keys: bool) -> ObjectPlan {
        let facts = self.facts(conjuncts);
        let required: HashSet<&Name> = facts.required.iter().collect();
        let rest = self.and(facts.rest.clone());
        let formula = self.rewrite(rest, &mut |terms, statement| terms.given(&facts, &required, statement));

        let declared = self.declared_names(conjuncts);
        let mentioned = [self.mentioned_names(conjuncts, &facts), self.mentioned_names(&[formula], &facts)].concat();
        let names =
            declared.into_iter().map(|name| (name, true)).chain(mentioned.into_iter().map(|name| (name, false)));
        let mut seen = HashSet::default();
        let field = |(name, declared): (Name, bool)| Property {
            value: self.value_of(&facts, &name),
            required: required.contains(&name),
            name,
            declared,
        };
        let fields: Vec<Property> = names.filter(|(name, _)| seen.insert(name.clone())).map(field).collect();

        let named = self.texts(fields.iter().map(|field| field.name.clone()));
        let welcome = if extra_keys { TRUE } else { self.welcome_keys(conjuncts, formula, &fields) };
        let unnamed = self.not(named);
        let unnamed =
            Some(Transition { key: self.and([unnamed, welcome]), ..Transition::FREE }).filter(|_| welcome != FALSE);
        let every: Vec<TermId> = facts.every.iter().map(|&(key, value)| self.make(Term::Every(key, value))).collect();
        let every = self.and(every);
        let extras = self.steps(every, Next::Extra, Vec::from_iter(unnamed));
        let extras = extras.into_iter().map(|step| Transition { rest: TRUE, ..step }).collect();

        let possible = fields.into_iter().filter(|field| field.value != FALSE || field.required);
        let (mut ordered, mut unordered): (Vec<Property>, Vec<Property>) = possible.partition(|field| field.declared);
        if unordered.len() > MAX_UNORDERED {
            ordered.append(&mut unordered);
        }
        ObjectPlan { ordered, unordered, extras, formula }
    }

    /// The keys that an object may have beside its `fields`. `formula` is what it must still satisfy.
    fn welcome_keys(&mut self, conjuncts: &[TermId], formula: TermId, fields: &[Property]) -> TermId {
        let possible = fields.iter().filter(|field| field.value != FALSE).count() as u64;
        let needs_more =
            |term: &Term| matches!(*term, Term::Some(..)) || matches!(*term, Term::MinSize(_, size) if size > possible);
        if !fields.iter().any(|field| field.declared) || self.statements(formula).iter().any(|term| needs_more(term)) {
            return TRUE;
        }
        let whole = self.and(conjuncts.iter().copied());
        let invited = self
            .statements(whole)
            .into_iter()
            .filter_map(|it| if let Term::Invites(keys) = *it { Some(keys) } else { None });
        self.or(invited)
    }

    /// Keys that statements name, and the keys of a closed list if the object has to count on them.
    fn mentioned_names(&mut self, conjuncts: &[TermId], facts: &MemberFacts) -> Vec<Name> {
        let statements = match conjuncts {
            [formula] => self.statements(*formula),
            _ => conjuncts.iter().map(|&part| self.get(part)).collect(),
        };
        let mut names = Vec::new();
        for statement in statements {
            match &*statement {
                Term::Has(name) | Term::Member(name, _) => names.push(name.clone()),
                Term::MinSize(..) | Term::Some(..) => names.extend(self.listed_names(facts)),
                _ => {}
            }
        }
        names
    }

    fn listed_names(&mut self, facts: &MemberFacts) -> Vec<Name> {
        let closed = facts.every.iter().filter(|(_, value)| *value == FALSE);
        let allowed: Vec<TermId> = closed.map(|&(key, _)| self.not(key)).collect();
        let allowed = self.and(allowed);
        let allowed = self.narrow(allowed, Kind::String);
        self.candidates(allowed).unwrap_or_default().iter().filter_map(Value::as_str).map(Name::from).collect()
    }

    /// The truth of a statement, if the facts settle it.
    fn given(&mut self, facts: &MemberFacts, required: &HashSet<&Name>, statement: &Term) -> Option<TermId> {
        match statement {
            Term::Layout(_) | Term::Invites(_) => Some(TRUE),
            Term::Has(name) if required.contains(name) => Some(TRUE),
            Term::Has(name) => (self.value_of(facts, name) == FALSE).then_some(FALSE),
            Term::Member(name, wanted) => {
                let value = self.value_of(facts, name);
                let both = self.and([value, *wanted]);
                match self.implies(value, *wanted) {
                    true => Some(TRUE),
                    false => (required.contains(name) && self.is_empty(both)).then_some(FALSE),
                }
            }
            _ => None,
        }
    }
}

/// One key order's automaton while it is being built.
struct OrderedObject {
    plan: ObjectPlan,
    states: States<State>,
}

impl Builder<'_> {
    pub fn object(&mut self, formula: TermId) -> RuleId {
        let mut starts = Vec::new();
        for conjuncts in self.terms.split_by_order(formula) {
            let plan = self.terms.plan(&conjuncts, self.variant.extra_keys);
            let mut before = String::new();
            for field in plan.ordered.iter().filter(|field| field.declared) {
                let key = self.key_text(&field.name);
                self.rules.expect_key(before.as_bytes(), key.as_bytes());
                before = key;
            }
            let members = match self.variant.key_order {
                KeyOrder::Any if !plan.ordered.is_empty() => self.in_any_order(&conjuncts, plan),
                _ => self.in_schema_order(plan),
            };
            starts.push(vec![self.braces.open, members]);
        }
        self.rules.choice(starts)
    }

    /// The rule for what follows the opening brace.
    pub fn in_schema_order(&mut self, plan: ObjectPlan) -> RuleId {
        let start = State { passed: 0, written: 0, formula: plan.formula, occupancy: Occupancy::Empty };
        let mut object = OrderedObject { plan, states: States::new() };
        let start = object.states.rule(start, &mut self.rules);
        while self.may_go_on()
            && let Some((state, rule)) = object.states.pending.pop()
        {
            match state.passed < object.plan.ordered.len() {
                true => self.define_ordered(&mut object, state, rule),
                false => self.define_tail(&mut object, state, rule),
            }
        }
        start
    }

    /// The next field is written or left out.
    fn define_ordered(&mut self, OrderedObject { plan, states }: &mut OrderedObject, state: State, rule: RuleId) {
        let field = &plan.ordered[state.passed];
        let onward = State { passed: state.passed + 1, ..state };
        let mut alternatives = self.write(field, onward, states);
        let formula = self.terms.without(state.formula, &field.name);
        let is_nullable = self.terms.narrow(field.value, Kind::Null) != FALSE;
        // A null that the schema allows stays in the answer, where a condition may count it as a key.
        if self.asks(field) && !alternatives.is_empty() && (!is_nullable || state.formula == TRUE) {
            if !is_nullable && formula != FALSE {
                let next = states.rule(State { formula, occupancy: Occupancy::Begun, ..onward }, &mut self.rules);
                let parts = [self.key(&field.name), self.colon, self.null(), next];
                alternatives.push(self.braces.then(state.occupancy, &parts));
            }
        } else if !field.required && formula != FALSE {
            let skip = states.rule(State { formula, ..onward }, &mut self.rules);
            if field.declared {
                let values = alternatives.iter().filter_map(|parts| parts.iter().nth_back(1)).copied().collect();
                self.omissions.push(Omission { rule, values, way: Way::Skip { skip, writes: alternatives.clone() } });
            }
            alternatives.push(vec![skip]);
        }
        self.rules.define(rule, alternatives);
    }

    /// Whether `field` is an optional one that the model must write all the same.
    pub fn asks(&self, field: &Property) -> bool {
        self.variant.asks && !self.require_all && field.declared && !field.required
    }

    /// The ways to write `field` and get to `onward`, which still has the formula and the occupancy from before it.
    fn write(&mut self, field: &Property, onward: State, states: &mut States<State>) -> Vec<Vec<RuleId>> {
        let known = Transition { value: field.value, ..Transition::FREE };
        let steps = self.terms.steps(onward.formula, Next::Named(&field.name), vec![known]);
        let key = self.key(&field.name);
        let alternative = |step: Transition| {
            let next =
                states.rule(State { formula: step.rest, occupancy: Occupancy::Begun, ..onward }, &mut self.rules);
            let value = self.value(step.value);
            self.braces.then(onward.occupancy, &[key, self.colon, value, next])
        };
        steps.into_iter().map(alternative).collect()
    }

    /// Unordered fields and extra members, until the closing brace.
    fn define_tail(&mut self, object: &mut OrderedObject, state: State, rule: RuleId) {
        let delimiters = self.braces;
        let (mut loops, mut exits) = (Vec::new(), Vec::new());
        let (mut owes_field, mut has_field) = (false, false);
        for (index, field) in object.plan.unordered.iter().enumerate() {
            if state.written & 1 << index == 0 {
                let onward = State { written: state.written | 1 << index, ..state };
                exits.extend(self.write(field, onward, &mut object.states));
                (owes_field, has_field) = (owes_field || field.required, true);
            }
        }

        let conjuncts = self.terms.conjuncts(state.formula);
        let is_size = |&part: &TermId| matches!(*self.terms.get(part), Term::MinSize(..) | Term::MaxSize(..));
        if !has_field && conjuncts.iter().all(is_size) {
            let extras = object.plan.extras.clone();
            let members: Vec<_> = extras.into_iter().filter_map(|step| self.extra(step)).collect();
            let sizes = match self.terms.sizes(&conjuncts) {
                (min, _) if members.is_empty() => (min, Some(0)),
                sizes => sizes,
            };
            let member = self.rules.choice(members);
            let alternatives = self.counted(delimiters, state.occupancy, member, sizes);
            return self.rules.define(rule, alternatives);
        }

        for step in self.terms.steps(state.formula, Next::Extra, object.plan.extras.clone()) {
            let Some(member) = self.extra(step) else { continue };
            match object
                .states
                .rule(State { formula: step.rest, occupancy: Occupancy::Begun, ..state }, &mut self.rules)
            {
                next if next == rule => loops.push(delimiters.then(state.occupancy, &member)),
                next => exits.push(delimiters.then(state.occupancy, &[&member[..], &[next]].concat())),
            }
        }
        exits.extend(
            (!owes_field && self.terms.may_end(state.formula)).then(|| vec![delimiters.close(state.occupancy)]),
        );
        self.define_state(rule, loops, exits);
    }

    /// How the object being built spells a key.
    pub fn key_text(&self, name: &str) -> String {
        if self.parameter_values.is_some() { tags::opening(tags::PARAMETER, name) } else { quoted(name) }
    }

    pub fn key(&mut self, name: &Name) -> RuleId {
        if self.parameter_values.is_some() && !tags::can_be_name(name) {
            self.unwritable_key = Some(name.clone());
        }
        self.literal(self.key_text(name))
    }

    /// The key, the colon and the value of a member that is none of the fields.
    pub fn extra(&mut self, step: Transition) -> Option<Vec<RuleId>> {
        let key = self.extra_keys.get(&step.key).copied().unwrap_or_else(|| {
            let formula = self.terms.narrow(step.key, Kind::String);
            let lexeme = match self.parameter_values {
                Some(_) => self.parameter_key(formula)?,
                None => self.terms.key_lexeme(formula)?,
            };
            let keys = if lexeme.breadth == Breadth::Open { Keys::Free } else { Keys::Limited };
            self.rules.keys = self.rules.keys.max(keys);
            self.lexeme(Some(lexeme))
        });
        self.extra_keys.insert(step.key, key);
        Some(vec![key?, self.colon, self.value(step.value)])
    }
}

pub(super) fn quoted(name: &str) -> String {
    Value::from(name).to_string()
}
