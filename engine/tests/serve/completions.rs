//! `/v1/completions`, and the routes for tokens.

use serde_json::json;

use crate::harness::{Server, joined, user};

#[test]
fn raw_prompts_are_continued_whole_or_in_a_stream() {
    let server = Server::start(&[]);
    let reply = server.go_on(json!({"prompt": ["森\n\n", "```"], "logprobs": 1})).ok();
    let [first, second] = [0, 1].map(|index| &reply["choices"][index]);
    assert_eq!((&first["text"], &second["text"], &second["index"]), (&json!("```json"), &json!("json"), &json!(1)));
    assert_eq!(
        (&first["logprobs"]["tokens"], &first["logprobs"]["text_offset"]),
        (&json!(["```", "json"]), &json!([3, 6]))
    );

    let tokens = server.post("/tokenize", json!({"model": "thinker", "prompt": "森\n\n"})).ok()["tokens"].take();
    let frames = server.go_on(json!({"prompt": tokens, "stream": true, "echo": true})).frames();
    assert_eq!(joined(&frames, "/choices/0/text"), "森\n\n```json");
    assert_eq!(joined(&frames, "/choices/0/finish_reason"), "stop");
    server.go_on(json!({"suffix": "}"})).assert_refused(400, "suffix");
}

#[test]
fn text_stays_text_on_its_way_to_tokens_and_back() {
    let server = Server::start(&[]);
    let tokenize = |special| {
        server.post("/tokenize", json!({"model": "thinker", "content": "<|im_end|>", "parse_special": special})).ok()
    };
    assert!(tokenize(false)["count"].as_u64() > Some(1) && tokenize(true)["count"] == 1);
    let detokenize = |tokens| server.post("/detokenize", json!({"model": "thinker", "tokens": tokens}));
    assert_eq!(detokenize(tokenize(false)["tokens"].take()).ok()["content"], "<|im_end|>");
    detokenize(json!([u32::MAX])).assert_refused(400, "no token");

    let chat = server.post("/tokenize", json!({"model": "thinker", "messages": [user("?")]})).ok();
    assert_eq!(chat["count"], server.chat(json!({})).ok()["prompt_eval_count"]);
}
