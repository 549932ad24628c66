//! The text that a browser shows of a web page.

mod depth;
mod style;
mod tree;

use base64::Engine;
use html5ever::TokenizerResult;
use html5ever::tendril::TendrilSink;

use self::style::{Display, Inherited, Sheet, Style};
use self::tree::{Builder, Element, Node};
use crate::convert::Context;
use crate::flow::Flow;
use crate::{Encoding, encoding, numerals, picture, xml};

/// A page must declare its encoding within so many bytes.
const HEAD_BYTES: usize = 16 << 10;
/// Browsers take no wider cell.
const MAX_SPAN: usize = 1000;

pub fn read(bytes: &[u8], context: &mut Context) -> Result<Flow, String> {
    read_text(&encoding::text(bytes, declared_encoding(bytes).or(context.job.encoding))?, context)
}

/// The encoding that a page's `meta` element or its XML declaration names.
pub fn declared_encoding(bytes: &[u8]) -> Option<Encoding> {
    let parser = html5ever::parse_document(Builder::default(), Default::default());
    parser.input_buffer.push_back(String::from_utf8_lossy(&bytes[..bytes.len().min(HEAD_BYTES)]).as_ref().into());
    loop {
        match parser.tokenizer.feed(&parser.input_buffer) {
            TokenizerResult::EncodingIndicator(name) if let Some(encoding) = Encoding::declared(&name) => {
                return Some(encoding);
            }
            TokenizerResult::Done => return xml::declared_encoding(bytes),
            _ => {}
        }
    }
}

pub fn read_text(html: &str, context: &mut Context) -> Result<Flow, String> {
    let page = html5ever::parse_document(Builder::default(), Default::default()).one(&*depth::checked(html)?);
    let Some(root) = page.root().children().find_map(Element::of) else { return Ok(Flow::default()) };
    let is_for_screens = |it: &Element| it.attr("media").is_none_or(|it| matches!(it.trim(), "" | "all" | "screen"));
    let styles = root.all("style").filter(is_for_screens);
    let (sheet, mut flow) = (Sheet::new(styles.flat_map(|it| it.texts())), Flow::default());
    Walk { sheet: &sheet, context }.element(root, Inherited::default(), &mut flow);
    Ok(flow)
}

struct Walk<'a, 'c> {
    sheet: &'a Sheet<'a>,
    context: &'a mut Context<'c>,
}

impl Walk<'_, '_> {
    fn element(&mut self, element: Element, inherited: Inherited, flow: &mut Flow) {
        let style = self.sheet.style(element, inherited);
        self.styled(element, &style, flow);
    }

    fn styled(&mut self, element: Element, style: &Style, flow: &mut Flow) {
        if style.display == Display::None {
            return;
        }
        let edge = |flow: &mut Flow| match style.display {
            Display::None | Display::Inline if !style.is_struck && !style.is_apart => {}
            Display::None | Display::Inline => flow.part_digits(),
            Display::Box => flow.blank(),
            _ => flow.line(),
        };
        edge(flow);
        let level = style.level.map(|level| flow.set_level(level));
        match (element.name, style.display) {
            _ if style.is_struck => {}
            ("br", _) => flow.line(),
            ("input" | "select" | "img", _) if style.inherited.is_invisible => {}
            ("input", _) => flow.words(input(element)),
            ("select", _) => flow.words(&chosen(element)),
            ("img", _) => self.picture(element, flow),
            (_, Display::Table) => self.table(element, style.inherited, flow),
            (_, Display::Row | Display::Stack) => {
                let mut cells = Vec::new();
                self.children(element, style, flow, Some(&mut cells));
                cells.retain(|cell| !cell.is_empty());
                match style.display {
                    Display::Row => flow.row(cells),
                    _ => cells.into_iter().for_each(|cell| flow.block(cell)),
                }
            }
            _ => self.children(element, style, flow, None),
        }
        level.map(|level| flow.set_level(level));
        edge(flow);
    }

