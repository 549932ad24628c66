//! Reads the body of `/api/chat` and `/api/generate`.

use crate::{Format, Message, Options, Role};
use serde_json::Value;

use super::Route;
use crate::prompt::Input;
use crate::serve::error::Result;
use crate::serve::field::BodyField;
use crate::serve::history::{self, TEXT_ONLY};
use crate::serve::params::{Params, ReplyDefaults, is_own_field};
use crate::serve::task::Task;

/// The options that the library has under other names or not at all, and that are honoured or refused by name.
const READ: [&str; 7] =
    ["frequency_penalty", "repeat_last_n", "num_ctx", "num_predict", "mirostat", "typical_p", "tfs_z"];

/// The options that only steer Ollama's use of the machine, or that tune something that is off.
const HINTS: [&str; 17] = [
    "num_thread",
    "num_gpu",
    "num_batch",
    "num_gqa",
    "main_gpu",
    "numa",
    "low_vram",
    "f16_kv",
    "use_mmap",
    "use_mlock",
    "logits_all",
    "vocab_only",
    "embedding_only",
    "num_keep",
    "mirostat_tau",
    "mirostat_eta",
    "penalize_newline",
];

/// The window of the penalties that Ollama has unless told otherwise. Clients often spell it out.
const USUAL_PENALTY_WINDOW: i128 = 64;

pub struct Asked {
    pub task: Task,
    pub mode: Mode,
}

pub enum Mode {
    /// There is no prompt: load the model, or unload it.
    Load,
    /// Give the prompt as the model would read it.
    Render,
    Whole,
    Stream,
}

pub fn read(body: &BodyField, route: Route, defaults: &ReplyDefaults) -> Result<Asked> {
    let params = Params::new(body, defaults)?;
    body.get("images").unsupported(TEXT_ONLY)?;
    let prompt = if route == Route::Chat { conversation(body)? } else { single_turn(body)? };
    let mode = match &prompt {
        Input::Chat(messages) if messages.is_empty() => Mode::Load,
        _ if body.get("_debug_render_only").flag()? => Mode::Render,
        _ if body.get("stream").read()?.unwrap_or(true) => Mode::Stream,
        _ => Mode::Whole,
    };
    let mut task = Task::read(&params, prompt)?;
    if route == Route::Generate {
        let system = Some(body.get("system").text()?.to_owned()).filter(|system| !system.is_empty());
        task.options.system = system.or(task.options.system);
    }
    let format = body.get("format");
    task.options.format = match format.value {
        Value::Null => None,
        Value::String(name) if name.is_empty() => None,
        Value::String(name) if name.eq_ignore_ascii_case("json") => Some(Format::json()),
        Value::Object(_) => Some(params.schema(&format)?),
        _ => return Err(format.fault("it must be \"json\" or a JSON Schema, as an object")),
    };
    other_samplers(&params, &mut task.options)?;

    let names = params.options.value.as_object().into_iter().flat_map(|options| options.keys().map(String::as_str));
    let unknown: Vec<&str> =
        names.filter(|name| !READ.contains(name) && !HINTS.contains(name) && !is_own_field(name)).collect();
    if !unknown.is_empty() {
        task.warnings.push(format!("unknown options were ignored: {}", unknown.join(", ")));
    }
    Ok(Asked { task, mode })
}

fn conversation(body: &BodyField) -> Result<Input> {
    let field = body.get("messages");
    let mut messages = history::read(&field)?;
    if field.is_absent() {
        body.get("prompt").unsupported("send messages, or use /api/generate")?;
    }
    // Ollama would go on from the end of such a message, where the template begins a new one.
    match messages.pop_if(|last| last.role == Role::Assistant && last.tool_calls.is_empty()) {
        Some(last) if !last.content.is_empty() => {
            Err(field.fault("continuing a last message of the assistant is not supported; use /api/generate with raw"))
        }
        _ => Ok(Input::Chat(messages)),
    }
}

fn single_turn(body: &BodyField) -> Result<Input> {
    body.get("suffix").unsupported("write the whole prompt, with raw")?;
    body.get("template").unsupported("write the whole prompt, with raw")?;
    for name in ["context", "messages", "tools"] {
        body.get(name).unsupported("use /api/chat")?;
    }
    Ok(match body.get("prompt").text()? {
        "" => Input::Chat(Vec::new()),
        text if body.get("raw").flag()? => Input::Raw(text.to_owned()),
        text => Input::Chat(vec![Message::new(Role::User, text)]),
    })
}

/// Refuses the samplers that Ollama has named and we lack, where they would have an effect.
fn other_samplers(params: &Params, options: &mut Options) -> Result<()> {
    params.get("mirostat").only(0.0)?;
    params.get("typical_p").only(1.0)?;
    params.get("tfs_z").only(1.0)?;
    let window = params.get("repeat_last_n");
    let penalizes =
        options.repeat_penalty.is_some_and(|by| by != 1.0) || options.presence_penalty.is_some_and(|by| by != 0.0);
    match window.integer()? {
        Some(0) => (options.repeat_penalty, options.presence_penalty) = (Some(1.0), Some(0.0)),
        None | Some(-1 | USUAL_PENALTY_WINDOW) => {}
        Some(_) if penalizes => return Err(window.fault("penalties cover the whole reply; leave it out")),
        Some(_) => {}
    }
    Ok(())
}
