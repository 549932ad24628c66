//! `--learn`, `--rule` and `extract`, with a model that always takes the cash for the total.

use qwen_run::{Label, Schema, Status};
use serde_json::{Value, json};

use crate::common::TestModel;
use crate::{responder, saved_by};

const CASH: &str = r#"{"total":900}"#;

fn schema() -> Value {
    json!({"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]})
}

fn receipt(total: usize) -> String {
    format!("Pens {}\nInk 7\nTotal {total}\nCash 900\n", total - 7)
}

/// `labels.jsonl` has the totals from 100, and `in.jsonl` those from 200.
fn shop() -> TestModel {
    let model = responder(&[("", CASH)]);
    let lines = |totals: std::ops::Range<usize>| {
        totals.map(|it| format!("{}\n", json!({"id": it, "text": receipt(it), "answer": {"total": it}})))
    };
    model.write("labels.jsonl", lines(100..108).collect::<String>());
    model.write("in.jsonl", lines(200..203).collect::<String>());
    model.write("s.json", schema().to_string());
    model
}

#[test]
fn a_request_learns_and_its_revision_is_judged_like_any_answer() {
    let model = shop();
    let engine = model.engine();
    let request = engine.ask("The total?").format(Schema::new(schema()).unwrap());
    let learned = request.learn((100..108).map(|it| Label::new(receipt(it), json!({"total": it})))).unwrap();
    let field = &learned.lesson().fields[0];
    assert_eq!((field.records, field.right_without, field.right_with, field.is_used), (8, 0, 8, true));

    let request = request.learned(&learned).source(receipt(321));
    let answer = request.run().unwrap();
    assert_eq!((answer.status, &*answer.content), (Some(Status::Valid), r#"{"total":321}"#));
    assert_eq!((&*answer.sources.unwrap()["/total"].text, &*answer.before_learning.unwrap().content), ("321", CASH));
    assert!(answer.confidence.unwrap()["/total"] > 0.7);

    let answer = request.clone().jq_rule(".total > 500").run().unwrap();
    assert!(answer.usable && answer.content == CASH && answer.confidence.unwrap()["/total"] < 0.3);
    assert_eq!(request.clone().jq_rule(".total > 999").run().unwrap().status, Some(Status::Rejected));
    let other = request.format(Schema::new(json!({"type": "integer"})).unwrap()).run();
    assert!(other.is_err_and(|it| it.to_string().contains("another schema")));
}

#[test]
fn a_single_prompt_tries_the_model_on_the_labels_only_once() {
    let model = shop();
    model.write("a.txt", receipt(321));
    for is_first in [true, false] {
        let ran = model.exits(0, "Total? --source a.txt --schema s.json --learn labels.jsonl");
        assert_eq!((ran.json(), ran.stderr.contains("answers 8 labels")), (json!({"total": 321}), is_first));
        assert!(
            ran.stderr
                .lines()
                .any(|line| line.contains("/total") && line.contains("0 of 8") && line.contains("8 of 8")),
            "{ran:?}"
        );
    }
    model.refuses("Total? --source a.txt --learn labels.jsonl", "a schema or choices");
    model.refuses("Total? --source a.txt --schema s.json --learn a.txt", "has no labels");
}

#[test]
fn a_finished_batch_learns_without_being_answered_again() {
    let model = shop();
    let batch = "batch in.jsonl -o out --template {text} --schema s.json --ground --confidence";
    model.exits(0, batch);
    let times = model.column("out", "/created_at");
    let ran = model.exits(0, &format!("{batch} --learn labels.jsonl --expect answer"));
    assert!(ran.stdout.contains("(3/3)"), "{ran:?}");
    assert_eq!(
        (model.column("out", "/created_at"), model.column("out", "/batch/learned/labels")),
        (times, vec![json!(8); 3])
    );

    // Other labels take the revision back.
    let cash = (100..108).map(|it| format!("{}\n", json!({"text": receipt(it), "answer": CASH})));
    model.write("cash.jsonl", cash.collect::<String>());
    model.exits(0, &format!("{batch} --learn cash.jsonl"));
    assert_eq!(model.column("out", "/sources/~1total/text"), ["900"; 3]);
    model.refuses(
        "batch in.jsonl -o labels.jsonl --template {text} --schema s.json --learn labels.jsonl",
        "is an input",
    );
}

#[test]
fn extract_applies_a_review_and_learns_from_it() {
    let model = shop();
    (100..110).for_each(|total| model.write(&format!("in/{total}.txt"), receipt(total)));
    let totals = || {
        model.read("t.csv").lines().skip(1).map(|line| line.split_once(',').unwrap().1.to_owned()).collect::<Vec<_>>()
    };
    let extract = "extract in --schema s.json -o t.csv";
    model.exits(0, extract);
    assert_eq!(totals(), ["900,valid"; 10]);

    let right = |record: &Value| json!({"total": record["name"].as_str().unwrap()[..3].parse::<u32>().unwrap()});
    let lines = saved_by(&model.folder.path().join("t.review.html"), right);
    model.write("t.corrections.jsonl", lines[..4].concat());
    // A file that is written by hand needs no texts.
    let by_hand = (104..108).map(|it| format!("{}\n", json!({"id": format!("{it}.txt"), "answer": {"total": it}})));
    model.write("t.corrections (1).jsonl", by_hand.collect::<String>());
    let ran = model.exits(0, extract);
    assert!(ran.stderr.contains("learned from 8 labels") && !ran.stderr.contains("the model answers"), "{ran:?}");
    let status = |total| if total < 108 { "corrected" } else { "valid" };
    assert_eq!(totals()[..4], Vec::from_iter((100..104).map(|it| format!("{it},{}", status(it)))));
    assert_eq!(totals()[8..], Vec::from_iter((108..110).map(|it| format!("{it},{}", status(it)))));
    model.refuses("extract in -o u.csv", "add --schema");
}

#[test]
fn extract_applies_the_correction_of_a_file_that_it_cannot_read() {
    let model = shop();
    model.write("in/a.txt", receipt(100));
    model.write("in/b.pdf", "%PDF-1.7 and no more");
    let extract = "extract in --schema s.json -o t.csv";
    model.exits(3, extract);
    model.write("t.corrections.jsonl", json!({"id": "b.pdf", "answer": {"total": 5}}).to_string());
    assert!(model.exits(0, extract).stderr.contains("nothing is learned"));
    assert!(model.read("t.csv").contains("b.pdf,5,corrected"));
    model.refuses(&format!("{extract} --learn t.corrections.jsonl"), "no labels to learn from");
}

#[test]
fn extract_reads_all_columns_of_a_table_that_has_no_text() {
    let model = responder(&[("shop: Mori\nsum: 900", CASH), ("", "{}")]);
    model.write("s.json", schema().to_string());
    model.write("in.csv", "id,shop,sum\n7,Mori,900\n");
    model.exits(0, "extract in.csv --schema s.json -o t.csv");
    assert!(model.read("t.csv").contains("7,900,valid"));
    model.refuses("extract in.csv --schema s.json -o in.csv", "is an input");
}

#[test]
fn a_rules_complaint_feeds_the_retry() {
    let model = responder(&[
        ("left side is 0.3, and its right side 0.4", r#"{"a":[0.1,0.2],"sum":0.3}"#),
        ("", r#"{"a":[0.1,0.2],"sum":0.4}"#),
    ]);
    let ask = |rule, retries| {
        model.run(&["Add 0.1, 0.2, 0.3, 0.4", "--format", "json", "--report", "--rule", rule, "--retries", retries])
    };
    assert_eq!(ask("(.a | add) == .sum", "0").json()["status"], "rejected");
    assert_eq!(ask("(.a | add) == .sum", "1").json()["status"], "retried_valid");
    assert!(ask("sum > 0", "0").stderr.contains("begins with a dot"));
}
