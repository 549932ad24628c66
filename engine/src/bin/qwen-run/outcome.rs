//! The options that say how an answer is checked, retried and recorded.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use qwen_run::{Options, Rule};

use crate::validate::Validator;

/// How many of the likeliest tokens `--explain` needs at each place, unless `--logprobs` says.
const EXPLAINED_TOKENS: usize = 5;

#[derive(clap::Args)]
#[command(next_help_heading = "Outcomes")]
pub struct OutcomeFlags {
    /// A shell command that reads the answer on stdin, and exits 0 to accept it, 10 to ask for human review, or
    /// otherwise to reject it. Its output is the reason. May be repeated
    #[arg(long, value_name = "CMD", value_parser = NonEmptyStringValueParser::new())]
    pub validate: Vec<String>,
    /// How long that command may take over one answer
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..))]
    validate_timeout: u64,
    /// Answer again up to N times after a rejected or cut answer, telling the model why
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: usize,
    /// Let the model write freely, and check the format afterwards; a code fence or prose around JSON is taken off
    #[arg(long)]
    no_mask: bool,
    /// Show where the mask overruled the model, and how sure the model was of each field
    #[arg(long)]
    pub explain: bool,
    /// Add this to the report's labels, as in prompt=v3; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
}

impl OutcomeFlags {
    pub fn apply(&self, options: &mut Options) {
        options.rules.extend(self.validate.iter().zip(1..).map(|(command, number)| {
            // The command itself may hold a secret, so the report does not name it.
            let name = if number == 1 { "validate".to_owned() } else { format!("validate {number}") };
            let validator = Validator { command: command.clone(), timeout: Duration::from_secs(self.validate_timeout) };
            Rule::fallible(name, move |answer, cancel| validator.rule_on(answer, cancel))
        }));
        options.retries = self.retries;
        options.mask = !self.no_mask;
        options.labels.extend(self.label.iter().cloned());
        if self.explain {
            options.logprobs = options.logprobs.filter(|&top| top > 0).or(Some(EXPLAINED_TOKENS));
        }
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it as KEY=VALUE")?;
    Ok((key.into(), value.into()))
}
