//! Constraints and thinking, as llama.cpp, vLLM and SGLang spell them.

use serde_json::{Value, json};

use crate::common::flag_and_count;
use crate::harness::{Reply, Server, THOUGHT, assert_satisfies, text};

type Route = fn(&Server, Value) -> Reply;

/// Each route, and where its reply has the answer.
const ROUTES: [(Route, &str); 6] = [
    (Server::chat, "/message/content"),
    (Server::generate, "/response"),
    (Server::complete, "/choices/0/message/content"),
    (Server::go_on, "/choices/0/text"),
    (Server::respond, "/output/1/content/0/text"),
    (Server::message, "/content/0/text"),
];

fn answers(server: &Server, asked: &Value) -> Vec<Value> {
    let answer = |(route, pointer): &(Route, &str)| {
        let reply = route(server, asked.clone()).ok();
        assert_eq!(reply["warnings"], Value::Null, "{asked}");
        reply.pointer(pointer).unwrap_or_else(|| panic!("{asked}: {reply}")).clone()
    };
    ROUTES.iter().map(answer).collect()
}

#[test]
fn every_spelling_of_a_schema_holds_on_every_route() {
    let (server, schema) = (Server::start(&[]), flag_and_count());
    for asked in [
        json!({"format": schema}),
        json!({"response_format": {"type": "json_object", "schema": schema}}),
        json!({"response_format": {"type": "json_schema", "json_schema": {"name": "a", "strict": true, "schema": schema}}}),
        json!({"response_format": {"type": "json_object"}, "guided_json": schema.to_string(), "guided_decoding_backend": "x"}),
        json!({"text": {"format": {"type": "json_schema", "name": "a", "schema": schema}}}),
        json!({"output_config": {"format": {"type": "json_schema", "schema": schema}}}),
        json!({"json_schema": schema, "grammar": ""}),
        json!({"structured_outputs": {"json": schema, "disable_any_whitespace": null}}),
        json!({"extra_body": {"guided_json": schema}}),
        json!({"options": {"json_schema": schema}}),
    ] {
        answers(&server, &asked).iter().for_each(|answer| assert_satisfies(answer, &schema));
    }
}

#[test]
fn so_does_every_spelling_of_a_pattern_a_choice_and_a_grammar() {
    let (server, gbnf) = (Server::start(&[]), "root ::= \"pa\" [i] \"d\"");
    for asked in [
        json!({"regex": "pa(i)d"}),
        json!({"guided_regex": "^paid$"}),
        json!({"guided_choice": ["paid"]}),
        json!({"grammar": gbnf}),
        json!({"ebnf": gbnf}),
        json!({"guided_grammar": "start: \"paid\""}),
        json!({"structured_outputs": {"regex": "paid"}}),
        json!({"structured_outputs": {"choice": ["paid"]}}),
        json!({"structured_outputs": {"grammar": gbnf}}),
    ] {
        assert_eq!(answers(&server, &asked), ["paid"; 6], "{asked}");
    }
}

#[test]
fn a_constraint_that_cannot_be_kept_is_refused() {
    let server = Server::start(&[]);
    for (asked, words) in [
        (json!({"regex": "a", "guided_choice": ["b"]}), "only one"),
        (json!({"structured_outputs": {"structural_tag": "{}"}}), "structured_outputs.structural_tag"),
        (json!({"structured_outputs": "json"}), "structured_outputs"),
        (json!({"response_format": {"type": "structural_tag"}}), "response_format.type"),
        (json!({"response_format": {"type": "json_schema", "json_schema": flag_and_count()}}), "required"),
        (json!({"grammar": "root ::= \"a\"", "grammar_lazy": true}), "grammar_lazy"),
        (json!({"grammar": "root ::= a"}), "no rule a"),
        (json!({"sampling_params": {"json_schema": "{}"}}), "sampling_params"),
        (json!({"guided_json": {"type": "OBJECT"}}), "guided_json"),
        (json!({"structured_outputs.json": {"type": "object"}}), "structured_outputs.json"),
        (json!({"text.format": {"type": "json_object"}}), "text.format"),
        (json!({"guided_choice": []}), "at least one"),
        (json!({"chat_template_kwargs": "{}"}), "must be an object"),
        (json!({"allowed_token_ids": [1]}), "allowed_token_ids"),
    ] {
        ROUTES.iter().for_each(|(route, _)| route(&server, asked.clone()).assert_refused(400, words));
    }
}

#[test]
fn any_other_unknown_field_is_named() {
    let server = Server::start(&[]);
    let asked = json!({"dry_base": 1, "user": "a", "unset": null, "chat_template_kwargs": {"tone": "dry"}});
    let titled = json!({"type": "json_schema", "json_schema": {"title": "A", "schema": {"const": 1}}});
    let warnings = server.complete(json!({"response_format": titled, "typical_p": 0.9})).ok()["warnings"].to_string();
    assert!(warnings.contains("json_schema.title, typical_p"), "{warnings}");
    for (route, _) in ROUTES {
        assert_eq!(
            route(&server, asked.clone()).ok()["warnings"],
            json!(["unknown options were ignored: dry_base, chat_template_kwargs.tone"])
        );
        assert_eq!(
            route(&server, json!({"text": "a", "custom_params": [1], "output_config": "low"})).ok()["warnings"],
            json!(["unknown options were ignored: text, custom_params, output_config"])
        );
    }
}

#[test]
fn thinking_is_switched_and_budgeted_in_every_spelling() {
    let server = Server::start(&[]);
    let thought = |asked: &Value| {
        let reply = server.complete(asked.clone()).ok();
        assert_eq!(reply["warnings"], Value::Null, "{asked}");
        reply["choices"][0]["message"]["reasoning"].as_str().unwrap_or_default().to_owned()
    };
    for asked in [
        json!({"chat_template_kwargs": {"enable_thinking": false}, "reasoning_effort": "low"}),
        json!({"chat_template_kwargs": {"thinking": false}}),
        json!({"enable_thinking": false}),
        json!({"thinking": {"type": "disabled"}}),
        json!({"reasoning": {"enabled": false}}),
        json!({"reasoning_budget": 0}),
        json!({"include_reasoning": false}),
    ] {
        assert_eq!(thought(&asked), "", "{asked}");
    }
    for asked in [
        json!({"thinking_token_budget": 1}),
        json!({"thinking_budget_tokens": 1}),
        json!({"thinking": {"type": "enabled", "budget_tokens": 1}}),
        json!({"custom_params": {"thinking_budget": 1}, "custom_logit_processor": "…"}),
    ] {
        assert_eq!(thought(&asked), thought(&json!({"think_budget": 1})), "{asked}");
    }
    assert_eq!(thought(&json!({"thinking_token_budget": -1})), THOUGHT);
    assert!(
        text(&server.complete(json!({"model": "plain", "enable_thinking": true})).ok()["warnings"][0])
            .contains("cannot think")
    );
}
