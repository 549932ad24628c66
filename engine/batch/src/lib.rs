//! Answers every record of a file or a folder, and writes one report a line to a journal from which it resumes.
//!
//! This crate is a part of `qwen-run`, which is the one with a stable interface.

#![forbid(unsafe_code)]

// `input` and `record` read the input, which `survey` checks first. `run` has `resume` check the `journal`, and
// asks for each `answer`. `line` is the stored format, and `summary` and `score` count how it came out. `learning` reads
// `labels`. `table`, `review`, `audit` and `merge` need only the journal's `contents`. `identity` tells records and inputs apart, and `output` opens every
// file that is written.
mod answer;
mod audit;
mod builder;
mod contents;
mod corrections;
mod error;
mod examples;
mod expected;
mod identity;
mod images;
mod input;
mod journal;
mod labels;
mod learning;
mod line;
mod merge;
mod output;
mod pages;
mod reader;
mod record;
mod resume;
mod review;
mod run;
mod score;
mod settings;
mod stored_settings;
mod summary;
mod survey;
mod table;
mod template;

use std::path::PathBuf;

use qwen_run_core::{Engine, Message, Think};

pub use self::audit::{Audit, Bound, Sample};
pub use self::builder::BatchBuilder;
pub use self::contents::Written;
pub use self::error::BatchError;
use self::error::Result;
pub use self::input::InputFormat;
use self::journal::Journal;
pub use self::learning::{Learning, learn_from};
pub use self::merge::{Merged, merge};
use self::output::Inputs;
use self::record::Records;
pub use self::record::Shard;
pub use self::review::ReviewPage;
pub use self::score::{FieldScore, ListScore, Review, Score};
#[doc(hidden)]
pub use self::settings::BatchSettings;
pub use self::summary::Summary;
use self::survey::Census;
pub use self::table::Table;
pub use self::template::Template;

/// A batch whose input is open and whose journal is locked.
pub struct Batch {
    plan: BatchBuilder,
    records: Records,
    examples: Vec<Message>,
    labels: Vec<labels::Filed>,
    /// Of the whole input, unless it is a pipe.
    census: Option<Census>,
    journal: Journal,
    warnings: Vec<String>,
}

impl Batch {
    /// Settings for answering `input`, which is a file in an [`InputFormat`], a folder of documents, or `-` for stdin.
    ///
    /// The reports go to `journal`. If that holds some already, the batch goes on after them.
    pub fn builder(input: impl Into<PathBuf>, journal: impl Into<PathBuf>) -> BatchBuilder {
        BatchBuilder::new(input.into(), journal.into())
    }

    fn open(mut plan: BatchBuilder) -> Result<Self> {
        if !plan.settings.learn.is_empty() && plan.options.learned.is_some() {
            return Err(BatchError::Options(
                "a batch learns from files or is given what was learned; give only one".into(),
            ));
        }
        if !plan.settings.learn.is_empty() || plan.options.learned.is_some() {
            plan.options.prepare_to_learn()?;
        }
        plan.options.check()?;
        if plan.settings.expect_corrections.is_some() && !plan.settings.expect.is_empty() {
            return Err(BatchError::Options("the right answers come from a file or from fields; give only one".into()));
        }
        plan.reader().check()?;
        let inputs = Inputs::of(plan.files());
        inputs.check_apart(&plan.journal)?;
        let mut records = Records::open(&plan, Vec::new())?;
        let mut warnings = std::mem::take(&mut records.input.warnings);
        let mut census = survey::check(&plan, &mut records, &mut warnings)?;
        let examples = plan
            .settings
            .examples
            .as_deref()
            .map(|path| examples::read(path, &plan, &mut warnings))
            .transpose()?
            .unwrap_or_default();
        let labels = labels::read(&plan.settings.learn, &plan.options, Some(&plan))?;
        let journal = Journal::open(&plan.journal, inputs.readers.and(records.input.readers), &mut warnings)?;
        if records.input.format == InputFormat::Documents && plan.settings.shard == Shard::ALL {
            // Files that have been added to a folder come after those that have their lines, whatever their names.
            let (mut lines, mut ids) = (journal.lines()?, Vec::new());
            while let Some(line) = lines.next()? {
                ids.extend(serde_json::from_str::<String>(line.id.get()));
            }
            records = Records::open(&plan, ids)?;
            census = Some(survey::count(records.again()?)?);
        }
        let mut batch = Self { plan, records, examples, labels, census, journal, warnings };
        if batch.total() == Some(0) {
            batch.warnings.push(format!("{} has no records for this run", batch.plan.input.display()));
        }
        Ok(batch)
    }

    /// The records of its shard.
    fn total(&self) -> Option<u64> {
        self.census
            .as_ref()
            .map(|all| (1..=all.records).filter(|&record| self.plan.settings.shard.has(record)).count() as u64)
    }

    /// How many rows of a title were passed over above a table's header.
    pub fn title_rows(&self) -> usize {
        self.records.input.title_rows
    }

    /// What a user should know before it runs.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Sets when the model thinks, which may depend on the model that has since been loaded.
    #[doc(hidden)]
    pub fn set_think(&mut self, think: Think) {
        self.plan.options.think = think;
    }

    /// Answers the records that have no line yet, as many at once as `engine` takes.
    ///
    /// `on_progress` is called once with the lines of earlier runs, and then after each new line. With
    /// [`BatchBuilder::redo_failed`], or with other labels than before, it begins from none. A record that cannot be answered gets an error line. An `Err`
    /// is a fault of the whole run, such as a lost device or a full disk.
    pub fn run(self, engine: &Engine, on_progress: impl FnMut(&Summary)) -> Result<Summary> {
        run::run(self, engine, on_progress)
    }
}
