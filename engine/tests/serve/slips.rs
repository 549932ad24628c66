//! Slips in what a client sends.

use serde_json::{Value, json};

use crate::harness::{Server, request, text, user};

fn function(name: &str, parameters: Value) -> Value {
    json!({"type": "function", "function": {"name": name, "parameters": parameters}})
}

#[test]
fn a_faulty_tool_costs_neither_itself_nor_the_others() {
    let server = Server::start(&[]);
    let sound = function("count", json!({"properties": {"n": {"type": "integer"}}, "required": ["n"]}));
    for faulty in [
        function("other", json!({"type": "OBJECT", "properties": {"city": {"type": "STRING", "required": true}}})),
        function("other", json!({"properties": {"unit": {"$ref": "#/$defs/Unit"}}})),
        function("other", json!({"type": "object", "properties": []})),
        function("other", json!({"type": "object", "required": ["a"], "additionalProperties": false})),
    ] {
        for name in ["count", "other"] {
            let tools = json!([sound, faulty, sound, {"type": "web_search"}, {"function": {"name": ""}}]);
            let reply = server
                .chat(json!({"model": "caller", "tools": tools, "tool_choice": {"function": {"name": name}}}))
                .ok();
            assert_eq!(reply["message"]["tool_calls"][0]["function"]["name"], name, "{reply}");
            let warnings = reply["warnings"].to_string();
            assert!(
                ["is faulty", "tools[2]", "tools[3]", "tools[4]"].iter().all(|it| warnings.contains(it)),
                "{warnings}"
            );
        }
    }
}

#[test]
fn grouped_tools_are_offered_and_their_calls_name_the_group() {
    let server = Server::start(&[]);
    let group = |name| json!({"type": "namespace", "name": name, "tools": [{"type": "function", "name": "count"}]});
    for expected in ["stock", "staff"] {
        let choice = json!({"type": "function", "name": "count", "namespace": expected});
        let reply = server
            .respond(json!({"model": "caller", "tools": [group("stock"), group("staff")], "tool_choice": choice}))
            .ok();
        assert_eq!((text(&reply["output"][1]["namespace"]), text(&reply["output"][1]["name"])), (expected, "count"));
    }
}

#[test]
fn there_may_be_as_many_tools_as_fit_the_context() {
    let tools: Value = (0..200).map(|n| json!({"function": {"name": format!("t{n}")}})).collect();
    let reply = Server::start(&[]).chat(json!({"model": "caller", "tools": tools, "tool_choice": "required"})).ok();
    assert!(text(&reply["message"]["tool_calls"][0]["function"]["name"]).starts_with('t'), "{reply}");
}

#[test]
fn a_damaged_history_is_shown_as_it_is() {
    let server = Server::start(&[]);
    let call = json!({"role": "assistant", "tool_calls": [{"function": {"name": "count", "arguments": "{\"n\": 4"}}]});
    let messages =
        json!([user("?"), {"role": "thinking", "content": "Hmm."}, call, {"role": "tool", "content": [{"error": 1}]}]);
    for model in ["thinker", "xml-caller"] {
        let prompt = server.rendered(json!({"model": model, "messages": messages}));
        assert!(["\": 4", "{\"error\":1}"].iter().all(|part| prompt.contains(part)), "{prompt}");
    }
    let body = request(json!({"messages": [user("great HALF")], "_debug_render_only": true}))
        .to_string()
        .replace("HALF", "\\ud83d");
    assert!(server.send("POST", "/api/chat", &[], body.as_bytes()).text.contains("great \u{fffd}"));
}
