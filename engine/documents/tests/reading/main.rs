//! The text that each kind of file gives.

#![cfg(feature = "readers")]

#[path = "../files/mod.rs"]
mod files;

mod mail;
mod office;
mod pages;
mod scans;
mod web;

use std::path::Path;

use qwen_run_documents::{Document, DocumentError, Ocr, Reader};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/payments");

fn read_with(reader: &Reader, extension: &str, bytes: impl AsRef<[u8]>) -> Result<Document, DocumentError> {
    let file = tempfile::Builder::new().suffix(extension).tempfile().unwrap();
    std::fs::write(&file, bytes).unwrap();
    reader.read(&file)
}

fn read(extension: &str, bytes: impl AsRef<[u8]>) -> Result<Document, DocumentError> {
    read_with(&Reader::default().ocr(Ocr::Off), extension, bytes)
}

/// Of a file that is read whole.
#[track_caller]
fn text_of(extension: &str, bytes: impl AsRef<[u8]>) -> String {
    let Document { text, warnings, .. } = read(extension, bytes).unwrap();
    assert_eq!(warnings, [""; 0]);
    text
}

#[track_caller]
fn assert_refused(extension: &str, bytes: impl AsRef<[u8]>, cause: &str) {
    let error = read(extension, bytes).unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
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
fn a_format_without_a_reader_is_refused_by_name() {
    for (extension, advice) in
        [(".HEIC", "export it as JPEG"), (".pst", ".msg"), (".xdw", "print it"), (".7z", "unpack")]
    {
        assert_refused(extension, "?", advice);
    }
}

#[test]
fn a_zip_file_gives_its_documents_and_names_the_rest() {
    let inner = files::zip(&[("b.txt", b"Two")]);
    let all =
        files::zip(&[("a.html", b"<p>One"), ("__MACOSX/._a", b"?"), ("in.zip", &inner), ("song.mp3", b"\xff\xfb")]);
    let Document { text, warnings, .. } = read(".zip", all).unwrap();
    assert_eq!(text, "File: a.html\n\nOne\n\nFile: in.zip\n\nFile: b.txt\n\nTwo");
    assert!(warnings.len() == 1 && warnings[0].contains("song.mp3"), "{warnings:?}");

    let deep = (0..20).fold(inner, |inner, _| files::zip(&[("in.zip", &inner)]));
    assert_refused(".zip", deep, "more than 16 files inside each other");
    let names: Vec<_> = (0..10_001).map(|number| number.to_string()).collect();
    assert_refused(
        ".zip",
        files::zip(&Vec::from_iter(names.iter().map(|name| (&**name, &b""[..])))),
        "the limit is 10000",
    );
}
