//! Mails and their attachments.

use base64::Engine;

use crate::files::{pdf, zip};
use crate::{read, text_of};

/// Each part has its headers and its bytes.
fn mail(kind: &str, parts: &[(&str, &[u8])]) -> String {
    let part = |(headers, bytes): &(&str, &[u8])| {
        let body = base64::engine::general_purpose::STANDARD.encode(bytes);
        format!("--b\r\nContent-Type: {headers}\r\nContent-Transfer-Encoding: base64\r\n\r\n{body}\r\n")
    };
    let parts: String = parts.iter().map(part).collect();
    format!("From: kim@example.com\r\nContent-Type: multipart/{kind}; boundary=b\r\n\r\n{parts}--b--\r\n")
}

#[test]
fn the_fuller_body_is_read_in_its_own_encoding() {
    let parts = [("text/plain", &b"See the HTML"[..]), ("text/html", b"<meta charset=shift_jis><p>\x8e\x50 3,960")];
    assert!(text_of(".eml", mail("alternative", &parts)).ends_with("傘 3,960"));
    let flowed = mail("mixed", &[("text/plain; format=flowed; delsp=yes", b"3,9 \r\n60 yen")]);
    assert!(text_of(".eml", &flowed).ends_with("3,960 yen"));
    assert_eq!(text_of(".eml", flowed.replace('\n', "")), text_of(".eml", &flowed));
    let wide: Vec<u8> = format!("\u{feff}{flowed}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(text_of(".eml", wide).ends_with("3,960 yen"));
}

#[test]
fn an_attachment_is_read_as_what_it_is() {
    let bill = pdf(1, b"BT /F 12 Tf 50 700 Td (Due 77) Tj ET");
    let packed = zip(&[("bill.pdf", &bill)]);
    for part in
        [("application/pdf", &bill[..]), ("text/plain; name=bill.txt", &bill), ("application/zip; name=a.zip", &packed)]
    {
        let document = read(".eml", mail("mixed", &[("text/plain", b"Hello"), part])).unwrap();
        assert!(document.text.ends_with("Due 77") && document.pages.len() == 1, "{}: {document:?}", part.0);
    }
}

#[test]
fn an_attachment_that_is_not_read_is_named_but_a_logo_is_not() {
    let mut logo = std::io::Cursor::new(Vec::new());
    image::RgbImage::new(300, 80).write_to(&mut logo, image::ImageFormat::Png).unwrap();
    let parts = [
        ("text/plain", &b"Hello"[..]),
        ("image/png; name=logo.png", logo.get_ref()),
        ("application/x-plan; name=a.plan\r\nContent-ID: <1>\r\nContent-Disposition: attachment", b"\0\x01"),
        ("text/csv; name=old.csv\r\nContent-Disposition: attachment", b"\x8e\x50,1"),
    ];
    let warnings = read(".eml", mail("mixed", &parts)).unwrap().warnings;
    assert!(warnings.len() == 2 && warnings[0].contains("a.plan") && warnings[1].contains("old.csv"), "{warnings:?}");
}

#[test]
fn a_mailbox_and_a_saved_page_are_read() {
    let one = |text| format!("From kim Mon May  5 10:00:00 2025\nSubject: Bill\n\n{text}\n\n");
    let text = text_of(".mbox", one("First") + &one("Second"));
    assert!(text.contains("First") && text.ends_with("Second"), "{text}");
    assert!(text_of(".mhtml", mail("related", &[("text/html", b"<p>Due <b>77")])).ends_with("Due 77"));
}
