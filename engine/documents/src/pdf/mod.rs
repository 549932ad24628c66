//! A PDF as it is shown: its own text where that is usable, and OCR for the rest of each page.

mod annotations;
mod canvas;
mod letters;
mod phrases;
mod visibility;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use flate2::bufread::ZlibDecoder;
use hayro::hayro_interpret::{
    self, InterpreterCache, InterpreterSettings, InterpreterWarning, RenderContent, TransformExt,
};
use hayro::hayro_syntax::object::{Array, Dict, Stream};
use hayro::hayro_syntax::page::Page;
use hayro::hayro_syntax::{LoadPdfError, Pdf};
use hayro::kurbo::{Point, Rect};
use hayro::vello_cpu::color::palette::css::WHITE;
use hayro::{PixmapSettings, RenderCache, RenderSettings};
use image::RgbImage;
use memchr::memmem;

use self::canvas::Canvas;
use self::letters::{Fonts, LOST};
use self::visibility::area_of;
use crate::convert::Context;
use crate::flow::Flow;
use crate::layout::{self, Phrase};
use crate::unpacking::{Budget, damaged};
use crate::{Ocr, picture};

/// Of all streams but images.
const MAX_UNPACKED_BYTES: u64 = 512 << 20;
/// The most that Flate shrinks anything.
const MAX_RATIO: u64 = 1032;
/// How far before a stream its dictionary may begin.
const DICTIONARY_BYTES: usize = 4096;
/// A page of A4 at about 200 dpi.
const OCR_PIXELS: u32 = 4_000_000;
const MAX_SIDE: f32 = 16_000.0;
/// Pictures without text that cover the first share of a page are read. From the second on, it is a doubt if they cannot be.
const PICTURE_SHARES: [f64; 2] = [0.05, 0.2];
/// A picture has no usable text if its letters cover less of it, as a scanner's stamp does.
const TEXT_SHARE: f64 = 0.03;
/// A page with so many curved shapes for each of its letters has its text drawn as outlines.
const OUTLINES: usize = 3;

/// Why a page needs OCR.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Need {
    None,
    /// It has a picture that may well be a logo.
    Slight,
    Picture,
    /// Some of its own text cannot be decoded.
    Letters,
}

pub fn read(bytes: &[u8], context: &mut Context) -> Result<Flow, String> {
    check_streams(bytes)?;
    let pdf = Pdf::new(bytes.to_vec()).map_err(|error| match error {
        LoadPdfError::Decryption(_) => "has a password; save a copy without one".into(),
        LoadPdfError::Invalid => damaged(error),
    })?;
    let pages = pdf.pages();
    context.check_pages(pages.len())?;
    let root: Dict = pdf.xref().get(pdf.xref().root_id()).unwrap_or_default();
    let declared = root.get::<Dict>("Pages").and_then(|it| it.get::<usize>("Count"));
    if pages.is_empty() || declared.is_some_and(|count| count > pages.len()) {
        context.warn(format!("it {}", damaged("some of its pages cannot be read")));
    }
    if root.get::<bool>("NeedsRendering") == Some(true) || root.contains_key("Collection") {
        context.warn("it is an XFA form or a portfolio, of which only the cover is read; print its contents to PDF");
    }

    let (mut reader, mut flow, mut unread) = (PageReader::new(&pdf), Flow::default(), Vec::new());
    for page in pages.iter() {
        let (width, height) = page.render_dimensions();
        let number = context.add_page(width.round() as u32, height.round() as u32);
        if context.draws(number, |pixels| Some(reader.paint(page, pixels))) {
            continue;
        }
        let (phrases, loss) = reader.read(page, number, context);
        unread.extend(loss.map(|cause| (cause, number)));
        flow.paragraph();
        layout::write(phrases, number, [width, height], &mut context.pages[number - 1], &mut flow);
    }
    unread.sort();
    for same in unread.chunk_by(|a, b| a.0 == b.0) {
        const MAX_LISTED: usize = 10;
        let listed: Vec<_> = same.iter().take(MAX_LISTED).map(|(_, number)| number.to_string()).collect();
        let more =
            if same.len() > MAX_LISTED { format!(" and {} more", same.len() - MAX_LISTED) } else { String::new() };
        let noun = if same.len() == 1 { "page" } else { "pages" };
        context.warn(format!("on {noun} {}{more}, {}", listed.join(", "), same[0].0));
    }
    Ok(flow)
}

