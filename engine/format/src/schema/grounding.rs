//! Which values of a schema are grounded. This is worked out twice: on the formula for the mask, and on the finished
//! answer for the check, which so does not depend on the mask being right.

use serde_json::Value;

use super::compile::{self, Compilation};
use super::read::Node;
use super::term::{FALSE, Kind, TRUE, Term, TermArena, TermId};
use super::walk::{self, Branches, Walk};
use super::{Inner, Schema, child, place};
use crate::constraint::rules::{RuleId, Rules, Shape};
use crate::constraint::{FormatError, on_deep_stack};

pub(super) const KEYWORD: &str = "x-grounded";

/// A schema's grammar with its grounded lexemes marked, which all sources share.
pub(crate) struct SourceGrammar {
    pub rules: Rules,
    pub start: RuleId,
    /// What the mask does only without grounding.
    pub warnings: Vec<String>,
}

/// A string or number of an answer that must be in the source.
pub struct GroundedValue {
    pub pointer: String,
    /// Whether its schema has a pattern or a format, which may ask for a date or a number in a normal form.
    pub is_patterned: bool,
    /// Whether its schema allows no short number, so that it is a code, which may be printed in groups.
    pub is_code: bool,
    /// Whether it is the default of its schema, which can stand for what is not written.
    pub is_default: bool,
    /// The pointer of the innermost item of an array that holds it, or is it.
    pub row: Option<String>,
}

impl GroundedValue {
    /// A pattern that allows none of these describes a code. Others must not glue neighbours together.
    pub const SHORT: [&str; 5] = ["1", "12", "123", "1234", "1.00"];
}

impl Schema {
    /// Whether `x-grounded` is true anywhere.
    #[doc(hidden)]
    pub fn grounds(&self) -> bool {
        self.0.grounds
    }

    /// `by_default` says whether values are grounded where `x-grounded` does not say.
    pub(crate) fn template(&self, by_default: bool) -> Result<&SourceGrammar, FormatError> {
        let Inner { document, targets, options, variant, templates, .. } = &*self.0;
        let compile = || {
            let Compilation { program, mut unenforced, mut order_warnings, .. } =
                compile::compile(document, targets, *options, *variant, compile::Purpose::SourceGrammar(by_default))?;
            unenforced.retain(|keyword| !self.unenforced().contains(keyword));
            let warnings = unenforced.iter().map(|it| {
                format!(
                    "with grounding, {} at {} is not enforced by the mask, only checked afterwards",
                    it.keyword,
                    place(&it.pointer)
                )
            });
            order_warnings.retain(|warning| !self.order_warnings().contains(warning));
            let warnings = warnings.chain(order_warnings.iter().map(|warning| format!("with grounding, {warning}")));
            let grammar = program.language.grammar().expect("a schema compiles to rules");
            Ok(SourceGrammar { rules: grammar.rules.clone(), start: grammar.start, warnings: warnings.collect() })
        };
        let template = &templates[usize::from(by_default)];
        let template = template.get().map_or_else(|| on_deep_stack(|| template.get_or_init(compile)), Ok)?;
        template.as_ref().map_err(Clone::clone)
    }

    /// The values of an answer that must be in the source, in the answer's order.
    #[doc(hidden)]
    pub fn grounded_values(&self, answer: &Value, by_default: bool) -> Result<Vec<GroundedValue>, FormatError> {
        self.walk(answer, |walk, root| {
            let mut found = Vec::new();
            find_grounded(walk, root, answer, At { pointer: "", grounded: by_default, row: None }, &mut found);
            found
        })
    }
}

/// A place in an answer, and what it inherits.
#[derive(Clone, Copy)]
struct At<'a> {
    pointer: &'a str,
    grounded: bool,
    row: Option<&'a str>,
}

