//! `tune` and `bench --schema`.

use crate::common::{TestModel, flag_and_count};

#[test]
fn the_cpu_has_nothing_to_tune() {
    let ran = TestModel::random().run(&["tune"]);
    assert!(ran.code == 0 && ran.stdout.is_empty() && ran.stderr.contains("nothing to tune"), "{ran:?}");
}

#[test]
fn bench_times_replies_with_a_schema_and_without() {
    let schema = flag_and_count().to_string();
    let args = [
        "bench",
        "--synthetic",
        "tiny",
        "--prompt",
        "0",
        "--decode",
        "4",
        "--runs",
        "1",
        "--json",
        "--schema",
        &schema,
    ];
    let ran = TestModel::random().run(&args);
    for test in ["decode", "reply", "schema", "grounded"] {
        assert!(ran.stderr.contains(&format!("{test} at depth 0, 1 at once: ")), "{ran:?}");
    }
    let report = ran.json();
    let results = report["results"].as_array().unwrap();
    assert_eq!(results.iter().map(|it| &it["test"]).collect::<Vec<_>>(), ["decode", "reply", "schema", "grounded"]);
    assert!(results.iter().all(|it| it["tokens_per_s"].as_f64().is_some_and(|speed| speed > 0.0)), "{report}");
}
