//! The settings that both APIs share: thinking, sampling, formats, tools, and this server's own.

use crate::request::{DECLARATIONS, Declaration, Kind};
use crate::{Error, Format, Options, Schema, SchemaOptions, Think, Tool, ToolChoice};
use serde_json::{Value, json};

use super::error::Result;
use super::field::BodyField;
use super::pool::KeepAlive;

/// What applies where a request is silent.
pub struct ReplyDefaults {
    pub options: Options,
    pub require_all: bool,
}

/// Whether this is a field that the library or this server adds to the APIs.
pub fn is_own_field(name: &str) -> bool {
    ["require_all", "truncate", "tool_choice"].contains(&name) || served_options().any(|option| option.name == name)
}

fn served_options() -> impl Iterator<Item = &'static Declaration> {
    DECLARATIONS.iter().filter(|option| option.offer.server_field)
}

/// A request's body, where a setting may stand at the top or in `options`.
pub struct Params<'a> {
    pub body: BodyField<'a>,
    pub options: BodyField<'a>,
    defaults: &'a ReplyDefaults,
}

impl<'a> Params<'a> {
    pub fn new(body: &BodyField<'a>, defaults: &'a ReplyDefaults) -> Result<Self> {
        Ok(Self { body: body.clone(), options: body.object("options")?, defaults })
    }

    pub fn get(&self, name: &str) -> BodyField<'a> {
        self.body.get(name).or(self.options.get(name))
    }

    /// The options that have one name in every API.
    pub fn common(&self) -> Result<Options> {
        let mut options = self.defaults.options.clone();
        for option in served_options() {
            let field = self.get(option.name);
            if !field.is_absent() {
                option.set(&mut options, &respelled(option, &field)?).map_err(|why| field.fault(why))?;
            }
        }
        self.get("frequency_penalty").only(0.0)?;
        options.context = self.get("num_ctx").count()?.filter(|&tokens| tokens > 0).or(options.context);
        // Ollama has several ways to say that there is no limit. Each overrides a limit that came with the model.
        let unless_unlimited =
            |tokens: i128| usize::try_from(tokens).ok().filter(|&tokens| tokens > 0).unwrap_or(usize::MAX);
        options.max_tokens = self.get("num_predict").integer()?.map(unless_unlimited).or(options.max_tokens);

        let top = self.get("top_logprobs").count()?.unwrap_or(0);
        options.logprobs = self.get("logprobs").read()?.unwrap_or(top > 0).then_some(top).or(options.logprobs);
        options.tools = self.body.get("tools").items()?.iter().map(tool).collect::<Result<_>>()?;
        options.tool_choice = tool_choice(&self.get("tool_choice"))?;
        Ok(options)
    }

    pub fn keep_alive(&self) -> Result<Option<KeepAlive>> {
        let field = self.get("keep_alive");
        let time = field.value.as_str().map_or_else(|| field.value.to_string(), str::to_owned);
        (!field.is_absent()).then(|| time.parse().map_err(|why| field.fault(why))).transpose()
    }

    pub fn schema(&self, field: &BodyField) -> Result<Format> {
        let require_all = self.get("require_all").read()?.unwrap_or(self.defaults.require_all);
        let schema = Schema::with_options(field.value.clone(), SchemaOptions::default().require_all(require_all));
        schema.map(Format::from).map_err(|error| match Error::from(error) {
            error if error.is_input() => field.fault(error).code("invalid_schema"),
            error => error.into(),
        })
    }
}

/// An option's value as the library spells it. The APIs' clients have other ways to write some.
fn respelled(option: &Declaration, field: &BodyField) -> Result<Value> {
    Ok(match option.name {
        "think" => json!(think(field)?),
        "top_k" => json!(field.integer()?.map(|k| usize::try_from(k).unwrap_or(0))),
        "seed" => json!(field.integer()?.map(|seed| if seed == -1 { fastrand::u32(..).into() } else { seed as u64 })),
        "stop" => {
            let stops: Vec<&str> = if field.value.is_string() { vec![field.need()?] } else { field.need()? };
            stops.into_iter().filter(|stop| !stop.is_empty()).collect()
        }
        _ if option.kind() == Kind::Count => json!(field.count()?),
        _ => field.value.clone(),
    })
}

/// A boolean or a level. Qwen3 has no levels, so each of them only turns thinking on.
pub fn think(field: &BodyField) -> Result<Option<Think>> {
    Ok(Some(match field.value {
        Value::Null => return Ok(None),
        Value::Bool(true) => Think::On,
        Value::Bool(false) => Think::Off,
        level => match level.as_str().unwrap_or_default().to_ascii_lowercase().as_str() {
            "auto" => Think::Auto,
            "when-unsure" | "when_unsure" => Think::WhenUnsure,
            "none" | "off" => Think::Off,
            "on" | "minimal" | "low" | "medium" | "high" | "xhigh" | "max" => Think::On,
            _ => {
                return Err(field
                    .fault("it must be true, false, \"auto\", \"when-unsure\", \"none\" or a level such as \"high\""));
            }
        },
    }))
}

/// The Responses API puts the members of `function` beside `type`.
fn function<'a>(field: &BodyField<'a>) -> Result<BodyField<'a>> {
    let kind = field.get("type");
    if !matches!(kind.text()?, "" | "function") {
        return Err(kind.fault(format_args!("{} is not supported; only functions are", kind.value)));
    }
    Ok(field.object("function")?.or(field.clone()))
}

fn tool(field: &BodyField) -> Result<Tool> {
    let function = function(field)?;
    let parameters = match function.object("parameters")?.value {
        Value::Null => json!({ "type": "object", "properties": {}, "additionalProperties": false }),
        parameters => as_json_schema(parameters.clone()),
    };
    let (name, description) = (function.get("name").need::<&str>()?, function.get("description").text()?);
    Tool::new(name, description, parameters).map_err(|error| field.fault(error))
}

/// Ollama's clients write a few things in `parameters` that are not JSON Schema: Go's sends `null` for a keyword that is
/// unset, and Python's gives a function's argument of several types the type `"integer, string"`.
fn as_json_schema(mut parameters: Value) -> Value {
    if let Some(keywords) = parameters.as_object_mut() {
        keywords.retain(|_, value| !value.is_null());
    }
    let properties = parameters.get_mut("properties").and_then(Value::as_object_mut);
    for kind in
        properties.into_iter().flat_map(|properties| properties.values_mut()).filter_map(|of| of.get_mut("type"))
    {
        if let Some(names) = kind.as_str().filter(|names| names.contains(',')) {
            *kind = names.split(',').map(str::trim).collect();
        }
    }
    parameters
}

fn tool_choice(field: &BodyField) -> Result<ToolChoice> {
    match field.value.as_str() {
        _ if field.value.is_object() => Ok(ToolChoice::Named(function(field)?.get("name").need()?)),
        _ if field.is_absent() => Ok(ToolChoice::Auto),
        Some("auto") => Ok(ToolChoice::Auto),
        Some("none") => Ok(ToolChoice::None),
        Some("required") => Ok(ToolChoice::Required),
        _ => Err(field.fault("it must be \"auto\", \"none\", \"required\" or a function")),
    }
}
