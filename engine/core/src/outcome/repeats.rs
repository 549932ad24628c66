//! Notices the items of a list that an answer has more often than its text. A limit on the list ends such a loop early,
//! and leaves an answer that looks whole.

use std::collections::BTreeMap;

use qwen_run_format::ground::Literals;
use qwen_run_format::pointer::child;
use qwen_run_format::{Doubt, DoubtKind, Schema};
use serde_json::Value;

pub fn doubts(answer: &Value, schema: Option<&Schema>, literals: &Literals) -> Vec<Doubt> {
    let mut doubts = Vec::new();
    for (pointer, list) in values(answer, String::new()) {
        let mut equal = BTreeMap::<String, Vec<usize>>::new();
        // Numbers repeat honestly, as in a row of zeros.
        let items =
            list.as_array().into_iter().flatten().enumerate().filter(|(_, it)| it.is_object() || it.is_string());
        items.for_each(|(index, item)| equal.entry(item.to_string()).or_default().push(index));
        let is_excessive = |indices: &&Vec<usize>| {
            let leaves = values(&list[indices[0]], format!("{pointer}/{}", indices[0]));
            let free = leaves.iter().filter(|(at, leaf)| schema.is_none_or(|it| !it.slot(at, leaf).is_listed));
            // The items may share a value that the text has once, such as the date in a heading.
            free.map(|(_, leaf)| literals.count(leaf, indices.len()))
                .max()
                .is_some_and(|most| (1..indices.len()).contains(&most))
        };
        if let Some(indices) = equal.values().filter(|indices| indices.len() > 1).find(is_excessive) {
            let reason = format!(
                "an item comes {} times, which is more often than in the text; take out the repeats",
                indices.len()
            );
            doubts.push(Doubt::new(DoubtKind::Loop, format!("{pointer}/{}", indices[1]), reason));
        }
    }
    doubts
}

/// `value` and all that is in it, each with its pointer.
fn values(value: &Value, pointer: String) -> Vec<(String, &Value)> {
    let mut all = vec![(pointer, value)];
    for next in 0.. {
        let Some((pointer, value)) = all.get(next).cloned() else { break };
        all.extend(
            value.as_array().into_iter().flatten().zip(0..).map(|(item, index)| (format!("{pointer}/{index}"), item)),
        );
        all.extend(value.as_object().into_iter().flatten().map(|(key, member)| (child(&pointer, key), member)));
    }
    all
}
