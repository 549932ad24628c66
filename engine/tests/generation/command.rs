//! The command line: its output, its exit codes and its refusals.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use qwen_run_models::synthetic::Script;
use serde_json::json;

use crate::common::{TestModel, flag_and_count};

const GREEDY: [&str; 2] = ["--temperature", "0"];

#[test]
fn the_answer_alone_goes_to_stdout() {
    let model = TestModel::scripted(&Script::thinker());
    let ran = model.run(&[&GREEDY[..], &["--schema", &flag_and_count().to_string(), "?"]].concat());
    assert_eq!(ran.code, 0);
    assert!(ran.json()["ok"].is_boolean() && ran.stderr.contains("Okay [ maybe𩸽?"), "{ran:?}");
}

#[test]
fn every_constraint_holds() {
    let model = TestModel::scripted(&Script::thinker());
    std::fs::write(model.folder.path().join("g.lark"), "\u{feff}start: \"a\" B\r\nB: /b{2}/\r\n").unwrap();
    for (flag, value, expected) in
        [("--regex", "7{3}x", "777x\n"), ("--choice", "a, 7", "7\n"), ("--grammar", "g.lark", "abb\n")]
    {
        assert_eq!(model.run(&[&GREEDY[..], &[flag, value, "?"]].concat()).stdout, expected);
    }
    assert!(model.run(&[&GREEDY[..], &["--format", "json", "?"]].concat()).json().is_object());
}

#[test]
fn piped_input_follows_the_prompt_however_it_was_saved() {
    let model = TestModel::scripted(&Script::thinker());
    let tokens = |args: &[&str], input: &[u8]| {
        let args = [args, &["--report", "--max-tokens", "2"]].concat();
        model.run_with_input(&args, input).json()["usage"]["prompt_tokens"].clone()
    };
    let whole = tokens(&["Read:\n\n森\nb"], b"");
    let utf16: Vec<u8> = "\u{feff}森\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for input in ["森\nb".as_bytes(), "\u{feff}森\r\nb".as_bytes(), &utf16] {
        assert_eq!(tokens(&["Read:"], input), whole);
    }
    let shift_jis = model.run_with_input(&[], b"\x90\x58");
    assert!(shift_jis.code == 2 && shift_jis.stderr.contains("UTF-8"), "{shift_jis:?}");
}

