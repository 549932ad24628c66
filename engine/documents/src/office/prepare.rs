//! Edits a file so that anydoc gives what a person sees. It knows nothing of hidden, deleted or raised text, and passes
//! over headers.

use std::collections::HashMap;
use std::io::{Cursor, Read, Seek, Write};
use std::ops::Range;

use roxmltree::Node;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::convert::Context;
use crate::flow::Level;
use crate::package::Package;
use crate::unpacking::damaged;
use crate::xml::{self, NodeExt};

/// Characters that Unicode keeps for a program's own use. Each puts the text after it on a level.
pub const MARKS: [(char, Level); 3] =
    [('\u{fdd0}', Level::Base), ('\u{fdd1}', Level::Raised), ('\u{fdd2}', Level::Lowered)];

/// A text for some bytes of a part.
type Edit = (Range<usize>, String);

/// An OpenDocument file or a slide deck, with its contents edited.
pub fn package(package: &mut Package, context: &mut Context) -> Result<Vec<u8>, String> {
    let mut new = ZipWriter::new(Cursor::new(Vec::new()));
    for index in 0..package.archive.len() {
        let entry = package.archive.by_index_raw(index).map_err(damaged)?;
        let name = entry.name().map_err(damaged)?.into_owned();
        let is_slide = name.starts_with("ppt/slides/") && name.ends_with(".xml");
        if !is_slide && name != "content.xml" {
            new.raw_copy_file(entry).map_err(damaged)?;
            continue;
        }
        drop(entry);
        // An encrypted part is no text, which anydoc then explains.
        let Ok(text) = package.text(&name, context) else { return Err(super::PASSWORD.into()) };
        let styles = if is_slide || !package.has("styles.xml") {
            "<none/>".into()
        } else {
            package.text("styles.xml", context)?
        };
        let (part, styles) = (xml::parse(&text)?, xml::parse(&styles)?);
        let mut edits = if is_slide {
            slide(part.root_element())
        } else {
            open_document(part.root_element(), styles.root_element())
        };
        edits.sort_by_key(|(bytes, _)| (bytes.start, bytes.end));
        let (text, mut edited, mut done) = (part.input_text(), String::new(), 0);
        for (bytes, with) in edits {
            if bytes.start >= done {
                edited.extend([&text[done..bytes.start], &with]);
                done = bytes.end;
            }
        }
        new.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored))
            .map_err(damaged)?;
        new.write_all((edited + &text[done..]).as_bytes()).map_err(damaged)?;
    }
    Ok(new.finish().map_err(damaged)?.into_inner())
}

/// The edits that put the contents of `node` on a level, by how far they are raised.
fn level(node: Node, rise: f32) -> Vec<Edit> {
    let Some((first, last)) = node.first_child().zip(node.last_child()).filter(|_| rise != 0.0) else {
        return Vec::new();
    };
    let (start, end) = (first.range().start, last.range().end);
    vec![(start..start, MARKS[if rise > 0.0 { 1 } else { 2 }].0.into()), (end..end, MARKS[0].0.into())]
}

fn removal(node: Node) -> Vec<Edit> {
    vec![(node.range(), String::new())]
}

fn slide(slide: Node) -> Vec<Edit> {
    let is_hidden = |shape: Node| {
        shape
            .first_element_child()
            .and_then(|it| it.child("cNvPr")?.value("hidden"))
            .is_some_and(|it| matches!(it, "1" | "true"))
    };
    let edits = |node: Node| match node.name() {
        "spTree" if matches!(slide.value("show"), Some("0" | "false")) => node.children().flat_map(removal).collect(),
        "r" => {
            let rise = node.child("rPr").and_then(|it| it.value("baseline")?.trim_end_matches('%').parse().ok());
            node.child("t").map(|text| level(text, rise.unwrap_or(0.0))).unwrap_or_default()
        }
        _ if is_hidden(node) => removal(node),
        _ => Vec::new(),
    };
    slide.descendants().flat_map(edits).collect()
}

fn open_document<'a>(content: Node<'a, 'a>, styles: Node<'a, 'a>) -> Vec<Edit> {
    let all = content.descendants().chain(styles.descendants()).filter(|it| it.name() == "style");
    let by_name: HashMap<_, _> = all.filter_map(|it| Some((it.value("name")?, it))).collect();
    let property = |node: Node, name: &str| {
        let own = node.value("style-name").and_then(|it| by_name.get(it).copied());
        let chain = std::iter::successors(own, |it| by_name.get(it.value("parent-style-name")?).copied());
        chain.take(32).find_map(|style| style.children().find_map(|it| it.value(name)))
    };
    let controls: HashMap<_, _> = content.descendants().filter_map(|it| Some((it.value("id")?, it))).collect();
    let edits = |node: Node| match node.name() {
        "control" if let Some(control) = node.value("control").and_then(|id| controls.get(id)) => {
            vec![(node.range(), form_control(*control))]
        }
        "ruby-text" | "hidden-text" | "hidden-paragraph" => removal(node),
        "table-row" if matches!(node.value("visibility"), Some("collapse" | "filter")) => removal(node),
        _ if matches!(property(node, "display").or(node.value("display")), Some("none" | "false"))
            && node.name() != "sequence-decl" =>
        {
            removal(node)
        }
        "page" if property(node, "visibility") == Some("hidden") => removal(node),
        "span" => level(
            node,
            match property(node, "text-position").and_then(|it| it.split(' ').next()) {
                Some("super") => 1.0,
                Some("sub") => -1.0,
                rise => rise.and_then(|it| it.trim_end_matches('%').parse().ok()).unwrap_or(0.0),
            },
        ),
        "text" if node.parent().is_some_and(|it| it.name() == "body") => margins(node, styles),
        _ => Vec::new(),
    };
    content.descendants().flat_map(edits).collect()
}

