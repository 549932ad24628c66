//! An answer as a tree whose leaves know their spelling, their confidence and their place in the source.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use qwen_run_format::doubt::quoted;
use qwen_run_format::pointer::{self, child};
use qwen_run_format::{Doubt, DoubtKind, Span};
use serde_json::Value;

use crate::report::{Answer, Conflict};

#[derive(Clone, Debug)]
pub enum Tree {
    Leaf(Box<Leaf>),
    List(Vec<Item>),
    Object(Vec<(String, Tree)>),
}

#[derive(Clone, Debug)]
pub struct Leaf {
    /// As the model wrote it, so that a long number keeps its digits.
    pub json: String,
    pub found: Conflict,
    pub rivals: Vec<Conflict>,
    pub doubts: Vec<Doubt>,
}

#[derive(Clone, Debug)]
pub struct Item {
    pub tree: Tree,
    /// The characters of the latest part that has it.
    pub part: Range<usize>,
    /// The field that was split. A place in any other is the same in every part, and tells no items apart.
    pub field: Option<String>,
    /// Whether an equal item of another part was taken for it, although neither has a place in the text.
    pub may_be_several: bool,
}

/// A tree as the members of a report.
#[derive(Default)]
pub struct Written {
    pub content: String,
    pub sources: BTreeMap<String, Span>,
    pub confidence: BTreeMap<String, f32>,
    pub conflicts: BTreeMap<String, Vec<Conflict>>,
    pub doubts: Vec<Doubt>,
}

/// The answer to one part.
struct Reader<'a> {
    answer: &'a Answer,
    spellings: HashMap<String, &'a str>,
    /// The field that was split.
    field: Option<&'a str>,
    part: &'a Range<usize>,
}

impl Reader<'_> {
    fn read(&self, value: Value, at: &str) -> Tree {
        match value {
            Value::Array(items) => {
                let trees = items.into_iter().enumerate().map(|(i, item)| self.read(item, &format!("{at}/{i}")));
                Tree::List(
                    trees
                        .map(|tree| Item {
                            tree,
                            part: self.part.clone(),
                            field: self.field.map(String::from),
                            may_be_several: false,
                        })
                        .collect(),
                )
            }
            Value::Object(members) => {
                let member = |(key, value): (String, _)| (key.clone(), self.read(value, &child(at, &key)));
                Tree::Object(members.into_iter().map(member).collect())
            }
            value => {
                let json = self.spellings.get(at).map_or_else(|| value.to_string(), |&json| json.into());
                let confidence = self.answer.confidence.as_ref().and_then(|all| all.get(at).copied()).unwrap_or(0.0);
                let source = self.answer.sources.as_ref().and_then(|all| all.get(at).cloned()).map(|mut span| {
                    let shift = if span.field.as_deref() == self.field { self.part.start } else { 0 };
                    (span.start, span.end) = (span.start + shift, span.end + shift);
                    span
                });
                let doubts =
                    self.answer.doubts.iter().filter(|doubt| doubt.pointer == at && !at.is_empty()).cloned().collect();
                Tree::Leaf(
                    Leaf { json, found: Conflict { value, confidence, source }, rivals: Vec::new(), doubts }.into(),
                )
            }
        }
    }
}

impl Tree {
    /// The answer to the `part` of the source's `field`, with its spans counted in the whole.
    pub fn read(answer: &Answer, is_json: bool, field: Option<&str>, part: &Range<usize>) -> Option<Self> {
        let content = &answer.content;
        let value = if is_json { serde_json::from_str(content).ok()? } else { content.as_str().into() };
        let spanned = pointer::values(content).filter(|_| is_json).into_iter().flatten();
        let spellings = spanned.map(|value| (value.pointer, &content[value.bytes])).collect();
        Some(Reader { answer, spellings, field, part }.read(value, ""))
    }

    pub fn null() -> Self {
        let found = Conflict { value: Value::Null, confidence: 0.0, source: None };
        Self::Leaf(Leaf { json: "null".into(), found, rivals: Vec::new(), doubts: Vec::new() }.into())
    }

    /// Its values that are not null.
    pub fn leaves(&self) -> Vec<&Conflict> {
        match self {
            Self::Leaf(leaf) => Vec::from_iter(Some(&leaf.found).filter(|found| !found.value.is_null())),
            Self::List(items) => items.iter().flat_map(|item| item.tree.leaves()).collect(),
            Self::Object(members) => members.iter().flat_map(|(_, tree)| tree.leaves()).collect(),
        }
    }

    /// With nothing but the items of lists that have at least so many values.
    pub fn only_items(self, values: usize) -> Self {
        match self {
            Self::Leaf(_) => Self::null(),
            Self::List(items) => Self::List(items.into_iter().filter(|it| it.tree.leaves().len() >= values).collect()),
            Self::Object(members) => {
                let lists = members.into_iter().map(|(key, tree)| (key, tree.only_items(values)));
                Self::Object(lists.filter(|(_, tree)| !tree.leaves().is_empty()).collect())
            }
        }
    }

    /// Those of its outermost lists.
    pub fn items(&mut self) -> Vec<&mut Item> {
        match self {
            Self::Leaf(_) => Vec::new(),
            Self::List(items) => items.iter_mut().collect(),
            Self::Object(members) => members.iter_mut().flat_map(|(_, tree)| tree.items()).collect(),
        }
    }

