//! `--redo-failed`.

use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::common::TestModel;
use crate::responder;

/// A journal `out` in which every other record was too long for the context.
fn half_failed(count: usize) -> TestModel {
    let model = responder(&[("", "a")]);
    model.write("in.txt", format!("short\n{}\n", "1".repeat(80)).repeat(count / 2));
    assert_eq!(model.batch("in.txt", "out", &["--ctx", "60"]).code, 3);
    model
}

fn usable_lines(model: &TestModel) -> Vec<String> {
    model.read("out").lines().step_by(2).map(String::from).collect()
}

#[test]
fn only_failed_records_are_answered_again_and_each_line_says_how() {
    let (model, larger) = (half_failed(4), responder(&[("", "better")]));
    let before = usable_lines(&model);
    assert!(model.batch("in.txt", "out", &[]).stderr.contains("--redo-failed"));
    assert_eq!(model.batch("in.txt", "out", &["--redo-failed", "-m", larger.path.to_str().unwrap()]).code, 0);
    assert_eq!(model.column("out", "/content"), ["a", "better", "a", "better"]);
    assert_eq!(usable_lines(&model), before);
    let models = model.column("out", "/batch/settings/model");
    assert!(models[0] != models[1] && models[1] == models[3]);

    // The first command still resumes it.
    model.write("in.txt", model.read("in.txt") + "short\n");
    assert_eq!(model.batch("in.txt", "out", &["--ctx", "60"]).code, 0);
    assert_eq!(model.column("out", "/id"), [1, 2, 3, 4, 5]);
}

#[test]
fn a_failed_record_may_be_mended_but_no_other() {
    let model = half_failed(2);
    model.write("in.txt", "other\nmended\n");
    assert_eq!(model.batch("in.txt", "out", &["--ctx", "60", "--redo-failed"]).code, 2);
    model.write("in.txt", "short\nmended\n");
    assert_eq!(model.batch("in.txt", "out", &["--ctx", "60", "--redo-failed"]).code, 0);
}

#[test]
fn a_kill_at_any_moment_loses_nothing() {
    let model = half_failed(600);
    let (before, ids) = (usable_lines(&model), (1..=600).map(|id| json!(id)).collect::<Vec<Value>>());
    let size = || model.folder.path().join("out.redo").metadata().map_or(0, |metadata| metadata.len());
    let (mut random, mut kills, mut answered) = (fastrand::Rng::with_seed(1), 0, 0);
    for _ in 0..10 {
        let (args, first) = (["batch", "in.txt", "-o", "out", "--threads", "1", "--redo-failed"], size());
        let mut child = model.command().args(args).stderr(Stdio::null()).spawn().unwrap();
        while size() == first && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        std::thread::sleep(Duration::from_micros(random.u64(..60_000)));
        child.kill().unwrap();
        kills += usize::from(!child.wait().unwrap().success());

        assert_eq!((model.column("out", "/id"), usable_lines(&model)), (ids.clone(), before.clone()));
        assert_eq!(model.run(&["table", "out", "-o", "t.csv"]).code, 0);
        let now = model.read("t.csv").matches(",answered").count();
        assert!(now >= answered, "{now} after {answered}");
        answered = now;
    }
    assert_eq!(model.batch("in.txt", "out", &["--redo-failed"]).code, 0);
    assert_eq!((model.column("out", "/id"), usable_lines(&model)), (ids, before));
    assert!(kills > 0 && size() == 0);
}
