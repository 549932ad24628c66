//! The text that Word shows of a `.docx` file with its changes accepted: headers, body, notes and footers.

mod inline;
mod styles;

use std::collections::HashSet;

use roxmltree::Node;

use self::styles::{Styles, is_on, setting};
use crate::convert::Context;
use crate::flow::{Flow, Level};
use crate::package::{Package, Relations};
use crate::xml::{self, NodeExt};
use crate::{FileKind, picture, symbols};

/// Word has no wider table.
const MAX_COLUMNS: usize = 64;

/// `name` is that of the main part.
pub fn read(package: &mut Package, name: &str, context: &mut Context) -> Result<Flow, String> {
    let (main, relations) = (package.text(name, context)?, package.relations(name, context)?);
    let mut optional = |kind| match relations.of_kind(kind).filter(|it| package.has(it)) {
        Some(name) => package.text(name, context),
        None => Ok("<none/>".into()),
    };
    let (styles, numbering) = (optional("styles")?, optional("numbering")?);
    let (main, styles, numbering) = (xml::parse(&main)?, xml::parse(&styles)?, xml::parse(&numbering)?);
    let margins = |kind: &'static str| {
        let references = main.descendants().filter(move |it| it.name() == kind);
        references.filter_map(|it| relations.by_id(it.value("id")?)).map(String::from).collect::<Vec<_>>()
    };
    let (headers, footers) = (margins("headerReference"), margins("footerReference"));
    let notes =
        ["footnotes", "endnotes"].into_iter().filter_map(|kind| relations.of_kind(kind).map(String::from)).collect();

    let (fields, aside, notes_shown, parts_read) = Default::default();
    let mut walk = Walk {
        package,
        context,
        styles: Styles::new(&styles, &numbering),
        relations,
        fields,
        aside,
        notes_shown,
        parts_read,
    };
    let mut flow = Flow::default();
    walk.parts(headers, &mut flow)?;
    walk.children(main.root_element(), None, &mut flow)?;
    walk.parts([notes, footers].concat(), &mut flow)?;
    Ok(flow)
}

/// A field that has begun and not ended.
#[derive(Default)]
struct Field {
    code: String,
    /// Whether its result has begun, which is all that is shown.
    has_result: bool,
    /// Whether it has shown its own state, in place of any result.
    is_shown: bool,
}

struct Walk<'a, 'p, 'c> {
    package: &'a mut Package<'p>,
    context: &'a mut Context<'c>,
    styles: Styles<'a>,
    /// Of the part that is being read.
    relations: Relations,
    fields: Vec<Field>,
    /// The text boxes and pictures that follow the present paragraph.
    aside: Flow,
    /// The kind and the id of each note that the text refers to, in order.
    notes_shown: Vec<(String, String)>,
    parts_read: HashSet<String>,
}

