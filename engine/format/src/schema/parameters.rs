//! An object as the parameters of a tool call in the XML form: its rules, and the types of the values once written.
//!
//! The object's own rules are those of any other, with tags for punctuation. Arrays and objects within it are JSON.
//! Every other value is one lexeme together with its closing tag, so the lexer follows all its readings at once.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use llguidance::derivre::RegexAst;
use serde_json::Value;

use super::build::{Builder, Delimiters};
use super::compile::{self, Purpose};
use super::term::{FALSE, Kind, TRUE, TermId};
use super::{Inner, Schema, child, number};
use crate::constraint::rules::{GrammarRule, Lexeme, LexemeRole, RuleId};
use crate::constraint::tags::{Dialect, FUNCTION_END, PARAMETER, PARAMETER_END};
use crate::constraint::{FormatError, Program, on_deep_stack, on_stack};

/// Where the values' types depend on each other, every combination is tried for this many of them.
const MAX_COMBINED_VALUES: usize = 10;

impl Schema {
    /// The program for the parameters and the function's closing tag.
    pub(crate) fn parameters_program(&self, literals: Dialect) -> Result<Arc<Program>, FormatError> {
        let Inner { document, targets, options, variant, parameters, .. } = &*self.0;
        let compile = || {
            let compiled = compile::compile(document, targets, *options, *variant, Purpose::Parameters(literals))?;
            Ok(Arc::new(compiled.program))
        };
        let known = &parameters[literals as usize];
        known.get().cloned().unwrap_or_else(|| on_deep_stack(|| known.get_or_init(compile).clone())?)
    }

    /// The object that parameters with distinct keys stand for. A text is a string only if it is nothing else, or if
    /// the schema wants a string there. The object may still be invalid.
    pub(crate) fn read_parameters(&self, texts: &[(&str, &str)], literals: Dialect) -> Result<Value, FormatError> {
        let typed = |&(key, text): &(&str, &str)| Some((key.to_owned(), typed_value(text, literals)?));
        let as_strings: Value = texts.iter().copied().collect();
        let typed: Vec<(String, Value)> = texts.iter().filter_map(typed).collect();
        let reading = |is_string: &dyn Fn(usize, &str) -> bool| {
            let mut object = as_strings.clone();
            let others = typed.iter().enumerate().filter(|(index, (key, _))| !is_string(*index, key));
            others.for_each(|(_, (key, value))| object[key] = value.clone());
            object
        };
        let (validator, as_typed) = (&self.0.validator, reading(&|_, _| false));
        on_stack(self.stack_bytes(&as_typed), || {
            let [bad_typed, bad_strings] = [&as_typed, &as_strings].map(|object| self.faulty_members(object));
            let wants_string =
                |key: &str| bad_typed.contains(&child("", key)) && !bad_strings.contains(&child("", key));
            // A union of objects is at fault as a whole, which says nothing of the member that is to blame.
            let combined = typed.len().min(MAX_COMBINED_VALUES);
            let mut changes: Vec<usize> = (0..1 << combined).collect();
            changes.sort_by_key(|change| change.count_ones());
            let changed = |change: usize| {
                reading(&|index, key| wants_string(key) != (index < combined && change >> index & 1 == 1))
            };
            changes.into_iter().map(changed).find(|object| validator.is_valid(object)).unwrap_or_else(|| changed(0))
        })
    }

    /// The JSON pointers of the members in which the validator finds fault.
    fn faulty_members(&self, object: &Value) -> HashSet<String> {
        let member = |pointer: &str| pointer.split('/').nth(1).map(|key| format!("/{key}"));
        self.0.validator.iter_errors(object).filter_map(|error| member(error.instance_path().as_str())).collect()
    }
}

/// What a text is, if it can be anything but a string.
fn typed_value(text: &str, literals: Dialect) -> Option<Value> {
    let literal = [None, Some(false), Some(true)].into_iter().find(|&it| literals.spellings(it).contains(&text));
    let json = || serde_json::from_str(text).ok().filter(|value: &Value| !value.is_string() && text.trim() == text);
    literal.map(Value::from).or_else(json)
}

