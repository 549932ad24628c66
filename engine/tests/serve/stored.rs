//! Responses that refer to earlier ones.

use serde_json::{Value, json};

use crate::harness::{Server, text, user};

#[test]
fn an_id_or_references_stand_for_the_conversation_until_it_is_deleted() {
    let server = Server::start(&[]);
    let first = server.respond(json!({"input": "森", "instructions": "Only for this turn."})).ok();
    let length = |asked: Value| server.respond(asked).ok()["usage"]["input_tokens"].take();
    let whole = length(json!({"input": [user("森"), first["output"][0], first["output"][1], user("?")]}));
    let reference = |index: usize| json!({"type": "item_reference", "id": first["output"][index]["id"]});
    assert_eq!(length(json!({"input": [user("森"), reference(0), reference(1), user("?")]})), whole);
    assert_eq!(length(json!({"previous_response_id": first["id"]})), whole);

    let path = format!("/v1/responses/{}", text(&first["id"]));
    assert_eq!(server.get(&path).ok(), first);
    assert_eq!(server.send("DELETE", &path, &[], b"").ok()["deleted"], true);
    server.respond(json!({"previous_response_id": first["id"]})).assert_refused(400, "not stored");
    let reply = server.respond(json!({"input": [user("森"), reference(0), first["output"][1], user("?")]})).ok();
    assert!(text(&reply["warnings"][0]).contains("input[1]"), "{reply}");
}

#[test]
fn the_client_or_the_operator_may_forbid_storing() {
    for (args, store) in [(&[][..], false), (&["--store", "0"], true)] {
        let server = Server::start(args);
        let reply = server.respond(json!({"store": store})).ok();
        assert_eq!(reply["store"], false);
        server.get(&format!("/v1/responses/{}", text(&reply["id"]))).assert_refused(404, "stored");
    }
}
