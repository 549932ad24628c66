//! Folders of documents, workbooks and Parquet files as input.

use std::io::{Cursor, Write};
use std::path::Path;

use rust_xlsxwriter::{ExcelDateTime, Format, Workbook};
use serde_json::json;

use crate::files::{edited, pdf, zip};
use crate::responder;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/payments");

fn sample(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(SAMPLES).join(name)).unwrap()
}

#[test]
fn a_folder_gives_a_line_for_each_document_and_a_cause_for_each_bad_one() {
    let model = responder(&[("", "a")]);
    let mut bomb = zip::ZipWriter::new(Cursor::new(Vec::new()));
    bomb.start_file("word/document.xml", zip::write::SimpleFileOptions::default().compression_level(Some(1))).unwrap();
    (0..257).for_each(|_| bomb.write_all(&[b' '; 1 << 20]).unwrap());
    let files = [
        ("B/receipt.PDF", sample("receipt.pdf"), "null"),
        ("bomb.docx", bomb.finish().unwrap().into_inner(), "256 MiB"),
        ("cut.docx", sample("claim.docx")[..600].into(), "damaged"),
        ("cut.pdf", sample("receipt.pdf")[..600].into(), "damaged"),
        ("deep.html", "<div>".repeat(100_000).into(), "deep"),
        ("empty.txt", Vec::new(), "no text"),
        ("long.pdf", pdf(5001, b""), "5001 pages"),
        ("old.txt", b"\x8e\x50".into(), "--encoding"),
        ("photo.jpg", b"\xff\xd8".into(), "damaged"),
        ("plain.pdf", pdf(2, b"BT /F 12 Tf 50 700 Td (Two pens) Tj ET"), "null"),
        ("scan.heic", b"?".into(), "JPEG"),
    ];
    files.iter().for_each(|(name, bytes, _)| model.write(&format!("in/{name}"), bytes));
    ["in/.DS_Store", "in/~$claim.docx", "in/music.mp3"].iter().for_each(|name| model.write(name, "?"));

    let ran = model.batch("in", "in/out.jsonl", &[]);
    assert!(ran.code == 3 && ran.stderr.contains("music.mp3") && !ran.stderr.contains("panic"), "{ran:?}");
    assert_eq!(model.column("in/out.jsonl", "/id"), files.each_ref().map(|(name, ..)| *name));
    for (error, (name, _, cause)) in model.column("in/out.jsonl", "/error").iter().zip(&files) {
        assert!(error.to_string().contains(cause), "{name}: {error}");
    }

    std::fs::remove_file(model.folder.path().join("in/photo.jpg")).unwrap();
    model.write("in/A new one.md", "?");
    assert_eq!(model.batch("in", "in/out.jsonl", &[]).code, 3);
    assert_eq!(model.column("in/out.jsonl", "/id")[files.len()..], ["A new one.md"]);
}

