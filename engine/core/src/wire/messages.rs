//! Reads the conversation of a request. The APIs' messages differ so little that one reader serves them all.

use std::collections::{HashMap, VecDeque};

use qwen_run_models::{Message, Role, ToolCall};
use serde_json::{Value, json};

use super::error::Result;
use super::field::BodyField;
use super::params::tools::{Groups, known_name};

/// The remedy for images, audio and files.
pub const TEXT_ONLY: &str = "qwen-run reads only text, whatever the model, so send text in its place";

const BLOCKS: [&str; 4] = ["thinking", "redacted_thinking", "tool_use", "tool_result"];

/// A list of messages.
pub fn read(list: &BodyField) -> Result<Vec<Message>> {
    of_items(list.items()?, &Groups::new())
}

/// The same where no client adds members of its own, so that an unknown one is a slip.
pub fn read_strictly(list: &Value) -> Result<Vec<Message>> {
    let body = json!({ "messages": list });
    let items: Vec<_> = BodyField::root(&body).get("messages").items()?.into_iter().map(BodyField::watched).collect();
    let messages = of_items(items.clone(), &Groups::new())?;
    let unknown = items.iter().flat_map(BodyField::unread).find(|member| !member.is_empty());
    unknown.map_or(Ok(messages), |member| Err(member.fault("a message of this role has no such member")))
}

/// Messages, or the Responses API's items.
pub fn of_items<'a>(items: impl IntoIterator<Item = BodyField<'a>>, groups: &'a Groups) -> Result<Vec<Message>> {
    let mut history = History { groups, messages: Vec::new(), calls: Calls::default(), results: Vec::new() };
    for item in items {
        let kind = item.get("type");
        match kind.text()? {
            "" | "message" => history.message(&item)?,
            "reasoning" => {
                let thinking =
                    [text(&item.get("content"))?, text(&item.get("summary"))?].into_iter().find(|t| !t.is_empty());
                history.open_turn().thinking = thinking;
            }
            "function_call" => history.call(&item, "arguments", item.get("call_id").text()?)?,
            "function_call_output" => {
                history.result(result_text(&item.get("output"))?, item.get("call_id").text()?, "")
            }
            "input_image" | "input_audio" | "input_file" => {
                return Err(kind.fault(format_args!("{} is not supported; {TEXT_ONLY}", kind.value)));
            }
            other => return Err(kind.fault(format_args!("an item of type {other:?} is not supported"))),
        }
    }
    Ok(history.finish())
}

struct History<'a> {
    groups: &'a Groups,
    messages: Vec<Message>,
    calls: Calls<'a>,
    /// The results since then, each with the index of its call.
    results: Vec<(usize, Message)>,
}

/// The index of each call in the last turn of the assistant.
#[derive(Default)]
struct Calls<'a> {
    by_id: HashMap<&'a str, usize>,
    /// Ollama's clients name the tool in place of the call. These are the calls that no such result has answered yet.
    by_name: HashMap<String, VecDeque<usize>>,
}

impl<'a> History<'a> {
    fn message(&mut self, item: &BodyField<'a>) -> Result<()> {
        item.get("images").unsupported(TEXT_ONLY)?;
        item.get("audio").unsupported(TEXT_ONLY)?;
        item.get("function_call").unsupported("use tool_calls")?;
        let (role, parts) = (item.get("role"), item.get("content"));
        // Anthropic's blocks for thoughts, calls and results stand among those of text.
        let is_text = |part: &BodyField| !BLOCKS.iter().any(|kind| part.value["type"] == *kind);
        let (texts, blocks): (Vec<_>, Vec<_>) =
            if parts.value.is_array() { parts.items()? } else { Vec::new() }.into_iter().partition(is_text);
        let name = role.need::<&str>()?.to_ascii_lowercase();
        let content = match name.as_str() {
            "tool" | "function" => result_text(&parts)?,
            _ if parts.value.is_array() => lines(&texts)?,
            _ => text(&parts)?,
        };
        let of_kind = |kind: &'static str| blocks.iter().filter(move |block| block.value["type"] == kind);
        for result in of_kind("tool_result") {
            // Templates have no mark for a call that failed, so the text must say it.
            let mark = if result.get("is_error").flag()? { "Error: " } else { "" };
            self.result(mark.to_owned() + &result_text(&result.get("content"))?, result.get("tool_use_id").text()?, "");
        }
        match name.as_str() {
            "system" | "developer" => self.push(Message::new(Role::System, content)),
            "user" if texts.is_empty() && !blocks.is_empty() => {}
            "user" => self.push(Message::new(Role::User, content)),
            "tool" | "function" => {
                let tool = item.get("tool_name").or(item.get("name"));
                self.result(content, item.get("tool_call_id").text()?, tool.text()?);
            }
            // Continue sends a thought as a message of its own, before or after its answer.
            "thinking" => self.open_turn().thinking = Some(content),
            "assistant" => {
                let thinking = item.get("thinking").or(item.get("reasoning")).or(item.get("reasoning_content"));
                let thinking =
                    of_kind("thinking").map(|block| block.get("thinking")).fold(thinking, BodyField::or).read()?;
                // Only a thought, which the Responses API sends as an item of its own, leads into a message.
                if self.messages.last().is_some_and(|last| {
                    last.thinking.is_none() || !last.content.is_empty() || !last.tool_calls.is_empty()
                }) {
                    self.push(Message::new(Role::Assistant, ""));
                }
                let turn = self.open_turn();
                turn.content = content;
                turn.thinking = thinking.or(turn.thinking.take());
                for call in item.get("tool_calls").items()? {
                    self.call(&call.object("function")?.or(call.clone()), "arguments", call.get("id").text()?)?;
                }
                of_kind("tool_use").try_for_each(|call| self.call(call, "input", call.get("id").text()?))?;
            }
            _ => return Err(role.fault(format!("it must be system, user, assistant or tool, not {name:?}"))),
        }
        Ok(())
    }

