//! The schema as the model should see it: an outline in the manner of TypeScript, with descriptions as comments.
//!
//! The model cannot see the mask. Without this it writes 0 for a missing amount, and misses rules in descriptions.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::document::SchemaDocument;
use super::read::Node;
use super::references::Targets;
use super::{SchemaOptions, Variant, child};

/// Keywords that are shown after a type as they stand.
const LIMITS: [&str; 26] = [
    "format",
    "pattern",
    "minLength",
    "maxLength",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minItems",
    "maxItems",
    "uniqueItems",
    "contains",
    "minContains",
    "maxContains",
    "minProperties",
    "maxProperties",
    "propertyNames",
    "patternProperties",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "not",
    "if",
    "then",
    "else",
];

const OR_NULL: &str = " | null";

/// How a key that the schema does not require is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Optional {
    Skippable,
    /// With its default, or else with null. A model that is told it may skip a key, and then has to write it, invents a value more often.
    Nullable,
    Required,
}

impl Optional {
    pub fn new(options: SchemaOptions, variant: Variant) -> Self {
        match (options.require_all, variant.asks) {
            (true, _) => Self::Required,
            (false, true) => Self::Nullable,
            (false, false) => Self::Skippable,
        }
    }
}

pub(super) fn write(document: &SchemaDocument, targets: &Targets, optional: Optional) -> String {
    let mut uses = HashMap::from([("", 1)]);
    targets.values().for_each(|target| *uses.entry(target.as_str()).or_default() += 1);
    let mut outline = Outline { document, targets, optional, uses, named: Vec::new(), inlined: 0, has_null: false };
    let root = Node { value: &document.root, pointer: String::new() };

    let mut text = String::from("Answer with JSON only, of this type:\n");
    text.extend(outline.description(&root).map(|description| format!("// {description}\n")));
    text += &outline.shape(&root, 0);
    let mut written = 0;
    while let Some((name, node)) = outline.named.get(written).cloned() {
        written += 1;
        text += &match node.pointer.is_empty() {
            true => format!("\n{name} is the type of the whole answer."),
            false => format!("\n{name} = {}", outline.shape(&node, 0)),
        };
    }
    if outline.has_null {
        text += "\nWhere null is allowed, write null if the value is unknown or not given. Do not invent one.";
    }
    text
}

struct Outline<'a> {
    document: &'a SchemaDocument,
    targets: &'a Targets,
    optional: Optional,
    /// How often each definition is referred to. One that is used once is written in place.
    uses: HashMap<&'a str, usize>,
    named: Vec<(String, Node<'a>)>,
    /// How many definitions are being written in place.
    inlined: usize,
    has_null: bool,
}

impl<'a> Outline<'a> {
    const MAX_INLINED: usize = 4;

