//! A record's right answer, and whether the model's answer agrees with it.

use qwen_run_format::pointer::child;
use serde_json::{Map, Number, Value};

/// The right answer, or as much of it as the record gives.
#[derive(Clone, Debug)]
pub struct Expected(Map<String, Value>);

/// One field of an answer beside its right value. Objects are taken apart, and an array is one field.
#[derive(Debug, PartialEq)]
pub struct Compared {
    /// Its JSON pointer in the right answer.
    pub name: String,
    /// Its JSON pointer in the model's answer. That is empty for an answer that is no object, such as a choice.
    pub pointer: String,
    pub is_right: bool,
    /// Whether the answer is a number, and the right value a text that spells none, such as `1,200`.
    pub is_unreadable: bool,
}

impl Compared {
    fn new(name: String, pointer: String, expected: &Value, answer: Option<&Value>) -> Self {
        let is_no_number = expected.as_str().is_some_and(|text| serde_json::from_str::<Option<Number>>(text).is_err());
        Self {
            name,
            pointer,
            is_right: answer.is_some_and(|answer| same(expected, answer)),
            is_unreadable: is_no_number && answer.is_some_and(Value::is_number),
        }
    }
}

impl Expected {
    /// From the values of the fields that `--expect` names. It is `None` if all of them are blank or absent.
    ///
    /// Where answers are JSON, a text that holds an object or an array is read as that, since a table has only texts.
    pub fn new(fields: Vec<(&str, Value)>, is_json: bool) -> Result<Option<Self>, String> {
        let read = |(name, value): (&str, Value)| {
            let value = match value.as_str().map(str::trim) {
                Some("") => Value::Null,
                Some(text) if is_json && text.starts_with('{') => {
                    serde_json::from_str(text).map_err(|error| format!("the field {name:?} is not JSON: {error}"))?
                }
                Some(text) if is_json && text.starts_with('[') => serde_json::from_str(text).unwrap_or(value),
                _ => value,
            };
            Ok((name.to_owned(), value))
        };
        let members = fields.into_iter().map(read).collect::<Result<Map<_, _>, String>>()?;
        Ok(match members.values().collect::<Vec<_>>()[..] {
            [Value::Object(whole)] => (!whole.is_empty()).then(|| Self(whole.clone())),
            _ if members.values().all(Value::is_null) => None,
            _ => Some(Self(members)),
        })
    }

    /// Compares each field that has a right value. Without an answer, all of them are wrong.
    pub fn compare(&self, answer: Option<&Value>) -> Vec<Compared> {
        let mut fields = Vec::new();
        match (answer, self.0.iter().next()) {
            (Some(answer), Some((name, expected))) if !answer.is_object() && self.0.len() == 1 => {
                fields.push(Compared::new(child("", name), String::new(), expected, Some(answer)));
            }
            _ => compare_members(&self.0, answer, "", &mut fields),
        }
        fields
    }
}

fn compare_members(members: &Map<String, Value>, answer: Option<&Value>, parent: &str, fields: &mut Vec<Compared>) {
    for (key, expected) in members {
        let (pointer, answer) = (child(parent, key), answer.map(|answer| &answer[key]));
        match expected {
            Value::Object(members) if !members.is_empty() => compare_members(members, answer, &pointer, fields),
            _ => fields.push(Compared::new(pointer.clone(), pointer, expected, answer)),
        }
    }
}

/// Numbers are compared by value, strings apart from their white space, and arrays in order. An absent member is null.
fn same(expected: &Value, answer: &Value) -> bool {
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
    fn a_right_answer_may_be_whole_or_in_columns() {
        let verdicts = |fields, answer: Option<Value>| {
            let compared = Expected::new(fields, true).unwrap().unwrap().compare(answer.as_ref());
            compared.iter().map(|f| format!("{} {} {}", f.name, f.pointer, f.is_right)).collect::<Vec<_>>().join(", ")
        };
        let answer = Some(json!({"a": 1, "b": {"c/d": 2}}));
        let whole = || vec![("answer", json!(r#"{"a": 1, "b": {"c/d": 3}, "e": null}"#))];
        assert_eq!(verdicts(whole(), answer.clone()), "/a /a true, /b/c~1d /b/c~1d false, /e /e true");
        assert_eq!(verdicts(whole(), None), "/a /a false, /b/c~1d /b/c~1d false, /e /e false");
        assert_eq!(verdicts(vec![("a", json!("1")), ("e", json!(""))], answer.clone()), "/a /a true, /e /e true");
        assert_eq!(verdicts(vec![("a", json!("2"))], answer), "/a /a false");
        assert_eq!(verdicts(vec![("kind", json!("food"))], Some(json!("food"))), "/kind  true");
        assert!(Expected::new(vec![("a", json!(" ")), ("b", json!(null))], true).unwrap().is_none());
        assert!(Expected::new(vec![("a", json!("{'a': 1}"))], true).is_err());
    }
}
