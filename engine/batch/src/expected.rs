//! A record's right answer, and whether the model's answer agrees with it.

use qwen_run_format::pointer::child;
use qwen_run_learn::compare::{pair_items, same};
use serde_json::{Map, Number, Value};

/// The right answer, or as much of it as the record gives.
#[derive(Clone, Debug)]
pub struct Expected(Map<String, Value>);

/// One field of an answer beside its right value. Objects are taken apart, and an array is one field,
/// which its cells follow.
#[derive(Debug, PartialEq)]
pub struct Compared {
    /// Its JSON pointer in the right answer.
    pub name: String,
    /// Its JSON pointer in the model's answer. That is empty for an answer that is no object, such as a choice.
    pub pointer: String,
    pub is_right: bool,
    /// Whether the answer is a number, and the right value a text that spells none, such as `1,200`.
    pub is_unreadable: bool,
    /// Whether it is inside a list. Its name then has `*` for the item.
    pub is_cell: bool,
    /// For a list.
    pub rows: Option<Rows>,
}

/// How the items of a list compare with the right ones.
#[derive(Debug, PartialEq)]
pub struct Rows {
    pub expected: usize,
    pub missing: usize,
    pub extra: usize,
    /// Whether the others are in another order.
    pub is_reordered: bool,
}

impl Compared {
    fn new(name: String, pointer: String, expected: &Value, answer: Option<&Value>) -> Self {
        let is_no_number = expected.as_str().is_some_and(|text| serde_json::from_str::<Option<Number>>(text).is_err());
        Self {
            name,
            pointer,
            is_right: answer.is_some_and(|answer| same(expected, answer)),
            is_unreadable: is_no_number && answer.is_some_and(Value::is_number),
            is_cell: false,
            rows: None,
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
                compare(expected, Some(answer), child("", name), String::new(), &mut fields);
            }
            _ => compare_members(&self.0, answer, "", "", &mut fields),
        }
        fields
    }
}

fn compare_members(
    members: &Map<String, Value>,
    answer: Option<&Value>,
    name: &str,
    pointer: &str,
    fields: &mut Vec<Compared>,
) {
    for (key, expected) in members {
        let (name, pointer, answer) = (child(name, key), child(pointer, key), answer.map(|answer| &answer[key]));
        match expected {
            Value::Object(members) if !members.is_empty() => compare_members(members, answer, &name, &pointer, fields),
            _ => compare(expected, answer, name, pointer, fields),
        }
    }
}

fn compare(expected: &Value, answer: Option<&Value>, name: String, pointer: String, fields: &mut Vec<Compared>) {
    let whole = Compared::new(name.clone(), pointer.clone(), expected, answer);
    let Value::Array(right) = expected else { return fields.push(whole) };
    let items = answer.and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    let (paired, mut own) = (pair_items(right, items), vec![None; right.len()]);
    paired.iter().enumerate().for_each(|(item, it)| it.iter().for_each(|&it| own[it] = Some(item)));
    let (found, is_reordered) = (own.iter().flatten().count(), !own.iter().flatten().is_sorted());
    let rows = Rows { expected: right.len(), missing: right.len() - found, extra: items.len() - found, is_reordered };
    fields.push(Compared { rows: Some(rows), ..whole });
    let (first, name) = (fields.len(), format!("{name}/*"));
    for (expected, item) in right.iter().zip(own) {
        let (answer, at) = (item.map(|it| &items[it]), item.map_or(String::new(), |it| format!("{pointer}/{it}")));
        match expected {
            Value::Object(members) if !members.is_empty() => compare_members(members, answer, &name, &at, fields),
            _ => compare(expected, answer, name.clone(), at, fields),
        }
    }
    fields[first..].iter_mut().for_each(|it| it.is_cell = true);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_is_compared_cell_by_cell() {
        let right = json!({"items": [{"a": "ink", "n": 1}, {"a": "pen", "n": 2}, {"a": "cap", "n": 3}]});
        let answer =
            json!({"items": [{"a": "pen", "n": 2}, {"a": "tax", "n": 9}, {"a": "ink", "n": 7}, {"a": "sum", "n": 8}]});
        let compared = Expected::new(vec![("answer", right)], true).unwrap().unwrap().compare(Some(&answer));
        assert_eq!(compared[0].rows, Some(Rows { expected: 3, missing: 1, extra: 2, is_reordered: true }));
        let cells =
            compared[1..].iter().map(|it| format!("{} {}", it.name, it.is_right)).collect::<Vec<_>>().join(", ");
        assert_eq!(cells.replace("/items/*/", ""), "a true, n false, a true, n true, a false, n false");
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
