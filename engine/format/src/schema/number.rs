//! Formulas about numbers, as regular expressions over their digits.
//!
//! The validator sees a number after it has been rounded to 64 bits. Rounding keeps order, so comparing digits with an
//! inclusive limit is safe; an exclusive limit becomes the next float inside it. Where rounding could turn a number
//! into a multiple or a whole number, only 15 digits are allowed, which a float holds exactly.

use llguidance::derivre::RegexAst;
use serde_json::Number;

use super::term::{Term, TermArena, TermId};
use crate::constraint::rules::{Distinct, Lexeme};

/// The longest run of digits.
const MAX_DIGITS: usize = 24;
const INTEGER: &str = "0|-?[1-9][0-9]{0,23}";
const FRACTION: &str = r"-?(0|[1-9][0-9]{0,14})\.[0-9]{1,24}|-?[1-9](\.[0-9]{1,24})?[eE][+-]?[0-9]{1,2}";
const EXACT_IN_A_FLOAT: &str = r"-?[0-9.]{1,15}";
/// Below this, whole numbers and floats compare without loss.
const EXACT_LIMIT: f64 = 1e15;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Bound {
    pub limit: Number,
    pub upper: bool,
    pub strict: bool,
}

/// `digits` × 10^-`scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Divisor {
    digits: u32,
    scale: u32,
}

impl Divisor {
    /// `None` if the automaton, which has a state for each remainder, would be too large.
    pub fn new(number: &Number) -> Option<Self> {
        let Decimal { whole, fraction, .. } = Decimal::of(number);
        let digits = format!("{whole}{fraction}").parse().ok().filter(|digits| (1..=100_000).contains(digits))?;
        (fraction.len() <= 8).then_some(Self { digits, scale: fraction.len() as u32 })
    }

    /// A remainder automaton insists on all its decimals, so there is one for each number of them.
    fn regex(self) -> RegexAst {
        let with_decimals = |decimals| {
            let mut divisor = self.digits;
            for factor in (decimals..self.scale).flat_map(|_| [2, 5]) {
                divisor /= if divisor.is_multiple_of(factor) { factor } else { 1 };
            }
            let zeros = if decimals == 0 { r"(\.0+)?" } else { "0*" };
            RegexAst::Concat(vec![RegexAst::MultipleOf(divisor, decimals), regex(zeros)])
        };
        RegexAst::Concat(vec![regex("-?"), RegexAst::Or((0..=self.scale).map(with_decimals).collect())])
    }
}

/// `1.0` and `1` are the same number.
pub(super) fn canonical(number: &Number) -> Number {
    let whole = number.as_f64().filter(|value| number.is_f64() && value.fract() == 0.0);
    whole.and_then(|value| Number::from_i128(value as i128)).unwrap_or_else(|| number.clone())
}

fn regex(text: &str) -> RegexAst {
    RegexAst::Regex(text.into())
}

fn float(number: &Number) -> f64 {
    number.as_f64().unwrap_or_default()
}

/// `None` if no number fits.
pub(super) fn lexeme(terms: &mut TermArena, id: TermId) -> Option<Lexeme> {
    let regex = spelled(terms, id);
    let plain = terms.conjuncts(id).iter().all(|&part| *terms.get(part) == Term::Integer);
    (plain || !terms.required_automaton(regex.clone())?.is_empty()).then(|| Lexeme::narrow(regex, 1))
}

/// One spelling for each number that fits, if the formula lists them or allows a short run of integers.
pub(super) fn spellings(terms: &mut TermArena, id: TermId) -> Option<Vec<String>> {
    let conjuncts = terms.conjuncts(id);
    let mut texts: Vec<String> = match terms.candidates(id) {
        Some(values) => values.iter().filter_map(|value| Some(Decimal::of(value.as_number()?).to_string())).collect(),
        None => {
            let (low, high) = range(terms, &conjuncts);
            let is_integer = conjuncts.iter().any(|&part| *terms.get(part) == Term::Integer);
            let short = is_integer && high - low <= 2.0 + Distinct::MAX_ITEMS as f64 && low.abs() < EXACT_LIMIT;
            short.then(|| (low as i64..=high as i64).map(|integer| integer.to_string()).collect())?
        }
    };
    let regex = spelled(terms, id);
    let mut automaton = terms.required_automaton(regex)?;
    texts.retain(|text| terms.with_fuel(&mut automaton, |automaton| automaton.matches(text)));
    Some(texts)
}

