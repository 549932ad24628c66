//! Ollama's store, which is only ever read.
//!
//! `manifests/HOST/NAMESPACE/MODEL/TAG` lists a model's layers, and each layer is `blobs/sha256-HEX`.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Defaults, Located};
use crate::{Error, Result, error::quoted, files};

const DEFAULT_HOST: &str = "registry.ollama.ai";
const DEFAULT_NAMESPACE: &str = "library";

#[derive(Deserialize)]
struct Layers {
    layers: Option<Vec<Layer>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
    size: Option<u64>,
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
    let mut found = vec![(String::new(), store.join("manifests"))];
    for separator in ["", "/", "/", ":"] {
        let within = |(name, folder): (String, PathBuf)| {
            let plain =
                files::entries(&folder).into_iter().filter(|(part, _)| files::is_plain_name(&part.replace(':', "")));
            plain.map(move |(part, path)| (format!("{name}{separator}{part}"), path))
        };
        found = found.into_iter().flat_map(within).collect();
    }
    found
        .into_iter()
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
    [DEFAULT_HOST, DEFAULT_NAMESPACE]
        .iter()
        .fold(name, |name, usual| name.strip_prefix(usual).and_then(|rest| rest.strip_prefix('/')).unwrap_or(name))
}

impl Manifest {
    pub fn read(&self) -> Result<Located> {
        let (mut weights, mut defaults) = (None, Defaults::default());
        for layer in files::read_json::<Layers>(&self.path)?.layers.unwrap_or_default() {
            match layer.media_type.strip_prefix("application/vnd.ollama.image.") {
                Some("model") => weights = Some(self.blob(&layer)?),
                Some("system") => defaults.system = Some(files::read_text(&self.blob(&layer)?)?),
                Some("params") => defaults.options = files::read_json(&self.blob(&layer)?)?,
                Some("adapter") => return Err(self.fault("has a LoRA adapter, which is not supported; merge it in")),
                Some("messages") => return Err(self.fault("has a MESSAGE history; send those turns with the request")),
                // The GGUF's own template replaces the Go one, and a licence or a projector changes no answer to text.
                _ => {}
            }
        }
        let path = weights.ok_or_else(|| self.fault("has no GGUF weights on this machine; name another model"))?;
        Ok(Located { path, name: self.name.clone(), defaults })
    }

    fn blob(&self, layer: &Layer) -> Result<PathBuf> {
        let hex = layer.digest.strip_prefix("sha256:").filter(|hex| files::is_hex(hex, 64));
        let hex = hex.ok_or_else(|| self.fault(&format!("has the malformed digest {}", quoted(&layer.digest))))?;
        let path = self.blobs.join(format!("sha256-{hex}"));
        match path.metadata() {
            Ok(metadata) if layer.size.is_none_or(|size| size == metadata.len()) => Ok(path),
            _ => Err(self.fault(&format!("lacks all or part of its layer {}; pull it again with Ollama", &hex[..12]))),
        }
    }

    fn fault(&self, fault: &str) -> Error {
        Error::file(&self.path, format!("the Ollama model {} {fault}", self.name))
    }
}
