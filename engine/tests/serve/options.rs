//! The library's options as fields of a request.

use serde_json::json;

use crate::harness::Server;

#[test]
fn a_wrong_value_is_refused_on_every_route_at_the_top_or_in_options() {
    let server = Server::start(&[]);
    for (field, cause) in [
        (json!({"ground": "yes"}), "ground: invalid type"),
        (json!({"source": 7}), "source: invalid type"),
        (json!({"date_order": "ydm"}), r#"date_order: it must be "dmy" or "mdy" or "ymd""#),
        (json!({"key_order": true}), r#"key_order: it must be "schema" or "any""#),
        (json!({"confidence": 1}), "confidence: invalid type"),
        (json!({"review_below": 2}), "from 0 to 1"),
        (json!({"loop_check": "no"}), "loop_check: invalid type"),
    ] {
        for route in [Server::chat, Server::generate, Server::complete, Server::respond] {
            route(&server, field.clone()).assert_refused(400, cause);
            route(&server, json!({"options": field})).assert_refused(400, cause);
        }
    }
}

#[test]
fn a_flag_is_the_default_for_a_request_that_is_silent() {
    let server = Server::start(&["--key-order", "any"]);
    let warnings = |changes| server.chat(changes).ok()["warnings"].to_string();
    assert!(warnings(json!({})).contains("order of keys has no effect"));
    let known = json!({"options": {"date_order": "DMY", "loop_check": false, "ground": false, "grund": true}});
    assert!(warnings(known).contains("unknown options were ignored: grund\""));
}
