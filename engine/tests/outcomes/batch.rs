//! What a batch writes.

use qwen_run::batch::Batch;
use qwen_run::{Cancel, Error, Format, Options, Rule, Ruling, Think};
use qwen_run_models::synthetic::Script;
use serde_json::{Value, json};

use crate::common::TestModel;
use crate::responder;

#[test]
fn each_answer_equals_its_answer_alone_and_the_prefix_is_read_once() {
    let model = TestModel::random();
    let texts: Vec<String> = (0..9).map(|n| format!("{n}{}", " so?".repeat(n))).collect();
    model.write("in.txt", texts.join("\n"));
    let (prefix, pattern) = ("1".repeat(100), "[a-z ]{4,24}\\.");
    let template = format!("{prefix} {{text}}");
    let args = ["--template", &template, "--regex", pattern, "--seed", "3", "--think", "off", "--parallel", "4"];
    assert_eq!(model.batch("in.txt", "out", &[&args[..], &["--logprobs", "1"]].concat()).code, 0);

    let engine = model.builder().parallel(1).load().unwrap();
    let alone = texts.iter().map(|text| {
        let request = engine.ask(format!("{prefix} {text}")).format(Format::regex(pattern).unwrap());
        let logprobs = request.seed(3).think(Think::Off).logprobs(1).run().unwrap().logprobs;
        serde_json::from_str::<Value>(&serde_json::to_string(&logprobs).unwrap()).unwrap()
    });
    assert_eq!(model.column("out", "/logprobs"), alone.collect::<Vec<_>>());
    let cached = model.column("out", "/usage/cached_tokens");
    assert_eq!(cached.iter().filter(|tokens| tokens.as_u64() < Some(100)).count(), 1, "{cached:?}");
}

