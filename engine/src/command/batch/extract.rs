//! `qwen-run extract INPUT --schema S -o TABLE`: a batch, its table and its review page, with the defaults for extraction.

use std::path::{Path, PathBuf};

use anyhow::Result;
use qwen_run_batch::{ReviewPage, Table};
use qwen_run_core::{Cancel, Options, Think};
use qwen_run_format::Format;

use super::results::{announce, write_table};
use super::{Job, summarize};
use crate::command::exit::{self, BadInput, ExitCode};
use crate::command::terminal;

/// Journals store the template that this begins, so another wording would refuse them.
const INSTRUCTION: &str = "Extract the data from this document.";
/// A small model that has not decided by then goes round in circles.
const THOUGHT_TOKENS: usize = 512;
/// For an answer that breaks a rule.
const RETRIES: usize = 2;

#[derive(clap::Args)]
#[command(
    after_help = "It grounds, reads long texts in parts, and thinks when it is unsure. For invoices.xlsx, it also writes \
    the journal invoices.jsonl and the page invoices.review.html, and takes up any invoices.corrections*.jsonl beside them."
)]
pub struct Args {
    /// The table: .xlsx, .csv or .parquet
    #[arg(short = 'o', long = "output", value_name = "TABLE")]
    table: PathBuf,
    /// Give each item of this list of the answer a row
    #[arg(long, value_name = "FIELD")]
    rows: Option<String>,
    /// Corrections that are not beside the table; may be repeated
    #[arg(long, value_name = "FILE")]
    corrections: Vec<PathBuf>,
    #[command(flatten)]
    job: Job,
}

pub fn run(Args { table: path, rows, corrections, job }: Args) -> Result<ExitCode> {
    let (journal, cancel) = (path.with_extension("jsonl"), Cancel::new());
    let options = with_defaults(job.reply.options(&job.reply.reader(&job.model))?)?;
    let (schema, thinks_as_given) =
        (options.format.as_ref().and_then(Format::schema).cloned(), options.think != Think::Auto);
    let reviews = [saved(&journal, "corrections"), corrections].concat();
    // An audit's findings reach the table. Learning from them would change the answers that its bound is about.
    let decisions = [saved(&journal, "audit"), reviews.clone()].concat();
    let table = decisions.iter().fold(rows.into_iter().fold(Table::new(&journal), Table::rows), Table::corrections);
    let batch = job.plan(&journal, options, &cancel)?.learn_if_possible(&reviews).instruction(INSTRUCTION)?;
    table.check(&path, schema.as_ref())?;
    batch.check_apart(&path)?;
    decisions.iter().for_each(|file| terminal::note(format_args!("taking up {}", file.display())));

    let summary = job.answer(batch, &cancel, |batch, engine| {
        if !thinks_as_given && engine.info().can_think {
            batch.set_think(Think::WhenUnsure);
        }
    })?;
    summarize(&summary, false)?;
    if summary.cancelled {
        return Ok(exit::INTERRUPTED.into());
    }
    let (written, page) = (write_table(&table, &path)?, ReviewPage::default_path(&journal));
    announce(&decisions.iter().fold(ReviewPage::new(&journal), ReviewPage::corrections).write(&page)?, &page, "record");
    terminal::note(
        "correct the answers on that page, move the file that it saves beside it, and run this command again",
    );
    Ok(if written.open == 0 { ExitCode::SUCCESS } else { exit::UNUSABLE.into() })
}

fn with_defaults(mut options: Options) -> Result<Options> {
    options
        .prepare_to_learn()
        .map_err(|_| BadInput("extract needs to know what to extract; add --schema FILE".into()))?;
    options.split = true;
    if options.think == Think::Auto {
        options.think_budget.get_or_insert(THOUGHT_TOKENS);
    }
    if options.retries == 0 && !(options.rule.is_empty() && options.rules.is_empty()) {
        options.retries = RETRIES;
    }
    Ok(options)
}

/// The files of this `kind` that a page has saved beside the journal and that are not empty, from the oldest. A browser
/// numbers a second one, as in `a.corrections (1).jsonl`.
fn saved(journal: &Path, kind: &str) -> Vec<PathBuf> {
    let start = journal.with_extension(kind).file_name().unwrap_or_default().to_string_lossy().into_owned();
    let folder = journal.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let files = folder.read_dir().into_iter().flatten().flatten().filter_map(|entry| {
        let name =
            entry.file_name().into_string().ok().filter(|it| it.starts_with(&start) && it.ends_with(".jsonl"))?;
        Some((entry.path().metadata().ok().filter(|it| it.len() > 0)?.modified().ok()?, journal.with_file_name(name)))
    });
    let mut files: Vec<_> = files.collect();
    files.sort();
    files.into_iter().map(|(_, path)| path).collect()
}
