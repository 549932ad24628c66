//! Examples that every prompt begins with: each a record's prompt, and its right answer.

use std::path::Path;

use qwen_run_core::{Message, Role};
use serde_json::Value;

use super::BatchBuilder;
use super::input::{Input, Wanted};
use super::record::{self, PROMPT, Question};
use super::template::Template;
use crate::error::{BatchError, Result};

/// The field that has an example's answer.
const ANSWER: &str = "answer";
/// Far more than fit a context.
const MAX_EXAMPLES: usize = 10_000;

/// The turns of the examples in `path`, which is read as a batch's input is.
pub fn read(path: &Path, plan: &BatchBuilder, warnings: &mut Vec<String>) -> Result<Vec<Message>> {
    if plan.settings.raw {
        return Err(BatchError::Options("a raw prompt has no turns for examples; write them into the template".into()));
    }
    if plan.settings.template.as_ref().is_some_and(Template::has_images) {
        return Err(BatchError::Options("examples cannot show images; leave out --examples, or use --learn".into()));
    }
    let fields = plan.settings.template.as_ref().map_or(vec![PROMPT], |template| template.fields().collect());
    let is_json = matches!(qwen_run_documents::extension(path).as_str(), "json" | "jsonl");
    let encoding = plan.settings.encoding.filter(|_| !is_json);
    let wanted =
        Wanted { format: None, sheet: None, encoding, columns: [fields, vec![ANSWER]].concat(), ..plan.wanted(&[]) };
    let (mut input, mut turns) = (Input::open(path, &wanted)?, Vec::new());
    while let Some(row) = input.rows.next()? {
        // A person may have typed in the answer to a file that could not be read.
        if row.fields.has("review") && wanted.columns.iter().any(|field| !row.fields.has(field)) {
            let id = row.fields.text("id").unwrap_or_default();
            warnings.push(format!("the correction of {id:?} lacks its text, and is not shown as an example"));
            continue;
        }
        let wrong =
            |fault| BatchError::Input(format!("example {} of {}: {fault}", turns.len() / 2 + 1, path.display()));
        let question = row.fault.or(row.misread).map_or_else(
            || {
                record::question(
                    plan.settings.template.as_ref(),
                    row.shown.as_ref().unwrap_or(&row.fields),
                    input.format,
                )
            },
            Err,
        );
        let prompt = match question.map_err(wrong)? {
            _ if turns.len() == 2 * MAX_EXAMPLES => return Err(wrong("there are too many; a few are enough".into())),
            Question::Text(prompt) => prompt,
            _ => return Err(wrong("it has messages; give it a prompt".into())),
        };
        let answer = row.fields.text(ANSWER).and_then(|text| answer(text, plan)).map_err(wrong)?;
        turns.extend([Message::new(Role::User, prompt), Message::new(Role::Assistant, answer)]);
    }
    match turns.is_empty() {
        true => {
            Err(BatchError::Input(format!("{} has no examples; add some, or leave out --examples", path.display())))
        }
        false => Ok(turns),
    }
}

/// An answer as the model should write it. A table's cell may spell JSON, or be the string itself.
fn answer(text: String, plan: &BatchBuilder) -> Result<String, String> {
    let Some(format) = &plan.options.format else { return Ok(text) };
    let quoted = Value::from(text.as_str()).to_string();
    match format.validate(&text) {
        Ok(()) => Ok(text),
        Err(_) if format.is_json() && format.validate(&quoted).is_ok() => Ok(quoted),
        Err(violation) => Err(format!("its answer does not fit the format: {violation}")),
    }
}