#[test]
fn a_source_is_any_document_and_a_path_as_the_prompt_gets_a_warning() {
    let model = responder(&[("24,200", r#"{"yen":24200}"#), ("", "other")]);
    model.write("receipt.pdf", sample("receipt.pdf"));
    let schema = json!({"type": "object", "properties": {"yen": {"type": "integer"}}, "required": ["yen"]}).to_string();
    let ran = model.run(&[
        "run",
        "model.gguf",
        "The",
        "total?",
        "--source",
        "receipt.pdf",
        "--ground",
        "--schema",
        &schema,
        "--report",
    ]);
    assert!(ran.json()["sources"]["/yen"]["text"].as_str().unwrap().contains("24,200"), "{ran:?}");

    let ran = model.run(&["receipt.pdf"]);
    assert!(ran.stderr.contains("--source receipt.pdf") && ran.stderr.contains("< receipt.pdf"), "{ran:?}");
}

#[test]
fn a_workbook_gives_its_cells_as_they_are_shown() {
    let model = responder(&[("傘 2025-03-05 3960", "right"), ("", "wrong")]);
    let mut book = Workbook::new();
    book.add_worksheet().set_name("Cover").unwrap().write(0, 0, "Orders").unwrap();
    let sheet = book.add_worksheet();
    sheet.write(0, 0, "A title").unwrap().write_row(2, 1, ["Code", "text", "day", "yen"]).unwrap();
    let day = ExcelDateTime::from_ymd(2025, 3, 5).unwrap();
    sheet.write_row(4, 1, ["007", "傘"]).unwrap().write(4, 4, 3960).unwrap();
    sheet.write_with_format(4, 3, &day, &Format::new().set_num_format("yyyy/m/d")).unwrap();
    model.write("in.xlsx", book.save_to_buffer().unwrap());

    let args = ["--template", "{text} {day} {yen}", "--id-field", "code"];
    assert_eq!(model.batch("in.xlsx", "out", &args).code, 0);
    assert_eq!([model.column("out", "/id"), model.column("out", "/content")], [["007"], ["right"]]);
    let ran = model.batch("in.xlsx", "other", &[&args[..], &["--sheet", "Lost"]].concat());
    assert!(ran.code == 2 && ran.stderr.contains("Cover"), "{ran:?}");
}

#[test]
fn a_prompt_has_a_cells_number_format() {
    let model = responder(&[("7.5% ¥1,235", "right"), ("", "wrong")]);
    let mut book = Workbook::new();
    let sheet = book.add_worksheet().write_row(0, 0, ["rate", "sum"]).unwrap();
    sheet.write_with_format(1, 0, 0.075, &Format::new().set_num_format("0.0%")).unwrap();
    sheet.write_with_format(1, 1, 1234.6, &Format::new().set_num_format("\"¥\"#,##0")).unwrap();
    model.write("in.xlsx", book.save_to_buffer().unwrap());
    assert_eq!(model.batch("in.xlsx", "out", &["--template", "{rate} {sum}", "--keep", "sum"]).code, 0);
    assert_eq!(model.column("out", "/content"), ["right"]);
}

#[test]
fn each_document_of_a_zip_file_is_a_record() {
    let model = responder(&[("24,200", "receipt"), ("", "other")]);
    model.write("in/all.zip", zip(&[("a.txt", b"Hello"), ("may/b.pdf", &sample("receipt.pdf"))]));
    model.exits(0, "batch in -o out");
    assert_eq!(model.column("out", "/id"), ["all.zip/a.txt", "all.zip/may/b.pdf"]);
    assert_eq!(model.column("out", "/content"), ["other", "receipt"]);
}

#[test]
fn read_prints_the_text_and_says_if_some_is_missing() {
    let model = responder(&[("", "a")]);
    model.write("a.pdf", pdf(1, b"BT /F 12 Tf 50 700 Td (Two pens) Tj ET"));
    assert_eq!(model.exits(0, "read a.pdf").stdout, "Two pens\n");
    let all = model.exits(0, "read a.pdf --json").json();
    assert_eq!([&all["pages"][0]["width"], &all["items"][1]["start"], &all["items"][1]["page"]], [600, 4, 1]);
    model.write("a.zip", zip(&[("a.txt", b"Hello"), ("b.heic", b"?")]));
    let ran = model.exits(3, "read a.zip");
    assert!(ran.stdout.contains("Hello") && ran.stderr.contains("b.heic"), "{ran:?}");
}

#[test]
fn formulas_without_values_and_totals_are_named() {
    let model = responder(&[("", "a")]);
    let mut book = Workbook::new();
    let sheet = book.add_worksheet();
    sheet.write_row(0, 0, ["text", "yen"]).unwrap().write_row(2, 0, ["pens", "100"]).unwrap();
    sheet.write(3, 0, "ink").unwrap().write(4, 0, "合計").unwrap();
    for (row, column) in [(1, 0), (3, 1), (4, 1), (5, 0), (6, 1)] {
        sheet.write_formula(row, column, "=B3").unwrap();
    }
    let without_values = |xml: String| xml.replace("</f><v>0</v>", "</f><v/>");
    model.write("in.xlsx", edited(book.save_to_buffer().unwrap(), "xl/worksheets/sheet1.xml", without_values));
    let ran = model.exits(3, "batch in.xlsx -o out --template {text}");
    assert!(ran.stderr.contains("record 1: the formula under \"text\" in row 2 has no stored value"), "{ran:?}");
    let errors = model.column("out", "/error");
    let causes = ["row 2", "null", "null", "totals", "row 6"];
    assert!(
        errors.len() == 5 && errors.iter().zip(causes).all(|(it, cause)| it.to_string().contains(cause)),
        "{errors:?}"
    );
}

#[test]
fn a_table_that_was_written_is_read_again() {
    let model = responder(&[("(森)", "right"), ("", "森")]);
    model.write("in.csv", "id,prompt\n007,a\n");
    for table in ["t.csv", "t.xlsx", "t.parquet"] {
        assert_eq!(model.batch("in.csv", "first", &["--table", table]).code, 0);
        model.write("second", "");
        assert_eq!(model.batch(table, "second", &["--template", "({answer})"]).code, 0);
        assert_eq!([model.column("second", "/id"), model.column("second", "/content")], [["007"], ["right"]]);
    }
}