    fn target(&self, node: &Node) -> Option<Node<'a>> {
        Node::at(self.document, self.targets.get(&child(&node.pointer, "$ref"))?)
    }

    fn description(&self, node: &Node<'a>) -> Option<String> {
        let own = |node: &Node<'a>| node.value["description"].as_str();
        let text = own(node).or_else(|| own(&self.target(node)?))?;
        Some(text.split_whitespace().collect::<Vec<_>>().join(" ")).filter(|text| !text.is_empty())
    }

    /// For a schema that has no line of its own to end with a comment.
    fn described(&mut self, node: &Node<'a>, depth: usize) -> String {
        let shape = self.shape(node, depth);
        self.description(node).map_or(shape.clone(), |description| format!("{shape} /* {description} */"))
    }

    fn shape(&mut self, node: &Node<'a>, depth: usize) -> String {
        let Some(schema) = node.value.as_object() else {
            return if *node.value == false { "never" } else { "any" }.into();
        };
        let mut parts = Vec::from_iter(self.target(node).map(|target| self.reference(target, depth)));
        parts.extend(self.own_shape(node, schema, depth));
        for (keyword, joint) in [("allOf", " & "), ("anyOf", " | "), ("oneOf", " | ")] {
            let branches = node.get(keyword).and_then(|list| list.items().ok()).unwrap_or_default();
            let shapes: Vec<String> = branches.iter().map(|branch| self.described(branch, depth)).collect();
            let (open, close) = if parts.is_empty() { ("", "") } else { ("(", ")") };
            parts.extend((!shapes.is_empty()).then(|| format!("{open}{}{close}", shapes.join(joint))));
        }
        let shape = if parts.is_empty() { "any".into() } else { parts.join(" & ") };
        let is_limit =
            |keyword: &str| LIMITS.contains(&keyword) || (keyword == "required" && !schema.contains_key("properties"));
        let limits = schema.iter().filter(|(keyword, _)| is_limit(keyword));
        let limits: Vec<String> = limits.map(|(keyword, value)| format!("{keyword} {value}")).collect();
        if limits.is_empty() { shape } else { format!("{shape} ({})", limits.join(", ")) }
    }

    fn reference(&mut self, target: Node<'a>, depth: usize) -> String {
        if self.uses.get(target.pointer.as_str()) == Some(&1) && self.inlined < Self::MAX_INLINED {
            self.inlined += 1;
            let shape = self.shape(&target, depth);
            self.inlined -= 1;
            return shape;
        }
        if let Some((name, _)) = self.named.iter().find(|(_, node)| node.pointer == target.pointer) {
            return name.clone();
        }
        let mut name = target.pointer.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("Answer").to_owned();
        if self.named.iter().any(|(other, _)| *other == name) {
            name += &self.named.len().to_string();
        }
        self.named.push((name.clone(), target));
        name
    }

    fn own_shape(&mut self, node: &Node<'a>, schema: &'a Map<String, Value>, depth: usize) -> Option<String> {
        let listed = |value: &'a Value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let constants = schema.get("const").map(std::slice::from_ref).or_else(|| schema.get("enum").map(listed));
        let options: Vec<String> = match (constants, schema.get("type")) {
            (Some(constants), _) => constants.iter().map(Value::to_string).collect(),
            (_, Some(types)) => {
                listed(types).iter().filter_map(Value::as_str).map(|it| self.typed(node, it, depth)).collect()
            }
            _ if schema.contains_key("properties") => vec![self.object(node, depth)],
            _ if schema.contains_key("items") || schema.contains_key("prefixItems") => vec![self.array(node, depth)],
            _ => return None,
        };
        self.has_null |= options.iter().any(|option| option == "null");
        Some(options.join(" | "))
    }

    fn typed(&mut self, node: &Node<'a>, name: &str, depth: usize) -> String {
        match name {
            "object" => self.object(node, depth),
            "array" => self.array(node, depth),
            _ => name.into(),
        }
    }

    fn array(&mut self, node: &Node<'a>, depth: usize) -> String {
        let mut items = Vec::new();
        for value in ["prefixItems", "items", "additionalItems"].into_iter().filter_map(|keyword| node.get(keyword)) {
            match value.items() {
                Ok(tuple) => items.extend(tuple.iter().map(|item| self.described(item, depth))),
                Err(_) if *value.value == false => {}
                Err(_) => items.push(format!("{}, ...", self.described(&value, depth))),
            }
        }
        if items.is_empty() { "array".into() } else { format!("[{}]", items.join(", ")) }
    }

    fn object(&mut self, node: &Node<'a>, depth: usize) -> String {
        let required = node.value["required"].as_array().map_or(&[][..], Vec::as_slice);
        let mut fields = Vec::new();
        for (name, field) in node.get("properties").and_then(|it| it.members().ok()).unwrap_or_default() {
            let kind =
                if required.iter().any(|required| required == name) { Optional::Required } else { self.optional };
            let key = format!("{}{}", Value::from(name), if kind == Optional::Skippable { "?" } else { "" });
            let absence = match &field.value["default"] {
                _ if kind != Optional::Nullable || names_null(field.value) => String::new(),
                Value::Null => OR_NULL.into(),
                default => format!(" (default {default})"),
            };
            fields.push((key, absence, field));
        }
        let others = node.get("additionalProperties").filter(|it| it.value.is_object());
        fields.extend(others.map(|it| ("[key]".into(), String::new(), it)));
        if fields.is_empty() {
            return "object".into();
        }
        let indent = "  ".repeat(depth);
        let line = |(key, absence, field): (String, String, Node<'a>)| {
            let comment = self.description(&field).map(|description| format!(" // {description}")).unwrap_or_default();
            self.has_null |= absence == OR_NULL;
            format!("{indent}  {key}: {}{absence},{comment}\n", self.shape(&field, depth + 1))
        };
        format!("{{\n{}{indent}}}", fields.into_iter().map(line).collect::<String>())
    }
}

/// Whether the outline of `schema` has null among its alternatives.
fn names_null(schema: &Value) -> bool {
    let items = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
    schema["type"] == "null"
        || items("type").any(|name| name == "null")
        || items("enum").any(Value::is_null)
        || items("anyOf").chain(items("oneOf")).any(names_null)
}