    fn call(&mut self, function: &BodyField, arguments: &str, id: &'a str) -> Result<()> {
        let field = function.get(arguments);
        let arguments = match field.value {
            Value::Null => json!({}),
            Value::String(text) if text.trim().is_empty() => json!({}),
            // What another model once wrote wrongly is shown as it is.
            Value::String(text) => crate::wire::json::parse(text, "").unwrap_or_else(|_| field.value.clone()),
            value => value.clone(),
        };
        let call = ToolCall::new(known_name(function, self.groups)?, arguments);
        let index = self.open_turn().tool_calls.len();
        if !id.is_empty() {
            self.calls.by_id.entry(id).or_insert(index);
        }
        self.calls.by_name.entry(call.name.clone()).or_default().push_back(index);
        self.open_turn().tool_calls.push(call);
        Ok(())
    }

    /// A result finds its call by `id`, or else by `tool`. If neither is there, the text says which tool it is from.
    fn result(&mut self, content: String, id: &str, tool: &str) {
        let index = self.calls.by_id.get(id).copied().or_else(|| self.calls.by_name.get_mut(tool)?.pop_front());
        let content = if index.is_none() && !tool.is_empty() { format!("{tool}: {content}") } else { content };
        self.results.push((index.unwrap_or(usize::MAX), Message::new(Role::Tool, content)));
    }

    /// The assistant's turn that the conversation ends in, which is begun if there is none.
    fn open_turn(&mut self) -> &mut Message {
        if !self.results.is_empty() || self.messages.last().is_none_or(|last| last.role != Role::Assistant) {
            self.push(Message::new(Role::Assistant, ""));
        }
        let last = self.messages.len() - 1;
        &mut self.messages[last]
    }

    fn push(&mut self, message: Message) {
        self.close_results();
        self.messages.push(message);
    }

    /// The model sees no ids, so results must stand in the order of their calls.
    fn close_results(&mut self) {
        self.results.sort_by_key(|(index, _)| *index);
        self.messages.extend(self.results.drain(..).map(|(_, result)| result));
        self.calls = Calls::default();
    }

    fn finish(mut self) -> Vec<Message> {
        self.close_results();
        self.messages
    }
}

/// A tool's result may also be any other JSON, unless it has media.
fn result_text(content: &BodyField) -> Result<String> {
    let is_media = |part: &Value| {
        ["image", "audio", "file", "document"]
            .iter()
            .any(|it| part["type"].as_str().is_some_and(|kind| kind.contains(it)))
    };
    let has_media = content.value.as_array().map_or(is_media(content.value), |parts| parts.iter().any(is_media));
    text(content).or_else(|fault| if has_media { Err(fault) } else { Ok(content.value.to_string()) })
}

/// Content, as a string or as parts, which become lines.
pub fn text(content: &BodyField) -> Result<String> {
    match content.value {
        Value::Array(_) => lines(&content.items()?),
        Value::Object(_) => lines(std::slice::from_ref(content)),
        _ => Ok(content.text()?.to_owned()),
    }
}

fn lines(parts: &[BodyField]) -> Result<String> {
    let line = |part: &BodyField| match part.get("type").text()? {
        "" if part.value.is_string() => part.need::<String>(),
        "" | "text" | "input_text" | "output_text" | "summary_text" | "reasoning_text" => part.get("text").need(),
        "search_result" => text(&part.get("content")),
        "refusal" => part.get("refusal").need(),
        "document" if part.value["source"]["type"] == "text" => part.get("source").get("data").need(),
        other => Err(part.fault(format_args!("a part of type {other:?} is not supported; {TEXT_ONLY}"))),
    };
    Ok(parts.iter().map(line).collect::<Result<Vec<_>>>()?.join("\n"))
}
