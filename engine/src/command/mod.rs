//! The `qwen-run` command: flags and printing. It is no part of the library's interface.

mod ask;
mod batch;
mod bench;
mod chat;
mod check;
mod declared;
mod doctor;
mod embed;
mod evidence;
mod exit;
mod explain;
mod flags;
mod input;
mod interrupt;
mod learning;
mod outcome;
mod progress;
mod read;
mod reply;
mod rerank;
#[cfg(feature = "serve")]
mod running;
#[cfg(feature = "serve")]
mod serve;
mod store;
mod terminal;
mod tune;
mod validate;

use crate::command::exit::ExitCode;
use std::ffi::OsString;
use std::io::Write;

use clap::{CommandFactory, Parser, Subcommand};

/// Runs Qwen3 locally. The model thinks freely, then its answer is held to a format.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    ask: ask::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Ask a model, or chat with it
    Run(Box<ask::RunArgs>),
    /// Make a table and a review page of a folder or a file; run it again to learn from the review
    Extract(Box<batch::extract::Args>),
    /// Answer every record of a file or a folder, one report a line; run it again to resume
    Batch(Box<batch::Args>),
    /// Print the text that a model would get from a document
    Read(read::Args),
    /// Write a batch's answers as a CSV, Excel or Parquet table
    Table(batch::results::TableArgs),
    /// Write a web page for checking and correcting a batch's answers
    Review(batch::results::ReviewArgs),
    /// Check a random sample of a batch's answers, and say how many of all may be wrong
    Audit(batch::audit::Args),
    /// Join the results of a batch's shards
    Merge(batch::results::MergeArgs),
    Check(check::Args),
    /// Print an embedding of each text, as one JSON array a line
    Embed(embed::Args),
    /// Score texts against a query, and print them best first, as one JSON object a line
    Rerank(rerank::Args),
    /// Serve Ollama's, OpenAI's and Anthropic's HTTP APIs
    #[cfg(feature = "serve")]
    Serve(Box<serve::Args>),
    /// List the models that a running server has in memory
    #[cfg(feature = "serve")]
    Ps(running::Server),
    /// Make a running server unload a model
    #[cfg(feature = "serve")]
    Stop(running::StopArgs),
    /// Download a model, and print the path of its file
    Pull(store::PullArgs),
    /// List the models on this machine, Ollama's included
    #[command(visible_alias = "ls")]
    List(store::ListArgs),
    /// Remove the files of a model that qwen-run downloaded or converted
    Rm(store::RemoveArgs),
    /// Describe a model
    Show(store::ShowArgs),
    /// List devices and check each against the CPU
    Doctor(doctor::Args),
    /// Measure prompt and decode speed beside the device's bandwidth
    Bench(bench::Args),
    /// Time kernel variants on a GPU for a model, and keep the fastest
    Tune(tune::Args),
    /// Print a completion script for a shell
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Runs the command as the whole work of this process, and gives its exit code. `words` begin with the program's name.
pub fn main(words: Vec<OsString>) -> u8 {
    let cli = Cli::parse_from(&words);
    let result = match cli.command {
        None => refuse_misplaced_command(&cli.ask, &words).and_then(|()| ask::run(cli.ask)),
        Some(Command::Batch(args)) => batch::run(*args),
        Some(Command::Extract(args)) => batch::extract::run(*args),
        Some(Command::Audit(args)) => batch::audit::run(&args),
        Some(Command::Run(args)) => ask::run((*args).into()),
        Some(Command::Read(args)) => read::run(args),
        Some(Command::Table(args)) => batch::results::table(args),
        Some(Command::Review(args)) => batch::results::review(args),
        Some(Command::Merge(args)) => batch::results::merge(args),
        Some(Command::Check(args)) => check::run(args),
        Some(Command::Embed(args)) => embed::run(args),
        Some(Command::Rerank(args)) => rerank::run(args),
        #[cfg(feature = "serve")]
        Some(Command::Serve(args)) => serve::run(*args),
        #[cfg(feature = "serve")]
        Some(Command::Ps(server)) => running::ps(&server),
        #[cfg(feature = "serve")]
        Some(Command::Stop(args)) => running::stop(&args),
        Some(Command::Rm(args)) => store::remove(args),
        Some(Command::Pull(args)) => store::pull(args),
        Some(Command::List(args)) => store::list(args),
        Some(Command::Show(args)) => store::show(args),
        Some(Command::Doctor(args)) => doctor::run(args),
        Some(Command::Bench(args)) => bench::run(args),
        Some(Command::Tune(args)) => tune::run(args),
        Some(Command::Completions { shell }) => completions(shell),
    };
    result.and_then(|code| Ok(std::io::stdout().flush().map(|()| code)?)).unwrap_or_else(exit::report).0
}

/// After an option a command's name parses as the prompt, and would be answered.
fn refuse_misplaced_command(ask: &ask::Args, words: &[OsString]) -> anyhow::Result<()> {
    let is_command = |name: &&String| Command::has_subcommand(name) && !words.iter().any(|word| word == "--");
    match ask.prompt.as_ref().filter(is_command) {
        Some(name) => {
            let remedy = format!("put `{name}` before its options, or `--` before a prompt that is a command's name");
            Err(exit::BadInput(remedy).into())
        }
        None => Ok(()),
    }
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "qwen-run", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
