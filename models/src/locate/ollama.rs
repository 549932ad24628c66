//! Ollama's store, which is only ever read.
//!
//! `manifests/HOST/NAMESPACE/MODEL/TAG` lists a model's layers, and each layer is `blobs/sha256-HEX`. Newer
//! releases write `manifests-v2`, where a manifest may instead list other manifests, one for each of Ollama's runners.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::{Defaults, Located, TowerPlace};
use crate::{Error, Result, error::quoted, files};

/// The first that has a name wins.
const TREES: [&str; 2] = ["manifests-v2", "manifests"];
/// Two names of one host.
const DEFAULT_HOSTS: [&str; 2] = ["registry.ollama.ai", "ollama.com"];
const DEFAULT_NAMESPACE: &str = "library";

#[derive(Deserialize)]
struct Content {
    layers: Option<Vec<Layer>>,
    manifests: Option<Vec<Content>>,
    /// Of a listed manifest that is a blob of its own.
    digest: Option<String>,
    format: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
    size: Option<u64>,
}

impl Layer {
    fn kind(&self) -> Option<&str> {
        self.media_type.strip_prefix("application/vnd.ollama.image.")
    }
}

/// A model of the store.
pub(super) struct Manifest {
    /// As `ollama list` shows it.
    pub name: String,
    pub path: PathBuf,
    blobs: PathBuf,
}

/// Every model of a store.
pub(super) fn manifests(store: &Path) -> Vec<Manifest> {
    let mut found = Vec::from(TREES.map(|tree| (String::new(), store.join(tree))));
    for separator in ["", "/", "/", ":"] {
        let within = |(name, folder): (String, PathBuf)| {
            // The newer tree escapes the colon before a host's port.
            let parts = files::entries(&folder).into_iter().map(|(part, path)| (part.replace("%3A", ":"), path));
            let plain = parts.filter(|(part, _)| files::is_plain_name(&part.replace(':', "")));
            plain.map(move |(part, path)| (format!("{name}{separator}{part}"), path))
        };
        found = found.into_iter().flat_map(within).collect();
    }
    let mut seen = HashSet::new();
    found
        .into_iter()
        .filter(|(name, _)| seen.insert(shorten(&name.to_ascii_lowercase()).to_owned()))
        .map(|(name, path)| Manifest { name: shorten(&name).into(), path, blobs: store.join("blobs") })
        .collect()
}

/// The model with this name. The name is compared with those of the store, and never becomes a path.
pub(super) fn find(store: &Path, name: &str) -> Option<Manifest> {
    let tagged = name.rsplit('/').next()?.contains(':');
    let name = format!("{}{}", name.to_ascii_lowercase(), if tagged { "" } else { ":latest" });
    let spellings = [shorten(&name).to_owned(), format!("hf.co/{name}")];
    manifests(store).into_iter().find(|manifest| spellings.contains(&manifest.name.to_ascii_lowercase()))
}

fn shorten(name: &str) -> &str {
    DEFAULT_HOSTS
        .iter()
        .chain([&DEFAULT_NAMESPACE])
        .fold(name, |name, usual| name.strip_prefix(usual).and_then(|rest| rest.strip_prefix('/')).unwrap_or(name))
}

impl Manifest {
    pub fn read(&self) -> Result<Located> {
        let (mut weights, mut defaults, mut tower) = (None, Defaults::default(), TowerPlace::Beside);
        for layer in self.layers()? {
            match layer.kind() {
                Some("model") => weights = Some(self.blob(&layer)?),
                // A projector that is missing matters only once an image is shown.
                Some("projector") => tower = TowerPlace::File(self.blob_path(&layer.digest)?.0),
                Some("system") => defaults.system = Some(files::read_text(&self.blob(&layer)?)?),
                Some("params") => defaults.options = files::read_json(&self.blob(&layer)?)?,
                Some("adapter") => return Err(self.fault("has a LoRA adapter, which is not supported; merge it in")),
                Some("messages") => return Err(self.fault("has a MESSAGE history; send those turns with the request")),
                // The GGUF's own template replaces the Go one, and a licence changes no answer.
                _ => {}
            }
        }
        let path = weights.ok_or_else(|| self.fault("has no GGUF weights on this machine; name another model"))?;
        Ok(Located { path, name: self.name.clone(), defaults, sampling: Default::default(), tower })
    }

    /// Of a list of manifests, those of the first GGUF one that is here. Ollama pulls only the one that it would run.
    fn layers(&self) -> Result<Vec<Layer>> {
        let content: Content = files::read_json(&self.path)?;
        let Some(listed) = content.manifests else { return Ok(content.layers.unwrap_or_default()) };
        for child in listed.into_iter().filter(|child| child.format.as_deref().is_none_or(|it| it == "gguf")) {
            let layers = match (child.layers, &child.digest) {
                (None, Some(digest)) => match self.blob_path(digest)? {
                    (path, _) if path.exists() => files::read_json::<Content>(&path)?.layers,
                    _ => None,
                },
                (layers, _) => layers,
            };
            let is_weights = |layer: &Layer| {
                layer.kind() == Some("model") && self.blob_path(&layer.digest).is_ok_and(|(path, _)| path.exists())
            };
            if let Some(layers) = layers.filter(|layers| layers.iter().any(is_weights)) {
                return Ok(layers);
            }
        }
        Ok(Vec::new())
    }

    /// Where the blob with this digest belongs, and the digest's digits.
    fn blob_path<'a>(&self, digest: &'a str) -> Result<(PathBuf, &'a str)> {
        let hex = digest.strip_prefix("sha256:").filter(|hex| files::is_hex(hex, 64));
        let hex = hex.ok_or_else(|| self.fault(&format!("has the malformed digest {}", quoted(digest))))?;
        Ok((self.blobs.join(format!("sha256-{hex}")), hex))
    }

    fn blob(&self, layer: &Layer) -> Result<PathBuf> {
        let (path, hex) = self.blob_path(&layer.digest)?;
        match path.metadata() {
            Ok(metadata) if layer.size.is_none_or(|size| size == metadata.len()) => Ok(path),
            _ => Err(self.fault(&format!("lacks all or part of its layer {}; pull it again with Ollama", &hex[..12]))),
        }
    }

    fn fault(&self, fault: &str) -> Error {
        Error::file(&self.path, format!("the Ollama model {} {fault}", self.name))
    }
}
