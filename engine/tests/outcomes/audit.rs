//! `qwen-run audit`.

use serde_json::{Value, json};

use crate::{responder, saved_by};

#[test]
fn a_checked_sample_gives_a_bound_and_one_that_is_not_complete_gives_none() {
    let model = responder(&[("", "a")]);
    model.write(
        "in.jsonl",
        (0..40).map(|it| format!("{}\n", json!({"prompt": if it < 30 { "?" } else { "" }}))).collect::<String>(),
    );
    model.exits(3, "batch in.jsonl -o out.jsonl --choice a,b");
    let ids = |size: usize| {
        model.exits(0, &format!("audit out.jsonl -n {size} --json")).json()["ids"].as_array().unwrap().clone()
    };
    let (all, sample) = (ids(99), ids(10));
    assert!(all.len() == 30 && all[..10] == sample && !sample.is_sorted_by_key(Value::as_u64), "{all:?}");

    let answer = |record: &Value| json!(if record["keys"][0] == sample[0] { "b" } else { "a" });
    let lines = saved_by(&model.folder.path().join("out.audit.html"), answer);
    model.write("checked.jsonl", lines[1..].concat());
    model.refuses("audit out.jsonl -n 10 --corrections checked.jsonl", "1 of its 10 records are not checked");
    model.write("checked.jsonl", lines.concat());
    let bound = model.exits(0, "audit out.jsonl -n 10 --corrections checked.jsonl --json").json();
    assert!(
        bound["checked"] == 10
            && bound["wrong"] == 1
            && (bound["upper_bound"].as_f64().unwrap() - 0.39416).abs() < 1e-5,
        "{bound}"
    );
    let ran = model.exits(0, "audit out.jsonl -n 10 --corrections checked.jsonl");
    assert!(ran.stdout.contains("no more than 39.5% of all 30") && ran.stderr.contains("to 20%: use -n 22"), "{ran:?}");

    model.exits(3, "batch in.jsonl -o other.jsonl --choice a,b,c");
    model.refuses("audit other.jsonl -n 10 --corrections checked.jsonl", "not");
}
