//! The text layer of a PDF.

use flate2::bufread::ZlibDecoder;
use memchr::memmem;
use unpdf::model::Page;
use unpdf::parser::{ParseOptions, PdfParser};

use super::Document;
use super::unpacking::{Budget, damaged};

const MAX_PAGES: u32 = 5000;
/// Of all streams but images, which are not unpacked.
const MAX_UNPACKED_BYTES: u64 = 512 << 20;
/// How far before a stream its dictionary may begin.
const DICTIONARY_BYTES: usize = 4096;

pub fn read(bytes: &[u8]) -> Result<Document, String> {
    check_streams(bytes)?;
    let failed = |error: unpdf::Error| match error {
        unpdf::Error::Encrypted | unpdf::Error::InvalidPassword => "has a password; save a copy without one".into(),
        error => damaged(error),
    };
    let parser = PdfParser::from_bytes_with_options(bytes, ParseOptions::new().sequential()).map_err(failed)?;
    if parser.page_count() > MAX_PAGES {
        return Err(format!("has {} pages, and the limit is {MAX_PAGES}; split it", parser.page_count()));
    }
    let pdf = parser.parse().map_err(failed)?;
    let quality = &pdf.extraction_quality;
    if pdf.pages.is_empty() || quality.pages_incomplete || quality.undecodable_content_streams > 0 {
        return Err(damaged("some of its pages cannot be read"));
    }

    let fields = pdf.form_fields.iter().map(|field| (&field.name, field.display_value()));
    let fields = fields.filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("\n{name}: {value}"));
    let text = pdf.plain_text() + &fields.collect::<String>();
    if text.trim().is_empty() {
        let why = if quality.suppressed_text_runs > 0 {
            "fonts that do not say what their letters are"
        } else {
            "no text layer, as a scan has none"
        };
        return Err(format!("has {why}; run OCR on it first"));
    }
    let pages = |is_lacking: fn(&Page) -> bool, what: &str| {
        let numbers: Vec<_> =
            pdf.pages.iter().filter(|page| is_lacking(page)).map(|it| it.number.to_string()).collect();
        (!numbers.is_empty()).then(|| format!("{what}, and need OCR: {}", crate::pointer::places(&numbers)))
    };
    let scanned =
        pages(|it| it.image_op_count > 0 && it.plain_text().trim().is_empty(), "these pages have no text layer");
    let garbled = pages(|it| it.suppressed_text_runs > 0, "these pages have text that cannot be decoded");
    Ok(Document { text, warnings: scanned.into_iter().chain(garbled).collect() })
}

/// The parser unpacks a stream whole, so the streams are measured first.
fn check_streams(bytes: &[u8]) -> Result<(), String> {
    let mut budget = Budget::new(MAX_UNPACKED_BYTES);
    for at in memmem::find_iter(bytes, b"stream").filter(|&at| !bytes[..at].ends_with(b"end")) {
        let before = &bytes[at.saturating_sub(DICTIONARY_BYTES)..at];
        let dictionary = &before[memmem::rfind(before, b" obj").unwrap_or(0)..];
        if memmem::find(dictionary, b"/Width").is_none() {
            // A stream with another filter just fails to unpack.
            let _ = budget.spend(ZlibDecoder::new(bytes[at + b"stream".len()..].trim_ascii_start()))?;
        }
    }
    Ok(())
}
