//! Chooses the reader of a file, and keeps what the readers of one document share.

use std::path::Path;

use image::RgbImage;

use crate::flow::Flow;
use crate::job::{Job, Outcome};
use crate::layout::Phrase;
use crate::ocr::Models;
use crate::source::too_large;
use crate::unpacking::Budget;
use crate::{Document, FileKind, MAX_TEXT_BYTES, Ocr, Page, archive, encoding, html, mail, office, pdf, picture, xml};

/// The most files inside each other.
const MAX_DEPTH: usize = 16;
/// Of all PDFs and pictures in a document.
const MAX_PAGES: usize = 5000;
/// Of all archives in a document, office files included.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;

/// The state of one document's reading. An error of a reader goes on from its file's name.
pub struct Context<'a> {
    pub job: &'a Job,
    pub budget: Budget,
    warnings: Vec<String>,
    pub pages: Vec<Page>,
    depth: usize,
    models: Option<Result<Models, String>>,
    needs_models: bool,
    drawn: Vec<(usize, String)>,
    on_page: &'a (dyn Fn() + Sync),
}

pub fn run(job: &Job, bytes: &[u8], on_page: &(dyn Fn() + Sync)) -> Outcome {
    let (warnings, pages, drawn) = Default::default();
    let budget = Budget::new(MAX_UNPACKED_BYTES);
    let mut context =
        Context { job, budget, warnings, pages, depth: 0, models: None, needs_models: false, drawn, on_page };
    let read = context.read(job.kind, bytes);
    let Context { mut warnings, pages, needs_models, drawn, .. } = context;
    let mut seen = std::collections::HashSet::new();
    warnings.retain(|warning| seen.insert(warning.clone()));
    match read.map(Flow::finish) {
        _ if job.drawing.is_some() => Outcome::Drawn(drawn),
        _ if needs_models => Outcome::NeedsModels,
        Err(fault) => Outcome::Fault(fault),
        Ok((text, _)) if text.len() > MAX_TEXT_BYTES => Outcome::Fault(too_large(MAX_TEXT_BYTES)),
        Ok((text, _)) if text.is_empty() && !warnings.is_empty() => {
            Outcome::Fault(format!("gave no text: {}", warnings[0]))
        }
        Ok((text, items)) => Outcome::Read(Document { text, warnings, pages, items }),
    }
}

