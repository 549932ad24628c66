//! The tools of a request. One that is faulty does not cost the others.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::{Params, mend};
use crate::options::{Options, Tool, ToolChoice};
use crate::wire::error::Result;
use crate::wire::field::BodyField;

/// For each tool that came in a group, the group's name and its own, by the name that the model knows it by.
pub type Groups = HashMap<String, (String, String)>;

/// Sets the tools and the choice among them.
pub fn read(params: &Params, options: &mut Options, warnings: &mut Vec<String>) -> Result<Groups> {
    let mut functions = Vec::new();
    for tool in params.body.get("tools").items()? {
        match tool.get("type").text()? {
            "namespace" => {
                let group = tool.get("name").need::<&str>()?;
                functions.extend(tool.get("tools").items()?.into_iter().map(|member| (Some(group), member)));
            }
            _ => functions.push((None, tool)),
        }
    }
    // Tools outside groups keep their names.
    functions.sort_by_key(|(group, _)| group.is_some());

    let (mut groups, mut names) = (Groups::new(), HashSet::new());
    if !params.body.get("tools").is_absent() {
        (options.tools, options.tool_choice) = Default::default();
    }
    for (group, tool) in functions {
        let function = tool.object("function")?.or(tool.clone());
        let (kind, parameters) = (
            tool.get("type").text()?,
            function.get("parameters").or(function.get("input_schema")).or(function.get("inputSchema")),
        );
        // Anthropic's ordinary tools are `custom`. OpenAI's of that type take free text, and have no schema.
        if !(matches!(kind, "" | "function") || kind == "custom" && !parameters.is_absent()) {
            warnings
                .push(format!("{} was left out: only functions are offered, and its type is {kind:.40?}", tool.path()));
            continue;
        }
        let Some(own) = function.value["name"].as_str().filter(|name| !name.is_empty()) else {
            warnings.push(format!("{} was left out: it has no name", tool.path()));
            continue;
        };
        let name =
            group.filter(|_| names.contains(own)).map_or_else(|| own.to_owned(), |group| format!("{group}__{own}"));
        if !names.insert(name.clone()) {
            warnings.push(format!("{} was left out: an earlier tool has its name", tool.path()));
            continue;
        }
        groups.extend(group.map(|group| (name.clone(), (group.to_owned(), own.to_owned()))));
        options.tools.push(
            build(&name, function.value["description"].as_str().unwrap_or_default(), parameters.value, warnings)
                .map_err(|error| if error.is_input() { tool.fault(error) } else { error.into() })?,
        );
    }
    choose(&params.get("tool_choice"), &groups, options).map(|()| groups)
}

fn build(name: &str, description: &str, parameters: &Value, warnings: &mut Vec<String>) -> crate::error::Result<Tool> {
    if parameters.is_null() {
        return Tool::new(
            name,
            description,
            json!({ "type": "object", "properties": {}, "additionalProperties": false }),
        );
    }
    let mut parameters = parameters.clone();
    mend::ollama_habits(&mut parameters);
    Tool::new(name, description, parameters.clone()).or_else(|error| {
        let changes = if error.is_input() { mend::mend(&mut parameters)? } else { return Err(error) };
        warnings.push(format!("the schema of the tool {name:.80?} is faulty: {changes}"));
        Tool::new(name, description, parameters)
    })
}

/// The name by which the model knows the function that a call or a choice names.
pub fn known_name(function: &BodyField, groups: &Groups) -> Result<String> {
    let name = function.get("name").need::<&str>()?;
    let renamed = Some(function.get("namespace").text()?)
        .filter(|group| !group.is_empty())
        .map(|group| format!("{group}__{name}"));
    Ok(renamed.filter(|renamed| groups.contains_key(renamed)).unwrap_or_else(|| name.into()))
}

fn choose(field: &BodyField, groups: &Groups, options: &mut Options) -> Result<()> {
    let name = |tool: &BodyField| known_name(&tool.object("function")?.or(tool.clone()), groups);
    let kind = if field.value.is_object() { field.get("type") } else { field.clone() };
    options.parallel_tool_calls &= !field.get("disable_parallel_tool_use").flag()?;
    options.tool_choice = match kind.text()? {
        "" | "function" | "tool" if field.value.is_object() => ToolChoice::Named(name(field)?),
        "" => return Ok(()),
        "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        "required" | "any" => ToolChoice::Required,
        "allowed_tools" => {
            let allowed = field.object("allowed_tools")?.or(field.clone());
            let names = allowed.get("tools").items()?.iter().flat_map(name).collect::<HashSet<_>>();
            options.tools.retain(|tool| names.contains(tool.name()));
            if allowed.get("mode").text()? == "required" { ToolChoice::Required } else { ToolChoice::Auto }
        }
        _ => return Err(kind.fault("it must be \"auto\", \"none\", \"required\" or a function")),
    };
    Ok(())
}
