//! Ollama's protocol.

use serde_json::{Value, json};

use crate::common::flag_and_count;
use crate::harness::{Server, THOUGHT, assert_satisfies, bytes, joined, merged, names, request, text};

#[test]
fn a_stream_adds_up_to_the_whole_reply() {
    let server = Server::start(&[]);
    let asked = json!({"format": flag_and_count(), "logprobs": true, "top_logprobs": 3, "tools": []});
    let whole = server.chat(asked.clone()).ok();
    assert_eq!((&whole["model"], &whole["message"]["role"]), (&json!("thinker"), &json!("assistant")));
    assert_eq!(whole["logprobs"][0]["top_logprobs"].as_array().unwrap().len(), 3);

    let streamed = server.chat(merged(asked, json!({"stream": null})));
    assert_eq!(streamed.header("content-type"), "application/x-ndjson");
    let frames = streamed.frames();
    assert_eq!(joined(&frames, "/message/thinking"), THOUGHT);
    assert_eq!(joined(&frames, "/message/content"), whole["message"]["content"]);
    let logprobs: Value = frames.iter().filter_map(|frame| frame["logprobs"].as_array()).flatten().cloned().collect();
    assert_eq!(bytes(&logprobs), bytes(&whole["logprobs"]));

    let (last, rest) = frames.split_last().unwrap();
    assert!(rest.iter().all(|frame| frame["done"] == false && frame["message"]["content"].is_string()));
    for reply in [last, &whole] {
        assert_eq!(
            (&reply["done"], &reply["done_reason"], &reply["answer_status"]),
            (&json!(true), &json!("stop"), &json!("valid"))
        );
        for name in [
            "total_duration",
            "load_duration",
            "prompt_eval_count",
            "prompt_eval_duration",
            "eval_count",
            "eval_duration",
        ] {
            assert!(reply[name].as_u64() > Some(0), "{name}: {reply}");
        }
    }
    assert_eq!(last["prompt_cached_count"], (last["prompt_eval_count"].as_u64().unwrap() - 1) / 64 * 64);
}

#[test]
fn generate_takes_a_system_prompt_or_a_raw_one() {
    let server = Server::start(&[]);
    let rendered = |changes| {
        server.generate(merged(json!({"_debug_render_only": true}), changes)).ok()["_debug_info"]["rendered_template"]
            .take()
    };
    assert!(text(&rendered(json!({"system": "Be brief."}))).starts_with("<|im_start|>system\nBe brief."));
    assert_eq!(rendered(json!({"raw": true, "prompt": "<think>"})), "<think>");
    let frames = server.generate(json!({"raw": true, "prompt": "<think>", "stream": true})).frames();
    assert_eq!((joined(&frames, "/thinking").as_str(), joined(&frames, "/response").as_str()), (THOUGHT, "```json"));
    server.generate(json!({"raw": true, "system": "Be brief."})).assert_refused(400, "system");
}

#[test]
fn thinking_follows_the_request_and_the_model() {
    let server = Server::start(&[]);
    let thinking = |changes| server.chat(changes).ok()["message"]["thinking"].take();
    for think in [json!(null), json!(true), json!("high")] {
        assert_eq!(thinking(json!({"think": think})), THOUGHT);
    }
    assert_eq!(thinking(json!({"think": false})), Value::Null);
    assert_eq!(thinking(json!({"model": "plain"})), Value::Null);
    server.chat(json!({"model": "plain", "think": true})).assert_refused(400, "cannot think");
    assert_eq!(thinking(json!({"model": "endless", "think_budget": 3})), "Okay hmm hmm");
    assert_eq!(thinking(json!({"model": "endless", "options": {"think_budget": 2}})), "Okay hmm");
}

#[test]
fn our_own_options_are_defaults_of_the_server_and_fields_of_a_request() {
    let optional =
        json!({"type": "object", "properties": {"colour": {"type": "boolean"}}, "additionalProperties": false});
    let cut = json!({"format": flag_and_count(), "think": false, "options": {"num_predict": 3}});
    let on = json!({"require_all": true, "schema_prompt": true, "on_limit": "close"});
    let off = json!({"require_all": false, "schema_prompt": false, "on_limit": "fail"});
    let plain = Server::start(&["--no-schema-prompt"]);
    let strict = Server::start(&[
        "--require-all",
        "--schema-prompt",
        "--on-limit",
        "close",
        "--think-budget",
        "1",
        "--think",
        "on",
    ]);
    for (server, fields, is_on) in
        [(&plain, json!({}), false), (&plain, on, true), (&strict, json!({}), true), (&strict, off, false)]
    {
        let asked = merged(json!({"format": optional, "think": false, "options": {"seed": 1}}), fields.clone());
        assert_eq!(server.rendered(asked.clone()).contains("colour"), is_on);
        let reply = server.chat(asked).ok();
        assert!(!is_on || text(&reply["message"]["content"]).contains("colour"), "{reply}");

        let reply = server.chat(merged(cut.clone(), fields)).ok();
        assert_eq!(
            (text(&reply["done_reason"]), text(&reply["answer_status"])),
            ("length", if is_on { "repaired" } else { "incomplete" })
        );
        if is_on {
            assert_satisfies(&reply["message"]["content"], &flag_and_count());
        }
    }
    assert_eq!(strict.chat(json!({})).ok()["message"]["thinking"], "Okay");
    assert_eq!(strict.chat(json!({"model": "plain"})).ok()["message"]["content"], "```json");
}

