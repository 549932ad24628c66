//! Seeded random walks through the masks of random schemas, judged by the validator.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::random;
use crate::constraint::tests::{GRAMMARS, all_tokens, allowed, decode};
use crate::constraint::{Constraint, FormatError, Token};
use crate::format::{Format, Violation};
use crate::order::KeyOrder;
use crate::schema::formats::DEFINED;
use crate::schema::{Schema, SchemaOptions};

/// `QWEN_RUN_SCHEMA_SEEDS=5000..9000` searches further.
pub(super) fn seeds() -> std::ops::Range<u64> {
    let range = std::env::var("QWEN_RUN_SCHEMA_SEEDS").unwrap_or_else(|_| "0..400".into());
    let (start, end) = range.split_once("..").unwrap();
    start.parse().unwrap()..end.parse().unwrap()
}

pub(super) struct Walk<'a> {
    format: &'a Format,
    /// Whether the mask leaves some keyword to the validator.
    is_loose: bool,
    constraint: Constraint,
    tokens: Vec<Token>,
}

impl Walk<'_> {
    fn text(&self) -> String {
        String::from_utf8_lossy(&decode(&self.tokens)).into()
    }

    fn run(schema: &Schema, random: &mut Rng, steps: usize) -> Result<String, String> {
        Self::through(&schema.clone().into(), !schema.unenforced().is_empty(), random, steps)
    }

    pub fn through(format: &Format, is_loose: bool, random: &mut Rng, steps: usize) -> Result<String, String> {
        let constraint = GRAMMARS.start(format).map_err(|error| error.to_string())?;
        let mut walk = Walk { format, is_loose, constraint, tokens: Vec::new() };
        for _ in 0..steps {
            match walk.step(random) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => return Err(format!("{error} after {:?}", walk.text())),
            }
        }
        walk.close().map_err(|error| format!("{error} after {:?}", walk.text()))
    }

    fn step(&mut self, random: &mut Rng) -> Result<bool, FormatError> {
        let options = allowed(&mut self.constraint)?;
        let require = |holds, fault| if holds { Ok(()) } else { Err(FormatError::grammar(fault)) };
        require(options.is_empty() == self.constraint.is_finished(), "a dead end")?;
        if self.constraint.is_complete() || random.u8(..12) == 0 {
            self.close()?;
        }
        if random.u8(..8) == 0 {
            let one_by_one: Vec<Token> = all_tokens().filter(|&token| self.constraint.allows(token)).collect();
            require(one_by_one == options, "the mask differs from its tokens' verdicts")?;
            self.detour(random)?;
            require(allowed(&mut self.constraint)? == options, "a rollback changed the mask")?;
        }
        let Some(token) = choose(&options, random) else { return Ok(false) };
        self.constraint.push(token)?;
        self.tokens.push(token);
        Ok(true)
    }

    fn detour(&mut self, random: &mut Rng) -> Result<(), FormatError> {
        let draft = self.constraint.likely(&decode(&self.tokens));
        draft.iter().try_for_each(|&token| self.constraint.push(token))?;
        let mut pushed = draft.len();
        while pushed < draft.len() + 3
            && let Some(token) = choose(&allowed(&mut self.constraint)?, random)
        {
            self.constraint.push(token)?;
            pushed += 1;
        }
        self.constraint.rollback(pushed)
    }

    fn close(&mut self) -> Result<String, FormatError> {
        let completion = self.constraint.close().ok_or(FormatError::grammar("no completion"))?;
        let answer = String::from_utf8([decode(&self.tokens), completion].concat()).map_err(FormatError::grammar)?;
        match self.format.validate(&answer) {
            Err(Violation::Schema(_)) if self.is_loose => Ok(answer),
            Err(violation) => Err(FormatError::grammar(format!("{answer} is invalid: {violation}"))),
            Ok(()) => Ok(answer),
        }
    }
}

/// Favours structure, the letters of the schemas' names, and digits that make runs near a bound.
fn choose(options: &[Token], random: &mut Rng) -> Option<Token> {
    let favoured = [&b"\"{}[],:"[..], b"\"ab", b"09.", b"9", b"\\ud-@.:/", b"\n<>p", b"", b""][random.usize(..8)];
    let favourites: Vec<&Token> = options.iter().filter(|&&token| favoured.contains(&decode(&[token])[0])).collect();
    random.choice(favourites).or_else(|| random.choice(options)).copied()
}

