//! Where a model's vision tower is.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::hf_cache::Repo;
use super::{Fetch, Located, Stores, parts, stores::why_no_download};
use crate::{Error, Model, Result, convert::CONFIG, files};

/// The types of an mmproj, from the most preferred.
const TYPES: [&str; 4] = ["f16", "bf16", "q8_0", "f32"];

/// Where to look for a tower that is not in the model's own file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TowerPlace {
    /// In this mmproj file.
    File(PathBuf),
    /// In the safetensors folder that the model was converted from.
    Folder(PathBuf),
    /// In an mmproj of this repository.
    Repository(String),
    /// In an mmproj beside the model's file.
    Beside,
}

/// The mmproj to take of several for one model.
pub(super) fn choose<'a>(names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let rank =
        |name: &&str| TYPES.iter().position(|kind| words(name).iter().any(|word| kind.split('_').next() == Some(word)));
    names.filter(|name| is_mmproj(name)).min_by_key(|name| (rank(name).unwrap_or(TYPES.len()), *name))
}

pub(super) fn is_mmproj(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.contains("mmproj") && name.ends_with(".gguf")
}

fn words(file: &str) -> Vec<String> {
    let name = parts::whole_name(file).to_ascii_lowercase();
    name.trim_end_matches(".gguf").split(['-', '_', '.', ' ']).map(String::from).collect()
}

/// A file's name up to its quantization, without marks and without the words that tell no model from another.
fn stem(file: &str) -> String {
    let is_type = |word: &String| {
        let digits = word.trim_start_matches(|it: char| it.is_ascii_alphabetic());
        let letters = &word[..word.len() - digits.len()];
        word == "ud" || !digits.is_empty() && ["q", "iq", "f", "bf", "fp", "mxfp"].contains(&letters)
    };
    words(file).into_iter().take_while(|it| !is_type(it)).filter(|it| it != "mmproj" && it != "model").collect()
}

/// The mmproj that is named after the model. One that is named after none counts if the folder has no other model.
fn beside(model: &Path) -> Option<PathBuf> {
    let (own, folder) = (stem(model.file_name()?.to_str()?), model.parent()?);
    let all = files::entries(if folder.as_os_str().is_empty() { Path::new(".") } else { folder });
    let names =
        || all.iter().map(|(name, _)| name.as_str()).filter(|name| name.to_ascii_lowercase().ends_with(".gguf"));
    let is_alone = names().all(|name| is_mmproj(name) || stem(name) == own);
    let named = choose(names().filter(|name| stem(name) == own));
    Some(folder.join(named.or_else(|| choose(names().filter(|name| is_alone && stem(name).is_empty())))?))
}

impl Stores {
    /// Whether the model has a tower on this machine, or is of a kind whose repository has one.
    pub fn may_see(&self, located: &Located, model: &Model) -> bool {
        let is_promised = || model.config().family.has_tower || located.name.to_ascii_lowercase().contains("smolvlm");
        self.tower_at_hand(located, model).is_some()
            || matches!(located.tower, TowerPlace::Repository(_)) && is_promised()
    }

    /// What [`Vision::open`](crate::vision::Vision::open) takes, which is downloaded if need be.
    pub fn locate_tower(&self, located: &Located, model: &Model, fetch: &Fetch) -> Result<PathBuf> {
        let (name, found) = (&located.name, self.tower_at_hand(located, model));
        let remedy = match model.config().family.has_tower {
            true => "put its mmproj file beside it, or name that with --mmproj",
            false => "use a model that can, such as qwen3-vl:2b, or give the image as a source for OCR to read",
        };
        let lacks = || Error::Blind(format!("{name} has no vision tower, so it cannot see images; {remedy}"));
        match (found, &located.tower, &self.endpoint) {
            (Some(path), ..) => Ok(path),
            _ if !self.may_see(located, model) => Err(lacks()),
            #[cfg(feature = "hub")]
            (_, TowerPlace::Repository(repo), Some(endpoint)) if !fetch.offline => {
                super::hub::Hub::new(self, endpoint, fetch).get_tower(repo)?.ok_or_else(lacks)
            }
            _ => Err(Error::Blind(format!(
                "the vision tower of {name} is not on this machine, and {}; get it with `qwen-run pull --vision`",
                why_no_download(fetch)
            ))),
        }
    }

    fn tower_at_hand(&self, located: &Located, model: &Model) -> Option<PathBuf> {
        let has_own = model.header.tensors.keys().any(|name| name.starts_with("v."));
        match &located.tower {
            TowerPlace::File(path) => Some(path.clone()),
            _ if has_own => Some(located.path.clone()),
            TowerPlace::Folder(folder) => {
                let config: Value = files::read_json(&folder.join(CONFIG)).ok()?;
                config["vision_config"].is_object().then(|| folder.clone())
            }
            TowerPlace::Repository(id) => {
                Repo::all(&self.hub_cache).filter(|it| it.id == *id).find_map(|it| it.tower())
            }
            TowerPlace::Beside => beside(&located.path),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tower_beside_a_model_is_its_own_or_none() {
        let found = |model: &str, others: &[&str]| {
            let folder = tempfile::tempdir().unwrap();
            others.iter().chain([&model]).for_each(|name| std::fs::write(folder.path().join(name), "").unwrap());
            beside(&folder.path().join(model)).map(|path| path.file_name().unwrap().to_str().unwrap().to_owned())
        };
        let (model, own) = ("Qwen3-VL-2B-Instruct-UD-Q4_K_XL.gguf", "mmproj-Qwen3VL-2B-Instruct-F16.gguf");
        let (other, generic) = ("mmproj-Qwen3-VL-2B-Thinking-F16.gguf", "mmproj-F16.gguf");
        assert_eq!(found(model, &[other, "mmproj-Qwen3VL-2B-Instruct-BF16.gguf", own, generic]).unwrap(), own);
        assert_eq!(found(model, &[generic, "mmproj-F32.gguf", "Qwen3-VL-2B-Instruct-Q8_0.gguf"]).unwrap(), generic);
        assert_eq!([found(model, &[other]), found(model, &[generic, "Qwen3.5-2B-Q4_K_M.gguf"])], [None, None]);
    }
}