    /// Writes each child to `flow`, or to one of `cells` of its own.
    fn children(&mut self, parent: Element, style: &Style, flow: &mut Flow, mut cells: Option<&mut Vec<Flow>>) {
        let number =
            |element: Element, name| element.attr(name).and_then(|it| it.trim().parse::<i32>().ok()).map(i64::from);
        let items = || parent.children().filter(|it| it.name == "li").count() as i64;
        let step = if parent.attr("reversed").is_some() { -1 } else { 1 };
        let mut next = number(parent, "start").unwrap_or_else(|| if step < 0 { items() } else { 1 });
        for child in parent.node.children() {
            let flow = match &mut cells {
                Some(cells) => cells.push_mut(Flow::default()),
                None => &mut *flow,
            };
            match (child.value(), Element::of(child)) {
                (Node::Text(_), _) if style.inherited.is_invisible => flow.part_digits(),
                (Node::Text(text), _) if style.inherited.keeps_blanks => flow.verbatim(text),
                (Node::Text(text), _) => flow.words(text),
                (_, Some(element)) => {
                    let own = self.sheet.style(element, style.inherited);
                    let is_marked =
                        element.name == "li" && own.display == Display::Block && !own.inherited.has_no_markers;
                    let Some(format) = own.numbers.or(style.numbers).filter(|_| is_marked) else {
                        self.styled(element, &own, flow);
                        continue;
                    };
                    let (value, mut item) = (number(element, "value").unwrap_or(next), Flow::default());
                    next = value + step;
                    self.styled(element, &own, &mut item);
                    flow.line();
                    flow.words(&format!("{}. ", numerals::spell(value, format)));
                    flow.append(item);
                    flow.line();
                }
                _ => {}
            }
        }
    }

    fn table(&mut self, table: Element, inherited: Inherited, flow: &mut Flow) {
        let mut parts: Vec<_> = table.children().collect();
        parts.sort_by_key(|it| ["caption", "thead", "", "tfoot"].iter().position(|name| *name == it.name).unwrap_or(2));
        for part in parts {
            let style = self.sheet.style(part, inherited);
            if !matches!(part.name, "thead" | "tbody" | "tfoot") || style.display == Display::None {
                self.styled(part, &style, flow);
                continue;
            }
            // By column, the further rows that a cell above takes.
            let mut taken = Vec::new();
            for row in part.children() {
                let style = self.sheet.style(row, style.inherited);
                if style.display != Display::None {
                    let cells = self.cells(row, style.inherited, &mut taken);
                    flow.row(if style.is_struck { Vec::new() } else { cells });
                }
            }
        }
    }

    fn cells(&mut self, row: Element, inherited: Inherited, taken: &mut Vec<usize>) -> Vec<Flow> {
        let mut cells = Vec::new();
        for cell in row.children() {
            let style = self.sheet.style(cell, inherited);
            if style.display == Display::None {
                continue;
            }
            while taken.get(cells.len()).is_some_and(|&rows| rows > 0) {
                cells.push(Flow::default());
            }
            let span = |name| cell.attr(name).and_then(|it| it.trim().parse().ok()).unwrap_or(1).clamp(1, MAX_SPAN);
            let (first, end) = (cells.len(), cells.len() + span("colspan"));
            cells.resize_with(end, Flow::default);
            self.styled(cell, &Style { level: None, ..style }, &mut cells[first]);
            taken.resize(taken.len().max(end), 0);
            taken[first..end].fill(span("rowspan"));
        }
        taken.iter_mut().for_each(|rows| *rows = rows.saturating_sub(1));
        cells
    }

    /// Only a picture that is in the page itself is read.
    fn picture(&mut self, image: Element, flow: &mut Flow) {
        let data = image.attr("src").and_then(|it| it.strip_prefix("data:image/")?.split_once(";base64,"));
        if let Some(bytes) =
            data.and_then(|(_, data)| base64::engine::general_purpose::STANDARD.decode(data.trim()).ok())
        {
            flow.block(picture::read_embedded(&bytes, self.context));
        }
    }
}

fn input(input: Element<'_>) -> &str {
    match input.attr("type").unwrap_or("").to_ascii_lowercase().as_str() {
        "checkbox" | "radio" if input.attr("checked").is_some() => "☒",
        "checkbox" | "radio" => "☐",
        "hidden" | "password" | "file" | "image" => "",
        _ => input.attr("value").unwrap_or(""),
    }
}

fn chosen(list: Element) -> String {
    let options = || list.all("option");
    let mut chosen: Vec<_> = options().filter(|it| it.attr("selected").is_some()).collect();
    chosen.extend(options().next().filter(|_| chosen.is_empty() && list.attr("multiple").is_none()));
    chosen.iter().map(|it| it.texts().collect::<String>()).collect::<Vec<_>>().join(", ")
}
