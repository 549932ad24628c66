//! `ps` and `stop`.

use serde_json::json;

use crate::harness::Server;

#[test]
fn ps_lists_a_loaded_model_and_stop_unloads_it() {
    let mut server = Server::start(&[]);
    server.chat(json!({})).ok();
    let name = server.loaded().remove(0);
    let run = |server: &Server, args: &[&str]| server.home.run(&[args, &["--host", &server.address]].concat());

    let ran = run(&server, &["ps"]);
    assert!(ran.code == 0 && [&name, "cpu", "minutes from now"].iter().all(|it| ran.stdout.contains(it)), "{ran:?}");
    assert_eq!(run(&server, &["stop", "absent"]).code, 2);
    assert_eq!(run(&server, &["stop", &name]).code, 0);
    assert_eq!(run(&server, &["ps"]).stdout.lines().count(), 1);

    server.process.kill().unwrap();
    server.process.wait().unwrap();
    let ran = run(&server, &["ps"]);
    assert!(ran.code == 1 && ran.stderr.contains("qwen-run serve"), "{ran:?}");
}
