//! What is particular to the body of OpenAI's `/v1/chat/completions`, which is also a line of its batches.

use qwen_run_models::Message;
use serde_json::Value;

use super::error::Result;
use super::messages;
use super::params::Params;

/// The conversation, and whether its last message is to be continued.
pub fn read(params: &Params) -> Result<(Vec<Message>, bool)> {
    let body = &params.body;
    body.get("functions").unsupported("use tools")?;
    body.get("function_call").unsupported("use tool_choice")?;
    body.get("audio").unsupported("Qwen3 writes only text")?;
    body.get("moderation").unsupported("leave it out")?;
    if let Some(other) = body.get("modalities").items()?.iter().find(|modality| modality.value != "text") {
        return Err(other.fault("Qwen3 writes only text"));
    }
    if let search = body.get("web_search_options")
        && !search.is_absent()
    {
        return Err(search.fault("it is not supported; offer a function that searches"));
    }
    let messages = messages::read(&body.get("messages"))?;
    if messages.is_empty() {
        return Err(body.get("messages").fault("it needs at least one message"));
    }
    // Each server has its own way to ask that the last message be continued.
    let last = body.get("messages").value.as_array().and_then(|messages| messages.last()).unwrap_or(&Value::Null);
    let is_marked =
        params.get("add_generation_prompt").read()? == Some(false) || last["prefix"] == true || last["partial"] == true;
    Ok((messages, is_marked))
}
