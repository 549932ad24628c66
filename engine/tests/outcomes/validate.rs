//! `--validate`, `--retries` and `--allow-refusal` on the command line.

use qwen_run_models::synthetic::Script;
use serde_json::json;

use crate::common::TestModel;
use crate::{attempts, responder};

#[test]
fn the_exit_code_is_the_ruling_and_the_output_is_the_reason() {
    let model = responder(&[("", "7")]);
    for (command, code, status, reason) in [
        ("grep -qx 7", 0, "valid", json!(null)),
        ("echo look; exit 10", 3, "needs_human_review", json!("look")),
        ("echo too; echo small >&2; exit 1", 3, "rejected", json!("too\nsmall")),
        ("exit 5", 3, "rejected", json!("the --validate command ended with exit status: 5")),
    ] {
        let ran = model.run(&["--validate", command, "--label", "prompt=v=3", "--report", "?"]);
        let report = ran.json();
        assert_eq!((ran.code, &report["status"], &report["attempts"][0]["reason"]), (code, &json!(status), &reason));
        assert_eq!(report["checks"], json!([{"name": "validate", "passed": code == 0}]));
        assert_eq!((&report["usable"], &report["labels"]), (&json!(code == 0), &json!({"prompt": "v=3"})));
    }
}

#[test]
fn stdout_has_only_the_final_answer() {
    let model = responder(&[("say 8", "8"), ("", "7")]);
    let ran =
        model.run(&["--choice", "7,8", "--validate", "grep -q 8 || { echo say 8; exit 1; }", "--retries", "2", "?"]);
    assert_eq!((ran.code, ran.stdout.as_str()), (0, "8\n"));
    assert!(ran.stderr.contains("say 8"), "{ran:?}");
}

#[test]
fn the_answer_is_only_ever_data() {
    let answer = "$(touch made) `touch made`'; touch made";
    let model = responder(&[("", answer)]);
    assert_eq!(model.run(&["--validate", "cat > got", "?"]).code, 0);
    assert_eq!((model.read("got").as_str(), model.folder.path().join("made").exists()), (answer, false));
}

#[test]
fn a_command_that_gives_no_ruling_is_a_failure() {
    let model = responder(&[("", "7")]);
    model.write("not-executable", "");
    for (command, cause) in [
        ("./no-such-command", "no-such-command"),
        ("./not-executable", "not-executable"),
        ("kill -9 $$", "killed"),
        ("sleep 600 | cat", "--validate-timeout"),
    ] {
        let timeout = if command.starts_with("sleep") { "1" } else { "60" };
        let ran = model.run(&["--validate", command, "--validate-timeout", timeout, "--retries", "2", "?"]);
        assert_eq!((ran.code, ran.stdout.as_str()), (1, ""), "{ran:?}");
        assert!(ran.stderr.lines().last().unwrap().contains(cause), "{ran:?}");
    }
}

#[test]
fn full_pipes_block_neither_side() {
    let pieces = (0..400).map(|number| format!("{number:x<200}"));
    let reply = std::iter::once("\n\n".into()).chain(pieces).chain(["<|im_end|>".into()]);
    let model = TestModel::scripted(&Script::new().chain(reply));
    let writes_first = "head -c 1000000 /dev/zero | tr '\\0' y; test $(wc -c) = 80000 && exit 10";
    for (command, status) in [(writes_first, "needs_human_review"), ("true", "valid")] {
        let args = ["--think", "off", "--temperature", "0", "--report", "--validate", command, "?"];
        let report = model.run(&args).json();
        assert_eq!(report["status"], status);
        assert!(report["attempts"].to_string().len() < 2100);
    }
}

#[test]
fn a_cut_answer_is_not_passed_by_a_rule() {
    let model = TestModel::scripted(&Script::new().otherwise(["more"]));
    let ran = model.run(&["--think", "off", "--max-tokens", "3", "--validate", "true", "--report", "?"]);
    assert_eq!((ran.code, attempts(&ran.json())), (3, vec!["incomplete stop".into()]));
}

#[test]
fn giving_up_early_is_said_once() {
    let ran = responder(&[("", "7")]).run(&["--temperature", "0", "--validate", "false", "--retries", "9", "?"]);
    assert_eq!((ran.code, ran.stderr.matches("no further attempt").count()), (3, 1), "{ran:?}");
}

#[test]
fn a_refusal_is_never_checked_or_retried() {
    let model = responder(&[("", "REFUSED: no receipt here")]);
    let ran = model.run(&[
        "--format",
        "json",
        "--allow-refusal",
        "--retries",
        "2",
        "--validate",
        "exit 127",
        "--report",
        "?",
    ]);
    assert_eq!((ran.code, attempts(&ran.json())), (3, vec!["refusal stop".into()]));
    assert_eq!(
        (&ran.json()["status"], &ran.json()["attempts"][0]["reason"]),
        (&json!("refusal"), &json!("no receipt here"))
    );
}

#[test]
fn without_the_mask_stdout_has_the_repaired_answer() {
    let ran = responder(&[("", "Sure! {\"a\": 1}")]).run(&["--format", "json", "--no-mask", "?"]);
    assert_eq!((ran.code, ran.stdout.as_str()), (0, "{\"a\": 1}\n"));
}
