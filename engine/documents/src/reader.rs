//! Reads files with given settings.

use std::io::Read;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{env, fmt, thread};

use crate::error::{DocumentError, Result};
use crate::job::{Job, Outcome};
use crate::ocr_files::{self, Listener, OcrFiles};
use crate::{Document, Drawing, Encoding, FileKind, Ocr, Source, encoding, isolation};

/// Settings for reading files. Its clones look for the OCR models only once between them.
#[derive(Clone, Default)]
#[must_use = "nothing is read until `read` is called"]
pub struct Reader {
    encoding: Option<Encoding>,
    ocr: Ocr,
    ocr_model: Option<PathBuf>,
    offline: bool,
    threads: Option<usize>,
    listener: Option<Arc<Listener>>,
    download: Arc<OnceLock<Result<OcrFiles, String>>>,
}

impl Document {
    /// Reads a file with a default [`Reader`] that has this encoding.
    pub fn read(path: impl AsRef<Path>, encoding: Option<Encoding>) -> Result<Self> {
        Reader::default().encoding(encoding).read(path)
    }

    /// Reads plain text from a stream, which errors call `name`.
    pub fn read_text(bytes: impl Read, name: &str, encoding: Option<Encoding>) -> Result<Self> {
        Self::plain(bytes, encoding).map_err(|fault| DocumentError::File { name: name.into(), fault })
    }

    fn plain(bytes: impl Read, encoding: Option<Encoding>) -> Result<Self, String> {
        Ok(Self { text: encoding::text(bytes, encoding)?, ..Self::default() })
    }
}

impl Reader {
    /// The encoding of files that do not declare theirs. The default is UTF-8, or UTF-16 with a byte-order mark.
    pub fn encoding(self, encoding: Option<Encoding>) -> Self {
        Self { encoding, ..self }
    }

    /// Which pages and pictures are read by OCR.
    pub fn ocr(self, ocr: Ocr) -> Self {
        Self { ocr, ..self }
    }

    /// A folder with a detector and a recognizer. The default is the one that `QWEN_RUN_OCR` names, or else a download.
    pub fn ocr_model(self, ocr_model: Option<PathBuf>) -> Self {
        Self { ocr_model, ..self }
    }

    /// Forbids the download.
    pub fn offline(self, offline: bool) -> Self {
        Self { offline, ..self }
    }

    /// The threads of OCR. The default is one for each core.
    pub fn threads(self, threads: Option<usize>) -> Self {
        Self { threads, ..self }
    }

    /// Tells `listener` what is being downloaded, the bytes so far, and the bytes in all.
    pub fn on_download(self, listener: impl Fn(&str, u64, u64) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }

    /// Reads a file as its first bytes or its extension say, or else as plain text.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Document> {
        let source = Source::new(path.as_ref().into());
        let faulty = |fault| DocumentError::File { name: source.path.display().to_string(), fault };
        self.convert(source.kind, &source.bytes().map_err(faulty)?, &|| false)?.map_err(faulty)
    }

    /// Whether such a file is plain text, which takes no time to read.
    #[doc(hidden)]
    pub fn is_plain(kind: FileKind, bytes: &[u8]) -> bool {
        kind == FileKind::Text && FileKind::by_start(bytes).is_none()
    }

    /// The inner error goes on from the file's name. The outer one is not the file's fault.
    #[doc(hidden)]
    pub fn convert(
        &self,
        kind: FileKind,
        bytes: &[u8],
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Result<Document, String>> {
        if Self::is_plain(kind, bytes) {
            return Ok(Document::plain(bytes, self.encoding));
        }
        let mut job =
            Job { models: self.named_models()?.map(Ok).or_else(|| self.download.get().cloned()), ..self.job(kind) };
        loop {
            match isolation::run(&job, bytes, is_cancelled)? {
                Outcome::Read(document) => return Ok(Ok(document)),
                Outcome::Fault(fault) => return Ok(Err(fault)),
                Outcome::NeedsModels | Outcome::Drawn(_) => {
                    let download = || OcrFiles::download(self.offline, self.listener.as_deref());
                    job.models = Some(self.download.get_or_init(download).clone());
                }
            }
        }
    }

    /// Some pages of a file, each with its number, as a JPEG in base64. Those that cannot be drawn are left out.
    #[doc(hidden)]
    pub fn draw(&self, kind: FileKind, bytes: &[u8], drawing: Drawing) -> Result<Vec<(usize, String)>> {
        let outcome = isolation::run(&Job { drawing: Some(drawing), ..self.job(kind) }, bytes, &|| false)?;
        Ok(if let Outcome::Drawn(pages) = outcome { pages } else { Vec::new() })
    }

    /// Refuses a folder of models that lacks one.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        self.named_models().map(drop)
    }

    fn named_models(&self) -> Result<Option<OcrFiles>> {
        let from_variable = || env::var_os(ocr_files::VARIABLE).filter(|it| !it.is_empty()).map(PathBuf::from);
        let folder = self.ocr_model.clone().or_else(from_variable).filter(|_| self.ocr != Ocr::Off);
        folder.map(|it| OcrFiles::in_folder(&it)).transpose().map_err(DocumentError::Setting)
    }

    fn job(&self, kind: FileKind) -> Job {
        let threads = self.threads.unwrap_or_else(|| thread::available_parallelism().map_or(1, NonZero::get));
        Job { kind, encoding: self.encoding, ocr: self.ocr, models: None, threads, drawing: None }
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("encoding", &self.encoding)
            .field("ocr", &self.ocr)
            .field("ocr_model", &self.ocr_model)
            .finish_non_exhaustive()
    }
}