/// What a field of a form shows, as XML.
fn form_control(control: Node) -> String {
    let is_set =
        |node: Node| node.value("current-selected") == Some("true") || node.value("current-state") == Some("checked");
    let text = match control.name() {
        "checkbox" | "radio" => {
            format!("{} {}", if is_set(control) { '☒' } else { '☐' }, control.value("label").unwrap_or(""))
        }
        "listbox" => control
            .children()
            .filter(|it| is_set(*it))
            .filter_map(|it| it.value("label"))
            .collect::<Vec<_>>()
            .join(", "),
        "password" | "hidden" => String::new(),
        _ => ["current-value", "value", "label"].iter().find_map(|name| control.value(name)).unwrap_or("").into(),
    };
    format!(" {} ", text.replace('&', "&amp;").replace('<', "&lt;"))
}

/// Puts the paragraphs of a text's headers before its body, and those of its footers after it.
fn margins(body: Node, styles: Node) -> Vec<Edit> {
    let Some((first, last)) = body.first_child().zip(body.last_child()) else { return Vec::new() };
    let paragraphs = |kind: &str| {
        let margins =
            styles.descendants().filter(|it| it.name().starts_with(kind) && it.value("display") != Some("false"));
        let margins = margins.filter(|it| it.parent().is_some_and(|it| it.name() == "master-page"));
        margins.flat_map(|it| it.children()).map(|it| &styles.document().input_text()[it.range()]).collect::<String>()
    };
    let (start, end) = (first.range().start, last.range().end);
    vec![(start..start, paragraphs("header")), (end..end, paragraphs("footer"))]
}

/// Rich text in which what is hidden or deleted is struck out, and headers are a part of the body.
pub fn rtf(bytes: &[u8]) -> Vec<u8> {
    let mark = |index: usize| format!("{{\\uc0\\u{} }}", MARKS[index].0 as u32 as i16);
    let (mut edited, mut rest) = (Vec::with_capacity(bytes.len()), bytes);
    while let Some(at) = memchr::memchr(b'\\', rest) {
        let length = rest[at + 1..].iter().take_while(|it| it.is_ascii_alphabetic()).count();
        let (before, word) = (&rest[..at], &rest[at..rest.len().min(at + 1 + length.max(1))]);
        rest = &rest[at + word.len()..];
        edited.extend(before);
        match &word[1..] {
            b"v" | b"deleted" => edited.extend(b"\\strike"),
            b"header" | b"headerr" | b"headerf" | b"footer" | b"footerr" | b"footerf" => edited.extend(b"\\plain"),
            name @ (b"super" | b"sub" | b"nosupersub") => {
                edited.extend(
                    mark([&b"nosupersub"[..], b"super", b"sub"].iter().position(|it| *it == name).unwrap_or(0)).bytes(),
                );
                edited.extend(word);
            }
            _ => edited.extend(word),
        }
    }
    edited.extend(rest);
    edited
}

/// A `.doc` file whose body takes in its headers and text boxes, which follow it in the same text ([MS-DOC] 2.5.4).
pub fn binary_word(bytes: &[u8], context: &mut Context) -> Option<Vec<u8>> {
    /// Where the lengths of the body, the footnotes, the headers, the macros, the comments, the endnotes, and the two kinds
    /// of text box are.
    const LENGTHS: Range<usize> = 0x4c..0x6c;
    /// Where the size of the list of those who changed the text is, and its size with only `Unknown` in it.
    const AUTHORS: (usize, u32) = (0x236, 22);
    let (mut file, mut head) = (cfb::CompoundFile::open(Cursor::new(bytes.to_vec())).ok()?, [0; AUTHORS.0 + 4]);
    let mut stream = file.open_stream("WordDocument").ok()?;
    stream.read_exact(&mut head).ok()?;
    let number = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|it| head[at + it]));
    let (version, is_encrypted) = (number(0) >> 16, head[11] & 1 == 1);
    if version < 0xc1 || is_encrypted {
        return None;
    }
    if number(AUTHORS.0) > AUTHORS.1 {
        context.warn("it has tracked changes, whose deleted text may be read; accept them, or save it as .docx");
    }
    let lengths: Vec<u32> = LENGTHS.step_by(4).map(number).collect();
    if lengths[2] + lengths[6] + lengths[7] > 0 {
        let all = lengths.iter().try_fold(0, |all: u32, it| all.checked_add(*it))?;
        stream.seek(std::io::SeekFrom::Start(LENGTHS.start as u64)).ok()?;
        stream.write_all(&[&all.to_le_bytes()[..], &[0; 28]].concat()).and_then(|()| stream.flush()).ok()?;
    }
    drop(stream);
    Some(file.into_inner().into_inner())
}
