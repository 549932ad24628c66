//! What the model itself thought of each value in an answer, worked out from the log probabilities of its tokens.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::generate::{Generated, Part, TokenLogprob};
use crate::{Format, pointer};

/// How sure the model was of one value, and how far the mask pushed it. Each number is from 0 to 1, before the
/// penalties and the temperature, and `probability = masked_probability * (1 - removed)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Field {
    /// The model's own probability of the value's tokens.
    pub probability: f32,
    /// Their probability among the tokens that the mask allowed.
    pub masked_probability: f32,
    /// The probability that the model would have left the format somewhere in the value. Near 1, it was forced.
    pub removed: f32,
}

impl Field {
    /// A value that the engine wrote, wholly or in part.
    const FILLED: Self = Self { probability: 0.0, masked_probability: 0.0, removed: 1.0 };

    fn of(tokens: &[&TokenLogprob]) -> Self {
        let own: f32 = tokens.iter().map(|token| token.logprob).sum();
        let allowed: f32 = tokens.iter().map(|token| token.allowed_logprob).sum();
        Self {
            probability: own.exp(),
            masked_probability: (own - allowed).exp().min(1.0),
            removed: 1.0 - allowed.exp(),
        }
    }

    /// A value is doubtful both where it had close rivals and where the model wanted something else altogether.
    pub(super) fn confidence(&self) -> f32 {
        self.probability.min(1.0)
    }
}

/// The fields of `content` by JSON pointer, if it parses. An answer whose format is not JSON is one field, at the
/// pointer `""`. `content` has the offsets of what the model wrote, unless a repair has taken text off its front.
pub(super) fn fields(content: &str, reply: &Generated, format: &Format) -> Option<BTreeMap<String, Field>> {
    let tokens: Vec<_> = reply.logprobs.iter().filter(|token| token.part == Part::Answer).collect();
    let written: Vec<u8> = tokens.iter().flat_map(|token| &token.bytes).copied().collect();
    let offset =
        if content.len() < reply.content.len() { memchr::memmem::find(&written, content.as_bytes())? } else { 0 };
    let values = if format.is_json() { leaves(content)? } else { vec![(String::new(), 0..content.len())] };

    let mut end = 0;
    let ends = tokens.iter().map(|token| {
        end += token.bytes.len();
        end
    });
    let ends: Vec<usize> = ends.collect();
    let token_at = |byte: usize| ends.partition_point(|&end| end <= offset + byte);
    let field = |span: Range<usize>| {
        let tokens = tokens.get(token_at(span.start)..=token_at(span.end.checked_sub(1)?));
        Some(tokens.map_or(Field::FILLED, Field::of))
    };
    Some(values.into_iter().filter_map(|(pointer, span)| Some((pointer, field(span)?))).collect())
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

/// The pointer and the bytes of each scalar and each empty array or object in `text`, if that is JSON.
///
/// A number's bytes include the one after it: that is where the mask stops a model that wants `12.5` for an integer.
fn leaves(text: &str) -> Option<Vec<(String, Range<usize>)>> {
    let leaves = pointer::values(text)?.into_iter().filter(|value| value.is_leaf).map(|value| {
        let is_number = text[value.bytes.clone()].ends_with(|last: char| last.is_ascii_digit());
        (value.pointer, value.bytes.start..text.len().min(value.bytes.end + usize::from(is_number)))
    });
    Some(leaves.collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_number_includes_the_byte_that_ends_it() {
        let leaves = super::leaves(r#"[-1.5,"a"]"#).unwrap();
        assert_eq!(leaves, [("/0".into(), 1..6), ("/1".into(), 6..9)]);
        assert_eq!(super::leaves("12"), Some(vec![(String::new(), 0..2)]));
    }
}
