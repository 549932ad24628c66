//! Reads the conversation of a request. The APIs' messages differ so little that one reader serves them all.

use std::collections::{HashMap, VecDeque};

use qwen_run_models::{Message, Role, ToolCall};
use serde_json::{Value, json};

use super::content::{self, TEXT_ONLY, text};
use super::error::Result;
use super::field::BodyField;
use super::params::tools::{Groups, known_name};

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
                history.result(content::result(&item.get("output"))?, item.get("call_id").text()?, "")
            }
            "input_image" => history.push(content::message(Role::User, std::slice::from_ref(&item))?),
            "input_audio" | "input_file" => {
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
        item.get("audio").unsupported(TEXT_ONLY)?;
        item.get("function_call").unsupported("use tool_calls")?;
        let (role, parts) = (item.get("role"), item.get("content"));
        // Anthropic's blocks for thoughts, calls and results stand among those of text.
        let is_text = |part: &BodyField| !BLOCKS.iter().any(|kind| part.value["type"] == *kind);
        let (texts, blocks): (Vec<_>, Vec<_>) = content::parts(&parts)?.into_iter().partition(is_text);
        let name = role.need::<&str>()?.to_ascii_lowercase();
        let said = match name.as_str() {
            "tool" | "function" => content::result(&parts)?,
            "user" => content::message(Role::User, &texts)?,
            _ => {
                item.get("images").unsupported("move them to a message of the user")?;
                content::message(Role::System, &texts)?
            }
        };
        let said = content::images(&item.get("images"))?.into_iter().fold(said, Message::image);
        let of_kind = |kind: &'static str| blocks.iter().filter(move |block| block.value["type"] == kind);
        for result in of_kind("tool_result") {
            // Templates have no mark for a call that failed, so the text must say it.
            let mut said = content::result(&result.get("content"))?;
            said.content.insert_str(0, if result.get("is_error").flag()? { "Error: " } else { "" });
            self.result(said, result.get("tool_use_id").text()?, "");
        }
        match name.as_str() {
            "system" | "developer" => self.push(said),
            "user" if texts.is_empty() && said.images.is_empty() && !blocks.is_empty() => {}
            "user" => self.push(said),
            "tool" | "function" => {
                let tool = item.get("tool_name").or(item.get("name"));
                self.result(said, item.get("tool_call_id").text()?, tool.text()?);
            }
            // Continue sends a thought as a message of its own, before or after its answer.
            "thinking" => self.open_turn().thinking = Some(said.content),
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
                turn.content = said.content;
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
    fn result(&mut self, mut said: Message, id: &str, tool: &str) {
        let index = self.calls.by_id.get(id).copied().or_else(|| self.calls.by_name.get_mut(tool)?.pop_front());
        if index.is_none() && !tool.is_empty() {
            said.content.insert_str(0, &format!("{tool}: "));
        }
        self.results.push((index.unwrap_or(usize::MAX), said));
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
