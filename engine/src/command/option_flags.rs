//! The flags that derive from the library's declarations of its options.

use std::path::Path;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use qwen_run_core::Options;
use qwen_run_core::options::declaration::{Declaration, Declared, Kind};
use qwen_run_documents::Encoding;
use serde_json::{Value, json};

use crate::command::exit::BadInput;
use crate::command::input;

/// The options that were given, each with its value. With `SERVER`, only those that the server has a default for.
pub struct OptionFlags<const SERVER: bool>(Vec<(&'static Declaration<Options>, Value)>);

impl<const SERVER: bool> OptionFlags<SERVER> {
    /// The default options with those that were given. Reads the files that they name.
    pub fn options(&self, encoding: Option<Encoding>) -> Result<Options> {
        let mut options = Options::default();
        for (option, value) in &self.0 {
            let value = match value.as_str().filter(|_| option.offer.from_file) {
                Some(file) => {
                    let document = input::read_document(Path::new(file), encoding)?;
                    document.warnings.into_iter().for_each(|reason| options.add_unread(reason));
                    document.text.into()
                }
                None => value.clone(),
            };
            option.set(&mut options, &value).map_err(|why| BadInput(format!("--{}: {why}", option.flag_name())))?;
        }
        Ok(options)
    }

    /// The files that [`Self::options`] reads.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(option, _)| option.offer.from_file).filter_map(|(_, value)| value.as_str())
    }

    fn declarations() -> impl Iterator<Item = &'static Declaration<Options>> {
        Options::DECLARATIONS
            .iter()
            .filter(|option| option.offer.help.is_some() && (!SERVER || option.offer.server_flag))
    }
}

impl<const SERVER: bool> clap::Args for OptionFlags<SERVER> {
    fn augment_args(command: Command) -> Command {
        // The server lists them all under one heading of its own.
        let heading = |option: &Declaration<Options>| option.offer.help.filter(|_| !SERVER).map(|(heading, _)| heading);
        Self::declarations().fold(command, |command, option| match heading(option) {
            Some(heading) => command.arg(flag(option).help_heading(heading)),
            None => command.arg(flag(option)),
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const SERVER: bool> clap::FromArgMatches for OptionFlags<SERVER> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(Self::declarations().filter_map(|option| Some((option, given(option, matches)?))).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

fn flag(option: &Declaration<Options>) -> Arg {
    let (kind, help) = (option.kind(), option.offer.help.map_or("", |(_, help)| help));
    let help = match option.default_value() {
        Value::String(word) => format!("{help} [default: {word}]"),
        Value::Number(number) => format!("{help} [default: {number}]"),
        _ => help.to_owned(),
    };
    // clap keeps only static names, and the flags are built once in a run.
    let long: &'static str = option.flag_name().leak();
    let flag = Arg::new(option.name).long(long).help(help);
    let with_value = flag.clone().value_name(option.offer.value_name);
    let text = value_parser!(String);
    match kind {
        Kind::Switch => flag.action(ArgAction::SetTrue),
        Kind::Count => with_value.value_parser(value_parser!(u64).map(Value::from)),
        Kind::Number => with_value.value_parser(number).allow_negative_numbers(true),
        Kind::Word(words) => {
            with_value.value_parser(PossibleValuesParser::new(words.iter().copied()).map(Value::from)).ignore_case(true)
        }
        Kind::Words(words) => {
            let words = PossibleValuesParser::new(words.iter().copied());
            with_value.value_parser(words).ignore_case(true).value_delimiter(',').action(ArgAction::Append)
        }
        Kind::Text => with_value.value_parser(text).allow_hyphen_values(!option.offer.from_file),
        Kind::Texts => with_value.value_parser(text).allow_hyphen_values(true).action(ArgAction::Append),
        Kind::Biases => with_value.value_parser(bias).action(ArgAction::Append),
        Kind::Pairs => with_value.value_parser(pair).action(ArgAction::Append),
    }
}

/// The option's value, if its flag was given.
fn given(option: &Declaration<Options>, matches: &ArgMatches) -> Option<Value> {
    let name = option.name;
    match option.kind() {
        Kind::Switch => matches.get_flag(name).then(|| json!(option.default_value() != true)),
        Kind::Count | Kind::Number | Kind::Word(_) => matches.get_one::<Value>(name).cloned(),
        Kind::Text => matches.get_one::<String>(name).map(|text| json!(text)),
        Kind::Texts | Kind::Words(_) => Some(matches.get_many::<String>(name)?.cloned().collect()),
        Kind::Biases => Some(matches.get_many::<(String, Value)>(name)?.cloned().collect()),
        Kind::Pairs => Some(matches.get_many::<(String, String)>(name)?.cloned().collect()),
    }
}

fn number(text: &str) -> Result<Value, &'static str> {
    text.parse::<f32>().ok().filter(|number| number.is_finite()).map(Value::from).ok_or("it must be a finite number")
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it as KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

fn bias(text: &str) -> Result<(String, Value), &'static str> {
    pair(text).and_then(|(token, bias)| Ok((token, number(&bias)?)))
}