impl Builder<'_> {
    /// The rule for the parameters that fit `root`, and the function's closing tag.
    pub fn parameters(&mut self, root: TermId, literals: Dialect) -> RuleId {
        let nothing = self.rules.choice(vec![vec![]]);
        let close = self.literal(format!("{FUNCTION_END}\n"));
        let json = (self.braces, self.colon);
        (self.braces, self.colon) = (Delimiters { open: nothing, comma: nothing, close, close_empty: close }, nothing);
        self.parameter_values = Some(BTreeMap::new());
        let formula = self.terms.narrow(root, Kind::Object);
        let start = self.object(formula);
        (self.braces, self.colon) = json;
        self.extra_keys.clear();

        for (id, rule) in self.parameter_values.take().unwrap_or_default() {
            let kinds = Kind::ALL.into_iter().filter_map(|kind| self.parameter_as(id, kind, literals)).collect();
            self.rules.define(rule, kinds);
        }
        start
    }

    /// The line that opens a parameter which the schema does not declare, for a formula narrowed to strings.
    pub fn parameter_key(&mut self, formula: TermId) -> Option<Lexeme> {
        let line = |name| {
            let name = RegexAst::And(vec![name, RegexAst::Regex(r"[^<>\x00-\x1F]*".into())]);
            RegexAst::Concat(vec![RegexAst::Literal(PARAMETER.into()), name, RegexAst::Literal(">\n".into())])
        };
        let lexeme = self.terms.unquoted_lexeme(formula, &line)?;
        Some(Lexeme::narrow(lexeme.regex, lexeme.cost))
    }

    /// A value of one kind that fits `id`, and its closing tag.
    fn parameter_as(&mut self, id: TermId, kind: Kind, literals: Dialect) -> Option<Vec<RuleId>> {
        let formula = Some(self.terms.narrow(id, kind)).filter(|&formula| formula != FALSE && self.may_go_on())?;
        let ending = format!("\n{PARAMETER_END}\n");
        let closed = |value| RegexAst::Concat(vec![value, RegexAst::Literal(ending.clone())]);
        let word = |value| {
            let spellings = literals.spellings(value).iter().map(|&text| RegexAst::Literal(text.into()));
            Lexeme::narrow(closed(RegexAst::Or(spellings.collect())), 4)
        };
        let lexeme = match kind {
            Kind::Array | Kind::Object => {
                return Some(vec![self.value_as(formula, kind, false)?, self.literal(ending)]);
            }
            Kind::Null => word(None),
            Kind::False => word(Some(false)),
            Kind::True => word(Some(true)),
            Kind::Number => number::lexeme(self.terms, formula).map(|it| Lexeme { regex: closed(it.regex), ..it })?,
            Kind::String => {
                // The lexer does not back up, so a string that may not take all of a container must not begin like it.
                let is_limited = formula != TRUE && self.terms.candidates(formula).is_none();
                let containers = [(Kind::Array, b'['), (Kind::Object, b'{')].into_iter();
                let rivals = containers.filter(|&(kind, _)| is_limited && self.terms.narrow(id, kind) != FALSE);
                let brackets: Vec<u8> = rivals.map(|(_, bracket)| bracket).collect();
                self.terms.unquoted_lexeme(formula, &|text| closed_text(text, &brackets))?
            }
        };
        let role = match kind {
            Kind::Number | Kind::String => self.role(formula, kind, false),
            _ => LexemeRole::Syntax,
        };
        let cost = lexeme.cost.saturating_add(ending.len() as u64);
        Some(vec![self.rules.add(GrammarRule::Lexeme(Lexeme { role, cost, is_unquoted: true, ..lexeme }))])
    }
}

/// Those of the `texts` that have no closing tag and begin with none of `brackets`, and then that tag. The empty
/// text may be an empty line or no line.
fn closed_text(texts: RegexAst, brackets: &[u8]) -> RegexAst {
    let anything = || RegexAst::Not(Box::new(RegexAst::NoMatch));
    let line_start =
        RegexAst::Or(vec![RegexAst::EmptyString, RegexAst::Concat(vec![anything(), RegexAst::Byte(b'\n')])]);
    let early_end = RegexAst::Concat(vec![line_start, RegexAst::Literal(PARAMETER_END.into())]);
    let starts = brackets.iter().map(|&bracket| RegexAst::Byte(bracket)).chain([early_end]);
    let forbidden = RegexAst::Concat(vec![RegexAst::Or(starts.collect()), anything()]);
    let no_line = RegexAst::And(vec![texts.clone(), RegexAst::EmptyString]);
    let lines = RegexAst::And(vec![texts, RegexAst::Not(Box::new(forbidden))]);
    let value = RegexAst::Or(vec![RegexAst::Concat(vec![lines, RegexAst::Byte(b'\n')]), no_line]);
    RegexAst::Concat(vec![value, RegexAst::Literal(format!("{PARAMETER_END}\n"))])
}
