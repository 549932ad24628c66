//! Refuses a page that nests too deeply, before a parser spends its time on it.

use std::borrow::Cow;

use crate::xml::{MAX_DEPTH, too_deep};

/// These may be left open, or have no content.
const UNCLOSED: [&str; 22] = [
    "area", "base", "br", "col", "dd", "dt", "embed", "hr", "img", "input", "li", "link", "meta", "option", "p",
    "param", "source", "td", "th", "tr", "track", "wbr",
];

/// The page, with end tags added if it is XHTML that needs them. A parser's time grows with the square of the depth.
pub fn checked(html: &str) -> Result<Cow<'_, str>, String> {
    if depth(html.as_bytes()) <= MAX_DEPTH {
        return Ok(html.into());
    }
    let closed = with_end_tags(html.as_bytes());
    String::from_utf8(closed).ok().filter(|it| depth(it.as_bytes()) <= MAX_DEPTH).map(Cow::from).ok_or_else(too_deep)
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
        Some(Tag { name, end, .. }) => [&text[..end - 1], b"></", name, &text[end..]].concat(),
        None => text.to_vec(),
    };
    html.split(|&byte| byte == b'<').map(closed).collect::<Vec<_>>().join(&b'<')
}
