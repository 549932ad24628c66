//! Makes small documents.

use std::io::{self, Cursor, Write};

/// The folder that `QWEN_RUN_OCR` names. CI must have one.
pub fn ocr_models() -> Option<std::path::PathBuf> {
    let folder = std::env::var_os("QWEN_RUN_OCR").map(Into::into);
    assert!(folder.is_some() || std::env::var_os("CI").is_none(), "QWEN_RUN_OCR must name a folder of OCR models");
    folder
}

/// A PDF whose pages all have this content stream.
pub fn pdf(pages: usize, content: &[u8]) -> Vec<u8> {
    pdf_with(pages, content, "")
}

/// The same with further `entries` in each page's dictionary.
pub fn pdf_with(pages: usize, content: &[u8], entries: &str) -> Vec<u8> {
    let kids: String = (0..pages).map(|page| format!("{} 0 R ", page + 4)).collect();
    let font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>";
    let objects = [
        b"<</Type/Catalog/Pages 2 0 R>>".to_vec(),
        format!("<</Type/Pages/Count {pages}/Kids[{kids}]>>").into(),
        [format!("<</Length {}>>\nstream\n", content.len()).as_bytes(), content, b"\nendstream"].concat(),
    ];
    let page = format!("<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 3 0 R{font}{entries}>>").into_bytes();
    let (mut file, mut table) = (b"%PDF-1.4\n".to_vec(), format!("xref\n0 {}\n0000000000 65535 f \n", pages + 4));
    for (object, number) in objects.iter().chain(std::iter::repeat_n(&page, pages)).zip(1..) {
        table += &format!("{:010} 00000 n \n", file.len());
        file.extend([format!("{number} 0 obj\n").as_bytes(), object, b"\nendobj\n"].concat());
    }
    let start = file.len();
    write!(file, "{table}trailer\n<</Size {}/Root 1 0 R>>\nstartxref\n{start}\n%%EOF\n", pages + 4).unwrap();
    file
}

pub fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::default());
    for (name, bytes) in files {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// An Office file with one of its parts changed.
pub fn edited(file: Vec<u8>, name: &str, edit: impl Fn(String) -> String) -> Vec<u8> {
    let (mut old, mut new) = (zip::ZipArchive::new(Cursor::new(file)).unwrap(), zip::ZipWriter::new(Cursor::default()));
    for index in 0..old.len() {
        let part = old.by_index(index).unwrap();
        if part.name().unwrap() == name {
            new.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
            new.write_all(edit(io::read_to_string(part).unwrap()).as_bytes()).unwrap();
        } else {
            new.raw_copy_file(part).unwrap();
        }
    }
    new.finish().unwrap().into_inner()
}

/// A Word file that has this body.
pub fn word(body: &str) -> Vec<u8> {
    let space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main";
    let document = |_| format!("<w:document xmlns:w=\"{space}\"><w:body>{body}</w:body></w:document>");
    edited(include_bytes!("../../../examples/payments/claim.docx").into(), "word/document.xml", document)
}