fn find_grounded<'a>(walk: &Walk<'a>, own: Vec<Node<'a>>, value: &Value, at: At, found: &mut Vec<GroundedValue>) {
    let said = |schemas: &[Node]| schemas.iter().filter_map(|schema| schema.value[KEYWORD].as_bool()).min();
    let (outermost, default) = (said(&own), walk.default_of(&own));
    let applied = walk.applied(own, value, Branches::Fitting);
    if walk::lists_values(&applied) {
        return;
    }
    let grounded = outermost.or_else(|| said(&applied)).unwrap_or(at.grounded);
    if grounded && (value.is_string() || value.is_number()) {
        let is_patterned = applied.iter().any(|it| it.get("pattern").or_else(|| it.get("format")).is_some());
        let allows = |text: &&str| applied.iter().all(|it| (walk.fits)(&it.pointer, &Value::from(*text)));
        found.push(GroundedValue {
            pointer: at.pointer.into(),
            is_patterned,
            is_code: is_patterned && value.is_string() && !GroundedValue::SHORT.iter().any(allows),
            is_default: default.is_some_and(|it| it == value || (it.is_number() && it.as_f64() == value.as_f64())),
            row: at.row.map(String::from),
        });
    }
    for (key, member, schemas) in walk::members(&applied, value) {
        let pointer = &child(at.pointer, &key);
        let row = if value.is_array() { Some(pointer.as_str()) } else { at.row };
        find_grounded(walk, schemas, member, At { pointer, grounded, row }, found);
    }
}

impl TermArena {
    /// Splits a narrowed formula into the part that is grounded and the part that is not, each without its marks.
    pub fn by_grounding(&mut self, formula: TermId, kind: Kind, inherited: bool) -> Vec<(TermId, bool)> {
        let is_scalar = matches!(kind, Kind::Number | Kind::String);
        let can_ground = is_scalar || matches!(kind, Kind::Array | Kind::Object);
        let mut parts = [Vec::new(), Vec::new()];
        let mut pending = vec![(formula, None)];
        while let Some((formula, said)) = pending.pop().filter(|_| !self.is_exhausted()) {
            let conjuncts = self.conjuncts(formula);
            // The outermost schema's mark comes first.
            let said = said.or_else(|| conjuncts.iter().find_map(|&part| self.mark_of(part).flatten()));
            let grounded = can_ground && said.unwrap_or(inherited);
            // Listed values stay free, so a grounded union may have branches of both sorts.
            let divides = |term: &Term| match term {
                Term::Grounded(mark) => can_ground && said.is_none() && mark.is_some(),
                Term::Texts(_) | Term::Equals(_) => grounded && is_scalar,
                _ => false,
            };
            let union = conjuncts.iter().position(|&part| {
                matches!(*self.get(part), Term::Or(_)) && self.statements(part).iter().any(|term| divides(term))
            });
            if let Some(at) = union {
                for branch in self.alternatives(conjuncts[at]) {
                    pending.push((self.and([&conjuncts[..at], &[branch], &conjuncts[at + 1..]].concat()), said));
                }
                continue;
            }
            let formula = self.unmarked(formula);
            let is_listed = grounded && is_scalar && self.candidates(formula).is_some();
            parts[usize::from(grounded && !is_listed)].push(formula);
        }
        let parts = parts.map(|alternatives| self.or(alternatives));
        parts.into_iter().zip([false, true]).filter(|&(formula, _)| formula != FALSE).collect()
    }

    fn mark_of(&self, id: TermId) -> Option<Option<bool>> {
        if let Term::Grounded(mark) = *self.get(id) { Some(mark) } else { None }
    }

    fn unmarked(&mut self, formula: TermId) -> TermId {
        let is_mark = |term: &Term| matches!(term, Term::Grounded(_));
        match self.statements(formula).iter().any(|term| is_mark(term)) {
            true => self.rewrite(formula, &mut |_, statement| is_mark(statement).then_some(TRUE)),
            false => formula,
        }
    }

    /// For a formula about strings or numbers that has no marks.
    pub fn shape(&mut self, formula: TermId, kind: Kind) -> Shape {
        match kind {
            Kind::Number => Shape::Number,
            _ if formula == TRUE => Shape::AnyText,
            _ if self.has_pattern(formula, false) => Shape::PatternedText,
            _ => Shape::LimitedText,
        }
    }
}
