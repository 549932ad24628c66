//! What the model itself thought of each value in an answer, worked out from the log probabilities of its tokens.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use crate::{Answer, Finish, Format, Part, TokenLogprob};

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
}

/// The fields of an answer by JSON pointer, if it has log probabilities and was finished. An answer whose format is not
/// JSON is one field, at the pointer `""`.
pub fn fields(answer: &Answer, format: &Format) -> Option<BTreeMap<String, Field>> {
    let tokens: Vec<_> = answer.logprobs.as_ref()?.iter().filter(|token| token.part == Part::Answer).collect();
    let content = answer.content.as_str();
    let written: Vec<u8> = tokens.iter().flat_map(|token| &token.bytes).copied().collect();
    // A repair has taken text off the front, or put an ending on.
    let offset = match answer.finish {
        Finish::Stop => memchr::memmem::find(&written, content.as_bytes())?,
        Finish::Closed => 0,
        Finish::Length | Finish::Cancelled => return None,
    };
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

/// The pointer and the bytes of each scalar and each empty array or object in `text`, if that is JSON.
///
/// A number's bytes include the one after it: that is where the mask stops a model that wants `12.5` for an integer.
fn leaves(text: &str) -> Option<Vec<(String, Range<usize>)>> {
    // This parse limits the depth, and with it how often the walk below reads a byte.
    serde_json::from_str::<Value>(text).ok()?;
    let mut leaves = Vec::new();
    let mut unvisited = vec![(String::new(), serde_json::from_str::<&RawValue>(text).ok()?.get())];
    while let Some((pointer, value)) = unvisited.pop() {
        let children = children(value)?;
        if children.is_empty() {
            let start = value.as_ptr().addr() - text.as_ptr().addr();
            let is_number = value.ends_with(|last: char| last.is_ascii_digit());
            leaves.push((pointer, start..text.len().min(start + value.len() + usize::from(is_number))));
        } else {
            unvisited.extend(children.into_iter().map(|(step, child)| (format!("{pointer}/{step}"), child.get())));
        }
    }
    Some(leaves)
}

/// The members of a JSON value, each with its step in a pointer.
fn children(value: &str) -> Option<Vec<(String, &RawValue)>> {
    Some(if value.starts_with('{') {
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(value).ok()?;
        members.into_iter().map(|(key, member)| (key.replace('~', "~0").replace('/', "~1"), member)).collect()
    } else if value.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(value).ok()?;
        items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
    } else {
        Vec::new()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_leaf_has_its_pointer_and_its_bytes() {
        let text = r#" {"a/b~": ["森,]", {"n": -1.5}], "": {}, "z": null}"#;
        let mut leaves: Vec<_> = super::leaves(text).unwrap().into_iter().map(|(at, span)| (at, &text[span])).collect();
        leaves.sort();
        let expected = [("/", "{}"), ("/a~1b~0/0", "\"森,]\""), ("/a~1b~0/1/n", "-1.5}"), ("/z", "null")];
        assert_eq!(leaves, expected.map(|(pointer, bytes)| (pointer.to_owned(), bytes)));
        assert_eq!(super::leaves("12"), Some(vec![(String::new(), 0..2)]));
        assert_eq!(super::leaves("{\"a\": 1"), None);
    }
}
