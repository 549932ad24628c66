//! Reads a schema into a formula: references, and the keywords that combine schemas.
//! `keywords` has those about one kind of value, and `unevaluated` the two that depend on all the others.

use std::collections::HashMap;

use jsonschema::Draft;
use serde_json::{Map, Value};

use super::document::SchemaDocument;
use super::references::{self, Targets};
use super::term::{Enforcement, FALSE, Kind, TRUE, Term, TermArena, TermId};
use super::warnings::Warnings;
use super::{Unenforced, child, grounding, slot};
use crate::constraint::FormatError;

/// The longest chain of references and combinations that apply to one and the same value.
const MAX_CHAIN: usize = 200;

/// A part of the document.
#[derive(Clone)]
pub(super) struct Node<'a> {
    pub value: &'a Value,
    pub pointer: String,
}

impl<'a> Node<'a> {
    pub fn at(document: &'a SchemaDocument, pointer: &str) -> Option<Self> {
        Some(Self { value: document.root.pointer(pointer)?, pointer: pointer.into() })
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        Some(Self { value: self.value.get(key)?, pointer: child(&self.pointer, key) })
    }

    pub fn malformed(&self, expected: &str) -> FormatError {
        FormatError::schema(&self.pointer, format!("{} is not {expected}", self.value))
    }

    pub fn items(&self) -> Result<Vec<Self>, FormatError> {
        let items = self.value.as_array().ok_or_else(|| self.malformed("a list"))?;
        Ok(items
            .iter()
            .enumerate()
            .map(|(at, value)| Self { value, pointer: format!("{}/{at}", self.pointer) })
            .collect())
    }

    pub fn members(&self) -> Result<Vec<(&'a str, Self)>, FormatError> {
        let members = self.value.as_object().ok_or_else(|| self.malformed("an object"))?;
        Ok(members.iter().map(|(key, value)| (&**key, Self { value, pointer: child(&self.pointer, key) })).collect())
    }

    /// For a node that is the value of a keyword.
    pub fn keyword(&self) -> Unenforced {
        let keyword = self.pointer.rsplit('/').next().unwrap_or_default();
        Unenforced { pointer: self.pointer.clone(), keyword: keyword.into() }
    }
}

pub(super) struct Reader<'a> {
    pub document: &'a SchemaDocument,
    pub targets: &'a Targets,
    pub terms: TermArena,
    pub warnings: Warnings,
    /// The term of each schema read, by pointer.
    pub read: HashMap<String, TermId>,
    pub patterns: HashMap<String, Option<TermId>>,
    /// Whether the formula is to say which values are grounded.
    marks_grounding: bool,
    /// Whether undeclared keys need no invitation, so that the formula need not say which have one.
    extra_keys: bool,
    /// Whether `x-grounded` was true anywhere.
    pub grounds: bool,
    /// The pointer of each definition.
    definitions: Vec<&'a str>,
    slots: HashMap<&'a str, usize>,
}

impl<'a> Reader<'a> {
    pub fn new(
        document: &'a SchemaDocument,
        targets: &'a Targets,
        enforcement: Enforcement,
        marks_grounding: bool,
        extra_keys: bool,
    ) -> Self {
        let (warnings, read, patterns, definitions, slots) = Default::default();
        let terms = TermArena::new(enforcement);
        Self {
            document,
            targets,
            terms,
            warnings,
            read,
            patterns,
            marks_grounding,
            extra_keys,
            grounds: false,
            definitions,
            slots,
        }
    }

    /// Reads the root and every schema that it refers to.
    pub fn read_all(&mut self) -> Result<TermId, FormatError> {
        self.definition("");
        while let Some(pointer) = self.definitions.get(self.terms.definitions.len()) {
            let node =
                Node::at(self.document, pointer).ok_or_else(|| FormatError::schema(*pointer, "it is missing"))?;
            let term = self.schema(&node)?;
            self.terms.definitions.push(term);
        }
        let mut lengths = HashMap::new();
        for (&term, pointer) in self.terms.definitions.iter().zip(&self.definitions) {
            chain_length(&self.terms, term, MAX_CHAIN, &mut lengths).ok_or_else(|| {
                let reason =
                    format!("its references go in a circle, or over {MAX_CHAIN} deep, without entering a value");
                FormatError::schema(*pointer, reason)
            })?;
        }
        Ok(self.terms.definitions[0])
    }

