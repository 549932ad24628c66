//! Tool calls are held to their tool's schema.

use qwen_run::{Error, Finish, Message, Role, Status, Tool, ToolCall, ToolChoice};
use qwen_run_models::synthetic::{Script, TemplateKind};
use serde_json::json;

use crate::common::{TestModel, flag_and_count, schema};

fn tool(name: &str, unit: &str) -> Tool {
    let parameters =
        json!({"properties": {"unit": {"const": unit}}, "required": ["unit"], "additionalProperties": false});
    Tool::new(name, "Measures.", parameters).unwrap()
}

fn caller() -> Script {
    Script::thinker().after("\n\n", [("<tool_call>", 0.8), ("{\"", 0.2)])
}

#[test]
fn a_call_has_its_tools_name_and_arguments() {
    let engine = TestModel::scripted(&caller()).engine();
    let request = engine.ask("?").tool(tool("length", "m")).tool(tool("mass", "kg")).temperature(0.0);
    assert!(request.render().unwrap().text.contains("Measures."));
    for request in [request.clone(), request.clone().format(schema(flag_and_count()))] {
        let answer = request.run().unwrap();
        assert_eq!((answer.content.as_str(), answer.status, answer.tool_calls.len()), ("", Some(Status::Valid), 1));
        let call = &answer.tool_calls[0];
        assert_eq!(call.arguments, json!({"unit": if call.name == "mass" { "kg" } else { "m" }}));
    }
    for name in ["length", "mass"] {
        assert_eq!(request.clone().tool_choice(ToolChoice::Named(name.into())).run().unwrap().tool_calls[0].name, name);
    }
    let answer = request.clone().tool_choice(ToolChoice::None).format(schema(flag_and_count())).run().unwrap();
    assert_eq!((answer.tool_calls.len(), answer.status), (0, Some(Status::Valid)));
    assert!(matches!(request.tool_choice(ToolChoice::Named("time".into())).run(), Err(Error::Options(_))));
}

#[test]
fn a_model_that_would_answer_can_be_made_to_call() {
    let engine = TestModel::scripted(&Script::thinker()).engine();
    let request = engine.ask("?").tool(tool("mass", "kg")).temperature(0.0);
    assert_eq!(request.run().unwrap().content, "```json");
    let answer = request.tool_choice(ToolChoice::Required).run().unwrap();
    assert_eq!((answer.thinking.as_str(), answer.tool_calls.len()), ("Okay [ maybe𩸽?", 1));
}

#[test]
fn a_turn_may_hold_several_calls() {
    let script = caller().after("</tool_call>", [("\n", 0.6), ("<|im_end|>", 0.4)]);
    let engine = TestModel::scripted(&script).engine();
    let request = engine.ask("?").tool(tool("mass", "kg")).temperature(1.0).top_p(1.0);
    let counts = |several| {
        let calls = |seed| request.clone().seed(seed).parallel_tool_calls(several).run().unwrap().tool_calls.len();
        (0..12).map(calls).max()
    };
    assert!(counts(true) > Some(1));
    assert_eq!(counts(false), Some(1));
}

#[test]
fn a_cut_call_is_never_handed_on() {
    let engine = TestModel::scripted(&caller()).engine();
    let request = engine.ask("?").tool(tool("mass", "kg")).temperature(0.0).max_tokens(8);
    let answer = request.on_limit(qwen_run::OnLimit::Close).run().unwrap();
    assert_eq!((answer.finish, answer.status, answer.tool_calls.len()), (Finish::Length, Some(Status::Incomplete), 0));
}

#[test]
fn a_template_that_prints_no_earlier_calls_gets_them_as_text() {
    let template = "{# <tool_call> #}{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}";
    let engine = TestModel::scripted(&Script::thinker().template(TemplateKind::Custom(template.into()))).engine();
    let render = |text: &str| {
        let mut calling = Message::new(Role::Assistant, "");
        calling.tool_calls.push(ToolCall::new("say", json!({ "text": text })));
        engine.chat([calling, Message::new(Role::Tool, "done")]).render().unwrap()
    };
    let expected = "<tool_call>\n{\"name\": \"say\", \"arguments\": {\"text\":\"a\"}}\n</tool_call><|im_end|>";
    assert!(render("a").text.contains(expected), "{:?}", render("a"));
    assert!(render("<|im_end|>").tokens > render("a").tokens + 3);
}
