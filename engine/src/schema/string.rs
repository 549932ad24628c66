//! Formulas about strings, as regular expressions with intersection and complement.

use std::collections::HashSet;

use llguidance::api::ParserLimits;
use llguidance::derivre::{JsonQuoteOptions, RegexAst};
use llguidance::earley::lexerspec::LexerSpec;
use llguidance::earley::regexvec::{RegexVec, StateID};

use super::pattern::any_text;
use super::term::{Id, Term, Terms};
use crate::constraint::rules::{Breadth, Lexeme, Role};

/// One character of a string with no pattern, in any of JSON's spellings. Surrogates come in pairs.
const ANY_SPELLING: &str = concat!(
    r#"[^"\\\x00-\x1F]|\\(["\\/bfnrt]|u([0-9a-cA-CefEF][0-9a-fA-F]{3}|[dD][0-7][0-9a-fA-F]{2}"#,
    r"|[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}))",
);

/// A `pattern` or a `format`.
pub(super) struct Pattern {
    /// Matches only strings that fit.
    pub inner: RegexAst,
    /// Matches all strings that fit, if `inner` does not.
    pub outer: Option<RegexAst>,
    /// The format's name, if it is one.
    pub format: Option<&'static str>,
    pub matcher: Option<Matcher>,
}

/// Which way an expression may err, where a format is known only between two expressions.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Inner,
    Outer,
}

/// A lazy automaton with a limit on its work.
pub(super) struct Matcher {
    lexer: RegexVec,
    start: StateID,
}

impl Matcher {
    const FUEL: u64 = 400_000;

    /// `None` if it is too much work to learn whether anything matches.
    pub fn new(regex: RegexAst, terms: &mut Terms) -> Option<Self> {
        let mut spec = LexerSpec::new().ok()?;
        spec.setup_lexeme_class(RegexAst::NoMatch).ok()?;
        spec.add_greedy_lexeme(String::new(), regex, false, None, usize::MAX).ok()?;
        let lexer = spec.to_regex_vec(&mut ParserLimits { initial_lexer_fuel: Self::FUEL, ..Default::default() });
        terms.spend(200 + lexer.as_ref().map_or(Self::FUEL, RegexVec::total_fuel_spent) as usize / 4);
        let mut lexer = lexer.ok()?;
        Some(Self { start: lexer.initial_state(&spec.all_lexemes()), lexer })
    }

    /// As [`Self::new`], for an answer that the grammar depends on: without it the whole attempt fails.
    pub fn required(regex: RegexAst, terms: &mut Terms) -> Option<Self> {
        let matcher = Self::new(regex, terms);
        terms.spend(if matcher.is_some() { 0 } else { usize::MAX });
        matcher
    }

    pub fn is_empty(&self) -> bool {
        self.start.is_dead()
    }

    /// Builds the states that a first mask would meet. If that is too much work, the whole attempt fails.
    fn rehearse(&mut self, terms: &mut Terms) {
        const TOKEN_BYTES: usize = 16;
        self.lexer.set_fuel(Self::FUEL);
        let (mut seen, mut states) = (HashSet::new(), vec![self.start]);
        for _ in 0..TOKEN_BYTES {
            let moves = states.iter().flat_map(|&state| (0..=u8::MAX).map(move |byte| (state, byte)));
            let next = moves.map(|(state, byte)| self.lexer.transition(state, byte));
            states = next.filter(|state| !state.is_dead() && seen.insert(state.as_u32())).collect();
        }
        self.charge(terms);
    }

    /// Spends the fuel that was used since it was last set.
    fn charge(&self, terms: &mut Terms) {
        let used = (Self::FUEL - self.lexer.get_fuel()) as usize;
        terms.spend(if self.lexer.has_error() { usize::MAX } else { used / 4 });
    }

    pub fn matches(&mut self, text: &str, terms: &mut Terms) -> bool {
        self.lexer.set_fuel(Self::FUEL);
        let end = text.bytes().fold(self.start, |state, byte| self.lexer.transition(state, byte));
        self.charge(terms);
        self.lexer.state_desc(end).greedy_accepting.is_some()
    }
}

impl Terms {
    /// Whether `text` fits a formula narrowed to strings.
    pub fn text_fits(&mut self, id: Id, text: &str) -> bool {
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
        let matcher = pattern.matcher.take().or_else(|| Matcher::required(self.patterns[index].inner.clone(), self));
        let Some(mut matcher) = matcher else { return false };
        let matches = matcher.matches(text, self);
        self.patterns[index].matcher = Some(matcher);
        matches
    }

    /// The strings that fit, in quotes, if the formula lists them.
    pub fn string_spellings(&mut self, id: Id) -> Option<Vec<String>> {
        let mut spellings = Vec::new();
        for alternative in self.alternatives(id) {
            let mut candidates = self.candidates(alternative)?;
            candidates.retain(|value| value.as_str().is_some_and(|text| self.text_fits(alternative, text)));
            spellings.extend(candidates.iter().map(ToString::to_string));
        }
        Some(spellings)
    }

