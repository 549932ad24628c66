//! The values that the model found none for.
//!
//! The mask lets it write null for an optional key and for any grounded value, whatever the schema thinks of that. Such
//! a null is taken out afterwards, or gives way to a default. So does a copy of a form's empty line, such as `______`.

use std::collections::{HashMap, HashSet};

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;
use serde_json::Value;

use super::read::Node;
use super::walk::{self, Branches, Walk};
use super::{Schema, child};
use crate::constraint::on_stack;
use crate::edit::{Edit, Edited};

/// An answer without the nulls that its schema forbids, as far as it can do without them.
pub struct Settled {
    /// The answer without them.
    pub edited: Edited,
    /// The nulls that are left, since the schema requires a value there, by their pointers in the edited text.
    pub required: Vec<String>,
    /// Whether the answer has any value of its own.
    pub has_values: bool,
}

impl Settled {
    /// An answer that has no such nulls.
    pub fn untouched(answer: &str) -> Self {
        Self { edited: Edited::new(answer, &HashMap::new()), required: Vec::new(), has_values: true }
    }
}

impl Schema {
    /// `grounded` says whether a null may stand for any value, and not only for an optional key.
    #[doc(hidden)]
    pub fn settle(&self, answer: &str, grounded: bool) -> Settled {
        let answer = &if grounded { self.with_null_for_empty_lines(answer) } else { answer.into() };
        let mut settler = Settler { forbidden: HashSet::new(), edits: HashMap::new(), grounded };
        let value = serde_json::from_str(answer).unwrap_or(Value::Bool(false));
        settler.forbidden.extend(self.forbidden_nulls(&value));
        let found = match settler.forbidden.is_empty() {
            true => Found::SOMETHING,
            false => self.walk(&value, |walk, root| settler.value(walk, root, &value, "")).unwrap_or(Found::SOMETHING),
        };
        let edited = Edited::new(answer, &settler.edits);
        let required = found.lacking.iter().filter_map(|pointer| edited.moved(pointer)).collect();
        Settled { edited, required, has_values: found.has_values }
    }

    fn with_null_for_empty_lines(&self, answer: &str) -> String {
        let value: Value = serde_json::from_str(answer).unwrap_or_default();
        let copies = self.grounded_values(&value, true).into_iter().flatten();
        let copies = copies.filter(|it| !it.is_patterned && !it.is_default).map(|it| it.pointer);
        let empty = copies.filter(|at| value.pointer(at).and_then(Value::as_str).is_some_and(is_empty_line));
        let edits: HashMap<_, _> = empty.map(|at| (at, Edit::Replace("null".into()))).collect();
        if edits.contains_key("") { "null".into() } else { Edited::new(answer, &edits).text }
    }

    fn forbidden_nulls(&self, answer: &Value) -> Vec<String> {
        let find = || nulls_behind(&self.0.validator.iter_errors(answer).collect::<Vec<_>>()).1;
        on_stack(self.stack_bytes(answer), find).unwrap_or_default()
    }
}

/// Whether a text is the line or the dots on which a form was to be filled in.
fn is_empty_line(text: &str) -> bool {
    let marks = text.chars().filter(|it| matches!(it, '_' | '＿' | '.' | '．' | '…'));
    marks.count() >= 3 && !text.contains(char::is_alphanumeric)
}

/// How many of the errors have nothing to do with nulls, and the nulls behind the others.
fn nulls_behind(errors: &[ValidationError]) -> (usize, Vec<String>) {
    let behind = |error: &ValidationError| match error.kind() {
        _ if error.instance().is_null() => (0, vec![error.instance_path().to_string()]),
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => {
            let branches = context.iter().map(|branch| nulls_behind(branch));
            branches.min_by_key(|(others, nulls)| (*others, nulls.is_empty(), nulls.len())).unwrap_or_default()
        }
        _ => (1, Vec::new()),
    };
    errors.iter().map(behind).fold((0, Vec::new()), |(count, mut all), (others, nulls)| {
        all.extend(nulls);
        (count + others, all)
    })
}

struct Settler {
    forbidden: HashSet<String>,
    edits: HashMap<String, Edit>,
    grounded: bool,
}

/// What there is of a value.
struct Found {
    has_values: bool,
    /// Whether it is nothing but what is missing, so that it had better go.
    is_absent: bool,
    /// The forbidden nulls that remain in it if it stays.
    lacking: Vec<String>,
}

impl Found {
    const SOMETHING: Self = Self { has_values: true, is_absent: false, lacking: Vec::new() };
    const NOTHING: Self = Self { has_values: false, is_absent: false, lacking: Vec::new() };
}

