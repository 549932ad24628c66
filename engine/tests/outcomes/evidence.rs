//! Sources, confidences and loops, as the command and a batch hand them on.

use qwen_run_models::synthetic::Script;
use serde_json::json;

use crate::common::TestModel;

const NUMBER: &str = r#"{"type": "object", "properties": {"v": {"type": "integer"}}, "required": ["v"]}"#;

/// Writes `{"v":7}`, or `{"v":8}` with a probability of 0.3.
fn seven_or_eight() -> TestModel {
    let script = Script::thinker().chain(["\n\n", "{\"", "v", "\":"]).after("\":", [("7", 0.7), ("8", 0.3)]);
    TestModel::scripted(&script.chain(["7", "}", "<|im_end|>"]).chain(["8", "}"]))
}

fn with(args: &[&'static str]) -> Vec<&'static str> {
    [&["--schema", NUMBER, "--temperature", "0", "--think", "off"], args].concat()
}

#[test]
fn the_command_grounds_in_piped_input_or_a_file_as_it_was_written() {
    let (model, source) = (seven_or_eight(), "森\r\n\r\nhas 8");
    model.write("source.txt", format!("\u{feff}{source}"));
    let sources = json!({"/v": {"start": 9, "end": 10, "text": "8"}});
    let report = |args, input: &str| model.run_with_input(&with(args), input.as_bytes()).json();
    assert_eq!(report(&["--ground", "--report", "Not 7."], source)["sources"], sources);
    assert_eq!(report(&["--ground", "--report", "--source", "source.txt"], "Not 7.")["sources"], sources);
    assert_eq!(report(&["--ground", "--report", "--source", "source.txt"], "")["sources"], sources);

    let ran = model.run(&with(&["--ground", "--review-below", "0.6", "--source", "source.txt"]));
    assert_eq!((ran.code, ran.stdout.as_str()), (3, "{\"v\":8}\n"));
    // The only allowed token, of probability 0.3, gets the square root of that.
    assert!(ran.stderr.contains("/v   confidence 0.55   from 9..10 \"8\"\n"), "{ran:?}");
}

#[test]
fn a_batch_grounds_in_the_fields_that_its_template_names() {
    let model = seven_or_eight();
    model.write("in.csv", "Title,text,other\r\nno number,\" 森\r\nhas 8\",7\r\nhas 8,none,7\r\n");
    let ran = model.batch("in.csv", "out", &with(&["--ground", "--template", "Not 7: {title} {text} {text}"]));
    let span = |start: usize, field| json!({"start": start, "end": start + 1, "text": "8", "field": field});
    assert_eq!(
        (ran.code, model.column("out", "/sources/~1v")),
        (0, vec![span(8, "text"), span(4, "title")]),
        "{ran:?}"
    );
}

#[test]
fn a_score_says_what_each_review_threshold_would_catch() {
    let model = seven_or_eight();
    model.write("in.csv", "prompt,v\nhas 7,7\nhas 7,7\nhas 8,8\nhas 8,9\n");
    for _run_and_resume in 0..2 {
        let ran = model.batch("in.csv", "out", &with(&["--ground", "--confidence", "--expect", "v"]));
        let words = ran.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        for part in [
            "/v 75.0% (3/4)",
            "0.7 50.0% (2/4) 100.0% (1/1) 100.0% (2/2)",
            "0.9 100.0% (4/4) 100.0% (1/1) -",
            "ones: 0.833",
        ] {
            assert!(words.contains(part), "{part}: {ran:?}");
        }
    }
}

#[test]
fn the_shares_of_choices_are_shown_and_stored() {
    let model = TestModel::scripted(&Script::new().after("\n\n", [("b", 0.75), ("a", 0.25)]).otherwise(["<|im_end|>"]));
    let args = ["--choice", "a,b", "--confidence", "--temperature", "0", "--think", "off"];
    let ran = model.run(&[&args[..], &["?"]].concat());
    assert!(ran.stderr.contains("b   0.75\na   0.25\n"), "{ran:?}");
    model.write("in.txt", "?");
    model.batch("in.txt", "out", &args);
    assert!((model.column("out", "/choices/b")[0].as_f64().unwrap() - 0.75).abs() < 0.01);
}

#[test]
fn a_loop_is_named_in_the_journal_and_resumed() {
    let model = TestModel::scripted(&Script::spacer());
    model.write("in.txt", "?");
    for _run_and_resume in 0..2 {
        assert_eq!(model.batch("in.txt", "out", &["--format", "json", "--temperature", "0"]).code, 3);
    }
    assert_eq!([model.column("out", "/finish"), model.column("out", "/loops/0/part")], [["loop"], ["answer"]]);
}
