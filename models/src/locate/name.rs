//! Short names and `owner/repo[:QUANT]`, and which file of a repository they mean.

use super::parts;
use crate::{Mix, files::is_plain_name};

/// Each short name's repositories, in order of preference: Qwen's own where it has a Q4_K_M file. A name comes after
/// any that it begins with.
const SHORT_NAMES: [(&str, &[&str]); 38] = [
    ("qwen3:0.6b", &["unsloth/Qwen3-0.6B-GGUF", "Qwen/Qwen3-0.6B-GGUF"]),
    ("qwen3:1.7b", &["unsloth/Qwen3-1.7B-GGUF", "Qwen/Qwen3-1.7B-GGUF"]),
    ("qwen3:4b", &["Qwen/Qwen3-4B-GGUF", "unsloth/Qwen3-4B-GGUF"]),
    ("qwen3:8b", &["Qwen/Qwen3-8B-GGUF", "unsloth/Qwen3-8B-GGUF"]),
    ("qwen3:14b", &["Qwen/Qwen3-14B-GGUF", "unsloth/Qwen3-14B-GGUF"]),
    ("qwen3:30b", &["Qwen/Qwen3-30B-A3B-GGUF", "unsloth/Qwen3-30B-A3B-GGUF"]),
    ("qwen3:32b", &["Qwen/Qwen3-32B-GGUF", "unsloth/Qwen3-32B-GGUF"]),
    ("qwen3:4b-instruct", &["unsloth/Qwen3-4B-Instruct-2507-GGUF"]),
    ("qwen3:4b-thinking", &["unsloth/Qwen3-4B-Thinking-2507-GGUF"]),
    ("qwen3:30b-instruct", &["unsloth/Qwen3-30B-A3B-Instruct-2507-GGUF"]),
    ("qwen3:30b-thinking", &["unsloth/Qwen3-30B-A3B-Thinking-2507-GGUF"]),
    ("qwen3-coder:30b", &["unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF"]),
    ("qwen3-embedding:0.6b", &["Qwen/Qwen3-Embedding-0.6B-GGUF"]),
    ("qwen3-embedding:4b", &["Qwen/Qwen3-Embedding-4B-GGUF"]),
    ("qwen3-embedding:8b", &["Qwen/Qwen3-Embedding-8B-GGUF"]),
    ("qwen3-vl:2b", &["Qwen/Qwen3-VL-2B-Instruct-GGUF"]),
    ("qwen3-vl:4b", &["Qwen/Qwen3-VL-4B-Instruct-GGUF"]),
    ("qwen3-vl:8b", &["Qwen/Qwen3-VL-8B-Instruct-GGUF"]),
    ("qwen3-vl:30b", &["Qwen/Qwen3-VL-30B-A3B-Instruct-GGUF"]),
    ("qwen3-vl:32b", &["Qwen/Qwen3-VL-32B-Instruct-GGUF"]),
    ("qwen3-vl:2b-thinking", &["Qwen/Qwen3-VL-2B-Thinking-GGUF"]),
    ("qwen3-vl:4b-thinking", &["Qwen/Qwen3-VL-4B-Thinking-GGUF"]),
    ("qwen3-vl:8b-thinking", &["Qwen/Qwen3-VL-8B-Thinking-GGUF"]),
    ("qwen3-vl:30b-thinking", &["Qwen/Qwen3-VL-30B-A3B-Thinking-GGUF"]),
    ("qwen3-vl:32b-thinking", &["Qwen/Qwen3-VL-32B-Thinking-GGUF"]),
    ("qwen3-reranker:0.6b", &["Qwen/Qwen3-Reranker-0.6B"]),
    ("qwen3-reranker:4b", &["Qwen/Qwen3-Reranker-4B"]),
    ("qwen3-reranker:8b", &["Qwen/Qwen3-Reranker-8B"]),
    ("qwen3.5:0.8b", &["unsloth/Qwen3.5-0.8B-GGUF"]),
    ("qwen3.5:2b", &["unsloth/Qwen3.5-2B-GGUF"]),
    ("qwen3.5:4b", &["unsloth/Qwen3.5-4B-GGUF"]),
    ("qwen3.5:9b", &["unsloth/Qwen3.5-9B-GGUF"]),
    ("qwen3.5:27b", &["unsloth/Qwen3.5-27B-GGUF"]),
    ("qwen3.5:35b", &["unsloth/Qwen3.5-35B-A3B-GGUF"]),
    ("qwen3.5:122b", &["unsloth/Qwen3.5-122B-A10B-GGUF"]),
    ("qwen3.6:27b", &["unsloth/Qwen3.6-27B-GGUF"]),
    ("qwen3.6:35b", &["unsloth/Qwen3.6-35B-A3B-GGUF"]),
    ("qwen3.8:27b", &["unsloth/Qwen3.8-27B-GGUF"]),
];