impl Context<'_> {
    /// Reads a file whose name says that it is of this `kind`.
    pub fn read(&mut self, kind: FileKind, bytes: &[u8]) -> Result<Flow, String> {
        self.nested(|context| match FileKind::by_start(bytes).unwrap_or(kind) {
            FileKind::Text => encoding::text(bytes, context.job.encoding).map(|text| Flow::of_lines(&text)),
            FileKind::Html => html::read(bytes, context),
            FileKind::Xml => xml::read(bytes, context),
            FileKind::Mail => mail::read(bytes, context),
            FileKind::Mailbox => mail::mailbox::read(bytes, context),
            FileKind::Archive if kind != FileKind::Office && !office::is_package(bytes) => match kind {
                FileKind::Foreign(kind) => Err(kind.fault().into()),
                _ => archive::read(bytes, context),
            },
            FileKind::Office | FileKind::Archive => office::read(bytes, context),
            FileKind::Pdf => pdf::read(bytes, context),
            FileKind::Picture => picture::read(bytes, context),
            FileKind::Foreign(kind) => Err(kind.fault().into()),
        })
    }

    /// Runs the reader of a file that is inside the present one.
    pub fn nested(&mut self, read: impl FnOnce(&mut Self) -> Result<Flow, String>) -> Result<Flow, String> {
        if self.depth > MAX_DEPTH {
            return Err(format!("has more than {MAX_DEPTH} files inside each other; save the inner one by itself"));
        }
        self.depth += 1;
        let flow = read(self);
        self.depth -= 1;
        flow
    }

    /// Adds a file that another one holds, under a heading such as `Attachment: a.pdf`. `kind` is for a file whose name and
    /// first bytes do not tell.
    pub fn attach_file(&mut self, flow: &mut Flow, [role, name]: [&str; 2], kind: Option<FileKind>, bytes: &[u8]) {
        let by_name = FileKind::of(Path::new(name)).filter(|_| name.contains('.'));
        let is_text = matches!(crate::extension(Path::new(name)).as_str(), "csv" | "tsv" | "json" | "ics" | "vcf");
        self.attach(flow, [role, name], |context| match FileKind::by_start(bytes).or(by_name).or(kind) {
            Some(FileKind::Picture) => Ok(picture::read_embedded(bytes, context)),
            Some(kind) => context.read(by_name.filter(|it| matches!(it, FileKind::Foreign(_))).unwrap_or(kind), bytes),
            None if is_text => context.read(FileKind::Text, bytes),
            None => Err("is no document; save it as PDF or text if it matters".into()),
        });
    }

    /// The same for whatever `read` gives. Its fault is only a warning.
    pub fn attach(
        &mut self,
        flow: &mut Flow,
        [role, name]: [&str; 2],
        read: impl FnOnce(&mut Self) -> Result<Flow, String>,
    ) {
        let (earlier, what) = (self.warnings.len(), format!("the {} {name:?}", role.to_lowercase()));
        let inner = read(self);
        self.warnings[earlier..].iter_mut().for_each(|warning| *warning = format!("in {what}, {warning}"));
        match inner {
            Ok(inner) if inner.is_empty() => {}
            Ok(inner) => {
                flow.paragraph();
                flow.words(&format!("{role}: {name}"));
                flow.paragraph();
                flow.append(inner);
                flow.paragraph();
            }
            Err(fault) => self.warn(format!("{what} was not read, as it {fault}")),
        }
    }

    /// Notes something that a person sees and the text lacks.
    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    /// Refuses so many further pages if they pass the limit.
    pub fn check_pages(&self, count: usize) -> Result<(), String> {
        match self.pages.len() + count {
            ..=MAX_PAGES => Ok(()),
            all => Err(format!("has {all} pages, and the limit is {MAX_PAGES}; split it")),
        }
    }

    /// Gives the new page's number.
    pub fn add_page(&mut self, width: u32, height: u32) -> usize {
        self.pages.push(Page { width, height, scanned: false, turns: 0 });
        self.pages.len()
    }

    /// Whether pages are only being drawn. If this one is wanted, `paint` gets the most pixels for it.
    pub fn draws(&mut self, page: usize, paint: impl FnOnce(u32) -> Option<RgbImage>) -> bool {
        let Some(drawing) = &self.job.drawing else { return false };
        if let Some(&(_, turns)) = drawing.pages.iter().find(|(number, _)| *number == page) {
            let jpeg = paint(drawing.pixels).and_then(|image| picture::preview(image, drawing.pixels, turns));
            self.drawn.extend(jpeg.map(|jpeg| (page, jpeg)));
            (self.on_page)();
        }
        true
    }

    /// The text in the picture of a page, in its pixels, but for lines whose middle `is_known`. The error follows
    /// "was not read, as".
    pub fn scan(
        &mut self,
        page: usize,
        picture: impl FnOnce() -> Result<RgbImage, String>,
        is_known: &dyn Fn([f32; 2]) -> bool,
    ) -> Result<Vec<Phrase>, String> {
        let models = match &self.job.models {
            _ if self.job.ocr == Ocr::Off => return Err("OCR is off; leave out --ocr off".into()),
            Some(Ok(files)) => self.models.get_or_insert_with(|| Models::load(files, self.job.threads)),
            Some(Err(cause)) => {
                return Err(format!(
                    "OCR has no models ({cause}); download them, and name their folder with --ocr-model"
                ));
            }
            None => {
                self.needs_models = true;
                return Err(String::new());
            }
        };
        let phrases = models.as_ref().map_err(String::clone)?.read(&picture()?, is_known)?;
        self.pages[page - 1].scanned = true;
        (self.on_page)();
        Ok(phrases)
    }
}
