//! `qwen-run batch INPUT -o OUTPUT`: many records, one report a line.

pub mod audit;
pub mod extract;
pub mod results;
mod score;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use qwen_run_batch::{Batch, BatchBuilder, BatchSettings, Summary};
use qwen_run_core::{Cancel, Engine, Options};
use qwen_run_format::Format;

use self::results::TableFlags;
use crate::command::declared::DeclaredFlags;
use crate::command::exit::{self, BadInput, ExitCode};
use crate::command::flags::{self, ModelFlags, ReplyFlags};
use crate::command::progress::{self, Meter};
use crate::command::read::ReadFlags;
use crate::command::{input, interrupt, learning, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The journal, where the reports go. If it holds some already, the batch goes on after them
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Also write the answers as a table: .csv, .xlsx or .parquet
    #[arg(long, value_name = "FILE")]
    table: Option<PathBuf>,
    #[command(flatten)]
    table_flags: TableFlags,
    #[command(flatten)]
    job: Job,
}

/// What `batch` and `extract` share.
#[derive(clap::Args)]
struct Job {
    /// A folder of documents, or JSON Lines, JSON, CSV, Excel, Parquet or plain lines; - is stdin
    input: PathBuf,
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

pub fn run(Args { output, table, table_flags, job }: Args) -> Result<ExitCode> {
    let (cancel, options) = (Cancel::new(), job.reply.options(&job.reply.reader(&job.model))?);
    let is_stream = output.starts_with("/dev") || output.metadata().is_ok_and(|it| !it.is_file());
    let table = table.as_ref().map(|path| (table_flags.table(&output), path));
    let schema = options.format.as_ref().and_then(Format::schema).cloned();
    let batch = job.plan(&output, options, &cancel)?;
    if let Some((table, path)) = &table {
        if is_stream {
            return Err(BadInput("--table needs -o to be a file; name one".into()).into());
        }
        batch.check_apart(path)?;
        table.check(path, schema.as_ref())?;
    }
    let summary = job.answer(batch, &cancel, |_, _| {})?;
    if summary.usable < summary.done && !summary.cancelled && !is_stream {
        terminal::note("`qwen-run review` shows why records failed, and --redo-failed answers them again");
    }
    summarize(&summary, is_stream)?;
    if summary.cancelled {
        return Ok(exit::INTERRUPTED.into());
    }
    table.iter().try_for_each(|(table, path)| results::write_table(table, path).map(drop))?;
    Ok(if summary.usable == summary.done { ExitCode::SUCCESS } else { exit::UNUSABLE.into() })
}

/// If the reports themselves go to a stream, that may be stdout.
fn summarize(summary: &Summary, is_stream: bool) -> Result<()> {
    terminal::to_stderr(format_args!("{summary}\n"));
    match summary.score().as_ref().map(score::describe) {
        Some(text) if is_stream => terminal::to_stderr(format_args!("{text}\n")),
        Some(text) => writeln!(io::stdout(), "{text}")?,
        None => {}
    }
    if summary.cancelled {
        terminal::note("interrupted; the same command resumes");
    }
    Ok(())
}

impl Job {
    fn plan(&self, journal: &Path, mut options: Options, cancel: &Cancel) -> Result<BatchBuilder> {
        // The journal stores the options, and not the settings of the engine.
        options.context = self.model.engine.given.context;
        let mut batch = Batch::builder(&self.input, journal).options(options).cancel_on(cancel);
        let (ReadFlags { encoding, ocr, ocr_model }, given) = (self.reply.reading.clone(), &self.settings.given);
        batch.settings =
            BatchSettings { raw: self.reply.raw, encoding, ocr, ocr_model, expect: Vec::new(), ..given.clone() };
        batch = batch.on_download(progress::file_bars()).on_learning(learning::listener());
        if let Some(file) = &self.template_file {
            // Editors end a file with a line break.
            batch = batch.template(input::read_text(file)?.trim_end_matches('\n').parse()?).also_reads(file);
        }
        batch = self.reply.declared.files().fold(batch, BatchBuilder::also_reads);
        batch = self.reply.images.iter().fold(batch, BatchBuilder::also_reads);
        batch = given.expect.iter().fold(batch, |batch, word| {
            match word.to_lowercase().ends_with(".jsonl") && Path::new(word).exists() {
                true => batch.expect_corrections(word),
                false => word.split(',').map(str::trim).fold(batch, BatchBuilder::expect),
            }
        });
        if !self.reply.outcome.validate.is_empty() {
            batch = batch.setting("validate", &self.reply.outcome.validate);
        }
        Ok(batch)
    }

    /// Loads the model, lets `adapt` fit the batch to it, and runs the batch.
    fn answer(&self, batch: BatchBuilder, cancel: &Cancel, adapt: impl FnOnce(&mut Batch, &Engine)) -> Result<Summary> {
        let mut batch = batch.open()?;
        if batch.title_rows() > 0 {
            terminal::note(format_args!("rows passed over above the header: {}", batch.title_rows()));
        }
        batch.warnings().iter().for_each(terminal::warning);
        interrupt::install()?;
        let engine = self.model.builder().load()?;
        flags::announce(&engine);
        adapt(&mut batch, &engine);

        let mut meter = None::<Meter>;
        let show = |summary: &Summary| match &meter {
            Some(meter) => meter.show(summary.done, summary.to_string()),
            None => {
                if summary.done > 0 {
                    terminal::note(format_args!("resuming after {summary}"));
                }
                meter = Some(Meter::start(summary.done, summary.total, summary.to_string()));
            }
        };
        let summary = interrupt::throwing(cancel, || batch.run(&engine, show))?;
        drop((meter, engine));
        for (kind, (records, first)) in &summary.doubts {
            let kind = serde_json::json!(kind);
            terminal::note(format_args!("records with a doubt of the kind {kind}: {records}. In the first: {first}"));
        }
        Ok(summary)
    }
}