struct PageReader<'a> {
    cache: InterpreterCache<'a>,
    paint_cache: RenderCache<'a>,
    fonts: Fonts<'a>,
    settings: InterpreterSettings,
    /// Whether a font or a picture has failed to load since this was cleared.
    has_failed: Arc<AtomicBool>,
}

impl<'a> PageReader<'a> {
    fn new(pdf: &'a Pdf) -> Self {
        let has_failed = Arc::new(AtomicBool::new(false));
        let flag = has_failed.clone();
        let warning_sink = Arc::new(move |warning| {
            flag.fetch_or(!matches!(warning, InterpreterWarning::UnresolvedAnnotationAppearance), Relaxed);
        });
        let settings = InterpreterSettings { warning_sink, ..InterpreterSettings::default() };
        Self {
            cache: InterpreterCache::new(),
            paint_cache: RenderCache::new(),
            fonts: Fonts::new(pdf),
            settings,
            has_failed,
        }
    }

    /// The phrases of a page, and what of it is lost, if anything is.
    fn read(&mut self, page: &'a Page<'a>, number: usize, context: &mut Context) -> (Vec<Phrase>, Option<String>) {
        self.has_failed.store(false, Relaxed);
        let (width, height) = page.render_dimensions();
        let bounds = Rect::new(0.0, 0.0, width.into(), height.into());
        let mut canvas = Canvas::new(bounds, &mut self.fonts);
        for part in [RenderContent::PAGE, RenderContent::ANNOTATIONS] {
            let settings = InterpreterSettings { render_content: part, ..self.settings.clone() };
            let transform = page.initial_transform(true).to_kurbo();
            let mut state = hayro_interpret::Context::new(transform, bounds, &self.cache, page.xref(), settings);
            canvas.begin(part == RenderContent::ANNOTATIONS);
            hayro_interpret::interpret_page(page, &mut state, &mut canvas);
        }
        let mut marks = canvas.finish();
        annotations::apply(page, &mut marks);
        let (pictures, curves, is_huge) = (marks.pictures.clone(), marks.curves, marks.has_huge_picture);
        let mut phrases = phrases::join(visibility::shown(marks));
        let is_garbled = letters::is_garbled(&phrases);
        let need = if is_garbled { Need::Letters } else { need(&phrases, &pictures, curves, bounds) };

        let failure = if is_cut(page) {
            Some(format!("the file {}", damaged("its contents cannot be unpacked")))
        } else {
            self.has_failed.swap(false, Relaxed).then(|| "a font cannot be read; print the file to PDF".to_owned())
        };
        let is_forced = context.job.ocr == Ocr::On;
        if need == Need::None && !is_forced {
            return (phrases, failure);
        }
        let is_usable = |it: &Phrase| !is_forced && !is_garbled && !has_lost(it);
        let scale = scale(page, OCR_PIXELS);
        let known: Vec<_> = phrases.iter().filter(|it| is_usable(it)).map(area_of).collect();
        let is_known =
            |[x, y]: [f32; 2]| known.iter().any(|it| it.contains(Point::new((x / scale).into(), (y / scale).into())));
        let too_large = || format!("it has a picture of over {} million pixels", picture::MAX_PIXELS / 1_000_000);
        let paint = || if is_huge { Err(too_large()) } else { Ok(self.paint(page, OCR_PIXELS)) };
        let loss = match context.scan(number, paint, &is_known) {
            Ok(scanned) => {
                let is_illegible = layout::is_illegible(&scanned) && scanned.len() > known.len();
                phrases.retain(is_usable);
                let scanned = scanned.into_iter().map(|it| scaled(it, scale.recip()));
                phrases.extend(scanned.filter(|it| !is_mostly_in(area_of(it), &known)));
                let has_failed = self.has_failed.swap(false, Relaxed) && failure.is_none();
                has_failed
                    .then(|| "a picture cannot be decoded; print the file to PDF".to_owned())
                    .or_else(|| is_illegible.then(|| "much is illegible; scan it again, sharper".into()))
                    .filter(|_| need > Need::Slight || is_forced)
            }
            Err(_) if need <= Need::Slight && !is_forced => None,
            Err(cause) if need == Need::Letters => {
                phrases.retain(|_| !is_garbled);
                Some(format!("text whose font does not say what its letters are was not read, as {cause}"))
            }
            Err(cause) => Some(format!("a scan or a picture was not read, as {cause}")),
        };
        (phrases, failure.or(loss))
    }

