//! OpenAI's protocols.

use serde_json::{Value, json};

use crate::common::flag_and_count;
use crate::harness::{Server, THOUGHT, assert_satisfies, bytes, joined, merged, names, parse, text};

#[test]
fn a_streamed_completion_adds_up_to_the_whole() {
    let server = Server::start(&[]);
    let format =
        json!({"type": "json_schema", "json_schema": {"name": "it", "strict": true, "schema": flag_and_count()}});
    let asked = json!({"response_format": format, "logprobs": true, "messages": [{"role": "user", "content": [{"type": "text", "text": "?"}]}]});
    let whole = server.complete(asked.clone()).ok();
    let (choice, content) = (&whole["choices"][0], &whole["choices"][0]["message"]["content"]);
    assert_satisfies(content, &flag_and_count());
    assert_eq!((text(&choice["finish_reason"]), text(&choice["message"]["reasoning"])), ("stop", THOUGHT));
    assert_eq!(bytes(&choice["logprobs"]["content"]), text(content).as_bytes());
    assert_eq!(whole["usage"]["completion_tokens"], choice["logprobs"]["content"].as_array().unwrap().len() + 8);

    let streamed = server.complete(merged(asked, json!({"stream": true, "stream_options": {"include_usage": true}})));
    assert!(streamed.header("content-type") == "text/event-stream" && streamed.text.ends_with("\n\ndata: [DONE]\n\n"));
    let frames = streamed.frames();
    assert_eq!(joined(&frames, "/choices/0/delta/content"), *content);
    assert_eq!(joined(&frames, "/choices/0/delta/reasoning"), THOUGHT);
    assert_eq!(joined(&frames, "/choices/0/finish_reason"), "stop");
    assert_eq!(frames.last().unwrap()["usage"]["total_tokens"], whole["usage"]["total_tokens"]);
}

#[test]
fn thinking_and_token_limits_work() {
    let server = Server::start(&[]);
    for off in [json!({"think": false}), json!({"reasoning_effort": "none"}), json!({"reasoning": {"effort": "none"}})]
    {
        assert_eq!(server.complete(off.clone()).ok()["choices"][0]["message"]["reasoning"], Value::Null);
        assert_eq!(names(&server.respond(off).ok()["output"], "type"), ["message"]);
    }
    for name in ["max_tokens", "max_completion_tokens"] {
        let reply = server.complete(json!({name: 1})).ok();
        assert_eq!(
            (&reply["usage"]["completion_tokens"], text(&reply["choices"][0]["finish_reason"])),
            (&json!(1), "length")
        );
    }
    let reply = server.respond(json!({"max_output_tokens": 1})).ok();
    assert_eq!(
        (text(&reply["status"]), text(&reply["incomplete_details"]["reason"])),
        ("incomplete", "max_output_tokens")
    );
}

#[test]
fn a_streamed_response_opens_and_closes_each_item() {
    let server = Server::start(&[]);
    let asked = json!({"text": {"format": {"type": "json_schema", "name": "it", "schema": flag_and_count()}}, "include": ["message.output_text.logprobs"]});
    let whole = server.respond(asked.clone()).ok();
    let part = &whole["output"][1]["content"][0];
    assert_satisfies(&part["text"], &flag_and_count());
    assert_eq!(bytes(&part["logprobs"]), text(&part["text"]).as_bytes());
    assert_eq!(whole["output"][0]["summary"][0]["text"], THOUGHT);

    let streamed = server.respond(merged(asked, json!({"stream": true})));
    assert!(streamed.text.starts_with("event: response.created\ndata: "));
    let frames = streamed.frames();
    assert!(frames.iter().enumerate().all(|(number, frame)| frame["sequence_number"] == number));
    assert_eq!(joined(&frames, "/delta"), format!("{THOUGHT}{}", text(&part["text"])));
    let mut kinds = names(&frames.into(), "type");
    kinds.dedup();
    let expected = "created in_progress output_item.added reasoning_summary_part.added reasoning_summary_text.delta \
        reasoning_summary_text.done reasoning_summary_part.done output_item.done output_item.added content_part.added \
        output_text.delta output_text.done content_part.done output_item.done completed";
    assert_eq!(kinds.join(" ").replace("response.", ""), expected);
}

#[test]
fn errors_name_their_parameter() {
    let server = Server::start(&[]);
    let image = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "file:///a.png"}}]}]);
    for (reply, param) in [
        (server.complete(json!({"messages": image})), "messages[0].content[0].image_url.url"),
        (server.complete(json!({"messages": []})), "messages"),
        (server.complete(json!({"n": 129})), "n"),
        (server.complete(json!({"logit_bias": {"one": 5}})), "logit_bias"),
        (server.complete(json!({"web_search_options": {}})), "web_search_options"),
        (server.complete(json!({"response_format": {"type": "json_schema"}})), "response_format.schema"),
        (server.respond(json!({"previous_response_id": "resp_1"})), "previous_response_id"),
        (server.respond(json!({"input": [{"type": "item_reference", "id": "msg_1"}]})), "input[0].id"),
    ] {
        reply.assert_refused(400, param);
        let error = parse(&reply.text)["error"].take();
        assert_eq!((text(&error["param"]), text(&error["type"])), (param, "invalid_request_error"));
    }
    assert_eq!(parse(&server.complete(json!({"model": "absent"})).text)["error"]["code"], "model_not_found");
}

#[test]
fn models_are_listed() {
    let server = Server::start(&[]);
    assert_eq!(
        names(&server.get("/v1/models").ok()["data"], "id"),
        names(&server.get("/api/tags").ok()["models"], "name")
    );
    assert_eq!(server.get("/v1/models/plain").ok()["id"], "plain");
    server.get("/v1/models/no/such").assert_refused(404, "no/such");
}