/// Whether no number fits `id`, judging by the constants it lists or the bounds among its `direct` conjuncts.
pub(super) fn contradict(terms: &mut TermArena, id: TermId, direct: &[TermId]) -> bool {
    let (low, high) = range(terms, direct);
    let rules_out = |terms: &TermArena, number: &Number| {
        !(low..=high).contains(&float(number))
            || direct.iter().any(|&part| match &*terms.get(part) {
                Term::Equals(other) => other != number,
                Term::Integer => float(number).fract() != 0.0,
                Term::Not(inner) => matches!(&*terms.get(*inner), Term::Equals(other) if other == number),
                _ => false,
            })
    };
    let numbers = terms.candidates(id);
    low > high || numbers.is_some_and(|all| all.iter().filter_map(|it| it.as_number()).all(|it| rules_out(terms, it)))
}

/// An inclusive range of floats that holds every number within these conjuncts' bounds.
fn range(terms: &TermArena, conjuncts: &[TermId]) -> (f64, f64) {
    conjuncts.iter().fold((f64::NEG_INFINITY, f64::INFINITY), |(low, high), &part| {
        let Term::Bound(bound) = &*terms.get(part) else { return (low, high) };
        let limit = float(&bound.limit);
        let limit = if limit.abs() < EXACT_LIMIT { bound.inclusive_float() } else { limit };
        if bound.upper { (low, high.min(limit)) } else { (low.max(limit), high) }
    })
}

fn spelled(terms: &mut TermArena, id: TermId) -> RegexAst {
    let (integer, others): (Vec<TermId>, Vec<TermId>) =
        terms.conjuncts(id).into_iter().partition(|&part| *terms.get(part) == Term::Integer);
    let spelling = if integer.is_empty() { regex(&format!("{INTEGER}|{FRACTION}")) } else { regex(INTEGER) };
    RegexAst::And(others.into_iter().map(|part| fitting(terms, part)).chain([spelling]).collect())
}

/// Among well-spelled numbers, matches only those that fit.
fn fitting(terms: &mut TermArena, id: TermId) -> RegexAst {
    terms.spend(20);
    let exact = |digits| RegexAst::And(vec![digits, regex(EXACT_IN_A_FLOAT)]);
    let shortest = r"-?[0-9]+(\.[0-9]*[1-9])?";
    match &*terms.get(id) {
        _ if terms.is_exhausted() => RegexAst::NoMatch,
        Term::And(parts) if !parts.is_empty() => RegexAst::And(parts.iter().map(|&id| fitting(terms, id)).collect()),
        Term::Or(parts) => RegexAst::Or(parts.iter().map(|&part| fitting(terms, part)).collect()),
        Term::Integer => regex(INTEGER),
        Term::Equals(number) => {
            let decimal = Decimal::of(number);
            let zeros = if decimal.fraction.is_empty() { r"(\.0)?" } else { "0?" };
            RegexAst::Concat(vec![RegexAst::Literal(decimal.to_string()), regex(zeros)])
        }
        Term::Bound(bound) => bound.regex(),
        Term::MultipleOf(divisor) => exact(divisor.regex()),
        Term::Not(inner) => match &*terms.get(*inner) {
            Term::Equals(limit) => RegexAst::Or(
                [false, true].map(|upper| Bound { limit: limit.clone(), upper, strict: true }.regex()).into(),
            ),
            Term::MultipleOf(of) => exact(RegexAst::And(vec![regex(shortest), RegexAst::Not(Box::new(of.regex()))])),
            _ => exact(regex(r"-?[0-9]+\.0*[1-9][0-9]*")),
        },
        _ => regex(".*"),
    }
}

impl Bound {
    fn inclusive_float(&self) -> f64 {
        match (self.strict, self.upper) {
            (false, _) => float(&self.limit),
            (true, false) => float(&self.limit).next_up(),
            (true, true) => float(&self.limit).next_down(),
        }
    }