#[test]
fn a_cut_answer_exits_3_unless_it_is_closed_or_free() {
    let model = TestModel::scripted(&Script::spacer());
    let base = ["--temperature", "0", "--max-tokens", "30", "--report", "?"];
    let string = json!({"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}).to_string();
    let cut = model.run(&[&base[..], &["--schema", &string]].concat());
    assert_eq!((cut.code, &cut.json()["finish"], &cut.json()["status"]), (3, &json!("length"), &json!("incomplete")));
    let closed = model.run(&[&base[..], &["--schema", &string, "--on-limit", "close"]].concat());
    assert_eq!(
        (closed.code, &closed.json()["finish"], &closed.json()["status"]),
        (0, &json!("closed"), &json!("repaired"))
    );

    let free = TestModel::scripted(&Script::thinker()).run(&["--temperature", "0", "--max-tokens", "1", "?"]);
    assert!(free.code == 0 && free.stderr.contains("token limit"), "{free:?}");
}

#[test]
fn a_trailing_optional_field_is_asked_for() {
    let model = TestModel::scripted(&Script::thinker());
    let properties = json!({"id": {"type": "integer"}, "tags": {"type": "array", "items": {"type": "string"}}});
    let schema = json!({"type": "object", "properties": properties, "required": ["id"]}).to_string();
    let ran = model.run(&["--schema", &schema, "?"]);
    assert!(ran.json()["tags"].is_array() && !ran.stderr.contains("warning"), "{ran:?}");
}

#[test]
fn wrong_input_gets_one_line_and_its_exit_code() {
    let model = TestModel::scripted(&Script::thinker());
    std::fs::write(model.folder.path().join("page.gguf"), "<!DOCTYPE html><html></html>").unwrap();
    let cases: [(&[&str], i32, &str); 12] = [
        (&["--temperature", "-1"], 2, "temperature"),
        (&["--temperature", "NaN"], 2, "temperature"),
        (&["--top-p", "1.5"], 2, "top-p"),
        (&["--logprobs", "21"], 2, "20"),
        (&["--max-tokens", "0"], 2, "at least 1"),
        (&["--threads", "0"], 2, "threads"),
        (&["--ctx", "4"], 2, "the context holds 4"),
        (&["--ctx", "99999999"], 2, "beyond the model's"),
        (&["--schema", "missing.json"], 2, "missing.json"),
        // The schema is refused before the model is looked for.
        (&["--schema", r#"{"enum": []}"#, "-m", "absent.gguf"], 2, "no value can satisfy"),
        (&["-m", "page.gguf"], 2, "HTML"),
        (&["--device", "cuda:99"], 1, "cuda"),
    ];
    for (args, code, cause) in cases {
        let ran = model.run(&[args, &["?"]].concat());
        let errors: Vec<_> = ran.stderr.lines().filter(|line| line.starts_with("error")).collect();
        assert_eq!((ran.code, ran.stdout.as_str(), errors.len()), (code, "", 1), "{args:?}: {ran:?}");
        assert!(errors[0].to_lowercase().contains(&cause.to_lowercase()), "{args:?}: {ran:?}");
    }
    assert_eq!(model.run(&[]).code, 2);
    assert_eq!(model.run_with_input(&["--format", "json"], b" \n").code, 2);
    assert_eq!(model.run(&["--threads", "1", "doctor"]).code, 2);
    assert_eq!(model.run(&["--max-tokens", "2", "--", "doctor"]).code, 0);
}

#[test]
fn options_that_cannot_do_what_was_meant_are_warned_of() {
    let model = TestModel::scripted(&Script::thinker());
    let cases: [(&[&str], &str); 3] = [
        (&["--choice", "はい、いいえ"], "only choice"),
        (&["--on-limit", "close"], "has a format"),
        (&["--think", "on", "--think-budget", "0"], "no room to think"),
    ];
    for (args, warning) in cases {
        let ran = model.run(&[args, &GREEDY, &["?"]].concat());
        assert!(ran.code == 0 && ran.stderr.contains(warning), "{ran:?}");
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let model = TestModel::scripted(&Script::new().otherwise(["x"]));
    let mut child =
        model.command().args(GREEDY).arg("?").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let output = child.wait_with_output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(!stderr.contains("error") && !stderr.contains("panic"), "{stderr}");
    assert_eq!(output.status.code(), Some(141));
}

#[cfg(unix)]
#[test]
fn ctrl_c_cancels_the_reply() {
    let model = TestModel::scripted(&Script::endless_thinker());
    let mut child = model.command().args(GREEDY).arg("?").stderr(Stdio::piped()).spawn().unwrap();
    let mut stderr = BufReader::new(child.stderr.take().unwrap());
    let mut seen = Vec::new();
    while !seen.ends_with(b"hmm") {
        assert!(stderr.read_until(b'm', &mut seen).unwrap() > 0);
    }
    assert!(std::process::Command::new("kill").args(["-INT", &child.id().to_string()]).status().unwrap().success());
    assert!(std::io::read_to_string(stderr).unwrap().contains("cancelled"));
    assert_eq!(child.wait().unwrap().code(), Some(130));
}

#[test]
fn doctor_and_bench_need_no_files() {
    let model = TestModel::scripted(&Script::thinker());
    let doctor = model.run(&["doctor", "--device", "cpu"]);
    assert!(doctor.code == 0 && doctor.stdout.contains("selection"), "{doctor:?}");
    assert_eq!(model.run(&["doctor", "--device", "vulkan:99"]).code, 1);
    let bench =
        model.run(&["bench", "--synthetic", "tiny", "--prompt", "8", "--decode", "4", "--runs", "1", "--json"]).json();
    assert_eq!([&bench["results"][0]["test"], &bench["results"][1]["test"]], ["prompt", "decode"]);
    assert!(bench["results"][1]["gb_per_s"].as_f64() > Some(0.0) && bench["bandwidth_gb_per_s"].as_f64() > Some(0.0));
    let plan = model.run(&["bench", "--synthetic", "8b", "--plan", "--json"]).json();
    assert_eq!([&plan["vulkan"][0]["dispatches"], &plan["cuda"][0]["dispatches"]], [36 * 5 + 6, 36 * 5 + 5]);
}
