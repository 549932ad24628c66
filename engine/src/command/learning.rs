//! `--learn`: shows how learning goes, and what has come of it.

use std::sync::{Mutex, PoisonError};

use qwen_run_batch::Learning;
use qwen_run_core::{FieldLesson, Lesson};

use crate::command::progress::Meter;
use crate::command::terminal::{self, table, visible};

pub fn listener() -> impl Fn(Learning) + Send + Sync + 'static {
    let meter = Mutex::new(None);
    move |event| {
        let mut meter = meter.lock().unwrap_or_else(PoisonError::into_inner);
        match event {
            Learning::Trying { done: 0, total } => {
                terminal::note(format_args!("the model answers {total} labels once, to measure what learning adds"));
                *meter = Some(Meter::start(0, Some(total as u64), "labels"));
            }
            Learning::Trying { done, total } => {
                meter.iter().for_each(|it| it.show(done as u64, format!("{done} of {total} labels")))
            }
            Learning::Warning(warning) => terminal::warning(warning),
            Learning::Done(lesson) => {
                *meter = None;
                show(lesson);
            }
            _ => {}
        }
    }
}

fn show(Lesson { labels, fields, shows_examples, warnings, .. }: &Lesson) {
    warnings.iter().for_each(terminal::warning);
    if fields.is_empty() {
        return terminal::warning("nothing was learned, as the labels have no field that is a copy or a category");
    }
    terminal::note(format_args!(
        "learned from {labels} {}. Right by cross-validation:",
        if *labels == 1 { "label" } else { "labels" }
    ));
    let row = |FieldLesson { pointer, records, right_without, right_with, is_used, .. }: &FieldLesson| {
        let name = if pointer.is_empty() { "(the answer)".into() } else { visible(pointer) };
        vec![
            name,
            format!("{right_without} of {records}"),
            format!("{right_with} of {records}"),
            if *is_used { "yes" } else { "no" }.into(),
        ]
    };
    let head = ["Field", "Model alone", "With learning", "Used"].map(String::from).to_vec();
    table([head].into_iter().chain(fields.iter().map(row)).collect()).lines().for_each(terminal::note);
    if *shows_examples {
        terminal::note("the model is shown the nearest labelled records");
    }
}
