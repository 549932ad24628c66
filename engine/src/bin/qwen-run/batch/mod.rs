//! `qwen-run batch INPUT -o OUTPUT`: many records, one report a line.
//!
//! [`rows`] and [`record`] read the input, [`pool`] runs it, [`line`] is the stored format, and [`output`] resumes it.

mod line;
mod output;
mod pool;
mod progress;
mod record;
mod rows;
mod template;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use qwen_run::{Answer, Cancel, Engine, Error, Finish, Message, Options, Request, Role};

use self::line::{Line, Settings};
use self::output::Output;
use self::progress::Progress;
use self::record::{Prompt, Record, Records, Shard, Speaker, Turn};
use self::rows::InputFormat;
use self::template::Template;
use crate::flags::{self, ModelFlags, ReplyFlags};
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
    input_format: Option<InputFormat>,
    /// How many records share each step, up to 32
    #[arg(long, value_name = "N", default_value_t = 8)]
    parallel: usize,
    /// Take only every Nth record, for job K of N; K may count from 0 or from 1
    #[arg(long, value_name = "K/N", default_value = "1/1")]
    shard: Shard,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    reply: ReplyFlags,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut options = args.reply.options()?;
    options.context = args.model.machine.ctx;
    let mut records = Records::open(&args)?;
    if records.rows.title_rows > 0 {
        terminal::note(format_args!("rows passed over above the header: {}", records.rows.title_rows));
    }
    let total = args.input.is_file().then(|| count(Records::open(&args)?)).transpose()?;
    if total == Some(0) {
        terminal::warning(format_args!("{} has no records for this run", args.input.display()));
    }
    let mut output = Output::open(&args.output)?;
    interrupt::install()?;
    let engine = args.model.builder().parallel(args.parallel).load()?;
    flags::announce(&engine);
    let batch = Batch { settings: Settings::new(&args, &options, &engine), engine, options, raw: args.reply.raw };
    // Options that do not suit the model are refused once, not for each record.
    batch.text_request("?").render()?;

    output.resume(&mut records, &batch.settings)?;
    if output.len() > 0 {
        terminal::note(format_args!("resuming after {}", progress::summary(&output, total)));
    }
    // The spare workers have a record ready for a slot while others are busy with their rules.
    let workers = args.parallel + args.parallel / 2;
    let interrupted = interrupt::cancellable(|cancel| {
        let mut progress = Progress::new(output.len(), total);
        let write = |line: &Line| output.append(line).map(|()| progress.show(&output));
        pool::run(records, workers, cancel, |record| batch.line(record, cancel), write).map(|()| cancel.is_cancelled())
    })?;
    output.sync()?;

    terminal::to_stderr(format_args!("{}\n", progress::summary(&output, total)));
    if interrupted {
        terminal::note("interrupted; the same command resumes");
        return Ok(exit::INTERRUPTED.into());
    }
    Ok(if output.counts.keys().all(|tally| tally.is_usable()) { ExitCode::SUCCESS } else { exit::UNUSABLE.into() })
}

/// Reads all the records, which also finds a fault of the whole file before any work is done.
fn count(mut records: Records) -> Result<u64> {
    std::iter::from_fn(|| records.next().transpose()).map(|record| record.map(|_| 1)).sum()
}

struct Batch {
    engine: Engine,
    options: Options,
    raw: bool,
    settings: Settings,
}

impl Batch {
    /// The record's line, unless it was cancelled. An error is one that is not this record's fault, and ends the run.
    fn line(&self, record: &Record, cancel: &Cancel) -> Result<Option<Line>> {
        let result = match self.request(record).map(|request| request.cancel_on(cancel).run()) {
            Ok(Ok(Answer { finish: Finish::Cancelled, .. })) => return Ok(None),
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) if error.is_input() || matches!(error, Error::Rule(_)) => Err(error.to_string()),
            Ok(Err(error)) => return Err(error.into()),
            Err(fault) => Err(fault),
        };
        Line::new(record, &self.settings, &result).map(Some)
    }

    fn request(&self, record: &Record) -> Result<Request, String> {
        match record.prompt.as_ref()? {
            Prompt::Text(text) => {
                let sources = record.sources.iter().filter(|_| self.options.source.is_none());
                Ok(sources
                    .fold(self.text_request(text), |request, (field, text)| request.ground_in(field.as_deref(), text)))
            }
            Prompt::Messages(_) if self.raw => Err("--raw takes a \"prompt\", not \"messages\"".into()),
            Prompt::Messages(turns) => Ok(self.engine.chat(turns.iter().map(message)).options(self.options.clone())),
        }
    }

    fn text_request(&self, text: &str) -> Request {
        if self.raw { self.engine.raw(text) } else { self.engine.ask(text) }.options(self.options.clone())
    }
}

fn message(turn: &Turn) -> Message {
    let role = match turn.role {
        Speaker::System => Role::System,
        Speaker::User => Role::User,
        Speaker::Assistant => Role::Assistant,
        Speaker::Tool => Role::Tool,
    };
    Message::new(role, &turn.content)
}
