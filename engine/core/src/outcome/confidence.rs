//! What the model itself thought of each value in an answer, worked out from the log probabilities of its tokens.

use std::collections::BTreeMap;
use std::ops::Range;

use qwen_run_format::{Format, pointer};
use unicode_width::UnicodeWidthChar;

use crate::generate::Generated;
use crate::report::{CONFIDENCE_ALTERNATIVES, Field, Part, TokenLogprob};

impl Field {
    /// A value that the engine wrote, wholly or in part.
    const FILLED: Self = Self { probability: 0.0, masked_probability: 0.0, removed: 1.0 };

    fn of(tokens: &[(isize, &TokenLogprob)]) -> Self {
        let own: f32 = tokens.iter().map(|(_, token)| token.logprob).sum();
        let allowed: f32 = tokens.iter().map(|(_, token)| token.allowed_logprob).sum();
        Self {
            probability: own.exp(),
            masked_probability: (own - allowed).exp().min(1.0),
            removed: 1.0 - allowed.exp(),
        }
    }
}

/// The weight of what the mask removed. It is less than that of a rival value, since the model often wanted the same
/// value in a form that we do not recognize.
const REMOVED_WEIGHT: f32 = 0.5;

/// The probability of a value rather than of its tokens: `29.30` is no rival of `29.3`, nor `March 5`, as the source
/// spells it, of `2025-03-05`.
#[derive(Clone, Copy, Default)]
pub(super) struct Odds {
    /// Among the values that the mask allows.
    pub share: f32,
    /// Of keeping to those.
    allowed: f32,
}

impl Odds {
    pub fn confidence(self) -> f32 {
        self.share * self.allowed.powf(REMOVED_WEIGHT)
    }
}

/// One value of an answer, and the tokens that wrote it.
pub(super) struct Written<'a> {
    pub pointer: String,
    text: &'a [u8],
    /// Each with where it begins in `text`, which may be before its start. Absent if the engine wrote some of the value.
    tokens: Option<Vec<(isize, &'a TokenLogprob)>>,
}

impl Written<'_> {
    pub fn field(&self) -> Field {
        self.tokens.as_ref().map_or(Field::FILLED, |tokens| Field::of(tokens))
    }

    /// `source` is the value as the source spells it.
    pub fn odds(&self, source: Option<&str>) -> Odds {
        self.weighted_odds(source, 1.0)
    }

    fn weighted_odds(&self, source: Option<&str>, weight: f32) -> Odds {
        let of_token = |&(at, token): &(isize, &TokenLogprob)| {
            let (mut own, mut allowed) = (token.logprob.exp(), token.allowed_logprob.exp());
            for other in token.top.iter().take(CONFIDENCE_ALTERNATIVES).filter(|other| other.id != token.id) {
                let text = match usize::try_from(at) {
                    Ok(at) if at > 0 => [&self.text[..at], &other.bytes].concat(),
                    _ => other.bytes.trim_ascii_start().to_vec(),
                };
                let unquoted = text.strip_prefix(b"\"").unwrap_or(&text);
                let copies = !other.allowed
                    && !unquoted.is_empty()
                    && source.is_some_and(|it| it.as_bytes().starts_with(unquoted));
                if copies || self.is_spelled_by(&text, source) {
                    own += other.logprob.exp();
                    allowed += if other.allowed { 0.0 } else { other.logprob.exp() };
                }
            }
            let share = if own > 0.0 { (own / allowed).min(1.0) } else { 0.0 };
            Odds { share: share.powf(weight), allowed: allowed.min(1.0).powf(weight) }
        };
        let both = |a: Odds, b: Odds| Odds { share: a.share * b.share, allowed: a.allowed * b.allowed };
        self.tokens.iter().flatten().map(of_token).reduce(both).unwrap_or_default()
    }

    /// The same for a text in the model's own words, which has many wordings that are as good. It gets the odds of an
    /// average token, so that its length does not count against it.
    pub fn odds_by_token(&self) -> Odds {
        self.weighted_odds(None, 1.0 / self.tokens.as_ref().map_or(1, Vec::len) as f32)
    }

    /// The string, if it is one of so many words, or in a script without blanks of so many characters.
    pub fn sentence(&self) -> Option<String> {
        const WORDS: usize = 3;
        const WIDE_CHARS: usize = 8;
        let text: String = serde_json::from_slice(self.text).ok()?;
        let wide = text.chars().filter(|c| c.width() == Some(2)).count();
        (text.split_whitespace().count() >= WORDS || wide >= WIDE_CHARS).then_some(text)
    }

    /// Whether `text` is this whole value, with anything after it.
    fn is_spelled_by(&self, text: &[u8], source: Option<&str>) -> bool {
        // Any digit may follow a decimal point, unless it is being copied from `12.00`.
        let has_zero_decimals = source.is_some_and(|it| it.trim_end_matches('0').ends_with(['.', ',']));
        let number = |text: &[u8]| {
            let digits = text.iter().take_while(|byte| byte.is_ascii_digit() || b"-.".contains(byte)).count();
            str::from_utf8(&text[..digits]).ok()?.parse::<f64>().ok()
        };
        let is_number = serde_json::from_slice::<serde_json::Number>(self.text).is_ok();
        match self.text.last() {
            _ if is_number && text.ends_with(b".") && !has_zero_decimals => false,
            _ if is_number => number(text).is_some() && number(text) == number(self.text),
            Some(b'"' | b']' | b'}') => text.starts_with(self.text),
            _ => text == self.text,
        }
    }
}

