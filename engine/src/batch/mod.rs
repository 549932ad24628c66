//! Answers every record of a file, and writes one report a line to a journal from which it resumes.
//!
//! ```no_run
//! use qwen_run::batch::Batch;
//! use qwen_run::{Engine, Format, Options};
//!
//! let mut options = Options::default();
//! options.format = Some(Format::choice(["food", "fuel", "hardware"])?);
//! let batch = Batch::builder("purchases.csv", "kinds.jsonl")
//!     .template("Which kind of purchase is this? {text}".parse()?)
//!     .options(options)
//!     .open()?;
//! let summary = batch.run(&Engine::load("qwen3:1.7b")?, |_so_far| {})?;
//! println!("{summary}");
//! # Ok::<(), qwen_run::Error>(())
//! ```

// `rows` and `record` read the input, `workers` answers it, `line` is the stored format, `journal` resumes it, and
// `summary` and `score` count how it came out.
mod expected;
mod journal;
mod line;
mod record;
mod rows;
mod score;
mod settings;
mod summary;
mod template;
mod workers;

use std::collections::BTreeMap;
use std::path::PathBuf;

use self::journal::Journal;
use self::line::Line;
pub use self::record::Shard;
use self::record::{Question, Record, Records, Speaker, Turn};
pub use self::rows::InputFormat;
pub use self::score::{FieldScore, Review, Score};
use self::settings::Settings;
pub use self::summary::Summary;
pub use self::template::Template;
use crate::{Answer, Cancel, Engine, Error, Finish, Message, Options, Request, Result, Role};

/// Settings for a batch, made by [`Batch::builder`].
#[derive(Clone, Debug)]
#[must_use = "nothing is read until `open` is called"]
pub struct BatchBuilder {
    input: PathBuf,
    journal: PathBuf,
    input_format: Option<InputFormat>,
    template: Option<Template>,
    shard: Shard,
    options: Options,
    raw: bool,
    expect: Vec<String>,
    /// Digests, by name.
    own_settings: BTreeMap<String, String>,
    cancel: Option<Cancel>,
}

impl BatchBuilder {
    /// How to read the input. The default goes by its extension, or else by its first character.
    pub fn input_format(self, format: InputFormat) -> Self {
        Self { input_format: Some(format), ..self }
    }

    /// Makes each prompt from a record's fields. Without one, a record has a `prompt` or `messages`.
    pub fn template(self, template: Template) -> Self {
        Self { template: Some(template), ..self }
    }

    /// Takes only a part of the records.
    pub fn shard(self, shard: Shard) -> Self {
        Self { shard, ..self }
    }

    /// The options of every request.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Asks with [`Engine::raw`], which reads control tokens in the records too. Never use it on untrusted text.
    pub fn raw(self, raw: bool) -> Self {
        Self { raw, ..self }
    }

    /// Scores the answers against this field of each record; see [`Summary::score`].
    ///
    /// Give one field that holds the whole right answer, or call this for each of several fields that are named after
    /// members of the answer.
    pub fn expect(mut self, field: impl Into<String>) -> Self {
        self.expect.push(field.into());
        self
    }

    /// Stores a digest of something else that decides the answers, so that the batch refuses to resume once it has
    /// changed. The journal cannot see into a [`Rule`](crate::Rule), for one.
    pub fn setting(mut self, name: impl Into<String>, value: &impl serde::Serialize) -> Self {
        self.own_settings.insert(name.into(), settings::digest(value));
        self
    }

    /// Lets `cancel` end the run from any thread. Finished lines are kept, and the rest are left for the next run.
    ///
    /// A run that fails throws this switch too.
    pub fn cancel_on(self, cancel: &Cancel) -> Self {
        Self { cancel: Some(cancel.clone()), ..self }
    }

    /// Reads the input through and locks the journal, so that what is wrong with either is found before a model is
    /// loaded.
    pub fn open(self) -> Result<Batch> {
        self.options.check()?;
        let records = Records::open(&self)?;
        let total = self.input.is_file().then(|| self.count_records()).transpose()?;
        let mut warnings = Vec::new();
        if total == Some(0) {
            warnings.push(format!("{} has no records for this run", self.input.display()));
        }
        let journal = Journal::open(&self.journal, &mut warnings)?;
        Ok(Batch { plan: self, records, total, journal, warnings })
    }

