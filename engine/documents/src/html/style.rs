//! As much of CSS as decides what is seen, and what stands apart.

use simplecss::{AttributeOperator, Declaration, DeclarationTokenizer, PseudoClass, StyleSheet};

use super::tree::Element;
use crate::flow::Level;

const PROPERTIES: [&str; 14] = [
    "display",
    "visibility",
    "opacity",
    "text-decoration",
    "text-decoration-line",
    "vertical-align",
    "white-space",
    "float",
    "position",
    "flex-direction",
    "list-style",
    "list-style-type",
    "margin-left",
    "padding-left",
];
const UNSEEN: [&str; 13] = [
    "head", "script", "style", "template", "rt", "rp", "datalist", "title", "noframes", "desc", "metadata", "defs",
    "iframe",
];
const BLOCKS: [&str; 42] = [
    "address",
    "article",
    "aside",
    "blockquote",
    "body",
    "caption",
    "center",
    "dd",
    "details",
    "dialog",
    "dir",
    "div",
    "dl",
    "dt",
    "fieldset",
    "figcaption",
    "figure",
    "footer",
    "form",
    "h1",
    "h2",
    "h3",
    "h4",
    "h5",
    "h6",
    "header",
    "hgroup",
    "hr",
    "html",
    "legend",
    "li",
    "main",
    "menu",
    "nav",
    "ol",
    "p",
    "pre",
    "search",
    "section",
    "summary",
    "ul",
    "text",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Display {
    None,
    Inline,
    /// In a line, but in a box of its own.
    Box,
    Block,
    /// Its children are cells.
    Row,
    /// Its children are each on a line.
    Stack,
    Table,
}

/// What an element passes on to its children.
#[derive(Clone, Copy, Default)]
pub struct Inherited {
    pub is_invisible: bool,
    pub keeps_blanks: bool,
    pub has_no_markers: bool,
}

pub struct Style {
    pub display: Display,
    pub is_struck: bool,
    pub level: Option<Level>,
    /// Whether a margin parts it from what is before it.
    pub is_apart: bool,
    /// The format of a list's numbers, by Word's name.
    pub numbers: Option<&'static str>,
    pub inherited: Inherited,
}

/// The rules of a page's `style` elements, but for those under `@media`.
pub struct Sheet<'a>(StyleSheet<'a>);

impl<'a> Sheet<'a> {
    pub fn new(texts: impl Iterator<Item = &'a str>) -> Self {
        let mut sheet = StyleSheet::new();
        // Pages for old browsers hide their styles in a comment.
        texts.for_each(|text| sheet.parse_more(text.trim().trim_start_matches("<!--").trim_end_matches("-->")));
        sheet.rules.retain_mut(|rule| {
            rule.declarations.retain(|it| PROPERTIES.iter().any(|name| name.eq_ignore_ascii_case(it.name)));
            !rule.declarations.is_empty()
        });
        Self(sheet)
    }

    pub fn style(&self, element: Element, inherited: Inherited) -> Style {
        let mut style = Style::of_tag(element, inherited);
        let rules = self.0.rules.iter().filter(|rule| rule.selector.matches(&Subject(element)));
        let own = DeclarationTokenizer::from(element.attr("style").unwrap_or(""));
        let mut all: Vec<Declaration> = rules.flat_map(|rule| rule.declarations.iter().copied()).chain(own).collect();
        all.sort_by_key(|it| (it.name.eq_ignore_ascii_case("flex-direction"), it.important));
        all.iter().for_each(|it| style.set(&it.name.to_ascii_lowercase(), it.value.to_ascii_lowercase().trim()));
        match element.name {
            // A script would show them.
            "html" | "body" => Style::of_tag(element, inherited),
            name if UNSEEN.contains(&name) => Style { display: Display::None, ..style },
            _ => style,
        }
    }
}