impl Walk<'_, '_, '_> {
    fn parts(&mut self, names: Vec<String>, flow: &mut Flow) -> Result<(), String> {
        for name in names {
            if self.package.has(&name) && self.parts_read.insert(name.clone()) {
                let (text, own) =
                    (self.package.text(&name, self.context)?, self.package.relations(&name, self.context)?);
                let outer = std::mem::replace(&mut self.relations, own);
                self.children(xml::parse(&text)?.root_element(), None, flow)?;
                self.relations = outer;
            }
        }
        Ok(())
    }

    /// `style` is that of the paragraph around them.
    fn children(&mut self, parent: Node, style: Option<&str>, flow: &mut Flow) -> Result<(), String> {
        parent.children().filter(Node::is_element).try_for_each(|node| self.element(node, style, flow))
    }

    fn element(&mut self, node: Node, style: Option<&str>, flow: &mut Flow) -> Result<(), String> {
        let is_in_code = self.fields.iter().any(|field| !field.has_result || field.is_shown);
        match node.name() {
            "del" | "moveFrom" | "rt" | "pPr" | "rPr" | "sdtPr" | "sectPr" | "tcPr" | "Fallback" | "background" => {}
            "p" => self.paragraph(node, flow)?,
            "r" => self.run(node, style, flow)?,
            "tbl" => self.table(node, flow)?,
            "fldChar" => self.field(node, flow),
            "instrText" => self.fields.iter_mut().rev().take(1).for_each(|field| field.code += &node.content()),
            "t" | "tab" | "ptab" | "br" | "cr" | "sym" | "noBreakHyphen" if is_in_code => {}
            "t" => flow.verbatim(&self.letters(node, style)),
            "tab" | "ptab" => flow.tab(),
            "br" | "cr" => flow.line(),
            "noBreakHyphen" => flow.verbatim("-"),
            "sym" => {
                let code = node.value("char").and_then(|it| u32::from_str_radix(it, 16).ok()).unwrap_or(0);
                let symbol = symbols::character(node.value("font").unwrap_or(""), code);
                flow.verbatim(&String::from_iter(symbol.or(char::from_u32(if code >> 8 == 0xf0 {
                    code & 0xff
                } else {
                    code
                }))));
            }
            "oMath" => flow.words(&inline::equation(node)),
            kind @ ("footnoteReference" | "endnoteReference") => {
                self.notes_shown.push((kind.replace("Reference", ""), node.value("id").unwrap_or("").into()));
                flow.verbatim(&format!("[{}]", self.notes_shown.len()));
            }
            kind @ ("footnote" | "endnote") => {
                if let Some(at) =
                    self.notes_shown.iter().position(|(own, id)| own == kind && node.value("id") == Some(id))
                {
                    let mut note = Flow::default();
                    self.children(node, None, &mut note)?;
                    flow.words(&format!("[{}] ", at + 1));
                    flow.append(note);
                    flow.line();
                }
            }
            "txbxContent" => {
                let (mut inner, outer) =
                    (Flow::default(), (std::mem::take(&mut self.aside), std::mem::take(&mut self.fields)));
                self.children(node, None, &mut inner)?;
                (self.aside, self.fields) = outer;
                self.aside.block(inner);
            }
            "textpath" => self.aside.block(Flow::of_lines(node.value("string").unwrap_or(""))),
            "altChunk" | "blip" | "imagedata" | "OLEObject" | "chart" | "relIds" => self.related(node, flow)?,
            _ => self.children(node, style, flow)?,
        }
        Ok(())
    }

    fn paragraph(&mut self, paragraph: Node, flow: &mut Flow) -> Result<(), String> {
        let properties = paragraph.child("pPr");
        let mark = properties.and_then(|it| it.child("rPr"));
        let is_deleted = mark.is_some_and(|it| {
            it.child("del").or(it.child("moveFrom")).is_some() || it.child("vanish").is_some_and(is_on)
        });
        if let Some(label) = properties.filter(|_| !is_deleted).and_then(|it| self.styles.label(it)) {
            flow.words(&format!("{label} "));
        }
        self.children(paragraph, properties.and_then(|it| setting(it, "pStyle")), flow)?;
        // A paragraph whose end is gone runs on into the next.
        if is_deleted {
            flow.blank()
        } else {
            flow.line()
        }
        flow.block(std::mem::take(&mut self.aside));
        Ok(())
    }

    /// The value of a run's property: its own, or else its style's or its paragraph's.
    fn property<T>(&self, run: Node, style: Option<&str>, find: impl Fn(Node) -> Option<T>) -> Option<T> {
        let own = run.child("rPr");
        let mut inherited =
            self.styles.chain(own.and_then(|it| setting(it, "rStyle")), "rPr").chain(self.styles.chain(style, "rPr"));
        own.and_then(&find).or_else(|| inherited.find_map(&find))
    }

    fn run(&mut self, run: Node, style: Option<&str>, flow: &mut Flow) -> Result<(), String> {
        let has = |name| self.property(run, style, |it| it.child(name).map(is_on)) == Some(true);
        if ["vanish", "strike", "dstrike"].into_iter().any(has) {
            flow.part_digits();
            run.children().filter(|it| it.name() == "fldChar").for_each(|it| self.field(it, &mut Flow::default()));
            return Ok(());
        }
        let level = |it: Node| match (
            setting(it, "vertAlign"),
            setting(it, "position").and_then(|it| it.parse::<i32>().ok()),
        ) {
            (Some("superscript"), _) | (_, Some(4..)) => Some(Level::Raised),
            (Some("subscript"), _) => Some(Level::Lowered),
            (level, _) => level.map(|_| Level::Base),
        };
        flow.set_level(self.property(run, style, level).unwrap_or_default());
        self.children(run, style, flow)
    }

    /// The text of a run, whose font may be one of symbols.
    fn letters(&self, text: Node, style: Option<&str>) -> String {
        let font = text
            .parent()
            .and_then(|run| self.property(run, style, |it| it.child("rFonts")?.value("ascii").map(String::from)));
        let symbol = |letter: char| symbols::character(font.as_deref()?, letter.into());
        text.content().chars().map(|it| if it == '\n' { ' ' } else { symbol(it).unwrap_or(it) }).collect()
    }

    fn field(&mut self, mark: Node, flow: &mut Flow) {
        match mark.value("fldCharType") {
            Some("begin") => {
                let state = mark.child("ffData").and_then(inline::form_field);
                flow.verbatim(state.as_deref().unwrap_or(""));
                self.fields.push(Field { is_shown: state.is_some(), ..Field::default() });
            }
            Some("separate") => self.fields.iter_mut().rev().take(1).for_each(|field| field.has_result = true),
            _ => {
                let field = self
                    .fields
                    .pop()
                    .filter(|it| !it.has_result || it.code.trim_start().starts_with("EQ"))
                    .unwrap_or_default();
                flow.verbatim(inline::field_text(&field.code).unwrap_or(""));
            }
        }
    }

    fn table(&mut self, table: Node, flow: &mut Flow) -> Result<(), String> {
        let count = |node: Node, group, name| node.child(group).and_then(|it| setting(it, name)?.parse::<usize>().ok());
        for row in
            members(table, "tr").into_iter().filter(|it| it.child("trPr").and_then(|it| it.child("del")).is_none())
        {
            let mut cells = Vec::new();
            cells.resize_with(count(row, "trPr", "gridBefore").unwrap_or(0).min(MAX_COLUMNS), Flow::default);
            for cell in members(row, "tc") {
                let end = cells.len() + count(cell, "tcPr", "gridSpan").unwrap_or(1).clamp(1, MAX_COLUMNS);
                self.children(cell, None, cells.push_mut(Flow::default()))?;
                cells.resize_with(end, Flow::default);
            }
            flow.row(cells);
        }
        Ok(())
    }

    /// Reads the part that `node` refers to.
    fn related(&mut self, node: Node, flow: &mut Flow) -> Result<(), String> {
        let id = node.attributes().find(|it| {
            it.namespace().is_some_and(|it| it.ends_with("relationships")) && matches!(it.name(), "id" | "embed" | "dm")
        });
        let Some(name) = id.and_then(|it| self.relations.by_id(it.value())).map(String::from) else { return Ok(()) };
        // The picture of an object is only its preview.
        let is_preview = node.name() == "imagedata" && node.ancestors().any(|it| it.child("OLEObject").is_some());
        if is_preview || !self.package.has(&name) && node.name() != "altChunk" || !self.parts_read.insert(name.clone())
        {
            return Ok(());
        }
        let (bytes, file) = (self.package.bytes(&name, self.context)?, name.rsplit('/').next().unwrap_or(""));
        match node.name() {
            "altChunk" => flow.block(self.context.read(FileKind::of(name.as_ref()).unwrap_or(FileKind::Html), &bytes)?),
            "OLEObject" => self.context.attach_file(&mut self.aside, ["Object", file], None, &bytes),
            "chart" | "relIds" => self.aside.block(drawing(&xml::parse(&String::from_utf8_lossy(&bytes))?)),
            _ => self.aside.block(picture::read_embedded(&bytes, self.context)),
        }
        Ok(())
    }
}

/// The rows of a table or the cells of a row, also inside content controls.
fn members<'a, 'i>(parent: Node<'a, 'i>, name: &str) -> Vec<Node<'a, 'i>> {
    let within = |it: Node<'a, 'i>| match it.name() {
        "sdt" | "sdtContent" | "customXml" | "ins" | "moveTo" => members(it, name),
        own => Vec::from_iter((own == name).then_some(it)),
    };
    parent.children().flat_map(within).collect()
}

/// The paragraphs of a diagram, or the titles of a chart and a row for each list of its values.
fn drawing(part: &roxmltree::Document) -> Flow {
    let mut flow = Flow::default();
    for node in part.descendants() {
        let texts = |name: &'static str| node.descendants().filter(move |it| it.name() == name).map(|it| it.content());
        match node.name() {
            "p" => flow.block(Flow::of_lines(&texts("t").collect::<String>())),
            "strCache" | "numCache" => flow.row(texts("v").map(|it| Flow::of_lines(&it)).collect()),
            _ => {}
        }
    }
    flow
}