    fn count_records(&self) -> Result<u64> {
        let (mut records, mut count, mut is_labelled) = (Records::open(self)?, 0, false);
        while let Some(record) = records.next()? {
            count += 1;
            is_labelled |= record.expected.is_some();
        }
        if count > 0 && !self.expect.is_empty() && !is_labelled {
            let (input, names) = (self.input.display(), &self.expect);
            return Err(Error::Input(format!("no record of {input} has a value for {names:?}; check --expect")));
        }
        Ok(count)
    }
}

/// A batch whose input is open and whose journal is locked.
pub struct Batch {
    plan: BatchBuilder,
    records: Records,
    total: Option<u64>,
    journal: Journal,
    warnings: Vec<String>,
}

impl Batch {
    /// Settings for answering `input`, which is JSON Lines, CSV or plain lines, or `-` for stdin.
    ///
    /// The reports go to `journal`. If that holds some already, the batch goes on after them.
    pub fn builder(input: impl Into<PathBuf>, journal: impl Into<PathBuf>) -> BatchBuilder {
        BatchBuilder {
            input: input.into(),
            journal: journal.into(),
            input_format: None,
            template: None,
            shard: Shard::ALL,
            options: Options::default(),
            raw: false,
            expect: Vec::new(),
            own_settings: BTreeMap::new(),
            cancel: None,
        }
    }

    /// How many rows of a title were passed over above a table's header.
    pub fn title_rows(&self) -> usize {
        self.records.rows.title_rows
    }

    /// What a user should know before it runs.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Answers the records that have no line yet, as many at once as `engine` takes.
    ///
    /// `on_progress` is called once with the lines of earlier runs, and then after each new line. A record that cannot
    /// be answered gets an error line. An `Err` is a fault of the whole run, such as a lost device or a full disk.
    pub fn run(self, engine: &Engine, mut on_progress: impl FnMut(&Summary)) -> Result<Summary> {
        let Self { plan, mut records, total, mut journal, .. } = self;
        let cancel = plan.cancel.clone().unwrap_or_default();
        let run = Run { engine, plan: &plan, settings: Settings::new(&plan, engine), cancel: &cancel };
        // Options that do not suit the model are refused once, not for each record.
        run.text_request("?").render()?;

        let mut summary = Summary::new(total, &plan);
        journal.resume(&mut records, &run.settings, |report, record| summary.add(report, record.expected.as_ref()))?;
        on_progress(&summary);
        let write = |line: &Line| {
            journal.append(&line.bytes)?;
            summary.add(&line.report, line.expected.as_ref());
            on_progress(&summary);
            Ok(())
        };
        // The spare workers have a record ready for a slot while others are busy with their rules.
        let threads = engine.info().parallel * 3 / 2;
        workers::run(records, threads, &cancel, |record| run.line(record), write)?;
        journal.sync()?;
        summary.cancelled = cancel.is_cancelled();
        Ok(summary)
    }
}

/// What the workers share.
struct Run<'a> {
    engine: &'a Engine,
    plan: &'a BatchBuilder,
    settings: Settings,
    cancel: &'a Cancel,
}

impl Run<'_> {
    /// The record's line, unless it was cancelled. An error is one that is not this record's fault, and ends the run.
    fn line(&self, record: Record) -> Result<Option<Line>> {
        let result = match self.request(&record).map(|request| request.cancel_on(self.cancel).run()) {
            Ok(Ok(Answer { finish: Finish::Cancelled, .. })) => return Ok(None),
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) if fails_one_record(&error) => Err(error.to_string()),
            Ok(Err(error)) => return Err(error),
            Err(fault) => Err(fault),
        };
        Line::new(record, &self.settings, &result).map(Some)
    }

    fn request(&self, record: &Record) -> Result<Request, String> {
        let options = &self.plan.options;
        match record.question.as_ref()? {
            Question::Text(text) => {
                let sources = record.sources.iter().filter(|_| options.source.is_none());
                let request = self.text_request(text);
                Ok(sources.fold(request, |request, (field, text)| request.ground_in(field.as_deref(), text)))
            }
            Question::Messages(_) if self.plan.raw => Err("--raw takes a \"prompt\", not \"messages\"".into()),
            Question::Messages(turns) => Ok(self.engine.chat(turns.iter().map(message)).options(options.clone())),
        }
    }

    fn text_request(&self, text: &str) -> Request {
        if self.plan.raw { self.engine.raw(text) } else { self.engine.ask(text) }.options(self.plan.options.clone())
    }
}

fn fails_one_record(error: &Error) -> bool {
    error.is_input() || matches!(error, Error::Rule(_) | Error::OutOfMemory(_))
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
