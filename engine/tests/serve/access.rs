//! Who may use the server, and what they can name.

use serde_json::json;

use crate::harness::{Server, request};

#[test]
fn foreign_hosts_and_origins_are_refused() {
    let server = Server::start(&["--allow-origin", "https://app.example", "--allow-host", "proxy.example"]);
    let get = |name, value| server.send("GET", "/api/tags", &[(name, value)], b"");
    let own_name = sysinfo::System::host_name().unwrap();
    for host in ["localhost:1", "LOCALHOST", "127.0.0.1", "[::1]:1", "0.0.0.0:1", "proxy.example:443"]
        .into_iter()
        .chain(["host.docker.internal:1", "Laptop.local", "172.17.0.1:1", &own_name])
    {
        assert_eq!(get("host", host).status, 200, "{host}");
    }
    for host in ["other.example", "localhost.example", "127.0.0.1.example:1", "192.0.2.1", "a.local.example"] {
        get("host", host).assert_refused(403, "--allow-host");
    }
    for origin in
        ["http://localhost:3000", "https://app.example", "app://obsidian.md", "file://", "vscode-webview://a1"]
    {
        assert_eq!(get("origin", origin).header("access-control-allow-origin"), origin);
    }
    for origin in [
        "https://other.example",
        "null",
        "http://localhost.example",
        "http://app.example",
        "http://a@localhost",
        "http://printer.local",
    ] {
        let reply = server.send("POST", "/api/chat", &[("origin", origin)], request(json!({})).to_string().as_bytes());
        reply.assert_refused(403, "--allow-origin");
        assert_eq!(reply.header("access-control-allow-origin"), "");
    }
    assert!(server.loaded().is_empty());
}

#[test]
fn a_key_guards_every_route_but_the_preflight() {
    let server = Server::start(&["--api-key", "sesame"]);
    for path in ["/", "/api/tags", "/v1/models", "/metrics", "/nowhere"] {
        server.get(path).assert_refused(401, "API key");
    }
    let chat =
        |key| server.send("POST", "/api/chat", &[("authorization", key)], request(json!({})).to_string().as_bytes());
    for wrong in ["Bearer sesam", "Bearer sesame2", "Basic sesame", "sesame"] {
        chat(wrong).assert_refused(401, "API key");
    }
    assert_eq!(chat("Bearer sesame").ok()["done"], true);
    assert_eq!(server.send("GET", "/v1/models", &[("x-api-key", "sesame")], b"").status, 200);
    assert_eq!(server.get("/health").ok()["status"], "ok");
    let asks = [("origin", "http://localhost:3000"), ("access-control-request-headers", "authorization")];
    let preflight = server.send("OPTIONS", "/api/chat", &asks, b"");
    assert_eq!((preflight.status, preflight.header("access-control-allow-headers")), (204, "authorization"));
}

#[test]
fn a_request_cannot_name_a_path() {
    let server = Server::start(&[]);
    let folder = server.home.folder.path();
    std::fs::create_dir(folder.join("near")).unwrap();
    std::fs::copy(&server.home.path, folder.join("near/by")).unwrap();
    for name in
        [server.home.path.to_str().unwrap(), "model.gguf", "./model.gguf", "model", "near/by", "near/../model.gguf", ""]
    {
        for path in ["/api/chat", "/api/show", "/v1/chat/completions"] {
            server.post(path, request(json!({"model": name}))).assert_refused(404, "not found");
        }
        assert_ne!(server.post("/api/pull", json!({"model": name})).status, 200, "{name}");
    }
}

#[test]
fn wrong_flags_stop_the_server_from_starting() {
    let server = Server::start(&[]);
    for (args, code, words) in [
        (["--host", server.address.as_str()].as_slice(), 1, "--host"),
        (&["--host", ":0", "-m", "absent.gguf"], 2, "absent.gguf"),
        (&["--host", ":0", "-m", "model.gguf", "-m", "./model.gguf"], 2, "rename"),
        (&["--host", ":0", "--api-key", ""], 2, "API key"),
        (&["--host", ":0", "--parallel", "0"], 2, "at once"),
        (&["--host", ":0", "--allow-origin", "*"], 2, "origin"),
    ] {
        let ran = server.home.run(&[&["serve"], args].concat());
        assert!(ran.code == code && ran.stderr.contains(words), "{ran:?}");
    }
}
