//! Reads a label's numbers and dates as people type them, such as `"3,960"` or `"2025/3/5"`.

use qwen_run_format::pointer::values;
use serde_json::Value;

use super::Task;
use crate::Record;
use crate::candidates::text;
use crate::tokens::Tokens;

/// Gives each value that breaks the schema a spelling that fits, if it has just one meaning.
pub fn respell(task: &Task, answer: &mut Value) {
    let Some(schema) = task.format.schema() else { return };
    for leaf in values(&answer.to_string()).into_iter().flatten().filter(|it| it.is_leaf) {
        let fits = |value: &Value| schema.slot(&leaf.pointer, value).fits;
        if let Some(value) = answer.pointer_mut(&leaf.pointer).filter(|it| !it.is_null() && !fits(it))
            && let Some(fitting) = spellings(task, text(value).trim()).into_iter().find(fits)
        {
            *value = fitting;
        }
    }
}

fn spellings(task: &Task, typed: &str) -> Vec<Value> {
    let record = Record { texts: vec![(None, typed.into())], boxes: Vec::new() };
    let readings = Tokens::read(&record, &task.conventions).map_or(Vec::new(), |it| it.0.readings);
    let mut literals = readings.iter().map(|it| &it.literal).filter(|it| !it.is_fragment);
    let sole = literals.next().filter(|first| !first.is_doubtful && literals.all(|it| it.forms == first.forms));
    let forms = || sole.into_iter().flat_map(|it| &it.forms).map(String::as_str);
    let numbers = [typed].into_iter().chain(forms()).filter_map(|it| it.parse().map(Value::Number).ok());
    // A number may have its unit beside it, but a string loses nothing.
    let is_whole = sole.is_some_and(|it| it.bytes.len() == typed.len());
    numbers.chain([typed].into_iter().chain(forms().filter(|_| is_whole)).map(Value::from)).collect()
}
