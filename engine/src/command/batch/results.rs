//! `qwen-run table`, `review` and `merge`: what is made from a batch's journal, without a model.

use std::path::{Path, PathBuf};

use anyhow::Result;
use qwen_run_batch::{ReviewPage, Table, Written};
use qwen_run_format::{Schema, SchemaOptions};

use crate::command::exit::{self, ExitCode};
use crate::command::{input, terminal};

/// The most runs of missing records that are named.
const MAX_GAPS: usize = 50;

#[derive(clap::Args)]
pub struct TableFlags {
    /// Apply the corrections that a review page saved
    #[arg(long, value_name = "FILE", requires = "table")]
    corrections: Option<PathBuf>,
    /// Give each item of this list of the answer a row
    #[arg(long, value_name = "FIELD", requires = "table")]
    rows: Option<String>,
}

#[derive(clap::Args)]
struct Journal {
    /// What `batch -o` wrote
    journal: PathBuf,
    /// The answers' JSON Schema, for a journal of version 0.1.0, which does not hold it
    #[arg(long, value_name = "FILE")]
    schema: Option<String>,
}

#[derive(clap::Args)]
pub struct TableArgs {
    #[command(flatten)]
    source: Journal,
    /// The table: .csv, .xlsx or .parquet
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    table: PathBuf,
    #[command(flatten)]
    flags: TableFlags,
}

#[derive(clap::Args)]
pub struct ReviewArgs {
    #[command(flatten)]
    source: Journal,
    /// The page [default: the journal's name, ending in .review.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Begin with the corrections that an earlier page saved
    #[arg(long, value_name = "FILE")]
    corrections: Option<PathBuf>,
    /// Leave out the records that are not doubtful
    #[arg(long)]
    doubtful: bool,
}

#[derive(clap::Args)]
pub struct MergeArgs {
    /// What each `batch --shard` wrote, in any order
    #[arg(required = true, value_name = "SHARD")]
    shards: Vec<PathBuf>,
    /// The joined journal
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

impl Journal {
    fn schema(&self) -> Result<Option<Schema>> {
        self.schema.as_deref().map(|schema| input::read_schema(schema, SchemaOptions::default())).transpose()
    }
}

impl TableFlags {
    pub fn table(&self, journal: &Path) -> Table {
        let saved = journal.with_extension("corrections.jsonl");
        if self.corrections.is_none() && saved.is_file() {
            terminal::warning(format_args!("{} is not applied; name it with --corrections", saved.display()));
        }
        self.rows.iter().fold(self.corrections.iter().fold(Table::new(journal), Table::corrections), Table::rows)
    }
}

pub fn write_table(table: &Table, path: &Path) -> Result<Written> {
    let written = table.write(path)?;
    announce(&written, path, "row");
    Ok(written)
}

pub fn announce(Written { rows, reviewed, warnings, .. }: &Written, path: &Path, unit: &str) {
    warnings.iter().for_each(terminal::warning);
    let reviewed = if *reviewed > 0 { format!(", {reviewed} reviewed") } else { String::new() };
    terminal::note(format_args!("wrote {}: {}{reviewed}", path.display(), count(*rows, unit)));
}

fn count(count: u64, unit: &str) -> String {
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}

pub fn table(args: TableArgs) -> Result<ExitCode> {
    let table = args.source.schema()?.into_iter().fold(args.flags.table(&args.source.journal), Table::schema);
    write_table(&table, &args.table).map(|_| ExitCode::SUCCESS)
}

pub fn review(ReviewArgs { source, output, corrections, doubtful }: ReviewArgs) -> Result<ExitCode> {
    let page = corrections.into_iter().fold(ReviewPage::new(&source.journal), ReviewPage::corrections);
    let page = source.schema()?.into_iter().fold(page, ReviewPage::schema).only_doubtful(doubtful);
    let path = output.unwrap_or_else(|| ReviewPage::default_path(&source.journal));
    announce(&page.write(&path)?, &path, "record");
    Ok(ExitCode::SUCCESS)
}

pub fn merge(MergeArgs { shards, output }: MergeArgs) -> Result<ExitCode> {
    let merged = qwen_run_batch::merge(&shards, &output)?;
    terminal::note(format_args!("wrote {}: {}", output.display(), count(merged.records, "record")));
    if merged.missing == 0 {
        return Ok(ExitCode::SUCCESS);
    }
    let named = merged.gaps.iter().take(MAX_GAPS).map(|gap| match gap.clone().into_inner() {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    });
    let named: Vec<_> = named.chain((merged.gaps.len() > MAX_GAPS).then(|| "and more".into())).collect();
    let (count, named) = (merged.missing, named.join(", "));
    terminal::error(format_args!("records missing ({count}): {named}; finish their shards, and merge again"));
    Ok(exit::UNUSABLE.into())
}
