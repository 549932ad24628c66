//! Compares an answer with the right one.

use std::cmp::Reverse;

use serde_json::{Number, Value};

/// An item of a longer list is paired only with those that are so near its own place.
const REACH: usize = 500;

/// Numbers are compared by value, strings apart from their white space, and arrays in order. An absent member is null.
pub fn same(expected: &Value, answer: &Value) -> bool {
    match (expected, answer) {
        (Value::Number(expected), Value::Number(answer)) => same_number(expected, answer),
        (Value::String(expected), Value::String(answer)) => expected.split_whitespace().eq(answer.split_whitespace()),
        // Spreadsheets write TRUE.
        (Value::String(text), Value::Bool(answer)) => text.trim().eq_ignore_ascii_case(&answer.to_string()),
        (Value::String(text), Value::Number(_) | Value::Null)
        | (Value::Number(_) | Value::Bool(_), Value::String(text)) => {
            let other = if expected.is_string() { answer } else { expected };
            serde_json::from_str(text).is_ok_and(|spelled: Value| !spelled.is_string() && same(&spelled, other))
        }
        (Value::Array(expected), Value::Array(answer)) => {
            expected.len() == answer.len()
                && expected.iter().zip(answer).all(|(expected, answer)| same(expected, answer))
        }
        (Value::Object(expected), Value::Object(_)) => expected.iter().all(|(key, value)| same(value, &answer[key])),
        _ => expected == answer,
    }
}

fn same_number(a: &Number, b: &Number) -> bool {
    match (a.as_i128(), b.as_i128()) {
        (Some(a), Some(b)) => a == b,
        _ => a.as_f64() == b.as_f64(),
    }
}

/// For each item of `answer`, the index of the one of `expected` that it is or was meant to be, whatever their order.
///
/// Those that have most values in common are paired first. A pair has at least one.
pub fn pair_items(expected: &[Value], answer: &[Value]) -> Vec<Option<usize>> {
    let mut pairs = Vec::new();
    for (own, item) in answer.iter().enumerate() {
        let near = expected.iter().enumerate().take(own + REACH).skip(own.saturating_sub(REACH));
        pairs.extend(
            near.map(|(right, it)| (Reverse(shared(it, item)), own.abs_diff(right), own, right))
                .filter(|it| it.0.0 > 0),
        );
    }
    pairs.sort_unstable();
    let (mut paired, mut is_taken) = (vec![None; answer.len()], vec![false; expected.len()]);
    for (.., own, right) in pairs {
        if paired[own].is_none() && !is_taken[right] {
            (paired[own], is_taken[right]) = (Some(right), true);
        }
    }
    paired
}

/// How many values other than null are the same in both.
fn shared(expected: &Value, answer: &Value) -> usize {
    match expected {
        Value::Null => 0,
        Value::Object(members) if !members.is_empty() => members.iter().map(|(key, it)| shared(it, &answer[key])).sum(),
        Value::Array(items) if !items.is_empty() => {
            items.iter().enumerate().map(|(index, it)| shared(it, &answer[index])).sum()
        }
        _ => same(expected, answer).into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_compared_by_what_they_mean() {
        for (expected, answer, is_same) in [
            (json!(29.30), json!(29.3), true),
            (json!(3960), json!(3960.0), true),
            (json!(9007199254740993_u64), json!(9007199254740992_u64), false),
            (json!("29.30"), json!(29.3), true),
            (json!(5), json!("5"), true),
            (json!("007"), json!("7"), false),
            (json!("TRUE"), json!(true), true),
            (json!("null"), json!(null), true),
            (json!(null), json!("null"), false),
            (json!(0), json!(null), false),
            (json!(" YAM\r\nFRESH"), json!("YAM FRESH"), true),
            (json!("YAM FRESH"), json!("YAMFRESH"), false),
            (json!("Yam"), json!("YAM"), false),
            (json!([1, "a"]), json!([1.0, "a"]), true),
            (json!([1, 2]), json!([2, 1]), false),
            (json!([1]), json!([1, 1]), false),
            (json!([{"a": null}]), json!([{"b": 1}]), true),
        ] {
            assert_eq!(same(&expected, &answer), is_same, "{expected} and {answer}");
        }
    }

    #[test]
    fn items_are_paired_by_what_they_share() {
        let expected = json!([{"a": "ink", "n": 1}, {"a": "pen", "n": 1}, {"a": "cap", "n": 7}]);
        let answer =
            json!([{"a": "tax", "n": 9}, {"a": "pen", "n": 1}, {"a": "ink pot", "n": 1}, {"a": "pen", "n": 1}]);
        assert_eq!(
            pair_items(expected.as_array().unwrap(), answer.as_array().unwrap()),
            [None, Some(1), Some(0), None]
        );
    }
}
