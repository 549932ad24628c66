//! `qwen-run audit JOURNAL -n N`: how many of the answers that nobody has reviewed may be wrong.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use qwen_run_batch::Audit;

use super::results::announce;
use crate::command::exit::ExitCode;
use crate::command::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// What `extract` or `batch -o` wrote
    journal: PathBuf,
    /// How many records to check. If 59 have no error, the bound is 5%
    #[arg(short = 'n', long = "records", value_name = "N", default_value_t = 59)]
    size: usize,
    /// The page [default: the journal's name, ending in .audit.html]
    #[arg(short, long, value_name = "FILE", conflicts_with = "corrections")]
    output: Option<PathBuf>,
    /// State the bound, from what the page saved; may be repeated
    #[arg(long, value_name = "FILE")]
    corrections: Vec<PathBuf>,
    /// Print the sample's ids, or the bound, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Args { journal, size, output, corrections, json }: &Args) -> Result<ExitCode> {
    let audit = Audit::new(journal, *size);
    let sample = audit.sample()?;
    if corrections.is_empty() {
        let path = output.clone().unwrap_or_else(|| Audit::default_path(journal));
        announce(&audit.write_page(&path)?, &path, "record");
        terminal::note("check each record on it and save; then run this again with --corrections and the saved file");
        if *json {
            writeln!(io::stdout(), "{}", terminal::printable(&serde_json::to_string(&sample)?))?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    sample.warnings.iter().for_each(terminal::warning);
    let bound = audit.bound(corrections)?;
    writeln!(io::stdout(), "{}", if *json { serde_json::to_string(&bound)? } else { bound.to_string() })?;
    if let Some((share, more)) = bound.next {
        let (percent, all) = ((1000.0 * share).round() / 10.0, bound.checked + more);
        terminal::note(format_args!(
            "{more} more checks that find no error would lower the bound to {percent}%: use -n {all}"
        ));
    }
    Ok(ExitCode::SUCCESS)
}
