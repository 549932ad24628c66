//! Whether the model thinks, and for how long.

use serde_json::Value;

use super::Params;
use crate::model::ModelInfo;
use crate::options::{Effort, Think};
use crate::wire::error::Result;
use crate::wire::field::BodyField;

/// What a body says about thinking.
#[derive(Clone, Copy)]
pub struct Thinking {
    /// Absent if it says nothing.
    pub switch: Option<Think>,
    /// Whether a model that cannot think may answer all the same, as where the switch is only a template's variable.
    is_wish: bool,
    pub(super) effort: Option<Effort>,
    pub(super) budget: Option<usize>,
    /// Whether the client is sent the thought.
    pub is_shown: bool,
}

impl Thinking {
    /// The option `think` for `model`, which is `default` if the body is silent.
    pub fn resolve(&self, default: Think, model: &ModelInfo, warnings: &mut Vec<String>) -> Think {
        match self.switch.unwrap_or(default) {
            Think::On | Think::WhenUnsure if self.is_wish && !model.can_think => {
                warnings.extend(self.switch.map(|_| format!("{} cannot think, and answers at once", model.name)));
                Think::Auto
            }
            think => think,
        }
    }
}

pub fn read(params: &Params) -> Result<Thinking> {
    let (variables, reasoning, block) =
        (params.get("chat_template_kwargs"), params.get("reasoning"), params.get("thinking"));
    if !variables.is_empty() && !variables.value.is_object() {
        return Err(variables.fault("it must be an object"));
    }
    let unless_object = |field: &BodyField<'_>| if field.value.is_object() { Ok(None) } else { switch(field) };
    reasoning.pass_over(&["summary", "generate_summary"]);
    block.pass_over(&["display"]);
    let demands = [params.get("reasoning_effort"), reasoning.get("effort")];
    // Anthropic's effort does not turn thinking on.
    let levels = [params.get("think"), variables.get("reasoning_effort"), params.get("output_config.effort")];
    let effort = demands.iter().chain(&levels).find_map(level);
    let wishes = ["enable_thinking", "thinking", "reasoning_effort"].map(|name| variables.get(name));
    let wishes = wishes.into_iter().chain([params.get("enable_thinking"), block.get("type"), reasoning.get("enabled")]);
    let demand = switch(&demands.into_iter().fold(params.get("think"), BodyField::or))?;
    let wishes = wishes.map(|field| switch(&field)).chain([unless_object(&block), unless_object(&reasoning)]);
    let wish = wishes.collect::<Result<Vec<_>>>()?.into_iter().flatten().next();

    let names = [
        "thinking_budget",
        "thinking_token_budget",
        "thinking_budget_tokens",
        "reasoning_budget",
        "reasoning_budget_tokens",
        "max_thinking_tokens",
    ];
    let custom = params.get("custom_params.thinking_budget");
    if !custom.is_absent() {
        // SGLang keeps to a budget through this code, which is never run here.
        params.get("custom_logit_processor");
    }
    let others = [variables.get("thinking_budget"), block.get("budget_tokens"), reasoning.get("max_tokens"), custom];
    let budget = others.into_iter().fold(params.any(&names), BodyField::or).integer()?;
    Ok(Thinking {
        // An effort does not undo a switch that is off.
        switch: if wish == Some(Think::Off) && params.get("think").is_absent() { wish } else { demand.or(wish) },
        is_wish: demand.is_none(),
        effort,
        budget: budget.map(|tokens| usize::try_from(tokens).unwrap_or(usize::MAX)),
        is_shown: params.get("include_reasoning").read()?.unwrap_or(true) & !reasoning.get("exclude").flag()?,
    })
}

/// The level of effort that a field names, if it is no mere switch.
pub fn level(field: &BodyField) -> Option<Effort> {
    match field.value.as_str()?.to_ascii_lowercase().as_str() {
        "minimal" | "low" => Some(Effort::Low),
        "medium" => Some(Effort::Medium),
        "high" => Some(Effort::High),
        "xhigh" | "max" => Some(Effort::ExtraHigh),
        _ => None,
    }
}

/// A boolean or a level, each of which turns thinking on.
pub fn switch(field: &BodyField) -> Result<Option<Think>> {
    Ok(Some(match field.value {
        Value::Null => return Ok(None),
        Value::Bool(true) => Think::On,
        Value::Bool(false) => Think::Off,
        _ if level(field).is_some() => Think::On,
        word => match word.as_str().unwrap_or_default().to_ascii_lowercase().as_str() {
            "auto" | "adaptive" | "between_tools" => Think::Auto,
            "when-unsure" | "when_unsure" => Think::WhenUnsure,
            "none" | "off" | "disabled" | "false" => Think::Off,
            "on" | "enabled" | "true" => Think::On,
            _ => {
                return Err(field
                    .fault("it must be true, false, \"auto\", \"when-unsure\", \"none\" or a level such as \"high\""));
            }
        },
    }))
}
