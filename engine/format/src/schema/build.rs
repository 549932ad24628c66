//! Turns formulas into grammar rules, one value at a time.

use std::collections::{BTreeMap, BTreeSet};

use llguidance::derivre::RegexAst;
use llguidance::{HashMap, HashSet};

use super::Variant;
use super::require::Omission;
use super::term::{Kind, Name, TRUE, TermArena, TermId};
use crate::constraint::rules::{GrammarRule, Lexeme, LexemeRole, RuleId, Rules, Shape};

/// Between JSON tokens: nothing, one space, or one line break with an indent. Longer runs would only waste tokens.
const GAP: &str = r"( |\n( {0,64}|\t{1,16}))?";
const MAX_RULES: usize = 200_000;

/// The punctuation around and between the members of an object or the items of an array.
#[derive(Clone, Copy)]
pub(super) struct Delimiters {
    pub open: RuleId,
    pub comma: RuleId,
    pub close: RuleId,
    /// The opening bracket has already had its gap.
    pub close_empty: RuleId,
}

/// Whether an object or an array is still empty.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Occupancy {
    Empty,
    Begun,
}

impl Delimiters {
    pub fn close(self, occupancy: Occupancy) -> RuleId {
        if occupancy == Occupancy::Empty { self.close_empty } else { self.close }
    }

    /// `parts` as the next member or item.
    pub fn then(self, occupancy: Occupancy, parts: &[RuleId]) -> Vec<RuleId> {
        (occupancy == Occupancy::Begun).then_some(self.comma).into_iter().chain(parts.iter().copied()).collect()
    }
}

pub(super) struct Builder<'a> {
    pub terms: &'a mut TermArena,
    pub rules: Rules,
    pub braces: Delimiters,
    pub brackets: Delimiters,
    pub colon: RuleId,
    pub variant: Variant,
    pub require_all: bool,
    /// Of the objects that cannot have their keys in any order.
    pub order_warnings: BTreeSet<String>,
    /// The ways to leave out a declared key.
    pub omissions: Vec<Omission>,
    /// Whether the values in the array or object being built are grounded, where they do not say themselves.
    pub grounded: bool,
    /// By formula and by the grounding that the value inherits.
    pub values: HashMap<(TermId, bool), RuleId>,
    /// By the formula that the key fits.
    pub extra_keys: HashMap<TermId, Option<RuleId>>,
    /// By their key, colon and value.
    pub members: HashMap<Vec<RuleId>, RuleId>,
    /// By formula, while the object being built is a call's parameters. Their bodies come later.
    pub parameter_values: Option<BTreeMap<TermId, RuleId>>,
    /// A declared parameter whose name does not fit in a tag.
    pub unwritable_key: Option<Name>,
    pending: Vec<(TermId, bool, RuleId)>,
    narrowed: HashMap<(TermId, Kind, bool), Option<RuleId>>,
    literals: HashMap<String, RuleId>,
}

impl<'a> Builder<'a> {
    pub fn new(terms: &'a mut TermArena, variant: Variant, require_all: bool, grounded: bool) -> Self {
        let mut rules = Rules::default();
        let gap = || RegexAst::Regex(GAP.into());
        let mut mark = |gap_before: bool, mark: u8, gap_after: bool| {
            let parts = [gap_before.then(gap), Some(RegexAst::Byte(mark)), gap_after.then(gap)];
            rules.add(GrammarRule::Lexeme(Lexeme::narrow(RegexAst::Concat(parts.into_iter().flatten().collect()), 1)))
        };
        let (comma, colon) = (mark(true, b',', true), mark(true, b':', true));
        let [braces, brackets] = [b"{}", b"[]"].map(|&[open, close]| Delimiters {
            open: mark(false, open, true),
            comma,
            close: mark(true, close, false),
            close_empty: mark(false, close, false),
        });
        let (order_warnings, omissions, values, extra_keys, members, pending, narrowed, literals) = Default::default();
        Self {
            terms,
            rules,
            braces,
            brackets,
            colon,
            variant,
            require_all,
            order_warnings,
            omissions,
            grounded,
            values,
            extra_keys,
            members,
            parameter_values: None,
            unwritable_key: None,
            pending,
            narrowed,
            literals,
        }
    }

    /// Gives a body to the rule of each value so far, and of all below them. False if that is too much work.
    pub fn build(&mut self) -> bool {
        while self.may_go_on()
            && let Some((id, grounded, rule)) = self.pending.pop()
        {
            let alternatives = self.alternatives(id, grounded);
            self.rules.define(rule, alternatives.into_iter().map(|rule| vec![rule]).collect());
        }
        self.may_go_on()
    }

    /// A rule for each kind of value that fits `id`.
    fn alternatives(&mut self, id: TermId, inherited: bool) -> Vec<RuleId> {
        let mut rules = Vec::new();
        for kind in Kind::ALL {
            let formula = self.terms.narrow(id, kind);
            for (formula, grounded) in self.terms.by_grounding(formula, kind, inherited) {
                rules.extend(self.value_as(formula, kind, grounded));
            }
        }
        // Null is how the model says that the source lacks a value, whatever the schema thinks of that.
        let is_grounded =
            |&rule: &RuleId| matches!(self.rules.get(rule), GrammarRule::Lexeme(it) if it.role.is_grounded());
        if rules.iter().any(is_grounded) {
            rules.push(self.null());
        }
        let mut seen = HashSet::default();
        rules.retain(|&rule| seen.insert(rule));
        rules
    }

