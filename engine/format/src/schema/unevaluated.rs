//! `unevaluatedProperties` and `unevaluatedItems`: what is evaluated depends on which other schemas the value passes,
//! so there is one case for each set of them.

use super::read::{Node, Reader};
use super::references;
use super::term::{FALSE, Kind, TRUE, Term, TermId};
use crate::constraint::FormatError;

/// Schemas that apply only sometimes; each doubles the cases.
const MAX_CONDITIONS: usize = 6;
const MAX_SCHEMAS: usize = 200;

/// What one schema evaluates, and when it applies.
struct Cover {
    when: TermId,
    keys: TermId,
    /// How many items from the start.
    items: u64,
}

impl<'a> Reader<'a> {
    pub fn unevaluated(&mut self, schema: &Node<'a>, value: &Node<'a>, kind: Kind) -> Result<TermId, FormatError> {
        let rest = self.schema(value)?;
        let Some(covers) = self.covers(schema, kind)? else { return Ok(self.unknown(Some(kind), value)) };
        let mut conditions: Vec<TermId> = covers.iter().map(|cover| cover.when).filter(|&when| when != TRUE).collect();
        conditions.sort_unstable();
        conditions.dedup();
        if conditions.len() > MAX_CONDITIONS {
            return Ok(self.unknown(Some(kind), value));
        }
        // Counting on fewer schemas than pass is only stricter, so a case need not deny the others.
        let case = |set: u32| {
            let mut parts: Vec<TermId> =
                (0..).zip(&conditions).filter(|(bit, _)| set & 1 << bit != 0).map(|it| *it.1).collect();
            let applied = covers.iter().filter(|cover| cover.when == TRUE || parts.contains(&cover.when));
            let keys = self.terms.or(applied.clone().map(|cover| cover.keys));
            let statement = match (kind, applied.map(|cover| cover.items).max().unwrap_or(0)) {
                (Kind::Object, _) => Term::Every(self.terms.not(keys), rest),
                (_, u64::MAX) => Term::ItemsFrom(0, TRUE),
                (_, items) => Term::ItemsFrom(items, rest),
            };
            parts.push(self.terms.make(statement));
            self.terms.and(parts)
        };
        let cases: Vec<TermId> = (0..1 << conditions.len()).map(case).collect();
        Ok(self.terms.or(cases))
    }

    /// `None` if there are too many schemas, or what they evaluate is not known in advance.
    fn covers(&mut self, root: &Node<'a>, kind: Kind) -> Result<Option<Vec<Cover>>, FormatError> {
        let (mut pending, mut covers) = (vec![(root.clone(), TRUE)], Vec::new());
        for _ in 0..MAX_SCHEMAS {
            let Some((schema, when)) = pending.pop() else { return Ok(Some(covers)) };
            let has = |keyword| schema.value.get(keyword).is_some();
            let has_inner = |keyword| has(keyword) && schema.pointer != root.pointer;
            let cover = match kind {
                Kind::Object if has("additionalProperties") || has_inner("unevaluatedProperties") => (TRUE, 0),
                Kind::Object => (self.covered_keys(&schema)?, 0),
                _ if has("contains") => return Ok(None),
                _ if has_inner("unevaluatedItems") => (FALSE, u64::MAX),
                _ => match self.tuple_len(&schema, "items") {
                    Some(len) if !has("additionalItems") => (FALSE, len),
                    _ if has("items") => (FALSE, u64::MAX),
                    _ => (FALSE, self.tuple_len(&schema, "prefixItems").unwrap_or(0)),
                },
            };
            covers.extend((cover != (FALSE, 0)).then_some(Cover { when, keys: cover.0, items: cover.1 }));
            let Some(applied) = self.applied(&schema)? else { return Ok(None) };
            pending.extend(applied.into_iter().map(|(node, condition)| (node, self.terms.and([when, condition]))));
        }
        Ok(None)
    }

    /// The schemas that `schema` applies to the same value, each with the condition under which it counts.
    fn applied(&mut self, schema: &Node<'a>) -> Result<Option<Vec<(Node<'a>, TermId)>>, FormatError> {
        let mut applied = Vec::new();
        for (keyword, value) in schema.members().unwrap_or_default() {
            match keyword {
                _ if self.active(schema, keyword).is_none() => {}
                _ if references::KEYWORDS.contains(&keyword) => {
                    let target = self.target(keyword, &value)?.and_then(|target| Node::at(self.document, target));
                    let Some(target) = target else { return Ok(None) };
                    applied.push((target, TRUE));
                }
                "allOf" => applied.extend(value.items()?.into_iter().map(|branch| (branch, TRUE))),
                "anyOf" | "oneOf" => applied.extend(value.items()?.into_iter().zip(self.schemas(&value)?)),
                "if" => {
                    let met = self.schema(&value)?;
                    applied.extend(schema.get("then").map(|then| (then, met)));
                    applied.extend(schema.get("else").map(|otherwise| (otherwise, self.terms.not(met))));
                    applied.push((value, met));
                }
                "dependentSchemas" => {
                    let members = value.members()?.into_iter();
                    applied.extend(members.map(|(name, needs)| (needs, self.terms.make(Term::Has(name.into())))));
                }
                _ => {}
            }
        }
        Ok(Some(applied))
    }
}
