//! The text between `<tool_call>` and `</tool_call>`, in the forms that models are trained to write.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::constraint::rules::{GrammarRule, Lexeme, Rules};
use crate::constraint::tags::{self, Dialect, FUNCTION, FUNCTION_END, PARAMETER, PARAMETER_END};
use crate::constraint::{FormatError, Language};
use crate::format::Violation;
use crate::schema::Schema;

/// How a model writes a call. Its chat template decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallSyntax {
    /// An object with a `name` and `arguments`.
    Json,
    /// A [tag](tags) for the function, and one for each parameter.
    Xml(Dialect),
}

impl CallSyntax {
    /// The arguments of a call that shows the syntax of any template that prints it.
    pub fn sample() -> Value {
        json!({ "flag": true })
    }

    /// The syntax of a prompt that has the [sample](Self::sample) among its turns, or else of a template's source.
    pub fn shown_by(text: &str) -> Self {
        match text.contains(FUNCTION) && text.contains(PARAMETER) {
            true if text.contains(&(tags::opening(PARAMETER, "flag") + "True")) => Self::Xml(Dialect::Python),
            true => Self::Xml(Dialect::Json),
            false => Self::Json,
        }
    }

    /// A call of one of `tools`, by name, with arguments that fit its schema.
    pub(crate) fn language(self, tools: &[(String, Schema)]) -> Result<Language, FormatError> {
        let mut rules = Rules::default();
        let literal = |rules: &mut Rules, text: String| rules.add(GrammarRule::Lexeme(Lexeme::literal(text)));
        let end = (self == Self::Json).then(|| literal(&mut rules, "}\n".into()));
        let mut calls = Vec::new();
        for (index, (name, arguments)) in tools.iter().enumerate() {
            if tools[..index].iter().any(|(other, _)| other == name) {
                return Err(FormatError::grammar(format!("two tools are named {name:?}; rename one")));
            }
            let fault = |reason: &dyn std::fmt::Display| FormatError::grammar(format!("tool {name:?}: {reason}"));
            let (head, program) = match self {
                Self::Json => (format!("\n{{\"name\": {}, \"arguments\": ", json!(name)), arguments.program().clone()),
                Self::Xml(_) if !tags::can_be_name(name) => return Err(fault(&"its name has a line break; rename it")),
                Self::Xml(literals) => {
                    let program = arguments.parameters_program(literals).map_err(|error| match error {
                        FormatError::Thread { .. } => error,
                        error => fault(&error),
                    })?;
                    (format!("\n{}", tags::opening(FUNCTION, name)), program)
                }
            };
            let Some(grammar) = program.language.grammar() else { continue };
            calls.push([literal(&mut rules, head), rules.include(grammar)].into_iter().chain(end).collect());
        }
        // A function fails on an argument that it does not know, which is mostly a wrong name for one that it needs.
        for rule in rules.iter_mut() {
            if let GrammarRule::Members(members) = rule {
                members.defers_additional = true;
            }
        }
        let start = rules.choice(calls);
        let grammar = rules.finish(start).ok_or_else(|| FormatError::grammar("a tool call needs at least one tool"))?;
        Ok(if self == Self::Json { Language::Json(grammar.into()) } else { Language::Xml(grammar.into()) })
    }

    /// Reads the name and the arguments of a call, and checks them against its tool's schema.
    pub fn read(self, tools: &[(String, Schema)], text: &str) -> Result<(String, Value), Violation> {
        let schema_of = |name: &Value| {
            let found = tools.iter().find(|(tool, _)| name == tool);
            found.ok_or_else(|| Violation::Schema(format!("there is no tool named {name}")))
        };
        let ((name, schema), arguments) = match self {
            Self::Json => {
                let call = serde_json::from_str::<Value>(text);
                let call = call.map_err(|error| Violation::Parse(format!("it is not JSON: {error}")))?;
                let (name, arguments) = (&call["name"], call.get("arguments").cloned());
                let tool = schema_of(name)?;
                (tool, arguments.ok_or_else(|| Violation::Schema(format!("the call of {name} has no arguments")))?)
            }
            Self::Xml(literals) => {
                let (name, parameters) = split(text).map_err(Violation::Parse)?;
                let tool = schema_of(&name.into())?;
                let arguments = tool.1.read_parameters(&parameters, literals);
                (tool, arguments.map_err(|error| Violation::Schema(error.to_string()))?)
            }
        };
        let fault = |reason| Violation::Schema(format!("in the arguments of {}: {reason}", json!(name)));
        schema.validate(&arguments).map_err(fault)?;
        Ok((name.clone(), arguments))
    }

    /// Makes an earlier call fit to be shown. One that the model would read as another is refused, since a template
    /// escapes nothing in tags.
    pub fn fit(self, name: &str, arguments: &mut Value) -> Result<(), String> {
        if self == Self::Json {
            return Ok(());
        }
        // Tags can show only named arguments.
        if !arguments.is_object() {
            *arguments = json!({ "arguments": arguments.take() });
        }
        let is_sound =
            |(key, value): &(&String, &Value)| tags::can_be_name(key) && value.as_str().is_none_or(tags::can_be_value);
        let fault = match arguments.as_object().into_iter().flatten().find(|member| !is_sound(member)) {
            _ if !tags::can_be_name(name) => "its name has a line break; rename it".into(),
            Some((key, _)) if !tags::can_be_name(key) => format!("the key {key:?} has a line break; rename it"),
            Some((key, _)) => format!("a line of {key:?} begins with {PARAMETER_END}; indent or remove that line"),
            None => return Ok(()),
        };
        Err(format!("this model cannot be shown the earlier call of {name:?}: {fault}"))
    }
}

type Parameters<'a> = Vec<(&'a str, &'a str)>;

/// The function's name, and each parameter's key and text.
fn split(text: &str) -> Result<(&str, Parameters<'_>), String> {
    let mut rest = text.trim_start();
    let name = take_opening(FUNCTION, &mut rest).ok_or(format!("it does not begin with {FUNCTION}NAME>"))?;
    let (mut parameters, mut keys) = (Vec::new(), HashSet::new());
    let closing = format!("{PARAMETER_END}\n");
    while let Some(key) = take_opening(PARAMETER, &mut rest) {
        let parts = rest.strip_prefix(&closing).map(|after| ("", after));
        let parts = parts.or_else(|| rest.split_once(&format!("\n{closing}")));
        let value;
        (value, rest) = parts.ok_or_else(|| format!("the parameter {key:?} is not closed"))?;
        if !keys.insert(key) {
            return Err(format!("it has the parameter {key:?} twice"));
        }
        parameters.push((key, value));
    }
    (rest.trim_end() == FUNCTION_END)
        .then_some((name, parameters))
        .ok_or(format!("it does not end with {FUNCTION_END}"))
}

/// Takes the first line off `rest` if it opens `tag`, and returns the name in it.
fn take_opening<'a>(tag: &str, rest: &mut &'a str) -> Option<&'a str> {
    let (line, after) = rest.split_at(rest.find('\n')? + 1);
    tags::name(tag, line).inspect(|_| *rest = after)
}