    fn definition(&mut self, pointer: &'a str) -> TermId {
        let slot = *self.slots.entry(pointer).or_insert_with(|| {
            self.definitions.push(pointer);
            self.definitions.len() - 1
        });
        self.terms.make(Term::Ref(slot))
    }

    /// Whether the document's draft gives `keyword` an effect in this schema. Up to draft 7, `$ref` hides its siblings.
    pub fn is_active(&self, schema: &Map<String, Value>, keyword: &str) -> bool {
        let draft = self.document.draft;
        draft.is_known_keyword(keyword) && (draft > Draft::Draft7 || keyword == "$ref" || !schema.contains_key("$ref"))
    }

    /// The value of `keyword` in `schema`, if it has an effect.
    pub fn active(&self, schema: &Node<'a>, keyword: &str) -> Option<Node<'a>> {
        schema.get(keyword).filter(|_| schema.value.as_object().is_some_and(|schema| self.is_active(schema, keyword)))
    }

    pub fn schema(&mut self, node: &Node<'a>) -> Result<TermId, FormatError> {
        let schema = match node.value {
            Value::Bool(allowed) => return Ok(if *allowed { TRUE } else { FALSE }),
            Value::Object(schema) => schema,
            _ => return Err(node.malformed("a schema")),
        };
        if let Some(&known) = self.read.get(&node.pointer) {
            return Ok(known);
        }
        let (active, idle): (Vec<_>, Vec<_>) = node.members()?.into_iter().partition(|it| self.is_active(schema, it.0));
        idle.iter().for_each(|(keyword, value)| self.warnings.idle_keyword(keyword, value, self.document.draft));

        // The type goes first, to rule out other kinds at once. Conditions go last, so their keys follow the declared ones.
        let rank = |keyword| match keyword {
            "type" => 0,
            "not" | "if" | "dependencies" | "dependentSchemas" => 2,
            _ => 1,
        };
        let mut keywords = active;
        keywords.sort_by_key(|&(keyword, _)| rank(keyword));
        let parts = keywords.iter().map(|(keyword, value)| self.keyword(node, keyword, value));
        let mut parts = parts.collect::<Result<Vec<TermId>, _>>()?;
        parts.extend([self.invitation(node)?, self.default(node)]);
        let switch =
            |keyword| node.get(keyword).map(|it| it.value.as_bool().ok_or_else(|| it.malformed("true or false")));
        let grounded = switch(slot::REVIEW).transpose().and(switch(grounding::KEYWORD).transpose())?;
        self.grounds |= grounded == Some(true);
        let mark = grounded.map(|grounded| self.mark(Some(grounded)));
        let term = self.terms.and(mark.into_iter().chain(parts));
        self.read.insert(node.pointer.clone(), term);
        Ok(term)
    }

    /// Says which undeclared keys `schema` welcomes.
    fn invitation(&mut self, schema: &Node<'a>) -> Result<TermId, FormatError> {
        let speaks = |keyword| self.active(schema, keyword).is_some_and(|it| *it.value != false);
        let keys = match ["additionalProperties", "unevaluatedProperties", "propertyNames"].into_iter().any(speaks) {
            _ if self.extra_keys => return Ok(TRUE),
            true => TRUE,
            false if speaks("patternProperties") => self.covered_keys(schema)?,
            false => return Ok(TRUE),
        };
        Ok(self.terms.make(Term::Invites(keys)))
    }

    /// Always true, but lists the default of `schema`, since a listed value need not be in the source.
    fn default(&mut self, schema: &Node<'a>) -> TermId {
        let default =
            schema.value.get("default").filter(|it| self.marks_grounding && (it.is_string() || it.is_number()));
        let Some(default) = default else { return TRUE };
        let (mark, listed) = (self.mark(None), self.terms.equal_to(default));
        self.terms.or([mark, listed])
    }

    fn mark(&mut self, grounded: Option<bool>) -> TermId {
        if self.marks_grounding { self.terms.make(Term::Grounded(grounded)) } else { TRUE }
    }

    pub fn schemas(&mut self, list: &Node<'a>) -> Result<Vec<TermId>, FormatError> {
        list.items()?.iter().map(|node| self.schema(node)).collect()
    }

    pub fn unknown(&mut self, kind: Option<Kind>, value: &Node) -> TermId {
        self.terms.make(Term::Unknown(kind, value.keyword()))
    }

    fn keyword(&mut self, schema: &Node<'a>, keyword: &str, value: &Node<'a>) -> Result<TermId, FormatError> {
        let may_negate = self.terms.enforcement == Enforcement::Everything;
        Ok(match keyword {
            "$ref" | "$dynamicRef" | "$recursiveRef" => match self.target(keyword, value)? {
                Some(target) => self.definition(target),
                None => self.unknown(None, value),
            },
            "allOf" | "anyOf" | "oneOf" => {
                let mark = if keyword == "allOf" { TRUE } else { self.mark(None) };
                let branches = self.schemas(value)?;
                let branches: Vec<TermId> = branches.into_iter().map(|branch| self.terms.and([branch, mark])).collect();
                match keyword {
                    "allOf" => self.terms.and(branches),
                    "anyOf" => self.terms.or(branches),
                    _ => self.terms.make(Term::OneOf(branches, value.keyword())),
                }
            }
            "not" | "if" if !may_negate => self.unknown(None, value),
            "dependencies" | "dependentRequired" | "dependentSchemas" | "unevaluatedProperties" if !may_negate => {
                self.unknown(Some(Kind::Object), value)
            }
            "contains" | "unevaluatedItems" if !may_negate => self.unknown(Some(Kind::Array), value),
            "not" => {
                let inner = self.schema(value)?;
                self.terms.not(inner)
            }
            "if" => self.conditional(schema, value)?,
            "dependencies" | "dependentRequired" | "dependentSchemas" => self.dependencies(value)?,
            "unevaluatedProperties" => self.unevaluated(schema, value, Kind::Object)?,
            "unevaluatedItems" => self.unevaluated(schema, value, Kind::Array)?,
            _ => self.value_keyword(schema, keyword, value)?,
        })
    }

    /// `None` for a dynamic reference that has several anchors to choose from.
    pub fn target(&self, keyword: &str, reference: &Node) -> Result<Option<&'a str>, FormatError> {
        let target = self.targets.get(&reference.pointer);
        let target = target.ok_or_else(|| references::broken(&reference.pointer, reference.value))?;
        let anchor = keyword.replace("Ref", "Anchor");
        let mut rivals = 0;
        if keyword != "$ref"
            && let Some(name) = self.document.root.pointer(target).and_then(|schema| schema.get(&anchor))
        {
            self.document.for_each_schema(&mut |_, schema| rivals += usize::from(schema.get(&anchor) == Some(name)));
        }
        Ok((rivals <= 1).then_some(target))
    }

