//! Shows where each value of an answer stands in its source, and how sure the model is of it.

use console::truncate_str;
use qwen_run_core::{Answer, Conflict};
use qwen_run_format::Span;

use crate::command::terminal::{self, table, visible};

/// The most rows that are shown of the fields, and of the choices. The report has them all.
const MAX_ROWS: usize = 40;
const QUOTE_COLUMNS: usize = 48;

/// Writes to stderr, if the answer has sources, confidences or conflicts.
pub fn show(answer: &Answer) {
    if let Some(choices) = &answer.choices {
        let mut choices: Vec<_> = choices.iter().collect();
        choices.sort_by(|a, b| b.1.total_cmp(a.1));
        show_rows(choices.into_iter().map(|(label, share)| vec![visible(label), format!("{share:.2}")]).collect());
    }
    let mut pointers: Vec<&String> = answer.sources.iter().flat_map(|sources| sources.keys()).collect();
    pointers.extend(answer.confidence.iter().flat_map(|confidence| confidence.keys()));
    // Items go by their number: /10 follows /9.
    pointers.sort_by_cached_key(|pointer| {
        pointer.split('/').map(|step| (step.parse::<usize>().ok(), step)).collect::<Vec<_>>()
    });
    pointers.dedup();
    show_rows(pointers.into_iter().map(|pointer| row(answer, pointer)).collect());
    let others = answer.conflicts.iter().flat_map(|(pointer, all)| all.iter().map(move |other| (pointer, other)));
    let conflict = |(pointer, other): (&String, &Conflict)| {
        let value = truncate_str(&visible(&other.value.to_string()), QUOTE_COLUMNS, "…").into_owned();
        vec![
            visible(pointer),
            format!("another part says {value}"),
            other.source.as_ref().map(quote).unwrap_or_default(),
        ]
    };
    show_rows(others.map(conflict).collect());
}

fn row(answer: &Answer, pointer: &str) -> Vec<String> {
    let name = if pointer.is_empty() { "(the answer)".into() } else { visible(pointer) };
    let confidence = answer.confidence.as_ref().map(|all| all.get(pointer).map(|it| format!("confidence {it:.2}")));
    let source = answer.sources.as_ref().map(|all| all.get(pointer).map(quote));
    [name].into_iter().chain(confidence.into_iter().chain(source).map(Option::unwrap_or_default)).collect()
}

fn quote(Span { start, end, text, ambiguous, page, .. }: &Span) -> String {
    let page = page.map(|number| format!(" on page {number}")).unwrap_or_default();
    let remark = if *ambiguous { ", which can be read in another way too" } else { "" };
    format!("from {start}..{end} \"{}\"{page}{remark}", truncate_str(&visible(text), QUOTE_COLUMNS, "…"))
}

fn show_rows(mut rows: Vec<Vec<String>>) {
    let left_out = rows.len().saturating_sub(MAX_ROWS);
    rows.truncate(MAX_ROWS);
    table(rows).lines().for_each(terminal::note);
    if left_out > 0 {
        terminal::note(format_args!("and {left_out} more; --report has them all"));
    }
}
