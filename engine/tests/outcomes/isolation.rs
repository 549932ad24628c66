//! A document whose reader crashes or hangs fails alone.

use std::process::{Command, Stdio};
use std::time::Duration;

use crate::files::word;
use crate::responder;

/// Its end tags close nothing, so each element is checked against all the others, for minutes.
fn endless_page() -> String {
    "<div></b>".repeat(1_000_000)
}

#[cfg(target_os = "linux")]
#[test]
fn a_reader_that_meets_deep_nesting_or_runs_out_of_memory_fails_one_record() {
    let model = responder(&[("", "a")]);
    let files = [
        ("c.docx", word(&("<w:tbl><w:tr><w:tc>".repeat(6000) + &"</w:tc></w:tr></w:tbl>".repeat(6000))), "2000 deep"),
        (
            "d.html",
            "<tr><td>1</td><td>2</td></tr>".repeat(600_000).replacen("<tr>", "<table><tr>", 1).into(),
            "too much memory",
        ),
        ("e.html", "<p>fine</p>".into(), "null"),
    ];
    files.iter().for_each(|(name, bytes, _)| model.write(&format!("in/{name}"), bytes));
    let limits = "ulimit -d 400000; export QWEN_RUN_READ_TIMEOUT=600";
    let ran = model.run_limited(limits, "batch in -o out --threads 1 --parallel 1");
    assert!(ran.code == 3 && ran.stderr.ends_with("3 records: 1 answered, 2 error\n"), "{ran:?}");
    for (line, (name, _, cause)) in model.column("out", "").iter().zip(&files) {
        assert!(line["id"] == *name && line["error"].to_string().contains(cause), "{line}");
    }
    let ran = model.run_limited(limits, "Total? --source in/d.html");
    assert!(ran.code == 2 && ran.stderr.contains("in/d.html takes too much memory"), "{ran:?}");
}

#[test]
fn a_reader_that_never_ends_fails_one_record_and_is_not_run_again() {
    let model = responder(&[("", "a")]);
    model.write("in/a.html", endless_page());
    model.write("in/b.txt", "fine");
    assert_eq!(model.run_limited("export QWEN_RUN_READ_TIMEOUT=1", "batch in -o out").code, 3);
    assert!(model.column("out", "/error")[0].to_string().contains("not read in 1 s"));
    assert_eq!(model.column("out", "/usable"), [false, true]);

    // Any attempt to read the page would refuse this setting.
    let wrong = "export QWEN_RUN_READ_TIMEOUT=soon";
    assert_eq!(model.run_limited(wrong, "batch in -o out").code, 3);
    assert_eq!(model.run_limited(wrong, "batch in -o out --redo-failed").code, 2);
}

#[cfg(target_os = "linux")]
#[test]
fn a_batch_that_is_stopped_stops_its_reader_and_blames_no_file() {
    let model = responder(&[("", "a")]);
    model.write("in/a.html", endless_page());
    let wait_for = |is_done: &mut dyn FnMut() -> bool| {
        assert!((0..6000).any(|_| (std::thread::sleep(Duration::from_millis(10)), is_done()).1));
    };
    for (signal, code) in [("-INT", Some(130)), ("-KILL", None)] {
        let mut command = model.command();
        command.args(["batch", "in", "-o", "out"]).env("QWEN_RUN_READ_TIMEOUT", "600").stderr(Stdio::null());
        let (mut batch, mut reader) = (command.spawn().unwrap(), None);
        let parent = batch.id().to_string();
        // The state and the parent of a process.
        let status = |folder: &std::path::Path| {
            let stat = std::fs::read_to_string(folder.join("stat")).ok()?;
            let mut words = stat.rsplit_once(") ")?.1.split(' ').map(String::from);
            words.next().zip(words.next())
        };
        wait_for(&mut || {
            let mut all = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
            reader = all.find(|folder| status(folder).is_some_and(|(_, own)| own == parent));
            reader.is_some()
        });
        assert!(Command::new("kill").args([signal, &parent]).status().unwrap().success());
        assert_eq!((batch.wait().unwrap().code(), model.read("out")), (code, String::new()));
        wait_for(&mut || status(reader.as_ref().unwrap()).is_none_or(|(state, _)| state == "Z"));
    }
}
