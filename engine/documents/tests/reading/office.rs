//! Word and the other office files.

use std::io::Cursor;

use crate::files::{word, zip};
use crate::text_of;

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

fn run(properties: &str, text: &str) -> String {
    format!("<w:r><w:rPr>{properties}</w:rPr><w:t xml:space=\"preserve\">{text}</w:t></w:r>")
}

#[test]
fn a_word_file_gives_what_word_shows() {
    let paragraph = |inner: String| text_of(".docx", word(&format!("<w:p>{inner}</w:p>")));
    let ruby = format!(
        "<w:r><w:ruby><w:rt>{}</w:rt><w:rubyBase>{}</w:rubyBase></w:ruby></w:r>",
        run("", "もり"),
        run("", "森")
    );
    let tick = "<w:r><w:fldChar w:fldCharType=\"begin\"><w:ffData><w:checkBox><w:checked/></w:checkBox></w:ffData></w:fldChar></w:r>\
        <w:r><w:fldChar w:fldCharType=\"end\"/></w:r>";
    for (inner, text) in [
        (run("<w:vanish/>", "9") + &run("<w:vanish w:val=\"0\"/>", "8"), "8"),
        (run("<w:strike/>", "900") + &run("", "800"), "800"),
        (format!("<w:moveFrom>{}</w:moveFrom><w:ins>{}</w:ins>", run("", "old"), run("", "new")), "new"),
        (ruby + &run("", "さん"), "森さん"),
        (tick.to_owned() + &run("", " Yes"), "☒ Yes"),
        (run("", "5 ") + "<w:r><w:sym w:font=\"Symbol\" w:char=\"F06D\"/></w:r>" + &run("", "g"), "5 μg"),
    ] {
        assert_eq!(paragraph(inner), text);
    }
    assert!(!paragraph(run("", "150") + &run("<w:vertAlign w:val=\"superscript\"/>", "2")).contains("1502"));
}

#[test]
fn a_merged_cell_keeps_its_columns() {
    let cell =
        |properties: &str, text| format!("<w:tc><w:tcPr>{properties}</w:tcPr><w:p>{}</w:p></w:tc>", run("", text));
    let first =
        cell("<w:vMerge w:val=\"restart\"/>", "May") + &cell("<w:gridSpan w:val=\"2\"/>", "Ink") + &cell("", "1");
    let second = cell("<w:vMerge/>", "") + &cell("", "Pen") + &cell("", "red") + &cell("", "2");
    let table = format!("<w:tbl><w:tr>{first}</w:tr><w:tr>{second}</w:tr></w:tbl>");
    assert_eq!(text_of(".docx", word(&table)), "May\tInk\t\t1\n\tPen\tred\t2");
}

#[test]
fn a_sheet_gives_its_cells_in_their_formats() {
    let mut book = rust_xlsxwriter::Workbook::new();
    let format = |code| rust_xlsxwriter::Format::new().set_num_format(code);
    let sheet = book.add_worksheet();
    sheet.write_row(0, 0, ["Item", "Note", "Rate", "Sum"]).unwrap().write(1, 0, "Ink").unwrap();
    sheet
        .write_with_format(1, 2, 0.08, &format("0.0%"))
        .unwrap()
        .write_with_format(1, 3, 1234.5, &format("#,##0.00"))
        .unwrap();
    let text = text_of(".xlsx", book.save_to_buffer().unwrap());
    assert!(text.ends_with("Item\tNote\tRate\tSum\nInk\t\t8.0%\t1,234.50"), "{text}");
}

#[test]
fn rich_text_and_opendocument_are_read() {
    assert_eq!(
        text_of(".rtf", r"{\rtf1\ansi{\fonttbl{\f0 Arial;}}Ren\'e9e paid {\strike 900}800\par}"),
        "Renée paid 800"
    );
    let space = |name| format!("xmlns:{name}=\"urn:oasis:names:tc:opendocument:xmlns:{name}:1.0\"");
    let content = format!(
        "<office:document-content {} {}><office:body><office:text><text:p>Due 77</text:p></office:text></office:body></office:document-content>",
        space("office"),
        space("text")
    );
    let file = zip(&[("mimetype", b"application/vnd.oasis.opendocument.text"), ("content.xml", content.as_bytes())]);
    assert_eq!(text_of(".odt", file), "Due 77");
}