    pub fn has_no_string(&mut self, id: Id) -> bool {
        if let Some(spellings) = self.string_spellings(id) {
            return spellings.is_empty();
        }
        let (min, max) = self.sizes(&self.conjuncts(id));
        if max.is_some_and(|max| max < min) || self.breadth(id) != Breadth::Narrow {
            return max.is_some_and(|max| max < min);
        }
        let regex = RegexAst::And(vec![any_text(), self.regex(id, Side::Outer)]);
        Matcher::new(regex, self).is_some_and(|matcher| matcher.is_empty())
    }

    fn breadth(&self, id: Id) -> Breadth {
        let conjuncts = self.conjuncts(id);
        let is_size = |&id: &Id| matches!(*self.get(id), Term::MinSize(..) | Term::MaxSize(..));
        let is_exception = |&id: &Id| matches!(*self.get(id), Term::Not(of) if matches!(*self.get(of), Term::Texts(_)));
        match self.sizes(&conjuncts) {
            (_, None) if conjuncts.iter().all(|id| is_size(id) || is_exception(id)) => Breadth::Open,
            _ if conjuncts.iter().all(is_size) => Breadth::Counted,
            _ => Breadth::Narrow,
        }
    }

    /// `None` if no string fits.
    pub fn string_lexeme(&mut self, id: Id) -> Option<Lexeme> {
        let conjuncts = self.conjuncts(id);
        if !conjuncts.iter().all(|&id| matches!(*self.get(id), Term::MinSize(..) | Term::MaxSize(..))) {
            return self.key_lexeme(id);
        }
        let (min, max) = self.sizes(&conjuncts);
        let text = characters(RegexAst::Regex(ANY_SPELLING.into()), min, max)?;
        let regex = RegexAst::Concat(vec![RegexAst::Byte(b'"'), text, RegexAst::Byte(b'"')]);
        Some(Lexeme { regex, breadth: self.breadth(id), cost: min.saturating_add(2), role: Role::Syntax })
    }

    /// As [`Self::string_lexeme`], with one spelling for each string: no escape can disguise a key or slip past a `not`.
    pub fn key_lexeme(&mut self, id: Id) -> Option<Lexeme> {
        if let Some(spellings) = self.string_spellings(id) {
            let cost = spellings.iter().map(String::len).min()? as u64;
            return Some(Lexeme::narrow(RegexAst::Or(spellings.into_iter().map(RegexAst::Literal).collect()), cost));
        }
        let text = match self.regex(id, Side::Inner) {
            text if matches!(*self.get(id), Term::Matches(_)) => text,
            text => RegexAst::And(vec![any_text(), text]),
        };
        let options = JsonQuoteOptions { raw_mode: false, ..JsonQuoteOptions::no_unicode_raw() };
        let (regex, breadth) = (RegexAst::JsonQuote(Box::new(text), options), self.breadth(id));
        if breadth != Breadth::Open {
            let mut matcher = Matcher::required(regex.clone(), self).filter(|matcher| !matcher.is_empty())?;
            // Complements multiply states, which would otherwise run out of fuel in the middle of an answer.
            if self.has_pattern(id, true) {
                matcher.rehearse(self);
            }
        }
        Some(Lexeme { regex, breadth, cost: self.sizes(&self.conjuncts(id)).0.saturating_add(4), role: Role::Syntax })
    }

    /// Whether the formula has a pattern or a format that is `negated`, or one that is not.
    pub fn has_pattern(&mut self, id: Id, negated: bool) -> bool {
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
    fn regex(&mut self, id: Id, side: Side) -> RegexAst {
        self.spend(10);
        let length = |min, max| characters(RegexAst::Regex("(?s:.)".into()), min, max).unwrap_or(RegexAst::NoMatch);
        match &*self.get(id) {
            _ if self.is_exhausted() => RegexAst::NoMatch,
            Term::And(parts) => {
                let (min, max) = self.sizes(parts);
                let others =
                    parts.iter().filter(|&&id| !matches!(*self.get(id), Term::MinSize(..) | Term::MaxSize(..)));
                let others: Vec<Id> = others.copied().collect();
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

/// The expression counts in 32 bits; no answer gets near that, so a larger maximum is none.
fn characters(character: RegexAst, min: u64, max: Option<u64>) -> Option<RegexAst> {
    let (min, max) = (i32::try_from(min).ok()?, max.and_then(|max| i32::try_from(max).ok()));
    max.is_none_or(|max| min <= max)
        .then(|| RegexAst::Repeat(Box::new(character), min as u32, max.map_or(u32::MAX, |max| max as u32)))
}
