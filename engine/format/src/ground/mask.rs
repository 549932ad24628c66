//! A schema's grammar for one source: each grounded lexeme keeps only the texts that the source has.

use std::collections::HashMap;
use std::ops::Range;

use llguidance::derivre::{ExprRef, RegexAst, RegexBuilder};

use super::units::Fold;
use super::{Source, spans};
use crate::constraint::rules::{Grammar, GrammarRule, Lexeme, LexemeRole, Shape};
use crate::constraint::{Automaton, FormatError};
use crate::schema::{GroundedValue, SourceGrammar};

/// For trying a whole source against one lexeme: some seconds.
const FUEL: u64 = 30_000_000;
/// A pattern that allows one of these describes prose, which is copied as it stands.
const PROSE: [&str; 3] = ["\"Some words\"", "\"言葉\"", "\"Some words that go on, as a sentence does.\""];

impl Source {
    /// Recursive, and may panic: call it on a stack of its own.
    pub(crate) fn grammar(&self, template: &SourceGrammar) -> Result<Grammar, FormatError> {
        let mut grounder = Grounder { source: self, builder: RegexBuilder::new(), spans: HashMap::new() };
        let mut rules = template.rules.clone();
        for rule in rules.iter_mut() {
            if let GrammarRule::Lexeme(lexeme) = rule
                && let LexemeRole::Grounded(shape) = lexeme.role
            {
                let cost = lexeme.cost;
                *rule = match grounder.lexeme(&lexeme.regex, shape)? {
                    (texts, _) if texts.is_empty() => GrammarRule::Choice(Vec::new()),
                    (texts, shape) => GrammarRule::Lexeme(Lexeme {
                        role: LexemeRole::Grounded(shape),
                        ..Lexeme::narrow(RegexAst::Or(texts), cost)
                    }),
                };
            }
        }
        let grammar = rules.finish(template.start).expect("null is left wherever a grounded lexeme has gone");
        Ok(Grammar { expressions: Some(grounder.builder), ..grammar })
    }
}

struct Grounder<'a> {
    source: &'a Source,
    builder: RegexBuilder,
    /// Most lexemes have the same stretches: the whole source.
    spans: HashMap<(Fold, Vec<Range<usize>>), ExprRef>,
}

impl Grounder<'_> {
    /// What remains of a lexeme, as alternatives, and the shape that those have.
    fn lexeme(&mut self, regex: &RegexAst, shape: Shape) -> Result<(Vec<RegexAst>, Shape), FormatError> {
        let Source { units, numbers, dates, .. } = self.source;
        let mut automaton = Automaton::new(regex.clone(), FUEL)?;
        if shape == Shape::Number {
            let texts =
                numbers.fitting(|form| automaton.matches(form)).into_iter().map(|form| RegexAst::Literal(form.into()));
            let texts = texts.collect();
            return automaton.check().map(|()| (texts, shape));
        }

        let asks_for_form = shape == Shape::PatternedText && !PROSE.iter().any(|text| automaton.matches(text));
        let [dates, numbers] = [dates, numbers].map(|forms| match asks_for_form {
            true => forms.fitting(|form| automaton.matches(&format!("\"{form}\""))),
            false => Vec::new(),
        });
        let mut texts: Vec<_> =
            dates.iter().chain(&numbers).map(|form| RegexAst::Literal(format!("\"{form}\""))).collect();

        let is_short = |text: &&str| automaton.matches(&format!("\"{text}\""));
        let fold = match asks_for_form {
            true if dates.is_empty() && !GroundedValue::SHORT.iter().any(is_short) => Fold::Joined,
            true => Fold::Compatible,
            false => Fold::Canonical,
        };
        let stretches = spans::matching(units, fold, &mut automaton);
        automaton.check()?;
        if !stretches.is_empty() {
            let spans = RegexAst::ExprRef(self.spans(fold, stretches)?);
            texts.push(if shape == Shape::AnyText { spans } else { RegexAst::And(vec![regex.clone(), spans]) });
        }
        Ok((texts, if !dates.is_empty() && numbers.is_empty() { Shape::Calendar } else { shape }))
    }

    fn spans(&mut self, fold: Fold, stretches: Vec<Range<usize>>) -> Result<ExprRef, FormatError> {
        let key = (fold, stretches);
        if let Some(&known) = self.spans.get(&key) {
            return Ok(known);
        }
        let spans = spans::expression(&self.source.units, fold, &key.1, &mut self.builder)?;
        self.spans.insert(key, spans);
        Ok(spans)
    }
}