    fn conditional(&mut self, schema: &Node<'a>, condition: &Node<'a>) -> Result<TermId, FormatError> {
        let met = self.schema(condition)?;
        let mut branch = |keyword| schema.get(keyword).map_or(Ok(TRUE), |node| self.schema(&node));
        let (then, otherwise) = (branch("then")?, branch("else")?);
        if (then, otherwise) == (TRUE, TRUE) {
            return Ok(TRUE);
        }
        let unmet = self.terms.not(met);
        let cases = [self.terms.and([met, then]), self.terms.and([unmet, otherwise])];
        Ok(self.terms.or(cases))
    }

    fn dependencies(&mut self, value: &Node<'a>) -> Result<TermId, FormatError> {
        let mut parts = Vec::new();
        for (name, needs) in value.members()? {
            let needs = if needs.value.is_array() { self.required(&needs)? } else { self.schema(&needs)? };
            let present = self.terms.make(Term::Has(name.into()));
            let cases = [self.terms.make(Term::Member(name.into(), FALSE)), self.terms.and([present, needs])];
            parts.push(self.terms.or(cases));
        }
        Ok(self.terms.and(parts))
    }
}

/// How deep the formula goes before it speaks of a value. `None` if deeper than `room`, as a circle always is.
fn chain_length(terms: &TermArena, id: TermId, room: usize, known: &mut HashMap<TermId, usize>) -> Option<usize> {
    if let Some(&length) = known.get(&id) {
        return (length <= room).then_some(length);
    }
    let parts = match &*terms.get(id) {
        Term::And(parts) | Term::Or(parts) | Term::OneOf(parts, _) => parts.clone(),
        Term::Not(inner) => vec![*inner],
        Term::Ref(slot) => vec![terms.definitions[*slot]],
        _ => Vec::new(),
    };
    let mut lengths = parts.into_iter().map(|part| chain_length(terms, part, room.checked_sub(1)?, known));
    let length = lengths.try_fold(0, |longest, length| Some(longest.max(length? + 1)))?;
    known.insert(id, length);
    Some(length)
}
