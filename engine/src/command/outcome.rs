//! The ways to check and explain an answer that only the command has.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use qwen_run_core::{Options, Rule};

use crate::command::validate::Validator;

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
    /// Show where the mask overruled the model, and how sure the model was of each field
    #[arg(long)]
    pub explain: bool,
}

impl OutcomeFlags {
    pub fn apply(&self, options: &mut Options) {
        options.rules.extend(self.validate.iter().zip(1..).map(|(command, number)| {
            // The command itself may hold a secret, so the report does not name it.
            let name = if number == 1 { "validate".to_owned() } else { format!("validate {number}") };
            let validator = Validator { command: command.clone(), timeout: Duration::from_secs(self.validate_timeout) };
            Rule::fallible(name, move |answer, cancel| validator.rule_on(answer, cancel))
        }));
        if self.explain {
            options.logprobs = options.logprobs.filter(|&top| top > 0).or(Some(EXPLAINED_TOKENS));
        }
    }
}
