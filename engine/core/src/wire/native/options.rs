//! A request's options as JSON.

use qwen_run_format::{Format, Schema, SchemaOptions};
use qwen_run_models::Image;
use serde::Deserialize;
use serde_json::Value;

use super::{members, read, set_declared, wrong};
use crate::error::{Error, Result};
use crate::options::{Options, Tool, ToolChoice};

/// The options that are no plain data.
const OWN: [&str; 10] =
    ["schema", "regex", "choices", "grammar", "format", "require_all", "strict", "tools", "tool_choice", "images"];

#[derive(Deserialize)]
struct Function {
    name: String,
    #[serde(default)]
    description: String,
    parameters: Value,
}

impl Options {
    /// Options from a JSON object whose members are named like the fields. A null is passed over, and an unknown name is
    /// an error.
    ///
    /// | Member | Value |
    /// |---|---|
    /// | `schema`, `regex`, `choices`, `grammar` or `"format": "json"` | The format. A schema may have `require_all` and `strict` beside it |
    /// | `tools` | A list of `{"name", "description", "parameters"}` |
    /// | `tool_choice` | `"auto"`, `"none"`, `"required"` or `{"name"}` |
    /// | `images` | A list of files' contents in base64 |
    /// | `think` | One of its words, or a boolean |
    pub fn from_json(object: &Value) -> Result<Self> {
        let mut options = Self::default();
        for (name, value) in members(object, "the options")? {
            let format = match (name, value) {
                ("schema", _) => schema(object)?.into(),
                ("regex", _) => Format::regex(&read::<String>(name, value)?)?,
                ("choices", _) => Format::choice(read::<Vec<String>>(name, value)?)?,
                ("grammar", _) => Format::grammar(&read::<String>(name, value)?)?,
                ("format", _) if value == "json" => Format::json(),
                ("format", _) => return Err(wrong(name, "it must be \"json\"; give a JSON Schema as schema")),
                ("require_all" | "strict", _) if object["schema"].is_null() => {
                    return Err(wrong(name, "it needs a schema"));
                }
                ("require_all" | "strict", _) => continue,
                _ => {
                    options.set(name, value)?;
                    continue;
                }
            };
            if options.format.replace(format).is_some() {
                return Err(Error::Options("give only one of schema, regex, choices, grammar and format".into()));
            }
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, value: &Value) -> Result<()> {
        match (name, value) {
            ("tools", _) => self.tools = read::<Vec<Value>>(name, value)?.iter().map(tool).collect::<Result<_>>()?,
            ("images", _) => {
                let each = read::<Vec<String>>(name, value)?.into_iter().map(|data| Image::from_base64(&data));
                self.images = each.collect::<Result<_, _>>()?;
            }
            ("tool_choice", _) => self.tool_choice = tool_choice(value)?,
            ("think", Value::Bool(thinks)) => self.set(name, &if *thinks { "on" } else { "off" }.into())?,
            _ => set_declared(self, name, value, "option", &OWN)?,
        }
        Ok(())
    }
}

fn schema(object: &Value) -> Result<Schema> {
    let switch = |name| read::<Option<bool>>(name, &object[name]).map(Option::unwrap_or_default);
    let options = SchemaOptions::new().require_all(switch("require_all")?).strict(switch("strict")?);
    Ok(Schema::with_options(object["schema"].clone(), options)?)
}

/// OpenAI's wrapper around a function is taken off.
fn tool(value: &Value) -> Result<Tool> {
    let Function { name, description, parameters } = read("a tool", value.get("function").unwrap_or(value))?;
    Tool::new(name, description, parameters)
}

fn tool_choice(value: &Value) -> Result<ToolChoice> {
    Ok(match (value.as_str(), value.get("function").unwrap_or(value)["name"].as_str()) {
        (Some("auto"), _) => ToolChoice::Auto,
        (Some("none"), _) => ToolChoice::None,
        (Some("required"), _) => ToolChoice::Required,
        (_, Some(name)) => ToolChoice::Named(name.into()),
        _ => return Err(wrong("tool_choice", r#"it must be "auto", "none", "required" or {"name": …}"#)),
    })
}
