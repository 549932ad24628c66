//! A key that the model writes late is kept, where the order is free.

use qwen_run::{KeyOrder, Think, Tool, ToolChoice};
use qwen_run_models::synthetic::Script;
use serde_json::{Value, json};

use crate::common::TestModel;

const LATE: &str = r#"{"limit":5,"query":"tea"}"#;

fn reorderer() -> TestModel {
    let words = ["\n\n", "{\"", "limit", "\":", "5", ",\"", "query", "\":\"", "tea", "\"}", "<|im_end|>"];
    let script = words.windows(2).fold(Script::new(), |script, pair| script.after(pair[0], [(pair[1], 1.0)]));
    TestModel::scripted(&script.after(" ", [("{\"", 1.0)]).otherwise(["{\"", "}", "<|im_end|>"]))
}

fn search() -> Value {
    json!({"type": "object", "properties": {"query": {"type": "string"}, "limit": {"type": "integer"}}})
}

#[test]
fn the_command_frees_the_order_of_an_answer() {
    let (model, schema) = (reorderer(), search().to_string());
    let args = ["?", "--schema", &schema, "--temperature", "0", "--think", "off", "--report", "--max-tokens", "30"];
    assert_ne!(model.run(&args).json()["content"], LATE);
    assert_eq!(model.run(&[&args[..], &["--key-order", "any"]].concat()).json()["content"], LATE);
}

#[test]
fn a_tools_arguments_are_free_unless_told_otherwise() {
    let engine = reorderer().engine();
    let tool = Tool::new("search", "Finds.", search()).unwrap();
    let request = engine.ask("?").think(Think::Off).tool(tool).tool_choice(ToolChoice::Named("search".into()));
    let request = request.temperature(0.0).max_tokens(100);
    assert_eq!(request.clone().run().unwrap().tool_calls[0].arguments.to_string(), LATE);
    let calls = request.key_order(KeyOrder::Schema).run().unwrap().tool_calls;
    assert!(calls.iter().all(|call| call.arguments.get("query").is_none()));
}
