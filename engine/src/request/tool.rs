//! Tools that a model may call, and the grammar of its calls.

use qwen_run_format::schema::Variant;
use qwen_run_format::{Format, KeyOrder, Schema};
use serde_json::{Value, json};

use crate::generate::{Calls, Untagged};
use crate::prompt::Habits;
use crate::{Error, Options, Result};

/// More than fit the longest context.
const MAX_TOOLS: usize = 8192;

/// A function that the model may ask the caller to run.
#[derive(Clone, Debug)]
pub struct Tool {
    name: String,
    arguments: Schema,
    /// What the template shows the model.
    definition: Value,
}

impl Tool {
    /// A tool whose arguments are held to the JSON Schema `parameters`.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Result<Self> {
        let (name, description) = (name.into(), description.into());
        if name.is_empty() {
            return Err(Error::Options("a tool needs a name".into()));
        }
        let function = json!({ "name": name, "description": description, "parameters": parameters });
        // Arguments are an object, whether or not their schema says so.
        let mut parameters = parameters;
        if let Value::Object(keywords) = &mut parameters {
            keywords.entry("type").or_insert_with(|| "object".into());
        }
        let arguments = Schema::new(parameters).map_err(|error| match Error::from(error) {
            error if error.is_input() => Error::Options(format!("tool {name:?}: {error}")),
            error => error,
        })?;
        Ok(Self { name, arguments, definition: json!({ "type": "function", "function": function }) })
    }

    /// The name that calls carry.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn grounds(&self) -> bool {
        self.arguments.grounds()
    }

    /// The schema of the arguments, whose keys come in any order unless `options` says otherwise. A model
    /// is trained to choose among optional arguments, so it is not asked for each.
    fn arguments(&self, options: &Options) -> Result<Schema> {
        Ok(self.arguments.variant(Variant { asks: false, ..options.variant(KeyOrder::Any) })?)
    }

    /// Of the objects among the arguments that cannot have their keys in any order.
    pub(crate) fn order_warnings(&self, options: &Options) -> Vec<String> {
        let warnings = self.arguments(options).map_or_else(|_| Vec::new(), |schema| schema.order_warnings().to_vec());
        warnings.iter().map(|warning| format!("tool {:?}: {warning}", self.name)).collect()
    }

    pub(crate) fn definition(&self) -> &Value {
        &self.definition
    }
}

/// Whether the model must call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// It calls tools or answers, as it likes.
    #[default]
    Auto,
    /// It sees the tools but answers.
    None,
    /// It calls at least one.
    Required,
    /// It calls the one with this name, once.
    Named(String),
}

/// The calls that `options` permits, if any.
pub(crate) fn calls(options: &Options, habits: &Habits) -> Result<Option<Calls>> {
    let Options { tools, tool_choice, parallel_tool_calls, .. } = options;
    let wrong = |message: String| Err(Error::Options(message));
    if tools.len() > MAX_TOOLS {
        return wrong(format!("there are {} tools; offer at most {MAX_TOOLS}", tools.len()));
    }
    if let Some((_, twice)) = tools.iter().enumerate().find(|(i, tool)| tools[..*i].iter().any(|t| t.name == tool.name))
    {
        return wrong(format!("two tools are named {:?}; give each its own name", twice.name));
    }
    let named = if let ToolChoice::Named(name) = tool_choice { Some(name) } else { None };
    let offered = tools.iter().filter(|tool| named.is_none_or(|name| *name == tool.name));
    let offered = offered.map(|tool| Ok((&tool.name, tool.arguments(options)?))).collect::<Result<Vec<_>>>()?;
    match (tool_choice, offered.is_empty()) {
        (ToolChoice::None, _) | (ToolChoice::Auto, true) => Ok(None),
        (ToolChoice::Required, true) => wrong("a tool call is required, but no tools are offered".into()),
        (ToolChoice::Named(name), true) => wrong(format!("the chosen tool {name:?} is not among the tools")),
        (_, false) => Ok(Some(Calls {
            format: Format::tool_call(habits.call_syntax, &offered)?,
            required: *tool_choice != ToolChoice::Auto,
            several: *parallel_tool_calls && named.is_none(),
            untagged: habits.omits_call_tag.then(|| Untagged::new(offered.iter().map(|(name, _)| name.as_str()))),
        })),
    }
}
