//! The keywords about one kind of value, as statements.

use jsonschema::Draft;
use serde_json::Value;

use super::number::{Bound, Divisor};
use super::read::{Node, Reader};
use super::string::Pattern;
use super::term::{Enforcement, FALSE, Kind, Name, TRUE, Term, TermId};
use super::{Unenforced, formats, pattern};
use crate::constraint::FormatError;

impl Node<'_> {
    fn text(&self) -> Result<&str, FormatError> {
        self.value.as_str().ok_or_else(|| self.malformed("a string"))
    }

    fn count(&self) -> Result<u64, FormatError> {
        let whole = self.value.as_f64().filter(|count| *count >= 0.0 && count.fract() == 0.0);
        whole.map(|count| count as u64).ok_or_else(|| self.malformed("a count"))
    }
}

impl<'a> Reader<'a> {
    pub fn value_keyword(&mut self, schema: &Node<'a>, keyword: &str, value: &Node<'a>) -> Result<TermId, FormatError> {
        let structure_only = self.terms.enforcement == Enforcement::StructureOnly;
        let unknown = |kind| Term::Unknown(Some(kind), value.keyword());
        let number = || value.value.as_number().ok_or_else(|| value.malformed("a number"));
        let statement = match keyword {
            "type" => return self.types(value),
            "const" => return Ok(self.terms.equal_to(value.value)),
            "enum" => return Ok(self.terms.among(value.value.as_array().ok_or_else(|| value.malformed("a list"))?)),

            // Draft 4's flags are read with their bounds.
            "exclusiveMinimum" | "exclusiveMaximum" if value.value.is_boolean() => return Ok(TRUE),
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
                let upper = keyword.ends_with("aximum");
                let flag = &schema.value[if upper { "exclusiveMaximum" } else { "exclusiveMinimum" }];
                let strict = keyword.starts_with("exclusive") || *flag == true;
                Term::Bound(Bound { limit: number()?.clone(), upper, strict })
            }
            "multipleOf" => {
                Divisor::new(number()?).filter(|_| !structure_only).map_or(unknown(Kind::Number), Term::MultipleOf)
            }

            "minLength" => Term::MinSize(Kind::String, value.count()?),
            "maxLength" => Term::MaxSize(Kind::String, value.count()?),
            "pattern" => return Ok(self.pattern(value.text()?, value.keyword())),
            "format" => return self.format(value),
            // Only this draft's validator asserts them.
            "contentEncoding" | "contentMediaType" if self.document.draft == Draft::Draft7 => match value.text()? {
                text if text.starts_with("base") || text == "application/json" => unknown(Kind::String),
                _ => return Ok(TRUE),
            },

            "minItems" => Term::MinSize(Kind::Array, value.count()?),
            "maxItems" => Term::MaxSize(Kind::Array, value.count()?),
            "uniqueItems" if *value.value == true => Term::Unique(value.keyword()),
            "prefixItems" | "items" if value.value.is_array() => {
                let items = self.schemas(value)?;
                return Ok(self.all((0..).zip(items).map(|(index, item)| Term::Item(index, item))));
            }
            "items" => Term::ItemsFrom(self.tuple_len(schema, "prefixItems").unwrap_or(0), self.schema(value)?),
            "additionalItems" => match self.tuple_len(schema, "items") {
                Some(len) => Term::ItemsFrom(len, self.schema(value)?),
                None => return Ok(TRUE),
            },
            "contains" => return self.contains(schema, value),

            "minProperties" | "maxProperties" if structure_only => unknown(Kind::Object),
            "minProperties" => Term::MinSize(Kind::Object, value.count()?),
            "maxProperties" => Term::MaxSize(Kind::Object, value.count()?),
            "required" => return self.required(value),
            "properties" => return self.properties(value),
            "patternProperties" => return self.pattern_properties(value),
            "additionalProperties" => {
                let covered = self.covered_keys(schema)?;
                Term::Every(self.terms.not(covered), self.schema(value)?)
            }
            "propertyNames" => {
                let allowed = self.schema(value)?;
                Term::Every(self.terms.not(allowed), FALSE)
            }
            _ => return Ok(TRUE),
        };
        Ok(self.terms.make(statement))
    }

    fn all(&mut self, statements: impl IntoIterator<Item = Term>) -> TermId {
        let parts: Vec<TermId> = statements.into_iter().map(|statement| self.terms.make(statement)).collect();
        self.terms.and(parts)
    }

    fn types(&mut self, value: &Node<'a>) -> Result<TermId, FormatError> {
        let mut options = Vec::new();
        for name in value.items().unwrap_or_else(|_| vec![value.clone()]) {
            let kinds: &[Kind] = match name.text()? {
                "null" => &[Kind::Null],
                "boolean" => &[Kind::False, Kind::True],
                "number" | "integer" => &[Kind::Number],
                "string" => &[Kind::String],
                "array" => &[Kind::Array],
                "object" => &[Kind::Object],
                _ => return Err(name.malformed("a JSON type")),
            };
            let whole = (*name.value == "integer").then(|| self.terms.make(Term::Integer));
            options.extend(kinds.iter().map(|&kind| self.terms.typed(kind, whole)));
        }
        Ok(self.terms.or(options))
    }

    fn pattern(&mut self, source: &str, keyword: Unenforced) -> TermId {
        self.matches(format!("/{source}"), || pattern::search(source).ok().map(Pattern::new), keyword)
    }

    fn format(&mut self, value: &Node<'a>) -> Result<TermId, FormatError> {
        let name = value.text()?;
        let Some(name) = formats::DEFINED.into_iter().find(|defined| *defined == name) else {
            self.warnings.unknown_format(name, &value.pointer);
            return Ok(TRUE);
        };
        self.warnings.check_format(name, &value.pointer);
        Ok(self.matches(name.into(), || formats::pattern(name), value.keyword()))
    }

    /// Equal patterns share one statement.
    fn matches(&mut self, source: String, read: impl FnOnce() -> Option<Pattern>, keyword: Unenforced) -> TermId {
        let terms = &mut self.terms;
        let statement = self.patterns.entry(source).or_insert_with(|| {
            terms.patterns.push(read().filter(|_| terms.enforcement != Enforcement::StructureOnly)?);
            Some(terms.make(Term::Matches(terms.patterns.len() - 1)))
        });
        let Some(statement) = *statement else { return terms.make(Term::Unknown(Some(Kind::String), keyword)) };
        if let Term::Matches(index) = *terms.get(statement) {
            terms.patterns[index].keywords.push(keyword);
        }
        statement
    }

    pub fn tuple_len(&self, schema: &Node<'a>, keyword: &str) -> Option<u64> {
        Some(self.active(schema, keyword)?.value.as_array()?.len() as u64)
    }

    fn contains(&mut self, schema: &Node<'a>, value: &Node<'a>) -> Result<TermId, FormatError> {
        let item = self.schema(value)?;
        let count = |keyword| self.active(schema, keyword).map(|node| node.count()).transpose();
        let (min, max) = (count("minContains")?.unwrap_or(1), count("maxContains")?);
        let mut at_least = |count| self.terms.make(Term::Contains { from: 0, item, count });
        let (enough, too_many) = (at_least(min), max.map_or(FALSE, |max| at_least(max.saturating_add(1))));
        let crowded = self.terms.typed(Kind::Array, [too_many]);
        let few_enough = self.terms.not(crowded);
        Ok(self.terms.and([enough, few_enough]))
    }

    pub fn required(&mut self, value: &Node<'a>) -> Result<TermId, FormatError> {
        let names = value.items()?.iter().map(|name| name.text().map(Name::from)).collect::<Result<Vec<_>, _>>()?;
        Ok(self.all(names.into_iter().map(Term::Has)))
    }

    fn properties(&mut self, value: &Node<'a>) -> Result<TermId, FormatError> {
        let members = value.members()?;
        let mut statements = vec![Term::Layout(members.iter().map(|&(name, _)| name.into()).collect())];
        for (name, schema) in members {
            statements.push(Term::Member(name.into(), self.schema(&schema)?));
        }
        Ok(self.all(statements))
    }

    fn pattern_properties(&mut self, value: &Node<'a>) -> Result<TermId, FormatError> {
        let mut statements = Vec::new();
        for (source, schema) in value.members()? {
            statements.push(Term::Every(self.pattern(source, value.keyword()), self.schema(&schema)?));
        }
        Ok(self.all(statements))
    }

    /// The keys that the schema's own `properties` and `patternProperties` speak of.
    pub fn covered_keys(&mut self, schema: &Node<'a>) -> Result<TermId, FormatError> {
        let names = schema.value.get("properties").and_then(Value::as_object).into_iter().flat_map(|it| it.keys());
        let mut covered = vec![self.terms.texts(names.map(|name| name.as_str().into()))];
        if let Some(patterns) = schema.get("patternProperties") {
            covered.extend(patterns.members()?.into_iter().map(|(source, _)| self.pattern(source, patterns.keyword())));
        }
        Ok(self.terms.or(covered))
    }
}
