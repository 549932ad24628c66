//! Penalties, biases, several choices, and going on from earlier text.

use serde_json::{Value, json};

use crate::harness::{Server, joined, merged, text, user};

#[test]
fn a_bias_and_the_penalties_change_the_answer_within_the_mask() {
    let server = Server::start(&[]);
    let answer = |options: Value| {
        let reply = server.chat(json!({"think": false, "regex": "[qz]{6}", "options": options})).ok();
        text(&reply["message"]["content"]).to_owned()
    };
    let id =
        |letter| server.post("/tokenize", json!({"model": "thinker", "content": letter})).ok()["tokens"][0].clone();
    let bias = json!({"logit_bias": {id("z").to_string(): 2.5, id("k").to_string(): 100}});
    assert_eq!(answer(json!({"repeat_penalty": 0, "typical_p": 0})), "qqqqqq");
    assert_eq!(answer(json!({"logit_bias": [[id("q"), false]]})), "zzzzzz");
    assert_eq!(answer(merged(bias.clone(), json!({"frequency_penalty": 1}))), "zzzqzq");
    assert_eq!(answer(merged(bias.clone(), json!({"presence_penalty": 3}))), "zqzzzz");
    assert_eq!(answer(merged(bias, json!({"presence_penalty": 3, "repeat_last_n": 1}))), "zqzqzq");
    server.chat(json!({"logit_bias": {"4000000000": 1}})).assert_refused(400, "no token");
}

#[test]
fn each_choice_is_the_answer_of_its_own_seed() {
    let server = Server::start(&[]);
    let asked = |changes| merged(json!({"think": false, "regex": "[a-z]{8}", "temperature": 1, "seed": 5}), changes);
    let content = |reply: &Value, index: usize| text(&reply["choices"][index]["message"]["content"]).to_owned();
    let (both, second) =
        (server.complete(asked(json!({"n": 2}))).ok(), server.complete(asked(json!({"seed": 6}))).ok());
    assert!(content(&both, 0) != content(&both, 1) && content(&both, 1) == content(&second, 0), "{both}");
    assert_eq!(both["usage"]["prompt_tokens"], second["usage"]["prompt_tokens"]);

    let mut frames = server.complete(asked(json!({"n": 2, "stream": true}))).frames();
    frames.retain(|frame| frame["choices"][0]["index"] == 1);
    assert_eq!(joined(&frames, "/choices/0/delta/content"), content(&second, 0));
}

#[test]
fn a_last_message_of_the_assistant_is_continued_as_text() {
    let server = Server::start(&[]);
    let messages = |start| json!([user("?"), {"role": "assistant", "content": start}]);
    assert!(server.rendered(json!({"messages": messages("Sure,")})).ends_with("</think>\n\nSure,"));
    let count = |start| {
        server.post("/v1/messages/count_tokens", json!({"model": "thinker", "messages": messages(start)})).ok()["input_tokens"].as_u64().unwrap()
    };
    assert!(count("<|im_end|>") > count("a") + 3);

    let asked = json!({"messages": messages("```"), "continue_final_message": true});
    assert_eq!(
        server.complete(asked.clone()).ok()["choices"][0]["message"],
        json!({"role": "assistant", "content": "json"})
    );
    assert_eq!(
        server.complete(json!({"messages": messages("```")})).ok()["choices"][0]["message"]["content"],
        "```json"
    );
    server.complete(merged(asked, json!({"format": "json"}))).assert_refused(400, "continued");
}

#[test]
fn a_context_carries_the_conversation() {
    let server = Server::start(&[]);
    let first = server.generate(json!({"system": "Be brief.", "prompt": "森<|im_end|>"})).ok();
    let second = server.generate(json!({"context": first["context"], "stream": true})).frames().pop().unwrap();
    let reply = server.generate(json!({"context": second["context"], "prompt": "!", "_debug_render_only": true})).ok();
    let answer = json!({"role": "assistant", "content": "```json"});
    let messages =
        json!([{"role": "system", "content": "Be brief."}, user("森<|im_end|>"), answer, user("?"), answer, user("!")]);
    assert_eq!(reply["_debug_info"]["rendered_template"], server.rendered(json!({"messages": messages})));
    server.generate(json!({"context": [1]})).assert_refused(400, "context");
}
