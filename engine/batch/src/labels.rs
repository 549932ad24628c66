//! Reads the files that are learned from: records with a field `answer`, or saved corrections.

use std::collections::HashMap;
use std::path::PathBuf;

use qwen_run_core::{Label, Options};
use qwen_run_learn::{MAX_LABELS, Record, WordBox};
use serde::Deserialize;
use serde_json::Value;

use super::input::fields::Fields;
use super::input::{Input, InputFormat, Wanted};
use super::pages::{self, StoredPage};
use super::record::{self, PROMPT, Question, TEXT};
use super::{BatchBuilder, Template};
use crate::error::{BatchError, Result};

const ANSWER: &str = "answer";

/// A label, and the mark of the line on which a person decided it, if one did.
pub struct Filed {
    pub label: Label,
    pub run: Option<String>,
}

/// What a review page adds.
#[derive(Default, Deserialize)]
struct Review {
    run: Option<String>,
    #[serde(default)]
    pages: Vec<StoredPage>,
}

/// The labels of a `batch` get the prompts of its records. One without a text is kept, as its journal may have that.
pub fn read(files: &[PathBuf], options: &Options, batch: Option<&BatchBuilder>) -> Result<Vec<Filed>> {
    let (mut all, mut places) = (Vec::<Filed>::new(), HashMap::new());
    for path in files {
        let is_json = matches!(qwen_run_documents::extension(path).as_str(), "json" | "jsonl");
        let encoding = batch.and_then(|it| it.settings.encoding).filter(|_| !is_json);
        let mut input =
            Input::open(path, &Wanted { encoding, columns: vec![ANSWER], text_field: TEXT, ..Wanted::default() })?;
        if matches!(input.format, InputFormat::Documents | InputFormat::Lines) {
            let remedy = "give JSON Lines or a table with the fields text and answer, or a review page's corrections";
            return Err(BatchError::Input(format!("{} has no labels; {remedy}", path.display())));
        }
        let mut number = 0;
        while let Some(row) = input.rows.next()? {
            number += 1;
            let wrong = |fault| BatchError::Input(format!("label {number} of {}: {fault}", path.display()));
            row.fault.or(row.misread).map_or(Ok(()), Err).map_err(wrong)?;
            let review = row.fields.get("review").and_then(|it| serde_json::from_str::<Review>(it.get()).ok());
            let mut label = Label::of_record(Record::default(), answer(&row.fields, options).map_err(wrong)?);
            let id = row
                .fields
                .text(batch.and_then(|it| it.settings.id_field.as_deref()).unwrap_or("id"))
                .or_else(|_| row.fields.text("id"));
            label.id = Some(id.unwrap_or_else(|_| format!("{number} of {}", path.display())));
            set_texts(&mut label, row.shown.as_ref().unwrap_or(&row.fields), batch);
            set_boxes(&mut label, review.as_ref().map_or(&[], |it| &it.pages));
            // The last decision on a record counts.
            let place = *places.entry((label.id.clone(), label.record.texts.clone())).or_insert(all.len());
            match review {
                Some(Review { run, .. }) if place < all.len() => all[place] = Filed { label, run },
                _ if all.len() == MAX_LABELS => {
                    return Err(wrong(format!("there may be up to {MAX_LABELS} labels; give fewer")));
                }
                review => all.push(Filed { label, run: review.and_then(|it| it.run) }),
            }
        }
    }
    Ok(all)
}

/// A table's cell may spell JSON, or be the string itself.
fn answer(fields: &Fields, options: &Options) -> Result<Value, String> {
    let text = fields.text(ANSWER)?;
    let own: Value =
        fields.get(ANSWER).map_or(Ok(Value::Null), |it| serde_json::from_str(it.get())).map_err(|it| it.to_string())?;
    let format = options
        .format
        .as_ref()
        .filter(|it| it.is_json() && own.is_string() && it.validate_shape(&own.to_string()).is_err());
    match format.map(|_| serde_json::from_str(&text)) {
        Some(Err(error)) => Err(format!("its answer is not JSON ({error}); write it as the schema has it")),
        spelled => Ok(spelled.and_then(Result::ok).unwrap_or(own)),
    }
}

/// Takes the label's texts from `fields`, if those have them. A single text may be named `text` or `prompt`.
pub fn set_texts(label: &mut Label, fields: &Fields, batch: Option<&BatchBuilder>) {
    let template = batch.and_then(|it| it.settings.template.as_ref());
    let mut names: Vec<_> = template.into_iter().flat_map(Template::fields).filter(|it| *it != "id").collect();
    names.dedup();
    let only = match names[..] {
        [] => Some(PROMPT),
        [only] => Some(only),
        _ => None,
    };
    let renamed = only.filter(|it| !fields.has(it)).and_then(|name| {
        let mut others = fields.names().filter(|it| !["id", ANSWER, "review"].contains(it));
        let sole = others.next().filter(|_| others.next().is_none());
        let text = [TEXT, PROMPT].into_iter().chain(sole).find_map(|it| fields.as_written(it))?;
        Some(Fields::of_cells([(name, text), ("id", fields.text("id").unwrap_or_default())]))
    });
    let fields = renamed.as_ref().unwrap_or(fields);
    if let Ok(Question::Text(prompt)) = record::question(template, fields, InputFormat::Csv) {
        (label.record.texts, label.prompt) = (record::sources(template, fields), batch.map(|_| prompt));
    }
}

pub fn set_boxes(label: &mut Label, pages: &[StoredPage]) {
    let Record { texts, boxes } = &mut label.record;
    let named = |field: &str| texts.iter().position(|(name, _)| name.as_deref() == Some(field));
    let text = pages.first().and_then(|page| named(&page.field).or((texts.len() == 1).then_some(0)));
    if let Some((text, document)) = text.and_then(|it| Some((it, pages::document(&texts[it].1, pages)?))) {
        *boxes = WordBox::all(&document, text);
    }
}
