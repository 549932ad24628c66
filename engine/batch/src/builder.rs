//! The settings of a batch.

use std::collections::BTreeMap;
use std::collections::HashSet;
use std::path::PathBuf;

use qwen_run_core::{Cancel, Options};
use qwen_run_documents::Encoding;
use qwen_run_format::Format;

use super::input::{InputFormat, Wanted};
use super::record::{PROMPT, TEXT};
use super::{Batch, ReviewPage, Shard, Template, settings};
use crate::error::Result;

/// Settings for a batch, made by [`Batch::builder`].
#[derive(Clone, Debug)]
#[must_use = "nothing is read until `open` is called"]
pub struct BatchBuilder {
    pub(super) input: PathBuf,
    pub(super) journal: PathBuf,
    input_format: Option<InputFormat>,
    pub(super) encoding: Option<Encoding>,
    sheet: Option<String>,
    pub(super) id_field: Option<String>,
    pub(super) keep: Vec<String>,
    pub(super) stores_texts: bool,
    pub(super) template: Option<Template>,
    pub(super) examples: Option<PathBuf>,
    pub(super) shard: Shard,
    pub(super) options: Options,
    pub(super) raw: bool,
    pub(super) redo_failed: bool,
    pub(super) expect: Vec<String>,
    pub(super) expect_file: Option<PathBuf>,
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
            input_format: None,
            encoding: None,
            sheet: None,
            id_field: None,
            keep: Vec::new(),
            stores_texts: true,
            template: None,
            examples: None,
            shard: Shard::ALL,
            options: Options::default(),
            raw: false,
            redo_failed: false,
            expect: Vec::new(),
            expect_file: None,
            own_settings: BTreeMap::new(),
            cancel: None,
            other_files: Vec::new(),
        }
    }

    /// How to read the input. The default goes by its extension, or else by its first character.
    pub fn input_format(self, format: InputFormat) -> Self {
        Self { input_format: Some(format), ..self }
    }

    /// The encoding of an input that is text. The default is UTF-8, or UTF-16 with a byte-order mark.
    pub fn encoding(self, encoding: Encoding) -> Self {
        Self { encoding: Some(encoding), ..self }
    }

    /// The sheet of a workbook. The default is the first visible one that has the columns that the batch needs.
    pub fn sheet(self, name: impl Into<String>) -> Self {
        Self { sheet: Some(name.into()), ..self }
    }

    /// The field that has each record's id. The default is `id`. A record that lacks it goes by its number.
    pub fn id_field(self, field: impl Into<String>) -> Self {
        Self { id_field: Some(field.into()), ..self }
    }

    /// Carries this field of each record over to the journal and its [`Table`](super::Table).
    pub fn keep(mut self, field: impl Into<String>) -> Self {
        self.keep.push(field.into());
        self
    }

    /// Whether the journal holds each record's texts, which a [`ReviewPage`] shows. It does by default.
    pub fn store_texts(self, stores_texts: bool) -> Self {
        Self { stores_texts, ..self }
    }

    /// Shows the model the examples in this file before each record. An example is a record with a field `answer`.
    pub fn examples(self, file: impl Into<PathBuf>) -> Self {
        Self { examples: Some(file.into()), ..self }
    }

    /// Answers again the records whose line has no usable answer. The model and the options may then differ from
    /// those that the batch began with.
    pub fn redo_failed(self, redo_failed: bool) -> Self {
        Self { redo_failed, ..self }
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

    /// Asks with [`Engine::raw`](qwen_run_core::Engine::raw), which reads control tokens in the records too. Never use it on untrusted text.
    pub fn raw(self, raw: bool) -> Self {
        Self { raw, ..self }
    }

    /// Scores the answers against this field of each record; see [`Summary::score`](super::Summary::score).
    ///
    /// Give one field that holds the whole right answer, or call this for each of several fields that are named after
    /// members of the answer.
    pub fn expect(mut self, field: impl Into<String>) -> Self {
        self.expect.push(field.into());
        self
    }

    /// Scores the answers against the corrections that a [`ReviewPage`] saved.
    pub fn expect_corrections(self, file: impl Into<PathBuf>) -> Self {
        Self { expect_file: Some(file.into()), ..self }
    }

    /// Stores a digest of something else that decides the answers, so that the batch refuses to resume once it has
    /// changed. The journal cannot see into a [`Rule`](qwen_run_core::Rule), for one.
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
        let others = self.examples.iter().chain(&self.expect_file).chain(&self.other_files).cloned();
        [stdin().unwrap_or_else(|| self.input.clone())].into_iter().chain(others).collect()
    }

    /// `first` has the ids of the documents that come before the others of a folder.
    pub(super) fn wanted<'a>(&'a self, first: &'a [String]) -> Wanted<'a> {
        let mut columns = self.template.as_ref().map_or(vec![PROMPT], |template| template.fields().collect());
        columns.extend(self.expect.iter().chain(&self.keep).chain(&self.id_field).map(String::as_str));
        let mut seen = HashSet::new();
        columns.retain(|column| seen.insert(*column));
        let text_field = if self.template.is_some() { TEXT } else { PROMPT };
        let Self { input_format: format, encoding, .. } = *self;
        let (sheet, cancel) = (self.sheet.as_deref(), self.cancel());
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
