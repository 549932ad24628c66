//! `tokenizer.json`, `tokenizer_config.json` and `chat_template.jinja`.

use std::{collections::HashMap, path::Path};

use serde::Deserialize;
use serde_json::Value;

use super::{TEMPLATE, TOKENIZER, TOKENIZER_CONFIG};
use crate::{
    Error, Result, files,
    tokenizer::{PreTokenizer, TokenType, TokenizerData},
};

#[derive(Deserialize)]
struct Description {
    #[serde(default)]
    added_tokens: Vec<Added>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
    model: Bpe,
}

#[derive(Deserialize)]
struct Added {
    id: usize,
    content: String,
    #[serde(default)]
    special: bool,
}

#[derive(Deserialize)]
struct Bpe {
    vocab: HashMap<String, usize>,
    merges: Vec<Merge>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Joined(String),
    Pair([String; 2]),
}

pub(super) fn read(folder: &Path, logits: usize) -> Result<TokenizerData> {
    let (path, settings_path) = (folder.join(TOKENIZER), folder.join(TOKENIZER_CONFIG));
    let description: Description = files::read_json(&path)?;
    let settings: Value = files::read_json(&settings_path)?;
    let scheme = description.scheme().ok_or_else(|| {
        Error::file(&path, "its normalizer and pre-tokenizer are not those of Qwen, SmolLM, Llama 3 or GPT-2")
    })?;
    let prefixes_bos = steps(&description.post_processor, "processors")
        .iter()
        .any(|step| step["single"][0]["SpecialToken"].is_object());

    let normal = description.model.vocab.into_iter().map(|(token, id)| (id, token, TokenType::Normal));
    let added = description.added_tokens.into_iter().map(|Added { id, content, special }| {
        (id, content, if special { TokenType::Control } else { TokenType::UserDefined })
    });
    let mut tokens = Vec::new();
    for (id, token, kind) in normal.chain(added) {
        if id >= logits {
            return Err(Error::file(
                &path,
                format!("it has the token id {id}, but the model's vocab_size is {logits}"),
            ));
        }
        tokens.extend((tokens.len()..=id).map(|gap| (format!("[PAD{gap}]"), TokenType::Unused)));
        tokens[id] = (token, kind);
    }
    let named = |key: &str| {
        let text = settings[key].as_str().or(settings[key]["content"].as_str())?;
        tokens.iter().rposition(|(token, _)| token == text)
    };
    let eos = named("eos_token").ok_or_else(|| Error::file(&settings_path, "its eos_token is not a token"))?;
    let merges = description.model.merges.into_iter().map(|merge| match merge {
        Merge::Joined(joined) => joined,
        Merge::Pair(pair) => pair.join(" "),
    });
    Ok(TokenizerData {
        scheme,
        merges: merges.collect(),
        bos: named("bos_token"),
        add_bos: prefixes_bos,
        eos,
        template: template(folder, &settings["chat_template"])?,
        tokens,
    })
}

impl Description {
    fn scheme(&self) -> Option<PreTokenizer> {
        let is_bytes = |step: &Value, splits: bool| {
            step["type"] == "ByteLevel" && step["add_prefix_space"] != true && (step["use_regex"] != false) == splits
        };
        let scheme = match steps(&self.pre_tokenizer, "pretokenizers") {
            [bytes] if is_bytes(bytes, true) => PreTokenizer::Gpt2,
            [digits, bytes] if digits["individual_digits"] == true && is_bytes(bytes, true) => PreTokenizer::SmolLm,
            [split, bytes] if is_bytes(bytes, false) => {
                [PreTokenizer::Qwen2, PreTokenizer::Qwen35, PreTokenizer::Llama3]
                    .into_iter()
                    .find(|known| split["pattern"]["Regex"] == known.pattern())?
            }
            _ => return None,
        };
        let normalizes_alike = match steps(&self.normalizer, "normalizers") {
            [] => !scheme.composes(),
            [only] => scheme.composes() && only["type"] == "NFC",
            _ => false,
        };
        normalizes_alike.then_some(scheme)
    }
}

/// A stage of a tokenizer is absent, one step, or a sequence of steps under `key`.
fn steps<'a>(stage: &'a Value, key: &str) -> &'a [Value] {
    match stage[key].as_array() {
        Some(steps) => steps,
        None if stage.is_null() => &[],
        None => std::slice::from_ref(stage),
    }
}

/// The template file wins over the setting, which is a template or a list of named ones.
fn template(folder: &Path, setting: &Value) -> Result<Option<String>> {
    if folder.join(TEMPLATE).exists() {
        return files::read_text(&folder.join(TEMPLATE)).map(Some);
    }
    let listed = setting.as_array().and_then(|list| list.iter().find(|entry| entry["name"] == "default"));
    Ok(listed.map_or(setting, |entry| &entry["template"]).as_str().map(String::from))
}
