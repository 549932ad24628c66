//! Formulas about strings, as regular expressions with intersection and complement.

use llguidance::derivre::{JsonQuoteOptions, RegexAst};
use serde_json::Value;

use super::Unenforced;
use super::pattern::{any_text, drop_nul};
use super::term::{Enforcement, Kind, TRUE, Term, TermArena, TermId};
use crate::constraint::Automaton;
use crate::constraint::rules::{Breadth, Lexeme};

/// For building one automaton, or trying one text.
const FUEL: u64 = 400_000;
/// Once a schema's rehearsals have used this much, each further one gets [`MIN_REHEARSAL_FUEL`].
const TOTAL_REHEARSAL_FUEL: u64 = 20 * Automaton::REHEARSAL_FUEL;
const MIN_REHEARSAL_FUEL: u64 = Automaton::REHEARSAL_FUEL / 20;
/// A rehearsal gives a string this many characters beyond its least length, so that it soon meets the end of its room.
const REHEARSED_CHARS: u64 = 128;

/// One character of a string with no pattern, in any of JSON's spellings. Surrogates come in pairs.
const ANY_SPELLING: &str = concat!(
    r#"[^"\\\x00-\x1F]|\\(["\\/bfnrt]|u([0-9a-cA-CefEF][0-9a-fA-F]{3}|[dD][0-7][0-9a-fA-F]{2}"#,
    r"|[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}))",
);

/// From an expression for strings to one for the way they are written.
type Spell<'a> = &'a dyn Fn(RegexAst) -> RegexAst;

/// A `pattern` or a `format`.
pub(super) struct Pattern {
    /// Matches only strings that fit.
    pub inner: RegexAst,
    /// Matches all strings that fit, if `inner` does not.
    pub outer: Option<RegexAst>,
    /// The format's name, if it is one.
    pub format: Option<&'static str>,
    pub automaton: Option<Automaton>,
    /// The keywords that have it.
    pub keywords: Vec<Unenforced>,
}

impl Pattern {
    pub fn new(inner: RegexAst) -> Self {
        Self { inner, outer: None, format: None, automaton: None, keywords: Vec::new() }
    }
}

/// Which way an expression may err, where a format is known only between two expressions.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Inner,
    Outer,
}

impl TermArena {
    /// `None` if it is too much work to learn whether anything matches.
    fn automaton(&mut self, regex: RegexAst) -> Option<Automaton> {
        let automaton = Automaton::new(regex, FUEL).ok();
        self.spend(200 + automaton.as_ref().map_or(FUEL, Automaton::fuel_spent) as usize / 4);
        automaton
    }

    /// As [`Self::automaton`], for an answer that the grammar depends on: without it the whole attempt fails.
    pub fn required_automaton(&mut self, regex: RegexAst) -> Option<Automaton> {
        let automaton = self.automaton(regex);
        self.spend(if automaton.is_some() { 0 } else { usize::MAX });
        automaton
    }

    /// Runs `work` with new fuel. If that runs out, the whole attempt fails.
    pub fn with_fuel<T>(&mut self, automaton: &mut Automaton, work: impl FnOnce(&mut Automaton) -> T) -> T {
        let before = automaton.fuel_spent();
        automaton.set_fuel(FUEL);
        let result = work(automaton);
        self.spend(automaton.check().map_or(usize::MAX, |()| (automaton.fuel_spent() - before) as usize / 4));
        result
    }

    /// Whether `text` fits a formula narrowed to strings.
    pub fn text_fits(&mut self, id: TermId, text: &str) -> bool {
        self.spend(1);
        match &*self.get(id) {
            _ if self.is_exhausted() => false,
            Term::And(parts) => parts.iter().all(|&part| self.text_fits(part, text)),
            Term::Or(parts) => parts.iter().any(|&part| self.text_fits(part, text)),
            Term::Not(inner) => !self.text_fits(*inner, text),
            Term::MinSize(_, size) => text.chars().count() as u64 >= *size,
            Term::MaxSize(_, size) => text.chars().count() as u64 <= *size,
            Term::Texts(texts) => texts.binary_search_by(|other| (**other).cmp(text)).is_ok(),
            Term::Matches(index) => self.pattern_matches(*index, text),
            _ => true,
        }
    }

    fn pattern_matches(&mut self, index: usize, text: &str) -> bool {
        let pattern = &mut self.patterns[index];
        if let Some(format) = pattern.format {
            return super::formats::accepts(format, text);
        }
        let automaton =
            pattern.automaton.take().or_else(|| self.required_automaton(self.patterns[index].inner.clone()));
        let Some(mut automaton) = automaton else { return false };
        let matches = self.with_fuel(&mut automaton, |automaton| automaton.matches(text));
        self.patterns[index].automaton = Some(automaton);
        matches
    }

    /// The strings that fit, in quotes, if the formula lists them.
    pub fn string_spellings(&mut self, id: TermId) -> Option<Vec<String>> {
        Some(self.listed_strings(id)?.iter().map(ToString::to_string).collect())
    }

