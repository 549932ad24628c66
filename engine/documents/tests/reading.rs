//! The text that each kind of file gives.

#![cfg(feature = "readers")]

mod files;

use std::io::Cursor;
use std::path::Path;

use files::{pdf, word};
use qwen_run_documents::Document;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/payments");

fn text_of(extension: &str, bytes: impl AsRef<[u8]>) -> String {
    let file = tempfile::Builder::new().suffix(extension).tempfile().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Document::read(&file, None).unwrap().text
}

#[test]
fn a_word_file_that_packs_very_well_is_read() {
    let cell = "<w:tc><w:tcPr><w:tcW w:w=\"964\" w:type=\"dxa\"/></w:tcPr><w:p><w:r></w:r></w:p></w:tc>";
    let table = format!("<w:tr>{}</w:tr>", cell.repeat(10)).repeat(400);
    let file = word(&format!("<w:tbl>{table}</w:tbl><w:p><w:r><w:t>Total 12</w:t></w:r></w:p>"));
    let packed =
        zip::ZipArchive::new(Cursor::new(&file)).unwrap().by_name("word/document.xml").unwrap().compressed_size();
    assert!(table.len() as u64 > 100 * packed);
    assert_eq!(text_of(".docx", file), "Total 12");
}

#[test]
fn elements_that_close_themselves_do_not_nest() {
    let text = text_of(".xhtml", "<div/>a<svg><g/></svg>".repeat(3000));
    assert_eq!(text.split_whitespace().collect::<Vec<_>>(), ["a"; 3000]);
}

#[test]
fn each_kind_of_document_gives_its_text_without_markup() {
    for (name, parts) in [
        ("claim.docx", ["Expense claim\n", "Paid by\tAlice Moore", "7,350 yen"]),
        ("minutes.md", ["# Garden club", "Daniel Okafor", "8,400 yen"]),
        ("note.txt", ["森さん", "3,960円", "。\n"]),
        ("order.html", ["Renée Dubois", "7 June 2025", "¥5,800"]),
        ("receipt.pdf", ["田中一郎", "\n令和7年10月1日\n", "24,200円\n"]),
        ("room.eml", ["Subject: 会議室の利用料", "佐藤花子", "12,000円"]),
    ] {
        let Document { text, warnings, .. } = Document::read(Path::new(SAMPLES).join(name), None).unwrap();
        assert!(parts.iter().all(|part| text.contains(part)), "{name}: {text}");
        assert!(warnings.is_empty() && !text.contains(['<', '{']), "{name}: {text} {warnings:?}");
    }
}

#[test]
fn a_form_in_a_pdf_is_read_across() {
    let column = |x, words: [&str; 3]| format!("BT /F 12 Tf 20 TL {x} 600 Td ({}) Tj ET ", words.join(") Tj T* ("));
    let content = column(50, ["Pens", "Tax", "Total"]) + &column(450, ["100", "10", "110"]);
    assert_eq!(text_of(".pdf", pdf(1, content.as_bytes())).replace('\t', " "), "Pens 100\nTax 10\nTotal 110");
}