/// The size that a family's name means alone, as in Ollama.
const USUAL_SIZES: [(&str, &str); 6] = [
    ("qwen3", "8b"),
    ("qwen3-coder", "30b"),
    ("qwen3-embedding", "8b"),
    ("qwen3-reranker", "0.6b"),
    ("qwen3-vl", "8b"),
    ("qwen3.5", "9b"),
];

/// The short names that mean Q8_0, as the first does in Ollama. Its repository has no Q4_K_M file.
const AS_Q8_0: [&str; 2] = ["qwen3-embedding:0.6b", "qwen3-reranker:0.6b"];

/// Parts of Ollama's longer tags, and what they are in ours.
const LONG_TAGS: [(&str, &str); 4] = [("30b-a3b", "30b"), ("35b-a3b", "35b"), ("122b-a10b", "122b"), ("-2507", "")];

/// How to name a model, for the end of an error.
pub(super) fn advice() -> String {
    let names: Vec<_> = SHORT_NAMES.iter().filter_map(|(name, _)| name.split_once(':')).collect();
    let families = names
        .chunk_by(|a, b| a.0 == b.0)
        .map(|names| format!("{}:{}", names[0].0, names.iter().map(|(_, size)| *size).collect::<Vec<_>>().join("|")));
    let families = families.collect::<Vec<_>>().join(", ");
    format!("name a GGUF file, a safetensors folder, owner/repo[:QUANT], an Ollama model, or one of {families}")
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
        if !repo.contains('/') {
            return Self::by_short_name(name);
        }
        // The cache's folder names join the two parts with `--`, so the hub forbids it within them.
        let sound = |part: &str| is_plain_name(part) && !part.contains("--") && !part.contains("..");
        repo.split_once('/').filter(|(owner, name)| sound(owner) && sound(name))?;
        Some(Self { repos: vec![repo.into()], quant: Quant::parse(tag)? })
    }

    pub fn by_short_name(name: &str) -> Option<Self> {
        let name = LONG_TAGS.iter().fold(name.to_ascii_lowercase(), |name, (long, short)| name.replace(long, short));
        let name = if name.starts_with("qwen3-vl:") { name.replace("-instruct", "") } else { name };
        let family = name.strip_suffix(":latest").unwrap_or(&name);
        let usual = USUAL_SIZES.iter().find(|(known, _)| *known == family);
        let name = usual.map_or(name.clone(), |(family, size)| format!("{family}:{size}"));
        SHORT_NAMES.iter().rev().find_map(|(short, repos)| {
            let quant = match name.strip_prefix(short)? {
                "" if AS_Q8_0.contains(short) => "Q8_0",
                "" => "latest",
                rest => rest.strip_prefix('-')?,
            };
            Some(Self { repos: repos.iter().map(|&repo| repo.into()).collect(), quant: Quant::parse(quant)? })
        })
    }
}

/// The short name of a repository's usual file.
pub(super) fn short_name(repo: &str) -> Option<String> {
    SHORT_NAMES.iter().find(|(_, repos)| repos.contains(&repo)).map(|&(name, _)| name.into())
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
        let file = parts::whole_name(file).to_ascii_uppercase();
        Self::parse(file.strip_suffix(".GGUF").filter(|stem| !stem.contains("MMPROJ"))?.rsplit(['-', '.']).next()?)
    }

    /// The file with this quantization. Of several, such as `X-Q4_K_M` and `X-UD-Q4_K_M`, the plainest. A split model
    /// goes by the name that it would have in one piece, and any of its parts stands for it.
    pub fn choose<'a>(&self, files: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        let endings = ['-', '.', '_'].map(|separator| format!("{separator}{}.GGUF", self.0));
        let whole_name = parts::whole_name(&self.0);
        let matches = |file: &&str| {
            let capitals = parts::whole_name(file).to_ascii_uppercase();
            let named = capitals == whole_name || endings.iter().any(|ending| capitals.ends_with(ending));
            Self::of_file(file).is_some_and(|quant| named || quant == *self)
        };
        files.filter(matches).min_by_key(|file| (parts::whole_name(file).len(), parts::is_part(file), *file))
    }

    /// The mix of this name, if safetensors can be converted to it.
    pub fn mix(&self) -> Option<Mix> {
        Mix::ALL.into_iter().find(|mix| mix.name() == self.0)
    }
}
