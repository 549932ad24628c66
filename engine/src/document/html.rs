//! The text of a web page.

use html2text::render::TrivialDecorator;

use super::{Document, unpacking::damaged};

/// Lines are not wrapped, since a break could fall inside a name.
const WIDTH: usize = 1 << 30;
/// The most elements that are open at once. A parser's time grows with the square of this.
const MAX_DEPTH: usize = 2000;
/// These may be left open, or have no content.
const UNCLOSED: [&str; 22] = [
    "area", "base", "br", "col", "dd", "dt", "embed", "hr", "img", "input", "li", "link", "meta", "option", "p",
    "param", "source", "td", "th", "tr", "track", "wbr",
];

/// `html` is UTF-8.
pub fn read(html: &[u8]) -> Result<Document, String> {
    if depth(html) > MAX_DEPTH {
        return Err(format!("nests its elements more than {MAX_DEPTH} deep; save it as plain text"));
    }
    let config = html2text::config::with_decorator(TrivialDecorator::new()).raw_mode(true).allow_width_overflow();
    Ok(Document { text: config.string_from_read(html, WIDTH).map_err(damaged)?, warnings: Vec::new() })
}

/// Roughly how deep the elements go.
fn depth(html: &[u8]) -> usize {
    let (mut depth, mut deepest) = (0_usize, 0);
    for tag in html.split(|&byte| byte == b'<').skip(1) {
        let Some(end) = tag.iter().position(|&byte| byte == b'>') else { continue };
        let (is_closing, name) = tag.strip_prefix(b"/").map_or((false, tag), |name| (true, name));
        let name = &name[..name.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count()];
        let is_unclosed = UNCLOSED.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(name));
        if !(name.is_empty() || is_unclosed || tag[..end].ends_with(b"/")) {
            depth = if is_closing { depth.saturating_sub(1) } else { depth + 1 };
            deepest = deepest.max(depth);
        }
    }
    deepest
}
