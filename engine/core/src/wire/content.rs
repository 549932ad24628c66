//! Reads what a message says: a text, or parts that are texts and images.

use qwen_run_models::{Image, Message, Role};
use serde_json::Value;

use super::error::Result;
use super::field::BodyField;

/// The remedy for audio, videos and files.
pub const TEXT_ONLY: &str = "qwen-run reads only text and images, so send those in its place";

/// The parts of some content. One that is no list is its own only part.
pub fn parts<'a>(content: &BodyField<'a>) -> Result<Vec<BodyField<'a>>> {
    if content.value.is_array() || content.is_absent() { content.items() } else { Ok(vec![content.clone()]) }
}

/// A message of these parts. Texts that follow each other become lines.
pub fn message(role: Role, parts: &[BodyField]) -> Result<Message> {
    let (mut message, mut lines) = (Message::new(role, ""), Vec::new());
    for part in parts {
        match image_data(part)? {
            Some(_) if !matches!(role, Role::User | Role::Tool) => {
                return Err(part.fault("only the user and tools can show an image; move it to a message of the user"));
            }
            Some(data) => message.images.push((std::mem::take(&mut lines).join("\n"), image(&data)?)),
            None => lines.push(line(part)?),
        }
    }
    message.content = lines.join("\n");
    Ok(message)
}

/// Content that has no images.
pub fn text(content: &BodyField) -> Result<String> {
    Ok(message(Role::System, &parts(content)?)?.content)
}

/// A tool's result may also be any other JSON, unless it has media.
pub fn result(content: &BodyField) -> Result<Message> {
    let is_media = |part: &Value| {
        ["image", "audio", "file", "document"]
            .iter()
            .any(|it| part["type"].as_str().is_some_and(|kind| kind.contains(it)))
    };
    let has_media = content.value.as_array().map_or(is_media(content.value), |parts| parts.iter().any(is_media));
    let read = parts(content).and_then(|parts| message(Role::Tool, &parts));
    read.or_else(|fault| if has_media { Err(fault) } else { Ok(Message::new(Role::Tool, content.value.to_string())) })
}

/// Ollama's list of images in base64.
pub fn images(list: &BodyField) -> Result<Vec<Image>> {
    list.items()?.iter().map(image).collect()
}

fn image(data: &BodyField) -> Result<Image> {
    Image::from_base64(data.need()?).map_err(|error| data.fault(error))
}

/// Where OpenAI's two APIs and Anthropic's have the data of a part that is an image.
fn image_data<'a>(part: &BodyField<'a>) -> Result<Option<BodyField<'a>>> {
    let (url, source) = (part.get("image_url"), part.get("source"));
    Ok(match part.get("type").text()? {
        "image_url" | "input_image" => {
            part.get("file_id").unsupported("send the image itself, as a data: URL")?;
            Some(if url.value.is_object() { url.get("url") } else { url })
        }
        "image" => {
            source.get("file_id").unsupported("send the image itself, as base64")?;
            Some(source.get("data").or(source.get("url")))
        }
        _ => None,
    })
}

fn line(part: &BodyField) -> Result<String> {
    match part.get("type").text()? {
        "" if !part.value.is_object() => part.need(),
        "" | "text" | "input_text" | "output_text" | "summary_text" | "reasoning_text" => part.get("text").need(),
        "search_result" => text(&part.get("content")),
        "refusal" => part.get("refusal").need(),
        "document" if part.value["source"]["type"] == "text" => part.get("source").get("data").need(),
        other => Err(part.fault(format_args!("a part of type {other:?} is not supported; {TEXT_ONLY}"))),
    }
}
