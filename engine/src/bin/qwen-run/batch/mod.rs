//! `qwen-run batch INPUT -o OUTPUT`: many records, one report a line.

mod progress;
mod score;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use qwen_run::Cancel;
use qwen_run::batch::{Batch, InputFormat, Shard, Template};

use self::progress::ProgressDisplay;
use crate::flags::{self, DraftFlag, ModelFlags, ReplyFlags};
use crate::{exit, interrupt, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// JSON Lines, CSV or plain lines; - is stdin
    input: PathBuf,
    /// Where the reports go. If it holds some already, the batch goes on after them
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The prompt, with {field} where a record's field goes; a plain line is {text}
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    template: Option<Template>,
    /// How to read the input [default: by its extension, or else by its first character]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    input_format: Option<InputFormatName>,
    /// Score the answers against this field of each record, or against several that are named as in the answer
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    expect: Vec<String>,
    /// How many records share each step, up to 32
    #[arg(long, value_name = "N", default_value_t = 8)]
    parallel: usize,
    /// Take only every Nth record, for job K of N; K may count from 0 or from 1
    #[arg(long, value_name = "K/N", default_value = "1/1")]
    shard: Shard,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    draft: DraftFlag,
    #[command(flatten)]
    reply: ReplyFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum InputFormatName {
    /// One JSON object a line
    Jsonl,
    /// A table with a header, separated by commas, semicolons, tabs or bars
    Csv,
    /// One record a line, whose field is {text}
    Lines,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let cancel = Cancel::new();
    let batch = open(&args, &cancel)?;
    if batch.title_rows() > 0 {
        terminal::note(format_args!("rows passed over above the header: {}", batch.title_rows()));
    }
    batch.warnings().iter().for_each(terminal::warning);
    interrupt::install()?;
    let engine = args.draft.apply(args.model.builder()).parallel(args.parallel).load()?;
    flags::announce(&engine);

    let mut display = None;
    let summary = interrupt::throwing(&cancel, || {
        batch.run(&engine, |summary| display.get_or_insert_with(|| ProgressDisplay::start(summary)).show(summary))
    })?;
    drop(display);
    terminal::to_stderr(format_args!("{summary}\n"));
    match summary.score().as_ref().map(score::describe) {
        Some(text) if args.output.is_file() && !args.output.starts_with("/dev") => writeln!(io::stdout(), "{text}")?,
        // The reports themselves may be going to stdout.
        Some(text) => terminal::to_stderr(format_args!("{text}\n")),
        None => {}
    }
    if summary.cancelled {
        terminal::note("interrupted; the same command resumes");
        return Ok(exit::INTERRUPTED.into());
    }
    Ok(if summary.usable == summary.done { ExitCode::SUCCESS } else { exit::UNUSABLE.into() })
}

fn open(args: &Args, cancel: &Cancel) -> Result<Batch> {
    let mut options = args.reply.options()?;
    // The journal stores the options, and not the settings of the engine.
    options.context = args.model.machine.ctx;
    let mut batch = Batch::builder(&args.input, &args.output)
        .options(options)
        .raw(args.reply.raw)
        .shard(args.shard)
        .cancel_on(cancel);
    batch = args.expect.iter().fold(batch, |batch, field| batch.expect(field.trim()));
    if let Some(template) = &args.template {
        batch = batch.template(template.clone());
    }
    if let Some(format) = args.input_format {
        batch = batch.input_format(match format {
            InputFormatName::Jsonl => InputFormat::Jsonl,
            InputFormatName::Csv => InputFormat::Csv,
            InputFormatName::Lines => InputFormat::Lines,
        });
    }
    if !args.reply.outcome.validate.is_empty() {
        batch = batch.setting("validate", &args.reply.outcome.validate);
    }
    Ok(batch.open()?)
}