    fn paint(&self, page: &'a Page<'a>, pixels: u32) -> RgbImage {
        let scale = scale(page, pixels);
        let size = PixmapSettings { x_scale: scale, y_scale: scale, bg_color: WHITE };
        let pixmap = hayro::render(page, &self.paint_cache, &self.settings, &RenderSettings::default(), &size);
        let colours = pixmap.data().iter().flat_map(|it| [it.r, it.g, it.b]).collect();
        let image = RgbImage::from_raw(pixmap.width().into(), pixmap.height().into(), colours);
        image.filter(|it| !it.is_empty()).unwrap_or_else(|| RgbImage::new(1, 1))
    }
}

/// The pixels of a point.
fn scale(page: &Page, pixels: u32) -> f32 {
    let (width, height) = page.render_dimensions();
    (pixels as f32 / (width * height)).sqrt().min(MAX_SIDE / width.max(height))
}

fn scaled(mut phrase: Phrase, scale: f32) -> Phrase {
    phrase.letters.iter_mut().for_each(|it| (it.start, it.end) = (it.start * scale, it.end * scale));
    Phrase { origin: phrase.origin.map(|it| it * scale), size: phrase.size * scale, ..phrase }
}

fn is_mostly_in(area: Rect, others: &[Rect]) -> bool {
    others.iter().map(|it| it.intersect(area).area()).sum::<f64>() > 0.5 * area.area()
}

fn has_lost(phrase: &Phrase) -> bool {
    phrase.letters.iter().any(|letter| letter.value == LOST)
}

fn need(phrases: &[Phrase], pictures: &[Rect], curves: usize, page: Rect) -> Need {
    if phrases.iter().any(has_lost) {
        return Need::Letters;
    }
    if curves > OUTLINES * (phrases.iter().map(|it| it.letters.len()).sum::<usize>() + 1) {
        return Need::Picture;
    }
    if pictures.is_empty() {
        return Need::None;
    }
    let areas: Vec<_> = phrases.iter().map(area_of).collect();
    let is_bare = |picture: &&Rect| {
        areas.iter().map(|it| it.intersect(**picture).area()).sum::<f64>() < TEXT_SHARE * picture.area()
    };
    match pictures.iter().filter(is_bare).map(Rect::area).sum::<f64>() / page.area() {
        _ if phrases.is_empty() => Need::Picture,
        share if share >= PICTURE_SHARES[1] => Need::Picture,
        share if share >= PICTURE_SHARES[0] => Need::Slight,
        _ => Need::None,
    }
}

/// Whether some of a page's contents are missing, which the interpreter passes over.
fn is_cut(page: &Page) -> bool {
    match page.raw().get::<Array>("Contents") {
        Some(parts) => parts.filter_iter::<Stream>().count() < parts.raw_iter().count(),
        None => page.raw().get_ref("Contents").is_some() && page.page_stream().is_none(),
    }
}

/// The parser unpacks a stream whole, so the streams are measured first.
fn check_streams(bytes: &[u8]) -> Result<(), String> {
    let mut budget = Budget::new(MAX_UNPACKED_BYTES);
    for at in memmem::find_iter(bytes, b"stream").filter(|&at| !bytes[..at].ends_with(b"end")) {
        let (before, rest) = (&bytes[at.saturating_sub(DICTIONARY_BYTES)..at], &bytes[at + b"stream".len()..]);
        let dictionary = &before[memmem::rfind(before, b" obj").unwrap_or(0)..];
        let length = memmem::find(rest, b"endstream").unwrap_or(rest.len());
        if memmem::find(dictionary, b"/Width").is_none() && length as u64 * MAX_RATIO > MAX_UNPACKED_BYTES / 16 {
            // A stream with another filter just fails to unpack.
            let _ = budget.spend(ZlibDecoder::new(rest.trim_ascii_start()))?;
        }
    }
    Ok(())
}
