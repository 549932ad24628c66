//! A scripted model that answers by what it is asked.

use qwen_run_models::synthetic::{Script, TemplateKind};
use serde_json::json;

/// Gives the reply of the first cue that the last message contains. Its template ends the prompt with a mark for the
/// cue, and the mark is followed by the reply as one token.
pub fn responder_script(cases: &[(&str, &str)]) -> Script {
    let mut template = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}\
        <|im_start|>assistant\n{% if false %}"
        .to_owned();
    let mut script = Script::new().otherwise(["<|im_end|>"]);
    for ((cue, reply), mark) in cases.iter().zip(["#", "@", "%", "&", "^", "~", "$", "="]) {
        template += &format!("{{% elif {} in messages[-1].content %}}{mark}", json!(cue));
        script = script.chain([mark, reply]);
    }
    script.template(TemplateKind::Custom(template + "{% endif %}"))
}
