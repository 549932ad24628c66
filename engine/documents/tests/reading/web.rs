//! Web pages and XML.

use crate::text_of;

#[test]
fn elements_that_close_themselves_do_not_nest() {
    let text = text_of(".xhtml", "<div/>a<svg><g/></svg>".repeat(3000));
    assert_eq!(text.split_whitespace().collect::<Vec<_>>(), ["a"; 3000]);
}

#[test]
fn a_page_gives_what_a_browser_shows() {
    for (html, text) in [
        (
            "<table><caption>Bill</caption><tfoot><tr><td>Sum<td>9<tbody><tr><td>Ink<td>9</table>",
            "Bill\nInk\t9\nSum\t9",
        ),
        ("<table><tr><td rowspan=2>May<td>1<td><td>2<tr><td colspan=2>3<td>4</table>", "May\t1\t\t2\n\t3\t\t4"),
        ("<table>Stray<tr><td>1</table>", "Stray\n1"),
        ("<dl><div><dt>Code<dd>7</div></dl><address>8</address>9", "Code\n7\n8\n9"),
        ("<style>.q{display:inline-block}</style><span class=q>2</span><span class=q>500</span>", "2 500"),
        ("<style>p+p{display:none}</style><p>Seen<p>No</p><i hidden>No</i><template>No</template>", "Seen"),
        ("<ruby>森<rp>(<rt>もり<rp>)</ruby>さん", "森さん"),
        ("Now <s>900</s>800", "Now 800"),
        ("<b>1<p>2</b>3</p>", "1\n23"),
        ("<ol start=4 type=a><li>Rent<li value=9>Keys</ol>", "d. Rent\ni. Keys"),
        ("<input value=Kim> <select><option>A<option selected>B</select> <input type=checkbox checked>", "Kim B ☒"),
    ] {
        assert_eq!(text_of(".html", html), text, "{html}");
    }
    assert!(!text_of(".html", "19<sup>99</sup>").contains("1999"));
}

#[test]
fn a_declared_encoding_is_followed() {
    assert_eq!(text_of(".html", b"<meta charset=shift_jis>\x8e\x50"), "傘");
    assert!(text_of(".xml", b"<?xml version='1.0' encoding='ISO-8859-1'?><Name>Ren\xe9e</Name>").contains("Renée"));
}

#[test]
fn an_xml_invoice_keeps_the_names_and_units_of_its_values() {
    let text = text_of(
        ".xml",
        "<i:Invoice xmlns:i='urn:i'><i:Total currency='EUR'>12.50</i:Total><i:Tax>2</i:Tax></i:Invoice>",
    );
    let line = text.lines().find(|line| line.contains("12.50")).unwrap();
    assert!(
        line.contains("Total") && line.contains("EUR") && !line.contains("Tax") && !text.contains("urn:"),
        "{text}"
    );
}
