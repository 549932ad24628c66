//! One line of a batch's output. This is a stored format: a later release must resume what this one began.

use std::collections::BTreeMap;

use anyhow::Result;
use qwen_run::internals::options::{DECLARATIONS, Declaration, Kind};
use qwen_run::{Answer, Engine, Finish, Options, Status};
use qwen_run_models::Defaults;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Args;
use super::record::Record;

const VERSION: u32 = 1;
/// The hexadecimal digits that are kept of a digest.
const DIGITS: usize = 16;

/// All that decides the answers, by name. A setting at its default is left out, so that a flag that is
/// added later leaves older files valid. Texts are kept as digests.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings(BTreeMap<String, Value>);

impl Settings {
    pub fn new(args: &Args, options: &Options, engine: &Engine) -> Self {
        let stored = Some(qwen_run::internals::load::defaults(engine)).filter(|&stored| *stored != Defaults::default());
        let validate = &args.reply.outcome.validate;
        let shard = args.shard;
        let of_command = [
            ("model", json!(engine.info().digest[..DIGITS])),
            ("modelfile", json!(stored.map(|stored| digest(&(&stored.system, &stored.options))))),
            ("format", json!(options.format.as_ref().map(|format| &format.digest()[..DIGITS]))),
            ("raw", json!(args.reply.raw.then_some(true))),
            ("template", json!(args.template.as_ref().map(|template| digest(&template.source)))),
            ("shard", json!((shard.count > 1).then(|| format!("{}/{}", shard.remainder, shard.count)))),
            ("validate", json!((!validate.is_empty()).then(|| digest(validate)))),
        ];
        let settings = of_command.into_iter().map(|(name, value)| (name.into(), value));
        let declared = DECLARATIONS.iter().filter_map(|option| stored_option(option, options));
        Self(settings.chain(declared).filter(|(_, value)| !value.is_null()).collect())
    }

    /// Each setting that differs in `earlier`, in words.
    fn differences(&self, earlier: &Self) -> Vec<String> {
        let names = self.0.keys().chain(earlier.0.keys().filter(|name| !self.0.contains_key(*name)));
        let shown = |settings: &Self, name| settings.0.get(name).map_or("unset".into(), Value::to_string);
        let differing = names.filter(|&name| self.0.get(name) != earlier.0.get(name));
        differing.map(|name| format!("{name} was {} and is now {}", shown(earlier, name), shown(self, name))).collect()
    }
}

/// An option under the name of its flag, unless it is at its default or cannot change an answer.
fn stored_option(option: &Declaration, options: &Options) -> Option<(String, Value)> {
    let value = Some(option.get(options)).filter(|value| option.offer.stored && *value != option.default_value())?;
    let value = match option.kind() {
        Kind::Switch => true.into(),
        Kind::Count | Kind::Number | Kind::Word(_) => value,
        Kind::Text | Kind::Texts | Kind::Pairs => digest(&value).into(),
    };
    Some((option.flag_name(), value))
}

/// The start of the SHA-256 of `value` as compact JSON.
fn digest(value: &impl Serialize) -> String {
    hex::encode(&Sha256::digest(serde_json::to_vec(value).unwrap_or_default())[..DIGITS / 2])
}

/// A line's `batch` member: what it was made from.
#[derive(Serialize, Deserialize)]
struct Origin {
    version: u32,
    record: u64,
    /// The digest of the record's id and prompt, which is the same however the input file is saved.
    input: String,
    settings: Settings,
}

impl Origin {
    fn new(record: &Record, settings: &Settings) -> Self {
        let input = digest(&(&record.id, record.prompt.as_ref().ok()));
        Self { version: VERSION, record: record.number, input, settings: settings.clone() }
    }
}

/// How a record came out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tally {
    /// Free text, which has no status.
    Answered,
    /// Free text that reached the token limit.
    Cut,
    Judged {
        status: Status,
        usable: bool,
    },
    Error,
}

impl Tally {
    fn of_answer(status: Option<Status>, usable: bool, finish: Option<Finish>) -> Self {
        let unjudged = if finish == Some(Finish::Length) { Self::Cut } else { Self::Answered };
        status.map_or(unjudged, |status| Self::Judged { status, usable })
    }

    pub fn is_usable(self) -> bool {
        matches!(self, Self::Answered | Self::Cut | Self::Judged { usable: true, .. })
    }

    pub fn name(self) -> String {
        match self {
            Self::Answered => "answered".into(),
            Self::Cut => "cut at the token limit".into(),
            Self::Judged { status, .. } => json!(status).as_str().unwrap_or_default().into(),
            Self::Error => "error".into(),
        }
    }
}

/// A line that is ready to be written, line break included.
pub struct Line {
    pub bytes: Vec<u8>,
    pub tally: Tally,
}

impl Line {
    pub fn new(record: &Record, settings: &Settings, result: &Result<Answer, String>) -> Result<Self> {
        #[derive(Serialize)]
        struct Written<'a> {
            id: &'a RawValue,
            #[serde(flatten)]
            body: Body<'a>,
            batch: Origin,
        }
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Body<'a> {
            Report(&'a Answer),
            Error { error: &'a str, usable: bool },
        }
        let (body, tally) = match result {
            Ok(answer) => (Body::Report(answer), Tally::of_answer(answer.status, answer.usable, Some(answer.finish))),
            Err(error) => (Body::Error { error, usable: false }, Tally::Error),
        };
        let mut bytes = serde_json::to_vec(&Written { id: &record.id, body, batch: Origin::new(record, settings) })?;
        bytes.push(b'\n');
        Ok(Self { bytes, tally })
    }
}

/// How an earlier run's line came out, if it is this run's line for `record`. Otherwise, why it is not.
pub fn recognize(line: &[u8], record: Option<&Record>, settings: &Settings) -> Result<Tally, String> {
    #[derive(Deserialize)]
    struct Stored<B> {
        batch: B,
    }
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    #[derive(Deserialize)]
    struct Current {
        status: Option<Status>,
        usable: bool,
        finish: Option<Finish>,
        error: Option<String>,
        batch: Origin,
    }
    let foreign = |_| "is not a result of qwen-run batch".to_owned();
    let Versioned { version } = serde_json::from_slice::<Stored<_>>(line).map_err(foreign)?.batch;
    if version != VERSION {
        return Err(format!("is of format version {version}, and this qwen-run reads only {VERSION}"));
    }
    let Current { status, usable, finish, error, batch } = serde_json::from_slice(line).map_err(foreign)?;
    if batch.settings != *settings {
        return Err(format!("was made with other settings: {}", settings.differences(&batch.settings).join(", ")));
    }
    match record.map(|record| Origin::new(record, settings)) {
        None => Err(format!("is for record {}, which the input no longer has", batch.record)),
        Some(ours) if ours.record != batch.record => {
            Err(format!("is for record {}, not {}", batch.record, ours.record))
        }
        Some(ours) if ours.input != batch.input => {
            Err(format!("was made from another input: record {} differs", ours.record))
        }
        Some(_) => Ok(if error.is_some() { Tally::Error } else { Tally::of_answer(status, usable, finish) }),
    }
}
