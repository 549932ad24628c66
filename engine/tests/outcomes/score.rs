//! `batch --expect`.

use crate::common::{Ran, TestModel, flag_and_count};
use crate::responder;

fn counter() -> TestModel {
    responder(&[("one", r#"{"ok":true,"count":1}"#), ("two", r#"{"ok":false,"count":2}"#)])
}

fn scored(model: &TestModel, input: &str, expect: &str) -> Ran {
    model.batch(input, "out", &["--template", "{text}", "--schema", &flag_and_count().to_string(), "--expect", expect])
}

/// The lines of stdout that are not empty, with single blanks.
fn lines(ran: &Ran) -> Vec<String> {
    let lines = ran.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.filter(|line| !line.is_empty()).collect()
}

#[test]
fn the_whole_journal_is_scored_from_json_lines_or_a_table() {
    let model = counter();
    let records = [
        r#"{"text": "one", "answer": {"ok": true, "count": 1.0}}"#,
        r#"{"text": "two", "answer": {"ok": false, "count": 3}}"#,
        r#"{"text": "", "answer": {"ok": false, "count": 0}}"#,
        r#"{"text": "one"}"#,
    ];
    model.write("in.jsonl", records[0]);
    assert_eq!(lines(&scored(&model, "in.jsonl", "answer"))[3], "All fields 100.0% (1/1)");
    model.write("in.jsonl", records.join("\n"));
    model.write("columns.csv", "Text;OK;count\r\none;TRUE;1.00\r\ntwo;FALSE;3\r\n;false;0\r\none;;\r\n");
    let cell = |ok, count| format!(r#""{{""ok"": {ok}, ""count"": {count}}}""#);
    model.write(
        "whole.csv",
        format!("text,answer\none,{}\ntwo,{}\n,{}\none,\n", cell(true, 1), cell(false, 3), cell(false, 0)),
    );
    let expected = [
        "Field Right",
        "/ok 66.7% (2/3)",
        "/count 33.3% (1/3)",
        "All fields 33.3% (1/3)",
        "Records without a usable answer, counted as wrong: 1",
        "Records without an expected value, not scored: 1",
    ];
    for (input, expect) in [("in.jsonl", "answer"), ("columns.csv", "ok,count"), ("whole.csv", "answer")] {
        let ran = scored(&model, input, expect);
        assert!(ran.code == 3 && lines(&ran) == expected, "{ran:?}");
    }
}

#[test]
fn a_number_that_cannot_be_read_is_not_counted_wrong_in_silence() {
    let model = counter();
    model.write("in.csv", "text,count\none,1\none,１\none,\"1,000\"\none,2\n");
    let said = lines(&scored(&model, "in.csv", "count"));
    assert!(
        said[1] == "/count 25.0% (1/4)" && said[3].contains("plain numbers") && said[3].ends_with(": 2"),
        "{said:?}"
    );
}

#[test]
fn a_choice_is_scored_as_text() {
    let model = responder(&[("one", "01"), ("two", "2")]);
    model.write("in.csv", "prompt,label\none,01\none,1\ntwo,2\n");
    let ran = model.batch("in.csv", "out", &["--choice", "01,1,2", "--expect", "label"]);
    assert_eq!((ran.code, &lines(&ran)[1][..]), (0, "/label 66.7% (2/3)"), "{ran:?}");
}

#[test]
fn a_field_that_cannot_be_scored_against_is_refused_before_any_work() {
    let model = counter();
    for (name, text, cause) in [
        ("a.jsonl", r#"{"text": "one", "answr": 1}"#, "no record of a.jsonl has a value for"),
        ("b.csv", "text,answr\none,1\n", "no header with the columns"),
        ("c.csv", "text,answer\none,{}\none,{'ok': True}\n", "record 2: the field \"answer\" is not JSON"),
        ("d.txt", "one\n", "a plain line has no field"),
    ] {
        model.write(name, text);
        let ran = scored(&model, name, "answer");
        assert!(ran.code == 2 && ran.stderr.contains(cause), "{ran:?}");
    }
    assert!(!model.folder.path().join("out").exists());
}
