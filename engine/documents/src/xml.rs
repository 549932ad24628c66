//! XML as an outline, such as that of an electronic invoice. The other readers parse their XML here too.

use base64::Engine;
use roxmltree::{Node, ParsingOptions};

use crate::convert::Context;
use crate::flow::Flow;
use crate::unpacking::damaged;
use crate::{Encoding, encoding};

/// The most elements that are open at once.
pub const MAX_DEPTH: usize = 2000;

pub fn parse(text: &str) -> Result<roxmltree::Document<'_>, String> {
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = roxmltree::Document::parse_with_options(text.trim_start(), options).map_err(damaged)?;
    let mut ends = Vec::new();
    for node in document.descendants().filter(Node::is_element) {
        while ends.pop_if(|end| *end <= node.range().start).is_some() {}
        ends.push(node.range().end);
        if ends.len() > MAX_DEPTH {
            return Err(too_deep());
        }
    }
    Ok(document)
}

pub fn too_deep() -> String {
    format!("nests its elements more than {MAX_DEPTH} deep; save it as plain text")
}

/// Looks things up by their local names, since the variants of a format differ in their namespaces.
pub trait NodeExt<'a, 'input>: Sized {
    fn name(&self) -> &'input str;
    fn value(&self, attribute: &str) -> Option<&'a str>;
    fn child(&self, name: &str) -> Option<Self>;
    /// All the text inside it.
    fn content(&self) -> String;
}

impl<'a, 'input> NodeExt<'a, 'input> for Node<'a, 'input> {
    fn name(&self) -> &'input str {
        self.tag_name().name()
    }

    fn value(&self, attribute: &str) -> Option<&'a str> {
        self.attributes().find(|it| it.name() == attribute).map(|it| it.value())
    }

    fn child(&self, name: &str) -> Option<Self> {
        self.children().find(|it| it.name() == name)
    }

    fn content(&self) -> String {
        self.descendants().filter(Node::is_text).filter_map(|it| it.text()).collect()
    }
}

/// The encoding that the first line names.
pub fn declared_encoding(bytes: &[u8]) -> Option<Encoding> {
    let declaration = bytes.strip_prefix(b"<?xml")?.split(|&byte| byte == b'>').next()?;
    let (_, rest) = str::from_utf8(declaration).ok()?.split_once("encoding")?;
    Encoding::declared(rest.split(['"', '\'']).nth(1)?)
}

pub fn read(bytes: &[u8], context: &mut Context) -> Result<Flow, String> {
    let text = encoding::text(bytes, declared_encoding(bytes).or(context.job.encoding))?;
    let (document, mut flow) = (parse(&text)?, Flow::default());
    if document.root_element().name() == "html" {
        return crate::html::read_text(&text, context);
    }
    write(document.root_element(), 0, &mut flow, context);
    Ok(flow)
}

/// A line for each element: its name, its text and its attributes. An only child shares the line.
fn write(mut node: Node, depth: usize, flow: &mut Flow, context: &mut Context) {
    let described = |node: Node<'_, '_>| {
        let plain = node.attributes().filter(|it| !it.name().ends_with("chemaLocation"));
        plain.map(|it| format!("{}: {}", it.name(), it.value())).collect::<Vec<_>>().join(", ")
    };
    let has_text =
        |node: Node| node.children().any(|it| it.is_text() && it.text().is_some_and(|it| !it.trim().is_empty()));
    // UBL and CII hold attachments in this way.
    if node.value("mimeCode").is_some() {
        let name = node.value("filename").unwrap_or("without a name");
        return match base64::engine::general_purpose::STANDARD.decode(node.content().replace(char::is_whitespace, "")) {
            Ok(bytes) => context.attach_file(flow, ["Attachment", name], None, &bytes),
            Err(error) => context.attach(flow, ["Attachment", name], |_| Err(damaged(error))),
        };
    }
    flow.line();
    flow.verbatim(&" ".repeat(depth));
    flow.words(node.name());
    while let Some(only) = node.first_element_child().filter(|it| Some(*it) == node.last_element_child())
        && !has_text(node)
        && described(node).is_empty()
        && only.value("mimeCode").is_none()
    {
        node = only;
        flow.words(&format!(" / {}", node.name()));
    }
    let is_leaf = has_text(node);
    if is_leaf {
        flow.words(": ");
        for text in node.descendants().filter(Node::is_text).filter_map(|it| it.text()) {
            flow.words(text);
            flow.part_digits();
        }
    }
    if let attributes = described(node)
        && !attributes.is_empty()
    {
        flow.words(&format!(" ({attributes})"));
    }
    node.children().filter(|it| it.is_element() && !is_leaf).for_each(|child| write(child, depth + 1, flow, context));
}
