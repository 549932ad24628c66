//! The grammar of the tool calls that a request permits.

use qwen_run_format::Format;

use crate::error::{Error, Result};
use crate::generate::{Calls, Untagged};
use crate::model::Habits;
use crate::options::{Options, ToolChoice};

/// More than fit the longest context.
const MAX_TOOLS: usize = 8192;

/// The calls that `options` permits, if any.
pub fn permitted(options: &Options, habits: &Habits) -> Result<Option<Calls>> {
    let Options { tools, tool_choice, parallel_tool_calls, .. } = options;
    let wrong = |message: String| Err(Error::Options(message));
    if tools.len() > MAX_TOOLS {
        return wrong(format!("there are {} tools; offer at most {MAX_TOOLS}", tools.len()));
    }
    if let Some((_, twice)) =
        tools.iter().enumerate().find(|(i, tool)| tools[..*i].iter().any(|t| t.name() == tool.name()))
    {
        return wrong(format!("two tools are named {:?}; give each its own name", twice.name()));
    }
    let named = if let ToolChoice::Named(name) = tool_choice { Some(name) } else { None };
    let offered = tools.iter().filter(|tool| named.is_none_or(|name| *name == tool.name()));
    let offered = offered.map(|tool| Ok((tool.name(), tool.arguments(options)?))).collect::<Result<Vec<_>>>()?;
    match (tool_choice, offered.is_empty()) {
        (ToolChoice::None, _) | (ToolChoice::Auto, true) => Ok(None),
        (ToolChoice::Required, true) => wrong("a tool call is required, but no tools are offered".into()),
        (ToolChoice::Named(name), true) => wrong(format!("the chosen tool {name:?} is not among the tools")),
        (_, false) => Ok(Some(Calls {
            format: Format::tool_call(habits.call_syntax, &offered)?,
            required: *tool_choice != ToolChoice::Auto,
            several: *parallel_tool_calls && named.is_none(),
            untagged: habits.omits_call_tag.then(|| Untagged::new(offered.iter().map(|(name, _)| *name))),
        })),
    }
}
