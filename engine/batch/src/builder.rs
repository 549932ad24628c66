//! A batch before it is opened.

use std::collections::BTreeMap;
use std::collections::HashSet;
use std::path::PathBuf;

use qwen_run_core::{Cancel, Options};
use qwen_run_documents::Encoding;
use qwen_run_format::Format;

use super::input::{InputFormat, Wanted};
use super::record::{PROMPT, TEXT};
use super::settings::{BatchSettings, batch_setters};
use super::{Batch, ReviewPage, Shard, Template, stored_settings};
use crate::error::Result;

/// Settings for a batch, made by [`Batch::builder`].
#[derive(Clone, Debug)]
#[must_use = "nothing is read until `open` is called"]
pub struct BatchBuilder {
    pub(super) input: PathBuf,
    pub(super) journal: PathBuf,
    #[doc(hidden)]
    pub settings: BatchSettings,
    pub(super) options: Options,
    /// Digests, by name.
    pub(super) own_settings: BTreeMap<String, String>,
    cancel: Option<Cancel>,
    /// The files that the template and the options were read from.
    other_files: Vec<PathBuf>,
    /// The journal, and the page that is made from it by default.
    outputs: [PathBuf; 2],
}

impl BatchBuilder {
    pub(super) fn new(input: PathBuf, journal: PathBuf) -> Self {
        Self {
            outputs: [journal.clone(), ReviewPage::default_path(&journal)],
            input,
            journal,
            settings: BatchSettings::default(),
            options: Options::default(),
            own_settings: BTreeMap::new(),
            cancel: None,
            other_files: Vec::new(),
        }
    }

    batch_setters!(settings);

    /// Carries this field of each record over to the journal and its [`Table`](super::Table).
    pub fn keep(mut self, field: impl Into<String>) -> Self {
        self.settings.keep.push(field.into());
        self
    }

    /// The options of every request.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Scores the answers against this field of each record; see [`Summary::score`](super::Summary::score).
    ///
    /// Give one field that holds the whole right answer, or call this for each of several fields that are named after
    /// members of the answer.
    pub fn expect(mut self, field: impl Into<String>) -> Self {
        self.settings.expect.push(field.into());
        self
    }

    /// Stores a digest of something else that decides the answers, so that the batch refuses to resume once it has
    /// changed. The journal cannot see into a [`Rule`](qwen_run_core::Rule), for one.
    pub fn setting(mut self, name: impl Into<String>, value: &impl serde::Serialize) -> Self {
        self.own_settings.insert(name.into(), stored_settings::digest(value));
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
        Batch::open(self)
    }

    /// Notes a file that the template or an option was read from, so that no output replaces it.
    #[doc(hidden)]
    pub fn also_reads(mut self, file: impl Into<PathBuf>) -> Self {
        self.other_files.push(file.into());
        self
    }

    /// Refuses an output that is one of the files that it reads.
    #[doc(hidden)]
    pub fn check_apart(&self, output: &std::path::Path) -> Result<()> {
        super::Inputs::of(self.files()).check_apart(output)
    }

    /// All that it reads. A shell may have made a file of stdin.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        let stdin =
            || Some(PathBuf::from("/dev/stdin")).filter(|stdin| self.input.as_os_str() == "-" && stdin.is_file());
        let others =
            self.settings.examples.iter().chain(&self.settings.expect_corrections).chain(&self.other_files).cloned();
        [stdin().unwrap_or_else(|| self.input.clone())].into_iter().chain(others).collect()
    }

    /// `first` has the ids of the documents that come before the others of a folder.
    pub(super) fn wanted<'a>(&'a self, first: &'a [String]) -> Wanted<'a> {
        let mut columns = self.settings.template.as_ref().map_or(vec![PROMPT], |template| template.fields().collect());
        columns.extend(
            self.settings.expect.iter().chain(&self.settings.keep).chain(&self.settings.id_field).map(String::as_str),
        );
        let mut seen = HashSet::new();
        columns.retain(|column| seen.insert(*column));
        let text_field = if self.settings.template.is_some() { TEXT } else { PROMPT };
        let BatchSettings { input_format: format, encoding, .. } = self.settings;
        let (sheet, cancel) = (self.settings.sheet.as_deref(), self.cancel());
        Wanted { format, encoding, sheet, columns, text_field, outputs: &self.outputs, first, cancel }
    }

    /// The caller's switch, or else a new one.
    pub(super) fn cancel(&self) -> Cancel {
        self.cancel.clone().unwrap_or_default()
    }

    pub(super) fn answers_are_json(&self) -> bool {
        self.options.format.as_ref().is_some_and(Format::is_json)
    }
}