/// The mask must not be sound merely by being narrow.
fn check_valid_constants(document: &Value, schema: Option<&Schema>) -> Result<(), String> {
    let Ok(validator) = jsonschema::options().should_validate_formats(true).build(document) else { return Ok(()) };
    let is_everyday = |value: &Value| value.as_f64().is_none_or(|it| it == 0.0 || (1e-3..1e6).contains(&it.abs()));
    // Under negation, the mask keeps well clear of a format.
    let constants = random::constants().into_iter().filter(|_| !document.to_string().contains("format"));
    for value in constants.filter(|value| is_everyday(value) && validator.is_valid(value)) {
        if !schema.is_some_and(|schema| Format::from(schema.clone()).can_produce(&value.to_string())) {
            return Err(format!("{value} is valid, but cannot be produced"));
        }
    }
    Ok(())
}

fn check_any_order(ordered: &Schema, thorough: &Schema, random: &mut Rng) -> Result<(), String> {
    let reordered = |schema: &Schema| schema.in_key_order(KeyOrder::Any).map_err(|error| error.to_string());
    let (schema, thorough) = (reordered(ordered)?, reordered(thorough)?);
    for schema in [&schema, &schema, &thorough] {
        Walk::run(schema, random, 40)?;
    }
    // Whatever the mask writes in the schema's order, it now writes in another.
    for _ in 0..if schema.order_warnings().is_empty() && ordered.unenforced().is_empty() { 3 } else { 0 } {
        let answer = Walk::run(ordered, random, 40)?;
        let text = shuffled(&serde_json::from_str::<Box<RawValue>>(&answer).unwrap(), random);
        if !Format::from(schema.clone()).can_produce(&text) {
            return Err(format!("{answer} cannot be produced as {text}"));
        }
    }
    Ok(())
}

/// The text with the keys of each object in a random order. Scalars keep their spelling.
fn shuffled(value: &RawValue, random: &mut Rng) -> String {
    if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(value.get()) {
        return format!("[{}]", items.iter().map(|item| shuffled(item, random)).collect::<Vec<_>>().join(","));
    }
    let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(value.get()) else {
        return value.get().into();
    };
    let mut members: Vec<String> =
        members.iter().map(|(key, it)| format!("{}:{}", json!(key), shuffled(it, random))).collect();
    random.shuffle(&mut members);
    format!("{{{}}}", members.join(","))
}

fn check_seed(seed: u64) -> Result<bool, String> {
    let mut random = Rng::with_seed(seed);
    let document = random::document(&mut random);
    let mut check = || {
        let schema = match Schema::new(document.clone()) {
            Ok(schema) => schema,
            Err(error) if error.reason().contains("in a circle") => return Ok(false),
            Err(_) => return check_valid_constants(&document, None).map(|()| false),
        };
        check_valid_constants(&document, Some(&schema))?;
        let thorough = Schema::with_options(document.clone(), SchemaOptions::new().require_all(true));
        let thorough = thorough.map_err(|error| error.to_string())?;
        for schema in [&schema, &schema, &schema, &thorough] {
            Walk::run(schema, &mut random, 40)?;
        }
        if document.to_string().contains("\"properties\"") && seed.is_multiple_of(2) {
            check_any_order(&schema, &thorough, &mut random).map_err(|fault| format!("in any order: {fault}"))?;
        }
        Ok(schema.unenforced().is_empty())
    };
    check().map_err(|fault: String| format!("seed {seed}: {fault}\n    {document}"))
}

#[test]
fn every_walk_through_a_random_schema_ends_in_a_valid_answer() {
    let results: Vec<Result<bool, String>> = seeds().map(check_seed).collect();
    let faults: Vec<String> = results.iter().filter_map(|result| result.clone().err()).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    let enforced = results.iter().filter(|result| **result == Ok(true)).count();
    assert!(enforced * 2 > results.len(), "only {enforced} schemas were wholly enforced");
}

#[test]
fn every_walk_through_a_random_object_in_any_order_ends_in_a_valid_answer() {
    let check = |seed| {
        let mut random = Rng::with_seed(seed);
        let document = random::object_document(&mut random);
        let compile = |all| Schema::with_options(document.clone(), SchemaOptions::new().require_all(all)).ok();
        let fault = check_any_order(&compile(false)?, &compile(true)?, &mut random).err()?;
        Some(format!("seed {seed}: {fault}\n    {document}"))
    };
    let faults: Vec<String> = seeds().step_by(4).filter_map(check).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_walk_through_a_format_or_its_negation_is_valid() {
    let mut random = Rng::with_seed(seeds().start);
    for format in DEFINED {
        let negated = json!({ "type": "string", "not": { "format": format } });
        for document in [json!({ "type": "string", "format": format }), negated] {
            let schema = Schema::new(document).unwrap();
            for steps in (0..seeds().count() / 40).map(|walk| 10 + walk % 10 * 10) {
                Walk::run(&schema, &mut random, steps).unwrap_or_else(|fault| panic!("{format}: {fault}"));
            }
        }
    }
}
