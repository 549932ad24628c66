//! The flags that derive from the library's declarations of its options and settings.

use std::path::Path;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, StringValueParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use qwen_run_batch::BatchSettings;
use qwen_run_core::Options;
use qwen_run_core::model::EngineSettings;
use qwen_run_core::options::declaration::{Declaration, Declared, Kind};
use qwen_run_documents::Reader;
use serde_json::{Value, json};

use crate::command::{input, terminal};

/// The declarations that a command has flags for.
pub trait Selection {
    type Of: Declared;
    /// Whether the flags stand under the headings that they declare.
    const HAS_HEADINGS: bool = true;

    fn has(_: &Declaration<Self::Of>) -> bool {
        true
    }
}

impl Selection for Options {
    type Of = Self;
}

impl Selection for EngineSettings {
    type Of = Self;
}

impl Selection for BatchSettings {
    type Of = Self;
}

/// The settings of an engine that writes no replies.
pub struct Machine;

impl Selection for Machine {
    type Of = EngineSettings;

    fn has(setting: &Declaration<EngineSettings>) -> bool {
        !["parallel", "draft", "max_cache_bytes", "mmproj"].contains(&setting.name)
    }
}

pub struct DeclaredFlags<S: Selection> {
    /// The defaults, with what was given but for `files`.
    pub given: S::Of,
    files: Vec<String>,
}

impl DeclaredFlags<Options> {
    /// The options, with the document that they name. Only the source is a file.
    pub fn options(&self, reader: &Reader) -> Result<Options> {
        let mut options = self.given.clone();
        for file in &self.files {
            options.set_document(input::read_document(Path::new(file), reader)?);
        }
        Ok(options)
    }

    /// The files that [`Self::options`] reads.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(String::as_str)
    }
}

fn declarations<S: Selection>() -> impl Iterator<Item = &'static Declaration<S::Of>> {
    S::Of::DECLARATIONS.iter().filter(|option| option.offer.help.is_some() && S::has(option))
}

impl<S: Selection> clap::Args for DeclaredFlags<S> {
    fn augment_args(command: Command) -> Command {
        declarations::<S>().fold(command, |command, option| match option.offer.help.filter(|_| S::HAS_HEADINGS) {
            Some((heading, _)) => command.arg(flag(option).help_heading(heading)),
            None => command.arg(flag(option)),
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<S: Selection> clap::FromArgMatches for DeclaredFlags<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self { given: S::Of::default(), files: Vec::new() };
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for option in declarations::<S>() {
            match given(option, matches) {
                Some(Value::String(file)) if option.offer.from_file => self.files.push(file),
                Some(value) => option.set(&mut self.given, &value).map_err(|why| {
                    let message = format!("--{}: {}", option.flag_name(), terminal::visible(&why));
                    clap::Error::raw(ErrorKind::ValueValidation, message)
                })?,
                None => {}
            }
        }
        Ok(())
    }
}

fn flag<T: Declared>(option: &Declaration<T>) -> Arg {
    let (kind, help) = (option.kind(), option.offer.help.map_or("", |(_, help)| help));
    let help = match option.default_value() {
        Value::String(word) => format!("{help} [default: {word}]"),
        Value::Number(number) => format!("{help} [default: {number}]"),
        _ => help.to_owned(),
    };
    // clap keeps only static names, and the flags are built once in a run.
    let long: &'static str = option.flag_name().leak();
    let flag = Arg::new(option.name).long(long).help(help).env(option.offer.variable);
    let with_value = flag.clone().value_name(option.offer.value_name);
    let text = StringValueParser::new();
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
        Kind::Text => with_value
            .value_parser(text)
            .allow_hyphen_values(!matches!(option.offer.value_name, "FILE" | "MODEL" | "DEVICE")),
        Kind::Texts if option.offer.has_commas => with_value
            .value_parser(text.map(|text| text.trim().to_owned()))
            .value_delimiter(',')
            .action(ArgAction::Append),
        Kind::Texts => with_value.value_parser(text).allow_hyphen_values(true).action(ArgAction::Append),
        Kind::Biases => with_value.value_parser(bias).action(ArgAction::Append),
        Kind::Pairs => with_value.value_parser(pair).action(ArgAction::Append),
    }
}

/// The option's value, if its flag was given.
fn given<T: Declared>(option: &Declaration<T>, matches: &ArgMatches) -> Option<Value> {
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