    fn inclusive(&self) -> Decimal {
        match self.limit.as_i128() {
            _ if !self.strict => Decimal::of(&self.limit),
            Some(limit) if limit.abs() as f64 >= EXACT_LIMIT && limit > i64::MIN.into() => {
                Decimal::parse(&(if self.upper { limit - 1 } else { limit + 1 }).to_string())
            }
            _ => Decimal::of_float(self.inclusive_float().clamp(f64::MIN, f64::MAX)),
        }
    }

    fn regex(&self) -> RegexAst {
        let limit = self.inclusive();
        // An exponent is allowed only where the sign alone settles the matter.
        regex(&match (self.upper, limit.negative) {
            (false, false) if limit.whole == "0" && limit.fraction.is_empty() => "[0-9].*".into(),
            (false, false) => limit.at_least(),
            (false, true) => format!("[0-9].*|-({})", limit.at_most()),
            (true, false) => format!("-.*|{}", limit.at_most()),
            (true, true) => format!("-({})", limit.at_least()),
        })
    }
}

/// No leading zeros in `whole`, and no trailing zeros in `fraction`.
struct Decimal {
    negative: bool,
    whole: String,
    fraction: String,
}

impl Decimal {
    const ANY_FRACTION: &str = r"(\.[0-9]+)?";

    fn of(number: &Number) -> Self {
        if number.is_f64() { Self::of_float(float(number)) } else { Self::parse(&number.to_string()) }
    }

    /// Large floats are compared with exact integers, so they need all their digits and not just enough to round.
    fn of_float(value: f64) -> Self {
        Self::parse(&if value.abs() < EXACT_LIMIT { (value + 0.0).to_string() } else { format!("{value:.3}") })
    }

    fn parse(text: &str) -> Self {
        let magnitude = text.trim_start_matches('-');
        let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
        Self { negative: text.starts_with('-'), whole: whole.into(), fraction: fraction.trim_end_matches('0').into() }
    }

    /// One digit more than any number has settles every comparison.
    fn fraction(&self) -> &str {
        &self.fraction[..self.fraction.len().min(MAX_DIGITS + 1)]
    }

    /// Magnitudes no smaller than this one.
    fn at_least(&self) -> String {
        let (whole, fraction, any) = (&self.whole, self.fraction(), Self::ANY_FRACTION);
        let mut options = vec![format!("[1-9][0-9]{{{},}}{any}", whole.len())];
        if whole.len() <= MAX_DIGITS {
            options.extend(departures(whole, true).map(|(start, left)| format!("{start}[0-9]{{{left}}}{any}")));
            options.extend(departures(fraction, true).map(|(start, _)| format!(r"{whole}\.{start}[0-9]*")));
            options.push(if fraction.is_empty() {
                format!("{whole}{any}")
            } else {
                format!(r"{whole}\.{fraction}[0-9]*")
            });
        }
        options.join("|")
    }

    /// Magnitudes no larger than this one.
    fn at_most(&self) -> String {
        let (whole, fraction, any) = (&self.whole, self.fraction(), Self::ANY_FRACTION);
        if whole.len() > MAX_DIGITS {
            return format!("[0-9]+{any}");
        }
        let mut options = vec![whole.clone(), format!(r"{whole}\.{fraction}0*")];
        options.extend((whole.len() > 1).then(|| format!("[0-9]{{1,{}}}{any}", whole.len() - 1)));
        options.extend(departures(whole, false).map(|(start, left)| format!("{start}[0-9]{{{left}}}{any}")));
        options.extend(departures(fraction, false).map(|(start, _)| format!(r"{whole}\.{start}[0-9]*")));
        options.extend((1..fraction.len()).map(|kept| format!(r"{whole}\.{}", &fraction[..kept])));
        options.join("|")
    }
}

impl std::fmt::Display for Decimal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (sign, point) = (if self.negative { "-" } else { "" }, if self.fraction.is_empty() { "" } else { "." });
        write!(formatter, "{sign}{}{point}{}", self.whole, self.fraction)
    }
}

/// For each place in `digits`: a pattern that agrees up to there and then goes above or below, and the places left.
fn departures(digits: &str, above: bool) -> impl Iterator<Item = (String, usize)> {
    digits.bytes().enumerate().filter_map(move |(at, digit)| {
        let (low, high) = if above { (digit + 1, b'9') } else { (b'0', digit - 1) };
        (low <= high).then(|| (format!("{}[{}-{}]", &digits[..at], low as char, high as char), digits.len() - at - 1))
    })
}