    fn listed_strings(&mut self, id: TermId) -> Option<Vec<Value>> {
        let mut strings = Vec::new();
        for alternative in self.alternatives(id) {
            let mut candidates = self.candidates(alternative)?;
            candidates.retain(|value| value.as_str().is_some_and(|text| self.text_fits(alternative, text)));
            strings.extend(candidates);
        }
        Some(strings)
    }

    pub fn has_no_string(&mut self, id: TermId) -> bool {
        if let Some(spellings) = self.string_spellings(id) {
            return spellings.is_empty();
        }
        let (min, max) = self.sizes(&self.conjuncts(id));
        if max.is_some_and(|max| max < min) || self.breadth(id) != Breadth::Narrow {
            return max.is_some_and(|max| max < min);
        }
        let regex = RegexAst::And(vec![any_text(), self.regex(id, Side::Outer)]);
        self.automaton(regex).is_some_and(|automaton| automaton.is_empty())
    }

    fn breadth(&self, id: TermId) -> Breadth {
        let conjuncts = self.conjuncts(id);
        let is_size = |&id: &TermId| matches!(*self.get(id), Term::MinSize(..) | Term::MaxSize(..));
        let is_exception =
            |&id: &TermId| matches!(*self.get(id), Term::Not(of) if matches!(*self.get(of), Term::Texts(_)));
        match self.sizes(&conjuncts) {
            (_, None) if conjuncts.iter().all(|id| is_size(id) || is_exception(id)) => Breadth::Open,
            _ if conjuncts.iter().all(is_size) => Breadth::Counted,
            _ => Breadth::Narrow,
        }
    }

    /// `None` if no string fits.
    pub fn string_lexeme(&mut self, id: TermId) -> Option<Lexeme> {
        let conjuncts = self.conjuncts(id);
        if !conjuncts.iter().all(|&id| matches!(*self.get(id), Term::MinSize(..) | Term::MaxSize(..))) {
            return self.key_lexeme(id);
        }
        let (min, max) = self.sizes(&conjuncts);
        let text = characters(RegexAst::Regex(ANY_SPELLING.into()), min, max)?;
        let regex = RegexAst::Concat(vec![RegexAst::Byte(b'"'), text, RegexAst::Byte(b'"')]);
        Some(Lexeme { breadth: self.breadth(id), ..Lexeme::narrow(regex, min.saturating_add(2)) })
    }

    /// As [`Self::string_lexeme`], with one spelling for each string: no escape can disguise a key or slip past a `not`.
    pub fn key_lexeme(&mut self, id: TermId) -> Option<Lexeme> {
        if let Some(spellings) = self.string_spellings(id) {
            let cost = spellings.iter().map(String::len).min()? as u64;
            return Some(Lexeme::narrow(RegexAst::Or(spellings.into_iter().map(RegexAst::Literal).collect()), cost));
        }
        self.spelled_lexeme(id, &quoted, &|terms, id| terms.key_lexeme(id))
    }

    /// The strings that fit, as they are, within what `frame` puts around them. It may leave some out.
    pub fn unquoted_lexeme(&mut self, id: TermId, frame: Spell) -> Option<Lexeme> {
        let Some(strings) = self.listed_strings(id) else {
            return self.spelled_lexeme(id, frame, &|terms, id| terms.unquoted_lexeme(id, frame));
        };
        let texts = || strings.iter().filter_map(Value::as_str);
        let regex = frame(RegexAst::Or(texts().map(|text| RegexAst::Literal(text.into())).collect()));
        let cost = texts().map(str::len).min()? as u64;
        (!self.required_automaton(regex.clone())?.is_empty()).then(|| Lexeme::narrow(regex, cost))
    }

    /// For a formula that does not list its strings. If its patterns are too costly, `retry` gets it without them.
    fn spelled_lexeme(
        &mut self,
        id: TermId,
        spell: Spell,
        retry: &dyn Fn(&mut Self, TermId) -> Option<Lexeme>,
    ) -> Option<Lexeme> {
        let (regex, breadth) = (spell(self.text_regex(id)), self.breadth(id));
        if breadth != Breadth::Open {
            let has_patterns = self.has_pattern(id, false) || self.has_pattern(id, true);
            let automaton = if has_patterns {
                self.automaton(regex.clone())
            } else {
                Some(self.required_automaton(regex.clone())?)
            };
            if automaton.as_ref().is_some_and(Automaton::is_empty) {
                return None;
            }
            if has_patterns && !automaton.is_some_and(|automaton| self.rehearse(id, spell, automaton)) {
                let id = self.without_patterns(id);
                return retry(self, id);
            }
        }
        Some(Lexeme { breadth, ..Lexeme::narrow(regex, self.sizes(&self.conjuncts(id)).0.saturating_add(4)) })
    }

    fn text_regex(&mut self, id: TermId) -> RegexAst {
        match self.regex(id, Side::Inner) {
            text if matches!(*self.get(id), Term::Matches(_)) => text,
            text => RegexAst::And(vec![any_text(), text]),
        }
    }