#[test]
fn what_would_change_the_answer_is_refused_by_name() {
    let server = Server::start(&[]);
    for (changes, name) in [
        (json!({"messages": [{"role": "user", "content": "?", "images": ["./a.png"]}]}), "messages[0].images"),
        (json!({"messages": [{"role": "narrator"}]}), "messages[0].role"),
        (json!({"messages": [{"role": "user", "content": 7}]}), "messages[0].content"),
        (json!({"messages": "?"}), "messages"),
        (json!({"model": null}), "model"),
        (json!({"format": "yaml"}), "format"),
        (json!({"think": "maybe"}), "think"),
        (json!({"keep_alive": "soon"}), "keep_alive"),
        (json!({"on_limit": "panic"}), "on_limit"),
        (json!({"options": []}), "options"),
        (json!({"options": {"mirostat": 2}}), "options.mirostat"),
        (json!({"options": {"temperature": "hot"}}), "options.temperature"),
        (json!({"options": {"temperature": -1}}), "temperature"),
        (json!({"options": {"num_ctx": 2.5}}), "options.num_ctx"),
        (json!({"logprobs": true, "top_logprobs": 21}), "20"),
    ] {
        server.chat(merged(changes, json!({"stream": true}))).assert_refused(400, name);
    }
    for (name, value) in [("images", json!(["./a.png"])), ("suffix", json!("}")), ("template", json!("{{ .Prompt }}"))]
    {
        server.generate(json!({name: value})).assert_refused(400, name);
    }
    assert!(server.loaded().is_empty(), "a refused request loads nothing");
}

#[test]
fn what_would_not_is_accepted() {
    let server = Server::start(&[]);
    let options = json!({
        "num_thread": 64, "num_gpu": 99, "num_batch": 8, "use_mmap": false, "num_keep": 4, "mirostat": 0, "typical_p": 1.0,
        "frequency_penalty": 0, "repeat_last_n": 64, "num_ctx": 1e6, "num_predict": -1, "seed": -1, "top_k": null, "stop": [],
    });
    let messages = json!([{"role": "USER", "content": "?", "images": []}]);
    let body = request(json!({"model": "Thinker:latest", "options": options, "messages": messages, "format": ""}));
    let reply = server
        .send("POST", "/api/chat", &[("content-type", "text/plain")], format!("\u{feff}{body}\r\n").as_bytes())
        .ok();
    assert_eq!((text(&reply["model"]), text(&reply["message"]["content"])), ("Thinker:latest", "```json"));
    assert_eq!(reply["warnings"], Value::Null);
    assert_eq!(
        server.chat(json!({"options": {"temprature": 0}})).ok()["warnings"],
        json!(["unknown options were ignored: temprature"])
    );
    assert_eq!(server.chat(json!({"options": {"stop": ["js"]}})).ok()["message"]["content"], "```");
    assert_satisfies(&server.chat(json!({"format": "json"})).ok()["message"]["content"], &json!({"type": "object"}));
}

#[test]
fn models_are_listed_and_shown() {
    let server = Server::start(&[]);
    assert!(server.get("/").text.starts_with("Ollama is running"));
    assert_eq!(server.get("/api/version").ok()["qwen_run_version"], env!("CARGO_PKG_VERSION"));
    let tags = server.get("/api/tags").ok();
    assert_eq!(
        names(&tags["models"], "name"),
        ["thinker", "endless", "quitter", "spacer", "plain", "caller", "xml-caller"]
    );
    assert_eq!(
        (text(&tags["models"][0]["digest"]).len(), text(&tags["models"][0]["details"]["family"])),
        (64, "qwen3")
    );
    let show = |model: &str| server.post("/api/show", json!({"model": model}));
    assert_eq!(show("thinker").ok()["capabilities"], json!(["completion", "tools", "thinking"]));
    assert_eq!(show("plain").ok()["capabilities"], json!(["completion", "tools"]));
    for model in tags["models"].as_array().unwrap() {
        assert_eq!(model["capabilities"], show(text(&model["name"])).ok()["capabilities"]);
    }
    assert!(show("plain").ok()["model_info"]["qwen3.context_length"].is_u64());
    show("absent").assert_refused(404, "not found");
    server.get("/api/chat").assert_refused(405, "GET");
    server.post("/api/create", json!({})).assert_refused(404, "/api/create");
    assert!(server.loaded().is_empty());
}
