//! `qwen-run check`: what the mask makes of a schema, and whether it can produce some sample answers.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use qwen_run::document::Encoding;
use qwen_run::{DateOrder, Format, KeyOrder, Schema, SchemaOptions, Violation};
use serde::Serialize;
use serde_json::json;

use crate::exit::BadInput;
use crate::{exit, input, terminal};

/// Checks a JSON Schema and sample answers, without a model
#[derive(clap::Args)]
pub struct Args {
    /// A JSON Schema: a file, or the JSON itself
    schema: String,
    /// Files that each hold one answer, to be tried against the mask
    samples: Vec<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Make the model write every declared property
    #[arg(long)]
    require_all: bool,
    /// Refuse the schema if the mask cannot enforce all of it
    #[arg(long)]
    strict: bool,
    /// The order of an object's keys: schema or any
    #[arg(long, value_name = "ORDER", default_value = "schema", value_parser = |name: &str| serde_json::from_value::<KeyOrder>(name.into()))]
    key_order: KeyOrder,
    /// Hold every string and number to the source
    #[arg(long, requires = "source")]
    ground: bool,
    /// The text to ground in
    #[arg(long, value_name = "FILE")]
    source: Option<PathBuf>,
    /// The encoding of the source, such as cp932 or gbk [default: UTF-8]
    #[arg(long, value_name = "NAME", requires = "source")]
    encoding: Option<Encoding>,
    /// How the source writes a date such as 04/05/18: dmy, mdy or ymd
    #[arg(long, value_name = "ORDER", requires = "source", value_parser = |name: &str| serde_json::from_value::<DateOrder>(name.into()))]
    date_order: Option<DateOrder>,
}

#[derive(Serialize)]
struct Sample {
    file: String,
    /// Whether the mask alone can produce it.
    accepted: bool,
    /// Why the validator rejects it, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    violation: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let options = SchemaOptions::new().require_all(args.require_all).strict(args.strict);
    let schema = input::read_schema(&args.schema, options)?.in_key_order(args.key_order)?;
    let mut format = Format::from(schema.clone());
    let mut warnings = schema.warnings().to_vec();
    match (&args.source, format.grounds(args.ground)) {
        (Some(path), true) => {
            format = format.grounded(
                vec![(None, input::read_document(path, args.encoding)?)],
                args.ground,
                args.date_order,
            )?;
        }
        (Some(_), false) => return Err(BadInput("nothing is grounded in the source; add --ground".into()).into()),
        (None, true) if !args.samples.is_empty() => warnings.push("x-grounded is checked only with --source".into()),
        (None, _) => {}
    }
    let mut samples = Vec::new();
    for path in &args.samples {
        let text = input::read_text(path)?;
        let text = trimmed(&text);
        let violation = format.validate(text).err();
        // The grounded mask lets null stand for a value that the source lacks, which is no answer.
        let is_answer =
            !matches!(violation, Some(Violation::Schema(_))) || Format::from(schema.clone()).can_produce(text);
        let (accepted, violation) = (is_answer && format.can_produce(text), violation.map(|it| it.to_string()));
        samples.push(Sample { file: path.display().to_string(), accepted, violation });
    }

    let report = match args.json {
        true => json!({ "unenforced": schema.unenforced(), "warnings": warnings, "samples": samples }).to_string(),
        false => describe(&schema, &warnings, &samples),
    };
    writeln!(std::io::stdout(), "{}", terminal::printable(&report))?;
    Ok(if samples.iter().all(|sample| sample.accepted) { ExitCode::SUCCESS } else { exit::UNUSABLE.into() })
}

/// Takes off the few blanks that editors and shells leave. A long run stays, since the mask is meant to refuse one.
fn trimmed(text: &str) -> &str {
    const MAX_BLANKS: usize = 64;
    Some(text.trim()).filter(|trimmed| text.len() - trimmed.len() <= MAX_BLANKS).unwrap_or(text)
}

fn describe(schema: &Schema, warnings: &[String], samples: &[Sample]) -> String {
    let mut lines = vec![match schema.unenforced().len() {
        0 => "The mask enforces the whole schema.".to_owned(),
        1 => "The mask enforces all but 1 keyword, which is checked afterwards.".to_owned(),
        count => format!("The mask enforces all but {count} keywords, which are checked afterwards."),
    }];
    lines.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.extend(samples.iter().map(|Sample { file, accepted, violation }| match (accepted, violation) {
        (true, None) => format!("{file}: accepted"),
        (true, Some(violation)) => format!("{file}: accepted by the mask, but fails the check afterwards: {violation}"),
        (false, Some(violation)) => format!("{file}: refused: {violation}"),
        (false, None) => format!(
            "{file}: refused: it is valid, but the mask would not write it so \
             (look at the order of keys, omitted fields, spacing, escapes and the spelling of numbers)"
        ),
    }));
    lines.join("\n")
}
