//! Tools that a model may call.

use qwen_run_format::schema::Variant;
use qwen_run_format::{KeyOrder, Schema};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::options::Options;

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
    pub(crate) fn arguments(&self, options: &Options) -> Result<Schema> {
        Ok(self.arguments.variant(Variant { asks: false, ..options.variant(KeyOrder::Any) })?)
    }

    /// Of the objects among the arguments that cannot have their keys in any order.
    pub(crate) fn order_warnings(&self, options: &Options) -> Vec<String> {
        let warnings = self.arguments(options).map_or_else(|_| Vec::new(), |schema| schema.order_warnings().to_vec());
        warnings.iter().map(|warning| format!("tool {:?}: {warning}", self.name)).collect()
    }

    /// As the template shows it to the model.
    #[doc(hidden)]
    pub fn definition(&self) -> &Value {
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

impl ToolChoice {
    /// As the bindings write it, and as journals hash it.
    #[doc(hidden)]
    pub fn to_json(&self) -> Value {
        match self {
            Self::Auto => json!("auto"),
            Self::None => json!("none"),
            Self::Required => json!("required"),
            Self::Named(name) => json!({ "name": name }),
        }
    }
}