/// The scalars and the empty arrays and objects of `content`, if it parses. An answer whose format is not JSON is one
/// value, at the pointer `""`. `content` has the offsets of what the model wrote, unless a repair has shortened it.
pub(super) fn values<'a>(content: &'a str, reply: &'a Generated, format: &Format) -> Option<Vec<Written<'a>>> {
    let (mut tokens, mut written) = (Vec::new(), Vec::new());
    for token in reply.logprobs.iter().filter(|token| token.part == Part::Answer) {
        tokens.push((written.len(), token));
        written.extend(&token.bytes);
    }
    let offset =
        if content.len() < reply.content.len() { memchr::memmem::find(&written, content.as_bytes())? } else { 0 };
    let token_at = |byte: usize| tokens.partition_point(|(start, token)| start + token.bytes.len() <= offset + byte);
    let leaves = match format.is_json() {
        true => {
            pointer::values(content)?.into_iter().filter(|it| it.is_leaf).map(|it| (it.pointer, it.bytes)).collect()
        }
        false => vec![(String::new(), 0..content.len())],
    };
    let value = |(pointer, bytes): (String, Range<usize>)| {
        let text = &content.as_bytes()[bytes.clone()];
        // The byte after a number is where the mask stops a model that wants `12.5` for an integer.
        let end = content.len().min(bytes.end + usize::from(text.last()?.is_ascii_digit()));
        let placed = |&(start, token): &(usize, _)| (start as isize - (offset + bytes.start) as isize, token);
        let tokens = tokens.get(token_at(bytes.start)..=token_at(end - 1)).map(|it| it.iter().map(placed).collect());
        Some(Written { pointer, text, tokens })
    };
    Some(leaves.into_iter().filter_map(value).collect())
}

/// Each choice's share of the probability that the model gave to them all. One that was not worth comparing has none.
pub(super) fn choices(choices: &[String], reply: &Generated) -> BTreeMap<String, f32> {
    let logprob = |choice: &String| match reply.choices.iter().find(|(text, _)| text == choice.as_bytes()) {
        Some(&(_, logprob)) => logprob,
        // The model had no say.
        None if *choice == reply.content => 0.0,
        None => f32::NEG_INFINITY,
    };
    let mut shares: BTreeMap<String, f32> = choices.iter().map(|choice| (choice.clone(), logprob(choice))).collect();
    let best = shares.values().copied().fold(f32::MIN, f32::max);
    let total: f32 = shares.values().map(|logprob| (logprob - best).exp()).sum();
    shares.values_mut().for_each(|share| *share = (*share - best).exp() / total);
    shares
}
