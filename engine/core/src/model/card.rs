//! What there is to say about a model.

use std::path::Path;

use qwen_run_models::{Defaults, Located, Model, Purpose, Result, Stores, Summary};
use serde_json::Value;

use crate::error::Error;
use crate::model::{Habits, ModelInfo};

/// A model as the header of its file describes it.
pub struct ModelCard {
    /// Its architecture, size and metadata.
    pub summary: Summary,
    /// See [`ModelInfo::digest`].
    pub digest: String,
    /// The most tokens that it can hold.
    pub context: usize,
}

impl ModelCard {
    /// Fails for a file that could not be run.
    pub fn read(path: &Path) -> Result<Self> {
        Self::of(&Model::open(path)?)
    }

    /// Reads no weights.
    pub fn of(model: &Model) -> Result<Self> {
        Ok(Self { summary: model.summary(), digest: model.digest()?, context: model.config().context })
    }

    /// Such as `1.7B`.
    pub fn parameter_size(&self) -> String {
        match self.summary.parameters as f64 {
            count if count >= 1e9 => format!("{:.1}B", count / 1e9),
            count => format!("{:.1}M", count / 1e6),
        }
    }
}

/// What a model can do, in Ollama's words.
pub fn capabilities(located: &Located, model: &Model) -> crate::error::Result<Vec<&'static str>> {
    match model.config().purpose {
        Purpose::Generation => {}
        Purpose::Embedding => return Ok(vec!["embedding"]),
        Purpose::Ranking => return Ok(vec!["rerank"]),
    }
    let parts = model.template().and_then(|template| Ok((template, model.byte_tokenizer()?)));
    let (template, tokenizer) = parts.map_err(Error::from_model)?;
    let habits = Habits::of(template.as_ref(), &tokenizer, &model.config().family.chat);
    let all = [
        ("completion", true),
        ("tools", habits.can_call_tools),
        ("thinking", habits.can_think),
        ("vision", Stores::from_env().may_see(located, model)),
        ("rerank", model.is_reranker()),
    ];
    Ok(all.into_iter().filter_map(|(name, has)| has.then_some(name)).collect())
}

/// The parameters of an Ollama model as its Modelfile lists them: a list takes one line for each of its values.
pub fn parameters(defaults: &Defaults) -> Vec<String> {
    let lines = |(name, value): (&String, &Value)| {
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        values.iter().map(|value| format!("{name:30} {value}")).collect::<Vec<_>>()
    };
    defaults.options.iter().flat_map(lines).collect()
}

/// Which file was loaded on which device, and why on no other.
pub fn placement(info: &ModelInfo) -> Vec<String> {
    let passed_over = info.passed_over.iter().map(|reason| format!("passed over {reason}"));
    passed_over
        .chain(info.notes.clone())
        .chain([format!("{} on {} ({})", info.file.display(), info.device, info.device_name)])
        .collect()
}
