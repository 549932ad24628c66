//! The properties that Word's runs and paragraphs have from their styles, and the numbers of its lists.

use std::collections::{HashMap, HashSet};

use roxmltree::{Document, Node};

use crate::numerals;
use crate::xml::NodeExt;

const LEVELS: usize = 9;
/// The longest chain of styles that is followed.
const MAX_BASES: usize = 32;

/// The `val` of a child.
pub fn setting<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.child(name)?.value("val")
}

/// Whether an element such as `vanish` turns its property on.
pub fn is_on(switch: Node) -> bool {
    !matches!(switch.value("val"), Some("0" | "false" | "off"))
}

fn by_id<'a>(part: &'a Document, name: &str, id: &str) -> HashMap<&'a str, Node<'a, 'a>> {
    part.root_element().children().filter(|it| it.name() == name).filter_map(|it| Some((it.value(id)?, it))).collect()
}

pub struct Styles<'a> {
    styles: HashMap<&'a str, Node<'a, 'a>>,
    lists: HashMap<&'a str, Node<'a, 'a>>,
    definitions: HashMap<&'a str, Node<'a, 'a>>,
    /// By definition, the last number of each level.
    counters: HashMap<&'a str, [Option<i64>; LEVELS]>,
    /// The lists and levels that have had an item.
    begun: HashSet<(String, usize)>,
}

impl<'a> Styles<'a> {
    pub fn new(styles: &'a Document, numbering: &'a Document) -> Self {
        let (lists, definitions) = (by_id(numbering, "num", "numId"), by_id(numbering, "abstractNum", "abstractNumId"));
        Self {
            styles: by_id(styles, "style", "styleId"),
            lists,
            definitions,
            counters: HashMap::new(),
            begun: HashSet::new(),
        }
    }

    /// The `rPr` or the `pPr` of a style, and then those of the styles that it is based on.
    pub fn chain(&self, id: Option<&str>, group: &'static str) -> impl Iterator<Item = Node<'a, 'a>> {
        let base = |style: &Node<'a, 'a>| self.styles.get(setting(*style, "basedOn")?).copied();
        let styles = std::iter::successors(id.and_then(|id| self.styles.get(id).copied()), base);
        styles.take(MAX_BASES).filter_map(move |style| style.child(group))
    }

    /// Counts a paragraph with these properties, and gives its number or its bullet, if it is in a list.
    pub fn label(&mut self, properties: Node) -> Option<String> {
        let style = setting(properties, "pStyle");
        let find = |name| {
            let own = properties.child("numPr").and_then(|it| setting(it, name));
            own.or_else(|| self.chain(style, "pPr").find_map(|it| setting(it.child("numPr")?, name))).map(String::from)
        };
        let (id, depth) = (find("numId")?, find("ilvl").and_then(|it| it.parse::<usize>().ok()));
        let list = *self.lists.get(id.as_str())?;
        let mut key = setting(list, "abstractNumId")?;
        // A definition may only name a style, whose list has the real one.
        if let Some(linked) = self.definitions.get(key).and_then(|it| setting(*it, "numStyleLink")) {
            let other = self.chain(Some(linked), "pPr").find_map(|it| setting(it.child("numPr")?, "numId"))?;
            key = setting(*self.lists.get(other)?, "abstractNumId")?;
        }
        let definition = *self.definitions.get(key)?;
        let at = |node: Node<'a, 'a>, depth: usize| {
            node.children().find(|it| it.value("ilvl").and_then(|it| it.parse().ok()) == Some(depth))
        };
        let level = |depth| at(list, depth).and_then(|it| it.child("lvl")).or_else(|| at(definition, depth));
        let number =
            |node: Option<Node>, name| node.and_then(|it| setting(it, name)?.parse::<i32>().ok()).map(i64::from);
        let start = |depth| number(level(depth), "start").unwrap_or(1);
        let of_style =
            || (0..LEVELS).find(|&it| style.is_some() && level(it).and_then(|it| setting(it, "pStyle")) == style);
        let depth = depth.or_else(of_style).unwrap_or(0).min(LEVELS - 1);

        let counters = self.counters.entry(key).or_default();
        let restart = number(at(list, depth), "startOverride").filter(|_| self.begun.insert((id, depth)));
        counters[depth] = restart.or(counters[depth].map(|it| it + 1)).or(Some(start(depth)));
        counters[depth + 1..].fill(None);
        let (own, format) =
            (level(depth)?, |depth| level(depth).and_then(|it| setting(it, "numFmt")).unwrap_or("decimal"));
        let pattern = setting(own, "lvlText").filter(|it| !it.trim().is_empty())?;
        if format(depth) == "bullet" {
            return Some(if matches!(pattern, "☐" | "☒" | "☑" | "□" | "■") { pattern } else { "•" }.into());
        }
        let spelled = |(depth, counter): (usize, &mut Option<i64>)| match format(depth) {
            "none" => String::new(),
            format => numerals::spell(
                counter.unwrap_or(start(depth)),
                if own.child("isLgl").is_some() { "decimal" } else { format },
            ),
        };
        let numbers = counters.iter_mut().enumerate().map(spelled).zip(1..);
        Some(numbers.fold(pattern.to_owned(), |label, (number, place)| label.replace(&format!("%{place}"), &number)))
    }
}