impl Style {
    fn of_tag(element: Element, mut inherited: Inherited) -> Self {
        let name = element.name;
        let display = match name {
            _ if element.attr("hidden").is_some_and(|it| it != "until-found") => Display::None,
            "dialog" if element.attr("open").is_none() => Display::None,
            "table" => Display::Table,
            "button" | "select" | "input" | "textarea" | "label" | "img" => Display::Box,
            _ if BLOCKS.contains(&name) => Display::Block,
            _ => Display::Inline,
        };
        inherited.keeps_blanks |= matches!(name, "pre" | "textarea");
        let level =
            [("sup", Level::Raised), ("sub", Level::Lowered)].into_iter().find(|it| it.0 == name).map(|it| it.1);
        let numbers = (name == "ol").then(|| match element.attr("type") {
            Some("a") => "lowerLetter",
            Some("A") => "upperLetter",
            Some("i") => "lowerRoman",
            Some("I") => "upperRoman",
            _ => "decimal",
        });
        Self { display, is_struck: matches!(name, "del" | "s" | "strike"), level, is_apart: false, numbers, inherited }
    }

    fn set(&mut self, name: &str, value: &str) {
        let is_inline = matches!(self.display, Display::Inline);
        match (name, value) {
            ("display", "none") => self.display = Display::None,
            ("display", _) if self.display == Display::Table => {}
            ("display", "inline" | "contents") => self.display = Display::Inline,
            ("display", "flex" | "table-row") => self.display = Display::Row,
            ("display", "grid") => self.display = Display::Stack,
            ("display", _) if value.starts_with("inline") || value == "table-cell" => self.display = Display::Box,
            ("display", _) => self.display = Display::Block,
            ("flex-direction", "column") if self.display == Display::Row => self.display = Display::Stack,
            ("float", "left" | "right") | ("position", "absolute" | "fixed") if is_inline => {
                self.display = Display::Block
            }
            ("visibility", _) => self.inherited.is_invisible = matches!(value, "hidden" | "collapse"),
            ("opacity", _) => self.inherited.is_invisible |= value.parse() == Ok(0.0),
            ("text-decoration" | "text-decoration-line", _) => self.is_struck = value.contains("line-through"),
            ("vertical-align", "super" | "top" | "text-top") if is_inline => self.level = Some(Level::Raised),
            ("vertical-align", "sub") => self.level = Some(Level::Lowered),
            ("white-space", _) => self.inherited.keeps_blanks = value.starts_with("pre"),
            ("margin-left" | "padding-left", _) => {
                self.is_apart |= value.starts_with(|it| matches!(it, '1'..='9' | '.' | 'a')) || value.starts_with("0.")
            }
            ("list-style" | "list-style-type", _) => {
                self.inherited.has_no_markers = value.starts_with("none");
                let formats = [
                    ("lower-alpha", "lowerLetter"),
                    ("lower-latin", "lowerLetter"),
                    ("upper-alpha", "upperLetter"),
                    ("upper-latin", "upperLetter"),
                    ("lower-roman", "lowerRoman"),
                    ("upper-roman", "upperRoman"),
                    ("katakana-iroha", "iroha"),
                    ("katakana", "aiueo"),
                    ("cjk-ideographic", "japaneseCounting"),
                    ("decimal", "decimal"),
                ];
                self.numbers = formats.into_iter().find(|it| value.contains(it.0)).map(|it| it.1).or(self.numbers);
            }
            _ => {}
        }
    }
}

struct Subject<'a>(Element<'a>);

impl simplecss::Element for Subject<'_> {
    fn parent_element(&self) -> Option<Self> {
        self.0.node.parent().and_then(Element::of).map(Self)
    }

    fn prev_sibling_element(&self) -> Option<Self> {
        self.0.node.prev_siblings().find_map(Element::of).map(Self)
    }

    fn has_local_name(&self, name: &str) -> bool {
        self.0.name.eq_ignore_ascii_case(name)
    }

    fn attribute_matches(&self, name: &str, operator: AttributeOperator<'_>) -> bool {
        self.0.attr(name).is_some_and(|value| operator.matches(value))
    }

    fn pseudo_class_matches(&self, class: PseudoClass<'_>) -> bool {
        class == PseudoClass::FirstChild && self.prev_sibling_element().is_none()
    }
}
