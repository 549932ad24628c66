//! `qwen-run check`: what the mask makes of a schema, and whether it can produce some sample answers.

use std::io::Write;
use std::path::PathBuf;

use qwen_run_core::{Options, SchemaReport};
use qwen_run_format::{KeyOrder, SchemaOptions};
use qwen_run_literals::{DateOrder, TimeZone};
use serde_json::json;

use crate::command::exit::{self, ExitCode};
use crate::command::read::ReadFlags;
use crate::command::{input, terminal};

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
    /// Let the model write keys that the schema neither declares nor forbids
    #[arg(long)]
    extra_keys: bool,
    /// Hold every string and number to the source
    #[arg(long, requires = "source")]
    ground: bool,
    /// The text to ground in
    #[arg(long, value_name = "FILE")]
    source: Option<PathBuf>,
    #[command(flatten)]
    reading: ReadFlags,
    /// How the source writes a date such as 04/05/18: dmy, mdy or ymd
    #[arg(long, value_name = "ORDER", requires = "source", value_parser = |name: &str| serde_json::from_value::<DateOrder>(name.into()))]
    date_order: Option<DateOrder>,
    /// The zone of the times that the source gives without one, as in Asia/Tokyo or +09:00
    #[arg(long, value_name = "NAME", requires = "source", allow_hyphen_values = true)]
    time_zone: Option<TimeZone>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { ground, date_order, key_order, extra_keys, .. } = args;
    let schema =
        input::read_schema(&args.schema, SchemaOptions::new().require_all(args.require_all).strict(args.strict))?;
    let source =
        args.source.map(|path| input::read_document(&path, &args.reading.reader())).transpose()?.map(|it| it.text);
    let mut options = Options::default();
    (options.format, options.key_order, options.extra_keys) = (Some(schema.into()), Some(key_order), extra_keys);
    (options.source, options.ground) = (source, ground);
    (options.date_order, options.time_zone) = (date_order, args.time_zone);
    let samples = args.samples.iter().map(|path| input::read_text(path)).collect::<anyhow::Result<Vec<_>>>()?;
    let (report, files) = (options.check_schema(&samples)?, args.samples.iter().map(|path| path.display().to_string()));

    let text = if args.json {
        let mut json = json!(report);
        for (sample, file) in
            json["samples"].as_array_mut().into_iter().flatten().filter_map(|it| it.as_object_mut()).zip(files)
        {
            sample.shift_insert(0, "file".into(), file.into());
        }
        json.to_string()
    } else {
        describe(&report, files)
    };
    writeln!(std::io::stdout(), "{}", terminal::printable(&text))?;
    Ok(if report.samples.iter().all(|sample| sample.accepted) { ExitCode::SUCCESS } else { exit::UNUSABLE.into() })
}

fn describe(report: &SchemaReport, files: impl Iterator<Item = String>) -> String {
    let mut lines = vec![match report.unenforced.len() {
        0 => "The mask enforces the whole schema.".to_owned(),
        1 => "The mask enforces all but 1 keyword, which is checked afterwards.".to_owned(),
        count => format!("The mask enforces all but {count} keywords, which are checked afterwards."),
    }];
    lines.extend(report.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.extend(report.samples.iter().zip(files).map(|(sample, file)| match (sample.accepted, &sample.violation) {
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