#[test]
fn a_bad_record_gets_an_error_line_and_the_rest_go_on() {
    let model = responder(&[("first", "a"), ("", "b")]);
    let too_long = json!({"id": "long", "prompt": "1".repeat(200)}).to_string();
    let records: [(&[u8], Value, &str); 10] = [
        (br#"{"id": "x", "prompt": "first"}"#, json!("x"), "a"),
        (b"{\"id\": \"torn", json!(2), "not a JSON object"),
        (b"[1]", json!(3), "not a JSON object"),
        (b"{\"prompt\": \"\x90\x58\"}", json!(4), "UTF-8"),
        (br#"{"id": [5], "text": "?"}"#, json!([5]), "--template"),
        (br#"{"prompt": " ", "messages": []}"#, json!(6), "both"),
        (br#"{"messages": [{"role": "king", "content": "?"}]}"#, json!(7), "king"),
        (br#"{"messages": []}"#, json!(8), "no messages"),
        (too_long.as_bytes(), json!("long"), "context"),
        (br#"{"id": null, "messages": [{"role": "user", "content": "last"}]}"#, json!(10), "b"),
    ];
    model.write("in.jsonl", records.iter().map(|(line, ..)| *line).collect::<Vec<_>>().join(&b'\n'));
    for _run_and_resume in 0..2 {
        let ran = model.batch("in.jsonl", "out", &["--choice", "a,b", "--ctx", "100"]);
        assert!(ran.code == 3 && ran.stderr.ends_with("10 records: 2 valid, 8 error\n"), "{ran:?}");
    }
    let lines = model.column("out", "");
    assert_eq!(lines.len(), records.len());
    for (line, (_, id, expected)) in lines.iter().zip(records) {
        assert_eq!((&line["id"], &line["usable"]), (&id, &json!(expected.len() == 1)));
        assert!(line["content"] == expected || line["error"].as_str().unwrap().contains(expected), "{line}");
    }
}

#[test]
fn a_template_takes_any_fields_as_they_are_spelled() {
    let model = responder(&[("1.50 [1, 2] () {b} 森", "yes"), ("", "no")]);
    let id = "123456789012345678901234567890";
    let input = format!(r#"{{"id": {id}, "a": 1.50, "b": [1, 2], "c": null, "d": "{{b}} \u68ee"}}"#);
    let args = ["batch", "-", "-o", "out", "--template", "{a} {b} ({c}) {d}"];
    assert_eq!(model.run_with_input(&args, input.as_bytes()).code, 0);
    assert!(model.read("out").starts_with(&format!(r#"{{"id":{id},"content":"yes""#)), "{}", model.read("out"));
}

#[test]
fn shards_cover_every_record_once_from_zero_or_from_one() {
    let model = responder(&[("", "a")]);
    model.write("in.txt", "?\n".repeat(7));
    for (shard, ids) in [("1/3", &[1, 4, 7][..]), ("2/3", &[2, 5]), ("3/3", &[3, 6]), ("0/3", &[3, 6]), ("9/9", &[])] {
        let output = shard.replace('/', "of");
        assert_eq!(model.batch("in.txt", &output, &["--shard", shard]).code, 0);
        assert_eq!(model.column(&output, "/id"), ids);
    }
    for shard in ["4/3", "0/0", "1"] {
        assert_eq!(model.batch("in.txt", "out", &["--shard", shard]).code, 2);
    }
}

#[cfg(unix)]
#[test]
fn a_slow_record_holds_up_no_other() {
    let model = responder(&[("first", "slow"), ("last", "end"), ("", "a")]);
    model.write("in.txt", format!("first\n{}last", "?\n".repeat(200)));
    let first_waits_for_last = "case $(cat) in slow) until test -e ended; do sleep 0.1; done;; end) touch ended;; esac";
    let ran = model.batch(
        "in.txt",
        "out",
        &["--parallel", "2", "--validate", first_waits_for_last, "--validate-timeout", "120"],
    );
    assert_eq!((ran.code, model.column("out", "/id")), (0, (1..=202).map(Value::from).collect()), "{ran:?}");
}

#[cfg(unix)]
#[test]
fn a_fault_of_the_run_ends_it_and_writes_no_error_lines() {
    let model = responder(&[("", "a")]);
    model.write("in.txt", "?\n?\n");
    for (args, code) in [(["--validate", "./absent"], 1), (["--think", "on"], 2), (["--parallel", "0"], 2)] {
        assert_eq!((model.batch("in.txt", "out", &args).code, model.read("out")), (code, String::new()));
    }
    assert_eq!(model.batch("in.txt", "out", &["--validate", "kill -9 $$"]).code, 3);
    assert_eq!(model.column("out", "/error").iter().filter(|error| error.is_string()).count(), 2);
}

#[test]
fn free_answers_that_were_cut_are_counted() {
    let model = TestModel::scripted(&Script::new().otherwise(["more"]));
    model.write("in.txt", "?\n?\n");
    for _run_and_resume in 0..2 {
        let ran = model.batch("in.txt", "out", &["--think", "off", "--temperature", "0", "--max-tokens", "3"]);
        assert!(ran.code == 0 && ran.stderr.ends_with("2 records: 2 cut at the token limit\n"), "{ran:?}");
    }
}

#[test]
fn the_library_and_the_command_resume_each_other() {
    let model = responder(&[("", "a")]);
    model.write("in.txt", "?\n");
    assert_eq!(model.batch("in.txt", "out", &["--template", "Say {text}", "--seed", "1"]).code, 0);
    model.write("in.txt", "?\n?\n?\n");
    let mut options = Options::default();
    options.seed = Some(1);
    let batch = Batch::builder(model.folder.path().join("in.txt"), model.folder.path().join("out"));
    let batch = batch.template("Say {text}".parse().unwrap()).options(options);

    let (engine, cancel, mut seen) = (model.engine(), Cancel::new(), Vec::new());
    cancel.cancel();
    let summary = batch.clone().cancel_on(&cancel).open().unwrap().run(&engine, |_| {}).unwrap();
    assert_eq!((summary.cancelled, summary.to_string()), (true, "1 of 3 records: 1 answered".into()));
    let summary = batch.clone().open().unwrap().run(&engine, |so_far| seen.push(so_far.done)).unwrap();
    assert_eq!((summary.cancelled, summary.usable, seen), (false, 3, vec![1, 2, 3]));
    let refusal = batch.setting("rules", &2).open().unwrap().run(&engine, |_| {}).unwrap_err();
    assert!(refusal.is_input() && refusal.to_string().contains("rules was unset"), "{refusal}");
    assert_eq!(model.batch("in.txt", "out", &["--template", "Say {text}", "--seed", "1"]).code, 0);
}

#[test]
fn lack_of_memory_fails_one_record_and_a_lost_device_ends_the_run() {
    let model = responder(&[("first", "memory"), ("last", "device"), ("", "a")]);
    let mut options = Options::default();
    options.rules.push(Rule::fallible("fault", |answer, _| match answer {
        "memory" => Err(Error::OutOfMemory("no memory".into())),
        "device" => Err(Error::Device("lost".into())),
        _ => Ok(Ruling::Accept),
    }));
    let batch = Batch::builder(model.folder.path().join("in.txt"), model.folder.path().join("out")).options(options);
    let run = |input: &str| {
        model.write("in.txt", input);
        batch.clone().open().unwrap().run(&model.engine(), |_| {})
    };
    assert_eq!(run("first\n?\n").unwrap().to_string(), "2 records: 1 valid, 1 error");
    assert!(matches!(run("first\n?\nlast\n").map_err(Error::from), Err(Error::Device(_))));
    assert_eq!(model.column("out", "/error"), [json!("no memory"), Value::Null]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_thread_that_cannot_start_is_a_failure_with_its_cause() {
    let model = responder(&[("", "a")]);
    model.write("in.txt", "?\n");
    // Each thread's stack takes 1 GiB of the limit, so each of these limits lets one more start.
    let limits = (1..=5).map(|gibibytes| (gibibytes << 20, ""));
    for (kibibytes, format) in limits.chain([(100 << 10, "--regex a")]) {
        let limits = format!("ulimit -d {kibibytes}; export RUST_MIN_STACK={}", 1 << 30);
        let ran = model.run_limited(&limits, &format!("batch in.txt -o out --threads 1 {format}"));
        assert!(ran.code == 1 && ran.stderr.contains("cannot start"), "{kibibytes}: {ran:?}");
        assert_eq!(model.read("out"), "");
    }
}
