//! The text layer of a PDF.

mod page;

use flate2::bufread::ZlibDecoder;
use icu_normalizer::ComposingNormalizerBorrowed;
use memchr::memmem;
use unicode_width::UnicodeWidthStr;
use unpdf::parser::backend::{PdfBackend, RawBackend};
use unpdf::parser::{LayoutAnalyzer, TextLine};

use self::page::OnePage;
use super::Document;
use super::unpacking::{Budget, damaged};

const MAX_PAGES: usize = 5000;
/// Of all streams but images, which are not unpacked.
const MAX_UNPACKED_BYTES: u64 = 512 << 20;
/// How far before a stream its dictionary may begin.
const DICTIONARY_BYTES: usize = 4096;
/// A page whose lines are shorter than this on average is a form or a table, and not prose in columns.
const PROSE_WIDTH: usize = 28;
/// Radicals that fonts draw with the glyph of a common character, and that NFKC leaves alone.
const RADICALS: [&str; 2] = [
    "⺠⻁⻄⻅⻆⻉⻋⻑⻓⻔⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻧⻨⻩⻫⻬⻭⻮⻯⻰⻲",
    "民虎西见角贝车長长门青韦页风飞食马骨鬼鱼鸟卤麦黄斉齐歯齿竜龙亀",
];

pub fn read(bytes: &[u8]) -> Result<Document, String> {
    check_streams(bytes)?;
    let failed = |error: unpdf::Error| match error {
        unpdf::Error::Encrypted | unpdf::Error::InvalidPassword => "has a password; save a copy without one".into(),
        error => damaged(error),
    };
    let whole = RawBackend::load_bytes(bytes).map_err(failed)?;
    let pages = whole.pages();
    if pages.len() > MAX_PAGES {
        return Err(format!("has {} pages, and the limit is {MAX_PAGES}; split it", pages.len()));
    }
    let lost_pages = || damaged("some of its pages cannot be read");
    if pages.is_empty() || whole.integrity().pages_incomplete() {
        return Err(lost_pages());
    }

    // The parser's own paragraphs run Japanese lines together, so the text is made from its lines.
    let (mut parts, mut scanned, mut garbled) = (Vec::new(), Vec::new(), Vec::new());
    for (number, id) in pages {
        let page = OnePage { whole: &whole, number, id };
        let page = LayoutAnalyzer::new(&page);
        let text = page_text(page.group_spans_into_lines_pub(page.extract_page_spans(number).map_err(failed)?));
        if page.undecodable_content_streams() > 0 {
            return Err(lost_pages());
        }
        scanned.extend((text.is_empty() && page.page_op_counts().image > 0).then(|| number.to_string()));
        garbled.extend((page.suppressed_text_runs() > 0).then(|| number.to_string()));
        parts.push(text);
    }
    let fields = whole.acroform_fields().into_iter().map(|field| (field.display_value(), field.name));
    parts.extend(fields.filter(|(value, _)| !value.is_empty()).map(|(value, name)| format!("{name}: {value}")));
    let text = with_plain_letters(&parts.join("\n\n"));
    if text.trim().is_empty() {
        let why = if garbled.is_empty() {
            "no text layer, as a scan has none"
        } else {
            "fonts that do not say what their letters are"
        };
        return Err(format!("has {why}; run OCR on it first"));
    }
    let lacking = [(scanned, "have no text layer"), (garbled, "have text that cannot be decoded")];
    let warning = |(pages, what): (Vec<String>, &str)| {
        const MAX_LISTED: usize = 10;
        let (listed, rest) = pages.split_at(pages.len().min(MAX_LISTED));
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        format!("these pages {what}, and need OCR: {}{more}", listed.join(", "))
    };
    Ok(Document { text, warnings: lacking.into_iter().filter(|(pages, _)| !pages.is_empty()).map(warning).collect() })
}

/// `lines` come column by column. In a form they are read across instead, so that a label stays with its value.
fn page_text(lines: Vec<TextLine>) -> String {
    let mut lines: Vec<_> = lines.iter().map(|line| (line, line.text().trim().to_owned())).collect();
    lines.retain(|(_, text)| !text.is_empty());
    let is_form = lines.iter().map(|(_, text)| text.width()).sum::<usize>() < PROSE_WIDTH * lines.len();
    if is_form {
        lines.sort_by(|a, b| b.0.y.total_cmp(&a.0.y));
    }
    let rows = lines.chunk_by_mut(|a, b| is_form && a.0.y - b.0.y < a.0.font_size / 3.0).map(|row| {
        row.sort_by(|a, b| a.0.x.total_cmp(&b.0.x));
        row.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>().join("\t")
    });
    rows.collect::<Vec<_>>().join("\n")
}

/// A PDF often names a glyph by a ligature, or by the radical that shares it: `⽥` for `田`.
fn with_plain_letters(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for letter in text.chars() {
        let twin = || RADICALS[0].chars().zip(RADICALS[1].chars()).find(|(radical, _)| *radical == letter);
        match letter {
            '\u{2e80}'..='\u{2fdf}' | '\u{fb00}'..='\u{fb06}' => {
                plain.extend(
                    ComposingNormalizerBorrowed::new_nfkc()
                        .normalize_iter([twin().map_or(letter, |it| it.1)].into_iter()),
                );
            }
            _ => plain.push(letter),
        }
    }
    plain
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

#[cfg(test)]
mod tests {
    #[test]
    fn radicals_and_ligatures_become_their_letters() {
        assert_eq!(
            super::with_plain_letters("\u{2f65}\u{2ed1}\u{2ec4}\u{2eeb}\u{2ef2} o\u{fb03}ce ①"),
            "田長西斉亀 office ①"
        );
    }
}
