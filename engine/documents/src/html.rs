//! The text of a web page.

use std::borrow::Cow;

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
    let html: Cow<[u8]> = if depth(html) > MAX_DEPTH { with_end_tags(html).into() } else { html.into() };
    if depth(&html) > MAX_DEPTH {
        return Err(format!("nests its elements more than {MAX_DEPTH} deep; save it as plain text"));
    }
    let config = html2text::config::with_decorator(TrivialDecorator::new()).raw_mode(true).allow_width_overflow();
    Ok(Document { text: config.string_from_read(&*html, WIDTH).map_err(damaged)?, warnings: Vec::new() })
}

/// A tag of an element that has an end tag.
struct Tag<'a> {
    name: &'a [u8],
    is_closing: bool,
    /// Where its `>` is.
    end: usize,
}

impl<'a> Tag<'a> {
    /// From what follows a `<`.
    fn of(text: &'a [u8]) -> Option<Self> {
        let end = text.iter().position(|&byte| byte == b'>')?;
        let (is_closing, name) = text.strip_prefix(b"/").map_or((false, text), |name| (true, name));
        let name = &name[..name.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b":-".contains(byte)).count()];
        let is_unclosed = UNCLOSED.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(name));
        (name.first().is_some_and(u8::is_ascii_alphabetic) && !is_unclosed).then_some(Self { name, is_closing, end })
    }
}

/// Roughly how deep the elements go. To an HTML parser, `<div/>` opens one.
fn depth(html: &[u8]) -> usize {
    let depths = html.split(|&byte| byte == b'<').skip(1).filter_map(Tag::of).scan(0_usize, |depth, tag| {
        *depth = if tag.is_closing { depth.saturating_sub(1) } else { *depth + 1 };
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

/// With `<span></span>` for `<span/>`, as XHTML means it.
fn with_end_tags(html: &[u8]) -> Vec<u8> {
    let closed = |text: &[u8]| match Tag::of(text).filter(|tag| !tag.is_closing && text[..tag.end].ends_with(b"/")) {
        // The renderer drops an empty block, and would join the lines around it.
        Some(Tag { name, end, .. }) if name.eq_ignore_ascii_case(b"div") => [b"br", &text[end..]].concat(),
        Some(Tag { name, end, .. }) => [&text[..end - 1], b"></", name, &text[end..]].concat(),
        None => text.to_vec(),
    };
    html.split(|&byte| byte == b'<').map(closed).collect::<Vec<_>>().join(&b'<')
}
