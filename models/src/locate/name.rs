//! Short names and `owner/repo[:QUANT]`, and which file of a repository they mean.

use crate::{Mix, files::is_plain_name};

/// Each short name's repositories, in order of preference: Qwen's own where it has a Q4_K_M file.
const SHORT_NAMES: [(&str, &[&str]); 8] = [
    ("0.6b", &["unsloth/Qwen3-0.6B-GGUF", "Qwen/Qwen3-0.6B-GGUF"]),
    ("1.7b", &["unsloth/Qwen3-1.7B-GGUF", "Qwen/Qwen3-1.7B-GGUF"]),
    ("4b", &["Qwen/Qwen3-4B-GGUF", "unsloth/Qwen3-4B-GGUF"]),
    ("8b", &["Qwen/Qwen3-8B-GGUF", "unsloth/Qwen3-8B-GGUF"]),
    ("14b", &["Qwen/Qwen3-14B-GGUF", "unsloth/Qwen3-14B-GGUF"]),
    ("32b", &["Qwen/Qwen3-32B-GGUF", "unsloth/Qwen3-32B-GGUF"]),
    ("4b-instruct", &["unsloth/Qwen3-4B-Instruct-2507-GGUF"]),
    ("4b-thinking", &["unsloth/Qwen3-4B-Thinking-2507-GGUF"]),
];

/// How to name a model, for the end of an error.
pub(super) fn advice() -> String {
    let sizes = SHORT_NAMES.map(|(size, _)| size).join(", ");
    format!("name a GGUF file, a safetensors folder, owner/repo[:QUANT], an Ollama model, or qwen3:SIZE ({sizes})")
}

/// A model on the Hugging Face hub.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Wanted {
    /// Where it may be, in order of preference. Each is `owner/repo`, of two plain names.
    pub repos: Vec<String>,
    pub quant: Quant,
}

impl Wanted {
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.strip_prefix("https://").unwrap_or(name);
        let name = ["hf.co/", "huggingface.co/"].iter().find_map(|host| name.strip_prefix(host)).unwrap_or(name);
        let (repo, tag) = name.split_once(':').unwrap_or((name, "latest"));
        if repo.eq_ignore_ascii_case("qwen3") {
            let tag = tag.to_ascii_lowercase().replace("-2507", "");
            return SHORT_NAMES.iter().rev().find_map(|(size, repos)| {
                let quant = if tag == *size { "latest" } else { tag.strip_prefix(size)?.strip_prefix('-')? };
                Some(Self { repos: repos.iter().map(|&repo| repo.into()).collect(), quant: Quant::parse(quant)? })
            });
        }
        // The cache's folder names join the two parts with `--`, so the hub forbids it within them.
        let sound = |part: &str| is_plain_name(part) && !part.contains("--") && !part.contains("..");
        repo.split_once('/').filter(|(owner, name)| sound(owner) && sound(name))?;
        Some(Self { repos: vec![repo.into()], quant: Quant::parse(tag)? })
    }
}

/// The short name of a repository's Q4_K_M file.
pub(super) fn short_name(repo: &str) -> Option<String> {
    SHORT_NAMES.iter().find(|(_, repos)| repos.contains(&repo)).map(|(size, _)| format!("qwen3:{size}"))
}

/// A quantization in capitals, or the whole name of a GGUF file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Quant(pub String);

impl Quant {
    pub fn parse(tag: &str) -> Option<Self> {
        is_plain_name(tag).then(|| match tag.to_ascii_uppercase().as_str() {
            "LATEST" => Self(Mix::Q4KM.name().into()),
            "FP16" => Self(Mix::F16.name().into()),
            other => Self(other.into()),
        })
    }

    /// The quantization that the name of a GGUF file ends in. A vision projector is not a model.
    pub fn of_file(file: &str) -> Option<Self> {
        let file = file.to_ascii_uppercase();
        Self::parse(file.strip_suffix(".GGUF").filter(|stem| !stem.contains("MMPROJ"))?.rsplit(['-', '.']).next()?)
    }

    /// The file with this quantization. Of several, such as `X-Q4_K_M` and `X-UD-Q4_K_M`, the plainest.
    pub fn choose<'a>(&self, files: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        let endings = ['-', '.', '_'].map(|separator| format!("{separator}{}.GGUF", self.0));
        let matches = |file: &&str| {
            let capitals = file.to_ascii_uppercase();
            let named = capitals == self.0 || endings.iter().any(|ending| capitals.ends_with(ending));
            Self::of_file(file).is_some_and(|quant| named || quant == *self)
        };
        files.filter(matches).min_by_key(|file| (file.len(), *file))
    }

    /// The mix of this name, if safetensors can be converted to it.
    pub fn mix(&self) -> Option<Mix> {
        Mix::ALL.into_iter().find(|mix| mix.name() == self.0)
    }
}