    /// Whether masks can follow the `automaton` of a formula with patterns to the end of any string.
    fn rehearse(&mut self, id: TermId, spell: Spell, mut automaton: Automaton) -> bool {
        // Our own expressions for formats are cheap, as long as they stand alone.
        if matches!(*self.get(id), Term::Matches(index) if self.patterns[index].format.is_some()) {
            return true;
        }
        // Complements multiply states. If they are too many, the next attempt does without negation.
        if self.has_pattern(id, true) {
            if self.enforcement == Enforcement::Everything {
                _ = self.with_fuel(&mut automaton, Automaton::rehearse_first_mask);
            } else if automaton.rehearse_first_mask().is_err() {
                return false;
            }
        }
        let (min, max) = self.sizes(&self.conjuncts(id));
        let room = min.saturating_add(REHEARSED_CHARS);
        if max.is_some_and(|max| max > room) {
            let limit = self.make(Term::MaxSize(Kind::String, room));
            let shorter = self.and([id, limit]);
            match Automaton::new(spell(self.text_regex(shorter)), Automaton::REHEARSAL_FUEL) {
                Ok(shorter) if shorter.is_empty() => {}
                Ok(shorter) => automaton = shorter,
                Err(_) => return false,
            }
        }
        let left = TOTAL_REHEARSAL_FUEL.saturating_sub(self.rehearsal_fuel_spent);
        automaton.set_fuel(left.clamp(MIN_REHEARSAL_FUEL, Automaton::REHEARSAL_FUEL));
        let verdict = automaton.rehearse_long_texts();
        self.rehearsal_fuel_spent += automaton.fuel_spent();
        verdict.is_ok()
    }

    /// Leaves the formula's patterns and formats to the validator, and keeps the rest.
    fn without_patterns(&mut self, id: TermId) -> TermId {
        self.rewrite(id, &mut |terms, statement| {
            let negated = if let Term::Not(inner) = statement { Some(terms.get(*inner)) } else { None };
            let &Term::Matches(index) = negated.as_deref().unwrap_or(statement) else { return None };
            terms.unenforced.extend(terms.patterns[index].keywords.iter().cloned());
            Some(TRUE)
        })
    }

    /// Whether the formula has a pattern or a format that is `negated`, or one that is not.
    pub fn has_pattern(&mut self, id: TermId, negated: bool) -> bool {
        self.spend(1);
        match &*self.get(id) {
            _ if self.is_exhausted() => false,
            Term::And(parts) | Term::Or(parts) => parts.iter().any(|&part| self.has_pattern(part, negated)),
            Term::Not(inner) => self.has_pattern(*inner, !negated),
            Term::Matches(_) => !negated,
            _ => false,
        }
    }

    /// Right for valid UTF-8 only, as a complement also matches other bytes.
    fn regex(&mut self, id: TermId, side: Side) -> RegexAst {
        self.spend(10);
        let length = |min, max| characters(RegexAst::Regex("(?s:.)".into()), min, max).unwrap_or(RegexAst::NoMatch);
        match &*self.get(id) {
            _ if self.is_exhausted() => RegexAst::NoMatch,
            Term::And(parts) => {
                let (min, max) = self.sizes(parts);
                let others =
                    parts.iter().filter(|&&id| !matches!(*self.get(id), Term::MinSize(..) | Term::MaxSize(..)));
                let others: Vec<TermId> = others.copied().collect();
                RegexAst::And(others.into_iter().map(|id| self.regex(id, side)).chain([length(min, max)]).collect())
            }
            Term::Or(parts) => RegexAst::Or(parts.iter().map(|&part| self.regex(part, side)).collect()),
            Term::Not(inner) => {
                RegexAst::Not(Box::new(self.regex(*inner, if side == Side::Inner { Side::Outer } else { Side::Inner })))
            }
            Term::MinSize(_, size) => length(*size, None),
            Term::MaxSize(_, size) => length(0, Some(*size)),
            Term::Texts(texts) => RegexAst::Or(texts.iter().map(|text| RegexAst::Literal(text.to_string())).collect()),
            Term::Matches(index) => match (&self.patterns[*index], side) {
                (Pattern { outer: Some(outer), .. }, Side::Outer) => outer.clone(),
                (pattern, _) => pattern.inner.clone(),
            },
            _ => any_text(),
        }
    }
}

fn quoted(mut text: RegexAst) -> RegexAst {
    drop_nul(&mut text);
    RegexAst::JsonQuote(Box::new(text), JsonQuoteOptions { raw_mode: false, ..JsonQuoteOptions::no_unicode_raw() })
}

/// The expression counts in 32 bits; no answer gets near that, so a larger maximum is none.
fn characters(character: RegexAst, min: u64, max: Option<u64>) -> Option<RegexAst> {
    let (min, max) = (i32::try_from(min).ok()?, max.and_then(|max| i32::try_from(max).ok()));
    max.is_none_or(|max| min <= max)
        .then(|| RegexAst::Repeat(Box::new(character), min as u32, max.map_or(u32::MAX, |max| max as u32)))
}
