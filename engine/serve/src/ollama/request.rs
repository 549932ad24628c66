//! Reads the body of `/api/chat` and `/api/generate`.

use qwen_run_core::options::Input;
use qwen_run_core::wire::{BodyField, Params, ReplyDefaults, content, messages};
use qwen_run_core::{Message, Role};

use super::Route;
use crate::api_error::Result;
use crate::task::{Prompt, Task};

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
    let images = content::images(&body.get("images"))?;
    for (sampler, neutral) in [("mirostat", 0.0), ("typical_p", 1.0), ("tfs_z", 1.0)] {
        params.get(sampler).only(neutral)?;
    }
    let prompt = if route == Route::Chat { conversation(body)? } else { single_turn(body, !images.is_empty())? };
    let (is_render, is_stream) = (body.get("_debug_render_only").flag()?, body.get("stream").read()?.unwrap_or(true));
    let mode = match &prompt {
        Prompt::Text(Input::Chat(messages)) if messages.is_empty() => Mode::Load,
        _ if is_render => Mode::Render,
        _ if is_stream => Mode::Stream,
        _ => Mode::Whole,
    };
    let system = if route == Route::Generate { body.get("system").text()? } else { "" };
    let mut task = Task::read(&params, vec![prompt])?;
    task.options.system = Some(system.to_owned()).filter(|system| !system.is_empty()).or(task.options.system);
    task.options.images = images;
    task.options.continue_final_message = params.get("continue_final_message").read()?.unwrap_or(true);
    Ok(Asked { task, mode })
}

fn conversation(body: &BodyField) -> Result<Prompt> {
    let field = body.get("messages");
    let mut messages = messages::read(&field)?;
    if field.is_absent() {
        body.get("prompt").unsupported("send messages, or use /api/generate")?;
    }
    messages.pop_if(|last| last.role == Role::Assistant && last.tool_calls.is_empty() && last.content.is_empty());
    Ok(Prompt::Text(Input::Chat(messages)))
}

fn single_turn(body: &BodyField, has_images: bool) -> Result<Prompt> {
    body.get("suffix").unsupported("write the whole prompt, with raw")?;
    body.get("template").unsupported("write the whole prompt, with raw")?;
    for name in ["messages", "tools"] {
        body.get(name).unsupported("use /api/chat")?;
    }
    let (context, is_raw) = (body.get("context"), body.get("raw").flag()?);
    Ok(match body.get("prompt").text()? {
        "" if !has_images => Prompt::Text(Input::Chat(Vec::new())),
        _ if is_raw && !context.is_empty() => {
            return Err(context.fault("a raw prompt has none; leave one of the two out").into());
        }
        text if is_raw => Prompt::Text(Input::Raw(text.to_owned())),
        text if context.is_empty() => Prompt::Text(Input::Chat(vec![Message::new(Role::User, text)])),
        text => Prompt::After(context.need()?, text.to_owned()),
    })
}