    pub fn has_doubts(&self) -> bool {
        match self {
            Self::Leaf(leaf) => !leaf.doubts.is_empty(),
            Self::List(items) => items.iter().any(|item| item.tree.has_doubts()),
            Self::Object(members) => members.iter().any(|(_, tree)| tree.has_doubts()),
        }
    }

    /// Takes the confidence from its values, and gives the first of them `doubt`.
    pub fn distrust(&mut self, doubt: &mut Option<Doubt>) {
        if let Self::Leaf(leaf) = self {
            leaf.found.confidence = 0.0;
            leaf.doubts.extend(doubt.take());
        }
        self.children("").into_iter().for_each(|(_, tree)| tree.distrust(doubt));
    }

    /// Where its values begin in the text named `field`.
    pub fn starts(&self, field: Option<&str>) -> Vec<usize> {
        let spans = self.leaves().into_iter().filter_map(|leaf| leaf.source.as_ref());
        spans.filter(|span| span.field.as_deref() == field).map(|span| span.start).collect()
    }

    /// Equal for trees that say the same, whatever the order of their keys and the spelling of their numbers.
    pub fn identity(&self) -> String {
        match self {
            Self::Leaf(leaf)
                if leaf.found.value.is_number() && leaf.json.contains('.') && !leaf.json.contains(['e', 'E']) =>
            {
                leaf.json.trim_end_matches('0').trim_end_matches('.').into()
            }
            Self::Leaf(leaf) if leaf.found.value.is_number() => leaf.json.clone(),
            Self::Leaf(leaf) => leaf.found.value.to_string(),
            Self::List(items) => {
                format!("[{}]", items.iter().map(|it| it.tree.identity()).collect::<Vec<_>>().join(","))
            }
            Self::Object(members) => {
                let mut members: Vec<_> =
                    members.iter().map(|(key, it)| format!("{key:?}:{}", it.identity())).collect();
                members.sort();
                format!("{{{}}}", members.join(","))
            }
        }
    }

    /// The trees in it, each with its pointer if its own is `at`.
    fn children(&mut self, at: &str) -> Vec<(String, &mut Self)> {
        match self {
            Self::Leaf(_) => Vec::new(),
            Self::List(items) => items.iter_mut().zip(0..).map(|(it, i)| (format!("{at}/{i}"), &mut it.tree)).collect(),
            Self::Object(members) => members.iter_mut().map(|(key, tree)| (child(at, key), tree)).collect(),
        }
    }

    /// Keeps only the first of equal items in the lists at `pointers`, and says whether there are such lists.
    pub fn remove_repeats_at(&mut self, at: &str, pointers: &[String]) -> bool {
        for (at, tree) in self.children(at) {
            tree.remove_repeats_at(&at, pointers);
        }
        if let (Self::List(items), true) = (self, pointers.iter().any(|pointer| pointer == at)) {
            let mut seen = HashSet::new();
            items.retain(|item| seen.insert(item.tree.identity()));
        }
        !pointers.is_empty()
    }

    pub fn write(&self, is_json: bool) -> Written {
        let mut written = Written::default();
        self.write_at("", &mut written);
        if let (Self::Leaf(leaf), false) = (self, is_json) {
            written.content = leaf.found.value.as_str().unwrap_or_default().into();
        }
        written
    }

    fn write_at(&self, at: &str, out: &mut Written) {
        match self {
            Self::Leaf(leaf) => {
                out.content += &leaf.json;
                out.confidence.insert(at.into(), leaf.found.confidence);
                out.sources.extend(leaf.found.source.clone().map(|span| (at.into(), span)));
                out.conflicts.extend((!leaf.rivals.is_empty()).then(|| (at.into(), leaf.rivals.clone())));
                out.doubts.extend(leaf.doubts.iter().map(|doubt| Doubt::new(doubt.kind, at, &doubt.reason)));
                out.doubts.extend(leaf.rivals.first().map(|rival| {
                    let other = quoted(&rival.value.as_str().map_or_else(|| rival.value.to_string(), String::from));
                    let reason =
                        format!("another part of the text gives {other}; ask for a list if it may have several");
                    Doubt::new(DoubtKind::Conflict, at, reason)
                }));
            }
            Self::List(items) => {
                out.content.push('[');
                for (index, item) in items.iter().enumerate() {
                    out.content += if index > 0 { ", " } else { "" };
                    let at = format!("{at}/{index}");
                    item.tree.write_at(&at, out);
                    let reason =
                        "several parts of the text give this item, which may be one or several; ground the answer";
                    out.doubts.extend(item.may_be_several.then(|| Doubt::new(DoubtKind::Conflict, at, reason)));
                }
                out.content.push(']');
            }
            Self::Object(members) => {
                out.content.push('{');
                for (index, (key, tree)) in members.iter().enumerate() {
                    out.content += &format!("{}{}: ", if index > 0 { ", " } else { "" }, Value::from(key.as_str()));
                    tree.write_at(&child(at, key), out);
                }
                out.content.push('}');
            }
        }
    }
}
