//! How many schemas the mask alone enforces. The cases are model-labelled, and some are beyond it.

use serde::Deserialize;
use serde_json::Value;

use crate::format::Format;
use crate::order::KeyOrder;
use crate::schema::{Schema, Variant};

/// It may only rise.
const COVERED: usize = 32;

#[derive(Deserialize)]
struct Case {
    name: String,
    schema: Value,
    valid: Vec<Value>,
    invalid: Vec<Value>,
}

fn is_covered(Case { name, schema, valid, invalid }: &Case) -> bool {
    let Ok(schema) = Schema::new(schema.clone()) else { return false };
    let schema = schema.variant(Variant { key_order: KeyOrder::Schema, extra_keys: true, asks: false }).unwrap();
    let (is_enforced, format) = (schema.unenforced().is_empty(), Format::from(schema));
    for sample in valid.iter().map(Value::to_string) {
        assert_eq!(format.validate(&sample), Ok(()), "{name}: {sample}");
    }
    for sample in invalid.iter().map(Value::to_string) {
        assert!(format.validate(&sample).is_err(), "{name}: {sample} passes the validator");
        assert!(!(is_enforced && format.can_produce(&sample)), "{name}: {sample} passes the mask unannounced");
    }
    is_enforced && valid.iter().all(|sample| format.can_produce(&sample.to_string()))
}

#[test]
fn the_count_of_covered_schemas_only_rises() {
    let cases = include_str!("coverage.jsonl").lines().map(|line| serde_json::from_str::<Case>(line).unwrap());
    let (covered, others): (Vec<_>, Vec<_>) = cases.partition(is_covered);
    let others: Vec<_> = others.iter().map(|case| &case.name).collect();
    assert!(covered.len() >= COVERED, "a schema is no longer covered; it is among {others:?}");
    assert_eq!(covered.len(), COVERED, "more schemas are covered; raise the count");
}
