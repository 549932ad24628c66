//! `qwen-run batch INPUT -o OUTPUT`: many records, one report a line.

mod progress;
pub mod results;
mod score;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use qwen_run_batch::{Batch, BatchBuilder, BatchSettings};
use qwen_run_core::{Cancel, Options};
use qwen_run_format::Format;

use self::progress::ProgressDisplay;
use self::results::TableFlags;
use crate::command::declared::DeclaredFlags;
use crate::command::exit::{self, BadInput, ExitCode};
use crate::command::flags::{self, ModelFlags, ReplyFlags};
use crate::command::{input, interrupt, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A folder of documents, or JSON Lines, JSON, CSV, Excel, Parquet or plain lines; - is stdin
    input: PathBuf,
    /// The journal, where the reports go. If it holds some already, the batch goes on after them
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Also write the answers as a table: .csv, .xlsx or .parquet
    #[arg(long, value_name = "FILE")]
    table: Option<PathBuf>,
    #[command(flatten)]
    table_flags: TableFlags,
    #[command(flatten)]
    settings: DeclaredFlags<BatchSettings>,
    /// The template from a file
    #[arg(long, value_name = "FILE", conflicts_with = "template", help_heading = "Input")]
    template_file: Option<PathBuf>,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    reply: ReplyFlags,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (cancel, options) = (Cancel::new(), args.reply.options()?);
    let is_stream = args.output.starts_with("/dev") || args.output.metadata().is_ok_and(|it| !it.is_file());
    let table = args.table.as_ref().map(|path| (args.table_flags.table(&args.output), path));
    let schema = options.format.as_ref().and_then(Format::schema).cloned();
    let batch = plan(&args, options, &cancel)?;
    if let Some((table, path)) = &table {
        if is_stream {
            return Err(BadInput("--table needs -o to be a file; name one".into()).into());
        }
        batch.check_apart(path)?;
        table.check(path, schema.as_ref())?;
    }
    let batch = batch.open()?;
    if batch.title_rows() > 0 {
        terminal::note(format_args!("rows passed over above the header: {}", batch.title_rows()));
    }
    batch.warnings().iter().for_each(terminal::warning);
    interrupt::install()?;
    let engine = args.model.builder().load()?;
    flags::announce(&engine);

    let mut display = None;
    let summary = interrupt::throwing(&cancel, || {
        batch.run(&engine, |summary| display.get_or_insert_with(|| ProgressDisplay::start(summary)).show(summary))
    })?;
    drop((display, engine));
    for (kind, (records, first)) in &summary.doubts {
        let kind = serde_json::json!(kind);
        terminal::note(format_args!("records with a doubt of the kind {kind}: {records}. In the first: {first}"));
    }
    if summary.usable < summary.done && !summary.cancelled && !is_stream {
        terminal::note("`qwen-run review` shows why records failed, and --redo-failed answers them again");
    }
    terminal::to_stderr(format_args!("{summary}\n"));
    match summary.score().as_ref().map(score::describe) {
        // The reports themselves may be going to stdout.
        Some(text) if is_stream => terminal::to_stderr(format_args!("{text}\n")),
        Some(text) => writeln!(io::stdout(), "{text}")?,
        None => {}
    }
    if summary.cancelled {
        terminal::note("interrupted; the same command resumes");
        return Ok(exit::INTERRUPTED.into());
    }
    table.iter().try_for_each(|(table, path)| results::write_table(table, path))?;
    Ok(if summary.usable == summary.done { ExitCode::SUCCESS } else { exit::UNUSABLE.into() })
}

fn plan(args: &Args, mut options: Options, cancel: &Cancel) -> Result<BatchBuilder> {
    // The journal stores the options, and not the settings of the engine.
    options.context = args.model.engine.given.context;
    let mut batch = Batch::builder(&args.input, &args.output).options(options).cancel_on(cancel);
    let (raw, encoding, given) = (args.reply.raw, args.reply.encoding, &args.settings.given);
    batch.settings = BatchSettings { raw, encoding, expect: Vec::new(), ..given.clone() };
    if let Some(file) = &args.template_file {
        // Editors end a file with a line break.
        batch = batch.template(input::read_text(file)?.trim_end_matches('\n').parse()?).also_reads(file);
    }
    batch = args.reply.declared.files().fold(batch, BatchBuilder::also_reads);
    batch = given.expect.iter().fold(batch, |batch, word| {
        match word.to_lowercase().ends_with(".jsonl") && Path::new(word).exists() {
            true => batch.expect_corrections(word),
            false => word.split(',').map(str::trim).fold(batch, BatchBuilder::expect),
        }
    });
    if !args.reply.outcome.validate.is_empty() {
        batch = batch.setting("validate", &args.reply.outcome.validate);
    }
    Ok(batch)
}
