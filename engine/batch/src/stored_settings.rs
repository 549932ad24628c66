//! The settings that a journal was made with. This is a stored format: a later release must resume what this one began.

use std::collections::BTreeMap;

use qwen_run_core::model::Defaults;
use qwen_run_core::options::declaration::{Declaration, Declared, Kind};
use qwen_run_core::{Engine, KvType, Message, Options, Tool};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{BatchBuilder, BatchSettings};

/// The hexadecimal digits that are kept of a digest.
pub const DIGITS: usize = 16;

/// All that decides the answers, by name. A setting at its default is left out, so that an option that is
/// added later leaves older files valid. Texts are kept as digests.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredSettings(BTreeMap<String, Value>);

impl StoredSettings {
    pub fn new(plan: &BatchBuilder, examples: &[Message], engine: &Engine) -> Self {
        let BatchBuilder { options, own_settings, settings: BatchSettings { shard, template, raw, ocr, .. }, .. } =
            plan;
        let modelfile = Some(engine.defaults()).filter(|&defaults| *defaults != Defaults::default());
        let of_batch = [
            ("model", json!(engine.info().digest[..DIGITS])),
            ("modelfile", json!(modelfile.map(|defaults| digest(&(&defaults.system, &defaults.options))))),
            ("kv", json!((engine.info().kv == KvType::Q8).then_some("q8"))),
            ("format", json!(options.format.as_ref().map(|format| &format.digest()[..DIGITS]))),
            ("tools", json!(tools(options))),
            (
                "image",
                json!(
                    (!options.images.is_empty())
                        .then(|| digest(&Vec::from_iter(options.images.iter().map(|it| it.digest()))))
                ),
            ),
            ("raw", json!(raw.then_some(true))),
            ("ocr", json!(Some(ocr).filter(|&&it| it != Default::default()))),
            ("template", json!(template.as_ref().map(|template| digest(&template.source)))),
            (
                "examples",
                json!((!examples.is_empty()).then(|| digest(&Vec::from_iter(examples.iter().map(|it| &it.content))))),
            ),
            ("shard", json!((shard.count > 1).then(|| format!("{}/{}", shard.remainder, shard.count)))),
        ];
        let of_batch = of_batch.into_iter().map(|(name, value)| (name.to_owned(), value));
        let declared = Options::DECLARATIONS.iter().filter_map(|option| stored_option(option, options));
        let own = own_settings.iter().map(|(name, digest)| (name.clone(), json!(digest)));
        Self(own.chain(of_batch).chain(declared).filter(|(_, value)| !value.is_null()).collect())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str()
    }

    /// The same for the whole input.
    pub fn without_shard(mut self) -> Self {
        self.0.remove("shard");
        self
    }

    /// Each setting that differs in `earlier`, in words.
    pub fn differences(&self, earlier: &Self) -> Vec<String> {
        let names = self.0.keys().chain(earlier.0.keys().filter(|name| !self.0.contains_key(*name)));
        let shown = |settings: &Self, name| settings.0.get(name).map_or("unset".into(), Value::to_string);
        let differing = names.filter(|&name| self.0.get(name) != earlier.0.get(name));
        differing.map(|name| format!("{name} was {} and is now {}", shown(earlier, name), shown(self, name))).collect()
    }
}

/// An option under the name of its flag, unless it is at its default or cannot change an answer.
fn stored_option(option: &Declaration<Options>, options: &Options) -> Option<(String, Value)> {
    let value = Some(option.get(options)).filter(|value| option.offer.stored && *value != option.default_value())?;
    let value = match option.kind() {
        Kind::Switch => true.into(),
        Kind::Count | Kind::Number | Kind::Word(_) | Kind::Words(_) => value,
        Kind::Text | Kind::Texts | Kind::Pairs | Kind::Biases => digest(&value).into(),
    };
    Some((option.flag_name(), value))
}

fn tools(Options { tools, tool_choice, .. }: &Options) -> Option<String> {
    (!tools.is_empty())
        .then(|| digest(&(tools.iter().map(Tool::definition).collect::<Vec<_>>(), tool_choice.to_json())))
}

/// The start of the SHA-256 of `value` as compact JSON.
pub fn digest(value: &impl Serialize) -> String {
    hex::encode(&Sha256::digest(serde_json::to_vec(value).unwrap_or_default())[..DIGITS / 2])
}