    pub fn null(&mut self) -> RuleId {
        self.value_as(TRUE, Kind::Null, false).expect("null has a lexeme")
    }

    pub fn may_go_on(&self) -> bool {
        !self.terms.is_exhausted() && self.rules.len() < MAX_RULES
    }

    /// The rule for a value that fits `id`. Its body comes later, so recursion in the schema is none here.
    pub fn value(&mut self, id: TermId) -> RuleId {
        if let Some(values) = &mut self.parameter_values {
            return *values.entry(id).or_insert_with(|| self.rules.choice(vec![]));
        }
        *self.values.entry((id, self.grounded)).or_insert_with(|| {
            let rule = self.rules.choice(vec![]);
            self.pending.push((id, self.grounded, rule));
            rule
        })
    }

    /// The rule for a formula that is narrowed to `kind`.
    pub fn value_as(&mut self, formula: TermId, kind: Kind, grounded: bool) -> Option<RuleId> {
        if let Some(&known) = self.narrowed.get(&(formula, kind, grounded)) {
            return known;
        }
        let outer = std::mem::replace(&mut self.grounded, grounded);
        let rule = match kind {
            // When the engine has to fill in a value, null invents the least.
            Kind::Null => self.lexeme(Some(Lexeme { cost: 0, ..Lexeme::literal("null".into()) })),
            Kind::False => Some(self.literal("false".into())),
            Kind::True => Some(self.literal("true".into())),
            Kind::Number | Kind::String => {
                let lexeme = match kind {
                    Kind::Number => super::number::lexeme(self.terms, formula),
                    _ => self.terms.string_lexeme(formula),
                };
                let role = self.role(formula, kind, grounded);
                self.lexeme(lexeme.map(|lexeme| Lexeme { role, ..lexeme }))
            }
            Kind::Array => Some(self.array(formula)),
            Kind::Object => Some(self.object(formula)),
        };
        self.grounded = outer;
        self.narrowed.insert((formula, kind, grounded), rule);
        rule
    }

    /// For a formula that is narrowed to numbers or to strings.
    pub fn role(&mut self, formula: TermId, kind: Kind, grounded: bool) -> LexemeRole {
        match self.terms.shape(formula, kind) {
            _ if self.terms.candidates(formula).is_some() => LexemeRole::Listed,
            shape if grounded => LexemeRole::Grounded(shape),
            Shape::Number | Shape::PatternedText => LexemeRole::Literal,
            _ => LexemeRole::Free,
        }
    }

    pub fn lexeme(&mut self, lexeme: Option<Lexeme>) -> Option<RuleId> {
        Some(self.rules.add(GrammarRule::Lexeme(lexeme?)))
    }

    pub fn literal(&mut self, text: String) -> RuleId {
        let rules = &mut self.rules;
        *self
            .literals
            .entry(text)
            .or_insert_with_key(|text| rules.add(GrammarRule::Lexeme(Lexeme::literal(text.clone()))))
    }

    /// The alternatives for the rest of an object or array when only the number of `entry`s matters.
    pub fn counted(
        &mut self,
        delimiters: Delimiters,
        occupancy: Occupancy,
        entry: RuleId,
        sizes: (u64, Option<u64>),
    ) -> Vec<Vec<RuleId>> {
        let (min, max) = sizes;
        let mut alternatives = Vec::from_iter((min == 0).then(|| vec![delimiters.close(occupancy)]));
        if max != Some(0) {
            let another = self.rules.choice(vec![vec![delimiters.comma, entry]]);
            let more = self.rules.repeat(another, min.saturating_sub(1), max.map(|max| max - 1));
            alternatives.push(delimiters.then(occupancy, &[entry, more, delimiters.close]));
        }
        alternatives
    }

    /// Defines a state of an automaton: any number of `loops`, which lead back to it, and then one of `exits`.
    pub fn define_state(&mut self, state: RuleId, loops: Vec<Vec<RuleId>>, exits: Vec<Vec<RuleId>>) {
        if loops.is_empty() {
            return self.rules.define(state, exits);
        }
        let (again, exit) = (self.rules.choice(loops), self.rules.choice(exits));
        let repeated = self.rules.add(GrammarRule::Star(again));
        self.rules.define(state, vec![vec![repeated, exit]]);
    }
}

/// The states of one automaton, each with its rule, and those whose rules have no body yet.
pub(super) struct States<S> {
    rules: HashMap<S, RuleId>,
    pub pending: Vec<(S, RuleId)>,
}

impl<S: Copy + Eq + std::hash::Hash> States<S> {
    pub fn new() -> Self {
        Self { rules: HashMap::default(), pending: Vec::new() }
    }

    pub fn rule(&mut self, state: S, rules: &mut Rules) -> RuleId {
        *self.rules.entry(state).or_insert_with(|| {
            let rule = rules.choice(vec![]);
            self.pending.push((state, rule));
            rule
        })
    }
}
