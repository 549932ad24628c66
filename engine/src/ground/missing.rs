//! The values that the source lacks.
//!
//! The mask lets the model write null for any grounded value, so that it never has to pick a span at random. Where the
//! schema forbids that null, the value is left out if the schema allows that.

use std::iter::successors;

use serde_json::Value;

use crate::Schema;
use crate::pointer::{self, Spanned, parent};

/// Takes the place of each byte that is left out, so that the rest keeps its offsets. It is a blank to JSON, and the
/// mask never writes it.
pub(crate) const BLANK: char = '\r';

/// What became of the nulls that the schema forbids, by their pointers.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Missing {
    pub left_out: Vec<String>,
    /// Those that the schema insists on.
    pub required: Vec<String>,
}

/// Blanks out what is missing from `answer`, unless some of it is required. An answer with other faults stays as it is.
pub(crate) fn leave_out(schema: &Schema, answer: &mut String) -> Missing {
    let forbidden = |text: &str| schema.forbidden_nulls(&serde_json::from_str(text).ok()?);
    let Some(nulls) = forbidden(answer).filter(|nulls| !nulls.is_empty()) else { return Missing::default() };
    let mut text = answer.clone();
    let mut missing = Missing::default();
    let mut gone: Option<String> = None;
    // From the end, so that leaving out an item changes no pointer that is still to come.
    let values = pointer::values(answer).unwrap_or_default();
    for null in values.iter().rev().map(|value| &value.pointer).filter(|pointer| nulls.contains(pointer)) {
        let holders = || successors(Some(null.as_str()), |&pointer| parent(pointer));
        if !holders().any(|holder| gone.as_deref() == Some(holder)) {
            let whole: Value = serde_json::from_str(&text).unwrap_or_default();
            // An array or object that holds nothing else may go too, or become null.
            let mut empty = holders().take_while(|holder| whole.pointer(holder).is_some_and(holds_only_nulls));
            let mended = empty.find_map(|holder| {
                let as_null = nulled(&text, holder)
                    .filter(|it| forbidden(it).is_some_and(|nulls| !nulls.iter().any(|it| it == holder)));
                Some((
                    holder,
                    as_null.or_else(|| {
                        without(&text, holder, |list| schema.may_be_tuple(&whole, list))
                            .filter(|it| forbidden(it).is_some())
                    })?,
                ))
            });
            let Some((holder, mended)) = mended else {
                missing.required.insert(0, null.clone());
                continue;
            };
            (gone, text) = (Some(holder.into()), mended);
        }
        missing.left_out.insert(0, null.clone());
    }
    match missing.required.is_empty() {
        true => *answer = text,
        false => missing.left_out.clear(),
    }
    missing
}

fn holds_only_nulls(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().all(holds_only_nulls),
        Value::Object(members) => members.values().all(holds_only_nulls),
        scalar => scalar.is_null(),
    }
}

fn nulled(text: &str, pointer: &str) -> Option<String> {
    let value = pointer::values(text)?.into_iter().find(|value| value.pointer == pointer)?;
    let blanks = BLANK.to_string().repeat(value.bytes.len().checked_sub("null".len())?);
    Some(format!("{}null{blanks}{}", &text[..value.bytes.start], &text[value.bytes.end..]))
}

/// `text` without an item or a member and its comma. No item of a tuple may move up.
fn without(text: &str, pointer: &str, is_tuple: impl Fn(&str) -> bool) -> Option<String> {
    let (values, holder) = (pointer::values(text)?, parent(pointer)?);
    let siblings: Vec<&Spanned> = values.iter().filter(|value| parent(&value.pointer) == Some(holder)).collect();
    let at = siblings.iter().position(|value| value.pointer == pointer)?;
    if at + 1 < siblings.len() && is_tuple(holder) {
        return None;
    }
    let end = siblings[at].bytes.end;
    let cut = match at.checked_sub(1) {
        Some(before) => siblings[before].bytes.end..end,
        None => {
            let inside = values.iter().find(|value| value.pointer == holder)?.bytes.start + 1;
            inside..if siblings.len() > 1 { end + text[end..].find(',')? + 1 } else { end }
        }
    };
    Some([&text[..cut.start], &BLANK.to_string().repeat(cut.len()), &text[cut.end..]].concat())
}
