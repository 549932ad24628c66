//! What a reading process is asked, and what it answers.

use serde::{Deserialize, Serialize};

use crate::ocr_files::OcrFiles;
use crate::{Document, DocumentError, Encoding, FileKind};

/// Which pages and pictures are read by OCR.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Ocr {
    /// Those that have no usable text.
    #[default]
    Auto,
    /// All. A PDF's own text is not used.
    On,
    /// None.
    Off,
}

impl std::str::FromStr for Ocr {
    type Err = DocumentError;

    fn from_str(word: &str) -> Result<Self, DocumentError> {
        let wrong = |_| DocumentError::Setting(format!("OCR is auto, on or off, and not {word:?}"));
        serde_json::from_value(word.trim().to_lowercase().into()).map_err(wrong)
    }
}

/// Some pages to draw, in place of reading.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Drawing {
    /// The number of each, and the quarter turns to give it.
    pub pages: Vec<(usize, u8)>,
    /// The most pixels of one.
    pub pixels: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub kind: FileKind,
    pub encoding: Option<Encoding>,
    pub ocr: Ocr,
    /// The models, or why there are none, once they have been looked for.
    pub models: Option<Result<OcrFiles, String>>,
    pub threads: usize,
    pub drawing: Option<Drawing>,
}

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Read(Document),
    /// By page, a JPEG in base64.
    Drawn(Vec<(usize, String)>),
    /// The file needs OCR, whose models have not been looked for.
    NeedsModels,
    /// What to say after the file's name.
    Fault(String),
}

impl Job {
    /// `on_page` is called after each page that took OCR or drawing.
    #[cfg(feature = "readers")]
    pub fn run(&self, bytes: &[u8], on_page: &(dyn Fn() + Sync)) -> Outcome {
        crate::unpacking::guarded(|| Ok(crate::convert::run(self, bytes, on_page))).unwrap_or_else(Outcome::Fault)
    }

    #[cfg(not(feature = "readers"))]
    pub fn run(&self, _: &[u8], _: &(dyn Fn() + Sync)) -> Outcome {
        Outcome::Fault("needs a build with the feature `documents`; save it as plain text".into())
    }
}