impl Settler {
    fn value<'a>(&mut self, walk: &Walk<'a>, own: Vec<Node<'a>>, value: &Value, pointer: &str) -> Found {
        let applied = walk.applied(own, value, Branches::Fitting);
        match value {
            Value::Null if self.forbidden.contains(pointer) => {
                Found { has_values: false, is_absent: true, lacking: vec![pointer.into()] }
            }
            Value::Null => Found::NOTHING,
            Value::Array(_) | Value::Object(_) => self.container(walk, &applied, value, pointer),
            // The model has to choose one of these even for a thing that the source does not have.
            _ if self.grounded && (value.is_boolean() || walk::lists_values(&applied)) => Found::NOTHING,
            _ => Found::SOMETHING,
        }
    }

    fn container<'a>(&mut self, walk: &Walk<'a>, applied: &[Node<'a>], value: &Value, pointer: &str) -> Found {
        let members = walk::members(applied, value);
        let is_tuple = applied.iter().any(|it| ["prefixItems", "items"].iter().any(|key| it.value[key].is_array()));
        let fewest = applied.iter().filter_map(|schema| schema.value["minItems"].as_u64()).max().unwrap_or(0);
        let (mut whole, mut left, mut later) = (Found::NOTHING, members.len(), 0);
        // From the end, since only the last items of a tuple can go.
        for (key, member, own) in members.into_iter().rev() {
            let at = child(pointer, &key);
            let found = self.value(walk, own.clone(), member, &at);
            let may_go = match value.is_array() {
                true => left as u64 > fewest && !(is_tuple && later > 0),
                false => !self.grounded || !walk::requires(applied, &key),
            };
            let fits_null = || own.iter().all(|schema| (walk.fits)(&schema.pointer, &Value::Null));
            let edit = match walk.default_of(&own).filter(|_| self.grounded && member.is_null()) {
                _ if !found.is_absent => None,
                Some(default) => Some(Edit::Replace(default.to_string())),
                None if !member.is_null() && value.is_object() && fits_null() => Some(Edit::Replace("null".into())),
                None if may_go && (member.is_null() || !walk::requires(applied, &key)) => Some(Edit::Remove),
                None => None,
            };
            whole.has_values |= found.has_values;
            whole.is_absent |= found.is_absent;
            if edit == Some(Edit::Remove) {
                left -= 1
            } else {
                later += 1
            }
            match edit {
                Some(edit) => drop(self.edits.insert(at, edit)),
                None => whole.lacking.extend(found.lacking.into_iter().rev()),
            }
        }
        whole.lacking.reverse();
        whole.is_absent &= !whole.has_values && (left == 0 || !whole.lacking.is_empty());
        whole
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The answer afterwards, and what it still lacks.
    #[track_caller]
    fn check(schema: &Value, grounded: bool, answer: &str, expected: &str, required: &[&str]) {
        let settled = Schema::new(schema.clone()).unwrap().settle(answer, grounded);
        assert_eq!(
            (settled.edited.text.as_str(), settled.required),
            (expected, required.iter().map(|it| it.to_string()).collect())
        );
    }

    #[test]
    fn what_is_missing_is_left_out_unless_it_is_required() {
        let text = json!({"type": "string"});
        let place = json!({"type": "object", "properties": {"city": text}, "required": ["city"]});
        let home = json!({"anyOf": [place, {"type": "null"}]});
        let properties = json!({"a": text, "b": text, "tags": {"items": text}, "home": home, "work": place});
        let schema = json!({"properties": properties, "required": ["b", "home"]});
        let answer = r#"{"a":null,"b":"x","tags":[null,null,"y",null],"home":{"city":null},"work":{"city":null}}"#;
        check(&schema, true, answer, r#"{"b":"x","tags":["y"],"home":null}"#, &[]);
        let (answer, expected) =
            (r#"{"a":null,"b":null,"work":{"city":null,"zip":1}}"#, r#"{"b":null,"work":{"city":null,"zip":1}}"#);
        check(&schema, true, answer, expected, &["/b", "/work/city"]);
    }

    #[test]
    fn a_missing_item_moves_none_of_a_tuple_and_is_no_duplicate() {
        let number = json!({"type": "integer"});
        let pair = json!({"anyOf": [{"type": "array", "prefixItems": [number, number]}, {"type": "null"}]});
        let set = json!({"type": "array", "items": number, "uniqueItems": true, "minItems": 1});
        let schema = json!({"properties": {"pair": pair, "set": set}, "required": ["set"]});
        check(&schema, true, r#"{"pair":[1,null],"set":[null,null,2]}"#, r#"{"pair":[1],"set":[2]}"#, &[]);
        check(
            &schema,
            true,
            r#"{"pair":[null,1],"set":[null,null]}"#,
            r#"{"pair":[null,1],"set":[null]}"#,
            &["/pair/0", "/set/0"],
        );
    }

    #[test]
    fn a_default_stands_in_and_a_label_keeps_no_object_alive() {
        let term =
            json!({"properties": {"number": {"type": "integer"}, "unit": {"enum": ["days"]}}, "required": ["number"]});
        let schema =
            json!({"properties": {"count": {"type": "integer", "default": 1}, "term": term}, "required": ["term"]});
        check(
            &schema,
            true,
            r#"{"count":null,"term":{"number":null,"unit":"days"}}"#,
            r#"{"count":1,"term":null}"#,
            &[],
        );
        check(&schema, false, r#"{"count":null,"term":null}"#, r#"{"term":null}"#, &[]);
    }

    #[test]
    fn the_empty_line_of_a_form_is_no_value() {
        let (text, free) = (json!({"type": "string"}), json!({"type": "string", "x-grounded": false}));
        let properties = json!({"a": text, "b": {"type": ["string", "null"]}, "c": {"items": text}, "d": free});
        let schema = json!({"properties": properties, "required": ["a"]});
        let answer = r#"{"a":"______","b":"（＿＿＿）","c":[". . . .","a___b","_","○"],"d":"..."}"#;
        check(&schema, true, answer, r#"{"a":null,"b":null,"c":["a___b","_","○"],"d":"..."}"#, &["/a"]);
        check(&schema, false, answer, answer, &[]);
        check(&text, true, r#""__/__/____""#, "null", &[""]);
    }

    #[test]
    fn a_null_is_no_key_to_a_condition() {
        let number = json!({"type": "integer"});
        let either = json!([{"required": ["a"]}, {"required": ["b"]}]);
        let inner = json!({"type": "object", "properties": {"d": number}});
        let schema = json!({"properties": {"a": number, "b": number, "c": inner}, "oneOf": either, "maxProperties": 1});
        check(&schema, false, r#"{"a":null,"b":2,"c":null}"#, r#"{"b":2}"#, &[]);
        check(&json!({"properties": {"c": inner}}), false, r#"{"c":{"d":null}}"#, "{}", &[]);
    }
}
