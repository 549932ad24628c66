//! What an operator relies on: the log, the metrics, and the end of idle connections.

use std::io::{Read, Write};
use std::sync::{Mutex, mpsc};

use qwen_run::serve::{self, Level};
use qwen_run_models::synthetic::Script;
use serde_json::json;

use crate::common::TestModel;
use crate::harness::{Server, eventually, request, user};

#[test]
fn each_request_is_one_line_of_the_log_without_its_text() {
    let (model, (sender, lines)) = (TestModel::scripted(&Script::thinker()), mpsc::channel());
    let sender = Mutex::new(sender);
    let log =
        move |level, line: &str| drop((level == Level::Request).then(|| sender.lock().unwrap().send(line.to_owned())));
    let builder =
        serve::Server::builder().model(model.path.to_str().unwrap()).engine(|it| it.device(qwen_run::Device::Cpu));
    let server = builder.on_log(log).bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (address, shutdown, serving) = (server.address(), server.shutdown(), std::thread::spawn(|| server.run()));

    let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let body = request(json!({"model": "model", "messages": [user("secret")], "stream": true}));
    for (path, words) in [("api/chat?secret", "POST /api/chat 200 "), ("secret", "POST other 404 ")] {
        agent.post(format!("http://{address}/{path}")).send_json(&body).unwrap().body_mut().read_to_string().unwrap();
        let line = lines.recv().unwrap();
        assert!(
            line.contains(words)
                && !line.contains("secret")
                && line.contains("reply_tokens=10") == line.contains(" 200 "),
            "{line}"
        );
    }
    shutdown.now();
    serving.join().unwrap().unwrap();
    assert_eq!(lines.try_iter().count(), 0);
}

#[test]
fn the_metrics_count_requests_tokens_and_verdicts() {
    let server = Server::start(&[]);
    server.chat(json!({"format": "json"})).ok();
    server.chat(json!({"model": "absent"}));
    drop(server.occupy(json!({})));
    for line in [
        "qwen_run_requests_total{route=\"/api/chat\",status=\"200\"} 1",
        "qwen_run_requests_total{route=\"/api/chat\",status=\"404\"} 1",
        "qwen_run_requests_total{route=\"/api/chat\",status=\"499\"} 1",
        "qwen_run_request_duration_seconds_count{route=\"/api/chat\"} 3",
        "qwen_run_answers_total{status=\"valid\"} 1",
        "qwen_run_loaded_models 2",
        "qwen_run_open_requests 1",
    ] {
        eventually(|| server.get("/metrics").text.lines().any(|it| it == line));
    }
}

#[test]
fn a_connection_that_sends_no_whole_request_is_closed_but_a_slow_reply_is_not() {
    let server = Server::start(&["--idle-timeout", "500ms"]);
    let mut running = server.occupy(json!({}));
    for sent in ["", "GET /health HTTP/1.1\r\nHo", "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"] {
        let (mut connection, mut reply) = (server.connect(), String::new());
        connection.write_all(sent.as_bytes()).unwrap();
        connection.read_to_string(&mut reply).unwrap();
        assert_eq!(reply.contains("200 OK"), sent.ends_with('\n'), "{reply}");
    }
    running.read_exact(&mut [0; 4096]).unwrap();
    assert!(server.get("/metrics").text.contains("qwen_run_open_requests 2"));
}
