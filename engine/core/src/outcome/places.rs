//! Finds an answer's values on the pages of its documents, and lets an unsure reading count against them.

use qwen_run_documents::Document;
use qwen_run_format::doubt::quoted;
use qwen_run_format::ground::Source;
use qwen_run_format::{Doubt, DoubtKind, Format};

use crate::options::Options;
use crate::report::Answer;

/// A reading of which OCR is less sure is a doubt.
const LEGIBLE: f32 = 0.6;

/// `is_new` says whether the reading of the value at a pointer has yet to be counted.
pub fn add(answer: &mut Answer, format: &Format, options: &Options, is_new: impl Fn(&str) -> bool) {
    for (field, document) in options.documents().filter(|(_, document)| !document.items.is_empty()) {
        add_of(answer, format, options, (field.map(String::from), document), &is_new);
    }
}

fn add_of(
    answer: &mut Answer,
    format: &Format,
    options: &Options,
    (field, document): (Option<String>, &Document),
    is_new: impl Fn(&str) -> bool,
) {
    // An answer that is not grounded has no sources, but may have copied a misreading all the same.
    let is_scanned = answer.sources.is_none() && document.pages.iter().any(|page| page.scanned);
    let schema = format.schema().filter(|_| is_scanned);
    let mut found = schema.and_then(|it| {
        Source::find(it, &answer.content, (field.clone(), document.text.clone()), options.conventions())
    });
    for (pointer, span) in answer.sources.iter_mut().chain(&mut found).flatten().filter(|(_, span)| span.field == field)
    {
        let Some(place) = document.place(span.start, span.end) else { continue };
        let confidence = answer.confidence.iter_mut().filter_map(|all| all.get_mut(pointer));
        confidence.filter(|_| is_new(pointer)).for_each(|it| *it *= place.confidence);
        if place.confidence < LEGIBLE && is_new(pointer) {
            let reason =
                format!("OCR is unsure of {} on page {}; compare it with the scan", quoted(&span.text), place.page);
            answer.doubts.push(Doubt::new(DoubtKind::Illegible, pointer, reason));
        }
        (span.page, span.boxes) = (Some(place.page), place.boxes);
    }
}
