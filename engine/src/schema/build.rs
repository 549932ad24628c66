//! Turns formulas into grammar rules, one value at a time.

use llguidance::HashMap;
use llguidance::derivre::RegexAst;

use super::require::Omission;
use super::term::{FALSE, Id, Kind, Terms};
use crate::constraint::rules::{Lexeme, Rule, RuleId, Rules};

/// Between JSON tokens: nothing, one space, or one line break with an indent. Longer runs would only waste tokens.
const GAP: &str = r"( |\n( {0,64}|\t{1,16}))?";
const MAX_RULES: usize = 200_000;

/// The marks around and between the members of an object or the items of an array.
#[derive(Clone, Copy)]
pub(super) struct Marks {
    pub open: RuleId,
    pub comma: RuleId,
    close: RuleId,
    /// The opening mark has already had its gap.
    close_empty: RuleId,
}

/// Whether an object or an array is still empty.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Fill {
    Empty,
    Begun,
}

impl Marks {
    pub fn close(self, fill: Fill) -> RuleId {
        if fill == Fill::Empty { self.close_empty } else { self.close }
    }

    /// `parts` as the next member or item.
    pub fn then(self, fill: Fill, parts: &[RuleId]) -> Vec<RuleId> {
        (fill == Fill::Begun).then_some(self.comma).into_iter().chain(parts.iter().copied()).collect()
    }
}

pub(super) struct Builder<'a> {
    pub terms: &'a mut Terms,
    pub rules: Rules,
    pub braces: Marks,
    pub brackets: Marks,
    pub colon: RuleId,
    /// The ways to leave out a declared key.
    pub omissions: Vec<Omission>,
    pub values: HashMap<Id, RuleId>,
    pending: Vec<(Id, RuleId)>,
    narrowed: HashMap<(Id, Kind), Option<RuleId>>,
    literals: HashMap<String, RuleId>,
}

impl<'a> Builder<'a> {
    pub fn new(terms: &'a mut Terms) -> Self {
        let mut rules = Rules::default();
        let gap = || RegexAst::Regex(GAP.into());
        let mut mark = |gap_before: bool, mark: u8, gap_after: bool| {
            let parts = [gap_before.then(gap), Some(RegexAst::Byte(mark)), gap_after.then(gap)];
            rules.add(Rule::Lexeme(Lexeme::narrow(RegexAst::Concat(parts.into_iter().flatten().collect()), 1)))
        };
        let (comma, colon) = (mark(true, b',', true), mark(true, b':', true));
        let [braces, brackets] = [b"{}", b"[]"].map(|&[open, close]| Marks {
            open: mark(false, open, true),
            comma,
            close: mark(true, close, false),
            close_empty: mark(false, close, false),
        });
        let (values, narrowed, literals) = Default::default();
        Self { terms, rules, braces, brackets, colon, omissions: vec![], values, pending: vec![], narrowed, literals }
    }

    /// Builds the rules for `root` and all below it. `None` if that is too much work.
    pub fn build(&mut self, root: Id) -> Option<RuleId> {
        let start = self.value(root);
        while self.may_go_on()
            && let Some((id, rule)) = self.pending.pop()
        {
            let kinds =
                Kind::ALL.into_iter().filter_map(|kind| self.value_as(id, kind)).map(|rule| vec![rule]).collect();
            self.rules.define(rule, kinds);
        }
        self.may_go_on().then_some(start)
    }

    pub fn may_go_on(&self) -> bool {
        !self.terms.is_exhausted() && self.rules.len() < MAX_RULES
    }

    /// The rule for a value that fits `id`. Its body comes later, so recursion in the schema is none here.
    pub fn value(&mut self, id: Id) -> RuleId {
        *self.values.entry(id).or_insert_with(|| {
            let rule = self.rules.choice(vec![]);
            self.pending.push((id, rule));
            rule
        })
    }

    pub fn value_as(&mut self, id: Id, kind: Kind) -> Option<RuleId> {
        let formula = self.terms.narrow(id, kind);
        if formula == FALSE {
            return None;
        }
        if let Some(&known) = self.narrowed.get(&(formula, kind)) {
            return known;
        }
        let rule = match kind {
            // When the engine has to fill in a value, null invents the least.
            Kind::Null => self.lexeme(Some(Lexeme { cost: 0, ..Lexeme::literal("null".into()) })),
            Kind::False => Some(self.literal("false".into())),
            Kind::True => Some(self.literal("true".into())),
            Kind::Number => {
                let lexeme = super::number::lexeme(self.terms, formula);
                self.lexeme(lexeme)
            }
            Kind::String => {
                let lexeme = self.terms.string_lexeme(formula);
                self.lexeme(lexeme)
            }
            Kind::Array => Some(self.array(formula)),
            Kind::Object => Some(self.object(formula)),
        };
        self.narrowed.insert((formula, kind), rule);
        rule
    }

    pub fn lexeme(&mut self, lexeme: Option<Lexeme>) -> Option<RuleId> {
        Some(self.rules.add(Rule::Lexeme(lexeme?)))
    }

    pub fn literal(&mut self, text: String) -> RuleId {
        let rules = &mut self.rules;
        *self.literals.entry(text).or_insert_with_key(|text| rules.add(Rule::Lexeme(Lexeme::literal(text.clone()))))
    }

    /// The alternatives for the rest of an object or array when only the number of `entry`s matters.
    pub fn counted(&mut self, marks: Marks, fill: Fill, entry: RuleId, sizes: (u64, Option<u64>)) -> Vec<Vec<RuleId>> {
        let (min, max) = sizes;
        let mut alternatives = Vec::from_iter((min == 0).then(|| vec![marks.close(fill)]));
        if max != Some(0) {
            let another = self.rules.choice(vec![vec![marks.comma, entry]]);
            let more = self.rules.repeat(another, min.saturating_sub(1), max.map(|max| max - 1));
            alternatives.push(marks.then(fill, &[entry, more, marks.close]));
        }
        alternatives
    }

    /// Defines a state of an automaton: any number of `loops`, which lead back to it, and then one of `exits`.
    pub fn define_state(&mut self, state: RuleId, loops: Vec<Vec<RuleId>>, exits: Vec<Vec<RuleId>>) {
        if loops.is_empty() {
            return self.rules.define(state, exits);
        }
        let (again, exit) = (self.rules.choice(loops), self.rules.choice(exits));
        let repeated = self.rules.add(Rule::Star(again));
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
