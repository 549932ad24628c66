//! A batch before it is opened.

use std::collections::BTreeMap;
use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use qwen_run_core::{Cancel, Options};
use qwen_run_documents::{Encoding, Ocr, Reader};
use qwen_run_format::Format;

use super::input::fields::same_name;
use super::input::{Depth, Input, InputFormat, Wanted};
use super::record::{PROMPT, TEXT};
use super::settings::{BatchSettings, batch_setters};
use super::{Audit, Batch, Learning, ReviewPage, Shard, Template, stored_settings};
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
    /// Of documents, before the settings are applied.
    pub(super) reader: Reader,
    /// The files that the template and the options were read from.
    other_files: Vec<PathBuf>,
    /// The journal, and the pages that are made from it by default.
    outputs: [PathBuf; 3],
    pub(super) listener: Listener,
    /// Whether the files to learn from were only found, so that they need not have a text.
    pub(super) is_learning_optional: bool,
}

#[derive(Clone)]
pub struct Listener(pub Arc<dyn Fn(Learning) + Send + Sync>);

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Listener")
    }
}

impl BatchBuilder {
    pub(super) fn new(input: PathBuf, journal: PathBuf) -> Self {
        Self {
            outputs: [journal.clone(), ReviewPage::default_path(&journal), Audit::default_path(&journal)],
            listener: Listener(Arc::new(|_| {})),
            is_learning_optional: false,
            input,
            journal,
            settings: BatchSettings::default(),
            options: Options::default(),
            own_settings: BTreeMap::new(),
            cancel: None,
            reader: Reader::default(),
            other_files: Vec::new(),
        }
    }

    batch_setters!(settings);

    /// Carries this field of each record over to the journal and its [`Table`](super::Table).
    pub fn keep(mut self, field: impl Into<String>) -> Self {
        self.settings.keep.push(field.into());
        self
    }

    /// Adds to the files that it [learns](qwen_run_core::Request::learn) from. They are like those of
    /// [`Self::examples`]. If they change, the answers in the journal are decided again.
    pub fn learn(mut self, file: impl Into<PathBuf>) -> Self {
        self.settings.learn.push(file.into());
        self
    }

    /// Also learns from these corrections, if they have a text. Those of a file that could not be read have none.
    #[doc(hidden)]
    pub fn learn_if_possible(mut self, files: &[PathBuf]) -> Self {
        self.is_learning_optional = self.settings.learn.is_empty();
        files.iter().fold(self, Self::learn)
    }

    /// Tells `listener` how learning goes, before any record is answered.
    pub fn on_learning(self, listener: impl Fn(Learning) + Send + Sync + 'static) -> Self {
        Self { listener: Listener(Arc::new(listener)), ..self }
    }

    /// Unless there is a template, makes one of `instruction` and a record's `text` or `prompt`, or else all its fields
    /// but its id and those that are expected.
    #[doc(hidden)]
    pub fn instruction(mut self, instruction: &str) -> Result<Self> {
        if self.settings.template.is_some() {
            return Ok(self);
        }
        let open = || Input::open(&self.input, &Wanted { columns: Vec::new(), text_field: TEXT, ..self.wanted(&[]) });
        let input = self.input.is_file().then(open).transpose()?;
        let first = input
            .filter(|it| it.format != InputFormat::Documents)
            .map(|mut it| it.rows.next_to(Depth::Text))
            .transpose()?;
        let mut names: Vec<String> =
            first.flatten().iter().flat_map(|row| row.fields.names().map(String::from)).collect();
        let id = self.settings.id_field.as_deref().unwrap_or("id");
        let is_left_out = |name: &str| {
            [id, "answer"]
                .into_iter()
                .chain(self.settings.expect.iter().map(String::as_str))
                .any(|it| same_name(name, it))
        };
        names.retain(|name| !name.trim().is_empty() && !is_left_out(name));
        let body = match [TEXT, PROMPT]
            .into_iter()
            .find(|text| names.is_empty() || names.iter().any(|it| same_name(it, text)))
        {
            Some(text) => format!("{{{text}}}"),
            None => names.iter().map(|name| format!("{name}: {{{name}}}")).collect::<Vec<_>>().join("\n"),
        };
        self.settings.template =
            Some(format!("{}\n\n{body}", instruction.replace('{', "{{").replace('}', "}}")).parse()?);
        Ok(self)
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

    /// Tells `listener` of the download of the OCR models: its name, the bytes so far, and the bytes in all.
    pub fn on_download(self, listener: impl Fn(&str, u64, u64) + Send + Sync + 'static) -> Self {
        Self { reader: self.reader.on_download(listener), ..self }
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
        let others = self
            .settings
            .examples
            .iter()
            .chain(&self.settings.expect_corrections)
            .chain(&self.settings.learn)
            .chain(&self.other_files)
            .cloned();
        [stdin().unwrap_or_else(|| self.input.clone())].into_iter().chain(others).collect()
    }

    /// `first` has the ids of the documents that come before the others of a folder.
    pub(super) fn wanted<'a>(&'a self, first: &'a [String]) -> Wanted<'a> {
        let mut columns =
            self.settings.template.as_ref().map_or(vec![PROMPT], |it| it.fields().chain(it.images()).collect());
        columns.extend(
            self.settings.expect.iter().chain(&self.settings.keep).chain(&self.settings.id_field).map(String::as_str),
        );
        let mut seen = HashSet::new();
        columns.retain(|column| seen.insert(*column));
        let text_field = if self.settings.template.is_some() { TEXT } else { PROMPT };
        let BatchSettings { input_format: format, encoding, .. } = self.settings;
        let (sheet, cancel) = (self.settings.sheet.as_deref(), self.cancel());
        Wanted {
            format,
            encoding,
            sheet,
            columns,
            text_field,
            shows: self.settings.template.as_ref().is_some_and(Template::has_images),
            outputs: &self.outputs,
            first,
            cancel,
            reader: self.reader(),
        }
    }

    pub(super) fn reader(&self) -> Reader {
        let BatchSettings { encoding, ocr, ocr_model, .. } = &self.settings;
        self.reader.clone().encoding(*encoding).ocr(*ocr).ocr_model(ocr_model.clone())
    }

    /// The caller's switch, or else a new one.
    pub(super) fn cancel(&self) -> Cancel {
        self.cancel.clone().unwrap_or_default()
    }

    pub(super) fn answers_are_json(&self) -> bool {
        self.options.format.as_ref().is_some_and(Format::is_json)
    }
}
