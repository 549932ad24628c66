//! PDFs, and the layout of a page.

use crate::files::{pdf, pdf_with};
use crate::{assert_refused, read, text_of};

fn at(x: u32, y: u32, text: &str) -> String {
    format!("BT /F 10 Tf {x} {y} Td ({text}) Tj ET ")
}

/// Drawn column by column.
fn table(rows: &[&[&str]]) -> String {
    let column = |column: usize| {
        rows.iter().zip(0..).map(move |(cells, row)| at(50 + 130 * column as u32, 500 - 14 * row, cells[column]))
    };
    (0..rows[0].len()).flat_map(column).collect()
}

fn page(content: &str) -> String {
    text_of(".pdf", pdf(1, content.as_bytes()))
}

#[test]
fn rows_stay_rows_however_the_page_is_turned() {
    let rows = table(&[&["Item", "Debit", "Credit"], &["Pens", "100", ""], &["Refund", "", "45"]]);
    let text = "Item\tDebit\tCredit\nPens\t100\nRefund\t\t45";
    assert_eq!(page(&rows), text);
    assert_eq!(page(&format!("0 1 -1 0 600 0 cm {rows}")), text);
    assert_eq!(text_of(".pdf", pdf_with(1, rows.as_bytes(), "/Rotate 270")), text);
}

#[test]
fn empty_cells_keep_their_place_where_no_row_is_full() {
    let rows = table(&[&["Ann", "1", "", "9"], &["Bob", "", "2", "8"], &["Cy", "3", "", "7"]]);
    assert_eq!(page(&rows), "Ann\t1\t\t9\nBob\t\t2\t8\nCy\t3\t\t7");
}

#[test]
fn columns_of_prose_are_read_one_after_the_other() {
    let line = |side: &str, row| {
        format!("the {side} side goes on and on in its long line {}", ["one", "two", "six"][row as usize % 3])
    };
    let content: String = (0..12)
        .map(|row| at(50, 700 - 12 * row, &line("left", row)) + &at(290, 700 - 12 * row, &line("next", row)))
        .collect();
    let text = page(&content);
    assert!(text.rfind("left") < text.find("next") && text.matches("side").count() == 24, "{text}");
}

#[test]
fn only_what_is_seen_is_read_and_only_once() {
    let total = at(50, 700, "Total 310");
    for other in [
        "BT /F 10 Tf 50.3 700 Td (Total 310) Tj ET".into(),
        format!("1 g {}", at(50, 650, "White")),
        at(700, 650, "Beside the page"),
        at(50, 650, "Covered") + "1 g 40 640 100 30 re f",
        at(50, 650, "900") + "49 653 m 68 653 l S",
    ] {
        assert_eq!(page(&format!("{total}{other}")), "Total 310", "{other}");
    }
}

#[test]
fn neighbouring_numbers_stay_apart() {
    assert_eq!(page("BT /F 10 Tf 40 Tc 50 700 Td (307) Tj ET"), "3\t0\t7");
    assert!(!page("BT /F 10 Tf 50 700 Td (19) Tj /F 6 Tf 4 Ts (99) Tj ET").contains("1999"));
    assert_eq!(page("BT /F 10 Tf 50 700 Td (73.3) Tj -3 Ts (72.6) Tj ET"), "73.3 72.6");
    assert_eq!(page("BT /F 6 Tf 50 700 Td 4 Ts (1) Tj /F 10 Tf 0 Ts (2019) Tj ET"), "1 2019");
}

#[test]
fn a_forms_values_stand_by_their_labels() {
    let field = "<</Subtype/Widget/FT/Tx/T(Text2)/V(Kim Lee)/Rect[90 696 200 710]>>";
    let note = "<</Subtype/FreeText/Contents(Paid)/Rect[90 676 200 690]>>";
    let file =
        pdf_with(1, (at(50, 700, "Buyer") + &at(50, 680, "State")).as_bytes(), &format!("/Annots[{field}{note}]"));
    assert_eq!(text_of(".pdf", file).replace('\t', " "), "Buyer Kim Lee\nState Paid");
}

#[test]
fn a_word_has_its_page_and_box() {
    let document = read(".pdf", [&b"junk\n"[..], &pdf(2, at(300, 400, "Due 77").as_bytes())].concat()).unwrap();
    let start = document.text.rfind("Due").unwrap();
    let place = document.place(start, start + 6).unwrap();
    let near = |[a, b]: [f32; 2]| (a - b).abs() < 0.006;
    assert!(place.page == 2 && place.boxes.len() == 1, "{place:?}");
    assert!((0..4).all(|side| near([place.boxes[0][side], [0.5, 0.49, 0.554, 0.502][side]])), "{place:?}");
}

#[test]
fn too_many_pages_are_refused() {
    assert_refused(".pdf", pdf(5001, b""), "5001 pages, and the limit is 5000");
}
